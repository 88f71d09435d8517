//! Keeps a bounded sample of a capture. It holds the start of each flow and not a scattering of
//! packets, because counters and echoes show only in consecutive ones.

use std::net::SocketAddr;
use std::time::Duration;

use super::group::Packet;
use super::traffic::Service;
use crate::model::{Direction, Redact};

const MAX_SERVICES: usize = 16;
const MAX_FLOWS: usize = 64;
const SERVICE_BYTES: usize = 4 << 20;
const FLOW_BYTES: usize = 1 << 20;
/// What a packet costs beyond its bytes, which also bounds the number of packets.
const PACKET_OVERHEAD: usize = 128;
/// How much of each packet is kept.
const HEAD_BYTES: usize = 256;
/// A flow with fewer packets, such as a server browser's query, gives way once it falls silent.
const SHORT_FLOW: usize = 16;
const SILENCE: Duration = Duration::from_secs(1);

/// A session's serial number and one of its servers. It counts separately toward each.
pub type FlowKey = (u64, SocketAddr);

/// The samples of the busiest services, each with its weight.
#[derive(Default)]
pub struct Samples(Vec<(Service, u64, Sample)>);

#[derive(Default)]
pub struct Sample {
    /// Whether the payloads are segments of a byte stream, which are kept whole.
    pub is_stream: bool,
    pub flows: Vec<Flow>,
    bytes: usize,
}

pub struct Flow {
    pub payloads: Vec<Payload>,
    key: FlowKey,
    bytes: usize,
    last_seen: Duration,
    /// A payload did not fit, so that later ones would leave a gap.
    is_full: bool,
}

pub struct Payload {
    pub from: Direction,
    pub size: usize,
    pub data: Box<[u8]>,
}

impl Samples {
    /// When the table is full, a new service takes the place and the weight of the lightest. This
    /// is the Space-Saving algorithm, so a service with over 1/16 of the packets ends up in it.
    pub fn of(&mut self, service: Service, is_stream: bool) -> &mut Sample {
        let index = self.0.iter().position(|it| it.0 == service).unwrap_or_else(|| {
            let lightest = (0..self.0.len()).min_by_key(|&index| self.0[index].1);
            let evicted = lightest.filter(|_| self.0.len() == MAX_SERVICES);
            let weight = evicted.map_or(0, |index| self.0.swap_remove(index).1);
            self.0.push((service, weight, Sample::new(is_stream)));
            self.0.len() - 1
        });
        let (_, weight, sample) = &mut self.0[index];
        *weight += 1;
        sample
    }

    pub fn take(&mut self, service: Service) -> Option<Sample> {
        let index = self.0.iter().position(|it| it.0 == service)?;
        Some(self.0.swap_remove(index).2)
    }
}

impl Sample {
    pub fn new(is_stream: bool) -> Self {
        Self { is_stream, ..Self::default() }
    }

    pub fn add(&mut self, key: FlowKey, from: Direction, time: Duration, size: usize, data: &[u8]) {
        let Some(index) = self.find_or_admit(key, time) else { return };
        let data = if self.is_stream { data } else { head(data) };
        let (flow, cost) = (&mut self.flows[index], data.len() + PACKET_OVERHEAD);
        flow.last_seen = time;
        flow.is_full |= flow.bytes + cost > FLOW_BYTES || self.bytes + cost > SERVICE_BYTES;
        if !flow.is_full {
            flow.payloads.push(Payload { from, size, data: data.into() });
            flow.bytes += cost;
            self.bytes += cost;
        }
    }

    /// Replaces each payload with the packets that `split` makes of it, within the same bounds.
    pub fn split<S: FnMut(&Payload) -> Vec<P>, P: AsRef<[u8]>>(&mut self, split: impl Fn() -> S) {
        for flow in std::mem::take(self).flows {
            let mut split = split();
            for payload in &flow.payloads {
                for packet in split(payload) {
                    let data = packet.as_ref();
                    self.add(flow.key, payload.from, flow.last_seen, data.len(), data);
                }
            }
        }
    }

    /// Returns each direction's packets, ordered by flow and then by time.
    pub fn into_packets(self, redact: &Redact) -> [Vec<Packet>; 2] {
        let mut sides = [Vec::new(), Vec::new()];
        for (flow, Flow { payloads, .. }) in self.flows.into_iter().enumerate() {
            let starts = sides.each_ref().map(Vec::len);
            for Payload { from, size, data } in payloads {
                let (own, peer) = (from as usize, from.reverse() as usize);
                let (index, heard) = (sides[own].len(), starts[peer]..sides[peer].len());
                let (is_secret, head) = (redact.shows_in(head(&data)), head(&data).into());
                sides[own].push(Packet { index, flow, heard, size, head, is_secret });
            }
        }
        sides
    }

    fn find_or_admit(&mut self, key: FlowKey, now: Duration) -> Option<usize> {
        if let Some(index) = self.flows.iter().position(|flow| flow.key == key) {
            return Some(index);
        }
        if self.flows.len() == MAX_FLOWS {
            let gives_way = |flow: &Flow| {
                flow.payloads.len() < SHORT_FLOW && now.saturating_sub(flow.last_seen) >= SILENCE
            };
            let index = self.flows.iter().position(gives_way)?;
            self.bytes -= self.flows.remove(index).bytes;
        }
        self.flows.push(Flow {
            payloads: Vec::new(),
            key,
            bytes: 0,
            last_seen: now,
            is_full: false,
        });
        Some(self.flows.len() - 1)
    }
}

fn head(data: &[u8]) -> &[u8] {
    &data[..data.len().min(HEAD_BYTES)]
}
