//! `/api/v1/sessions/ID/packets`. A session copies its packets only while a client keeps polling.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::reply::{self, ApiError, ApiResult};
use super::request::Query;
use super::watch_decoder::WatchDecoder;
use super::{Admin, view};
use crate::model::{Moment, Redact};
use crate::registry::{
    DecodedView, Message, PacketRing, SessionRecord, WatchBuffer, WatchedPacket,
};
use crate::relay::clock;

/// How many sessions can be watched at once.
const MAX_WATCHES: usize = 16;
/// How long a watch lasts after each request.
const LEASE: Duration = Duration::from_secs(5);

/// Keyed by session id.
pub type Watches = Rc<RefCell<HashMap<u64, Watch>>>;

pub struct Watch {
    until: Moment,
    inbox: Arc<WatchBuffer>,
    /// The packets collected so far, kept for other clients that watch the same session.
    ring: PacketRing,
    decoder: WatchDecoder,
    redact: Redact,
}

impl Admin {
    pub(super) async fn list_packets(&self, id: &str, query: &str) -> ApiResult {
        let (record, after) = (self.record(id)?, Query::new(query, &["after"])?.number("after")?);
        if let Some(inbox) = self.begin_watch(&record)? {
            // If the session has just closed, the response correctly lists no more packets.
            let _ = record.request(Message::Watch(Arc::downgrade(&inbox))).await;
        }
        let (mut watches, none) =
            (self.watches.borrow_mut(), PacketRing::new(record.watched.load(Relaxed)));
        let ring = watches.get_mut(&record.id).map_or(&none, |watch| {
            self.route(&record.route).inspect(|it| watch.redact = it.plan.rules.redact.clone());
            watch.until = clock::now() + LEASE;
            watch.collect()
        });

        let view = |packet| PacketView::new(packet, &record, self);
        let packets: Vec<_> = ring.after(after.unwrap_or(0)).map(view).collect();
        let missed =
            after.map_or(0, |after: u64| ring.last.saturating_sub(after) - packets.len() as u64);
        reply::ok(&PacketList { next: ring.last, missed, packets })
    }

    /// Returns `None` if the session is already watched, or has closed.
    fn begin_watch(
        &self,
        record: &Arc<SessionRecord>,
    ) -> Result<Option<Arc<WatchBuffer>>, ApiError> {
        let mut watches = self.watches.borrow_mut();
        let is_new = !watches.contains_key(&record.id) && record.status().closed.is_none();
        let Some(route) = self.route(&record.route).filter(|_| is_new) else { return Ok(None) };
        if watches.len() == MAX_WATCHES {
            let why = format!("{MAX_WATCHES} other sessions are being watched, and no more can be");
            return Err(ApiError::conflict(why));
        }
        let last = record.watched.load(Relaxed);
        let inbox = Arc::new(WatchBuffer::new(last));
        let watch = Watch {
            until: clock::now() + LEASE,
            inbox: inbox.clone(),
            ring: PacketRing::new(last),
            decoder: WatchDecoder::new(&route.plan, record).map_err(ApiError::conflict)?,
            redact: route.plan.rules.redact.clone(),
        };
        watches.insert(record.id, watch);
        tokio::task::spawn_local(end_watch(self.watches.clone(), record.clone()));
        Ok(Some(inbox))
    }
}

async fn end_watch(watches: Watches, record: Arc<SessionRecord>) {
    let until = || watches.borrow()[&record.id].until;
    while until() > clock::now() {
        tokio::time::sleep_until(clock::instant(until())).await;
    }
    watches
        .borrow_mut()
        .remove(&record.id)
        .inspect(|it| record.watched.store(it.ring.last, Relaxed));
}

impl Watch {
    fn collect(&mut self) -> &PacketRing {
        for mut packet in self.inbox.take() {
            if packet.contents.is_none() {
                let WatchedPacket { from, server, room_port, .. } = packet;
                let decoded = self.decoder.decode(from, &packet.data, server, room_port);
                packet.contents = decoded.map(|it| DecodedView::new(it, &self.redact));
                // A truncated packet's decoding is kept only if it reveals a secret.
                let is_cut = packet.data.len() < packet.len;
                packet.contents.take_if(|contents| is_cut && !contents.has_secret);
            }
            // Decoders skip retransmissions and fragments, so the raw bytes are searched too.
            packet.is_secret = packet.contents.as_ref().is_some_and(|it| it.has_secret)
                || self.redact.shows_at_any_bit(&packet.data);
            self.ring.push(packet);
        }
        &self.ring
    }
}

/// Not a `Value`, which would reorder the decoded fields.
#[derive(serde::Serialize)]
struct PacketList<'a> {
    next: u64,
    missed: u64,
    packets: Vec<PacketView<'a>>,
}

struct PacketView<'a> {
    packet: &'a WatchedPacket,
    date: Duration,
    /// A member's own port.
    room_port: Option<u16>,
}

impl<'a> PacketView<'a> {
    fn new(packet: &'a WatchedPacket, record: &SessionRecord, admin: &Admin) -> Self {
        let room_port = record.room.as_ref().map(|it| it.end(packet.room_port).port());
        Self { packet, date: admin.date(packet.at), room_port: room_port.filter(|&it| it != 0) }
    }
}

impl Serialize for PacketView<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let &Self { packet, date, room_port } = self;
        let ((verdict, reason), contents) = (packet.verdict.words(), packet.contents.as_ref());
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("index", &packet.index)?;
        map.serialize_entry("time", &view::time(date))?;
        map.serialize_entry("from", packet.from.sender())?;
        map.serialize_entry("len", &packet.len)?;
        map.serialize_entry("server", &packet.server)?;
        map.serialize_entry("room_port", &room_port)?;
        map.serialize_entry("stage", packet.stage.name())?;
        map.serialize_entry("verdict", verdict)?;
        map.serialize_entry("reason", &reason)?;
        map.serialize_entry("replaced", &packet.replaced)?;
        map.serialize_entry("data", &(!packet.is_secret).then(|| format!("{:x}", packet.data)))?;
        map.serialize_entry("redacted", &packet.is_secret)?;
        map.serialize_entry("decoded", &contents.map(|it| &it.decoded))?;
        map.serialize_entry("error", &contents.map(|it| &it.error))?;
        map.end()
    }
}
