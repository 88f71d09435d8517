//! The series of one certificate that the proxy obtains by itself.

use prometheus::{IntCounter, IntGauge};

use super::Metrics;

pub struct AcmeMetrics {
    pub domains: String,
    /// The failures and the successes.
    orders: [IntCounter; 2],
    failing: IntGauge,
}

impl Metrics {
    pub fn acme(&self, domains: &str) -> AcmeMetrics {
        let scope = self.scope.with("domains", domains);
        let orders = ["failure", "success"].map(|result| {
            scope.with("result", result).counter("acme_orders_total", "Orders of a certificate.")
        });
        let failing = scope.gauge("acme_last_order_failed", "1 until an order succeeds again.");
        AcmeMetrics { domains: domains.into(), orders, failing }
    }
}

impl AcmeMetrics {
    pub fn count_order(&self, succeeded: bool) {
        self.orders[usize::from(succeeded)].inc();
        self.set_failing(!succeeded);
    }

    pub fn set_failing(&self, is_failing: bool) {
        self.failing.set(is_failing.into());
    }
}

/// A certificate that the config no longer has must not keep an alert firing.
impl Drop for AcmeMetrics {
    fn drop(&mut self) {
        self.set_failing(false);
    }
}
