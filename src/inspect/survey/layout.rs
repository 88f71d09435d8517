//! Runs the detectors over a group of packets, and again over each kind of packet in it.
//!
//! Counters, lengths and echoes claim their bytes first, because a part of one would pass for a
//! constant or a kind. The remaining bytes are then read from left to right, up to the first that
//! picks a kind. What follows that byte is surveyed for each kind on its own.

use std::ops::Range;

use super::content::{self, Body};
use super::counter::{self, Counter};
use super::field::{Field, Meaning};
use super::group::{Group, Packet};
use super::kind::Position;
use super::sequence::Sequence;
use super::{constant, echo, kind, length};

/// How deep kinds may be nested.
const MAX_DEPTH: usize = 3;
/// After this many unexplained bytes, a byte with few values is taken for payload and not a kind.
const MAX_UNEXPLAINED: usize = 8;
/// Once a side has this many kinds, no more are divided.
const MAX_KINDS: usize = 96;

#[derive(Debug)]
pub struct Layout {
    /// The sizes of its packets, sorted.
    pub sizes: Vec<usize>,
    /// In order. If there are `kinds`, the last field picks among them.
    pub fields: Vec<Field>,
    /// The commonest first.
    pub kinds: Vec<(u8, Layout)>,
    pub body: Option<Body>,
}

#[derive(Default)]
pub struct Context<'a> {
    pub sequence: Option<&'a Sequence>,
    /// The other side's packets, or none if echoes are not wanted.
    pub peer: &'a [Packet],
    pub peer_sequence: Option<&'a Sequence>,
}

struct Search<'a> {
    context: &'a Context<'a>,
    kinds: usize,
    /// Every counter that was seen, with the packets that it was seen in.
    counters: Vec<(Group<'a>, Counter)>,
}

/// The fields of one group, which do not overlap, and the bytes that they may lie in.
struct Claims {
    bytes: Range<usize>,
    fields: Vec<Field>,
}

impl Layout {
    pub fn of(group: &Group, context: &Context) -> Self {
        Search { context, kinds: 0, counters: Vec::new() }.layout(group, 0, 0)
    }

    pub fn median_size(&self) -> Option<usize> {
        self.sizes.get(self.sizes.len() / 2).copied()
    }

    /// Whether `wanted` holds for a field of this layout or of any kind in it.
    pub fn has(&self, wanted: &impl Fn(&Field) -> bool) -> bool {
        self.fields.iter().any(wanted) || self.kinds.iter().any(|(_, kind)| kind.has(wanted))
    }
}

/// The counters of the whole group and of each kind in it, each with the packets that it counts.
pub fn counters_of_every_kind<'a>(group: &Group<'a>) -> Vec<(Group<'a>, Counter)> {
    const NOTHING_KNOWN: Context = Context { sequence: None, peer: &[], peer_sequence: None };
    let mut search = Search { context: &NOTHING_KNOWN, kinds: 0, counters: Vec::new() };
    search.layout(group, 0, 0);
    search.counters
}

impl<'a> Search<'a> {
    fn layout(&mut self, group: &Group<'a>, start: usize, depth: usize) -> Layout {
        let mut claims = Claims { bytes: start..group.reach().max(start), fields: Vec::new() };
        let counters = counter::counters(group, claims.bytes.clone());
        self.claim_numbers(group, &counters, &mut claims);
        let fields = self.scan(group, claims, depth);

        let split = fields.last().filter(|it| matches!(it.meaning, Meaning::Kind));
        let (split, end) =
            (split.map(|it| it.bytes.start), fields.last().map_or(start, |it| it.bytes.end));
        // Past the split, one offset is a different field in each kind, and may mimic a channel.
        let is_sound = |it: &Counter| it.channel.zip(split).is_none_or(|(at, split)| at <= split);
        self.counters.extend(counters.into_iter().filter(is_sound).map(|it| (group.clone(), it)));

        let parts = split.map(|offset| group.partition(offset)).unwrap_or_default();
        self.kinds += parts.len();
        let kinds = parts.iter().map(|(value, part)| (*value, self.layout(part, end, depth + 1)));
        let mut sizes: Vec<_> = group.iter().map(|packet| packet.size).collect();
        sizes.sort_unstable();
        let body = if split.is_none() { Body::of(group, end) } else { None };
        Layout { sizes, fields, kinds: kinds.collect(), body }
    }

