//! A token bucket in one atomic word, which workers share without a lock.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Moment;

/// How fast a [`Bucket`] refills, and how much it holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    nanos_per_token: f64,
    nanos_to_fill: u64,
}

impl Rate {
    #[inline]
    pub const fn new(per_second: f64, burst: f64) -> Self {
        let nanos_per_token = 1e9 / per_second;
        Self { nanos_per_token, nanos_to_fill: (nanos_per_token * burst) as u64 }
    }

    /// A rate whose burst is one second's worth.
    #[inline]
    pub const fn per_second(tokens: u64) -> Self {
        Self::new(tokens as f64, tokens as f64)
    }

    /// Multiplies the rate and the burst. One bucket may be charged at both rates.
    #[inline]
    pub fn times(self, factor: u32) -> Self {
        Self { nanos_per_token: self.nanos_per_token / f64::from(factor), ..self }
    }

    /// How long it takes to refill `tokens`.
    #[inline]
    pub fn time_for(self, tokens: u64) -> Duration {
        Duration::from_nanos(self.nanos_for(tokens))
    }

    fn nanos_for(self, tokens: u64) -> u64 {
        (self.nanos_per_token * tokens as f64) as u64
    }
}

/// A token bucket that stores only the time at which it will be full again (the generic cell rate
/// algorithm). It starts full.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Bucket {
    full_at: AtomicU64,
}

impl Clone for Bucket {
    fn clone(&self) -> Self {
        Self { full_at: self.full_at.load(Relaxed).into() }
    }
}

impl Bucket {
    /// Takes `tokens`, or returns false if the bucket has fewer.
    #[inline]
    pub fn take(&self, tokens: u64, rate: Rate, now: Moment) -> bool {
        self.charge(tokens, rate, now, false)
    }

    /// As [`take`](Self::take), but a full bucket goes into debt for more tokens than it can hold.
    /// So a packet that is larger than a second's allowance is slowed, and not blocked forever.
    #[inline]
    pub fn take_or_borrow(&self, tokens: u64, rate: Rate, now: Moment) -> bool {
        self.charge(tokens, rate, now, true)
    }

    pub fn refill(&self) {
        self.full_at.store(0, Relaxed);
    }

    /// Removes tokens so that the bucket is not full before `full_at`. This may put it in debt.
    #[inline]
    pub fn drain_until(&self, full_at: Moment) {
        self.full_at.fetch_max(full_at.nanos(), Relaxed);
    }

    #[inline]
    pub fn full_at(&self) -> Moment {
        Moment::START + Duration::from_nanos(self.full_at.load(Relaxed))
    }

    /// A full bucket is as good as a new one, so it can be forgotten.
    #[inline]
    pub fn is_full(&self, now: Moment) -> bool {
        self.full_at.load(Relaxed) <= now.nanos()
    }

    #[inline]
    fn charge(&self, tokens: u64, rate: Rate, now: Moment, may_borrow: bool) -> bool {
        let (cost, now) = (rate.nanos_for(tokens), now.nanos());
        let charged = |full_at: u64| {
            let fits = full_at.saturating_sub(now).saturating_add(cost) <= rate.nanos_to_fill;
            (fits || may_borrow && full_at <= now).then(|| full_at.max(now).saturating_add(cost))
        };
        self.full_at.fetch_update(Relaxed, Relaxed, charged).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: u64) -> Moment {
        Moment::START + Duration::from_millis(millis)
    }

    fn admitted(bucket: &Bucket, rate: Rate, now: Moment) -> usize {
        (0..100_000).take_while(|_| bucket.take(1, rate, now)).count()
    }

    #[test]
    fn gives_its_burst_and_then_its_rate() {
        let (bucket, rate) = (Bucket::default(), Rate::new(10.0, 20.0));
        assert_eq!(admitted(&bucket, rate, at(0)), 20);
        assert_eq!(admitted(&bucket, rate, at(99)), 0);
        assert_eq!(admitted(&bucket, rate, at(500)), 5);
        assert!(!bucket.is_full(at(2_499)));
        assert!(bucket.is_full(at(2_500)));
        assert_eq!(admitted(&bucket, rate, at(60_000)), 20);
    }

    #[test]
    fn the_burst_is_exact_for_rates_that_do_not_divide_a_second() {
        for per_second in [1, 3, 7, 60, 999, 10_000] {
            let rate = Rate::per_second(per_second);
            assert_eq!(admitted(&Bucket::default(), rate, at(5)), per_second as usize);
        }
    }

    #[test]
    fn only_a_full_bucket_borrows() {
        let (bucket, rate) = (Bucket::default(), Rate::per_second(1_000));
        assert!(!bucket.take(3_000, rate, at(0)));
        assert!(bucket.take_or_borrow(3_000, rate, at(0)));
        assert!(!bucket.take_or_borrow(1, rate, at(2_000)));
        assert!(!bucket.take_or_borrow(3_000, rate, at(2_999)));
        assert!(bucket.take_or_borrow(3_000, rate, at(3_000)));
    }
}
