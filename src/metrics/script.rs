//! The series of one script on one route.

use prometheus::{Histogram, IntCounter};

use crate::model::{Rate, Throttle};

/// Shared by all workers, as are the rates at which the script's lines reach the log.
#[derive(Debug)]
pub struct ScriptMetrics {
    pub errors: IntCounter,
    /// Seconds spent in a sample of calls.
    pub duration: Histogram,
    pub error_lines: Throttle,
    /// Lines that the script writes itself.
    pub log_lines: Throttle,
}

impl ScriptMetrics {
    pub(super) fn new(errors: IntCounter, duration: Histogram) -> Self {
        let log_lines = Self::log_throttle();
        Self { errors, duration, error_lines: Throttle::for_trouble(), log_lines }
    }

    pub fn log_throttle() -> Throttle {
        Throttle::new(Rate::new(20.0, 100.0))
    }
}
