//! One UDP socket that many clients share, each of which becomes a link.

use std::cell::RefCell;
use std::collections::hash_map::{Entry, HashMap};
use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::rc::Rc;
use std::task::{Context, Poll};

use super::inbox::Inbox;
use super::proxy_header;
use super::sys::Datagram;
use super::udp::Datagrams;
use super::{Arrival, Fault, Flow, Link, Queue};

pub struct UdpListener {
    socket: Datagrams,
    address: SocketAddr,
    clients: RefCell<HashMap<Key, Rc<RefCell<Inbox>>>>,
    /// The client of the last PROXY header on each path, while it has a link. Some front ends
    /// send a header only once.
    last_named: RefCell<HashMap<Path, SocketAddr>>,
}

/// A peer and our address. One that reaches two of a wildcard's addresses is two clients.
type Path = (SocketAddr, Option<IpAddr>);
/// With the client, which is the peer unless that is a front end.
type Key = (Path, SocketAddr);

/// What the listener needs to know of front ends.
pub trait Fronts {
    fn sends_headers(&self, peer: SocketAddr) -> bool;
    /// One of them has sent a datagram that is of no client.
    fn report_nameless(&self, peer: SocketAddr);
}

impl UdpListener {
    pub fn new(socket: UdpSocket) -> io::Result<Rc<Self>> {
        let address = socket.local_addr()?;
        let (clients, last_named) = Default::default();
        Ok(Rc::new(Self { socket: Datagrams::new(socket)?, address, clients, last_named }))
    }

    /// Sorts a batch of datagrams to their links. A sender that has none gets a new one, which is
    /// added to `newcomers`, and lasts until it is dropped.
    pub fn receive(
        self: &Rc<Self>,
        cx: &mut Context,
        fronts: &impl Fronts,
        newcomers: &mut Vec<UdpClient>,
    ) -> io::Result<Flow> {
        let mut clients = self.clients.borrow_mut();
        self.socket.receive(cx, |Datagram { data, peer, local }| {
            let (client, data) = match fronts.sends_headers(peer) {
                false => (peer, data),
                true => match self.unwrap((peer, local), data) {
                    Some(unwrapped) => unwrapped,
                    None => return fronts.report_nameless(peer),
                },
            };
            let inbox = match clients.entry(((peer, local), client)) {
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

    /// Whose a front end's datagram is, and what that client sent.
    fn unwrap<'a>(&self, path: Path, data: &'a [u8]) -> Option<(SocketAddr, &'a [u8])> {
        let mut last_named = self.last_named.borrow_mut();
        let Some(header) = proxy_header::of_datagram(data) else {
            return Some((*last_named.get(&path)?, data));
        };
        let header = header.ok()?;
        let client = header.client.unwrap_or(path.0);
        last_named.insert(path, client);
        Some((client, &data[header.length..]))
    }
}

pub struct UdpClient {
    listener: Rc<UdpListener>,
    key: Key,
    inbox: Rc<RefCell<Inbox>>,
}

impl UdpClient {
    pub fn client(&self) -> SocketAddr {
        self.key.1
    }

    pub fn local(&self) -> SocketAddr {
        let (bound, ((_, local), _)) = (self.listener.address, self.key);
        SocketAddr::new(local.unwrap_or(bound.ip()), bound.port())
    }
}

impl Link for UdpClient {
    fn receive(&mut self, cx: &mut Context, batch: &mut Vec<Arrival>) -> Result<Flow, Fault> {
        Ok(self.inbox.borrow_mut().receive(cx, batch))
    }

    fn poll_send(&mut self, _: &mut Context, queue: &mut Queue) -> Poll<Result<(), Fault>> {
        let ((peer, local), _) = self.key;
        Poll::Ready(self.listener.socket.send(queue, &[], |_| Ok(local), |_| Some(peer)))
    }
}

impl Drop for UdpClient {
    fn drop(&mut self) {
        self.listener.clients.borrow_mut().remove(&self.key);
        let ((path, client), mut last_named) = (self.key, self.listener.last_named.borrow_mut());
        if last_named.get(&path) == Some(&client) {
            last_named.remove(&path);
        }
    }
}
