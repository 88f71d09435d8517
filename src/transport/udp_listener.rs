//! One UDP socket that many clients share, each of which becomes a link.

use std::cell::{OnceCell, RefCell};
use std::collections::VecDeque;
use std::collections::hash_map::{Entry, HashMap};
use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::flows::{FlowKey, FlowTable};
use super::inbox::{self, PacketInbox};
use super::overflow::OverflowCounter;
use super::proxy_header;
use super::saved::SavedLink;
use super::udp::{Datagram, Datagrams};
use super::{Arrival, Link, LinkError, Queue, ReadResult, ReadStatus};
use crate::model::{Packet, Reason};
use crate::sys;

pub struct UdpListener {
    socket: Datagrams,
    address: SocketAddr,
    clients: RefCell<HashMap<ClientKey, Rc<RefCell<PacketInbox>>>>,
    flows: RefCell<FlowTable>,
    overflow: RefCell<OverflowCounter>,
    /// These are delivered before the socket is read again.
    held: RefCell<VecDeque<HeldDatagram>>,
    reader: OnceCell<Waker>,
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

impl UdpListener {
    pub fn new(socket: UdpSocket) -> io::Result<Rc<Self>> {
        let address = socket.local_addr()?;
        let ((clients, flows, held, reader), overflow) =
            (Default::default(), OverflowCounter::from_now(&socket).into());
        Ok(Rc::new(Self {
            socket: Datagrams::new(socket)?,
            address,
            clients,
            flows,
            overflow,
            held,
            reader,
        }))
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
        Some(UdpClient { listener: self.clone(), key, inbox, reply_header })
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
        policy: &impl ProxyHeaderPolicy,
        new_clients: &mut Vec<UdpClient>,
    ) -> io::Result<ReadStatus> {
        self.reader.get_or_init(|| cx.waker().clone());
        let mut clients = self.clients.borrow_mut();
        let mut overflow = self.overflow.borrow_mut();
        let mut deliver = |Datagram { data, peer, local }: Datagram| {
            overflow.note_datagram(data.len());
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
                    });
                    inbox
                }
            };
            inbox.borrow_mut().push(data);
        };
        let mut held = self.held.borrow_mut();
        if held.is_empty() {
            return self.socket.receive(cx, deliver);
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

    /// Returns how many more datagrams the kernel had no room for. Call it after each batch.
    pub fn take_overflow(&self) -> u32 {
        let mut overflow = self.overflow.borrow_mut();
        overflow.end_batch(self.socket.socket());
        overflow.take(u32::MAX)
    }

    /// Returns a datagram's client, and its payload without any PROXY header.
    fn strip_header<'a>(
        &self,
        path: FlowKey,
        headers: HeaderMode,
        data: &'a [u8],
    ) -> Result<(SocketAddr, &'a [u8]), Reason> {
        let by_header = || {
            let header = proxy_header::parse(data).map_err(|_| Reason::ProxyHeader)?;
            Ok((header.client.unwrap_or(path.0), &data[header.length..]))
        };
        let expiry = match headers {
            HeaderMode::Never => return Ok((path.0, data)),
            HeaderMode::Always => return by_header(),
            HeaderMode::Once { expiry } => expiry,
        };
        let mut flows = self.flows.borrow_mut();
        if let Some(client) = flows.linked_client(path) {
            return Ok((client, data));
        }
        let (client, data) = match flows.take_unlinked(path, expiry, Instant::now()) {
            Some(client) => (client, data),
            None if flows.is_full() => return Err(Reason::TableFull),
            None => by_header()?,
        };
        flows.link(path, client);
        Ok((client, data))
    }
}

pub struct UdpClient {
    listener: Rc<UdpListener>,
    key: ClientKey,
    inbox: Rc<RefCell<PacketInbox>>,
    /// The header that the front end needs on each reply, if any.
    reply_header: Box<[u8]>,
}

impl UdpClient {
    pub fn client(&self) -> SocketAddr {
        self.key.1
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
        let (socket, header) = (&self.listener.socket, &self.reply_header);
        Poll::Ready(socket.send(usize::MAX, queue, header, |_| Ok(local), |_| Some(peer)))
    }

    fn save<'a>(&'a self, _: &mut Vec<BorrowedFd<'a>>) -> Option<SavedLink> {
        let (reply_header, unread) =
            (self.reply_header.clone(), self.inbox.borrow().packets.clone());
        Some(SavedLink::UdpClient(SavedUdpClient { key: self.key, reply_header, unread }))
    }
}

impl Drop for UdpClient {
    fn drop(&mut self) {
        self.listener.clients.borrow_mut().remove(&self.key);
        let (path, client) = self.key;
        self.listener.flows.borrow_mut().unlink(path, client, Instant::now());
    }
}
