//! One session's part of a mux. The mux holds the [`ChannelSender`], and the session uses the
//! [`Channel`] as its client link.

use std::collections::{HashMap, HashSet, VecDeque};
use std::mem::take;
use std::net::{SocketAddr, SocketAddrV4};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep, sleep};

use super::{MuxFrame, MuxOutbox, SocketId};
use crate::model::{Packet, PathStats, Reason, Transport};
use crate::transport::{
    Arrival, BATCH_PACKETS, CloseFrame, Link, LinkError, Queue, ReadResult, ReadStatus,
};

/// How many bytes may wait for a session, counting `OVERHEAD` for each packet. A stream's client
/// gets credit as the session reads. Datagrams beyond the window are dropped.
const WINDOW: usize = 256 << 10;
/// Part of the wire format, since the client counts it too.
const OVERHEAD: usize = 128;
/// The most bytes of another member's stream in one frame. The client's datagrams wait behind a
/// frame, so that member must not choose its size.
const MAX_PIECE: usize = 16 << 10;
/// After a resume, how long a server's packets wait for the client to open its socket again.
const REOPEN_TIMEOUT: Duration = Duration::from_secs(1);
/// A server that keeps bouncing datagrams is reported to the client this often.
const BOUNCE_INTERVAL: Duration = Duration::from_secs(1);

pub struct ChannelSender(Arc<Mutex<ChannelState>>);

pub struct Channel {
    inbox: Arc<Mutex<ChannelState>>,
    outbox: MuxOutbox,
    /// The session's one socket, unless it has many.
    socket: Option<SocketId>,
    is_stream: bool,
    /// Set for a stream from another member: how much of the queue's first packet has been sent.
    piece_offset: Option<usize>,
    /// What the session has taken since the client was last given credit.
    taken: usize,
    ping_due: bool,
    reopening: Option<Pin<Box<Sleep>>>,
    bounced: Option<Box<Bounced>>,
}

/// The sockets that have been sent an `ERROR` frame in the current `BOUNCE_INTERVAL`.
struct Bounced {
    since: Instant,
    sockets: HashSet<SocketId>,
}

#[derive(Default)]
struct ChannelState {
    packets: VecDeque<Packet>,
    size: usize,
    overflowed: usize,
    /// The sockets of a session that has many, by their server. If two have one server, its
    /// replies go to the one that last sent to it.
    sockets: HashMap<SocketAddr, (SocketId, ServerStatus)>,
    /// `Some(false)` after the session has pinged, and `Some(true)` once the client has sent
    /// anything since.
    sign_of_life: Option<bool>,
    /// The transport that datagrams have moved to, until the session has been told.
    moved: Option<Transport>,
    client: Option<ChannelEnd>,
    /// Why the session closed the channel.
    ended: Option<Reason>,
    session: Option<Waker>,
    /// Set once the session has moved to another process: whether it can be resumed there.
    can_resume: Option<bool>,
}

/// The latest result of sending datagrams to one server.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum ServerStatus {
    #[default]
    Nothing,
    Answered,
    Bounced,
}

/// How a client has left a session.
#[derive(Clone, Copy, PartialEq)]
pub enum ChannelEnd {
    Closed,
    /// The connection broke, and the client may resume.
    Broken,
}

impl ChannelSender {
    pub fn new(outbox: &MuxOutbox, socket: Option<SocketId>) -> (Self, Channel) {
        let (inbox, outbox) = (Arc::<Mutex<ChannelState>>::default(), outbox.clone());
        let (is_stream, piece_offset, taken, ping_due, reopening, bounced) = Default::default();
        let channel = Channel {
            inbox,
            outbox,
            socket,
            is_stream,
            piece_offset,
            taken,
            ping_due,
            reopening,
            bounced,
        };
        (Self(channel.inbox.clone()), channel)
    }

    pub fn push(&self, socket: SocketId, mut packet: Packet) {
        let mut inbox = self.0.lock();
        if let Some(server) = packet.server.filter(|_| packet.room_port == 0) {
            inbox.sockets.entry(server).or_default().0 = socket;
        }
        if inbox.size >= WINDOW {
            inbox.overflowed += 1;
        } else {
            // A slice would keep the connection's whole read buffer alive.
            packet.data = Bytes::copy_from_slice(&packet.data);
            inbox.size += packet.data.len() + OVERHEAD;
            inbox.packets.push_back(packet);
        }
        inbox.wake();
    }

    /// Makes the session count a packet that was dropped for lack of room.
    pub fn overflow(&self) {
        self.update(|inbox| inbox.overflowed += 1);
    }

