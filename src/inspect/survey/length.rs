//! Finds an integer that follows the size of its packet.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use super::evidence::{Support, chance_of_bytes};
use super::field::{Field, Meaning};
use super::group::{Group, mode};
use super::integer::Integer;

/// The most bytes of a packet that its length may leave out.
const MAX_OVERHEAD: i64 = 128;
/// A byte that picks between two kinds of packet can match two sizes by accident.
const MIN_SIZES: usize = 3;

/// The lengths within `bytes`, the likeliest first. They may overlap.
pub fn lengths(group: &Group, bytes: Range<usize>) -> Vec<Field> {
    let integers =
        bytes.clone().flat_map(Integer::lengths).filter(|it| it.bytes().end <= bytes.end);
    let mut found: Vec<_> = integers.filter_map(|it| Some((it, measure(group, it)?))).collect();
    // A small length reads the same in several types. Most count the bytes that follow them, and
    // most are aligned and 16 bits wide.
    found.sort_by_key(|&(integer, (overhead, support))| {
        let is_usual = overhead == integer.bytes().end as i64;
        let width = [2, 4, 1, 3].iter().position(|&it| it == integer.width());
        (Reverse(support.agree), !is_usual, width, !integer.is_aligned())
    });
    let field = |(integer, (overhead, support)): (Integer, _)| {
        Field::new(integer.bytes(), Meaning::Length { integer, overhead }, support)
    };
    found.into_iter().map(field).collect()
}

/// Returns how much larger than its value the packets are.
fn measure(group: &Group, integer: Integer) -> Option<(i64, Support)> {
    let overheads =
        || group.iter().filter_map(|it| Some((it.size, it.size as i64 - integer.read(&it.head)?)));
    let plausible = overheads().map(|it| it.1).filter(|it| (0..=MAX_OVERHEAD).contains(it));
    let (overhead, agree) = mode(plausible)?;
    let support = Support { agree, total: overheads().count() };
    // A packet with several messages is longer than its first length says.
    if !support.reaches(0.66) {
        return None;
    }
    // Packets of one size show only that the value is constant, so the others must bear it out.
    let (usual, _) = mode(overheads().map(|it| it.0))?;
    let unusual = Support::count(overheads().filter(|it| it.0 != usual).map(|it| it.1 == overhead));
    let sizes = BTreeSet::from_iter(overheads().filter(|it| it.1 == overhead).map(|it| it.0));
    (sizes.len() >= MIN_SIZES && unusual.reaches(0.5) && unusual.beats(chance_of_bytes(1)))
        .then_some((overhead, support))
}
