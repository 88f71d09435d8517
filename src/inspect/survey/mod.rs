//! `inspect --survey`: what a capture shows of a protocol that no decoder knows.
//!
//! [`Survey`] counts every packet and keeps a bounded sample. `framing` divides the sample's TCP
//! streams into packets. `sequence` then finds each side's sequence number, and `layout` finds
//! the other fields with one detector for each meaning. Every detector asks `evidence` whether
//! chance could explain what it saw. The [`Findings`] become text, JSON or a schema.

mod constant;
mod content;
mod counter;
mod echo;
mod evidence;
mod field;
mod framing;
mod group;
mod integer;
mod json;
mod kind;
mod layout;
mod length;
mod sample;
mod schema;
mod sequence;
mod text;
mod traffic;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hashlink::LruCache;

use super::PacketReport;
use super::flow_table::MAX_FLOWS;
use crate::capture::CapturedPacket;
use crate::model::{Direction, Framing, Redact, Stage, Transport};
use framing::FramingFit;
use group::Group;
use layout::{Context, Layout};
use sample::{Sample, Samples};
use sequence::Sequence;
use traffic::{Service, Traffic};

pub struct Survey {
    /// Whether the user has chosen the server ports, which then count as one service.
    merges_ports: bool,
    /// The framing that has already been applied to other programs' TCP streams.
    framing: Framing,
    redact: Redact,
    /// There is at most one entry for each transport and port.
    traffic: BTreeMap<Service, Traffic>,
    /// The flows that have been counted in `traffic`.
    flows: LruCache<(Service, u64), ()>,
    samples: Samples,
}

/// What the survey found in the busiest service of a capture.
pub struct Findings {
    service: Service,
    traffic: Traffic,
    /// The services that were left out, busiest first, with their numbers of packets.
    others: Vec<(Service, u64)>,
    /// `None` unless the traffic is a TCP stream that had no framing yet.
    framing: Option<Option<FramingFit>>,
    /// By direction.
    layouts: [Layout; 2],
}

impl Survey {
    pub fn new(merges_ports: bool, framing: Framing, redact: Redact) -> Self {
        let (traffic, samples) = Default::default();
        Self { merges_ports, framing, redact, traffic, flows: LruCache::new(MAX_FLOWS), samples }
    }

    pub fn add(&mut self, packet: &CapturedPacket, report: &PacketReport) {
        // At any other stage, the packet was sent by a script or has been counted already.
        if !matches!(report.stage, Stage::Link | Stage::Pipeline) {
            return;
        }
        let port = (!self.merges_ports).then(|| report.endpoints.server.port());
        let service = Service { transport: packet.transport.scheme(), port };
        let (flow, from) = (report.client.serial, report.from);
        let is_new_flow = self.flows.insert((service, flow), ()).is_none();
        self.traffic.entry(service).or_default().add(is_new_flow, from, packet.time, packet.length);
        let is_stream = packet.transport == Transport::Tcp
            && match packet.note {
                Some(_) => packet.framing.iter().all(|it| it.is_empty()),
                None => self.framing == Framing::Raw,
            };
        let sample = self.samples.of(service, is_stream);
        sample.add((flow, report.endpoints.server), from, packet.time, packet.length, packet.data);
    }

    /// Returns `None` if there were no packets.
    pub fn finish(mut self) -> Option<Findings> {
        let mut others: Vec<_> =
            self.traffic.iter().map(|(&it, all)| (it, all.packets())).collect();
        others.sort_by_key(|&(_, packets)| Reverse(packets));
        let (busiest, sample) =
            others.iter().enumerate().find_map(|(at, it)| Some((at, self.samples.take(it.0)?)))?;
        let (service, _) = others.remove(busiest);
        let (framing, layouts) = analyse(sample, &self.redact);
        Some(Findings {
            service,
            traffic: self.traffic.remove(&service)?,
            others,
            framing,
            layouts,
        })
    }
}

fn analyse(mut sample: Sample, redact: &Redact) -> (Option<Option<FramingFit>>, [Layout; 2]) {
    let framing = sample.is_stream.then(|| framing::detect(&sample));
    if let Some(Some(fit)) = &framing {
        fit.apply(&mut sample);
    }
    let packets = sample.into_packets(redact);
    let sides = |from: Direction| (from as usize, from.reverse() as usize);
    let sequences = Direction::BOTH
        .map(sides)
        .map(|(own, peer)| Sequence::find(&Group::of(&packets[own]), &packets[peer]));
    let layouts = Direction::BOTH.map(sides).map(|(own, peer)| {
        let context = Context {
            sequence: sequences[own].as_ref(),
            peer: &packets[peer],
            peer_sequence: sequences[peer].as_ref(),
        };
        Layout::of(&Group::of(&packets[own]), &context)
    });
    (framing, layouts)
}
