//! Chooses a side's sequence number, and finds it in every packet that carries it.
//!
//! A packet of another kind may carry the same count at another offset, or not at all. A schema
//! that missed the first would report loss, and one that read the second would report nonsense.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::counter::{Counter, NEAR};
use super::echo;
use super::evidence::Support;
use super::field::{Field, Meaning, Role};
use super::group::{Group, Packet, mode};
use super::integer::Integer;
use super::layout;

/// How far into a packet of another kind the number is looked for.
const SEARCH_BYTES: usize = 32;
/// How far after the number a marker is looked for.
const MARKER_DISTANCE: usize = 4;
/// How many places a packet of another kind may be out of order.
const REORDERING: i64 = 4;

pub struct Sequence {
    counter: Counter,
    /// For each of the side's packets, the offset of its number's lowest byte, if it has a number.
    places: Vec<Option<usize>>,
}

/// The packets that are one step from a neighbour, and so are surely numbered. For each flow and
/// channel, it has their indexes and numbers.
struct Anchors(BTreeMap<FlowAndChannel, Vec<(usize, i64)>>);
type FlowAndChannel = (usize, Option<u8>);

impl Sequence {
    /// `all` has all of one side's packets, and `peer` has the other side's.
    pub fn find(all: &Group, peer: &[Packet]) -> Option<Self> {
        let mut candidates = layout::counters_of_every_kind(all);
        candidates.retain(|(group, counter)| numbers_packets(group, counter));
        for (group, counter) in &mut candidates {
            counter.echoes = echo::of_counter(group, counter.integer, peer, None).is_some();
        }
        let (group, counter) = choose(candidates)?;

        let mut sequence = Self { counter, places: vec![None; all.len()] };
        let anchors = Anchors::of(&group, &counter);
        for &(index, _) in anchors.0.values().flatten() {
            sequence.places[index] = Some(counter.integer.low_byte());
        }
        for packet in all.iter() {
            let is_alike = group.has(packet);
            let place =
                sequence.place(packet).or_else(|| sequence.locate(packet, is_alike, &anchors));
            sequence.places[packet.index] = place;
        }
        Some(sequence)
    }

    /// The offset of the lowest byte of the packet's number.
    pub fn place(&self, packet: &Packet) -> Option<usize> {
        self.places[packet.index]
    }

    /// The number's type, with its lowest byte at `low`.
    pub fn integer_at(&self, low: usize) -> Option<Integer> {
        self.counter.integer.with_low_byte(low)
    }

    /// The number, if most of `group` has it in one place, and the byte that picks its channel.
    pub fn fields(&self, group: &Group) -> Vec<Field> {
        let Some((low, agree)) = mode(group.iter().filter_map(|it| self.place(it))) else {
            return Vec::new();
        };
        let support = Support { agree, total: group.len() };
        let number = self.integer_at(low).filter(|_| support.reaches(0.5)).map(|integer| Field {
            support,
            role: Some(Role::Seq),
            ..Counter { integer, ..self.counter }.field()
        });
        // The channel may come before the byte that picks the numbered kinds.
        let channel = self.channel_at(low).filter(|_| support.reaches(0.125));
        let channel = channel.map(|at| Field::new(at..at + 1, Meaning::Channel, support));
        let channel = channel.or_else(|| self.marker(group, number.as_ref()?.integer()?));
        let channel = channel.map(|field| Field { role: Some(Role::Channel), ..field });
        number.into_iter().chain(channel).collect()
    }

    fn channel_at(&self, low: usize) -> Option<usize> {
        (low + self.counter.channel?).checked_sub(self.counter.integer.low_byte())
    }

