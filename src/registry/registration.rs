//! How a session updates its record. A packet only increments counters here, and `report` copies
//! them to the record.

use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::{
    Figures, LinkFigures, Mailbox, Registry, RequestSummary, Sample, SavedRecord, SessionRecord,
    Totals, WatchBuffer,
};
use crate::model::{Direction, Impair, Moment, PacketEvent, Quality, Reason, Redact, SessionInfo};

/// How many of the reasons that scripts give are told apart. The rest count as `other`.
pub(super) const SCRIPT_REASONS: usize = 16;

/// How many samples move with a session. It records fewer than this after the earlier ones have
/// been sent ahead.
const LATEST_SAMPLES: usize = 4;

/// When it is dropped, the record moves to the closed sessions.
pub struct Registration {
    registry: Arc<Registry>,
    record: Arc<SessionRecord>,
    totals: [Totals; 2],
    /// The totals at the last sample.
    sampled: [Totals; 2],
    drops: Vec<(Direction, Reason, u64)>,
    inbox: Weak<WatchBuffer>,
    has_moved: bool,
}

/// The part of a session's record that can change while it runs.
pub struct SessionFacts<'a> {
    pub info: &'a SessionInfo,
    pub server: Option<SocketAddr>,
    pub provisional: bool,
    pub player: bool,
    pub is_stream: bool,
    pub impair: Option<&'a Arc<Impair>>,
    pub redact: &'a Redact,
}

impl Registration {
    pub fn new(
        registry: Arc<Registry>,
        facts: &SessionFacts,
        mailbox: Arc<Mailbox>,
        opened: Duration,
    ) -> Self {
        let SessionInfo { id, ref route, transport, client, .. } = *facts.info;
        let record = Arc::new(SessionRecord {
            id,
            route: route.clone(),
            connection: Mutex::new((transport, client)),
            opened,
            room: facts.info.room.get().map(Box::new),
            watched: 0.into(),
            mailbox,
            status: Mutex::default(),
        });
        let (totals, sampled, drops, inbox) = Default::default();
        let entry = Self { registry, record, totals, sampled, drops, inbox, has_moved: false };
        entry.report_request(facts);
        entry.report(facts);
        entry.registry.add(entry.record.clone());
        entry
    }

    /// Goes on with the record of a session that an earlier process has handed over.
    pub fn restore(
        registry: Arc<Registry>,
        facts: &SessionFacts,
        mailbox: Arc<Mailbox>,
        saved: SavedRecord,
    ) -> Self {
        let mut samples = registry.records.lock().inherited.remove(&saved.id).unwrap_or_default();
        samples.append(saved.status.samples);
        let mut entry = Self::new(registry, facts, mailbox, saved.opened);
        (entry.totals, entry.sampled) = (saved.status.totals, saved.status.totals);
        (entry.drops, entry.record.status().samples) = (saved.status.drops, samples);
        entry.report(facts);
        entry
    }

    /// The earlier samples have been sent ahead, so that no session waits for them.
    pub fn save(&self) -> SavedRecord {
        self.record.save(LATEST_SAMPLES)
    }

    /// The session goes on in another process, so it does not join the closed ones here.
    pub fn note_handed_over(&mut self) {
        self.has_moved = true;
    }

    /// Since the Unix epoch.
    pub fn opened(&self) -> Duration {
        self.record.opened
    }

    pub fn note_arrival(&mut self, from: Direction, size: usize) {
        let totals = &mut self.totals[from as usize];
        totals.packets += 1;
        totals.bytes += size as u64;
    }

    pub fn note_drop(&mut self, from: Direction, reason: &Reason) {
        self.totals[from as usize].dropped += 1;
        let is_scripts = |reason: &Reason| matches!(reason, Reason::Script(_));
        let find = |label| self.drops.iter().position(|it| it.0 == from && it.1.label() == label);
        let is_one_too_many = || {
            is_scripts(reason)
                && self.drops.iter().filter(|it| is_scripts(&it.1)).count() >= SCRIPT_REASONS
        };
        match find(reason.label()) {
            Some(index) => self.drops[index].2 += 1,
            None if !is_one_too_many() => self.drops.push((from, reason.clone(), 1)),
            None => match find("other") {
                Some(index) => self.drops[index].2 += 1,
                None => self.drops.push((from, Reason::from_script(b"other"), 1)),
            },
        }
    }

    /// Whether there have been packets since the last sample.
    pub fn has_unreported(&self) -> bool {
        self.totals != self.sampled
    }

    /// Records a sample of the `span` before `date`, unless there was no traffic.
    pub fn sample(&mut self, info: &SessionInfo, span: Duration, now: Moment, date: Duration) {
        if !self.has_unreported() {
            return;
        }
        let mut links = info.links.borrow_mut();
        let sides = [0, 1].map(|side| {
            let (total, before) = (self.totals[side], self.sampled[side]);
            let traffic = Totals {
                packets: total.packets - before.packets,
                bytes: total.bytes - before.bytes,
                dropped: total.dropped - before.dropped,
            };
            Figures::new(traffic, &mut links[side], now)
        });
        self.sampled = self.totals;
        self.record.status().samples.push(Sample::new(date, span, sides));
    }

    pub fn report(&self, facts: &SessionFacts) {
        let current = facts.info.tags.borrow();
        let tags = || current.iter().map(|(key, it)| (key, facts.redact.value(key, it)));
        let mut status = self.record.status();
        if !status.tags.iter().map(|(key, value)| (&**key, (&**value).into())).eq(tags()) {
            status.tags = tags().map(|(key, value)| (key.into(), value.into())).collect();
        }
        (status.server, status.provisional) = (facts.server, facts.provisional);
        (status.player, status.is_stream) = (facts.player, facts.is_stream);
        status.last_packets = facts.info.links.borrow().each_ref().map(Quality::last_packet);
        status.totals = self.totals;
        status.links = facts.info.links.borrow().each_ref().map(LinkFigures::from);
        status.drops.clone_from(&self.drops);
        status.impair = facts.impair.cloned();
    }

    /// A resume brings a new request, and a reload may change what is secret in it.
    pub fn report_request(&self, facts: &SessionFacts) {
        let SessionInfo { transport, client, .. } = *facts.info;
        *self.record.connection.lock() = (transport, client);
        let request = facts.info.request.as_ref().map(|it| RequestSummary::new(it, facts.redact));
        self.record.status().request = request;
    }

    pub fn watch(&mut self, inbox: Weak<WatchBuffer>) {
        self.inbox = inbox;
    }

    pub fn is_watched(&self) -> bool {
        self.inbox.strong_count() > 0
    }

    pub fn show(&self, event: &PacketEvent, redact: &Redact) {
        self.inbox.upgrade().inspect(|inbox| inbox.put(event, redact));
    }

    /// The first reason stands.
    pub fn close(&self, reason: &Reason, date: Duration) {
        self.record.status().closed.get_or_insert_with(|| (date, reason.clone()));
        self.record.mailbox.close();
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if self.has_moved {
            self.record.mailbox.close();
            return drop(self.registry.records.lock().live.remove(&self.record.id));
        }
        // Only a client that left in the middle of its handshake has given no reason yet.
        self.close(&Reason::ClientError, self.record.opened);
        self.registry.retire(&self.record);
    }
}
