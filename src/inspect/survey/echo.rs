//! Finds the bytes that repeat what the other side has just sent, as an acknowledgement or a pong
//! does.

use std::cmp::Reverse;
use std::ops::Range;

use super::evidence::Support;
use super::field::{Field, Meaning, Role};
use super::group::{Group, Packet};
use super::integer::Integer;
use super::sequence::Sequence;

/// Echoes and their sources are looked for in this many bytes.
pub const SEARCH_BYTES: usize = 32;
/// The source is among this many of the other side's latest packets.
const RECENT: usize = 16;
/// The value must be absent from this many packets before those. Otherwise any two bytes with few
/// values would seem to echo each other.
const EARLIER: usize = 48;
/// An upper bound on the probability that a value is, by chance, in the recent packets but not in the
/// earlier ones.
const CHANCE: f64 = 0.125;
/// Sessions start alike, so one coincidence may recur in each of them.
const MIN_VALUES: usize = 8;
/// How many packets suggest a source, and how many then test it.
const SCREENING_PACKETS: usize = 16;
const PROBES: usize = 256;
const LONGEST: usize = 8;

struct Echo<'a> {
    offset: usize,
    source: usize,
    support: Support,
    /// Each packet that agrees, with the one that it echoes.
    pairs: Vec<(&'a Packet, &'a Packet)>,
}

/// The echo that includes the byte at `offset`, and lies within `free`.
pub fn at(
    group: &Group,
    offset: usize,
    free: Range<usize>,
    peer: &[Packet],
    peer_sequence: Option<&Sequence>,
) -> Option<Field> {
    let echo = Echo::find(group, offset, peer)?;
    let is_free = |it: &Field| free.start <= it.bytes.start && it.bytes.end <= free.end;
    echo.acknowledgement(peer_sequence).filter(is_free).or_else(|| {
        let agrees = |at: &usize| echo.covers(*at);
        let start = (free.start..offset).rev().take(LONGEST / 2).take_while(agrees).last();
        let start = start.unwrap_or(offset);
        let last = (offset..free.end.min(start + LONGEST)).take_while(agrees).last()?;
        Some(echo.field(start..last + 1, None))
    })
}

/// The counter as an echo, if all of it is one.
pub fn of_counter(
    group: &Group,
    integer: Integer,
    peer: &[Packet],
    peer_sequence: Option<&Sequence>,
) -> Option<Field> {
    let echo = Echo::find(group, integer.low_byte(), peer)?;
    let is_whole = integer.bytes().all(|at| echo.covers(at));
    let plain = || is_whole.then(|| echo.field(integer.bytes(), Some(integer)));
    echo.acknowledgement(peer_sequence).or_else(plain)
}

impl<'a> Echo<'a> {
    fn find(group: &Group<'a>, offset: usize, peer: &'a [Packet]) -> Option<Self> {
        let probes = new_values(group, offset);
        let heard = |packet: &Packet| {
            let heard = peer.get(packet.heard.clone()).unwrap_or_default();
            let (earlier, recent) = heard.split_at(heard.len().saturating_sub(RECENT));
            (&earlier[earlier.len().saturating_sub(EARLIER)..], recent)
        };
        let echoed = |&(packet, value): &(&'a Packet, u8), source: usize| {
            let ((earlier, recent), has_value) =
                (heard(packet), |it: &Packet| it.byte(source) == Some(value));
            let original = recent.iter().rfind(|it| has_value(it))?;
            (!earlier.iter().any(has_value)).then_some((packet, original))
        };
        let screening = || probes.iter().step_by(probes.len().div_ceil(SCREENING_PACKETS).max(1));
        let is_likely = |&source: &usize| {
            Support::count(screening().map(|it| echoed(it, source).is_some())).reaches(0.5)
        };
        let echoes = (0..SEARCH_BYTES).filter(is_likely).map(|source| {
            let pairs: Vec<_> = probes.iter().filter_map(|it| echoed(it, source)).collect();
            let support = Support { agree: pairs.len(), total: probes.len() };
            Self { offset, source, support, pairs }
        });
        let best = echoes.min_by_key(|echo| Reverse(echo.support.agree))?;
        let values = Group::of(best.pairs.iter().map(|it| it.0)).distinct(offset);
        (values >= MIN_VALUES && best.support.reaches(0.66) && best.support.beats(CHANCE))
            .then_some(best)
    }

    fn source_of(&self, offset: usize) -> Option<usize> {
        (self.source + offset).checked_sub(self.offset)
    }

    /// Whether the byte at `offset` is copied along with the one that was found.
    fn covers(&self, offset: usize) -> bool {
        let Some(source) = self.source_of(offset) else { return false };
        let agrees = |(copy, original): &(&Packet, &Packet)| {
            copy.byte(offset).is_some_and(|byte| original.byte(source) == Some(byte))
        };
        Support::count(self.pairs.iter().map(agrees)).reaches(0.9)
    }

    fn acknowledgement(&self, peer_sequence: Option<&Sequence>) -> Option<Field> {
        let sequence = peer_sequence?;
        let integer = sequence.integer_at(self.offset)?;
        let numbered = self.pairs.iter().map(|it| sequence.place(it.1) == Some(self.source));
        (Support::count(numbered).reaches(0.9) && integer.bytes().all(|at| self.covers(at)))
            .then(|| Field { role: Some(Role::Ack), ..self.field(integer.bytes(), Some(integer)) })
    }

    fn field(&self, bytes: Range<usize>, integer: Option<Integer>) -> Field {
        let source = self.source_of(bytes.start).unwrap_or_default();
        Field::new(bytes, Meaning::Echo { source, integer }, self.support)
    }
}

/// The first packets whose byte at `offset` is one that their flow has not sent lately.
fn new_values<'a>(group: &Group<'a>, offset: usize) -> Vec<(&'a Packet, u8)> {
    let fresh = group.flows().flat_map(|flow| {
        flow.iter().enumerate().filter_map(move |(at, &packet)| {
            let value = packet.byte(offset)?;
            let mut lately = flow[at.saturating_sub(RECENT)..at].iter().rev();
            // A flow's first value may be a constant.
            (at > 0 && !lately.any(|it| it.byte(offset) == Some(value))).then_some((packet, value))
        })
    });
    fresh.take(PROBES).collect()
}
