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
use serde::{Deserialize, Serialize};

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
pub struct Limiters(Mutex<HashMap<(String, String), Arc<LimiterBuckets>>>);

/// One limiter's keys.
pub struct LimiterBuckets {
    /// The route's name and the limiter's.
    name: String,
    shards: [Mutex<Shard>; SHARDS],
    /// Seeded, so that clients cannot aim their keys at one shard.
    hasher: RandomState,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct LimiterSettings {
    /// Tokens a second.
    pub rate: f64,
    pub burst: f64,
    /// Whether there is a fleet that shares it.
    pub is_shared: bool,
}

#[derive(Default)]
struct Shard {
    buckets: HashMap<Box<[u8]>, KeyBucket>,
    /// The oldest first, and no more of them than there can be keys.
    unsent: LinkedHashMap<Box<[u8]>, UnsentUsage>,
    kept_by_sweep: usize,
    swept: Moment,
}

#[derive(Clone, Serialize, Deserialize)]
struct KeyBucket {
    bucket: Bucket,
    /// The settings that were in force when tokens were last taken.
    settings: LimiterSettings,
}

/// What has been taken since the usage was last sent to Redis.
struct UnsentUsage {
    rate: f64,
    cost: Duration,
    since: Moment,
}

/// One limiter's keys, less those whose buckets are full.
#[derive(Serialize, Deserialize)]
pub struct SavedLimiter {
    route: String,
    name: String,
    keys: Vec<SavedKey>,
}

#[derive(Serialize, Deserialize)]
struct SavedKey(#[serde(with = "crate::model::base64")] Box<[u8]>, KeyBucket);

impl Limiters {
    pub fn save(&self, now: Moment) -> impl Iterator<Item = SavedLimiter> {
        let limiters = self.0.lock().clone();
        limiters.into_iter().map(move |((route, name), limiter)| {
            let mut keys = Vec::new();
            for shard in &limiter.shards {
                let buckets = &shard.lock().buckets;
                let spent = buckets.iter().filter(|(_, it)| !it.bucket.is_full(now));
                keys.extend(spent.map(|(key, bucket)| SavedKey(key.clone(), bucket.clone())));
            }
            SavedLimiter { route, name, keys }
        })
    }

    pub fn restore(&self, SavedLimiter { route, name, keys }: SavedLimiter, now: Moment) {
        let limiter = self.open(&route, &name, now);
        for SavedKey(key, bucket) in keys {
            limiter.shard(&key).buckets.insert(key, bucket);
        }
    }

    pub fn open(&self, route: &str, name: &str, now: Moment) -> Arc<LimiterBuckets> {
        let mut limiters = self.0.lock();
        let key = (route.into(), name.into());
        if !limiters.contains_key(&key) {
            // Limiters that no script holds after a reload are removed once their buckets are full.
            limiters.retain(|_, buckets| Arc::strong_count(buckets) > 1 || !buckets.is_idle(now));
        }
        let escaped = |part: &str| part.replace('%', "%25").replace(':', "%3A");
        let name = format!("{}:{}", escaped(route), escaped(name));
        limiters
            .entry(key)
            .or_insert_with(|| LimiterBuckets { name, ..LimiterBuckets::default() }.into())
            .clone()
    }

    /// Takes from each shard in turn, so that a crowded limiter does not hold up the others.
    pub fn take_usage(&self, most: usize) -> Vec<LimiterUsage> {
        let limiters: Vec<_> = self.0.lock().values().cloned().collect();
        let mut turns = Vec::new();
        for limiter in &limiters {
            // Workers keep adding usage, so each shard is asked only for as much as it has now.
            let counted = limiter.shards.iter().map(|it| (limiter, it, it.lock().unsent.len()));
            turns.extend(counted.filter(|&(.., left)| left > 0));
        }
        fastrand::shuffle(&mut turns);
        let (mut turns, mut usage) = (VecDeque::from(turns), Vec::new());
        while usage.len() < most
            && let Some((limiter, shard, left)) = turns.pop_front()
        {
            if let Some((key, UnsentUsage { rate, cost, since })) = shard.lock().unsent.pop_front()
            {
                usage.push(LimiterUsage { limiter: limiter.clone(), key, rate, cost, since });
            }
            turns.extend((left > 1).then(|| (limiter, shard, left - 1)));
        }
        usage
    }
}

impl Default for LimiterBuckets {
    fn default() -> Self {
        let shards = std::array::from_fn(|_| Mutex::default());
        Self { name: String::new(), shards, hasher: RandomState::new() }
    }
}

impl LimiterBuckets {
    pub fn take(&self, key: &[u8], tokens: u64, settings: LimiterSettings, now: Moment) -> bool {
        let mut shard = self.shard(key);
        let is_taken = shard.take(key, tokens, settings, now);
        if settings.is_shared {
            shard.usage(key, if is_taken { tokens } else { 0 }, settings, now);
        }
        is_taken
    }

    /// Whether [`take`](Self::take) would succeed now.
    pub fn has(&self, key: &[u8], tokens: u64, settings: LimiterSettings, now: Moment) -> bool {
        let mut shard = self.shard(key);
        let new = KeyBucket { bucket: Bucket::default(), settings };
        let copy = shard.buckets.get(key).cloned().or_else(|| shard.make_room(now).then_some(new));
        copy.is_some_and(|mut copy| copy.take(tokens, settings, now))
    }

    fn shard(&self, key: &[u8]) -> MutexGuard<'_, Shard> {
        self.shards[self.hasher.hash_one(key) as usize % SHARDS].lock()
    }

    fn is_idle(&self, now: Moment) -> bool {
        let is_full = |key_bucket: &KeyBucket| key_bucket.bucket.is_full(now);
        self.shards.iter().all(|shard| shard.lock().buckets.values().all(is_full))
    }
}

impl SharedLimiter for LimiterBuckets {
    fn name(&self) -> &str {
        &self.name
    }

