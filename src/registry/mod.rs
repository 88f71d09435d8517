//! The live and the recently closed sessions. Each session has a [`SessionRecord`] that it keeps up to date through its
//! [`Registration`], and that the admin API reads. The registry itself is locked only when a session
//! starts or ends, and when someone asks.

mod ids;
mod index;
mod mailbox;
mod record;
mod registration;
mod samples;
#[cfg(test)]
mod tests;
mod watch;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

pub use ids::SessionIds;
pub use index::{IndexedSession, Listing, SessionIndex, TagKey};
pub use mailbox::{Command, Mailbox, Message, ResumeRequest, Resumed};
pub use record::{
    ClosedError, LinkFigures, RequestSummary, SavedRecord, SessionRecord, SessionStatus, Totals,
};
pub use registration::{Registration, SessionFacts};
pub use samples::{Figures, Sample};
pub use watch::{DecodedView, PacketRing, WatchBuffer, WatchedPacket};

/// How many closed sessions are kept.
const CLOSED: Capacity = Capacity { sessions: 10_000, bytes: 64 << 20 };
/// The part of that which players may fill. The rest, and whatever they leave free, is for transient
/// sessions, so that a flood of those pushes out no player.
const PLAYERS: Capacity =
    Capacity { sessions: CLOSED.sessions / 10 * 9, bytes: CLOSED.bytes / 10 * 9 };

#[derive(Default)]
pub struct Registry {
    pub ids: SessionIds,
    /// Is told of each session that closes, and whether it was transient. It must not block.
    pub on_close: OnceLock<Box<CloseObserver>>,
    records: Mutex<Records>,
}

type CloseObserver = dyn Fn(&Arc<SessionRecord>, bool) + Send + Sync;

#[derive(Default)]
struct Records {
    live: BTreeMap<u64, Arc<SessionRecord>>,
    closed: BTreeMap<u64, Arc<SessionRecord>>,
    players: ClosedList,
    transient: ClosedList,
    /// The samples of sessions that are about to move here from an earlier process.
    inherited: HashMap<u64, samples::Samples>,
}

/// The id and the size of closed sessions, in the order in which they closed.
#[derive(Default)]
struct ClosedList {
    records: VecDeque<(u64, usize)>,
    bytes: usize,
}

struct Capacity {
    sessions: usize,
    bytes: usize,
}

impl Registry {
    pub fn record(&self, id: u64) -> Option<Arc<SessionRecord>> {
        let records = self.records.lock();
        records.live.get(&id).or_else(|| records.closed.get(&id)).cloned()
    }

    /// Some may have closed, and be sending their last packets.
    pub fn live(&self) -> Vec<Arc<SessionRecord>> {
        self.records.lock().live.values().cloned().collect()
    }

    /// In the order in which they closed, but with the transient ones last.
    pub fn closed(&self) -> Vec<Arc<SessionRecord>> {
        let Records { closed, players, transient, .. } = &*self.records.lock();
        let ids = players.records.iter().chain(&transient.records);
        ids.filter_map(|(id, _)| closed.get(id).cloned()).collect()
    }

    pub fn all(&self) -> Vec<Arc<SessionRecord>> {
        let records = self.records.lock();
        records.closed.values().chain(records.live.values()).cloned().collect()
    }

    /// Takes a record from the history file or from an earlier process, unless it is here already.
    pub fn restore(&self, saved: SavedRecord) {
        if saved.status.closed.is_none() {
            self.records.lock().inherited.insert(saved.id, saved.status.samples);
        } else if self.record(saved.id).is_none() {
            self.keep_closed(&Arc::new(SessionRecord::restore(saved)));
        }
    }

    /// Frees the samples of sessions that have not moved here after all.
    pub fn forget_inherited(&self) {
        self.records.lock().inherited = HashMap::new();
    }

    fn add(&self, record: Arc<SessionRecord>) {
        self.records.lock().live.insert(record.id, record);
    }

    fn retire(&self, record: &Arc<SessionRecord>) {
        let is_transient = self.keep_closed(record);
        self.on_close.get().inspect(|observer| observer(record, is_transient));
    }

    /// Returns whether the session was transient.
    fn keep_closed(&self, record: &Arc<SessionRecord>) -> bool {
        let (bytes, is_transient) = record.compact();
        let Records { live, closed, players, transient, .. } = &mut *self.records.lock();
        live.remove(&record.id);
        closed.insert(record.id, record.clone());
        if is_transient {
            transient.push(record.id, bytes)
        } else {
            players.push(record.id, bytes)
        }
        while let Some(id) = players.pop_beyond(&PLAYERS) {
            closed.remove(&id);
        }
        let free = Capacity {
            sessions: CLOSED.sessions - players.records.len(),
            bytes: CLOSED.bytes - players.bytes,
        };
        while let Some(id) = transient.pop_beyond(&free) {
            closed.remove(&id);
        }
        is_transient
    }
}

impl ClosedList {
    fn push(&mut self, id: u64, bytes: usize) {
        self.records.push_back((id, bytes));
        self.bytes += bytes;
    }

    /// Removes the oldest session if the list holds more than `most`.
    fn pop_beyond(&mut self, most: &Capacity) -> Option<u64> {
        let is_over = self.records.len() > most.sessions || self.bytes > most.bytes;
        let (id, bytes) = self.records.pop_front_if(|_| is_over)?;
        self.bytes -= bytes;
        Some(id)
    }
}
