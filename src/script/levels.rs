//! The token buckets of the scripts' limiters. All workers share them, and they outlive reloads.
//!
//! A fleet limiter also decides from these buckets, and counts each key's usage for the store to
//! send to Redis. The usage of other proxies comes back as debt, so the fleet makes up for any
//! overshoot.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use hashlink::LinkedHashMap;
use parking_lot::{Mutex, MutexGuard};

use crate::model::{Bucket, Moment, Rate};
use crate::store::{LimiterUsage, SharedLimiter};

const SHARDS: usize = 64;
/// A limiter holds up to 262,144 keys in all.
const KEYS_PER_SHARD: usize = 4096;
const FIRST_SWEEP: usize = 64;
/// A sweep visits every key, so a shard that stays full is swept only this often.
const SWEEP_PAUSE: Duration = Duration::from_secs(1);

/// All limiters, by route and name.
#[derive(Default)]
pub struct Limiters(Mutex<HashMap<(String, String), Arc<Levels>>>);

/// One limiter's keys.
pub struct Levels {
    /// The route's name and the limiter's.
    name: String,
    shards: [Mutex<Shard>; SHARDS],
    /// Seeded, so that clients cannot aim their keys at one shard.
    spread: RandomState,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Terms {
    /// Tokens a second.
    pub rate: f64,
    pub burst: f64,
    /// Whether there is a fleet that shares it.
    pub is_shared: bool,
}

#[derive(Default)]
struct Shard {
    levels: HashMap<Box<[u8]>, Level>,
    /// The oldest first, and no more of them than there can be keys.
    tallies: LinkedHashMap<Box<[u8]>, Tally>,
    kept_by_sweep: usize,
    swept: Moment,
}

struct Level {
    bucket: Bucket,
    /// The settings that were in force when tokens were last taken.
    terms: Terms,
}

/// What has been taken since the usage was last sent to Redis.
struct Tally {
    rate: f64,
    cost: Duration,
    since: Moment,
}

impl Limiters {
    pub fn open(&self, route: &str, name: &str, now: Moment) -> Arc<Levels> {
        let mut limiters = lock(&self.0);
        let key = (route.into(), name.into());
        if !limiters.contains_key(&key) {
            // Limiters that no script holds after a reload are removed once their buckets are full.
            limiters.retain(|_, levels| Arc::strong_count(levels) > 1 || !levels.is_rested(now));
        }
        let escaped = |part: &str| part.replace('%', "%25").replace(':', "%3A");
        let name = format!("{}:{}", escaped(route), escaped(name));
        limiters.entry(key).or_insert_with(|| Levels { name, ..Levels::default() }.into()).clone()
    }

    /// Takes from each shard in turn, so that a crowded limiter does not hold up the others.
    pub fn take_usage(&self, most: usize) -> Vec<LimiterUsage> {
        let limiters: Vec<_> = lock(&self.0).values().cloned().collect();
        let mut turns = Vec::new();
        for limiter in &limiters {
            // Workers keep adding usage, so each shard is asked only for as much as it has now.
            let counted = limiter.shards.iter().map(|it| (limiter, it, lock(it).tallies.len()));
            turns.extend(counted.filter(|&(.., left)| left > 0));
        }
        fastrand::shuffle(&mut turns);
        let (mut turns, mut usage) = (VecDeque::from(turns), Vec::new());
        while usage.len() < most
            && let Some((limiter, shard, left)) = turns.pop_front()
        {
            if let Some((key, Tally { rate, cost, since })) = lock(shard).tallies.pop_front() {
                usage.push(LimiterUsage { limiter: limiter.clone(), key, rate, cost, since });
            }
            turns.extend((left > 1).then(|| (limiter, shard, left - 1)));
        }
        usage
    }
}

impl Default for Levels {
    fn default() -> Self {
        let shards = std::array::from_fn(|_| Mutex::default());
        Self { name: String::new(), shards, spread: RandomState::new() }
    }
}

impl Levels {
    pub fn take(&self, key: &[u8], tokens: u64, terms: Terms, now: Moment) -> bool {
        let mut shard = self.shard(key);
        let is_taken = shard.take(key, tokens, terms, now);
        if terms.is_shared {
            shard.tally(key, if is_taken { tokens } else { 0 }, terms, now);
        }
        is_taken
    }

