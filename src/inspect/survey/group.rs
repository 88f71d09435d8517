//! A set of one side's packets, and the views of it that detectors share.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

/// Fields are looked for in this many bytes at the start of a packet.
const FIELD_BYTES: usize = 64;

pub struct Packet {
    /// Its place among its side's packets.
    pub index: usize,
    pub flow: usize,
    /// The places of the packets that the other side of its flow sent before it.
    pub heard: Range<usize>,
    pub size: usize,
    /// Its first bytes.
    pub head: Box<[u8]>,
    /// Whether it holds a value that `redact` hides, so that its bytes must not be shown.
    pub is_secret: bool,
}

/// Packets in the order of their `index`.
#[derive(Clone, Default, derive_more::Deref)]
pub struct Group<'a>(Vec<&'a Packet>);

impl Packet {
    pub fn byte(&self, offset: usize) -> Option<u8> {
        self.head.get(offset).copied()
    }
}

impl<'a> Group<'a> {
    pub fn of(packets: impl IntoIterator<Item = &'a Packet>) -> Self {
        Self(packets.into_iter().collect())
    }

    pub fn has(&self, packet: &Packet) -> bool {
        self.binary_search_by_key(&packet.index, |it| it.index).is_ok()
    }

    /// Where the search for fields ends. At least half of the packets are this long.
    pub fn reach(&self) -> usize {
        let mut lengths: Vec<_> = self.iter().map(|packet| packet.head.len()).collect();
        lengths.sort_unstable();
        lengths.get(lengths.len() / 2).map_or(0, |&median| median.min(FIELD_BYTES))
    }

    /// The byte at `offset` of each packet that has one.
    pub fn column(&self, offset: usize) -> impl Iterator<Item = u8> {
        self.iter().filter_map(move |packet| packet.byte(offset))
    }

    pub fn histogram(&self, offset: usize) -> [usize; 256] {
        histogram(self.column(offset))
    }

    pub fn distinct(&self, offset: usize) -> usize {
        self.histogram(offset).iter().filter(|&&count| count > 0).count()
    }

    pub fn flows(&self) -> impl Iterator<Item = &[&'a Packet]> {
        self.chunk_by(|a, b| a.flow == b.flow)
    }

    /// Divides the packets by their byte at `offset`, with the commonest value first.
    pub fn partition(&self, offset: usize) -> Vec<(u8, Self)> {
        let mut parts = BTreeMap::<u8, Self>::new();
        for &packet in self.iter() {
            if let Some(value) = packet.byte(offset) {
                parts.entry(value).or_default().0.push(packet);
            }
        }
        let mut parts = Vec::from_iter(parts);
        parts.sort_by_key(|(_, part)| Reverse(part.len()));
        parts
    }

    /// The runs of packets that one counter would number: each flow, or each of its channels.
    pub fn series(&self, channel: Option<usize>) -> Vec<Self> {
        let flows = self.flows().map(|flow| Self(flow.to_vec()));
        match channel {
            Some(offset) => flows.flat_map(|it| it.partition(offset)).map(|it| it.1).collect(),
            None => flows.collect(),
        }
    }
}

pub fn histogram(bytes: impl IntoIterator<Item = u8>) -> [usize; 256] {
    let mut counts = [0; 256];
    bytes.into_iter().for_each(|byte| counts[usize::from(byte)] += 1);
    counts
}

/// The commonest item and its count. A tie goes to the smallest.
pub fn mode<T: Ord>(items: impl IntoIterator<Item = T>) -> Option<(T, usize)> {
    let mut counts = BTreeMap::new();
    items.into_iter().for_each(|item| *counts.entry(item).or_insert(0) += 1);
    counts.into_iter().min_by_key(|&(_, count)| Reverse(count))
}
