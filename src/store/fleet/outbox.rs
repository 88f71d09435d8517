//! What workers have changed and Redis has not heard of yet: one change for each name.
//!
//! A worker notes a change while it still holds the table's lock, and the mirror looks here while
//! it holds that lock. So neither can undo the other's write.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::record::{Kind, Name, Record};
use crate::store::table::Entry;

/// For bans, and again for keys. At this many, the oldest change is never sent.
pub const MAX_CHANGES: usize = 100_000;
/// A removal is remembered at least this long, in case a write from before it is still on its way.
const REMOVAL_KEPT: Duration = Duration::from_secs(600);
/// And the lifting of a ban, in case a proxy that is cut off has a longer ban from before it.
const LIFTING_KEPT: Duration = Duration::from_secs(86_400);
/// A stamp from further in the future does not move our own.
const MAX_SKEW: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Outbox {
    bans: Mutex<Queue>,
    keys: Mutex<Queue>,
    /// The latest stamp that was made or seen. A write outranks all that this proxy knew of, even
    /// if its clock is behind.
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
    /// To a counter that `ends` then, unless the fleet knows better.
    Add {
        amount: i64,
        ends: Duration,
    },
}

impl Outbox {
    pub fn put(&self, kind: Kind, key: &[u8], entry: Entry, date: Duration) {
        let record = Record::of(entry, self.stamp(date));
        self.note(Name(kind, key.into()), |earlier| match earlier {
            Some(Change::Put(old)) if kind == Kind::Ban => Change::Put(Record {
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
        self.note(Name(Kind::Key, key.into()), |_| Change::Put(record));
    }

    /// The ban would have lasted until `ends`.
    pub fn lift(&self, key: &[u8], ends: Duration, date: Duration) {
        let (stamp, kept) = (self.stamp(date), ends.max(date + LIFTING_KEPT));
        let record = Record { stamp, lifted: stamp, entry: None, kept };
        self.note(Name(Kind::Ban, key.into()), |_| Change::Put(record));
    }

    /// `sum` is what the key holds here, now that `amount` has been added.
    pub fn add(&self, key: &[u8], amount: i64, sum: Entry, date: Duration) {
        self.note(Name(Kind::Key, key.into()), |earlier| match earlier {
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

    /// Up to `most` of the oldest, with bans before keys. No lock is held between two, and no name
    /// comes twice.
    pub fn take(&self, most: usize) -> BTreeMap<Name, Change> {
        let queued = |kind| std::iter::repeat_n(kind, self.length(kind));
        let mut taken = BTreeMap::new();
        for kind in queued(Kind::Ban).chain(queued(Kind::Key)).take(most) {
            let Some(mut queue) = self.queue(kind) else { continue };
            if queue.order.front().is_some_and(|name| !taken.contains_key(name)) {
                taken.extend(queue.pop());
            }
        }
        taken
    }

    pub fn count(&self) -> usize {
        self.length(Kind::Ban) + self.length(Kind::Key)
    }

    /// How many have been pushed out since this was last asked.
    pub fn take_lost(&self) -> u64 {
        self.lost.swap(0, Relaxed)
    }

    pub fn witness(&self, record: &Record, date: Duration) {
        self.latest
            .fetch_max(record.stamp.max(record.lifted).min(micros(date + MAX_SKEW)), Relaxed);
    }

    pub fn stamp(&self, date: Duration) -> u64 {
        self.latest.fetch_max(micros(date), Relaxed);
        self.latest.fetch_add(1, Relaxed) + 1
    }

    fn note(&self, name: Name, change: impl FnOnce(Option<Change>) -> Change) {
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

    fn length(&self, kind: Kind) -> usize {
        self.queue(kind).map_or(0, |queue| queue.order.len())
    }

    fn queue(&self, kind: Kind) -> Option<MutexGuard<'_, Queue>> {
        let queue = match kind {
            Kind::Ban => &self.bans,
            Kind::Key => &self.keys,
            Kind::Ticket => return None,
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
