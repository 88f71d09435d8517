//! Session ids that no other run of the proxy uses, with no state on disk.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, UNIX_EPOCH};

/// The start of 2026, since the Unix epoch. A recent date keeps ids short.
const EPOCH: Duration = Duration::from_secs(1_767_225_600);
const IDS_PER_MILLISECOND: u64 = 100;

/// A run counts up from a number that grows with the time of its start. It stays below the first
/// id of every later run unless it averages over 100,000 clients a second for its whole life.
pub struct SessionIds {
    first: u64,
    next: AtomicU64,
}

impl Default for SessionIds {
    fn default() -> Self {
        Self::starting_at(UNIX_EPOCH.elapsed().unwrap_or_default())
    }
}

impl SessionIds {
    fn starting_at(date: Duration) -> Self {
        // A clock that has yet to be set is before the epoch, and still differs from run to run.
        let first = date.abs_diff(EPOCH).as_millis() as u64 * IDS_PER_MILLISECOND + 1;
        Self { first, next: first.into() }
    }

    pub fn first(&self) -> u64 {
        self.first
    }

    pub fn allocate(&self) -> u64 {
        self.next.fetch_add(1, Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_double_holds_the_ids_of_any_date_exactly() {
        for date in [Duration::ZERO, EPOCH, EPOCH + Duration::from_secs(1000 * 365 * 86_400)] {
            assert!((1..1 << 52).contains(&SessionIds::starting_at(date).allocate()));
        }
    }
}
