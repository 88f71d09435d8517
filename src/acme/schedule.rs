//! When to order a certificate. Times are in seconds, and dates in Unix time.
//!
//! Let's Encrypt allows five failed validations of a name in an hour, and gives one back every 12
//! minutes. The waits here stay within that, however often the proxy is restarted.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::order::OrderError;
use crate::config::{parse_identity, validity};

/// Each doubles with every failure in a row.
const FIRST_WAIT_IF_REFUSED: i64 = 2 * 60;
const FIRST_WAIT_IF_UNREACHABLE: i64 = 5;
const LONGEST_WAIT: i64 = 6 * 3600;
/// An operator who has mended the cause restarts the proxy, and should not then wait for hours.
const LONGEST_WAIT_AFTER_RESTART: i64 = 12 * 60;
/// The longest of the CA's limits is over a week.
const LONGEST_RETRY_AFTER: i64 = 7 * 86_400;

/// The orders that have failed since the last success. It is kept in a file.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Attempts {
    pub failures: u32,
    pub not_before: i64,
    not_before_restart: i64,
}

/// When a third of the certificate's life is left, or `None` if `pem` has no usable certificate.
pub fn renewal_time(pem: &[u8]) -> Option<i64> {
    let valid = validity(&*parse_identity(pem).ok()?)?;
    Some(valid.end - (valid.end - valid.start) / 3)
}

impl Attempts {
    pub fn after_restart(file: &Path) -> Self {
        let stored = std::fs::read(file).ok().and_then(|json| serde_json::from_slice(&json).ok());
        stored.map(Self::restarted).unwrap_or_default()
    }

    pub fn after(self, failure: &OrderError, now: i64) -> Self {
        let first =
            if failure.has_reached_ca { FIRST_WAIT_IF_REFUSED } else { FIRST_WAIT_IF_UNREACHABLE };
        let wait = (first << self.failures.min(16)).min(LONGEST_WAIT);
        let asked = failure.retry_after.clamp(0, LONGEST_RETRY_AFTER);
        Self {
            failures: self.failures.saturating_add(1),
            not_before: now + wait.max(asked),
            not_before_restart: now + wait.min(LONGEST_WAIT_AFTER_RESTART).max(asked),
        }
    }

    pub fn save(&self, file: &Path) -> io::Result<()> {
        super::save(file, &serde_json::to_vec(self)?)
    }

    fn restarted(self) -> Self {
        Self { not_before: self.not_before_restart, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(retry_after: i64) -> OrderError {
        OrderError { why: String::new(), has_reached_ca: true, retry_after }
    }

    #[test]
    fn failed_orders_stay_within_five_an_hour_even_if_the_proxy_keeps_restarting() {
        for restarts in [false, true] {
            // Five tokens, of which one comes back every 12 minutes.
            let (mut attempts, mut full_at) = (Attempts::default(), 0);
            for _ in 0..200 {
                let now = attempts.not_before;
                full_at = full_at.max(now) + 12 * 60;
                assert!(full_at - now <= 3600, "{attempts:?}");
                attempts = attempts.after(&refusal(0), now);
                attempts = if restarts { attempts.restarted() } else { attempts };
                assert!(attempts.not_before - now <= LONGEST_WAIT);
            }
        }
    }

    #[test]
    fn the_cas_retry_after_outlasts_a_restart() {
        let attempts = Attempts::default().after(&refusal(90_000), 1_000);
        assert_eq!([attempts.not_before, attempts.restarted().not_before], [91_000; 2]);
    }
}
