//! A session's history: a sample for each second with traffic, in bounded memory.

use std::num::NonZeroU16;
use std::time::Duration;

use bytes::{Buf, BufMut};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Totals;
use crate::model::base64;
use crate::model::{Moment, Quality, overall_loss};

pub(super) const MOST: usize = 1024;
/// This many of the newest samples are never merged.
pub(super) const FINE: usize = 300;

const SAVED_SIZE: usize = 48;

#[derive(Clone, Default)]
pub(super) struct Samples(Vec<Sample>);

#[derive(Clone, Copy)]
pub struct Sample {
    /// In milliseconds, the first since the Unix epoch.
    end: u64,
    span: u32,
    /// By sender.
    pub sides: [Figures; 2],
}

/// Packed, as `Sample` has no room for padding.
#[derive(Clone, Copy, Default)]
#[repr(Rust, packed(2))]
pub struct Figures {
    pub packets: u32,
    /// Exact up to 16 MiB, and never too small for a long span.
    pub bytes: f32,
    pub dropped: u16,
    rtt: Option<ShortSpan>,
    jitter: Option<ShortSpan>,
    longest_gap: Option<ShortSpan>,
    /// In ten-thousandths, plus one.
    loss: Option<NonZeroU16>,
}

/// Microseconds to three digits: five bits of exponent, then eleven of mantissa.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ShortSpan(NonZeroU16);

impl Samples {
    pub fn as_slice(&self) -> &[Sample] {
        &self.0
    }

    pub fn push(&mut self, sample: Sample) {
        if self.0.len() == MOST {
            self.thin();
        }
        if self.0.len() == self.0.capacity() {
            // The capacity starts at one, not at `Vec`'s four, because many sessions have only one sample.
            self.0.reserve_exact(self.0.len().max(1));
        }
        self.0.push(sample);
    }

    pub fn latest(&self, count: usize) -> Self {
        Self(self.0[self.0.len().saturating_sub(count)..].into())
    }

    /// Adds those of `later` that came after its own.
    pub fn append(&mut self, later: Self) {
        let last = self.0.last().map_or(0, |sample| sample.end);
        later.0.into_iter().filter(|sample| sample.end > last).for_each(|sample| self.push(sample));
    }

    pub fn shrink(&mut self) {
        self.0.shrink_to_fit();
    }

    /// Merges pairs of older samples, sparing those that are much longer than the mean. The past
    /// then coarsens evenly, where merging all would soon leave the first hours in one sample.
    fn thin(&mut self) {
        let older = &self.0[..MOST - FINE];
        let pairs = older.chunks_exact(2).map(|pair| u64::from(pair[0].merge(pair[1]).span));
        let longest = pairs.sum::<u64>() / (older.len() as u64 / 2) * 3 / 2;
        let (mut left, mut is_merged) = (older.len() - 1, false);
        self.0.dedup_by(|later, earlier| {
            let both = earlier.merge(*later);
            is_merged = left > 0 && !is_merged && u64::from(both.span) <= longest;
            left = left.saturating_sub(1);
            if is_merged {
                *earlier = both;
            }
            is_merged
        });
    }
}

impl Sample {
    pub(super) fn new(end: Duration, span: Duration, sides: [Figures; 2]) -> Self {
        let span = span.as_millis().try_into().unwrap_or(u32::MAX);
        Self { end: end.as_millis() as u64, span, sides }
    }

    pub fn end(&self) -> Duration {
        Duration::from_millis(self.end)
    }

    pub fn span(&self) -> Duration {
        Duration::from_millis(self.span.into())
    }

    fn merge(self, later: Self) -> Self {
        // The date may have been set back between the two.
        let between = later.end.saturating_sub(self.end).max(later.span.into());
        Self {
            end: later.end,
            span: self.span.saturating_add(between.try_into().unwrap_or(u32::MAX)),
            sides: [0, 1].map(|side| self.sides[side].merge(later.sides[side])),
        }
    }
}

