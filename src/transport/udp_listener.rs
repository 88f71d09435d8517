//! One UDP socket that many clients share, each of which becomes a link.

use std::cell::RefCell;
use std::collections::hash_map::{Entry, HashMap};
use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use super::sys::Datagram;
use super::udp::Datagrams;
use super::{Arrival, Fault, Flow, Link, Queue};
use crate::model::{Packet, Reason};

/// The most that waits for a client's session, which matters only while it connects to a server.
const INBOX_BYTES: usize = 256 << 10;
const INBOX_PACKETS: usize = 256;

pub struct UdpListener {
    socket: Datagrams,
    address: SocketAddr,
    /// A client that reaches two of a wildcard's addresses is two clients.
    clients: RefCell<HashMap<Key, Rc<RefCell<Inbox>>>>,
}

type Key = (SocketAddr, Option<IpAddr>);

#[derive(Default)]
struct Inbox {
    packets: Vec<Packet>,
    bytes: usize,
    overflowed: usize,
    waker: Option<Waker>,
}

impl Inbox {
    fn push(&mut self, data: &[u8]) {
        if self.bytes >= INBOX_BYTES || self.packets.len() >= INBOX_PACKETS {
            self.overflowed += 1;
            return;
        }
        self.bytes += data.len();
        self.packets.push(Packet::copy_of(data));
        if self.packets.len() == 1 {
            self.waker.iter().for_each(Waker::wake_by_ref);
        }
    }
}

impl UdpListener {
    pub fn new(socket: UdpSocket) -> io::Result<Rc<Self>> {
        let address = socket.local_addr()?;
        Ok(Rc::new(Self { socket: Datagrams::new(socket)?, address, clients: RefCell::default() }))
    }

    /// Sorts a batch of datagrams to their links. A sender that has none gets a new one, which is
    /// added to `newcomers`, and lasts until it is dropped.
    pub fn receive(
        self: &Rc<Self>,
        cx: &mut Context,
        newcomers: &mut Vec<UdpClient>,
    ) -> io::Result<Flow> {
        let mut clients = self.clients.borrow_mut();
        self.socket.receive(cx, |Datagram { data, peer, local }| {
            let inbox = match clients.entry((peer, local)) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => {
                    let (key, inbox) = (*place.key(), place.insert(Rc::default()));
                    newcomers.push(UdpClient { listener: self.clone(), key, inbox: inbox.clone() });
                    inbox
                }
            };
            inbox.borrow_mut().push(data);
        })
    }
}

pub struct UdpClient {
    listener: Rc<UdpListener>,
    key: Key,
    inbox: Rc<RefCell<Inbox>>,
}

impl UdpClient {
    pub fn peer(&self) -> SocketAddr {
        self.key.0
    }

    pub fn local(&self) -> SocketAddr {
        let bound = self.listener.address;
        SocketAddr::new(self.key.1.unwrap_or(bound.ip()), bound.port())
    }
}

impl Link for UdpClient {
    fn receive(&mut self, cx: &mut Context, batch: &mut Vec<Arrival>) -> Result<Flow, Fault> {
        let inbox = &mut *self.inbox.borrow_mut();
        if !inbox.waker.as_ref().is_some_and(|known| known.will_wake(cx.waker())) {
            inbox.waker = Some(cx.waker().clone());
        }
        batch.extend(inbox.packets.drain(..).map(Arrival::Packet));
        inbox.bytes = 0;
        let reported = inbox.overflowed.min(INBOX_PACKETS);
        batch.extend((0..reported).map(|_| Arrival::Skipped(Reason::QueueFull)));
        inbox.overflowed -= reported;
        Ok(if inbox.overflowed > 0 { Flow::More } else { Flow::Waiting })
    }

    fn poll_send(&mut self, _: &mut Context, queue: &mut Queue) -> Poll<Result<(), Fault>> {
        let (peer, local) = self.key;
        Poll::Ready(self.listener.socket.send(queue, local, |_| Some(peer)))
    }
}

impl Drop for UdpClient {
    fn drop(&mut self) {
        self.listener.clients.borrow_mut().remove(&self.key);
    }
}
