//! Limits the rate of log lines that peers can cause.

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

    /// Allows three lines at once, and then one every ten seconds. Use one for each kind of
    /// warning.
    pub fn for_warnings() -> Self {
        Self::new(Rate::new(0.1, 3.0))
    }

    /// Allows a whole burst of lines again.
    pub fn reset(&self) {
        self.bucket.refill();
    }

    /// Returns `Some` if a line may be logged now. Inside is the number of lines suppressed since
    /// the last one, if any, for the line's `suppressed` field.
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
