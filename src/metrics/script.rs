//! The series of one script on one route.

use parking_lot::Mutex;
use prometheus::{Histogram, IntCounter};

use super::Scope;
use crate::model::{Moment, Rate, Throttle};

const DURATION_BUCKETS: [f64; 11] =
    [5e-7, 1e-6, 2.5e-6, 5e-6, 1e-5, 2.5e-5, 1e-4, 2.5e-4, 1e-3, 2.5e-3, 1e-2];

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
    pub(super) fn new(scope: &Scope) -> Self {
        let help = "Time in a sample of script calls.";
        Self {
            errors: scope.counter("script_errors_total", "Script calls that failed."),
            duration: scope.histogram("script_duration_seconds", help, &DURATION_BUCKETS),
            error_lines: Throttle::for_warnings(),
            log_lines: Self::log_throttle(),
            last_error: Mutex::default(),
        }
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
