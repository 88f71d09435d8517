//! Metrics for saving the store. A proxy whose store is only in memory does not export them.

use prometheus::{Histogram, HistogramOpts, IntCounter, IntGauge};

use super::{Metrics, register};

#[derive(Clone)]
pub struct StoreMetrics {
    pub up: IntGauge,
    pub errors: IntCounter,
    pub pending: IntGauge,
    pub sync: Histogram,
}

impl Default for StoreMetrics {
    fn default() -> Self {
        let up = IntGauge::new("tollbridge_store_up", "1 while changes reach the disk or Redis.");
        let errors = IntCounter::new(
            "tollbridge_store_errors_total",
            "Failed attempts to save or sync, changes that could not wait, and values skipped.",
        );
        let pending = IntGauge::new(
            "tollbridge_store_pending_changes",
            "Changes that the disk or Redis has yet to get.",
        );
        let sync = HistogramOpts::new(
            "tollbridge_store_sync_duration_seconds",
            "Time in a save to the disk, or in a round with Redis.",
        )
        .buckets(vec![5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.0]);
        let valid = "our names are valid";
        Self {
            up: up.expect(valid),
            errors: errors.expect(valid),
            pending: pending.expect(valid),
            sync: Histogram::with_opts(sync).expect(valid),
        }
    }
}

impl Metrics {
    /// Registers the store's series. Call it only once.
    pub fn export_store(&self, store: &StoreMetrics) {
        let StoreMetrics { up, errors, pending, sync } = store.clone();
        register(&self.registry, Ok(up));
        register(&self.registry, Ok(errors));
        register(&self.registry, Ok(pending));
        register(&self.registry, Ok(sync));
    }
}
