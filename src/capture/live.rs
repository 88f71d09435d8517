//! Copies sessions' packets to the clients of the admin API that are capturing live. A worker only
//! queues each packet with its decoding. The capture's own thread does the rest.

use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;

use super::record::{CapturedSession, Layout, PacketMetadata};
use crate::capture::{ContentsComment, Encoder, SessionComment};
use crate::framing::Margins;
use crate::model::{Decoded, Fields, Message, PacketEvent, SessionInfo, Tags, Value};

/// When this many bytes wait in a capture's queue, further packets are left out of it.
const MAX_BACKLOG: usize = 16 << 20;

/// The live captures of a process.
#[derive(Default)]
pub struct LiveCaptures {
    /// Changes whenever `queues` does, so that sessions need no lock to see that nothing has.
    version: AtomicU64,
    queues: Mutex<Vec<Arc<Queue>>>,
}

/// Which sessions a capture takes.
#[derive(Clone)]
pub enum Scope {
    All,
    Route(Arc<str>),
    Session(u64),
}

/// The reading end of a capture. Sessions stop copying their packets when it is dropped.
pub struct LiveCapture {
    captures: Arc<LiveCaptures>,
    queue: Arc<Queue>,
}

struct Queue {
    scope: Scope,
    backlog: Mutex<Backlog>,
}

#[derive(Default)]
pub struct Backlog {
    pub packets: Vec<LivePacket>,
    /// How many packets came after those, and found no room.
    pub missed: u64,
    bytes: usize,
    is_closed: bool,
}

/// A copy of a packet event, which holds none of the relay's buffers. Nothing in it is masked yet.
pub struct LivePacket {
    pub session: Arc<CapturedSession>,
    pub metadata: PacketMetadata,
    /// The payload with its framing.
    framed: Bytes,
    pub decoded: Option<Decoded>,
    pub tags: Tags,
}

/// One session's part in the captures that take it.
#[derive(Default)]
pub struct LiveTap {
    version: u64,
    feeds: Vec<Feed>,
}

struct Feed {
    queue: Arc<Queue>,
    session: Arc<CapturedSession>,
    /// The next sequence number of the synthetic TCP stream, by direction.
    sequences: [u32; 2],
}

impl LiveCaptures {
    /// The capture has every packet that gets its verdict from now on.
    pub fn start(self: &Arc<Self>, scope: Scope) -> LiveCapture {
        let queue = Arc::new(Queue { scope, backlog: Mutex::default() });
        self.change(|queues| queues.push(queue.clone()));
        LiveCapture { captures: self.clone(), queue }
    }

    fn change(&self, change: impl FnOnce(&mut Vec<Arc<Queue>>)) {
        let mut queues = self.queues.lock();
        change(&mut queues);
        self.version.fetch_add(1, Relaxed);
    }
}

impl Scope {
    fn covers(&self, session: &SessionInfo) -> bool {
        match self {
            Self::All => true,
            Self::Route(name) => *name == session.route,
            Self::Session(id) => *id == session.id,
        }
    }
}

impl LiveCapture {
    pub fn take(&self) -> Backlog {
        take(&mut self.queue.backlog.lock())
    }
}

impl Drop for LiveCapture {
    fn drop(&mut self) {
        self.captures.change(|queues| queues.retain(|it| !Arc::ptr_eq(it, &self.queue)));
        // A silent session holds the queue until its next packet, so the queue must hold nothing.
        let closed = Backlog { is_closed: true, ..Backlog::default() };
        let _unread = std::mem::replace(&mut *self.queue.backlog.lock(), closed);
    }
}

impl LiveTap {
    #[inline]
    pub fn is_stale(&self, captures: &LiveCaptures) -> bool {
        self.version != captures.version.load(Relaxed)
    }

    #[inline]
    pub fn is_captured(&self) -> bool {
        !self.feeds.is_empty()
    }

