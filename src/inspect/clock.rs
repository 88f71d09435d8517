//! A capture's timestamps, as a clock that never goes back.

use std::time::Duration;

use crate::model::{Calendar, Moment};

/// Frames from several interfaces or queues are saved a little out of order.
const DISORDER: Duration = Duration::from_secs(1);
/// A longer silence passes as this much, so that wild timestamps cannot use the clock up.
const LONGEST_LEAP: Duration = Duration::from_secs(366 * 86_400);

#[derive(Default)]
pub struct Clock {
    now: Moment,
    /// The timestamp that `now` stands for.
    latest: Option<Duration>,
}

impl Clock {
    pub fn now(&self) -> Moment {
        self.now
    }

    /// Waits out mere disorder. A longer step back is taken for the date being set, and time goes on
    /// from there: a clock that stood still until it was caught up with would trip every rate limit.
    pub fn advance(&mut self, time: Duration, calendar: &Calendar) -> Moment {
        let latest = self.latest.unwrap_or(time);
        if time >= latest || latest - time > DISORDER {
            self.now = self.now + time.saturating_sub(latest).min(LONGEST_LEAP);
            self.latest = Some(time);
            calendar.set(self.now, time);
        }
        self.now
    }
}