    fn set_full_at(&self, key: &[u8], full_at: Moment) {
        let shard = self.shard(key);
        let unsent = shard.unsent.get(key).map_or(Duration::ZERO, |usage| usage.cost);
        if let Some(key_bucket) = shard.buckets.get(key) {
            key_bucket.bucket.drain_until(full_at + unsent);
        }
    }
}

impl Shard {
    /// Refuses a new key if the shard is full. Evicting another key would give that one a new
    /// burst.
    fn take(&mut self, key: &[u8], tokens: u64, settings: LimiterSettings, now: Moment) -> bool {
        if let Some(key_bucket) = self.buckets.get_mut(key) {
            return key_bucket.take(tokens, settings, now);
        }
        if !self.make_room(now) {
            return false;
        }
        let new = KeyBucket { bucket: Bucket::default(), settings };
        self.buckets.entry(key.into()).or_insert(new).take(tokens, settings, now)
    }

    fn usage(&mut self, key: &[u8], tokens: u64, settings: LimiterSettings, now: Moment) {
        let (rate, cost) = (settings.rate, settings.rate().time_for(tokens));
        if let Some(usage) = self.unsent.get_mut(key).filter(|usage| usage.rate == rate) {
            usage.cost = usage.cost.saturating_add(cost);
        } else if self.unsent.len() < KEYS_PER_SHARD {
            self.unsent.insert(key.into(), UnsentUsage { rate, cost, since: now });
        }
    }

    /// Sweeps each time the keys have doubled, so that a new key pays for two visits at most.
    fn make_room(&mut self, now: Moment) -> bool {
        let size = self.buckets.len();
        if size >= FIRST_SWEEP.max(2 * self.kept_by_sweep)
            || (size >= KEYS_PER_SHARD && now - self.swept >= SWEEP_PAUSE)
        {
            self.buckets.retain(|_, key_bucket| !key_bucket.bucket.is_full(now));
            self.buckets.shrink_to(2 * self.buckets.len());
            (self.kept_by_sweep, self.swept) = (self.buckets.len(), now);
        }
        self.buckets.len() < KEYS_PER_SHARD
    }
}

impl KeyBucket {
    fn take(&mut self, tokens: u64, settings: LimiterSettings, now: Moment) -> bool {
        if self.settings != settings {
            self.convert(settings, now);
        }
        self.bucket.take(tokens, settings.rate(), now)
    }