    /// Joins the captures that have started, leaves those that have ended, and tells all of them
    /// if the session's address or its `comment` has changed.
    pub fn update(
        &mut self,
        captures: &LiveCaptures,
        info: &SessionInfo,
        comment: &SessionComment,
    ) {
        let (queues, earlier) = (captures.queues.lock(), take(&mut self.feeds));
        self.version = captures.version.load(Relaxed);
        for queue in queues.iter().filter(|queue| queue.scope.covers(info)) {
            let known = earlier.iter().find(|feed| Arc::ptr_eq(&feed.queue, queue));
            let described = known.map(|feed| &feed.session).filter(|it| it.is_same(info, comment));
            let session =
                described.cloned().unwrap_or_else(|| CapturedSession::new(info, comment.clone()));
            let sequences = known.map_or(session.first_sequences(), |feed| feed.sequences);
            self.feeds.push(Feed { queue: queue.clone(), session, sequences });
        }
    }

    /// `time` is the event's time since the Unix epoch.
    pub fn record(
        &mut self,
        info: &SessionInfo,
        event: &PacketEvent,
        layout: Layout,
        time: Duration,
    ) {
        for Feed { queue, session, sequences } in &mut self.feeds {
            let (metadata, framed) = PacketMetadata::of(event, layout, sequences, info.local, time);
            if !queue.admit() {
                continue;
            }
            let mut decoded = event.decoded.cloned();
            let size = size_of::<LivePacket>() + framed.len() + decoded.as_mut().map_or(0, detach);
            let (framed, tags) = (Bytes::copy_from_slice(framed), info.tags.borrow().clone());
            queue.push(
                LivePacket { session: session.clone(), metadata, framed, decoded, tags },
                size,
            );
        }
    }
}

impl Queue {
    /// Counts a packet as missed if there is no room for it, before any work is spent on a copy.
    fn admit(&self) -> bool {
        let mut backlog = self.backlog.lock();
        let has_room = backlog.bytes < MAX_BACKLOG;
        backlog.missed += u64::from(!has_room);
        has_room
    }

    fn push(&self, packet: LivePacket, size: usize) {
        let mut backlog = self.backlog.lock();
        if !backlog.is_closed {
            backlog.bytes += size;
            backlog.packets.push(packet);
        }
    }
}

impl LivePacket {
    /// The payload without its framing.
    pub fn data(&self) -> Bytes {
        let Margins { offset, head, tail } = self.metadata.framing;
        let [offset, head, tail] = [offset, head, tail].map(usize::from);
        let rest = self.framed.slice(offset + head..self.framed.len() - tail);
        if offset == 0 { rest } else { [&self.framed[..offset], &rest].concat().into() }
    }

    pub fn encode(&self, encoder: &mut Encoder, contents: &ContentsComment) {
        // Each capture has its own `CapturedSession`, and is one file.
        self.session.encode(encoder, 1, &self.metadata, &self.framed, contents);
    }
}

/// Copies the bytes that a decoding shares with the relay's buffers, and returns about how much
/// memory it takes.
fn detach(decoded: &mut Decoded) -> usize {
    let message = |it: &mut Message| size_of::<Message>() + it.name.len() + fields(&mut it.fields);
    let messages: usize = decoded.messages.iter_mut().map(message).sum();
    messages + fields(&mut decoded.extra) + size_of_val(&*decoded.acks)
}

fn fields(fields: &mut Fields) -> usize {
    fields.0.iter_mut().map(|(name, it)| size_of_val(name) + name.len() + value(it)).sum()
}

fn value(it: &mut Value) -> usize {
    let heap = match it {
        Value::Bytes(bytes) => {
            *bytes = Bytes::copy_from_slice(bytes);
            bytes.len()
        }
        Value::Text(text) => text.len(),
        Value::List(items) => items.iter_mut().map(value).sum(),
        Value::Map(members) => fields(members),
        _ => 0,
    };
    size_of::<Value>() + heap
}
