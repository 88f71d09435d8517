//! A local copy of the records in Redis. It fills the tables, and restores Redis after data loss.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use super::outbox::{Change, Outbox};
use super::record::{Name, Record, TableKind};
use crate::store::table::Entry;
use crate::store::{MAX_BANS, MAX_KEYS, MAX_TICKETS, Tables, Value, banned_network};

/// Room for full tables, and half as many tombstones. Beyond this, the record that would expire
/// soonest is evicted.
const MAX_RECORDS: usize = (MAX_BANS + MAX_KEYS + MAX_TICKETS) * 3 / 2;

#[derive(Default)]
pub struct Mirror {
    records: BTreeMap<Name, Record>,
    by_end: BTreeSet<(Duration, Name)>,
    /// The records that Redis may have lost, or may hold an older version of.
    unconfirmed: BTreeSet<Name>,
}

impl Mirror {
    pub fn mark_unconfirmed(&mut self) {
        self.unconfirmed = self.records.keys().cloned().collect();
    }

    /// Whether a record found by a scan can be accepted. If it differs from the local copy, Redis
    /// must merge the two first.
    pub fn is_plausible(&self, name: &Name, record: &Record) -> bool {
        !self.unconfirmed.contains(name) || self.records.get(name) == Some(record)
    }

    /// Takes up to `most` of the records that must be sent to Redis again.
    pub fn take_unconfirmed(&mut self, most: usize) -> Vec<(Name, Change)> {
        let names = std::iter::from_fn(|| self.unconfirmed.pop_first());
        let known = |name| self.records.get(&name).map(|it| (name, Change::Put(it.clone())));
        names.filter_map(known).take(most).collect()
    }

    pub fn remember(&mut self, name: &Name, record: Option<Record>) {
        self.unconfirmed.remove(name);
        if let Some(old) = self.records.remove(name) {
            self.by_end.remove(&(old.kept, name.clone()));
        }
        let Some(record) = record else { return };
        self.by_end.insert((record.kept, name.clone()));
        self.records.insert(name.clone(), record);
        if self.records.len() > MAX_RECORDS {
            self.forget_soonest();
        }
    }

    pub fn sweep(&mut self, date: Duration) {
        while self.by_end.first().is_some_and(|&(kept, _)| kept <= date) {
            self.forget_soonest();
        }
    }

    fn forget_soonest(&mut self) {
        if let Some((_, name)) = self.by_end.first().cloned() {
            self.remember(&name, None);
        }
    }
}

/// Writes an entry from Redis to its table, with any unsent local change applied on top. Returns
/// the address if the entry is a ban that is new to this proxy.
pub fn apply_remote(
    tables: &Tables,
    outbox: &Outbox,
    name: &Name,
    entry: Option<Entry>,
    date: Duration,
) -> Option<IpAddr> {
    let Name(kind, key) = name;
    let (mut table, limit) = match kind {
        TableKind::Ban => (tables.bans.write(), MAX_BANS),
        TableKind::Key => (tables.keys.write(), MAX_KEYS),
        TableKind::Ticket => (tables.tickets.write(), MAX_TICKETS),
    };
    let entry = match (entry.filter(|entry| entry.ends > date), outbox.waiting(name)) {
        (_, Some(Change::Put(_))) => return None,
        (Some(Entry { value: Value::Integer(count), ends }), Some(Change::Add { amount, .. })) => {
            Entry { value: Value::Integer(count.saturating_add(amount)), ends }
        }
        (None, Some(Change::Add { amount, ends })) => Entry { value: Value::Integer(amount), ends },
        (Some(entry), _) => entry,
        (None, None) => {
            table.remove(key);
            return None;
        }
    };
    let is_new = table.get(key, date).is_none();
    match (table.has_room(key, limit, date), kind) {
        (true, _) => {}
        (false, TableKind::Ban) => table.remove_soonest(),
        (false, _) => return None,
    }
    table.insert(key, entry);
    banned_network(key).filter(|_| is_new && *kind == TableKind::Ban).map(|network| network.addr())
}