    /// Converts the bucket to new settings. A bucket stores its debt as time, not tokens. Without
    /// this, tokens taken at one a minute would block the key for minutes after a reload to a
    /// hundred a second.
    fn convert(&mut self, settings: LimiterSettings, now: Moment) {
        let old = std::mem::replace(self, Self { bucket: Bucket::default(), settings });
        let halves = (0..u64::BITS).rev().map(|bit| 1 << bit);
        let left: u64 =
            halves.filter(|&part| old.bucket.take(part, old.settings.rate(), now)).sum();
        let spent = (old.settings.burst as u64).saturating_sub(left);
        self.bucket.take(spent.min(settings.burst as u64), settings.rate(), now);
    }
}

impl LimiterSettings {
    fn rate(self) -> Rate {
        Rate::new(self.rate, self.burst)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE_A_SECOND: LimiterSettings =
        LimiterSettings { rate: 1.0, burst: 1.0, is_shared: false };

    fn keys(buckets: &LimiterBuckets) -> usize {
        buckets.shards.iter().map(|shard| shard.lock().buckets.len()).sum()
    }

    #[test]
    fn a_full_limiter_refuses_new_keys_until_old_ones_rest() {
        let buckets = LimiterBuckets::default();
        let take = |key: u32, now| buckets.take(&key.to_be_bytes(), 1, ONE_A_SECOND, now);
        assert_eq!((0..300_000).filter(|&key| take(key, Moment::START)).count(), 262_144);
        assert_eq!(keys(&buckets), 262_144);
        assert!(!take(0, Moment::START), "a spent key was forgotten");
        assert!(take(300_000, Moment::START + SWEEP_PAUSE));
    }

    #[test]
    fn a_shared_limiter_tells_what_was_taken_and_repays_the_fleets_debt() {
        let (limiters, at) = (Limiters::default(), |s| Moment::START + Duration::from_secs(s));
        let (buckets, settings) =
            (limiters.open("r:1", "a", at(0)), LimiterSettings { is_shared: true, ..ONE_A_SECOND });
        assert!(buckets.take(b"unshared", 1, ONE_A_SECOND, at(0)));
        assert_eq!([0, 0, 1].map(|s| buckets.take(b"k", 1, settings, at(s))), [true, false, true]);
        let [LimiterUsage { limiter, key, cost, since, .. }] = &limiters.take_usage(9)[..] else {
            panic!()
        };
        assert_eq!(
            (limiter.name(), &**key, cost.as_secs(), *since),
            ("r%3A1:a", &b"k"[..], 2, at(0))
        );

        assert!(buckets.take(b"k", 1, settings, at(2)));
        limiter.set_full_at(key, at(6));
        assert_eq!([6, 7].map(|s| buckets.take(b"k", 1, settings, at(s))), [false, true]);

        (0..999_u32).for_each(|key| assert!(buckets.take(&key.to_be_bytes(), 1, settings, at(7))));
        assert_eq!([600; 3].map(|most| limiters.take_usage(most).len()), [600, 400, 0]);
    }

    #[test]
    fn rested_keys_do_not_pile_up() {
        let buckets = LimiterBuckets::default();
        for key in 0..50_000_u64 {
            let now = Moment::START + Duration::from_secs(key);
            assert!(buckets.take(&key.to_be_bytes(), 1, ONE_A_SECOND, now));
        }
        assert!(keys(&buckets) <= SHARDS * FIRST_SWEEP);
    }

    #[test]
    fn a_limiter_that_no_script_holds_is_kept_until_it_has_rested() {
        let limiters = Limiters::default();
        assert!(limiters.open("r", "a", Moment::START).take(b"", 1, ONE_A_SECOND, Moment::START));
        let _held = limiters.open("r", "b", Moment::START);
        assert_eq!(limiters.0.lock().len(), 2);
        limiters.open("r", "c", Moment::START + Duration::from_secs(1));
        assert!(!limiters.0.lock().keys().any(|(_, name)| name == "a"));
        assert_eq!(limiters.0.lock().len(), 2);
    }
}
