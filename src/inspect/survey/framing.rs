//! Finds the `framing` of a TCP stream.
//!
//! Programs write whole messages, so a segment usually ends where a message does. A wrong framing
//! loses its place, and meets the end of a segment only by chance.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt;

use super::evidence::Support;
use super::integer::Integer;
use super::sample::{Payload, Sample};
use crate::framing::Deframer;
use crate::model::{Arrival, Direction};

/// The furthest into a frame that its length may be, and the most bytes that it may leave out.
const MAX_OFFSET: usize = 8;
const MAX_ADJUST: i64 = 8;
const MAX_FRAME: usize = 1 << 20;
/// How many streams are tried, and how much of each.
const STREAMS: usize = 16;
const SEGMENTS: usize = 128;
const FRAMES: usize = 1_024;
/// A segment this large may have been cut by the network, so its end is no evidence against.
const FULL_SEGMENT: usize = 1_200;
/// Any constant would pass for the length of frames that are all of one size.
const MIN_SIZES: usize = 3;
const LONGEST_VARINT: usize = 3;

#[derive(Debug)]
pub struct FramingFit {
    pub rule: Rule,
    /// The segments that end where a frame does.
    pub support: Support,
}

#[derive(Clone, Copy, Debug)]
pub enum Rule {
    /// The number of bytes after the length is its value plus `adjust`.
    Length {
        integer: Integer,
        adjust: i64,
    },
    Varint,
    Line,
}

/// One direction of a flow.
#[derive(Default)]
struct Stream {
    bytes: Vec<u8>,
    /// Where each segment ends, and whether it is full.
    ends: Vec<(usize, bool)>,
}

pub fn detect(sample: &Sample) -> Option<FramingFit> {
    let mut streams: Vec<_> = (sample.flows.iter())
        .flat_map(|flow| Direction::BOTH.map(|from| Stream::of(&flow.payloads, from)))
        .collect();
    streams.sort_by_key(|stream| Reverse(stream.ends.len()));
    streams.truncate(STREAMS);
    let lengths = (0..=MAX_OFFSET).flat_map(Integer::lengths).flat_map(|integer| {
        let header = integer.bytes().end as i64;
        (-header..=MAX_ADJUST).map(move |adjust| Rule::Length { integer, adjust })
    });
    let rules = [Rule::Line, Rule::Varint].into_iter().chain(lengths);
    let fits = rules.filter_map(|rule| Some(FramingFit { rule, support: rule.test(&streams)? }));
    fits.min_by_key(|fit| (Reverse(fit.support.agree), fit.rule.rank()))
}

impl FramingFit {
    /// Divides the sample's streams as a route with this framing would.
    pub fn apply(&self, sample: &mut Sample) {
        let framing = crate::config::framing(&self.rule.to_string());
        let Ok(framing) = framing else { return };
        sample.split(|| {
            let mut deframers = Direction::BOTH.map(|_| Some(Deframer::new(framing, MAX_FRAME)));
            move |segment: &Payload| {
                let (deframer, mut arrivals) = (&mut deframers[segment.from as usize], Vec::new());
                // A stream is not read past a broken frame.
                deframer.take_if(|it| it.feed(&segment.data, &mut arrivals).is_err());
                let packets = arrivals.into_iter().filter_map(|arrival| match arrival {
                    Arrival::Packet(packet) => Some(packet.data),
                    _ => None,
                });
                packets.collect()
            }
        });
    }
}

impl Rule {
    fn test(self, streams: &[Stream]) -> Option<Support> {
        let (mut support, mut sizes) = (Support::default(), Vec::new());
        for Stream { bytes, ends } in streams {
            let (mut boundary, limit) = (Some(0), sizes.len() + FRAMES);
            for &(end, is_full) in ends {
                while let Some(start) = boundary.filter(|&at| at < end && sizes.len() < limit) {
                    let size = self.frame_size(&bytes[start..]);
                    sizes.extend(size);
                    boundary = size.map(|size| start + size);
                }
                if sizes.len() == limit {
                    break;
                }
                if boundary == Some(end) || !is_full {
                    support.add(boundary == Some(end));
                }
            }
        }
        let chance = sizes.len() as f64 / sizes.iter().sum::<usize>() as f64;
        let fits = support.reaches(0.75) && support.beats(chance);
        (fits && BTreeSet::from_iter(sizes).len() >= MIN_SIZES).then_some(support)
    }

    /// The size of the frame that starts `bytes`, which is never zero.
    fn frame_size(self, bytes: &[u8]) -> Option<usize> {
        let size = match self {
            Self::Length { integer, adjust } => {
                integer.bytes().end + usize::try_from(integer.read(bytes)? + adjust).ok()?
            }
            Self::Varint => {
                let width = bytes.iter().take(LONGEST_VARINT).position(|&it| it < 0x80)? + 1;
                let groups = bytes[..width].iter().rev();
                width + groups.fold(0, |value, &byte| value << 7 | usize::from(byte & 0x7f))
            }
            Self::Line => {
                let is_control = |byte: &u8| byte.is_ascii_control() && !b"\t\r".contains(byte);
                bytes.iter().position(is_control).filter(|&at| bytes[at] == b'\n')? + 1
            }
        };
        (size <= MAX_FRAME).then_some(size)
    }

    /// Small frames fit several rules. The lowest rank is the likeliest: a length that counts
    /// either all of its frame or what follows it, comes early, and is wide.
    fn rank(self) -> (bool, usize, Reverse<usize>) {
        let Self::Length { integer, adjust } = self else { return (false, 0, Reverse(1)) };
        let is_usual = adjust == 0 || adjust == -(integer.bytes().end as i64);
        (!is_usual, integer.offset, Reverse(integer.width()))
    }
}

/// The value of a route's `framing`.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Length { integer: integer @ Integer { offset: 0, .. }, adjust: 0 } => {
                integer.fmt(f)
            }
            Self::Length { integer, adjust } => {
                write!(f, "{{length: {integer}, offset: {}, adjust: {adjust}}}", integer.offset)
            }
            Self::Varint => f.write_str("varint"),
            Self::Line => f.write_str("line"),
        }
    }
}

impl Stream {
    fn of(payloads: &[Payload], from: Direction) -> Self {
        let mut stream = Self::default();
        for segment in payloads.iter().filter(|it| it.from == from).take(SEGMENTS) {
            stream.bytes.extend_from_slice(&segment.data);
            stream.ends.push((stream.bytes.len(), segment.size >= FULL_SEGMENT));
        }
        stream
    }
}
