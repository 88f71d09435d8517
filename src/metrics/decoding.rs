//! Metrics for decoded messages and link quality.

use std::cell::RefCell;
use std::sync::Arc;

use hashlink::LinkedHashMap;
use prometheus::{Histogram, IntCounter};

use super::{RouteMetrics, Scope};
use crate::model::{Decoded, Direction, Name, plain_text};

const RTT_BUCKETS: [f64; 12] =
    [0.001, 0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1.0];

/// The quality of the link between the proxy and one side of a route's sessions.
#[derive(Clone)]
pub struct LinkMetrics {
    pub rtt: Histogram,
    pub lost: IntCounter,
    pub reordered: IntCounter,
    pub duplicates: IntCounter,
}

/// Counts a route's messages on one worker. It takes no shared lock for a name it has seen.
pub struct MessageCounter {
    route: Arc<RouteMetrics>,
    /// By direction, protocol and message.
    counters: RefCell<LinkedHashMap<(Direction, Name, Name), IntCounter>>,
}

impl LinkMetrics {
    pub(super) fn new(scope: &Scope) -> Self {
        let rtt_help = "Round trips between the proxy and each side.";
        let lost_help = "Packets lost between the proxy and each side.";
        Self {
            rtt: scope.histogram("link_rtt_seconds", rtt_help, &RTT_BUCKETS),
            lost: scope.counter("link_lost_packets_total", lost_help),
            reordered: scope.counter("link_reordered_packets_total", "Packets that came late."),
            duplicates: scope.counter("link_duplicate_packets_total", "Packets that came again."),
        }
    }
}

impl MessageCounter {
    pub fn new(route: Arc<RouteMetrics>) -> Self {
        Self { route, counters: RefCell::default() }
    }

    pub fn count(&self, from: Direction, decoded: &Decoded) {
        let mut counters = self.counters.borrow_mut();
        for message in &decoded.messages {
            let mut key = (from, decoded.protocol.clone(), message.name.clone());
            if let Some(counter) = counters.get(&key) {
                counter.inc();
                continue;
            }
            if !message.known {
                let label = plain_text(message.name.as_bytes());
                let is_admitted = self.route.message_names.admit(&label);
                key.2 = if is_admitted { label.into() } else { "other".into() };
            }
            let counter = counters.entry(key.clone()).or_insert_with(|| {
                let scope = self.route.scope.with("from", from.sender()).with("protocol", &key.1);
                scope.with("message", &key.2).counter("messages_total", "Messages decoded.")
            });
            counter.inc();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::Metrics;
    use crate::model::{Fields, Message};

    #[test]
    fn names_out_of_packets_are_plain_and_bounded_and_known_ones_never_crowded_out() {
        let metrics = Metrics::default();
        let message_counter = MessageCounter::new(metrics.route("a"));
        let made_up = (0..100).map(|n| Message::unknown(format!("\"{n}\n"), Fields::default()));
        let messages = made_up.chain([Message::new("LOGIN", Fields::default())]).collect();
        let decoded = Decoded { protocol: "p".into(), messages, ..Decoded::default() };
        (0..2).for_each(|_| message_counter.count(Direction::FromClient, &decoded));
        let text = metrics.render();
        assert_eq!(text.matches("tollbridge_messages_total{").count(), 64 + 2);
        for (name, count) in [("_63_", 2), ("other", 72), ("LOGIN", 2)] {
            assert!(
                text.contains(&format!(r#"message="{name}",protocol="p",route="a"}} {count}"#)),
                "{name}"
            );
        }
    }
}
