//! What other threads can know of one session, and ask of it. Dates count from the Unix epoch.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::samples::Samples;
use super::{Mailbox, Message, Sample};
use crate::model::{
    Direction, Impair, Moment, Quality, Reason, Redact, Request, RoomAddress, Transport,
    overall_loss,
};

/// A session with traffic in fewer seconds than this is transient, as is one that is not a player's.
const TRANSIENT_SECONDS: usize = 5;
/// A session whose last sample is older than this is quiet.
const RECENT: Duration = Duration::from_millis(2500);
/// The recent loss is that of the last samples, which cover this long.
const LOSS_WINDOW: Duration = Duration::from_secs(10);
/// What the allocator and the registry's tables take for each record.
const OVERHEAD: usize = 256;

pub struct SessionRecord {
    pub id: u64,
    pub route: Arc<str>,
    /// The transport and the client's address, which change when the client resumes. Readers lock
    /// it while they hold `status`, so nobody may lock `status` while holding this.
    pub(super) connection: Mutex<(Transport, SocketAddr)>,
    pub opened: Duration,
    /// Boxed, so that sessions outside rooms pay little for it.
    pub room: Option<Box<RoomAddress>>,
    /// How many packets earlier watches saw, so that the next one can count on from there.
    pub watched: AtomicU64,
    pub(super) mailbox: Arc<Mailbox>,
    pub(super) status: Mutex<SessionStatus>,
}

/// As of the session's last report. Secrets are masked already. Pairs are by sender.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SessionStatus {
    pub server: Option<SocketAddr>,
    pub closed: Option<(Duration, Reason)>,
    pub provisional: bool,
    /// It is not provisional, and has sent its server more than queries.
    pub player: bool,
    /// Neither side is on UDP.
    pub is_stream: bool,
    #[serde(skip)]
    pub(super) last_packets: [Option<Moment>; 2],
    pub request: Option<Box<RequestSummary>>,
    pub tags: Box<[(Box<str>, Box<str>)]>,
    pub totals: [Totals; 2],
    pub links: [LinkFigures; 2],
    pub drops: Vec<(Direction, Reason, u64)>,
    /// A trace may be large, and a live session has it from its pipeline.
    #[serde(skip)]
    pub impair: Option<Arc<Impair>>,
    pub(super) samples: Samples,
}

/// What a WebSocket client asked for.
#[derive(Clone, Serialize, Deserialize)]
pub struct RequestSummary {
    pub path: Box<str>,
    /// Encoded as in a URL, which takes the least room.
    pub query: Box<str>,
    pub origin: Option<Box<str>>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub packets: u64,
    pub bytes: u64,
    pub dropped: u64,
}

/// Over the whole session: spans in seconds, and loss from 0 to 1.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct LinkFigures {
    pub rtt: Option<f32>,
    pub jitter: Option<f32>,
    pub loss: Option<f32>,
    pub longest_gap: Option<f32>,
    pub reordered: Option<u32>,
    pub duplicates: Option<u32>,
}

/// A record as plain data. The history file has these, so every later release has to read them.
#[derive(Serialize, Deserialize)]
pub struct SavedRecord {
    pub id: u64,
    route: Arc<str>,
    transport: Transport,
    client: SocketAddr,
    pub(super) opened: Duration,
    room: Option<Box<RoomAddress>>,
    pub(super) status: SessionStatus,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("session {0} has closed")]
pub struct ClosedError(u64);

impl SessionRecord {
    pub fn transport(&self) -> Transport {
        self.connection.lock().0
    }

    pub fn client(&self) -> SocketAddr {
        self.connection.lock().1
    }

