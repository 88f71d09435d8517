//! Schedules retries of a failed reload, with exponential backoff.
//!
//! Every failure is retried, because an error does not show whether it is temporary: running out of
//! descriptors can look like a missing module, an unreadable key or a port in use.

use std::time::{Duration, Instant};

const FIRST_DELAY: Duration = Duration::from_secs(1);
const LONGEST_DELAY: Duration = Duration::from_secs(30);

pub struct Retry {
    /// Why the last attempt failed.
    pub error: String,
    delay: Duration,
    due: Instant,
}

impl Retry {
    /// `earlier` is the previous retry, if the failed attempt was itself a retry.
    pub fn after(error: String, earlier: Option<&Self>, now: Instant) -> Self {
        let delay = earlier.map_or(FIRST_DELAY, |it| LONGEST_DELAY.min(it.delay * 2));
        Self { error, delay, due: now + delay }
    }

    pub fn is_due(&self, now: Instant) -> bool {
        now >= self.due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_doubles_up_to_a_bound() {
        let after = |earlier: Option<&Retry>| Retry::after(String::new(), earlier, Instant::now());
        let retries = std::iter::successors(Some(after(None)), |it| Some(after(Some(it))));
        let delays: Vec<_> = retries.take(7).map(|it| it.delay.as_secs()).collect();
        assert_eq!(delays, [1, 2, 4, 8, 16, 30, 30]);
    }
}
