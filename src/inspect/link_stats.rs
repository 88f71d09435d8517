//! Measures a session's links as the pipeline does.

use std::net::SocketAddr;

use super::PacketReport;
use crate::model::{Moment, Quality, Reason, Stage, Verdict};
use crate::pipeline::{LinkEstimator, MAX_DECODED_FLOWS, SequenceOrder};

/// Tracks sequence numbers and acknowledgements for each of a session's servers.
#[derive(Default)]
pub struct LinkStats(Vec<(SocketAddr, LinkEstimator)>);

impl LinkStats {
    /// Whether the packet counts toward `session.link`.
    pub fn applies_to(report: &PacketReport) -> bool {
        report.stage == Stage::Pipeline
            && !matches!(&report.verdict, Verdict::Drop(it) if it.label() == Reason::PortMessage.label())
    }

    /// Updates `quality`, which describes the link to the packet's sender.
    pub fn note(
        &mut self,
        report: &PacketReport,
        quality: &mut Quality,
        now: Moment,
    ) -> Option<SequenceOrder> {
        quality.note_packet(now);
        let exchange = for_server(&mut self.0, report.endpoints.server, LinkEstimator::default);
        if report.error.is_some() {
            exchange.note_unread(report.from);
            return None;
        }
        exchange.measure(report.from, report.decoded.as_ref()?, quality, now)
    }
}

/// Finds or inserts a server's entry. When the list is full, evicts the least recently used.
pub fn for_server<T>(
    kept: &mut Vec<(SocketAddr, T)>,
    server: SocketAddr,
    new: impl FnOnce() -> T,
) -> &mut T {
    match kept.iter().position(|(known, _)| *known == server) {
        Some(0) => {}
        Some(index) => kept[..=index].rotate_right(1),
        None => {
            kept.truncate(MAX_DECODED_FLOWS - 1);
            kept.reserve_exact(1);
            kept.insert(0, (server, new()));
        }
    }
    &mut kept[0].1
}