    fn locate(&self, packet: &Packet, is_alike: bool, anchors: &Anchors) -> Option<usize> {
        let usual = self.counter.integer.low_byte();
        // One byte would fit somewhere by chance.
        let elsewhere = if self.counter.integer.width() > 1 { 0..SEARCH_BYTES } else { 0..0 };
        [usual].into_iter().chain(elsewhere).find(|&low| {
            let channel = self.channel_at(low).and_then(|at| packet.byte(at));
            let fits = |integer: Integer| {
                let (run, number) =
                    (anchors.0.get(&(packet.flow, channel))?, integer.read(&packet.head)?);
                let next = run.partition_point(|&(index, _)| index < packet.index);
                let nearby =
                    &run[next.saturating_sub(NEAR as usize)..run.len().min(next + NEAR as usize)];
                let is_usual = is_alike && low == usual;
                if nearby.iter().any(|&(_, taken)| taken == number) {
                    return Some(is_usual);
                }
                let before = run[next.checked_sub(1)?].1;
                let Some(&(_, after)) = run.get(next) else {
                    return Some(
                        low == usual
                            && (1..=REORDERING).contains(&integer.distance(before, number)),
                    );
                };
                let slack = if is_usual { NEAR } else { REORDERING };
                let gap = -slack..=integer.distance(before, after) + slack;
                Some(gap.contains(&integer.distance(before, number)))
            };
            self.integer_at(low).and_then(fits).unwrap_or(false)
        })
    }

    /// Some protocols put a placeholder where a handshake has no number yet. A schema must read it
    /// before it can tell, so this finds a later byte that sets those packets apart as a channel.
    fn marker(&self, group: &Group, number: Integer) -> Option<Field> {
        let (numbered, others): (Vec<&Packet>, Vec<_>) =
            group.iter().partition(|it| self.place(it).is_some());
        let (numbered, after) = (Group::of(numbered), number.bytes().end);
        let candidates = (after..after + MARKER_DISTANCE).filter_map(|at| {
            let usual = numbered.column(at).next().filter(|_| numbered.distinct(at) == 1)?;
            let marked = others.iter().filter(|it| it.byte(at).is_some_and(|byte| byte != usual));
            let placeholders: Vec<_> = marked.map(|it| number.read(&it.head)).collect();
            let support =
                Support { agree: numbered.len() + placeholders.len(), total: group.len() };
            let is_placeholder = BTreeSet::from_iter(placeholders).len() == 1;
            is_placeholder.then(|| Field::new(at..at + 1, Meaning::Marker, support))
        });
        candidates.min_by_key(|field| Reverse(field.support.agree))
    }
}

impl Anchors {
    fn of(group: &Group, counter: &Counter) -> Self {
        let integer = counter.integer;
        let runs = group.series(counter.channel).into_iter().map(|series| {
            let key = (series[0].flow, counter.channel.and_then(|at| series[0].byte(at)));
            let pairs =
                series.windows(2).filter(|it| integer.step(&it[0].head, &it[1].head) == Some(1));
            let mut run: Vec<_> = pairs
                .flatten()
                .filter_map(|it| Some((it.index, integer.read(&it.head)?)))
                .collect();
            run.dedup();
            (key, run)
        });
        Self(runs.collect())
    }
}

/// Picks the counter that numbers the most packets.
fn choose(mut candidates: Vec<(Group, Counter)>) -> Option<(Group, Counter)> {
    // An acknowledgement counts up too, but it stalls, and the other side sends it first.
    let score = |it: &Counter| it.steps.agree.saturating_sub(it.repeats) >> u8::from(it.echoes);
    candidates.sort_by_key(|(_, counter)| Reverse(score(counter)));
    let (best, counter) = candidates.first()?.clone();
    // If another kind is about as frequent, the larger is data and the smaller answers data.
    let bytes = |group: &Group| group.iter().map(|packet| packet.size).sum::<usize>();
    let rival = candidates.into_iter().find(|(group, it)| {
        let is_other_kind = !group.iter().any(|packet| best.has(packet));
        score(it) * 16 >= score(&counter) * 15 && is_other_kind && bytes(group) > bytes(&best)
    });
    rival.or(Some((best, counter)))
}

/// Whether the counter gives nearly every packet a number of its own. One that stalls or keeps
/// starting again cannot measure loss.
fn numbers_packets(group: &Group, counter: &Counter) -> bool {
    let memory = 1 << (counter.integer.bits.min(8) - 1);
    let mut fresh = Support::default();
    for series in group.series(counter.channel) {
        let numbers: Vec<_> =
            series.iter().filter_map(|it| counter.integer.read(&it.head)).collect();
        for (at, number) in numbers.iter().enumerate() {
            fresh.add(!numbers[at.saturating_sub(memory)..at].contains(number));
        }
    }
    fresh.reaches(0.75)
}
