//! One worker's socket on a WebRTC port. It answers ICE checks itself, and passes the other
//! datagrams of each confirmed address to that client's link, on whichever worker that is.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::Context;
use std::time::Instant;

use bytes::BytesMut;
use parking_lot::RwLock;
use tokio::sync::mpsc;

use super::ice::{IceCredentials, IceEvent, IceId, StunMessage};
use crate::sys::Datagram;
use crate::transport::ReadStatus;
use crate::transport::udp_socket::Datagrams;

/// How many datagrams may wait for one link, and how large they may be. Others are lost.
const INBOX: usize = 256;
const MAX_DATAGRAM: usize = 2048;
/// How many checks one client can have the proxy send to addresses that are not confirmed.
const MAX_CHECKS: u8 = 64;
/// How many addresses one client can confirm.
const MAX_ADDRESSES: u8 = 16;

/// The clients of all ports. Only STUN messages look here.
static CLIENTS: RwLock<BTreeMap<IceId, Arc<Client>>> = RwLock::new(BTreeMap::new());

pub struct RtcListener {
    socket: Arc<Datagrams>,
    flows: HashMap<(SocketAddr, Option<IpAddr>), Flow>,
    /// The flows of clients that have gone are removed when there are this many.
    sweep_at: usize,
}

struct Flow {
    id: IceId,
    peer: Arc<Peer>,
    inbox: mpsc::Sender<(Arc<Peer>, Inbound)>,
}

struct Client {
    ice: IceCredentials,
    inbox: mpsc::Sender<(Arc<Peer>, Inbound)>,
    checks_left: AtomicU8,
    addresses_left: AtomicU8,
}

/// Has the listeners pass on a client's datagrams, until it is dropped.
pub(super) struct Registration {
    client: Arc<Client>,
    pub inbox: mpsc::Receiver<(Arc<Peer>, Inbound)>,
}

/// An address at which a client has answered a check.
pub(super) struct Peer {
    pub address: SocketAddr,
    local: Option<IpAddr>,
    /// Weak, so that a reload can close the port.
    socket: Weak<Datagrams>,
}

pub(super) enum Inbound {
    Check,
    Confirmation,
    Dtls(BytesMut),
}

impl RtcListener {
    pub fn new(socket: UdpSocket) -> io::Result<Self> {
        Ok(Self { socket: Arc::new(Datagrams::new(socket)?), flows: HashMap::new(), sweep_at: 0 })
    }

    /// Handles one batch of datagrams.
    pub fn receive(&mut self, cx: &mut Context) -> io::Result<ReadStatus> {
        // RFC 9443 tells the protocols apart by their first byte.
        self.socket.clone().receive(cx, |datagram| match datagram.data {
            _ if datagram.data.len() > MAX_DATAGRAM => {}
            [0..=3, ..] => drop(self.handle_stun(&datagram)),
            [20..=63, ..] => {
                if let Some(flow) = self.flows.get(&(datagram.peer, datagram.local)) {
                    flow.pass_on(Inbound::Dtls(datagram.data.into()));
                }
            }
            _ => {}
        })
    }

    /// A message that is not authentic gets no answer.
    fn handle_stun(&mut self, &Datagram { data, peer, local }: &Datagram) -> Option<()> {
        let (id, message) = StunMessage::parse(data)?;
        let client = CLIENTS.read().get(&id)?.clone();
        let flow = self.flows.get(&(peer, local)).filter(|flow| flow.id == id);
        let send = |data: &[u8]| self.socket.send_one(local, peer, &[], data);
        let now = Instant::now();
        match (client.ice.handle(message, peer, now)?, flow) {
            (IceEvent::Check(response), Some(flow)) => {
                send(&response);
                flow.pass_on(Inbound::Check);
            }
            (IceEvent::Check(response), None) => {
                take_one(&client.checks_left)?;
                send(&client.ice.check(peer, now));
                send(&response);
            }
            (IceEvent::Confirmation, Some(flow)) => flow.pass_on(Inbound::Confirmation),
            (IceEvent::Confirmation, None) => {
                take_one(&client.addresses_left)?;
                let peer =
                    Arc::new(Peer { address: peer, local, socket: Arc::downgrade(&self.socket) });
                self.add(Flow { id, peer, inbox: client.inbox.clone() });
            }
        }
        Some(())
    }

    fn add(&mut self, flow: Flow) {
        if self.flows.len() >= self.sweep_at {
            self.flows.retain(|_, flow| !flow.inbox.is_closed());
            self.sweep_at = 2 * self.flows.len() + 16;
        }
        flow.pass_on(Inbound::Confirmation);
        self.flows.insert((flow.peer.address, flow.peer.local), flow);
    }
}

impl Flow {
    fn pass_on(&self, inbound: Inbound) {
        let _ = self.inbox.try_send((self.peer.clone(), inbound));
    }
}

impl Registration {
    pub fn new(ice: IceCredentials) -> Self {
        let (sender, inbox) = mpsc::channel(INBOX);
        let (checks_left, addresses_left) = (MAX_CHECKS.into(), MAX_ADDRESSES.into());
        let client = Arc::new(Client { ice, inbox: sender, checks_left, addresses_left });
        CLIENTS.write().insert(client.ice.id, client.clone());
        Self { client, inbox }
    }

    pub fn ice(&self) -> &IceCredentials {
        &self.client.ice
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        CLIENTS.write().remove(&self.client.ice.id);
    }
}

impl Peer {
    pub fn send(&self, datagram: &[u8]) {
        self.socket.upgrade().inspect(|it| it.send_one(self.local, self.address, &[], datagram));
    }
}

fn take_one(allowance: &AtomicU8) -> Option<u8> {
    allowance.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).ok()
}
