//! Metrics for saving the store. A proxy whose store is only in memory does not export them.

use prometheus::{Histogram, IntCounter, IntGauge};

use super::{Metrics, Scope};

#[derive(Clone)]
pub struct StoreMetrics {
    pub up: IntGauge,
    pub errors: IntCounter,
    pub pending: IntGauge,
    pub sync: Histogram,
    /// The store opens before [`Metrics`] exists, so it has a scope of its own.
    scope: Scope,
}

impl Default for StoreMetrics {
    fn default() -> Self {
        let scope = Scope::default();
        Self {
            up: scope.gauge("store_up", "1 while changes reach the disk or Redis."),
            errors: scope.counter(
                "store_errors_total",
                "Failed attempts to save or sync, changes that could not wait, and values skipped.",
            ),
            pending: scope
                .gauge("store_pending_changes", "Changes that the disk or Redis has yet to get."),
            sync: scope.histogram(
                "store_sync_duration_seconds",
                "Time in a save to the disk, or in a round with Redis.",
                &[5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.0],
            ),
            scope,
        }
    }
}

impl Metrics {
    pub fn export_store(&self, store: &StoreMetrics) {
        self.scope.adopt(&store.scope);
    }
}
