//! What bunches, the units that a packet carries for its channels, have in common.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};

use bytes::Bytes;
use tollbridge_model::Fields;

use crate::reader::{Reader, Result};

pub const CONTROL_CHANNEL: u64 = 0;
/// How many reliable bunches are remembered. Fewer than their numbers, so that those may wrap.
const REMEMBERED: usize = 128;

pub struct Bunch<'a> {
    pub channel: u64,
    /// Only a reliable bunch has one.
    pub sequence: Option<u64>,
    /// Reads `data` where it lies in the packet.
    pub body: Reader<'a>,
    pub data: Bytes,
    pub fields: Fields,
    pub flags: BunchFlags,
}

/// What a bunch's header says of its data. Before generation 4 it says nothing.
#[derive(Clone, Copy, Default, PartialEq, Hash)]
pub struct BunchFlags {
    pub has_exports: bool,
    pub partial: Option<Partial>,
}

#[derive(Clone, Copy, PartialEq, Hash)]
pub struct Partial {
    pub is_initial: bool,
    pub is_final: bool,
}

impl<'a> Bunch<'a> {
    /// Reads the length and the data, with which every bunch ends. `fields` has the header.
    pub fn finish(
        reader: &mut Reader<'a>,
        max_packet: u64,
        channel: u64,
        sequence: Option<u64>,
        mut fields: Fields,
    ) -> Result<Self> {
        let bits = reader.bounded("bunch.bits", max_packet * 8)?;
        let body = reader.take_bits("bunch.data", bits as usize)?;
        fields.put("channel", channel);
        if let Some(sequence) = sequence {
            fields.put("sequence", sequence);
        }
        fields.put("bits", bits);
        let (data, flags) = (body.clone().rest(), BunchFlags::default());
        Ok(Self { channel, sequence, body, data, fields, flags })
    }
}

/// Reads one bit, and lists it only if it is set: most are not.
#[inline]
pub fn flag(reader: &mut Reader, name: &'static str, fields: &mut Fields) -> Result<bool> {
    let set = reader.bit(name)?;
    if set {
        fields.put(name, true);
    }
    Ok(set)
}

/// Detects retransmissions among one side's latest reliable bunches. The engine resends a lost
/// bunch under its old number.
///
/// A retransmission must have the same flags and data too, and the hash is keyed, so that a new message
/// cannot hide behind the number of an old one.
#[derive(Default)]
pub struct DuplicateFilter {
    hasher: RandomState,
    /// The control channel has its own list, so that bunches of many actors cannot evict its
    /// entries.
    seen: [VecDeque<u64>; 2],
    /// How many of each came before the packet that is being read.
    settled: [usize; 2],
    /// How many of each the last packet added.
    added: [usize; 2],
}

impl DuplicateFilter {
    /// Whether the bunch has been seen, in which case it is marked.
    pub fn check(&mut self, bunch: &mut Bunch) -> bool {
        let Some(sequence) = bunch.sequence else { return false };
        let content = (bunch.flags, bunch.body.bits_left(), &bunch.data);
        let hash = self.hasher.hash_one((bunch.channel, sequence, content));
        let seen = &mut self.seen[usize::from(bunch.channel == CONTROL_CHANNEL)];
        if seen.contains(&hash) {
            bunch.fields.put("repeat", true);
            return true;
        }
        seen.push_back(hash);
        false
    }

    /// Ends a packet. The bunches of one that was malformed count as not yet sent.
    pub fn settle(&mut self, well_formed: bool) {
        for ((seen, settled), added) in
            self.seen.iter_mut().zip(&mut self.settled).zip(&mut self.added)
        {
            if !well_formed {
                seen.truncate(*settled);
            }
            *added = seen.len() - *settled;
            if seen.len() > REMEMBERED {
                seen.drain(..seen.len() - REMEMBERED);
            }
            *settled = seen.len();
        }
    }

    /// The bunches of the last packet count as not yet sent after all.
    pub fn retract(&mut self) {
        for (settled, added) in self.settled.iter_mut().zip(self.added) {
            *settled = settled.saturating_sub(added);
        }
        self.settle(false);
    }
}
