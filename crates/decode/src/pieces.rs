//! Reassembles messages that were split over several packets, within a memory limit.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

/// The limit for the largest incomplete message. It is separate so that others cannot block it.
const MAX_BYTES_OF_LARGEST: usize = 1 << 20;
/// The limit for all other incomplete messages together.
const MAX_BYTES: usize = 256 << 10;
const MAX_MESSAGES: usize = 64;
/// What a piece is charged beyond its bytes, so that empty ones are not free.
const OVERHEAD: usize = 64;

/// Allocates only for data that has arrived, whatever size a piece claims. At a limit, the oldest
/// message is evicted.
#[derive(Default)]
pub struct Pieces<K> {
    unfinished: VecDeque<Split<K>>,
    /// What the last packet completed, kept in case that packet is retracted.
    joined: Vec<Split<K>>,
    has_given_up: bool,
}

struct Split<K> {
    key: K,
    pieces: BTreeMap<u32, Box<[u8]>>,
    /// Which of the pieces came in the last packet.
    added: Vec<u32>,
    count: Option<u32>,
    size: usize,
}

impl<K: PartialEq> Pieces<K> {
    /// Commits the previous packet. Limits are enforced only now, so that a retracted packet evicts
    /// nothing.
    pub fn begin_packet(&mut self) {
        self.begin_packet_sparing(|_| false);
    }

    /// As [`begin_packet`](Self::begin_packet), but messages that are `spared` are evicted last.
    pub fn begin_packet_sparing(&mut self, spared: impl Fn(&K) -> bool) {
        self.joined.clear();
        while self.is_over_bounds(|_| true) {
            let oldest = self.unfinished.iter().position(|it| !spared(&it.key)).unwrap_or(0);
            self.unfinished.remove(oldest);
            self.has_given_up = true;
        }
        self.unfinished.iter_mut().for_each(|message| message.added.clear());
    }

    /// Adds piece `index`, counted from 0, and returns the message if it is now complete. `count`
    /// is the number of pieces, if this piece states it. If a piece repeats, the first copy is
    /// kept.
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

    /// Whether the messages that `counts` selects exceed the limits.
    pub fn is_over_bounds(&self, counts: impl Fn(&K) -> bool) -> bool {
        let sizes = self.unfinished.iter().filter(|it| counts(&it.key)).map(|it| it.size);
        let (messages, bytes, largest) = sizes
            .fold((0, 0, 0), |(count, sum, most), size| (count + 1, sum + size, size.max(most)));
        messages > MAX_MESSAGES || largest > MAX_BYTES_OF_LARGEST || bytes - largest > MAX_BYTES
    }

    pub fn has_given_up(&self) -> bool {
        self.has_given_up
    }

    /// The keys of the incomplete messages.
    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.unfinished.iter().map(|message| &message.key)
    }

    pub fn get(&self, key: &K, index: u32) -> Option<&[u8]> {
        self.unfinished.iter().find(|it| it.key == *key)?.pieces.get(&index).map(|it| &**it)
    }

    pub fn forget(&mut self, is_stale: impl Fn(&K) -> bool) {
        self.unfinished.retain(|message| !is_stale(&message.key));
        self.joined.retain(|message| !is_stale(&message.key));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl<K> Pieces<K> {
        fn size(&self) -> usize {
            self.unfinished.iter().map(|message| message.size).sum()
        }
    }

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
        for n in 0..40_000 {
            let (key, data) = if n < 20_000 { (0, &[][..]) } else { (n % 400, &[0; 1_400][..]) };
            assert_eq!(pieces.add(key, n, Some(u32::MAX), data), None);
            pieces.begin_packet();
            assert!(pieces.size() <= MAX_BYTES_OF_LARGEST + MAX_BYTES);
            assert!(pieces.unfinished.len() <= MAX_MESSAGES);
        }
    }
}