impl Figures {
    pub(super) fn new(traffic: Totals, quality: &mut Quality, now: Moment) -> Self {
        let (ended_gap, loss) = quality.take_recent();
        let silence = quality.last_packet().filter(|_| traffic.packets == 0).map(|last| now - last);
        let longest_gap = ended_gap.max(silence);
        Self {
            packets: traffic.packets.try_into().unwrap_or(u32::MAX),
            bytes: traffic.bytes as f32,
            dropped: traffic.dropped.try_into().unwrap_or(u16::MAX),
            rtt: quality.rtt().map(ShortSpan::from),
            jitter: quality.jitter().map(ShortSpan::from),
            longest_gap: longest_gap.map(ShortSpan::from),
            loss: loss.map(short_share),
        }
    }

    pub fn rtt(self) -> Option<Duration> {
        self.rtt.map(Duration::from)
    }

    pub fn jitter(self) -> Option<Duration> {
        self.jitter.map(Duration::from)
    }

    pub fn longest_gap(self) -> Option<Duration> {
        self.longest_gap.map(Duration::from)
    }

    pub fn loss(self) -> Option<f64> {
        self.loss.map(|loss| f64::from(loss.get() - 1) / 1e4)
    }

    /// Keeps the worst of each span, so that a spike outlives the second that it was in.
    fn merge(self, other: Self) -> Self {
        let share = |it: Self| Some((it.packets.into(), it.loss()?));
        Self {
            packets: self.packets.saturating_add(other.packets),
            bytes: self.bytes + other.bytes,
            dropped: self.dropped.saturating_add(other.dropped),
            rtt: self.rtt.max(other.rtt),
            jitter: self.jitter.max(other.jitter),
            longest_gap: self.longest_gap.max(other.longest_gap),
            loss: overall_loss([self, other].into_iter().filter_map(share)).map(short_share),
        }
    }
}

/// Base64 of 48 bytes for each sample: its fields in their order, with 0 for what is not known.
impl Serialize for Samples {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::new();
        for &Sample { end, span, sides } in &self.0 {
            bytes.put_u64(end);
            bytes.put_u32(span);
            for Figures { packets, bytes: size, dropped, rtt, jitter, longest_gap, loss } in sides {
                bytes.put_u32(packets);
                bytes.put_f32(size);
                bytes.put_u16(dropped);
                let [rtt, jitter, gap] = [rtt, jitter, longest_gap].map(|span| span.map(|it| it.0));
                [rtt, jitter, gap, loss]
                    .into_iter()
                    .for_each(|it| bytes.put_u16(it.map_or(0, NonZeroU16::get)));
            }
        }
        base64::serialize(&bytes, serializer)
    }
}

impl<'de> Deserialize<'de> for Samples {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let side = |bytes: &mut &[u8]| {
            let (packets, size, dropped) = (bytes.get_u32(), bytes.get_f32(), bytes.get_u16());
            let [rtt, jitter, longest_gap] =
                [(); 3].map(|()| NonZeroU16::new(bytes.get_u16()).map(ShortSpan));
            Figures {
                packets,
                bytes: size,
                dropped,
                rtt,
                jitter,
                longest_gap,
                loss: NonZeroU16::new(bytes.get_u16()),
            }
        };
        let sample = |mut bytes: &[u8]| Sample {
            end: bytes.get_u64(),
            span: bytes.get_u32(),
            sides: [side(&mut bytes), side(&mut bytes)],
        };
        let bytes: Vec<u8> = base64::deserialize(deserializer)?;
        Ok(Self(bytes.chunks_exact(SAVED_SIZE).take(MOST).map(sample).collect()))
    }
}

fn short_share(share: f64) -> NonZeroU16 {
    NonZeroU16::MIN.saturating_add((share * 1e4).round() as u16)
}

impl From<Duration> for ShortSpan {
    fn from(span: Duration) -> Self {
        let micros = span.as_micros().clamp(1, 0x7ff << 31);
        let shift = micros.ilog2().saturating_sub(10);
        let bits = (shift << 11) as u16 | (micros >> shift) as u16;
        Self(bits.try_into().expect("the mantissa is at least 1"))
    }
}

impl From<ShortSpan> for Duration {
    fn from(ShortSpan(bits): ShortSpan) -> Self {
        Self::from_micros(u64::from(bits.get() & 0x7ff) << (bits.get() >> 11))
    }
}