    pub fn status(&self) -> MutexGuard<'_, SessionStatus> {
        self.status.lock()
    }

    pub fn send(&self, message: impl Into<Message>) {
        self.mailbox.send(message.into());
    }

    /// Returns once the session has acted on the message, and its record shows that.
    pub async fn request(&self, message: impl Into<Message>) -> Result<(), ClosedError> {
        self.mailbox.request(message.into()).await.then_some(()).ok_or(ClosedError(self.id))
    }

    /// It has at most this many of the latest samples.
    pub fn save(&self, samples: usize) -> SavedRecord {
        let (transport, client) = *self.connection.lock();
        let mut status = self.status();
        let all = std::mem::take(&mut status.samples);
        let saved = SessionStatus { samples: all.latest(samples), ..status.clone() };
        status.samples = all;
        let (route, room) = (self.route.clone(), self.room.clone());
        SavedRecord {
            id: self.id,
            route,
            transport,
            client,
            opened: self.opened,
            room,
            status: saved,
        }
    }

    /// For a session that has closed.
    pub(super) fn restore(
        SavedRecord { id, route, transport, client, opened, room, status }: SavedRecord,
    ) -> Self {
        let (connection, mailbox) = ((transport, client).into(), Arc::<Mailbox>::default());
        mailbox.close();
        Self {
            id,
            route,
            connection,
            opened,
            room,
            watched: 0.into(),
            mailbox,
            status: status.into(),
        }
    }

    /// Shrinks a closed session's record. Returns its size, and whether it was transient.
    pub(super) fn compact(&self) -> (usize, bool) {
        let mut status = self.status();
        status.samples.shrink();
        let tag = |tag: &(Box<str>, Box<str>)| size_of_val(tag) + tag.0.len() + tag.1.len();
        let request = status.request.as_deref().map_or(0, |asked| {
            let origin = asked.origin.as_deref().unwrap_or_default();
            size_of::<RequestSummary>() + asked.path.len() + asked.query.len() + origin.len()
        });
        let lists = size_of_val(status.samples()) + size_of_val(&*status.drops);
        let reasons: usize = status.drops.iter().map(|(_, reason, _)| reason.label().len()).sum();
        let text = request + reasons + status.tags.iter().map(tag).sum::<usize>();
        let room = self.room.as_deref().map_or(0, size_of_val);
        let is_transient = !status.player || status.samples().len() < TRANSIENT_SECONDS;
        (OVERHEAD + size_of::<Self>() + size_of::<Mailbox>() + lists + text + room, is_transient)
    }
}

impl SessionStatus {
    /// Oldest first.
    pub fn samples(&self) -> &[Sample] {
        self.samples.as_slice()
    }

    /// How long a live session has had no packet from one side. It is zero while packets may have
    /// come that are not reported yet.
    pub fn silence(&self, from: Direction, now: Moment) -> Option<Duration> {
        let last = self.last_packets[from as usize].filter(|_| self.closed.is_none())?;
        Some(if now - last > RECENT { now - last } else { Duration::ZERO })
    }

    /// A live session's loss in the last seconds in which it had traffic.
    pub fn recent_loss(&self, from: Direction) -> Option<f64> {
        let mut covered = Duration::ZERO;
        let recent = self.samples().iter().rev().take_while(|sample| {
            let is_recent = self.closed.is_none() && covered < LOSS_WINDOW;
            covered += sample.span();
            is_recent
        });
        let sides = recent.map(|sample| sample.sides[from as usize]);
        overall_loss(sides.filter_map(|it| Some((it.packets.into(), it.loss()?))))
    }

    /// Packets a second, lately.
    pub fn rate(&self, from: Direction, date: Duration) -> f64 {
        let is_recent = |it: &&Sample| self.closed.is_none() && date < it.end() + RECENT;
        self.samples().last().filter(is_recent).map_or(0.0, |sample| {
            f64::from(sample.sides[from as usize].packets) / sample.span().as_secs_f64()
        })
    }
}

impl RequestSummary {
    pub(super) fn new(request: &Request, redact: &Redact) -> Box<Self> {
        Box::new(Self {
            path: redact.text(request.path()).into(),
            query: redact.query(request).into(),
            origin: request.origin().map(|origin| redact.value("origin", origin).into()),
        })
    }
}

impl From<&Quality> for LinkFigures {
    fn from(quality: &Quality) -> Self {
        let seconds = |span: Option<Duration>| span.map(|it| it.as_secs_f32());
        let count = |count: Option<u64>| count.map(|it| it.try_into().unwrap_or(u32::MAX));
        Self {
            rtt: seconds(quality.rtt()),
            jitter: seconds(quality.jitter()),
            loss: quality.loss().map(|share| share as f32),
            longest_gap: seconds(quality.longest_gap()),
            reordered: count(quality.reordered()),
            duplicates: count(quality.duplicates()),
        }
    }
}
