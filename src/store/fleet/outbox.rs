//! Local changes that have not been sent to Redis yet, merged into one change for each key.
//!
//! A worker queues a change while it holds the table's lock, and the mirror reads the outbox under
//! the same lock, so neither can undo the other's write.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::record::{Name, Record, TableKind};
use crate::store::table::Entry;

/// The limit for bans, and again for keys. Beyond it, the oldest change is discarded.
pub const MAX_CHANGES: usize = 100_000;
/// A removal is remembered at least this long, in case an earlier write is still in flight.
const REMOVAL_KEPT: Duration = Duration::from_secs(600);
/// An unban is remembered at least this long, in case an offline proxy has an older, longer ban.
const LIFTING_KEPT: Duration = Duration::from_secs(86_400);
/// A remote stamp advances the local one to at most this far in the future.
const MAX_SKEW: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Outbox {
    bans: Mutex<Queue>,
    keys: Mutex<Queue>,
    /// The latest stamp made or seen. A new write is ordered after everything that this proxy has
    /// seen, even if its clock is behind.
    latest: AtomicU64,
    lost: AtomicU64,
}

#[derive(Default)]
struct Queue {
    changes: BTreeMap<Name, Change>,
    order: VecDeque<Name>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Put(Record),
    /// Increments a counter. It expires at `ends`, unless Redis already has an expiry for it.
    Add {
        amount: i64,
        ends: Duration,
    },
}

impl Outbox {
    pub fn put(&self, kind: TableKind, key: &[u8], entry: Entry, date: Duration) {
        let record = Record::of(entry, self.stamp(date));
        self.record_change(Name(kind, key.into()), |earlier| match earlier {
            Some(Change::Put(old)) if kind == TableKind::Ban => Change::Put(Record {
                lifted: old.lifted,
                kept: old.kept.max(record.kept),
                ..record
            }),
            _ => Change::Put(record),
        });
    }

    pub fn remove(&self, key: &[u8], date: Duration) {
        let (stamp, kept) = (self.stamp(date), date + REMOVAL_KEPT);
        let record = Record { stamp, lifted: 0, entry: None, kept };
        self.record_change(Name(TableKind::Key, key.into()), |_| Change::Put(record));
    }

    /// Queues an unban. `ends` is when the ban would have ended.
    pub fn lift(&self, key: &[u8], ends: Duration, date: Duration) {
        let (stamp, kept) = (self.stamp(date), ends.max(date + LIFTING_KEPT));
        let record = Record { stamp, lifted: stamp, entry: None, kept };
        self.record_change(Name(TableKind::Ban, key.into()), |_| Change::Put(record));
    }

    /// Queues an increment. `sum` is the key's local entry after adding `amount`.
    pub fn add(&self, key: &[u8], amount: i64, sum: Entry, date: Duration) {
        self.record_change(Name(TableKind::Key, key.into()), |earlier| match earlier {
            Some(Change::Put(set)) => Change::Put(Record::of(sum, set.stamp)),
            Some(Change::Add { amount: before, ends }) if ends > date => {
                Change::Add { amount: before.saturating_add(amount), ends: sum.ends }
            }
            _ => Change::Add { amount, ends: sum.ends },
        });
    }

    pub fn waiting(&self, name: &Name) -> Option<Change> {
        self.queue(name.0)?.changes.get(name).cloned()
    }

    /// Takes up to `most` of the oldest changes, bans first, and at most one for each key. The lock
    /// is released between changes.
    pub fn take(&self, most: usize) -> BTreeMap<Name, Change> {
        let queued = |kind| std::iter::repeat_n(kind, self.length(kind));
        let mut taken = BTreeMap::new();
        for kind in queued(TableKind::Ban).chain(queued(TableKind::Key)).take(most) {
            let Some(mut queue) = self.queue(kind) else { continue };
            if queue.order.front().is_some_and(|name| !taken.contains_key(name)) {
                taken.extend(queue.pop());
            }
        }
        taken
    }

    pub fn count(&self) -> usize {
        self.length(TableKind::Ban) + self.length(TableKind::Key)
    }

    /// Returns how many changes have been discarded since the last call.
    pub fn take_lost(&self) -> u64 {
        self.lost.swap(0, Relaxed)
    }

    pub fn observe_stamp(&self, record: &Record, date: Duration) {
        self.latest
            .fetch_max(record.stamp.max(record.lifted).min(micros(date + MAX_SKEW)), Relaxed);
    }

    pub fn stamp(&self, date: Duration) -> u64 {
        self.latest.fetch_max(micros(date), Relaxed);
        self.latest.fetch_add(1, Relaxed) + 1
    }

    fn record_change(&self, name: Name, change: impl FnOnce(Option<Change>) -> Change) {
        let Some(mut queue) = self.queue(name.0) else { return };
        let earlier = queue.changes.remove(&name);
        if earlier.is_none() {
            if queue.order.len() == MAX_CHANGES {
                queue.pop();
                self.lost.fetch_add(1, Relaxed);
            }
            queue.order.push_back(name.clone());
        }
        queue.changes.insert(name, change(earlier));
    }

    fn length(&self, kind: TableKind) -> usize {
        self.queue(kind).map_or(0, |queue| queue.order.len())
    }

    fn queue(&self, kind: TableKind) -> Option<MutexGuard<'_, Queue>> {
        let queue = match kind {
            TableKind::Ban => &self.bans,
            TableKind::Key => &self.keys,
            TableKind::Ticket => return None,
        };
        Some(queue.lock())
    }
}

impl Queue {
    fn pop(&mut self) -> Option<(Name, Change)> {
        self.changes.remove_entry(&self.order.pop_front()?)
    }
}

fn micros(date: Duration) -> u64 {
    date.as_micros() as u64
}
