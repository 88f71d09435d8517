//! Which packets are asked for. They have all been judged by then, so it changes no verdict.

use std::time::Duration;

use super::Finding;
use crate::capture::Captured;
use crate::pipeline::Order;
use crate::script::{Expression, ExpressionInput};

pub struct Selection<'a> {
    /// With none, all.
    sessions: &'a [u64],
    period: Option<&'a dyn Fn(Duration) -> bool>,
    expression: Option<Expression>,
    tried: u64,
    failed: u64,
    /// With its frame's number.
    first_failure: Option<(u64, String)>,
}

impl<'a> Selection<'a> {
    pub fn new(
        sessions: &'a [u64],
        period: Option<&'a dyn Fn(Duration) -> bool>,
        expression: Option<Expression>,
    ) -> Self {
        Self { sessions, period, expression, tried: 0, failed: 0, first_failure: None }
    }

    /// Whether the packet is of the sessions and the period that are asked for.
    pub fn covers(&self, packet: &Captured, finding: &Finding) -> bool {
        (self.sessions.is_empty() || self.sessions.contains(&finding.client.info.id))
            && self.period.is_none_or(|covers| covers(packet.time))
    }

    /// A remark if the expression has failed on some packets, and an error if on all.
    pub fn finish(self) -> Result<Option<String>, String> {
        let Some((frame, problem)) = self.first_failure else { return Ok(None) };
        let Self { failed, tried, .. } = self;
        let remark = format!(
            "--filter failed on {failed} of {tried} packets, which are left out; \
            first on frame {frame}: {problem}"
        );
        if failed == tried { Err(remark) } else { Ok(Some(remark)) }
    }

    pub fn expression_holds(&mut self, packet: &Captured, finding: &Finding) -> bool {
        let Some(expression) = &self.expression else { return true };
        self.tried += 1;
        let outcome = expression.holds(&ExpressionInput {
            session: &finding.client.info,
            from: finding.from,
            data: packet.data,
            server: finding.ends.server,
            decoded: finding.decoded.as_deref(),
            error: finding.error.as_ref(),
            duplicate: finding.order == Some(Order::Duplicate),
            late: finding.order == Some(Order::Late),
            verdict: &finding.verdict,
        });
        outcome.unwrap_or_else(|problem| {
            self.failed += 1;
            self.first_failure.get_or_insert((packet.frame, problem));
            false
        })
    }
}
