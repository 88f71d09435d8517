//! Keeps what peers can cause to be logged at a bounded rate.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Bucket, Moment, Rate};

#[derive(Debug)]
pub struct Throttle {
    rate: Rate,
    bucket: Bucket,
    suppressed: AtomicU64,
}

impl Throttle {
    pub fn new(rate: Rate) -> Self {
        Self { rate, bucket: Bucket::default(), suppressed: AtomicU64::new(0) }
    }

    /// For one kind of trouble: three lines at once, then one every ten seconds.
    pub fn for_warnings() -> Self {
        Self::new(Rate::new(0.1, 3.0))
    }

    /// Whether a line may be written now. If so, says how many were held back before it, if any,
    /// ready to be the line's `suppressed` field.
    pub fn admit(&self, now: Moment) -> Option<Option<u64>> {
        if !self.bucket.take(1, self.rate, now) {
            self.suppressed.fetch_add(1, Relaxed);
            return None;
        }
        Some(Some(self.suppressed.swap(0, Relaxed)).filter(|&lines| lines > 0))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_next_line_counts_those_held_back() {
        let throttle = Throttle::for_warnings();
        let written = (0..1_000).filter_map(|_| throttle.admit(Moment::START)).collect::<Vec<_>>();
        assert_eq!(written, [None, None, None]);
        assert_eq!(throttle.admit(Moment::START + Duration::from_secs(10)), Some(Some(997)));
    }
}
