//! The rendezvous server's metrics. A proxy without one does not export them.

use prometheus::{IntCounter, IntGauge};

use super::Metrics;
use crate::model::Direction;

#[derive(Clone)]
pub struct RendezvousMetrics {
    pub hosts: IntGauge,
    pub joins: IntGauge,
    pub direct: IntCounter,
    pub relayed: IntCounter,
    /// By direction.
    pub relayed_bytes: [IntCounter; 2],
    pub dropped: IntCounter,
    pub stun_answers: IntCounter,
}

impl Metrics {
    /// Registers the series at first use.
    pub fn rendezvous(&self) -> RendezvousMetrics {
        let scope = &self.scope;
        let punches = |result| {
            let help = "Joins, by the path that they found.";
            scope.with("result", result).counter("rendezvous_punches_total", help)
        };
        RendezvousMetrics {
            hosts: scope.gauge("rendezvous_hosts_active", "Hosts that are registered."),
            joins: scope
                .gauge("rendezvous_joins_active", "Joins that are connected, direct or not."),
            direct: punches("direct"),
            relayed: punches("relayed"),
            relayed_bytes: Direction::BOTH.map(|from| {
                let scope = scope.with("from", from.sender());
                scope.counter("rendezvous_relayed_bytes_total", "Bytes relayed for joins.")
            }),
            dropped: scope.counter(
                "rendezvous_dropped_packets_total",
                "Packets of joins that were over the limit.",
            ),
            stun_answers: scope.counter("rendezvous_stun_answers_total", "STUN requests answered."),
        }
    }

    pub fn rendezvous_refusals(&self, reason: &str) -> IntCounter {
        let scope = self.scope.with("reason", reason);
        scope.counter("rendezvous_refused_total", "Hosts and joins turned away.")
    }
}
