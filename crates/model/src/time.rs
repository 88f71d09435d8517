//! Time as a plain number, so that it fits in an atomic and tests can control it.

use std::ops::{Add, Sub};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A point on a monotonic clock, in nanoseconds since that clock began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment(u64);

impl Moment {
    pub const START: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);

    #[inline]
    pub fn nanos(self) -> u64 {
        self.0
    }

    /// The first multiple of `step` that is not before this moment.
    #[inline]
    pub fn round_up(self, step: Duration) -> Self {
        self.0.checked_next_multiple_of(step.as_nanos() as u64).map_or(Self::NEVER, Self)
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    #[inline]
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

impl Sub for Moment {
    type Output = Duration;

    /// Zero if `earlier` is in fact later.
    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// Converts a [`Moment`] to Unix time, for deadlines that must mean the same after a restart or on
/// another host, such as those of bans and tickets. It starts in 1970 until it is set.
#[derive(Debug, Default)]
pub struct WallClock {
    start: AtomicU64,
}

impl WallClock {
    /// The system clock can jump, so the owner calls this periodically.
    #[inline]
    pub fn set(&self, now: Moment, since_epoch: Duration) {
        self.start.store((Moment::START + since_epoch).0.saturating_sub(now.0), Relaxed);
    }

    /// The time since the Unix epoch.
    #[inline]
    pub fn unix(&self, moment: Moment) -> Duration {
        Duration::from_nanos(self.start.load(Relaxed).saturating_add(moment.0))
    }
}
