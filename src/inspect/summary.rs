//! Adds up each session's packets, for `report` to print.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use hashlink::LruCache;

use super::flows::FLOWS;
use super::gauge::Gauge;
use super::{Client, Ends, Finding};
use crate::capture::Captured;
use crate::model::{Malformed, Moment, Name, Quality, Stage};

/// How many kinds of verdict, errors and names of messages are told apart for a sender.
const KINDS: usize = 64;
/// Where a name out of a packet is cut.
const NAME_BYTES: usize = 64;
const ERROR_BYTES: usize = 256;
const OTHERS: Name = Name::new_static("other");

pub struct Summaries(LruCache<u64, Summary>);

pub struct Summary {
    pub(super) client: Rc<Client>,
    /// With the first of its servers.
    pub(super) ends: Rc<Ends>,
    pub protocol: Option<Name>,
    pub name: Option<Name>,
    pub start: Duration,
    pub end: Duration,
    pub senders: [Sent; 2],
    gauge: Gauge,
    /// The time of the latest packet that was measured.
    measured: Duration,
}

#[derive(Default)]
pub struct Sent {
    pub packets: u64,
    pub bytes: u64,
    pub verdicts: BTreeMap<Outcome, u64>,
    pub messages: BTreeMap<Name, u64>,
    /// The packets that did not decode, by field and problem. The offset is left out.
    pub errors: BTreeMap<Name, u64>,
    pub quality: Quality,
    /// When the longest gap began.
    pub gap_start: Option<Duration>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Outcome {
    pub verdict: &'static str,
    pub reason: Option<Name>,
    pub stage: &'static str,
}

impl Default for Summaries {
    fn default() -> Self {
        Self(LruCache::new_unbounded())
    }
}

impl Summaries {
    /// Gives the stalest summary, if that has had to make room.
    pub fn add(&mut self, packet: &Captured, finding: &Finding) -> Option<Summary> {
        let serial = finding.client.serial;
        match self.0.get_mut(&serial) {
            Some(summary) => summary.add(packet, finding),
            None => {
                let mut summary = Summary::new(packet.time, finding);
                summary.add(packet, finding);
                self.0.insert(serial, summary);
            }
        }
        if self.0.len() <= FLOWS {
            return None;
        }
        self.0.remove_lru().map(|(_, summary)| summary)
    }

    /// For a packet that is not selected, and only bears on the link figures of its session.
    pub fn measure_only(&mut self, packet: &Captured, finding: &Finding) {
        if let Some(summary) = self.0.get_mut(&finding.client.serial) {
            summary.measure(packet, finding);
        }
    }

    /// In the order of their first packets.
    pub fn finish(self) -> Vec<Summary> {
        let mut all: Vec<_> = self.0.into_iter().map(|(_, summary)| summary).collect();
        all.sort_by_key(|summary| (summary.start, summary.client.serial));
        all
    }
}

impl Summary {
    fn new(start: Duration, first: &Finding) -> Self {
        let (client, ends) = (first.client.clone(), first.ends.clone());
        let (protocol, name, senders, gauge) = Default::default();
        Self { client, ends, protocol, name, start, end: start, senders, gauge, measured: start }
    }

    /// Nothing for a session that took no time.
    pub fn per_second(&self, amount: u64) -> Option<f64> {
        (self.end > self.start).then(|| amount as f64 / (self.end - self.start).as_secs_f64())
    }

    fn add(&mut self, packet: &Captured, finding: &Finding) {
        self.end = self.end.max(packet.time);
        self.name.clone_from(&finding.name);
        // The listener's address stands in until a session has a server.
        if self.ends.server == self.client.info.local {
            self.ends = finding.ends.clone();
        }
        let sent = &mut self.senders[finding.from as usize];
        let (verdict, reason) = finding.verdict.words();
        let outcome =
            Outcome { verdict, reason: reason.map(Name::new), stage: finding.stage.name() };
        count(&mut sent.verdicts, outcome, |it| Outcome { reason: Some(OTHERS), ..it });
        // The others are a script's, or have been counted already.
        if matches!(finding.stage, Stage::Link | Stage::Pipeline) {
            sent.packets += 1;
            sent.bytes += packet.length as u64;
            if let Some(Malformed { field, problem, .. }) = &finding.error {
                let error = format!("`{field}`: {problem}");
                count(&mut sent.errors, shorten(&error, ERROR_BYTES), |_| OTHERS);
            }
        }
        if let (Some(decoded), None, true) =
            (&finding.decoded, &finding.error, Gauge::heeds(finding))
        {
            self.protocol = Some(decoded.protocol.clone());
            for name in decoded.messages.iter().map(|message| &message.name) {
                count(&mut sent.messages, shorten(name, NAME_BYTES), |_| OTHERS);
            }
        }
        self.measure(packet, finding);
    }

    fn measure(&mut self, packet: &Captured, finding: &Finding) {
        if !Gauge::heeds(finding) {
            return;
        }
        self.measured = self.measured.max(packet.time);
        let sent = &mut self.senders[finding.from as usize];
        let longest = sent.quality.longest_gap();
        self.gauge.note(finding, &mut sent.quality, Moment::START + self.measured);
        if let Some(gap) = sent.quality.longest_gap().filter(|&gap| Some(gap) != longest) {
            sent.gap_start = Some(self.measured.saturating_sub(gap));
        }
    }
}

fn shorten(text: &str, bytes: usize) -> Name {
    Name::new(&text[..text.floor_char_boundary(bytes)])
}

fn count<K: Ord>(counts: &mut BTreeMap<K, u64>, key: K, lump: impl FnOnce(K) -> K) {
    let fits = counts.len() < KINDS || counts.contains_key(&key);
    *counts.entry(if fits { key } else { lump(key) }).or_default() += 1;
}