    fn claim_numbers(&self, group: &Group, counters: &[Counter], claims: &mut Claims) {
        let Context { sequence, peer, peer_sequence } = *self.context;
        claims.extend(sequence.into_iter().flat_map(|it| it.fields(group)));
        claims.extend(length::lengths(group, claims.bytes.clone()));
        claims.extend(counters.iter().filter_map(|counter| {
            let echo = echo::of_counter(group, counter.integer, peer, peer_sequence);
            echo.or_else(|| counter.is_clear().then(|| counter.field()))
        }));
        for offset in claims.bytes.start..claims.bytes.end.min(echo::SEARCH_BYTES) {
            let free = claims.free_around(offset).filter(|_| !peer.is_empty());
            claims.extend(free.and_then(|free| echo::at(group, offset, free, peer, peer_sequence)));
        }
        claims.extend(counter::clocks(group, claims.bytes.clone()));
    }

    /// Returns the claimed fields with those between them, up to one that picks a kind.
    fn scan(&self, group: &Group, claims: Claims, depth: usize) -> Vec<Field> {
        let may_split = depth < MAX_DEPTH && self.kinds < MAX_KINDS;
        let (mut fields, mut offset, mut unexplained) = (Vec::new(), claims.bytes.start, 0);
        let mut follows_text = false;
        while offset < claims.bytes.end {
            let position = Position { is_nested: depth > 0, follows_unexplained: unexplained > 0 };
            let kind_at = |at: usize| {
                let support = (may_split && unexplained <= MAX_UNEXPLAINED)
                    .then(|| kind::at(group, at, position, self.context.sequence))??;
                Some(Field::new(at..at + 1, Meaning::Kind, support))
            };
            let found = match claims.fields.iter().find(|it| it.bytes.start == offset) {
                Some(field @ Field { meaning: Meaning::Channel | Meaning::Marker, role, .. }) => {
                    Some(
                        kind_at(offset)
                            .map_or_else(|| field.clone(), |it| Field { role: *role, ..it }),
                    )
                }
                Some(field) => Some(field.clone()),
                // Text varies in length, so the bytes after it do not line up.
                None if follows_text => None,
                None => claims.free_around(offset).and_then(|free| {
                    let text_at = |at| content::text_at(group, at..free.end);
                    let ends = |at| kind_at(at).or_else(|| text_at(at)).is_some();
                    (text_at(offset).or_else(|| kind_at(offset)))
                        .or_else(|| constant::at(group, offset..free.end, ends))
                }),
            };
            let Some(field) = found else {
                (offset, unexplained) = (offset + 1, unexplained + 1);
                continue;
            };
            offset = field.bytes.end;
            follows_text |= matches!(field.meaning, Meaning::Text(_));
            let is_last = matches!(field.meaning, Meaning::Kind);
            fields.push(field);
            if is_last {
                break;
            }
        }
        fields
    }
}

impl Claims {
    /// Adds each field whose bytes are still free.
    fn extend(&mut self, fields: impl IntoIterator<Item = Field>) {
        for field in fields {
            let is_taken = self.fields.iter().any(|it| it.overlaps(&field.bytes));
            if self.bytes.contains(&field.bytes.start) && !is_taken {
                self.fields.push(field);
            }
        }
    }

    /// The run of unclaimed bytes that includes `offset`.
    fn free_around(&self, offset: usize) -> Option<Range<usize>> {
        let mut free = self.bytes.clone();
        for Field { bytes, .. } in &self.fields {
            if bytes.start > offset {
                free.end = free.end.min(bytes.start);
            } else {
                free.start = free.start.max(bytes.end);
            }
        }
        free.contains(&offset).then_some(free)
    }
}
