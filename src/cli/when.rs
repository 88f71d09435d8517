//! Parses times on the command line, in the user's time zone.

use std::ops::Range;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;

use crate::config::parse_duration;
use crate::inspect::timestamp;

const HELP: &str = "write `21:14`, `21:14:05`, `2026-12-25 21:14`, `2026-12-25T21:14:05+01:00`, \
    or `10m` for ten minutes ago";

/// A time span whose length is its precision: `21:14` means that whole minute.
#[derive(Clone, Debug)]
pub struct TimeSpec {
    start: Start,
    length: Duration,
    zone: TimeZone,
}

#[derive(Clone, Copy, Debug)]
enum Start {
    Daily(Time),
    /// Since the Unix epoch.
    Once(Duration),
}

impl TimeSpec {
    /// Returns the span in Unix time. A time of day means its last occurrence to begin by `latest`.
    pub fn span(&self, latest: Duration) -> Range<Duration> {
        let start = match self.start {
            Start::Once(start) => start,
            Start::Daily(time) => {
                let today = self.zone.to_datetime(timestamp(latest)).date();
                let days = std::iter::successors(Some(today), |day| day.yesterday().ok());
                let starts = days
                    .take(3)
                    .filter_map(|day| self.zone.to_timestamp(day.to_datetime(time)).ok());
                starts.map(unix).find(|&start| start <= latest).unwrap_or_default()
            }
        };
        start..start + self.length
    }

    fn parse(text: &str, zone: TimeZone, now: Duration) -> Option<Self> {
        let text = text.trim();
        let Some((before, after)) = text.split_once(':') else {
            let start = Start::Once(now.saturating_sub(parse_duration(text).ok()?));
            return Some(Self { start, length: Duration::from_secs(1), zone });
        };
        let clock = after.split(['+', '-', 'Z', 'z']).next()?;
        let length = match clock.split_once(['.', ',']) {
            Some((_, digits)) => Duration::from_secs(1) / 10_u32.pow(digits.len().min(9) as u32),
            None => Duration::from_secs(if clock.contains(':') { 1 } else { 60 }),
        };
        let start = match (before.len(), clock == after) {
            (..=2, true) => Start::Daily(format!("{before:0>2}:{after}").parse().ok()?),
            (_, true) => Start::Once(unix(zone.to_timestamp(text.parse::<DateTime>().ok()?).ok()?)),
            (_, false) => Start::Once(unix(text.parse().ok()?)),
        };
        Some(Self { start, length, zone })
    }
}

impl FromStr for TimeSpec {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self::parse(text, TimeZone::system(), now).ok_or(HELP)
    }
}

/// Whether `time` is between the start of `since` and the end of `until`. Times of day match on
/// every day, and their range may cross midnight.
pub fn is_between(time: Duration, since: Option<&TimeSpec>, until: Option<&TimeSpec>) -> bool {
    // How far `time` is past the start.
    let past = |when: &TimeSpec| match when.start {
        Start::Daily(start) => when.zone.to_datetime(timestamp(time)).time().duration_since(start),
        Start::Once(start) => timestamp(time).duration_since(timestamp(start)),
    };
    let has_begun = since.is_none_or(|since| !past(since).is_negative());
    let goes_on =
        until.is_none_or(|it| past(it).is_negative() || past(it).unsigned_abs() < it.length);
    match since.zip(until) {
        Some((
            TimeSpec { start: Start::Daily(first), .. },
            TimeSpec { start: Start::Daily(last), length, .. },
        )) if first > last && first.duration_since(*last).unsigned_abs() >= *length => {
            has_begun || goes_on
        }
        _ => has_begun && goes_on,
    }
}

fn unix(time: Timestamp) -> Duration {
    time.as_duration().try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Duration {
        unix(text.parse().unwrap())
    }

    fn in_berlin(text: &str) -> Option<TimeSpec> {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        TimeSpec::parse(text, zone, at("2026-12-25T12:00Z"))
    }

    #[test]
    fn a_time_is_local_and_lasts_as_long_as_its_last_digit() {
        for (text, start, millis) in [
            ("21:14", "2026-12-24T20:14Z", 60_000),
            ("13:00", "2026-12-25T12:00Z", 60_000),
            ("9:14:05", "2026-12-25T08:14:05Z", 1_000),
            ("2026-07-01 21:14", "2026-07-01T19:14Z", 60_000),
            ("2026-12-25T21:14:05.25", "2026-12-25T20:14:05.25Z", 10),
            ("2026-12-25T21:14-05:00", "2026-12-26T02:14Z", 60_000),
            ("2026-12-25T21:14:05Z", "2026-12-25T21:14:05Z", 1_000),
            ("10m", "2026-12-25T11:50Z", 1_000),
        ] {
            let span = in_berlin(text).unwrap().span(at("2026-12-25T12:00Z"));
            assert_eq!(span, at(start)..at(start) + Duration::from_millis(millis), "{text}");
        }
        for text in ["", "21", "25:00", "21:14Z", "2026-02-30 10:00", "noon", "é:é"] {
            assert!(in_berlin(text).is_none(), "{text}");
        }
    }

    #[test]
    fn times_of_day_hold_on_every_day_and_across_midnight() {
        for (since, until, time, holds) in [
            ("21:14", "21:14", "2020-01-01T20:14:59.9Z", true),
            ("21:14", "21:14", "2020-07-01T19:14Z", true),
            ("21:14", "21:14", "2020-01-01T20:15Z", false),
            ("21:14:30", "21:14", "2020-01-01T20:14:10Z", false),
            ("23:50", "0:10", "2020-01-01T23:05Z", true),
            ("23:50", "0:10", "2020-01-01T12:00Z", false),
            ("2020-01-02 00:00", "", "2020-01-01T22:59Z", false),
            ("", "2020-01-02 00:00", "2020-01-01T23:00:30Z", true),
        ] {
            let found = is_between(at(time), in_berlin(since).as_ref(), in_berlin(until).as_ref());
            assert_eq!(found, holds, "{time} from {since} to {until}");
        }
    }
}