    /// Routes the server's packets to `socket`. After a resume, the server may send before the
    /// socket has sent anything on this connection.
    pub fn expect(&self, server: SocketAddr, socket: SocketId) {
        self.update(|inbox| {
            *inbox.sockets.entry(server).or_insert((socket, ServerStatus::Nothing))
        });
    }

    pub fn move_to(&self, transport: Transport) {
        self.update(|inbox| inbox.moved = Some(transport));
    }

    pub fn forget(&self, server: SocketAddr, socket: SocketId) {
        let sockets = &mut self.0.lock().sockets;
        if sockets.get(&server).is_some_and(|it| it.0 == socket) {
            sockets.remove(&server);
        }
    }

    pub fn socket_for(&self, server: SocketAddr) -> Option<SocketId> {
        self.0.lock().sockets.get(&server).map(|it| it.0)
    }

    /// Returns the server's status since the last call.
    pub fn take_server_status(&self, server: SocketAddr) -> ServerStatus {
        self.0.lock().sockets.get_mut(&server).map(|it| take(&mut it.1)).unwrap_or_default()
    }

    pub fn note_sign_of_life(&self) {
        let mut inbox = self.0.lock();
        if inbox.sign_of_life == Some(false) {
            inbox.sign_of_life = Some(true);
            inbox.wake();
        }
    }

    /// Marks the client as gone. The session can still read the packets that are buffered.
    pub fn end(&self, how: ChannelEnd) {
        self.update(|inbox| *inbox.client.get_or_insert(how));
    }

    pub fn can_resume_elsewhere(&self) -> bool {
        self.0.lock().can_resume == Some(true)
    }

    pub fn ended(&self) -> Option<Reason> {
        self.0.lock().ended.clone()
    }

    /// Changes the channel's state, and wakes the session.
    fn update<T>(&self, change: impl FnOnce(&mut ChannelState) -> T) {
        let mut inbox = self.0.lock();
        change(&mut inbox);
        inbox.wake();
    }
}

impl Drop for ChannelSender {
    fn drop(&mut self) {
        self.end(ChannelEnd::Broken);
    }
}

impl ChannelState {
    fn wake(&mut self) {
        self.session.take().into_iter().for_each(Waker::wake);
    }
}

impl Channel {
    /// Sends `OPENED` to the client. This must precede the session's first packet.
    pub fn open(&mut self, is_stream: bool, is_resumed: bool) {
        self.is_stream = is_stream;
        self.reopening =
            (is_resumed && self.socket.is_none()).then(|| Box::pin(sleep(REOPEN_TIMEOUT)));
        self.socket.inspect(|&socket| self.outbox.push(MuxFrame::opened(socket, is_stream, None)));
    }

    /// Sends `ACCEPT` to the client, for a stream that another member of its room has opened. The
    /// channel is then the server's link in that member's session.
    pub fn accept(&mut self, port: u16, from: SocketAddrV4) {
        (self.is_stream, self.piece_offset) = (true, Some(0));
        self.socket.inspect(|&socket| self.outbox.push(MuxFrame::accept(socket, port, from)));
    }

    /// Whether the client has closed the session's socket, or lost its connection.
    pub fn has_client_left(&self) -> bool {
        self.inbox.lock().client.is_some()
    }

    /// Closes the channel from the session's side. Only the first reason is kept.
    pub fn end(&mut self, reason: &Reason) {
        self.inbox.lock().ended.get_or_insert_with(|| reason.clone());
        let mut outbox = self.outbox.lock();
        outbox.has_endings = true;
        outbox.wake_mux();
    }

    /// Finds the client's socket for `server`, and records `outcome` for it.
    fn socket_to(
        &self,
        inbox: &mut ChannelState,
        server: Option<SocketAddr>,
        outcome: ServerStatus,
    ) -> Option<SocketId> {
        self.socket.or_else(|| {
            let (socket, latest) = inbox.sockets.get_mut(&server?)?;
            *latest = outcome;
            Some(*socket)
        })
    }
}

