//! A bounded table of rate limiters, which outlive the sessions that use them.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use crate::model::{Bucket, Moment, Reason};

/// The most entries in a table.
pub const MAX_ENTRIES: usize = 1 << 18;
const FIRST_SWEEP: usize = 1 << 10;
/// A sweep visits every entry, so a table that stays full is swept only this often.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

pub trait Allowance: Default {
    /// Whether it has fully refilled, so that removing it loses no state.
    fn is_idle(&self, now: Moment) -> bool;
}

impl Allowance for Bucket {
    fn is_idle(&self, now: Moment) -> bool {
        self.is_full(now)
    }
}

/// An entry is kept while a session holds it, and then until it has refilled. So a client gains
/// nothing by reconnecting.
pub struct LimiterTable<K, V> {
    entries: HashMap<K, Arc<V>>,
    sweep_at_size: usize,
    swept: Moment,
}

impl<K, V> Default for LimiterTable<K, V> {
    fn default() -> Self {
        Self { entries: HashMap::new(), sweep_at_size: FIRST_SWEEP, swept: Moment::START }
    }
}

impl<K: Hash + Eq, V: Allowance> LimiterTable<K, V> {
    pub fn open(&mut self, key: K, now: Moment) -> Result<Arc<V>, Reason> {
        if let Some(entry) = self.get(&key, now) {
            return Ok(entry);
        }
        let size = self.entries.len();
        if size >= self.sweep_at_size {
            self.sweep(now);
        } else if size >= MAX_ENTRIES {
            self.make_room(now);
        }
        if self.entries.len() >= MAX_ENTRIES {
            return Err(Reason::TableFull);
        }
        Ok(self.entries.entry(key).insert_entry(Arc::default()).get().clone())
    }

    /// Returns `None` if there is no entry, or the entry is unused and idle.
    pub fn get(&self, key: &K, now: Moment) -> Option<Arc<V>> {
        self.entries.get(key).filter(|entry| Self::in_use(entry, now)).cloned()
    }

    /// The number of entries, including those that the next sweep will remove.
    pub fn size(&self) -> usize {
        self.entries.len()
    }

    /// Removes the entries that are unused and idle, at most once in each `SWEEP_INTERVAL`.
    pub fn make_room(&mut self, now: Moment) {
        if now - self.swept >= SWEEP_INTERVAL {
            self.sweep(now);
        }
    }

    fn sweep(&mut self, now: Moment) {
        self.entries.retain(|_, entry| Self::in_use(entry, now));
        self.sweep_at_size = FIRST_SWEEP.max(2 * self.entries.len());
        self.swept = now;
    }

    fn in_use(entry: &Arc<V>, now: Moment) -> bool {
        Arc::strong_count(entry) > 1 || !entry.is_idle(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Rate;

    const ONE_A_SECOND: Rate = Rate::per_second(1);

    fn spend(
        table: &mut LimiterTable<usize, Bucket>,
        key: usize,
        now: Moment,
    ) -> Result<bool, Reason> {
        Ok(table.open(key, now)?.take(1, ONE_A_SECOND, now))
    }

    #[test]
    fn a_spent_allowance_survives_sweeps_and_rested_ones_do_not() {
        let mut table = LimiterTable::default();
        assert_eq!(spend(&mut table, 0, Moment::START), Ok(true));
        for key in 1..10 * FIRST_SWEEP {
            table.open(key, Moment::START).unwrap();
        }
        assert!(table.entries.len() <= FIRST_SWEEP);
        assert_eq!(spend(&mut table, 0, Moment::START), Ok(false));
    }

    #[test]
    fn a_full_table_refuses_new_keys_until_old_ones_rest() {
        let mut table = LimiterTable::default();
        for key in 0..MAX_ENTRIES {
            assert_eq!(spend(&mut table, key, Moment::START), Ok(true));
        }
        assert_eq!(spend(&mut table, MAX_ENTRIES, Moment::START), Err(Reason::TableFull));
        assert_eq!(spend(&mut table, 7, Moment::START), Ok(false));
        assert_eq!(spend(&mut table, MAX_ENTRIES, Moment::START + SWEEP_INTERVAL), Ok(true));
    }
}