    fn shard(&self, key: &[u8]) -> MutexGuard<'_, Shard> {
        lock(&self.shards[self.spread.hash_one(key) as usize % SHARDS])
    }

    fn is_rested(&self, now: Moment) -> bool {
        let rested = |level: &Level| level.bucket.is_full(now);
        self.shards.iter().all(|shard| lock(shard).levels.values().all(rested))
    }
}

impl SharedLimiter for Levels {
    fn name(&self) -> &str {
        &self.name
    }

    fn set_full_at(&self, key: &[u8], full_at: Moment) {
        let shard = self.shard(key);
        let untold = shard.tallies.get(key).map_or(Duration::ZERO, |tally| tally.cost);
        if let Some(level) = shard.levels.get(key) {
            level.bucket.drain_until(full_at + untold);
        }
    }
}

impl Shard {
    /// Refuses a new key if the shard is full. Evicting another key would give that one a new
    /// burst.
    fn take(&mut self, key: &[u8], tokens: u64, terms: Terms, now: Moment) -> bool {
        if let Some(level) = self.levels.get_mut(key) {
            return level.take(tokens, terms, now);
        }
        if !self.make_room(now) {
            return false;
        }
        let new = Level { bucket: Bucket::default(), terms };
        self.levels.entry(key.into()).or_insert(new).take(tokens, terms, now)
    }

    fn tally(&mut self, key: &[u8], tokens: u64, terms: Terms, now: Moment) {
        let (rate, cost) = (terms.rate, terms.rate().time_for(tokens));
        if let Some(tally) = self.tallies.get_mut(key).filter(|tally| tally.rate == rate) {
            tally.cost = tally.cost.saturating_add(cost);
        } else if self.tallies.len() < KEYS_PER_SHARD {
            self.tallies.insert(key.into(), Tally { rate, cost, since: now });
        }
    }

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

    /// Converts the bucket to new settings. A bucket stores its debt as time, not tokens. Without
    /// this, tokens taken at one a minute would block the key for minutes after a reload to a
    /// hundred a second.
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
    mutex.lock()
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE_A_SECOND: Terms = Terms { rate: 1.0, burst: 1.0, is_shared: false };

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
    fn a_shared_limiter_tells_what_was_taken_and_repays_the_fleets_debt() {
        let (limiters, at) = (Limiters::default(), |s| Moment::START + Duration::from_secs(s));
        let (levels, terms) =
            (limiters.open("r:1", "a", at(0)), Terms { is_shared: true, ..ONE_A_SECOND });
        assert!(levels.take(b"unshared", 1, ONE_A_SECOND, at(0)));
        assert_eq!([0, 0, 1].map(|s| levels.take(b"k", 1, terms, at(s))), [true, false, true]);
        let [LimiterUsage { limiter, key, cost, since, .. }] = &limiters.take_usage(9)[..] else {
            panic!()
        };
        assert_eq!(
            (limiter.name(), &**key, cost.as_secs(), *since),
            ("r%3A1:a", &b"k"[..], 2, at(0))
        );

        assert!(levels.take(b"k", 1, terms, at(2)));
        limiter.set_full_at(key, at(6));
        assert_eq!([6, 7].map(|s| levels.take(b"k", 1, terms, at(s))), [false, true]);

        (0..999_u32).for_each(|key| assert!(levels.take(&key.to_be_bytes(), 1, terms, at(7))));
        assert_eq!([600; 3].map(|most| limiters.take_usage(most).len()), [600, 400, 0]);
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
