//! How the sync with Redis is going. A proxy without Redis has none of these series.

use prometheus::{Histogram, HistogramOpts, IntCounter, IntGauge};

use super::{Metrics, register};

pub struct StoreMetrics {
    pub up: IntGauge,
    pub errors: IntCounter,
    pub pending: IntGauge,
    pub sync: Histogram,
}

impl Metrics {
    /// Makes the series, so it is called once.
    pub fn store(&self) -> StoreMetrics {
        let up = IntGauge::new("tollbridge_store_up", "1 while the proxy is in sync with Redis.");
        let errors = IntCounter::new(
            "tollbridge_store_errors_total",
            "Failed attempts to sync with Redis, and changes that could not wait for it.",
        );
        let pending =
            IntGauge::new("tollbridge_store_pending_changes", "Changes that Redis has yet to get.");
        let sync = HistogramOpts::new(
            "tollbridge_store_sync_duration_seconds",
            "Time in a round with Redis.",
        )
        .buckets(vec![5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.0]);
        StoreMetrics {
            up: register(&self.registry, up),
            errors: register(&self.registry, errors),
            pending: register(&self.registry, pending),
            sync: register(&self.registry, Histogram::with_opts(sync)),
        }
    }
}
