//! A worker's share of a UDP port, whose clients each become a link.

use std::cell::{OnceCell, RefCell};
use std::collections::VecDeque;
use std::collections::hash_map::{Entry, HashMap};
use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::flows::{FlowKey, FlowTable};
use super::inbox::{self, PacketInbox};
use super::overflow::OverflowCounter;
use super::proxy_header;
use super::saved::SavedLink;
use super::steering::Steering;
use super::udp::{Datagram, Datagrams};
use super::{Arrival, Link, LinkError, Queue, ReadResult, ReadStatus};
use crate::model::{Packet, Reason};
use crate::sys::{self, Wanted};

pub struct UdpListener {
    /// Unless the port is steered, it gets every client's datagrams. All replies leave from it.
    others: SharedSocket,
    players: Option<(SharedSocket, Arc<Steering>)>,
    address: SocketAddr,
    clients: RefCell<HashMap<ClientKey, Rc<RefCell<PacketInbox>>>>,
    flows: RefCell<FlowTable>,
    /// These are delivered before the socket is read again.
    held: RefCell<VecDeque<HeldDatagram>>,
    reader: OnceCell<Waker>,
}

struct SharedSocket {
    socket: Datagrams,
    overflow: RefCell<OverflowCounter>,
}

/// Which of a listener's sockets to read.
#[derive(Clone, Copy)]
pub enum Senders {
    /// Up to this many datagrams.
    Others(usize),
    Players,
}

/// A datagram that came during an upgrade, and has been taken from the socket so that its buffer
/// does not overflow.
#[derive(Serialize, Deserialize)]
pub struct HeldDatagram {
    #[serde(with = "crate::model::base64")]
    pub data: Vec<u8>,
    pub peer: SocketAddr,
    pub local: Option<IpAddr>,
}

#[derive(Serialize, Deserialize)]
pub struct SavedUdpClient {
    key: ClientKey,
    #[serde(with = "crate::model::base64")]
    reply_header: Box<[u8]>,
    unread: Vec<Packet>,
}

/// A flow and its client. The client is the peer, unless the peer is a front end.
type ClientKey = (FlowKey, SocketAddr);

/// Tells the listener which peers are front ends that send PROXY headers.
pub trait ProxyHeaderPolicy {
    fn headers_from(&self, peer: SocketAddr) -> HeaderMode;
    /// Reports a front end's datagram that could not be assigned to a client.
    fn refuse_peer(&self, peer: SocketAddr, reason: &Reason);
}

/// Which of a peer's datagrams start with a PROXY header.
#[derive(PartialEq)]
pub enum HeaderMode {
    Never,
    Always,
    /// Only the first datagram of each flow. A flow is forgotten once it has had no link for
    /// `expiry`.
    Once {
        expiry: Option<Duration>,
    },
}

impl SharedSocket {
    fn new(socket: UdpSocket) -> io::Result<Self> {
        let overflow = OverflowCounter::from_now(&socket).into();
        Ok(Self { socket: Datagrams::new(socket)?, overflow })
    }

    fn receive(
        &self,
        cx: &mut Context,
        wanted: Wanted,
        mut each: impl FnMut(Datagram),
    ) -> io::Result<ReadStatus> {
        let mut overflow = self.overflow.borrow_mut();
        let status = self.socket.receive_only(cx, wanted, |datagram| {
            overflow.note_datagram(datagram.data.len());
            each(datagram);
        });
        if wanted.most < sys::BATCH && matches!(status, Ok(ReadStatus::More)) {
            overflow.note_backlog();
        }
        overflow.end_batch(self.socket.socket());
        status
    }
}

impl UdpListener {
    pub fn new(
        socket: UdpSocket,
        players: Option<(UdpSocket, Arc<Steering>)>,
    ) -> io::Result<Rc<Self>> {
        let (address, others) = (socket.local_addr()?, SharedSocket::new(socket)?);
        let players =
            players.map(|(socket, steering)| SharedSocket::new(socket).map(|it| (it, steering)));
        let (players, (clients, flows, held, reader)) = (players.transpose()?, Default::default());
        Ok(Rc::new(Self { others, players, address, clients, flows, held, reader }))
    }

