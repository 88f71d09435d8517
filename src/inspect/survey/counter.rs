//! Finds the integers that go up from one packet to the next.
//!
//! A counter is found by its lowest byte, which steps by one whatever the counter's width and byte
//! order. The carries out of that byte then show where the rest of it is.

use std::cmp::Reverse;
use std::ops::Range;

use super::evidence::Support;
use super::field::{Field, Meaning};
use super::group::{Group, histogram};
use super::integer::{Endian, Integer};

/// The longest step, forward or back, that loss or reordering explains.
pub const NEAR: i64 = 16;
/// The narrowest counter, in bits.
const MIN_BITS: u32 = 4;
const MAX_CHANNELS: usize = 16;
/// How far before a counter's lowest byte its channel may be.
const CHANNEL_DISTANCE: usize = 4;
/// The longest step of a clock's low 16 bits.
const LONGEST_TICK: i64 = 4_096;

#[derive(Clone, Copy, Debug)]
pub struct Counter {
    pub integer: Integer,
    /// No carry was seen, so the width rests on a zero byte beside the one that counts.
    pub is_width_guessed: bool,
    /// The offset of the byte for whose every value there is a separate count.
    pub channel: Option<usize>,
    /// The steps of exactly one, among all steps.
    pub steps: Support,
    /// The steps of zero, and the short steps back.
    pub repeats: usize,
    pub backward_steps: usize,
    /// The other side sent each value first. Set only for a sequence number.
    pub echoes: bool,
}

impl Counter {
    /// A sequence number may have irregular steps, since it is checked further. Other counters may not, or
    /// bytes that are only mixed with a count would pass for one.
    pub fn is_clear(&self) -> bool {
        self.steps.reaches(0.5) && self.backward_steps * 8 <= self.steps.total
    }

    /// Whether counting for each channel, as `self` does, explains more than `other`.
    fn improves_on(&self, other: &Self) -> bool {
        let is_irregular = (other.repeats + other.backward_steps) * 4 >= other.steps.total;
        let margin =
            if other.channel.is_some() || is_irregular { 0 } else { other.steps.agree / 16 + 2 };
        self.steps.agree >= other.steps.agree + margin
    }

    pub fn field(self) -> Field {
        Field::new(self.integer.bytes(), Meaning::Counter(self), self.steps)
    }
}

/// The counters that lie within `bytes`, in order.
pub fn counters(group: &Group, bytes: Range<usize>) -> Vec<Counter> {
    let flows = group.series(None);
    let at = |series: &[Group], low| counter_at(series, low, bytes.start);
    let mut found: Vec<_> = bytes.clone().map(|low| at(&flows, low)).collect();
    for channel in bytes.start.saturating_sub(CHANNEL_DISTANCE)..bytes.end {
        if !(2..=MAX_CHANNELS).contains(&group.distinct(channel)) {
            continue;
        }
        let series = group.series(Some(channel));
        for low in (channel + 1..=channel + CHANNEL_DISTANCE).filter(|low| bytes.contains(low)) {
            let Some(counter) = counter_at(&series, low, bytes.start.max(channel + 1)) else {
                continue;
            };
            // Among channels that explain as much, the nearest wins.
            let best = &mut found[low - bytes.start];
            if best.is_none_or(|it| counter.improves_on(&it)) {
                *best = Some(Counter { channel: Some(channel), ..counter });
            }
        }
    }
    found.into_iter().flatten().collect()
}

/// The integers within `bytes` that keep rising, the best supported first. They may overlap.
pub fn clocks(group: &Group, bytes: Range<usize>) -> Vec<Field> {
    let flows = group.series(None);
    let measure = |integer: Integer| {
        let high = Integer::byte(integer.bytes().sum::<usize>() - integer.low_byte());
        let carried: i64 = steps(&flows, high).filter(|it| (1..=NEAR).contains(it)).sum();
        let steps: Vec<_> = steps(&flows, integer).collect();
        let is_tick = |step: &i64| (1..=LONGEST_TICK).contains(step);
        let support = Support::count(steps.iter().filter(|&&step| step != 0).map(is_tick));
        let distance: i64 = steps.iter().copied().filter(is_tick).sum();
        let rises = support.reaches(0.85) && support.total * 2 > steps.len();
        // A step's sign is the only evidence that also holds for bytes with few values.
        (rises && support.beats(0.5)).then_some((
            integer,
            support,
            (carried * 512 < distance.max(256), distance),
        ))
    };
    let starts = bytes.start..bytes.end.saturating_sub(1);
    let mut found: Vec<_> =
        starts.flat_map(|at| Integer::both(at, 16)).filter_map(measure).collect();
    // A window that is off by one byte rises too, but without carries, or 256 times as fast.
    found.sort_by_key(|&(_, support, rank)| (rank, Reverse(support.agree)));
    let field = |(integer, support, _): (Integer, Support, _)| {
        let integer = widen_past_16(&flows, integer, LONGEST_TICK, bytes.start);
        Field::new(integer.bytes(), Meaning::Rising(integer), support)
    };
    found.into_iter().map(field).collect()
}

