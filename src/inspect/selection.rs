//! Selects the packets to show. Selection happens after filtering, so it changes no verdict.

use std::time::Duration;

use ipnet::IpNet;

use super::PacketReport;
use crate::capture::CapturedPacket;
use crate::model::{SHORT_TEXT, SessionInfo, Tags, safe_text};
use crate::pipeline::SequenceOrder;
use crate::script::{Expression, ExpressionInput};

/// What to say of the tags, the sessions, the ranges and the period, if no packet has met them.
const CRITERIA: [&str; 4] = [
    "no session matches --tag; a capture holds no tags, so give the --decoder, --script or --config that sets them",
    "no session matches --session; --summary without it lists the sessions",
    "no client matches --ip",
    "no packet is in the time that --since and --until give",
];

pub struct PacketSelector<'a> {
    clients: ClientSelector<'a>,
    /// Which of the [`CRITERIA`] any packet has met. It is `None` before the first packet.
    met: Option<[bool; 4]>,
    period: Option<&'a dyn Fn(Duration) -> bool>,
    expression: Option<Expression>,
    tried: u64,
    failed: u64,
    /// The frame number and message of the expression's first error.
    first_failure: Option<(u64, String)>,
}

/// An empty list selects every session.
pub struct ClientSelector<'a> {
    pub sessions: &'a [u64],
    pub ranges: &'a [IpNet],
    /// A session needs all of these.
    pub tags: &'a [(String, String)],
}

impl<'a> PacketSelector<'a> {
    pub fn new(
        clients: ClientSelector<'a>,
        period: Option<&'a dyn Fn(Duration) -> bool>,
        expression: Option<Expression>,
    ) -> Self {
        Self { clients, met: None, period, expression, tried: 0, failed: 0, first_failure: None }
    }

    /// Whether the packet is in the selected sessions and period.
    pub fn covers(&mut self, packet: &CapturedPacket, report: &PacketReport) -> bool {
        let (ClientSelector { sessions, ranges, tags }, info) =
            (&self.clients, &report.client.info);
        let meets = [
            tags.iter().all(|(key, value)| has_tag(report, key, value)),
            sessions.is_empty() || sessions.contains(&info.id),
            ranges.is_empty() || ranges.iter().any(|it| it.contains(&info.client.ip())),
            self.period.is_none_or(|covers| covers(packet.time)),
        ];
        self.met.get_or_insert(meets).iter_mut().zip(meets).for_each(|(met, meets)| *met |= meets);
        meets == [true; 4]
    }

    /// Gives a warning for each criterion that has left out every packet.
    pub fn unmet(&self) -> impl Iterator<Item = &'static str> {
        self.met.into_iter().flatten().zip(CRITERIA).filter_map(|(met, why)| (!met).then_some(why))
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
        // The scripts have tagged their own copy of the session.
        let mut tags = report.tags.clone().unwrap_or_default();
        report.name.as_deref().inspect(|name| _ = tags.set(Tags::NAME, name));
        let session = SessionInfo { tags: tags.into(), ..(*report.client.info).clone() };
        let outcome = expression.holds(&ExpressionInput {
            session: &session.into(),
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

/// Compares as the admin API does: in any letter case, and with `value` as a tag would hold it.
fn has_tag(report: &PacketReport, key: &str, value: &str) -> bool {
    let found = match key {
        Tags::NAME => report.name.as_deref(),
        _ => report.tags.as_ref().and_then(|tags| tags.get(key)),
    };
    found.is_some_and(|it| {
        it.to_lowercase() == safe_text(value.as_bytes(), SHORT_TEXT).to_lowercase()
    })
}
