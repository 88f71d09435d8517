//! What each key has spent of the scripts' limiters. All workers share it, and it outlives reloads.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use crate::model::{Bucket, Moment, Rate};

const SHARDS: usize = 64;
/// A limiter holds up to 262,144 keys in all.
const KEYS_PER_SHARD: usize = 4096;
const FIRST_SWEEP: usize = 64;
/// A sweep visits every key, so a shard that stays full is swept only this often.
const SWEEP_PAUSE: Duration = Duration::from_secs(1);

/// By route and name.
#[derive(Default)]
pub struct Limiters(Mutex<HashMap<(String, String), Arc<Levels>>>);

/// One limiter's keys.
pub struct Levels {
    shards: [Mutex<Shard>; SHARDS],
    /// Seeded, so that clients cannot aim their keys at one shard.
    spread: RandomState,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Terms {
    /// Tokens a second.
    pub rate: f64,
    pub burst: f64,
}

#[derive(Default)]
struct Shard {
    levels: HashMap<Box<[u8]>, Level>,
    kept_by_sweep: usize,
    swept: Moment,
}

struct Level {
    bucket: Bucket,
    /// Those that it was last drawn on under.
    terms: Terms,
}

impl Limiters {
    pub fn open(&self, route: &str, name: &str, now: Moment) -> Arc<Levels> {
        let mut limiters = lock(&self.0);
        let key = (route.into(), name.into());
        if !limiters.contains_key(&key) {
            // Those that reloads have left behind go once they have rested.
            limiters.retain(|_, levels| Arc::strong_count(levels) > 1 || !levels.is_rested(now));
        }
        limiters.entry(key).or_default().clone()
    }
}

impl Default for Levels {
    fn default() -> Self {
        Self { shards: std::array::from_fn(|_| Mutex::default()), spread: RandomState::new() }
    }
}

impl Levels {
    /// A new key that finds no room gets nothing: forgetting another would give that one a burst.
    pub fn take(&self, key: &[u8], tokens: u64, terms: Terms, now: Moment) -> bool {
        let mut shard = lock(&self.shards[self.spread.hash_one(key) as usize % SHARDS]);
        if let Some(level) = shard.levels.get_mut(key) {
            return level.take(tokens, terms, now);
        }
        if !shard.make_room(now) {
            return false;
        }
        let new = Level { bucket: Bucket::default(), terms };
        shard.levels.entry(key.into()).or_insert(new).take(tokens, terms, now)
    }

    fn is_rested(&self, now: Moment) -> bool {
        let rested = |level: &Level| level.bucket.is_full(now);
        self.shards.iter().all(|shard| lock(shard).levels.values().all(rested))
    }
}

impl Shard {
    /// Sweeps each time the keys have doubled, so that a new key pays for two visits at most.
    fn make_room(&mut self, now: Moment) -> bool {
        let size = self.levels.len();
        if size >= FIRST_SWEEP.max(2 * self.kept_by_sweep)
            || (size >= KEYS_PER_SHARD && now - self.swept >= SWEEP_PAUSE)
        {
            self.levels.retain(|_, level| !level.bucket.is_full(now));
            self.levels.shrink_to(2 * self.levels.len());
            (self.kept_by_sweep, self.swept) = (self.levels.len(), now);
        }
        self.levels.len() < KEYS_PER_SHARD
    }
}

impl Level {
    fn take(&mut self, tokens: u64, terms: Terms, now: Moment) -> bool {
        if self.terms != terms {
            self.convert(terms, now);
        }
        self.bucket.take(tokens, terms.rate(), now)
    }

    /// A bucket owes time, not tokens. Left as it is, what was spent at one a minute would bar the
    /// key for minutes after a reload to a hundred a second.
    fn convert(&mut self, terms: Terms, now: Moment) {
        let old = std::mem::replace(self, Self { bucket: Bucket::default(), terms });
        let halves = (0..u64::BITS).rev().map(|bit| 1 << bit);
        let left: u64 = halves.filter(|&part| old.bucket.take(part, old.terms.rate(), now)).sum();
        let spent = (old.terms.burst as u64).saturating_sub(left);
        self.bucket.take(spent.min(terms.burst as u64), terms.rate(), now);
    }
}

impl Terms {
    fn rate(self) -> Rate {
        Rate::new(self.rate, self.burst)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no panic under this lock")
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE_A_SECOND: Terms = Terms { rate: 1.0, burst: 1.0 };

    fn keys(levels: &Levels) -> usize {
        levels.shards.iter().map(|shard| lock(shard).levels.len()).sum()
    }

    #[test]
    fn a_full_limiter_refuses_new_keys_until_old_ones_rest() {
        let levels = Levels::default();
        let take = |key: u32, now| levels.take(&key.to_be_bytes(), 1, ONE_A_SECOND, now);
        assert_eq!((0..300_000).filter(|&key| take(key, Moment::START)).count(), 262_144);
        assert_eq!(keys(&levels), 262_144);
        assert!(!take(0, Moment::START), "a spent key was forgotten");
        assert!(take(300_000, Moment::START + SWEEP_PAUSE));
    }

    #[test]
    fn rested_keys_do_not_pile_up() {
        let levels = Levels::default();
        for key in 0..50_000_u64 {
            let now = Moment::START + Duration::from_secs(key);
            assert!(levels.take(&key.to_be_bytes(), 1, ONE_A_SECOND, now));
        }
        assert!(keys(&levels) <= SHARDS * FIRST_SWEEP);
    }

    #[test]
    fn a_limiter_that_no_script_holds_is_kept_until_it_has_rested() {
        let limiters = Limiters::default();
        assert!(limiters.open("r", "a", Moment::START).take(b"", 1, ONE_A_SECOND, Moment::START));
        let _held = limiters.open("r", "b", Moment::START);
        assert_eq!(lock(&limiters.0).len(), 2);
        limiters.open("r", "c", Moment::START + Duration::from_secs(1));
        assert!(!lock(&limiters.0).keys().any(|(_, name)| name == "a"));
        assert_eq!(lock(&limiters.0).len(), 2);
    }
}
