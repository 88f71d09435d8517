//! Reassembles one direction of a TCP stream: it orders the segments and removes duplicate bytes.

use std::collections::BTreeMap;

use pnet::packet::tcp::TcpFlags::{FIN, SYN};
use pnet::packet::tcp::TcpPacket;

use super::has_flag;
use crate::CapturedPacket;

/// The most bytes that are buffered behind a gap. Beyond that, the gap is treated as permanent.
const EARLY_BYTES: usize = 4 << 20;
/// The estimated cost of a buffered segment beyond its data.
const OVERHEAD: usize = 128;
/// A segment further than this from the stream belongs to a later connection on the same ports.
const WINDOW: u64 = 64 << 20;

/// Positions count from the first byte that the capture could show, and do not wrap.
#[derive(Default)]
pub struct Reassembler {
    /// The sequence number at position 0.
    origin: Option<u32>,
    position: i64,
    acknowledged: i64,
    /// The position of the FIN, until the stream reaches it.
    fin: Option<i64>,
    /// Out-of-order segments by position: the captured bytes, and the length that was sent.
    early: BTreeMap<i64, (Box<[u8]>, usize)>,
    /// The memory that `early` takes.
    pub early_bytes: usize,
}

pub enum Run<'a> {
    /// The next bytes of the stream: those that were captured, and how many were sent.
    Bytes(&'a [u8], usize),
    /// Bytes that the capture does not have.
    Gap,
    End,
}

impl Reassembler {
    /// Whether the segment can belong to this stream.
    pub fn fits(&self, tcp: &TcpPacket) -> bool {
        match self.origin {
            None => true,
            Some(origin) if has_flag(tcp, SYN) => origin == tcp.get_sequence().wrapping_add(1),
            Some(origin) => {
                self.locate(origin, tcp.get_sequence()).abs_diff(self.position) <= WINDOW
            }
        }
    }

    pub fn add(&mut self, segment: &CapturedPacket, tcp: &TcpPacket, out: &mut impl FnMut(Run)) {
        let sequence = tcp.get_sequence().wrapping_add(has_flag(tcp, SYN).into());
        let origin = *self.origin.get_or_insert(sequence);
        let (start, data, length) = (self.locate(origin, sequence), segment.data, segment.length);
        if has_flag(tcp, FIN) {
            self.fin = Some(start + length as i64);
        }
        if start <= self.position {
            self.give(start, data, length, out);
        } else if length > self.early.get(&start).map_or(0, |held| held.1) {
            self.early_bytes += OVERHEAD + data.len();
            if let Some((shorter, _)) = self.early.insert(start, (data.into(), length)) {
                self.early_bytes -= OVERHEAD + shorter.len();
            }
        }
        self.release(out);
    }

    /// Skips gaps up to `sequence`. Acknowledged bytes are not resent, even if the capture missed
    /// them.
    pub fn acknowledge(&mut self, sequence: u32, out: &mut impl FnMut(Run)) {
        let position = self.origin.map(|origin| self.locate(origin, sequence));
        if let Some(position) = position.filter(|it| it.abs_diff(self.position) <= WINDOW) {
            self.acknowledged = self.acknowledged.max(position);
            self.release(out);
        }
    }

    /// Skips all remaining gaps.
    pub fn end(&mut self, out: &mut impl FnMut(Run)) {
        self.acknowledged = self.early.last_key_value().map_or(0, |(start, _)| *start);
        self.release(out);
        if self.fin.take().is_some() {
            out(Run::Gap);
        }
        out(Run::End);
    }

    fn locate(&self, origin: u32, sequence: u32) -> i64 {
        let expected = origin.wrapping_add(self.position as u32);
        self.position + i64::from(sequence.wrapping_sub(expected).cast_signed())
    }

    fn release(&mut self, out: &mut impl FnMut(Run)) {
        while let Some(first) = self.early.first_entry() {
            let start = *first.key();
            if start > self.position {
                if start > self.acknowledged && self.early_bytes <= EARLY_BYTES {
                    break;
                }
                self.position = start;
                out(Run::Gap);
            }
            let (data, length) = first.remove();
            self.early_bytes -= OVERHEAD + data.len();
            self.give(start, &data, length, out);
        }
        if self.fin.take_if(|fin| *fin <= self.position).is_some() {
            out(Run::End);
        }
    }

    /// Emits a segment, without any part that has been emitted already.
    fn give(&mut self, start: i64, data: &[u8], length: usize, out: &mut impl FnMut(Run)) {
        let seen = (self.position - start) as usize;
        if seen < length {
            self.position = start + length as i64;
            out(Run::Bytes(data.get(seen..).unwrap_or_default(), length - seen));
        }
    }
}
