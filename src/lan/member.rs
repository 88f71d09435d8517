//! What the rest of a room can do with one member, and how that member's connection gets it.

use std::mem::take;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Waker;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Room;
use super::fair_queue::FairQueue;
use crate::model::{BoundPorts, Packet, Reason};
use crate::transport::Link;

/// How many of one member's TCP connections may wait for another member's worker.
const MAX_WAITING_CONNECTIONS: usize = 32;

pub struct Member {
    pub ip: Ipv4Addr,
    pub session: u64,
    has_arrived: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    ports: BoundPorts,
    /// The number of the member's latest connection, which alone receives.
    connection: u32,
    /// `None` while the member has no connection.
    inbox: Option<Inbox>,
}

#[derive(Default)]
struct Inbox {
    datagrams: FairQueue,
    connections: Vec<IncomingConnection>,
    has_current_members: bool,
    waker: Option<Waker>,
}

/// Another member's TCP connection to a port. It is refused if this is dropped.
pub struct IncomingConnection {
    pub from: SocketAddrV4,
    pub port: u16,
    pub accept: oneshot::Sender<Box<dyn Link + Send>>,
}

/// Receives a member's datagrams and TCP connections for one client connection. The member is away
/// once this is dropped.
pub struct MemberReceiver {
    pub room: Arc<Room>,
    pub member: Arc<Member>,
    connection: u32,
}

impl Member {
    pub(super) fn new(ip: Ipv4Addr, session: u64) -> Self {
        Self { ip, session, has_arrived: AtomicBool::default(), state: Mutex::default() }
    }

    pub fn ports(&self) -> BoundPorts {
        self.state.lock().ports.clone()
    }

    /// Whether its connection has broken, and it may yet resume.
    pub fn is_away(&self) -> bool {
        self.state.lock().inbox.is_none()
    }

    /// Opens a TCP connection. The link is its other end, on the member's connection.
    pub fn connect(
        &self,
        from: SocketAddrV4,
        port: u16,
    ) -> oneshot::Receiver<Box<dyn Link + Send>> {
        let (State { ports, inbox, .. }, (accept, link)) =
            (&mut *self.state.lock(), oneshot::channel());
        if let Some(inbox) = inbox.as_mut().filter(|_| ports.tcp.contains(&port))
            && let waiting = inbox.connections.iter().filter(|it| it.from.ip() == from.ip())
            && waiting.count() < MAX_WAITING_CONNECTIONS
        {
            inbox.connections.push(IncomingConnection { from, port, accept });
            inbox.wake();
        }
        link
    }

    pub(super) fn has_arrived(&self) -> bool {
        self.has_arrived.load(Relaxed)
    }

    pub(super) fn has_bound_udp(&self, port: u16) -> bool {
        self.state.lock().ports.udp.contains(&port)
    }

    /// The port need not be bound yet, because a reply can arrive before the page's `PORTS` frame.
    pub(super) fn deliver(&self, packet: Packet, limit: usize) -> Result<(), Reason> {
        let mut state = self.state.lock();
        let inbox = state.inbox.as_mut().ok_or(Reason::ClientAway)?;
        inbox.datagrams.push(packet, limit).then(|| inbox.wake()).ok_or(Reason::QueueFull)
    }

    pub(super) fn note_members_changed(&self) {
        if let Some(inbox) = &mut self.state.lock().inbox {
            inbox.has_current_members = false;
            inbox.wake();
        }
    }
}

impl Inbox {
    fn wake(&mut self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}

impl MemberReceiver {
    /// Takes over from the member's earlier connections. `connection` is how often the member had
    /// resumed by then, since connections on different workers may get here in any order.
    pub fn attach(room: Arc<Room>, member: Arc<Member>, connection: u32) -> Self {
        let mut state = member.state.lock();
        if connection >= state.connection {
            state.connection = connection;
            state.inbox.get_or_insert_default().has_current_members = false;
        }
        drop(state);
        if !member.has_arrived.swap(true, Relaxed) {
            room.announce_change();
        }
        Self { room, member, connection }
    }

    pub fn bind(&self, ports: BoundPorts) {
        self.with_state(|state| state.ports = ports);
    }

    /// Takes the connections that wait, and has `waker` woken for whatever comes next.
    pub fn take_connections(&self, waker: &Waker) -> Vec<IncomingConnection> {
        let connections = self.with_inbox(|inbox| {
            inbox.waker = Some(waker.clone());
            take(&mut inbox.connections)
        });
        connections.unwrap_or_default()
    }

    /// The senders take turns. A datagram's `server` is its source.
    pub fn next_datagram(&self) -> Option<Packet> {
        self.with_inbox(|inbox| inbox.datagrams.pop())?
    }

    /// Whether members have come or gone since the last call. The first call returns true.
    pub fn take_members_changed(&self) -> bool {
        self.with_inbox(|inbox| !std::mem::replace(&mut inbox.has_current_members, true))
            == Some(true)
    }

    fn with_inbox<T>(&self, act: impl FnOnce(&mut Inbox) -> T) -> Option<T> {
        self.with_state(|state| state.inbox.as_mut().map(act))?
    }

    fn with_state<T>(&self, act: impl FnOnce(&mut State) -> T) -> Option<T> {
        let mut state = self.member.state.lock();
        (state.connection == self.connection).then(|| act(&mut state))
    }
}

impl Drop for MemberReceiver {
    fn drop(&mut self) {
        let waiting = self.with_state(|state| state.inbox.take()).flatten();
        self.room.undelivered.inc_by(waiting.map_or(0, |inbox| inbox.datagrams.count()));
    }
}

#[cfg(test)]
mod tests {
    use prometheus::IntCounter;

    use super::*;
    use crate::lan::Subnet;
    use crate::model::RoomId;

    #[test]
    fn a_late_connection_does_not_displace_a_newer_one_and_what_waits_is_counted_at_the_end() {
        let (ip, undelivered) = (Ipv4Addr::new(10, 0, 0, 1), IntCounter::new("n", "n").unwrap());
        let room = Arc::new(Room::new(RoomId(1), None, Subnet::of(ip).unwrap(), undelivered));
        let member = room.add(ip, 1);
        let newer = MemberReceiver::attach(room.clone(), member.clone(), 2);
        drop(MemberReceiver::attach(room.clone(), member.clone(), 1));
        (0..3).for_each(|_| member.deliver(Packet::default(), 1 << 20).unwrap());
        assert!(newer.next_datagram().is_some());
        drop(newer);
        assert_eq!(room.undelivered.get(), 2);
    }
}
