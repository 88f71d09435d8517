//! Metrics for decoded messages and link quality.

use std::cell::RefCell;
use std::sync::Arc;

use hashlink::LinkedHashMap;
use prometheus::{Histogram, IntCounter};

use super::RouteMetrics;
use crate::model::{Decoded, Direction, Name, plain_text};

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
                key.2 = if self.route.message_names.admit(&label) {
                    label.into()
                } else {
                    "other".into()
                };
            }
            let counter = || self.route.messages(from, &key.1, &key.2);
            counters.entry(key.clone()).or_insert_with(counter).inc();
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
