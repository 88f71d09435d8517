//! Adds up each session's packets, for `report` to print.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use hashlink::LinkedHashMap;

use super::flow_table::MAX_FLOWS;
use super::link_stats::LinkStats;
use super::{Endpoints, FlowClient, PacketReport};
use crate::capture::CapturedPacket;
use crate::model::{DecodeError, Moment, Name, Quality, Stage};

/// The most distinct verdicts, errors or message names that are counted for one sender.
const MAX_KINDS: usize = 64;
/// Names taken from packets are truncated to this length.
const NAME_BYTES: usize = 64;
const ERROR_BYTES: usize = 256;
const OTHERS: Name = Name::new_static("other");

/// The least recently updated summary comes first.
#[derive(Default)]
pub struct Summaries(LinkedHashMap<u64, Summary>);

pub struct Summary {
    pub(super) client: Rc<FlowClient>,
    /// The client and its first server.
    pub(super) endpoints: Rc<Endpoints>,
    pub protocol: Option<Name>,
    pub name: Option<Name>,
    pub start: Duration,
    pub end: Duration,
    pub senders: [SenderStats; 2],
    link_stats: LinkStats,
    /// The time of the latest packet that was measured.
    measured: Duration,
}

#[derive(Default)]
pub struct SenderStats {
    pub packets: u64,
    pub bytes: u64,
    pub verdicts: BTreeMap<VerdictKey, u64>,
    pub messages: BTreeMap<Name, u64>,
    /// Counts decoding errors by field and problem, ignoring the offset.
    pub errors: BTreeMap<Name, u64>,
    pub quality: Quality,
    /// When the longest gap began.
    pub gap_start: Option<Duration>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct VerdictKey {
    pub verdict: &'static str,
    pub reason: Option<Name>,
    pub stage: &'static str,
}

impl Summaries {
    /// Returns the least recently updated summary if it was evicted to make room.
    pub fn add(&mut self, packet: &CapturedPacket, report: &PacketReport) -> Option<Summary> {
        let new = || Summary::new(packet.time, report);
        self.0.entry(report.client.serial).or_insert_with(new).add(packet, report);
        if self.0.len() <= MAX_FLOWS {
            return None;
        }
        self.0.pop_front().map(|(_, summary)| summary)
    }

    /// Updates only the session's link statistics, for a packet that is not selected.
    pub fn measure_only(&mut self, packet: &CapturedPacket, report: &PacketReport) {
        if let Some(summary) = self.0.to_back(&report.client.serial) {
            summary.measure(packet, report);
        }
    }

    /// Returns the summaries in the order of their first packets.
    pub fn finish(self) -> Vec<Summary> {
        let mut all: Vec<_> = self.0.into_iter().map(|(_, summary)| summary).collect();
        all.sort_by_key(|summary| (summary.start, summary.client.serial));
        all
    }
}

impl Summary {
    fn new(start: Duration, first: &PacketReport) -> Self {
        let (client, endpoints) = (first.client.clone(), first.endpoints.clone());
        let (protocol, name, senders, link_stats) = Default::default();
        let (end, measured) = (start, start);
        Self { client, endpoints, protocol, name, start, end, senders, link_stats, measured }
    }

    /// Returns `None` for a session of zero duration.
    pub fn per_second(&self, amount: u64) -> Option<f64> {
        (self.end > self.start).then(|| amount as f64 / (self.end - self.start).as_secs_f64())
    }

    fn add(&mut self, packet: &CapturedPacket, report: &PacketReport) {
        self.end = self.end.max(packet.time);
        self.name.clone_from(&report.name);
        // The listener's address stands in until a session has a server.
        if self.endpoints.server == self.client.info.local {
            self.endpoints = report.endpoints.clone();
        }
        let sent = &mut self.senders[report.from as usize];
        let (verdict, reason) = report.verdict.words();
        let outcome =
            VerdictKey { verdict, reason: reason.map(Name::new), stage: report.stage.name() };
        count(&mut sent.verdicts, outcome, |it| VerdictKey { reason: Some(OTHERS), ..it });
        // At any other stage, the packet was sent by a script or has been counted already.
        if matches!(report.stage, Stage::Link | Stage::Pipeline) {
            sent.packets += 1;
            sent.bytes += packet.length as u64;
            if let Some(DecodeError { field, problem, .. }) = &report.error {
                let error = format!("`{field}`: {problem}");
                count(&mut sent.errors, shorten(&error, ERROR_BYTES), |_| OTHERS);
            }
        }
        if let (Some(decoded), None, true) =
            (&report.decoded, &report.error, LinkStats::applies_to(report))
        {
            self.protocol = Some(decoded.protocol.clone());
            for name in decoded.messages.iter().map(|message| &message.name) {
                count(&mut sent.messages, shorten(name, NAME_BYTES), |_| OTHERS);
            }
        }
        self.measure(packet, report);
    }

    fn measure(&mut self, packet: &CapturedPacket, report: &PacketReport) {
        if !LinkStats::applies_to(report) {
            return;
        }
        self.measured = self.measured.max(packet.time);
        let sent = &mut self.senders[report.from as usize];
        let longest = sent.quality.longest_gap();
        self.link_stats.note(report, &mut sent.quality, Moment::START + self.measured);
        if let Some(gap) = sent.quality.longest_gap().filter(|&gap| Some(gap) != longest) {
            sent.gap_start = Some(self.measured.saturating_sub(gap));
        }
    }
}

fn shorten(text: &str, bytes: usize) -> Name {
    Name::new(&text[..text.floor_char_boundary(bytes)])
}

fn count<K: Ord>(counts: &mut BTreeMap<K, u64>, key: K, overflow_key: impl FnOnce(K) -> K) {
    let fits = counts.len() < MAX_KINDS || counts.contains_key(&key);
    *counts.entry(if fits { key } else { overflow_key(key) }).or_default() += 1;
}
