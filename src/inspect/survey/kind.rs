//! Finds a byte that picks the kind of a packet.
//!
//! Having few values is not enough, since the high byte of a position has few too. The packets with
//! one value must also have something in common that the others lack.

use super::constant::{self, Scope};
use super::evidence::Support;
use super::group::{Group, Packet, mode};
use super::sequence::Sequence;

/// A kind is looked for in this many bytes at the start of a packet.
pub const SEARCH_BYTES: usize = 16;
const MAX_KINDS: usize = 64;
/// The fewest packets that show what a kind has in common.
const MIN_PACKETS: usize = 5;
/// How many bytes after the kind are compared.
const COMPARED_BYTES: usize = 8;
/// A byte with more values says nothing about its kind.
const FEW_VALUES: usize = 4;

#[derive(Clone, Copy)]
pub struct Position {
    /// The packets are all of one kind already.
    pub is_nested: bool,
    /// An earlier byte has no known meaning, so this one may be in the payload.
    pub follows_unexplained: bool,
}

/// What the packets of one kind have in common.
struct Profile {
    smallest: usize,
    largest: usize,
    /// The offsets that have few values, with how often each occurs.
    columns: Vec<(usize, [usize; 256])>,
}

/// If the byte at `offset` picks a kind, returns how many packets have a value that recurs.
pub fn at(
    group: &Group,
    offset: usize,
    position: Position,
    sequence: Option<&Sequence>,
) -> Option<Support> {
    let (values, total) = (group.distinct(offset), group.column(offset).count());
    if offset >= SEARCH_BYTES || !(2..=MAX_KINDS.min(total / 2)).contains(&values) {
        return None;
    }
    let kinds: Vec<_> = group.partition(offset).into_iter().map(|it| it.1).collect();
    let agree = kinds.iter().map(|kind| kind.len()).filter(|&count| count > 1).sum();
    let support = Support { agree, total };
    if sequence.is_some_and(|sequence| places_sequence(group, &kinds, offset, sequence)) {
        return Some(support);
    }
    let has_few_values = Support { agree: total - values, total }.beats(values as f64 / 256.0);
    let rest = total - kinds[0].len();
    let is_plausible = has_few_values
        && total * 10 >= group.len() * 9
        && constant::scope(group, offset) != Some(Scope::Session)
        && (!position.is_nested || rest >= MIN_PACKETS)
        && (offset == 0 || !drifts(group, offset, rest, position));
    let stands_out = |kind: &Group| {
        // Neighbouring bytes of a payload often go together, so there only the size counts.
        let compared =
            if position.follows_unexplained && values > FEW_VALUES { 0 } else { COMPARED_BYTES };
        let (profile, value) = (Profile::of(kind, offset, compared), kind[0].byte(offset));
        let others = group.iter().filter(|it| it.byte(offset) != value);
        Support::count(others.map(|it| !profile.admits(it))).reaches(0.75)
    };
    let mut commonest = kinds.iter().take(2).filter(|kind| kind.len() >= MIN_PACKETS);
    (is_plausible && commonest.any(stands_out)).then_some(support)
}

/// Whether the kind says where the sequence number is, or that there is none.
fn places_sequence(group: &Group, kinds: &[Group], offset: usize, sequence: &Sequence) -> bool {
    let misfits = |group: &Group| {
        group.len() - mode(group.iter().map(|it| sequence.place(it))).map_or(0, |it| it.1)
    };
    let follows = group.iter().any(|it| sequence.place(it) > Some(offset));
    let (before, after) = (misfits(group), kinds.iter().map(misfits).sum::<usize>());
    // Many small kinds would separate anything.
    follows && after * 2 < before && kinds.len() <= before - after + 1
}

/// Whether the byte keeps each value for a long time, as a part of the game's state does. `rest`
/// packets lack its commonest value. A few of those may be a handshake.
fn drifts(group: &Group, offset: usize, rest: usize, position: Position) -> bool {
    let pairs = group.flows().flat_map(|flow| flow.windows(2));
    let changes = pairs.filter(|pair| pair[0].byte(offset) != pair[1].byte(offset)).count();
    let longest_run = if position.follows_unexplained { 1 } else { 4 };
    changes * longest_run < rest && (position.is_nested || rest * 10 > group.len())
}

impl Profile {
    fn of(kind: &Group, offset: usize, compared: usize) -> Self {
        let sizes = || kind.iter().map(|packet| packet.size);
        let is_settled = |&at: &usize| {
            let values = kind.distinct(at);
            (1..=FEW_VALUES).contains(&values) && kind.column(at).count() >= values * MIN_PACKETS
        };
        let settled = (offset + 1..=offset + compared).filter(is_settled);
        Self {
            smallest: sizes().min().unwrap_or(0),
            largest: sizes().max().unwrap_or(0),
            columns: settled.map(|at| (at, kind.histogram(at))).collect(),
        }
    }

    fn admits(&self, packet: &Packet) -> bool {
        let is_known = |(at, counts): &(usize, [usize; 256])| {
            packet.byte(*at).is_none_or(|byte| counts[usize::from(byte)] > 0)
        };
        (self.smallest..=self.largest).contains(&packet.size) && self.columns.iter().all(is_known)
    }
}
