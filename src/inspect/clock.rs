//! Turns a capture's timestamps into a monotonic clock.

use std::time::Duration;

use crate::model::{Moment, WallClock};

/// Frames from several interfaces or queues are saved a little out of order.
const MAX_REORDERING: Duration = Duration::from_secs(1);
/// A longer gap counts as this long, so that corrupt timestamps cannot overflow the clock.
const MAX_STEP: Duration = Duration::from_secs(366 * 86_400);

#[derive(Default)]
pub struct CaptureClock {
    pub now: Moment,
    /// The capture timestamp that corresponds to `now`.
    latest: Option<Duration>,
}

impl CaptureClock {
    /// Ignores a step back of up to `MAX_REORDERING`. A longer one means that the system clock was
    /// set, so time continues from there. Stopping the clock until the timestamps caught up would
    /// trip every rate limit.
    pub fn advance(&mut self, time: Duration, calendar: &WallClock) -> Moment {
        let latest = self.latest.unwrap_or(time);
        if time >= latest || latest - time > MAX_REORDERING {
            self.now = self.now + time.saturating_sub(latest).min(MAX_STEP);
            self.latest = Some(time);
            calendar.set(self.now, time);
        }
        self.now
    }
}
