//! The series of one script on one route.

use parking_lot::Mutex;
use prometheus::{Histogram, IntCounter};

use crate::model::{Moment, Rate, Throttle};

/// Shared by all workers, as are the rate limits on the script's log lines.
#[derive(Debug)]
pub struct ScriptMetrics {
    pub errors: IntCounter,
    /// Seconds spent in a sample of calls.
    pub duration: Histogram,
    pub error_lines: Throttle,
    /// Rate-limits the lines that the script logs itself.
    pub log_lines: Throttle,
    last_error: Mutex<Option<ScriptError>>,
}

#[derive(Clone, Debug)]
pub struct ScriptError {
    pub at: Moment,
    pub session: Option<u64>,
    pub message: String,
}

impl ScriptMetrics {
    pub(super) fn new(errors: IntCounter, duration: Histogram) -> Self {
        let log_lines = Self::log_throttle();
        let (error_lines, last_error) = (Throttle::for_warnings(), Mutex::default());
        Self { errors, duration, error_lines, log_lines, last_error }
    }

    /// Never blocks a worker: of two simultaneous errors, either may be kept as the last.
    pub fn failed(&self, error: ScriptError) {
        self.errors.inc();
        if let Some(mut last) = self.last_error.try_lock() {
            *last = Some(error);
        }
    }

    pub fn last_error(&self) -> Option<ScriptError> {
        self.last_error.lock().clone()
    }

    pub fn log_throttle() -> Throttle {
        Throttle::new(Rate::new(20.0, 100.0))
    }
}
