//! The one place where real time becomes a [`Moment`].

use std::sync::LazyLock;
use std::time::{Duration, Instant, UNIX_EPOCH};

use rustix::time::{ClockId, clock_gettime};

use crate::model::{Moment, WallClock};

/// When the system's monotonic clock began. All processes of a host then count alike, so a moment
/// keeps its meaning in an upgrade.
static START: LazyLock<Instant> = LazyLock::new(|| {
    let running = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
    Instant::now() - running
});

pub fn now() -> Moment {
    Moment::START + START.elapsed()
}

pub fn set_calendar(calendar: &WallClock) {
    calendar.set(now(), UNIX_EPOCH.elapsed().unwrap_or_default());
}

pub fn instant(moment: Moment) -> tokio::time::Instant {
    (*START + (moment - Moment::START)).into()
}

/// Waits for `work`, and returns `None` if `expired` completes first.
pub async fn until<T>(expired: impl Future, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        outcome = work => Some(outcome),
        _ = expired => None,
    }
}

/// Waits for `work`, but no longer than a limit that may be off.
pub async fn within<T>(limit: Option<Duration>, work: impl Future<Output = T>) -> Option<T> {
    tokio::time::timeout(limit.unwrap_or(Duration::MAX), work).await.ok()
}
