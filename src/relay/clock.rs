//! The one place where real time becomes a [`Moment`].

use std::sync::LazyLock;
use std::time::{Duration, Instant, UNIX_EPOCH};

use crate::model::{Moment, WallClock};

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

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
