//! `/api/v1/sessions/ID/packets`. A session shows its packets only while someone keeps asking.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::reply::{self, Answer, Refusal};
use super::request::Query;
use super::{Admin, view};
use crate::decode::Conversation;
use crate::model::{Moment, Redact};
use crate::registry::{Contents, Glimpse, Inbox, Message, Ring, SessionRecord};
use crate::relay::clock;

/// How many sessions can be watched at once.
const WATCHES: usize = 16;
/// How long a watch lasts after each request.
const LEASE: Duration = Duration::from_secs(5);

/// By session.
pub type Watches = Rc<RefCell<HashMap<u64, Watch>>>;

pub struct Watch {
    until: Moment,
    inbox: Arc<Inbox>,
    /// What has been collected, kept for whoever else is watching.
    ring: Ring,
    /// For the packets that the pipeline did not decode.
    conversation: Conversation,
    redact: Redact,
}

impl Admin {
    pub(super) async fn list_packets(&self, id: &str, query: &str) -> Answer {
        let (record, after) = (self.record(id)?, Query::new(query, &["after"])?.number("after")?);
        if let Some(inbox) = self.begin_watch(&record)? {
            // If it has just closed, there are no more packets, which is what the answer says.
            let _ = record.request(Message::Watch(Arc::downgrade(&inbox))).await;
        }
        let (mut watches, none) =
            (self.watches.borrow_mut(), Ring::new(record.watched.load(Relaxed)));
        let ring = watches.get_mut(&record.id).map_or(&none, |watch| {
            self.route(&record.route).inspect(|it| watch.redact = it.plan.rules.redact.clone());
            watch.until = clock::now() + LEASE;
            watch.collect()
        });

        let packets: Vec<_> =
            ring.after(after.unwrap_or(0)).map(|it| Shown(it, self.date(it.at))).collect();
        let missed =
            after.map_or(0, |after: u64| ring.last.saturating_sub(after) - packets.len() as u64);
        reply::ok(&Listing { next: ring.last, missed, packets })
    }

    /// Nothing if the session is being watched already, or has closed.
    fn begin_watch(&self, record: &Arc<SessionRecord>) -> Result<Option<Arc<Inbox>>, Refusal> {
        let mut watches = self.watches.borrow_mut();
        let is_new = !watches.contains_key(&record.id) && record.status().closed.is_none();
        let Some(route) = self.route(&record.route).filter(|_| is_new) else { return Ok(None) };
        if watches.len() == WATCHES {
            let why = format!("{WATCHES} other sessions are being watched, and no more can be");
            return Err(Refusal::conflict(why));
        }
        let last = record.watched.load(Relaxed);
        let inbox = Arc::new(Inbox::new(last));
        let watch = Watch {
            until: clock::now() + LEASE,
            inbox: inbox.clone(),
            ring: Ring::new(last),
            conversation: Conversation::new(
                route.plan.inspector_decoders().map_err(Refusal::conflict)?,
            ),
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
    fn collect(&mut self) -> &Ring {
        for mut packet in self.inbox.take() {
            if packet.contents.is_none() {
                let decoded = self.conversation.decode(packet.from, &packet.data);
                packet.contents = decoded.map(|(_, it)| Contents::new(*it, &self.redact));
                // The start of a long packet can show that it has a secret, but little else.
                let is_cut = packet.data.len() < packet.len;
                packet.contents.take_if(|contents| is_cut && !contents.has_secret);
            }
            // A decoder passes over what is sent again, and what comes in pieces.
            packet.is_secret = packet.contents.as_ref().is_some_and(|it| it.has_secret)
                || self.redact.shows_at_any_bit(&packet.data);
            self.ring.push(packet);
        }
        &self.ring
    }
}

/// These two are written by hand, since a `Value` would put decoded fields out of their order.
struct Listing<'a> {
    next: u64,
    missed: u64,
    packets: Vec<Shown<'a>>,
}

/// A packet and its date.
struct Shown<'a>(&'a Glimpse, Duration);

impl Serialize for Listing<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("next", &self.next)?;
        map.serialize_entry("missed", &self.missed)?;
        map.serialize_entry("packets", &self.packets)?;
        map.end()
    }
}

impl Serialize for Shown<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let &Self(packet, date) = self;
        let ((verdict, reason), contents) = (packet.verdict.words(), packet.contents.as_ref());
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("index", &packet.index)?;
        map.serialize_entry("time", &view::time(date))?;
        map.serialize_entry("from", packet.from.sender())?;
        map.serialize_entry("len", &packet.len)?;
        map.serialize_entry("server", &packet.server)?;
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
