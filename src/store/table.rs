//! Keys and values that expire.
//!
//! The tables are trees, which never stop to grow as a hash table does. So no call holds a lock
//! for more than a few look-ups, whatever the size.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::Value;

/// Expired entries removed for each one written. Above one, so that a table can shrink.
const SWEEP: usize = 2;
/// The most keys that are listed as changed while the disk catches up.
pub const MAX_CHANGES: usize = 1 << 15;

pub type Key = Arc<[u8]>;

#[derive(Default)]
pub struct Table(RwLock<Entries>);

#[derive(Default)]
pub struct Entries {
    by_key: BTreeMap<Key, Entry>,
    by_end: BTreeSet<(Duration, Key)>,
    changes: Changes,
    /// Every insertion and removal so far.
    writes: u64,
}

/// What has changed since the table was last saved. A table that never is keeps no list.
#[derive(Default)]
pub enum Changes {
    These(BTreeSet<Key>),
    #[default]
    Any,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub value: Value,
    /// Since the Unix epoch, as every date here is.
    pub ends: Duration,
}

impl Table {
    pub fn read(&self) -> RwLockReadGuard<'_, Entries> {
        self.0.read()
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, Entries> {
        self.0.write()
    }
}

impl Entries {
    pub fn get(&self, key: &[u8], date: Duration) -> Option<&Entry> {
        self.by_key.get(key).filter(|entry| entry.ends > date)
    }

    /// Whether `key` can be written without going over `ceiling`. Sweeps a little first.
    pub fn has_room(&mut self, key: &[u8], ceiling: usize, date: Duration) -> bool {
        for _ in 0..SWEEP {
            if self.by_end.first().is_some_and(|&(ends, _)| ends <= date) {
                self.remove_soonest();
            }
        }
        self.by_key.len() < ceiling || self.by_key.contains_key(key)
    }

    pub fn insert(&mut self, key: &[u8], entry: Entry) {
        let key = self.unlink(key).unwrap_or_else(|| key.into());
        self.by_end.insert((entry.ends, key.clone()));
        self.by_key.insert(key.clone(), entry);
        self.note(key);
    }

    pub fn remove(&mut self, key: &[u8]) {
        if let Some(key) = self.unlink(key) {
            self.note(key);
        }
    }

    pub fn remove_soonest(&mut self) {
        if let Some((_, key)) = self.by_end.first().cloned() {
            self.remove(&key);
        }
    }

    /// The next entry in the order of keys, or the first. A walk can let go of the lock between.
    pub fn after(&self, key: Option<&Key>) -> Option<(Key, Entry)> {
        let mut later = self.by_key.range::<Key, _>((key.map_or(Unbounded, Excluded), Unbounded));
        later.next().map(|(key, entry)| (key.clone(), entry.clone()))
    }

    pub fn writes(&self) -> u64 {
        self.writes
    }

    pub fn take_changes(&mut self) -> Changes {
        mem::replace(&mut self.changes, Changes::These(BTreeSet::new()))
    }

    fn unlink(&mut self, key: &[u8]) -> Option<Key> {
        let (key, entry) = self.by_key.remove_entry(key)?;
        self.by_end.remove(&(entry.ends, key.clone()));
        Some(key)
    }

    fn note(&mut self, key: Key) {
        self.writes += 1;
        match &mut self.changes {
            Changes::These(keys) if keys.len() < MAX_CHANGES => _ = keys.insert(key),
            changes => *changes = Changes::Any,
        }
    }
}
