//! Joins messages that were split over several packets, within a bound.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

/// For all the unfinished messages of one decoder.
const MOST_BYTES: usize = 256 << 10;
const MOST_MESSAGES: usize = 16;
/// What a piece is charged beyond its bytes, so that empty ones are not free.
const OVERHEAD: usize = 64;

/// Holds only what has arrived, whatever a piece claims. At a bound the oldest message is given up.
pub struct Pieces<K> {
    unfinished: VecDeque<Split<K>>,
    /// What the last packet completed, kept in case that packet is retracted.
    joined: Vec<Split<K>>,
}

struct Split<K> {
    key: K,
    pieces: BTreeMap<u32, Box<[u8]>>,
    /// Which of the pieces came in the last packet.
    added: Vec<u32>,
    count: Option<u32>,
    size: usize,
}

impl<K> Default for Pieces<K> {
    fn default() -> Self {
        Self { unfinished: VecDeque::new(), joined: Vec::new() }
    }
}

impl<K: PartialEq> Pieces<K> {
    /// Makes the last packet final. The bounds apply only now, so that a packet which is
    /// retracted has pushed nothing out.
    pub fn begin_packet(&mut self) {
        self.joined.clear();
        self.unfinished.drain(..self.unfinished.len().saturating_sub(MOST_MESSAGES));
        while self.size() > MOST_BYTES {
            self.unfinished.pop_front();
        }
        self.unfinished.iter_mut().for_each(|message| message.added.clear());
    }

    /// Adds piece `index`, from 0, and gives the whole message if that was the last one missing.
    /// `count` is how many there are, if this piece says. Of a piece that repeats, the first stands.
    pub fn add(&mut self, key: K, index: u32, count: Option<u32>, data: &[u8]) -> Option<Bytes> {
        let position = self.unfinished.iter().position(|it| it.key == key).unwrap_or_else(|| {
            let (pieces, added) = Default::default();
            self.unfinished.push_back(Split { key, pieces, added, count, size: 0 });
            self.unfinished.len() - 1
        });
        let message = &mut self.unfinished[position];
        message.count = message.count.or(count);
        message.pieces.entry(index).or_insert_with(|| {
            message.size += data.len() + OVERHEAD;
            message.added.push(index);
            data.into()
        });
        let held = message.pieces.len() as u32;
        if message.count != Some(held) || message.pieces.keys().next_back() != Some(&(held - 1)) {
            return None;
        }
        let whole = message.pieces.values().map(|piece| &**piece).collect::<Vec<_>>().concat();
        self.joined.extend(self.unfinished.remove(position));
        Some(whole.into())
    }

    /// Forgets the last packet's pieces. What they completed is joined again when they are resent.
    pub fn retract(&mut self) {
        self.unfinished.extend(self.joined.drain(..));
        self.unfinished.retain_mut(|message| {
            for index in message.added.drain(..) {
                message.size -= message.pieces.remove(&index).map_or(0, |it| it.len() + OVERHEAD);
            }
            !message.pieces.is_empty()
        });
    }

    fn size(&self) -> usize {
        self.unfinished.iter().map(|message| message.size).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_may_come_in_any_order_twice_and_between_others() {
        let mut pieces = Pieces::default();
        assert_eq!(pieces.add('a', 2, Some(3), b"c"), None);
        assert_eq!(pieces.add('b', 0, None, b"x"), None);
        assert_eq!(pieces.add('a', 0, None, b"a"), None);
        assert_eq!(pieces.add('a', 0, None, b"!"), None);
        assert_eq!(pieces.add('a', 1, None, b"b").unwrap(), "abc");
        assert_eq!(pieces.add('b', 1, Some(2), b"").unwrap(), "x");
        assert_eq!(pieces.size(), 0);
    }

    #[test]
    fn a_retracted_packet_leaves_no_trace() {
        let mut pieces = Pieces::default();
        pieces.add(0, 0, Some(2), b"a");
        pieces.begin_packet();
        (1..100).for_each(|key| assert_eq!(pieces.add(key, 0, Some(2), b""), None));
        for last in ["b", "c"] {
            assert_eq!(pieces.add(0, 1, Some(2), last.as_bytes()).unwrap(), format!("a{last}"));
            pieces.retract();
            pieces.begin_packet();
            assert_eq!(pieces.size(), 1 + OVERHEAD);
        }
    }

    #[test]
    fn no_claim_and_no_flood_gets_past_the_bounds() {
        let mut pieces = Pieces::default();
        for n in 0..20_000 {
            let (key, data) = if n < 10_000 { (0, &[][..]) } else { (n % 40, &[0; 1_400][..]) };
            assert_eq!(pieces.add(key, n, Some(u32::MAX), data), None);
            pieces.begin_packet();
            assert!(pieces.size() <= MOST_BYTES && pieces.unfinished.len() <= MOST_MESSAGES);
        }
    }
}
