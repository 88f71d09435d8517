//! The rendezvous server's metrics. A proxy without one does not export them.

use prometheus::{IntCounter, IntCounterVec, IntGauge, Opts};

use super::{Metrics, register};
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
    pub refused: IntCounterVec,
    pub stun_answers: IntCounter,
}

impl Metrics {
    /// Registers the series at first use.
    pub fn rendezvous(&self) -> RendezvousMetrics {
        self.rendezvous.get_or_init(|| self.register_rendezvous()).clone()
    }

    fn register_rendezvous(&self) -> RendezvousMetrics {
        let options = |name, help| Opts::new(name, help).namespace("tollbridge_rendezvous");
        let gauge = |name, help| register(&self.registry, IntGauge::with_opts(options(name, help)));
        let counter =
            |name, help| register(&self.registry, IntCounter::with_opts(options(name, help)));
        let family = |name, help, label| {
            register(&self.registry, IntCounterVec::new(options(name, help), &[label]))
        };
        let punches = family("punches_total", "Joins, by the path that they found.", "result");
        let bytes = family("relayed_bytes_total", "Bytes relayed for joins.", "from");
        RendezvousMetrics {
            hosts: gauge("hosts_active", "Hosts that are registered."),
            joins: gauge("joins_active", "Joins that are connected, direct or not."),
            direct: punches.with_label_values(&["direct"]),
            relayed: punches.with_label_values(&["relayed"]),
            relayed_bytes: Direction::BOTH.map(|from| bytes.with_label_values(&[from.sender()])),
            dropped: counter("dropped_packets_total", "Packets of joins that were over the limit."),
            refused: family("refused_total", "Hosts and joins turned away.", "reason"),
            stun_answers: counter("stun_answers_total", "STUN requests answered."),
        }
    }
}
