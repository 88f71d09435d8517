//! State that outlives a session: bans, the keys that scripts set, and spent tickets.
//!
//! Each has a `table` with its own size limit, so none can crowd out another. All workers share the
//! tables, and every read is served from memory. With a folder, the `writer` thread saves changes
//! to the `journal`, encoded by `format`. With Redis, `fleet` keeps the tables in sync with other
//! proxies.

mod bans;
mod fleet;
mod format;
mod journal;
mod names;
mod table;
#[cfg(test)]
mod tests;
mod tickets;
mod transfer;
mod writer;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::metrics::StoreMetrics;
use crate::model::{Moment, WallClock};
pub use bans::{Ban, BanNote};
use bans::{ban_key, banned_network};
use fleet::TableKind;
pub use fleet::record;
pub(crate) use fleet::{Fleet, FleetMember, LimiterUsage, SharedLimiter};
use journal::Journal;
pub use journal::OpenError;
pub(crate) use names::NameIndex;
pub use table::Entry;
use table::{Key, Table};
use writer::JournalWriter;

/// At this limit, a new ban evicts the one that expires soonest.
const MAX_BANS: usize = 100_000;
/// At this limit, new keys are refused.
const MAX_KEYS: usize = 100_000;
/// At this limit, single-use tickets are refused, because evicting one would allow its reuse.
const MAX_TICKETS: usize = 250_000;
const MAX_KEY: usize = 256;
const MAX_VALUE: usize = 1024;

/// The default store is empty and kept only in memory.
#[derive(Default)]
pub struct Store {
    pub calendar: WallClock,
    tables: Arc<Tables>,
    /// `None` for a store that is only in memory.
    pub metrics: Option<StoreMetrics>,
    writer: OnceLock<JournalWriter>,
    fleet: Option<Arc<fleet::SyncQueues>>,
    /// See [`seal`](Self::seal).
    is_sealed: AtomicBool,
}

struct Tables {
    bans: Table,
    keys: Table,
    tickets: Table,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Boolean(bool),
    Integer(i64),
    Number(f64),
    Bytes(Arc<[u8]>),
}

/// Why a script's write was rejected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WriteError {
    #[error("the store is full: it holds {MAX_KEYS} keys")]
    Full,
    #[error("the key is longer than {MAX_KEY} bytes")]
    KeyTooLong,
    #[error("the value is longer than {MAX_VALUE} bytes")]
    ValueTooLong,
    #[error("the key's value is not an integer")]
    NotAnInteger,
    #[error("the sum would overflow a 64-bit integer")]
    Overflow,
}

/// Why changes were lost as the proxy stopped.
#[derive(Debug, thiserror::Error)]
pub enum CloseError {
    #[error("cannot save the store {0}, so its latest changes are lost: {1}")]
    Disk(PathBuf, io::Error),
    #[error("Redis has not had {0} of this proxy's latest changes, which are lost")]
    Redis(usize),
    #[error("the thread that saves the store has panicked, so its latest changes are lost")]
    Panicked,
}

impl Store {
    /// Loads or creates the store in `folder`, and keeps saving it until it is dropped.
    pub fn open(folder: &Path, calendar: WallClock, now: Moment) -> Result<Self, OpenError> {
        let store = Self::unsaved(calendar);
        let journal =
            Journal::lock(folder, store.tables.clone())?.load(store.calendar.unix(now))?;
        store.keep_saving(journal).map(|()| store)
    }

    /// Creates an empty store, for a folder that another process still has.
    pub fn unsaved(calendar: WallClock) -> Self {
        Self { calendar, metrics: Some(StoreMetrics::default()), ..Self::default() }
    }

    /// Replaces what is in `folder` with an [unsaved](Self::unsaved) store, and keeps saving it.
    pub fn take_folder(&self, folder: &Path) -> Result<(), OpenError> {
        self.keep_saving(Journal::lock(folder, self.tables.clone())?)
    }

    fn keep_saving(&self, journal: Journal) -> Result<(), OpenError> {
        let (folder, metrics) = (journal.folder.clone(), self.metrics.clone().unwrap_or_default());
        let writer =
            JournalWriter::start(journal, metrics).map_err(|error| OpenError::Io(folder, error))?;
        self.writer.get_or_init(|| writer);
        Ok(())
    }

    /// Does the final save of a store that has a folder.
    pub fn close(&self) -> Result<(), CloseError> {
        self.writer.get().map_or(Ok(()), JournalWriter::close)
    }

    /// Creates an empty store that queues its changes for a [`Fleet`] to send.
    pub fn shared(calendar: WallClock) -> Self {
        let (fleet, metrics) = (Some(Arc::default()), Some(StoreMetrics::default()));
        Self { calendar, fleet, metrics, ..Self::default() }
    }

    pub fn is_shared(&self) -> bool {
        self.fleet.is_some()
    }

