//! Splits frames that are too large for one datagram, and reassembles them.

use std::collections::VecDeque;

use bytes::Bytes;

use super::frame::{FRAGMENT_HEADER, FrameFragment, MuxFrame};
use crate::model::Packet;

/// How many frames can be incomplete at a time. Beyond that, the oldest is dropped.
const INCOMPLETE_FRAMES: usize = 4;
/// An incomplete frame is dropped this many frame numbers later, long before the numbers wrap.
const REORDERING: u16 = 256;

/// The `FRAGMENT` frames, each of at most `size` bytes, that carry `frame` under `number`.
pub fn split(frame: &[u8], number: u16, size: usize) -> impl Iterator<Item = Packet> {
    let least = frame.len().div_ceil(u8::MAX.into());
    let parts = frame.chunks(size.saturating_sub(FRAGMENT_HEADER).max(least).max(1));
    let count = parts.len() as u8;
    parts.zip(0..count).map(move |(part, index)| MuxFrame::fragment(number, index, count, part))
}

pub struct FrameReassembly {
    largest_frame: usize,
    incomplete: VecDeque<Incomplete>,
}

struct Incomplete {
    number: u16,
    parts: Vec<Option<Vec<u8>>>,
    size: usize,
}

impl FrameReassembly {
    pub fn new(largest_frame: usize) -> Self {
        Self { largest_frame, incomplete: VecDeque::new() }
    }

    /// Returns the frame if this was its last missing part. A frame that grows too large is
    /// dropped.
    pub fn add(&mut self, fragment: FrameFragment) -> Option<Bytes> {
        let FrameFragment { number, index, count, part } = fragment;
        let distance = |other: u16| (number.wrapping_sub(other) as i16).unsigned_abs();
        self.incomplete.retain(|frame| distance(frame.number) < REORDERING);
        let known = self.incomplete.iter().position(|frame| frame.number == number);
        let mut frame = known
            .and_then(|at| self.incomplete.remove(at))
            .unwrap_or_else(|| Incomplete { number, parts: vec![None; count.into()], size: 0 });
        if let Some(slot @ None) = frame.parts.get_mut(usize::from(index)) {
            frame.size += part.len();
            *slot = Some(part.to_vec());
        }
        if frame.size > self.largest_frame {
            return None;
        }
        if frame.parts.iter().all(Option::is_some) {
            return Some(frame.parts.into_iter().flatten().flatten().collect());
        }
        if self.incomplete.len() == INCOMPLETE_FRAMES {
            self.incomplete.pop_front();
        }
        self.incomplete.push_back(frame);
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fragments(frame: &[u8], number: u16) -> Vec<FrameFragment> {
        let read = |packet: Packet| match MuxFrame::parse(packet.data.clone()) {
            Some(MuxFrame::Fragment(fragment)) if packet.data.len() <= 1000 => fragment,
            other => panic!("{other:?}"),
        };
        split(frame, number, 1000).map(read).collect()
    }

    #[test]
    fn parts_are_joined_in_any_order_and_a_repeated_one_changes_nothing() {
        let (mut random, mut reassembly) =
            (fastrand::Rng::with_seed(1), FrameReassembly::new(65_510));
        for (size, number) in [996, 1001, 1990, 1991, 65_510].into_iter().zip(0..) {
            let frame: Vec<u8> = (0..size).map(|_| random.u8(..)).collect();
            let mut parts = fragments(&frame, number);
            random.shuffle(&mut parts);
            parts.insert(0, parts[0].clone());
            let joined: Vec<_> = parts.into_iter().filter_map(|it| reassembly.add(it)).collect();
            assert_eq!(joined, [frame]);
        }
    }

    #[test]
    fn a_part_is_never_joined_to_a_later_frame_with_the_same_number() {
        let mut reassembly = FrameReassembly::new(2000);
        reassembly.add(fragments(&[1; 1500], 7).remove(1));
        for number in (8..=u16::MAX).step_by(100).chain([7]) {
            let parts = fragments(&[2; 1500], number).into_iter();
            assert!(parts.filter_map(|it| reassembly.add(it)).eq([&[2; 1500][..]]), "{number}");
        }
    }

    #[test]
    fn the_oldest_incomplete_frame_gives_way_and_an_oversized_one_is_forgotten() {
        let mut reassembly = FrameReassembly::new(2000);
        let mut add = |size, number, part: usize| {
            reassembly.add(fragments(&vec![0; size], number).remove(part)).is_some()
        };
        assert_eq!([0, 1, 2, 3, 4].map(|number| add(1500, number, 0)), [false; 5]);
        assert_eq!([1, 0].map(|number| add(1500, number, 1)), [true, false]);
        assert_eq!([0, 1, 2].map(|part| add(2001, 9, part)), [false; 3]);
    }
}