impl Link for Channel {
    fn receive(&mut self, cx: &mut Context, batch: &mut Vec<Arrival>) -> ReadResult {
        let mut inbox = self.inbox.lock();
        if self.is_stream && inbox.overflowed > 0 {
            return Err(LinkError::Violation(Reason::ProtocolError));
        }
        if let Some(transport) = inbox.moved.take().filter(|_| !self.is_stream) {
            return Ok(ReadStatus::TransportChanged(transport));
        }
        inbox.session = Some(cx.waker().clone());
        batch.extend(inbox.sign_of_life.take_if(|seen| *seen).map(|_| Arrival::SignOfLife));
        let skipped = inbox.overflowed.min(BATCH_PACKETS);
        batch.extend((0..skipped).map(|_| Arrival::Skipped(Reason::QueueFull)));
        inbox.overflowed -= skipped;

        while batch.len() < BATCH_PACKETS
            && let Some(packet) = inbox.packets.pop_front()
        {
            inbox.size -= packet.data.len() + OVERHEAD;
            self.taken += packet.data.len() + OVERHEAD;
            batch.push(Arrival::Packet(packet));
        }
        let status = match inbox.client {
            _ if !inbox.packets.is_empty() || inbox.overflowed > 0 => Ok(ReadStatus::More),
            None => Ok(ReadStatus::Waiting),
            Some(ChannelEnd::Closed) => Ok(ReadStatus::Closed(None)),
            Some(ChannelEnd::Broken) => Err(LinkError::Broken),
        };
        drop(inbox);
        if let Some(socket) = self.socket.filter(|_| self.is_stream && self.taken >= WINDOW / 4) {
            self.outbox.push(MuxFrame::credit(socket, take(&mut self.taken)));
        }
        status
    }

    fn poll_send(&mut self, cx: &mut Context, queue: &mut Queue) -> Poll<Result<(), LinkError>> {
        if queue.is_empty() && !self.ping_due {
            return Poll::Ready(Ok(()));
        }
        let (mut inbox, mut outbox) = (self.inbox.lock(), self.outbox.lock());
        if inbox.client.is_some() {
            return Poll::Ready(Err(LinkError::Broken));
        }
        if take(&mut self.ping_due) {
            inbox.sign_of_life.get_or_insert(false);
            outbox.ping_due = true;
            outbox.wake_mux();
        }
        let had_room = outbox.has_room(self.is_stream);
        while let Some(packet) = queue.front() {
            if !outbox.has_room(self.is_stream) {
                outbox.wait_for_room(cx, had_room);
                inbox.session = Some(cx.waker().clone());
                return Poll::Pending;
            }
            if let Some((socket, offset)) = self.socket.zip(self.piece_offset.as_mut()) {
                let end = packet.data.len().min(*offset + MAX_PIECE);
                outbox.push(MuxFrame::data(socket, &packet.data[*offset..end], true));
                *offset = end;
                if end == packet.data.len() {
                    *offset = 0;
                    queue.pop_sent();
                }
            } else if let Some(socket) =
                self.socket_to(&mut inbox, packet.server, ServerStatus::Answered)
            {
                outbox.push(match packet.room_port {
                    0 => MuxFrame::data(socket, &packet.data, self.is_stream),
                    _ => MuxFrame::datagram(socket, packet),
                });
                queue.pop_sent();
            } else if self.reopening.as_mut().is_some_and(|it| it.poll_unpin(cx).is_pending()) {
                inbox.session = Some(cx.waker().clone());
                return Poll::Pending;
            } else {
                queue.drop_oldest(Reason::SocketClosed);
            }
        }
        Poll::Ready(Ok(()))
    }

    fn ping(&mut self) {
        self.ping_due = true;
    }

    fn path_stats(&self) -> Option<PathStats> {
        self.outbox.lock().path_stats(self.is_stream)
    }

    fn report_bounce(&mut self, server: SocketAddr, reason: &Reason) {
        let socket = self.socket_to(&mut self.inbox.lock(), Some(server), ServerStatus::Bounced);
        let Some(socket) = socket else { return };
        self.bounced.take_if(|bounced| bounced.since.elapsed() >= BOUNCE_INTERVAL);
        let fresh = || Box::new(Bounced { since: Instant::now(), sockets: HashSet::new() });
        let is_news = self.bounced.get_or_insert_with(fresh).sockets.insert(socket);
        if is_news && self.outbox.lock().has_room(true) {
            self.outbox.push_notice(MuxFrame::error(socket, reason));
        }
    }

    fn note_handed_over(&mut self, can_resume: bool) {
        self.inbox.lock().can_resume = Some(can_resume);
        let mut outbox = self.outbox.lock();
        (outbox.has_moved_sessions, outbox.has_endings) = (true, true);
        outbox.wake_mux();
    }

    fn poll_close(&mut self, _: &mut Context, reason: &Reason, _: Option<&CloseFrame>) -> Poll<()> {
        self.end(reason);
        Poll::Ready(())
    }
}

/// If no reason was given, the session has resumed on another connection.
impl Drop for Channel {
    fn drop(&mut self) {
        self.end(&Reason::Superseded);
    }
}
