//! Formats Unix times as dates.

use std::fmt;
use std::time::Duration;

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

/// Converts Unix times to the user's time zone.
pub struct LocalTime {
    zone: TimeZone,
    /// Caches the last second converted, because consecutive packets usually share it.
    latest: Option<(u64, DateTime)>,
}

/// Saturates at `Timestamp::MAX`.
pub fn timestamp(unix: Duration) -> Timestamp {
    let signed = SignedDuration::try_from(unix).ok();
    signed.and_then(|it| Timestamp::from_duration(it).ok()).unwrap_or(Timestamp::MAX)
}

impl Default for LocalTime {
    fn default() -> Self {
        Self { zone: TimeZone::system(), latest: None }
    }
}

impl LocalTime {
    /// Returns the local time to the second, and the date if it has changed since the last call.
    pub fn convert(&mut self, time: Duration) -> (DateTime, Option<Date>) {
        if let Some((_, known)) = self.latest.filter(|(second, _)| *second == time.as_secs()) {
            return (known, None);
        }
        let now = self.zone.to_datetime(timestamp(time));
        let before = self.latest.replace((time.as_secs(), now));
        (now, before.filter(|(_, before)| before.date() != now.date()).map(|_| now.date()))
    }

    pub fn date_and_time(&self, time: Duration) -> String {
        let local = self.zone.to_datetime(timestamp(time));
        format!("{} {:.3}", local.date(), local.time())
    }
}

/// Displays a Unix time in UTC, with nine decimals.
pub fn rfc3339(unix: Duration) -> impl fmt::Display {
    fmt::from_fn(move |f| write!(f, "{:.9}", timestamp(unix)))
}