    fn steering(&self) -> Option<&Steering> {
        self.players.as_ref().map(|(_, steering)| &**steering)
    }

    pub fn save_flows(&self) -> Vec<(FlowKey, SocketAddr)> {
        self.flows.borrow().save()
    }

    pub fn restore_flows(&self, saved: Vec<(FlowKey, SocketAddr)>) {
        self.flows.borrow_mut().restore(saved, Instant::now());
    }

    pub fn add_held(&self, datagrams: Vec<HeldDatagram>) {
        self.held.borrow_mut().extend(datagrams);
        self.reader.get().inspect(|reader| reader.wake_by_ref());
    }

    /// Returns `None` if the client has a link here already.
    pub fn restore_client(
        self: &Rc<Self>,
        SavedUdpClient { key, reply_header, unread }: SavedUdpClient,
    ) -> Option<UdpClient> {
        let mut clients = self.clients.borrow_mut();
        let Entry::Vacant(slot) = clients.entry(key) else { return None };
        let (inbox, mut flows) = (slot.insert(Rc::default()).clone(), self.flows.borrow_mut());
        if let Some(client) = flows.take_unlinked(key.0, None, Instant::now()) {
            flows.link(key.0, client);
        }
        unread.iter().for_each(|packet| inbox.borrow_mut().push(&packet.data));
        Some(UdpClient { listener: self.clone(), key, inbox, reply_header, is_player: false })
    }

    /// How many batches the listener should read in one turn. Each of a busy worker's sessions gets
    /// a turn between two of the listener's, and its clients should get as much as they do.
    pub fn batches_per_turn(&self) -> usize {
        (1 + self.clients.borrow().len() / sys::BATCH).min(inbox::MAX_PACKETS / sys::BATCH)
    }

    /// Delivers a batch of datagrams to their links. A new sender gets a new link, which is added
    /// to `new_clients` and receives until it is dropped.
    pub fn receive(
        self: &Rc<Self>,
        cx: &mut Context,
        from: Senders,
        policy: &impl ProxyHeaderPolicy,
        new_clients: &mut Vec<UdpClient>,
    ) -> io::Result<ReadStatus> {
        self.reader.get_or_init(|| cx.waker().clone());
        let mut clients = self.clients.borrow_mut();
        let mut deliver = |Datagram { data, peer, local }: Datagram| {
            let local = local.filter(|_| self.address.ip().is_unspecified());
            let headers = policy.headers_from(peer);
            let simple =
                (headers == HeaderMode::Always).then(|| proxy_header::simple_of_datagram(data));
            let (reply_header, (client, data)) = match simple.flatten() {
                Some((header, client)) => (header, (client, &data[header.len()..])),
                None => match self.strip_header((peer, local), headers, data) {
                    Ok(unwrapped) => (&[][..], unwrapped),
                    Err(reason) => return policy.refuse_peer(peer, &reason),
                },
            };
            let inbox = match clients.entry(((peer, local), client)) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(slot) => {
                    let (key, inbox) = (*slot.key(), slot.insert(Rc::default()));
                    let (listener, reply_header) = (self.clone(), reply_header.into());
                    new_clients.push(UdpClient {
                        listener,
                        key,
                        inbox: inbox.clone(),
                        reply_header,
                        is_player: false,
                    });
                    inbox
                }
            };
            inbox.borrow_mut().push(data);
        };
        let mut held = self.held.borrow_mut();
        if held.is_empty() {
            return match (from, &self.players) {
                (Senders::Others(most), _) => {
                    self.others.receive(cx, Wanted { most, ..Wanted::ALL }, deliver)
                }
                // The others' socket has its own copy of each broadcast.
                (Senders::Players, Some((players, _))) => {
                    players.receive(cx, Wanted { broadcasts: false, ..Wanted::ALL }, deliver)
                }
                (Senders::Players, None) => Ok(ReadStatus::Waiting),
            };
        }
        let batch = ..held.len().min(sys::BATCH);
        held.drain(batch).for_each(|HeldDatagram { data, peer, local }| {
            deliver(Datagram { data: &data, peer, local })
        });
        if held.is_empty() {
            held.shrink_to_fit();
        }
        Ok(ReadStatus::More)
    }

    /// Returns how many more datagrams the kernel had no room for.
    pub fn take_overflow(&self) -> u32 {
        let sockets = self.players.iter().map(|(socket, _)| socket).chain([&self.others]);
        sockets.map(|it| it.overflow.borrow_mut().take(u32::MAX / 2)).sum()
    }

    /// Returns a datagram's client, and its payload without any PROXY header.
    fn strip_header<'a>(
        &self,
        flow: FlowKey,
        headers: HeaderMode,
        data: &'a [u8],
    ) -> Result<(SocketAddr, &'a [u8]), Reason> {
        let by_header = || {
            let header = proxy_header::parse(data).map_err(|_| Reason::ProxyHeader)?;
            Ok((header.client.unwrap_or(flow.0), &data[header.length..]))
        };
        let expiry = match headers {
            HeaderMode::Never => return Ok((flow.0, data)),
            HeaderMode::Always => return by_header(),
            HeaderMode::Once { expiry } => expiry,
        };
        let mut flows = self.flows.borrow_mut();
        if let Some(client) = flows.linked_client(flow) {
            return Ok((client, data));
        }
        let (client, data) = match flows.take_unlinked(flow, expiry, Instant::now()) {
            Some(client) => (client, data),
            None if flows.is_full() => return Err(Reason::TableFull),
            None => by_header()?,
        };
        flows.link(flow, client);
        Ok((client, data))
    }
}

