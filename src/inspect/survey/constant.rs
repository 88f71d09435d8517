//! Finds the bytes that do not change, in the whole capture or within each session.

use std::ops::Range;

use super::evidence::{Support, chance_of_bytes};
use super::field::{Field, Meaning};
use super::group::{Group, Packet, histogram, mode};

/// The share of packets that must agree, which leaves room for a handshake.
const SHARE: f64 = 0.95;
/// Two equal packets may be one packet that was sent twice.
const MIN_PACKETS: usize = 3;
const LONGEST: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Capture,
    Session,
}

/// Where the byte at `offset` is constant, if anywhere.
pub fn scope(group: &Group, offset: usize) -> Option<Scope> {
    let commonest = |packets: &[&Packet]| {
        histogram(packets.iter().filter_map(|it| it.byte(offset))).into_iter().max().unwrap_or(0)
    };
    let total = group.column(offset).count();
    if (Support { agree: commonest(group), total }).reaches(SHARE) {
        return Some(Scope::Capture);
    }
    // A session's first packet agrees with itself.
    let flows = group.flows().map(commonest).filter(|&agree| agree > 0);
    let (agree, flows) = flows.fold((0, 0), |(sum, flows), agree| (sum + agree, flows + 1));
    Support { agree: agree - flows, total: total - flows }.reaches(SHARE).then_some(Scope::Session)
}

/// The run of constant bytes at the start of `free`. It ends before a byte for which `ends` holds.
pub fn at(group: &Group, free: Range<usize>, ends: impl Fn(usize) -> bool) -> Option<Field> {
    let first = scope(group, free.start)?;
    let continues = |&at: &usize| scope(group, at) == Some(first) && !ends(at);
    let rest = (free.start + 1..free.end.min(free.start + LONGEST)).take_while(continues);
    let bytes = free.start..free.start + 1 + rest.count();

    let sets: Vec<&[&Packet]> = match first {
        Scope::Capture => vec![group],
        Scope::Session => group.flows().collect(),
    };
    let modes =
        sets.iter().filter_map(|set| mode(set.iter().filter_map(|it| it.head.get(bytes.clone()))));
    let modes: Vec<_> = modes.collect();
    let agree = modes.iter().map(|it| it.1).sum();
    let total = group.column(bytes.end - 1).count();
    let repeats = Support { agree: agree - modes.len(), total: total - modes.len() };
    if agree < MIN_PACKETS || !repeats.beats(chance_of_bytes(bytes.len())) {
        return None;
    }
    let meaning = match first {
        Scope::Capture => {
            let value = modes.first()?.0;
            let shows = |it: &&Packet| !it.is_secret && it.head.get(bytes.clone()) == Some(value);
            Meaning::Constant(group.iter().any(shows).then(|| value.to_vec()))
        }
        Scope::Session => Meaning::SessionConstant,
    };
    Some(Field::new(bytes, meaning, Support { agree, total }))
}