    /// Whether its folder or Redis has been reached at the last attempt.
    pub fn is_up(&self) -> bool {
        self.metrics.as_ref().is_some_and(|metrics| metrics.up.get() == 1)
    }

    pub fn get(&self, key: &[u8], now: Moment) -> Option<Value> {
        self.tables.keys.read().get(key, self.calendar.unix(now)).map(|entry| entry.value.clone())
    }

    /// A `value` of `None` removes the key. Without a `ttl`, the key never expires.
    pub fn set(
        &self,
        key: &[u8],
        value: Option<Value>,
        ttl: Option<Duration>,
        now: Moment,
    ) -> Result<(), WriteError> {
        let Some(value) = value else {
            let mut keys = self.tables.keys.write();
            keys.remove(key);
            if let Some(fleet) = self.fleet.as_ref().filter(|_| key.len() <= MAX_KEY) {
                fleet.outbox.remove(key, self.calendar.unix(now));
            }
            return Ok(());
        };
        if matches!(&value, Value::Bytes(bytes) if bytes.len() > MAX_VALUE) {
            return Err(WriteError::ValueTooLong);
        }
        self.update(key, None, now, |_| Ok((Entry { value, ends: self.end(ttl, now) }, ())))
    }

    /// Adds to a key and returns the sum. `ttl` applies only if this creates the key.
    pub fn incr(
        &self,
        key: &[u8],
        by: i64,
        ttl: Option<Duration>,
        now: Moment,
    ) -> Result<i64, WriteError> {
        self.update(key, Some(by), now, |entry| {
            let (sum, ends) = match entry {
                None => (by, self.end(ttl, now)),
                Some(&Entry { value: Value::Integer(count), ends }) => {
                    (count.checked_add(by).ok_or(WriteError::Overflow)?, ends)
                }
                Some(_) => return Err(WriteError::NotAnInteger),
            };
            Ok((Entry { value: Value::Integer(sum), ends }, sum))
        })
    }

    /// Iterates over the keys that start with `prefix`, in order. No lock is held between items.
    pub fn list(&self, prefix: &[u8], now: Moment) -> impl Iterator<Item = (Key, Entry)> {
        self.list_from(prefix, prefix, now)
    }

    /// As [`list`](Self::list), without the keys that come before `from`.
    pub fn list_from(
        &self,
        prefix: &[u8],
        from: &[u8],
        now: Moment,
    ) -> impl Iterator<Item = (Key, Entry)> {
        let (keys, date) = (&self.tables.keys, self.calendar.unix(now));
        let first = keys.read().at_or_after(prefix.max(from));
        std::iter::successors(first, |(key, _)| keys.read().after(Some(key)))
            .take_while(|(key, _)| key.starts_with(prefix))
            .filter(move |(_, entry)| entry.ends > date)
    }

    /// Atomically replaces a script's key with the result of `change`. The fleet is sent the
    /// increment if `added` is set, and otherwise the new value.
    fn update<T>(
        &self,
        key: &[u8],
        added: Option<i64>,
        now: Moment,
        change: impl FnOnce(Option<&Entry>) -> Result<(Entry, T), WriteError>,
    ) -> Result<T, WriteError> {
        if key.len() > MAX_KEY {
            return Err(WriteError::KeyTooLong);
        }
        let (mut keys, date) = (self.tables.keys.write(), self.calendar.unix(now));
        if !keys.has_room(key, MAX_KEYS, date) {
            return Err(WriteError::Full);
        }
        let (entry, result) = change(keys.get(key, date))?;
        match (&self.fleet, added) {
            (Some(fleet), Some(amount)) => fleet.outbox.add(key, amount, entry.clone(), date),
            (Some(fleet), None) => fleet.outbox.put(TableKind::Key, key, entry.clone(), date),
            (None, _) => {}
        }
        match added.filter(|_| self.is_sealed.load(Relaxed)) {
            Some(amount) => keys.insert_sum(key, entry, amount),
            None => keys.insert(key, entry),
        }
        Ok(result)
    }

    fn end(&self, ttl: Option<Duration>, now: Moment) -> Duration {
        ttl.map_or(Duration::MAX, |ttl| self.calendar.unix(now).saturating_add(ttl))
    }
}

impl Default for Tables {
    fn default() -> Self {
        let (keys, tickets) = Default::default();
        Self { bans: table::Entries::of_bans().into(), keys, tickets }
    }
}

impl Tables {
    fn writes(&self) -> u64 {
        self.numbered().iter().map(|(_, table)| table.read().writes()).sum()
    }

    /// Returns each table with the byte that identifies it in the journal.
    fn numbered(&self) -> [(u8, &Table); 3] {
        [(b'B', &self.bans), (b'K', &self.keys), (b'T', &self.tickets)]
    }
}
