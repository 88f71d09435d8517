//! Keys and values that expire.
//!
//! The tables are B-trees because a hash table pauses to resize. No call holds a lock for more than
//! a few look-ups, whatever the size.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;

use super::{BanNote, NameIndex, Value};

/// How many expired entries each write removes. More than one, so that a table can shrink.
const SWEEP: usize = 2;
/// The most changed keys that are tracked between saves. Beyond this, the log is rewritten.
pub const MAX_CHANGES: usize = 1 << 15;

pub type Key = Arc<[u8]>;

pub type Table = RwLock<Entries>;

#[derive(Default)]
pub struct Entries {
    by_key: BTreeMap<Key, Entry>,
    by_end: BTreeSet<(Duration, Key)>,
    /// Only the table of bans has this.
    by_name: Option<NameIndex<Key>>,
    changes: Changes,
    /// The keys that have changed since they were last sent to a new process, while there is one.
    /// One that has only been added to has the amount.
    tracked: Option<BTreeMap<Key, Option<i64>>>,
    /// Counts insertions and removals.
    writes: u64,
}

/// The keys changed since the last save. A table that is never saved does not track them.
#[derive(Default)]
pub enum Changes {
    Keys(BTreeSet<Key>),
    #[default]
    Any,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub value: Value,
    /// When the entry expires. Like every date in the store, this is Unix time.
    pub ends: Duration,
}

impl Entries {
    pub fn of_bans() -> Self {
        Self { by_name: Some(NameIndex::default()), ..Self::default() }
    }

    /// The keys of the bans that were for this player.
    pub fn named(&self, name: &str) -> impl Iterator<Item = &Key> {
        self.by_name.iter().flat_map(move |index| index.get(name))
    }

    pub fn get(&self, key: &[u8], date: Duration) -> Option<&Entry> {
        self.by_key.get(key).filter(|entry| entry.ends > date)
    }

    /// Removes a few expired entries, and returns whether writing `key` stays within `limit`.
    pub fn has_room(&mut self, key: &[u8], limit: usize, date: Duration) -> bool {
        for _ in 0..SWEEP {
            if self.by_end.first().is_some_and(|&(ends, _)| ends <= date) {
                self.remove_soonest();
            }
        }
        self.by_key.len() < limit || self.by_key.contains_key(key)
    }

    pub fn insert(&mut self, key: &[u8], entry: Entry) {
        let key = self.unlink(key).unwrap_or_else(|| key.into());
        self.by_end.insert((entry.ends, key.clone()));
        if let Some(index) = &mut self.by_name {
            index.insert(BanNote::name_in(&entry.value).as_deref(), key.clone());
        }
        self.by_key.insert(key.clone(), entry);
        self.record_change(key);
    }

    pub fn remove(&mut self, key: &[u8]) {
        if let Some(key) = self.unlink(key) {
            self.record_change(key);
        }
    }

    /// A new process makes its own room, and may have set the key again. So it is told only if it
    /// has yet to hear that the key was overwritten.
    pub fn remove_soonest(&mut self) {
        if let Some((_, key)) = self.by_end.first().cloned() {
            let was_overwritten = self.tracked.as_ref().and_then(|it| it.get(&key)) == Some(&None);
            self.remove(&key);
            if let Some(keys) = self.tracked.as_mut().filter(|_| !was_overwritten) {
                keys.remove(&key);
            }
        }
    }

    /// Returns the entry after `key`, or the first, so that a scan can unlock between entries.
    pub fn after(&self, key: Option<&Key>) -> Option<(Key, Entry)> {
        let mut later = self.by_key.range::<Key, _>((key.map_or(Unbounded, Excluded), Unbounded));
        later.next().map(|(key, entry)| (key.clone(), entry.clone()))
    }

    pub fn at_or_after(&self, key: &[u8]) -> Option<(Key, Entry)> {
        let mut later = self.by_key.range::<[u8], _>((Included(key), Unbounded));
        later.next().map(|(key, entry)| (key.clone(), entry.clone()))
    }

    pub fn writes(&self) -> u64 {
        self.writes
    }

    pub fn take_changes(&mut self) -> Changes {
        mem::replace(&mut self.changes, Changes::Keys(BTreeSet::new()))
    }

    pub fn set_tracked(&mut self, is_tracked: bool) {
        self.tracked = is_tracked.then(BTreeMap::new);
    }

    /// As [`insert`](Self::insert), for an entry whose value is the previous one plus `amount`.
    pub fn insert_sum(&mut self, key: &[u8], entry: Entry, amount: i64) {
        let earlier = self.tracked.as_ref().and_then(|keys| keys.get(key).copied());
        self.insert(key, entry);
        if let Some(added) = self.tracked.as_mut().and_then(|keys| keys.get_mut(key)) {
            *added = earlier.unwrap_or(Some(0)).map(|sum| sum.saturating_add(amount));
        }
    }

    /// Returns each key that has changed, its entry, and the amount if it has only been added to.
    pub fn take_tracked(&mut self) -> Vec<(Key, Option<Entry>, Option<i64>)> {
        let keys = self.tracked.as_mut().map(mem::take).unwrap_or_default();
        keys.into_iter()
            .map(|(key, added)| (key.clone(), self.by_key.get(&key).cloned(), added))
            .collect()
    }

    fn unlink(&mut self, key: &[u8]) -> Option<Key> {
        let (key, entry) = self.by_key.remove_entry(key)?;
        self.by_end.remove(&(entry.ends, key.clone()));
        if let Some(index) = &mut self.by_name {
            index.remove(BanNote::name_in(&entry.value).as_deref(), &key);
        }
        Some(key)
    }

    fn record_change(&mut self, key: Key) {
        self.writes += 1;
        self.tracked.iter_mut().for_each(|keys| _ = keys.insert(key.clone(), None));
        match &mut self.changes {
            Changes::Keys(keys) if keys.len() < MAX_CHANGES => _ = keys.insert(key),
            changes => *changes = Changes::Any,
        }
    }
}
