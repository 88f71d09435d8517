//! Measures a session's links as the pipeline does.

use std::net::SocketAddr;

use super::Finding;
use crate::model::{Moment, Quality, Reason, Stage, Verdict};
use crate::pipeline::{Exchange, FLOWS, Order};

/// An exchange for each of the session's servers.
#[derive(Default)]
pub struct Gauge(Vec<(SocketAddr, Exchange)>);

impl Gauge {
    /// Whether the packet is one that `session.link` takes notice of.
    pub fn heeds(finding: &Finding) -> bool {
        finding.stage == Stage::Pipeline
            && !matches!(&finding.verdict, Verdict::Drop(it) if it.label() == Reason::PortMessage.label())
    }

    /// `quality` is the sender's.
    pub fn note(&mut self, finding: &Finding, quality: &mut Quality, now: Moment) -> Option<Order> {
        quality.note_packet(now);
        let exchange = for_server(&mut self.0, finding.ends.server, Exchange::default);
        if finding.error.is_some() {
            exchange.note_unread(finding.from);
            return None;
        }
        exchange.measure(finding.from, finding.decoded.as_ref()?, quality, now)
    }
}

/// What is kept for one of a session's servers. Of too many, the one that was used last stays longest.
pub fn for_server<T>(
    kept: &mut Vec<(SocketAddr, T)>,
    server: SocketAddr,
    new: impl FnOnce() -> T,
) -> &mut T {
    match kept.iter().position(|(known, _)| *known == server) {
        Some(0) => {}
        Some(index) => kept[..=index].rotate_right(1),
        None => {
            kept.truncate(FLOWS - 1);
            kept.reserve_exact(1);
            kept.insert(0, (server, new()));
        }
    }
    &mut kept[0].1
}
