//! Joins partial bunches. They carry no index, only marks on the first and the last, so the way
//! to a whole one is from neighbour to neighbour.

use bytes::Bytes;
use hashlink::LinkedHashMap;

use super::framing::{PACKET_IDS, Partial, SEQUENCES};
use crate::decode::unreal::bunch::Bunch;
use crate::decode::unreal::wire::ahead;

const MOST_BYTES: usize = 64 << 10;
const MOST_PIECES: usize = 128;

/// The pieces that one side has sent of bunches that are not yet whole. At a bound the oldest go.
#[derive(Default)]
pub struct Partials {
    pieces: LinkedHashMap<Place, Piece>,
    size: usize,
    /// Where the latest unreliable piece went, and the packet that it came in.
    unreliable: Option<(Place, u64)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Place {
    channel: u64,
    reliable: bool,
    number: u64,
}

struct Piece {
    marks: Partial,
    data: Box<[u8]>,
    bits: usize,
}

impl Place {
    fn step(self, by: i64) -> Self {
        let number = self.number.wrapping_add_signed(by);
        Self { number: if self.reliable { number % SEQUENCES } else { number }, ..self }
    }
}

impl Partials {
    /// Gives the whole data, and its length in bits, if this was the last piece missing.
    /// `bits` is how much of the bunch belongs to it.
    pub fn add(
        &mut self,
        packet: u64,
        bunch: &Bunch,
        marks: Partial,
        bits: usize,
    ) -> Option<(Bytes, usize)> {
        let place = self.place(packet, bunch);
        let piece = Piece { marks, data: bunch.data[..bits.div_ceil(8)].into(), bits };
        self.size += piece.data.len();
        self.size -= self.pieces.insert(place, piece).map_or(0, |old| old.data.len());
        while self.pieces.len() > MOST_PIECES || self.size > MOST_BYTES {
            self.size -= self.pieces.pop_front()?.1.data.len();
        }

        let last = self.seek(place, 1, |marks| marks.is_final)?;
        let mut place = self.seek(place, -1, |marks| marks.is_initial)?;
        let (mut data, mut bits) = (Vec::new(), 0);
        loop {
            let piece = self.pieces.remove(&place)?;
            self.size -= piece.data.len();
            bits = bits.max(data.len() * 8 + piece.bits);
            data.extend_from_slice(&piece.data);
            if place == last {
                return Some((data.into(), bits));
            }
            place = place.step(1);
        }
    }

    /// Unreliable pieces have no numbers, so they are given some, with a gap where one may be lost.
    fn place(&mut self, packet: u64, bunch: &Bunch) -> Place {
        let channel = bunch.channel;
        if let Some(number) = bunch.sequence {
            return Place { channel, reliable: true, number };
        }
        let number = self.unreliable.map_or(0, |(last, last_packet)| {
            last.number + if ahead(packet, last_packet, PACKET_IDS) <= 1 { 1 } else { 2 }
        });
        self.unreliable.insert((Place { channel, reliable: false, number }, packet)).0
    }

    /// The nearest piece that is an end, if none on the way is missing.
    fn seek(&self, mut place: Place, by: i64, is_end: fn(Partial) -> bool) -> Option<Place> {
        while !is_end(self.pieces.get(&place)?.marks) {
            place = place.step(by);
        }
        Some(place)
    }
}