/// The counter whose lowest byte is at `low`, and which has no byte before `start`.
fn counter_at(series: &[Group], low: usize, start: usize) -> Option<Counter> {
    let byte = Integer::byte(low);
    let counts = histogram(steps(series, byte).map(|step| step as u8));
    let packets = |integer: Integer, wanted: Range<i64>| {
        let steps = (0..).zip(counts).map(move |(step, count)| (integer.distance(0, step), count));
        steps.filter(move |(step, _)| wanted.contains(step))
    };
    let count = |integer, wanted| packets(integer, wanted).map(|it| it.1).sum::<usize>();
    let ones = |bits: u32| counts[1..].iter().step_by(1 << bits).sum::<usize>();
    let total: usize = counts.iter().sum();
    // Flags may share the byte. Fewer bits must explain their own wraps, and beat chance.
    let bits = (MIN_BITS..8).rev().fold(8, |best, bits| {
        let (wraps, by_chance) = (ones(bits) >> bits, (total - ones(bits)) >> bits);
        if ones(bits) >= ones(best) + wraps / 2 + by_chance * 2 + 2 { bits } else { best }
    });
    let narrow = Integer { bits, ..byte };
    let steps = Support { agree: ones(bits), total };
    if !steps.reaches(0.3) || !steps.beats(0.5_f64.powi(bits as i32)) {
        return None;
    }
    let near = -NEAR..NEAR + 1;
    // A value that only cycles or wavers makes no progress.
    let progress: i64 =
        packets(narrow, near.clone()).map(|(step, count)| step * count as i64).sum();
    let is_steady = Support { agree: count(narrow, near), total }.reaches(0.8);
    if !is_steady || progress * 2 < steps.agree as i64 {
        return None;
    }
    let (integer, is_width_guessed) = widen(series, narrow, start);
    let (repeats, backward_steps) = (count(narrow, 0..1), count(narrow, -NEAR..0));
    Some(Counter {
        integer,
        is_width_guessed,
        channel: None,
        steps,
        repeats,
        backward_steps,
        echoes: false,
    })
}

/// Returns the whole counter, and whether its width is a guess.
fn widen(series: &[Group], narrow: Integer, start: usize) -> (Integer, bool) {
    let wider = [Endian::Little, Endian::Big].into_iter().filter_map(|it| narrow.resized(16, it));
    let mut wider: Vec<_> = wider.filter(|it| narrow.bits == 8 && it.offset >= start).collect();
    wider.sort_by_key(|it| !it.is_aligned());
    if let Some(&wide) = wider.iter().find(|&&it| carries(series, narrow, it, NEAR).reaches(0.9)) {
        return (widen_past_16(series, wide, NEAR, start), false);
    }
    if carries(series, narrow, narrow, NEAR).total > 0 {
        return (narrow, false);
    }
    let is_small = |wide: &Integer| {
        let values = series.iter().flat_map(|it| it.iter()).filter_map(|it| wide.read(&it.head));
        Support::count(values.map(|value| value < 256)).reaches(0.8)
    };
    let guess = wider.into_iter().find(is_small);
    (guess.unwrap_or(narrow), true)
}

fn widen_past_16(series: &[Group], narrow: Integer, longest: i64, start: usize) -> Integer {
    let mut wider = [32, 24].into_iter().filter_map(|bits| narrow.resized(bits, narrow.endian));
    let fits = |wide: &Integer| carries(series, narrow, *wide, longest).reaches(0.9);
    wider.find(|wide| wide.offset >= start && fits(wide)).unwrap_or(narrow)
}

/// How many of the wraps of `narrow` carry into `wide`. None does unless the two also agree between
/// wraps. Only a step that follows another counts, so that a handshake cannot pass for a wrap.
fn carries(series: &[Group], narrow: Integer, wide: Integer, longest: i64) -> Support {
    let (mut wraps, mut others) = (Support::default(), Support::default());
    for run in series.iter().flat_map(|it| it.windows(3)) {
        let [before, from, to] = [0, 1, 2].map(|at| &*run[at].head);
        let forward = |from, to| narrow.step(from, to).filter(|it| (1..=longest).contains(it));
        if let (Some(_), Some(step)) = (forward(before, from), forward(from, to)) {
            let tally = if narrow.read(to) < narrow.read(from) { &mut wraps } else { &mut others };
            tally.add(wide.step(from, to) == Some(step));
        }
    }
    if others.reaches(0.8) { wraps } else { Support { agree: 0, ..wraps } }
}

fn steps(series: &[Group], integer: Integer) -> impl Iterator<Item = i64> {
    let pairs = series.iter().flat_map(|it| it.windows(2));
    pairs.filter_map(move |pair| integer.step(&pair[0].head, &pair[1].head))
}
