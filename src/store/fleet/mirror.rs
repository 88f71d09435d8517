//! What Redis was last heard to hold. It fills the tables, and refills a Redis that has lost it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use super::outbox::{Change, Outbox};
use super::record::{Kind, Name, Record};
use crate::store::table::Entry;
use crate::store::{MAX_BANS, MAX_KEYS, MAX_TICKETS, Tables, Value, banned_network};

/// All that the tables hold, and half as many removals. Past it, the record that is needed for the
/// shortest time is forgotten.
const MAX_RECORDS: usize = (MAX_BANS + MAX_KEYS + MAX_TICKETS) * 3 / 2;

#[derive(Default)]
pub struct Mirror {
    records: BTreeMap<Name, Record>,
    by_end: BTreeSet<(Duration, Name)>,
    /// Those that Redis may have lost, or may have an older version of.
    doubted: BTreeSet<Name>,
}

impl Mirror {
    pub fn doubt_all(&mut self) {
        self.doubted = self.records.keys().cloned().collect();
    }

    /// Whether a record that a scan has found can be believed. If it contradicts ours, Redis has
    /// to merge the two first.
    pub fn is_plausible(&self, name: &Name, record: &Record) -> bool {
        !self.doubted.contains(name) || self.records.get(name) == Some(record)
    }

    /// Up to `most` of the records that Redis has to be told of again.
    pub fn take_doubted(&mut self, most: usize) -> Vec<(Name, Change)> {
        let names = std::iter::from_fn(|| self.doubted.pop_first());
        let known = |name| self.records.get(&name).map(|it| (name, Change::Put(it.clone())));
        names.filter_map(known).take(most).collect()
    }

    pub fn remember(&mut self, name: &Name, record: Option<Record>) {
        self.doubted.remove(name);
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

/// Puts the fleet's entry in its table, under whatever this proxy has done to it since. Gives the
/// address, if that is a ban that was not in force here.
pub fn adopt(
    tables: &Tables,
    outbox: &Outbox,
    name: &Name,
    entry: Option<Entry>,
    date: Duration,
) -> Option<IpAddr> {
    let Name(kind, key) = name;
    let (mut table, ceiling) = match kind {
        Kind::Ban => (tables.bans.write(), MAX_BANS),
        Kind::Key => (tables.keys.write(), MAX_KEYS),
        Kind::Ticket => (tables.tickets.write(), MAX_TICKETS),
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
    match (table.has_room(key, ceiling, date), kind) {
        (true, _) => {}
        (false, Kind::Ban) => table.remove_soonest(),
        (false, _) => return None,
    }
    table.insert(key, entry);
    banned_network(key).filter(|_| is_new && *kind == Kind::Ban).map(|network| network.addr())
}
