//! Reassembles partial bunches. They have no index, only flags on the first and the last, so a
//! complete bunch is found by walking from each piece to its neighbours.

use bytes::Bytes;
use hashlink::LinkedHashMap;

use super::framing::{PACKET_IDS, SEQUENCES};
use crate::splits::{CONFLICT, OVER_BOUNDS};
use crate::unreal::bunch::{Bunch, Partial};
use crate::unreal::wire::ahead;

const MAX_BYTES: usize = 64 << 10;
const MAX_PIECES: usize = 128;

/// The pieces of one side's incomplete bunches. At a limit, the oldest are evicted.
#[derive(Default)]
pub struct Partials {
    pieces: LinkedHashMap<Place, Piece>,
    size: usize,
    /// Where the latest unreliable piece went, and the packet that it came in.
    unreliable: Option<(Place, u64)>,
    /// The places that the last packet changed, each with what it held before.
    replaced: Vec<(Place, Option<Piece>)>,
    unreliable_before: Option<(Place, u64)>,
    /// What was wrong with a piece of the last packet.
    unchecked: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Place {
    channel: u64,
    reliable: bool,
    number: u64,
}

#[derive(PartialEq)]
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
    /// Commits the previous packet. Limits are enforced only now, so that a retracted packet evicts
    /// nothing.
    pub fn begin_packet(&mut self) {
        self.replaced.clear();
        self.unchecked = None;
        self.unreliable_before = self.unreliable;
        while self.is_over_bounds()
            && let Some((_, oldest)) = self.pieces.pop_front()
        {
            self.size -= oldest.data.len();
        }
    }

    /// Forgets the last packet's pieces. What they completed is joined again when they are resent.
    pub fn retract(&mut self) {
        self.unreliable = self.unreliable_before;
        while let Some((place, before)) = self.replaced.pop() {
            self.set(place, before);
        }
    }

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
        let before = self.set(place, Some(piece));
        if !place.reliable {
            self.unchecked = Some("it has an unreliable piece of a split control message");
        } else if before.is_some() && before.as_ref() != self.pieces.get(&place) {
            self.unchecked = Some(CONFLICT);
        }
        self.replaced.push((place, before));

        let last = self.seek(place, 1, |marks| marks.is_final)?;
        let mut place = self.seek(place, -1, |marks| marks.is_initial)?;
        let (mut data, mut bits) = (Vec::new(), 0);
        loop {
            let piece = self.set(place, None)?;
            bits = bits.max(data.len() * 8 + piece.bits);
            data.extend_from_slice(&piece.data);
            self.replaced.push((place, Some(piece)));
            if place == last {
                return Some((data.into(), bits));
            }
            place = place.step(1);
        }
    }

    /// On the control channel, says why the receiver may reassemble the last packet's pieces
    /// differently.
    pub fn unchecked(&self) -> Option<&'static str> {
        self.unchecked.or(self.is_over_bounds().then_some(OVER_BOUNDS))
    }

    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    fn is_over_bounds(&self) -> bool {
        self.pieces.len() > MAX_PIECES || self.size > MAX_BYTES
    }

    /// Fills or empties a place, and gives what it held.
    fn set(&mut self, place: Place, piece: Option<Piece>) -> Option<Piece> {
        self.size += piece.as_ref().map_or(0, |new| new.data.len());
        let before = match piece {
            Some(piece) => self.pieces.insert(place, piece),
            None => self.pieces.remove(&place),
        };
        before.inspect(|old| self.size -= old.data.len())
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
