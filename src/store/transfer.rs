//! Copies the store to the process that takes over in an upgrade, as records of the file format.
//!
//! All of it is copied while sessions still run. Only what changes afterwards has to wait for them.

use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::fleet::TableKind;
use super::format::Record;
use super::table::{Entry, Key};
use super::tickets::SPENT_HERE;
use super::{Store, Value, banned_network};
use crate::model::Moment;

/// In place of a table's number, this marks a record whose value is to be added to a key.
const INCREMENT: u8 = b'+';

impl Store {
    /// While this is on, changed keys are noted for [`export_changes`](Self::export_changes).
    pub fn track_changes(&self, is_on: bool) {
        self.tables.numbered().iter().for_each(|(_, table)| table.write().set_tracked(is_on));
        self.is_sealed.store(false, Relaxed);
    }

    /// Says that the new process is about to change its own copy. From now on, increments are
    /// exported as such, and no single-use ticket can be checked here without Redis.
    pub fn seal(&self) {
        self.is_sealed.store(true, Relaxed);
    }

    /// The records of all entries that have not expired. No lock is held between two records.
    pub fn export_all(&self, now: Moment) -> impl Iterator<Item = Vec<u8>> {
        let date = self.calendar.unix(now);
        self.tables.numbered().into_iter().flat_map(move |(number, table)| {
            let after = move |key: Option<&Key>| table.read().after(key);
            let entries = std::iter::successors(after(None), move |(key, _)| after(Some(key)));
            entries.filter(move |(_, entry)| entry.ends > date).map(move |(key, entry)| {
                Record { table: number, key: &key, entry: Some(entry) }.encode()
            })
        })
    }

    /// The records of the keys that have changed since the last call.
    pub fn export_changes(&self) -> Vec<u8> {
        let mut records = Vec::new();
        for (number, table) in self.tables.numbered() {
            let changes = table.write().take_tracked();
            for (key, entry, added) in changes {
                let (table, entry) = match (entry, added) {
                    (Some(Entry { ends, .. }), Some(amount)) => {
                        (INCREMENT, Some(Entry { value: Value::Integer(amount), ends }))
                    }
                    (entry, _) => (number, entry),
                };
                records.extend(Record { table, key: &key, entry }.encode());
            }
        }
        records
    }

    /// Applies records, and if `publishes`, sends them to the fleet too. Returns the addresses that
    /// they ban, or `None` if they are damaged.
    pub fn import(&self, mut records: &[u8], publishes: bool, now: Moment) -> Option<Vec<IpAddr>> {
        let (date, mut banned) = (self.calendar.unix(now), Vec::new());
        while !records.is_empty() {
            let (Record { table: number, key, entry }, rest) = Record::decode(records).ok()?;
            records = rest;
            if let (INCREMENT, Some(Entry { value: Value::Integer(amount), ends })) =
                (number, &entry)
            {
                // Otherwise the old process adds it in Redis.
                if publishes {
                    let ttl = (*ends != Duration::MAX).then(|| ends.saturating_sub(date));
                    let _ = self.incr(key, *amount, ttl, now);
                }
                continue;
            }
            let (_, table) = self.tables.numbered().into_iter().find(|(its, _)| *its == number)?;
            let (mut table, outbox) =
                (table.write(), self.fleet.as_ref().filter(|_| publishes).map(|it| &it.outbox));
            let mut entry = entry.filter(|entry| entry.ends > date);
            if let Some(outbox) = outbox {
                match (number, &mut entry, table.get(key, date)) {
                    (b'B', Some(new), _) => outbox.put(TableKind::Ban, key, new.clone(), date),
                    (b'K', Some(new), _) => outbox.put(TableKind::Key, key, new.clone(), date),
                    (b'B', None, Some(old)) => outbox.lift(key, old.ends, date),
                    (b'K', None, Some(_)) => outbox.remove(key, date),
                    // This Redis has never heard of the ticket, even if another one has.
                    (b'T', Some(ticket), _) => ticket.value = SPENT_HERE,
                    _ => {}
                }
            }
            banned.extend(
                banned_network(key)
                    .filter(|_| number == b'B' && entry.is_some())
                    .map(|it| it.addr()),
            );
            match entry {
                Some(entry) => table.insert(key, entry),
                None => table.remove(key),
            }
        }
        Some(banned)
    }
}