pub struct UdpClient {
    listener: Rc<UdpListener>,
    key: ClientKey,
    inbox: Rc<RefCell<PacketInbox>>,
    /// The header that the front end needs on each reply, if any.
    reply_header: Box<[u8]>,
    is_player: bool,
}

impl UdpClient {
    pub fn client(&self) -> SocketAddr {
        self.key.1
    }

    /// Has the kernel drop the peer's datagrams, if they turn out to be a flood.
    pub fn note_refusal(&self) {
        let ((peer, _), client) = self.key;
        self.listener.steering().filter(|_| peer == client).inspect(|it| it.note_refusal(peer));
    }

    /// The oldest datagram that waits to be read.
    pub fn peek(&self) -> Bytes {
        self.inbox.borrow().packets.first().map(|packet| packet.data.clone()).unwrap_or_default()
    }

    pub fn local(&self) -> SocketAddr {
        let (bound, ((_, local), _)) = (self.listener.address, self.key);
        SocketAddr::new(local.unwrap_or(bound.ip()), bound.port())
    }
}

impl Link for UdpClient {
    fn receive(&mut self, cx: &mut Context, batch: &mut Vec<Arrival>) -> ReadResult {
        Ok(self.inbox.borrow_mut().receive(cx, batch))
    }

    fn poll_send(&mut self, _: &mut Context, queue: &mut Queue) -> Poll<Result<(), LinkError>> {
        let ((peer, local), _) = self.key;
        let (socket, header) = (&self.listener.others.socket, &self.reply_header);
        Poll::Ready(socket.send(usize::MAX, queue, header, |_| Ok(local), |_| Some(peer)))
    }

    fn set_player(&mut self, is_player: bool) {
        let (((peer, _), _), was_player) =
            (self.key, std::mem::replace(&mut self.is_player, is_player));
        match (self.listener.steering(), was_player, is_player) {
            (Some(steering), false, true) => steering.add_player(peer),
            (Some(steering), true, false) => steering.remove_player(peer),
            _ => {}
        }
    }

    fn save<'a>(&'a self, _: &mut Vec<BorrowedFd<'a>>) -> Option<SavedLink> {
        let (reply_header, unread) =
            (self.reply_header.clone(), self.inbox.borrow().packets.clone());
        Some(SavedLink::UdpClient(SavedUdpClient { key: self.key, reply_header, unread }))
    }
}

impl Drop for UdpClient {
    fn drop(&mut self) {
        self.set_player(false);
        self.listener.clients.borrow_mut().remove(&self.key);
        let (flow, client) = self.key;
        self.listener.flows.borrow_mut().unlink(flow, client, Instant::now());
    }
}
