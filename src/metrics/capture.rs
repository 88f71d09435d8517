//! Counts and logs what happens to one route's capture.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use prometheus::IntCounter;
use tracing::warn;

use super::RouteMetrics;
use crate::model::{Moment, Throttle};

pub struct CaptureMetrics {
    pub route: Arc<str>,
    pub written: IntCounter,
    slow_disk: IntCounter,
    write_error: IntCounter,
    backlog_log: Throttle,
    /// Used only by the writer thread, with times measured from `since`.
    disk_log: Throttle,
    since: Instant,
}

impl CaptureMetrics {
    pub fn new(RouteMetrics { name, scope, .. }: &RouteMetrics) -> Self {
        let help = "Packets that the disk did not take.";
        let lost =
            |reason| scope.with("reason", reason).counter("capture_lost_packets_total", help);
        Self {
            written: scope.counter("capture_packets_total", "Packets written to captures."),
            slow_disk: lost("slow_disk"),
            write_error: lost("write_error"),
            route: name.clone(),
            backlog_log: Throttle::for_warnings(),
            disk_log: Throttle::for_warnings(),
            since: Instant::now(),
        }
    }

    pub fn fell_behind(&self, now: Moment) {
        self.slow_disk.inc();
        if let Some(suppressed) = self.backlog_log.admit(now) {
            let route = &*self.route;
            warn!(route, suppressed, "left a packet out of the capture: the disk is too slow");
        }
    }

    pub fn write_failed(&self, packets: u64, folder: &Path, error: &io::Error) {
        self.write_error.inc_by(packets);
        if let Some(suppressed) = self.admit_disk_line() {
            let (route, folder) = (&*self.route, folder.display());
            warn!(route, %folder, packets, suppressed, "cannot write the capture: {error}");
        }
    }

    pub fn delete_failed(&self, path: &Path, error: &io::Error) {
        if let Some(suppressed) = self.admit_disk_line() {
            let (route, path) = (&*self.route, path.display());
            warn!(route, %path, suppressed, "cannot delete old captures: {error}");
        }
    }

    fn admit_disk_line(&self) -> Option<Option<u64>> {
        self.disk_log.admit(Moment::START + self.since.elapsed())
    }
}
