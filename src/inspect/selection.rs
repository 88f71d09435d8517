//! Selects the packets to show. Selection happens after filtering, so it changes no verdict.

use std::time::Duration;

use super::PacketReport;
use crate::capture::CapturedPacket;
use crate::pipeline::SequenceOrder;
use crate::script::{Expression, ExpressionInput};

pub struct PacketSelector<'a> {
    /// If empty, every session is selected.
    sessions: &'a [u64],
    period: Option<&'a dyn Fn(Duration) -> bool>,
    expression: Option<Expression>,
    tried: u64,
    failed: u64,
    /// The frame number and message of the expression's first error.
    first_failure: Option<(u64, String)>,
}

impl<'a> PacketSelector<'a> {
    pub fn new(
        sessions: &'a [u64],
        period: Option<&'a dyn Fn(Duration) -> bool>,
        expression: Option<Expression>,
    ) -> Self {
        Self { sessions, period, expression, tried: 0, failed: 0, first_failure: None }
    }

    /// Whether the packet is in the selected sessions and period.
    pub fn covers(&self, packet: &CapturedPacket, report: &PacketReport) -> bool {
        (self.sessions.is_empty() || self.sessions.contains(&report.client.info.id))
            && self.period.is_none_or(|covers| covers(packet.time))
    }

    /// Returns a warning if the expression failed on some packets, and an error if on all.
    pub fn finish(self) -> Result<Option<String>, String> {
        let Some((frame, problem)) = self.first_failure else { return Ok(None) };
        let Self { failed, tried, .. } = self;
        let warning = format!(
            "--filter failed on {failed} of {tried} packets, which are left out; \
            first on frame {frame}: {problem}"
        );
        if failed == tried { Err(warning) } else { Ok(Some(warning)) }
    }

    pub fn expression_holds(&mut self, packet: &CapturedPacket, report: &PacketReport) -> bool {
        let Some(expression) = &self.expression else { return true };
        self.tried += 1;
        let outcome = expression.holds(&ExpressionInput {
            session: &report.client.info,
            from: report.from,
            data: packet.data,
            server: report.endpoints.server,
            decoded: report.decoded.as_deref(),
            error: report.error.as_ref(),
            duplicate: report.order == Some(SequenceOrder::Duplicate),
            late: report.order == Some(SequenceOrder::Late),
            verdict: &report.verdict,
        });
        outcome.unwrap_or_else(|problem| {
            self.failed += 1;
            self.first_failure.get_or_insert((packet.frame, problem));
            false
        })
    }
}
