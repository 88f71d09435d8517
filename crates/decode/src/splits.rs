//! Reassembles one side's split messages, and detects when the receiver could reassemble a message
//! that the decoder does not. A filter would never see that message, so the packet is marked
//! `unchecked`.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};

use bytes::Bytes;

use super::pieces::Pieces;
use super::recent::RecentNumbers;

/// How many pieces are remembered, including those of complete and evicted messages.
const REMEMBERED: usize = 1024;
/// For how many frames a piece is remembered. It is a quarter of 16 bits, so that no protocol's
/// numbers wrap in that time.
const REMEMBERED_FRAMES: u64 = 1 << 14;

pub const OVER_BOUNDS: &str = "its split message is beyond the bounds of reassembly";
pub const CONFLICT: &str = "it contradicts an earlier piece of its split message";
const GIVEN_UP: &str = "an earlier piece of its split message is missing";

pub struct Piece<'a, K> {
    pub message: K,
    pub index: u32,
    pub count: u32,
    /// A value that must be the same in all pieces of a message.
    pub layout: u64,
    /// A value that stays the same when the piece is resent.
    pub number: u64,
    /// The sender does not resend it, so its message may never be whole.
    pub may_be_lost: bool,
    pub data: &'a [u8],
}

#[derive(Default)]
pub struct Splits<K> {
    /// The side's reliable numbers, which are committed and retracted with its pieces.
    pub recent: RecentNumbers,
    pieces: Pieces<Key<K>>,
    hasher: RandomState,
    /// Oldest first.
    history: VecDeque<Record<K>>,
    /// The unreliable messages that lacked their first piece when a message was first given up.
    /// From then on only a first piece may begin a message, so no more of these arise.
    headless: Vec<K>,
    /// How many records the last packet added.
    added: usize,
    frames: u64,
    /// See [`set_id_count`](Self::set_id_count).
    ids: Option<u64>,
    unchecked: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq, Default)]
struct Key<K> {
    message: K,
    count: u32,
    layout: u64,
    may_be_lost: bool,
}

struct Record<K> {
    message: K,
    index: u32,
    hash: u64,
    frame: u64,
    may_be_lost: bool,
    /// Its message was unfinished at a handshake, so the receiver may or may not have the piece.
    spans_handshake: bool,
}

impl<K: Copy + PartialEq> Splits<K> {
    /// Commits the previous packet, which can then no longer be retracted.
    pub fn begin_packet(&mut self) {
        if !self.pieces.has_given_up() && self.pieces.is_over_bounds(|_| true) {
            let is_headless = |key: &&Key<K>| key.may_be_lost && self.pieces.get(key, 0).is_none();
            self.headless = self.pieces.keys().filter(is_headless).map(|key| key.message).collect();
        }
        self.pieces.begin_packet_sparing(|key| !key.may_be_lost);
        self.recent.begin_packet();
        (self.added, self.unchecked) = (0, None);
        let remembered = self.ids.map_or(REMEMBERED_FRAMES, |ids| REMEMBERED_FRAMES.min(ids / 2));
        let (oldest, mut expired) = (self.frames.saturating_sub(remembered), None);
        while self.history.len() > REMEMBERED
            || self.history.front().is_some_and(|it| it.frame < oldest)
        {
            let Some(Record { message, may_be_lost, .. }) = self.history.pop_front() else { break };
            // Otherwise some pieces of a new message with its id would be ignored as resent.
            if may_be_lost
                && expired.replace(message) != Some(message)
                && self.pieces.keys().all(|key| key.message != message)
            {
                self.history.retain(|it| it.message != message);
            }
        }
    }

    /// For a protocol of which it is known only after how many messages an id is used again. Its
    /// receiver may not notice a resent piece, so one of a finished message begins a new message.
    pub fn set_id_count(&mut self, ids: u64) {
        self.ids = Some(ids);
    }

    /// Call this for every frame or command from this side, whether or not it is a piece.
    pub fn count_frame(&mut self) {
        self.frames += 1;
    }

    /// Returns the message if it is now complete. A resent piece is ignored.
    pub fn add(&mut self, piece: Piece<K>) -> Option<Bytes> {
        let Piece { message, index, count, layout, number, may_be_lost, data } = piece;
        let key = Key { message, count, layout, may_be_lost };
        let hash = self.hasher.hash_one((count, layout, number, data));
        let earlier = self.history.iter().rfind(|it| (it.message, it.index) == (message, index));
        let is_resent = earlier.is_some_and(|it| it.hash == hash);
        if is_resent && (self.ids.is_none() || self.pieces.get(&key, index).is_some()) {
            return None;
        }
        let is_new = self.pieces.keys().all(|held| *held != key);
        if (earlier.is_some() && !is_resent)
            || self.pieces.get(&key, index).is_some_and(|held| held != data)
            || self.pieces.keys().any(|held| held.message == message && *held != key)
        {
            self.mark_unchecked(CONFLICT);
        } else if may_be_lost
            && is_new
            && self.pieces.has_given_up()
            && (index > 0
                || self.headless.contains(&message)
                || self.history.iter().any(|it| it.message == message))
        {
            self.mark_unchecked(GIVEN_UP);
        }
        let frame = self.frames;
        self.history.push_back(Record {
            message,
            index,
            hash,
            frame,
            may_be_lost,
            spans_handshake: false,
        });
        self.added += 1;
        self.pieces.add(key, index, Some(count), data)
    }

    pub fn mark_unchecked(&mut self, why: &'static str) {
        self.unchecked.get_or_insert(why);
    }

    /// Says why the last packet may carry a message that the decoder does not reassemble, now or
    /// later. As long as every such packet is retracted, a message that is resent until it is
    /// complete is never evicted.
    pub fn unchecked(&self) -> Option<&'static str> {
        let is_over = || self.added > 0 && self.pieces.is_over_bounds(|key| !key.may_be_lost);
        self.unchecked.or_else(|| is_over().then_some(OVER_BOUNDS))
    }

    /// Whether a message is incomplete, or was evicted while incomplete.
    pub fn awaits_pieces(&self) -> bool {
        self.pieces.keys().next().is_some() || self.pieces.has_given_up()
    }

    /// Forgets the last packet's pieces.
    pub fn retract(&mut self) {
        self.recent.retract();
        self.pieces.retract();
        self.history.truncate(self.history.len().saturating_sub(std::mem::take(&mut self.added)));
    }

    /// Forgets the messages of a connection that has been replaced.
    pub fn forget(&mut self, is_stale: impl Fn(&K) -> bool) {
        self.pieces.forget(|key| is_stale(&key.message));
        self.history.retain(|record| !is_stale(&record.message));
        self.headless.retain(|message| !is_stale(message));
    }

    /// For a handshake that may be a repeat, after which the receiver still has its pieces. Only
    /// finished messages are forgotten, since a new connection uses their ids again.
    pub fn forget_finished(&mut self) {
        self.history.retain_mut(|record| {
            record.spans_handshake |= self.pieces.keys().any(|key| key.message == record.message);
            record.spans_handshake
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn piece(message: u32, index: u32, count: u32, data: &[u8]) -> Piece<'_, u32> {
        Piece { message, index, count, layout: 0, number: 0, may_be_lost: false, data }
    }

    /// As on a route with a filter.
    fn send(splits: &mut Splits<u32>, piece: Piece<u32>) -> Result<Option<Bytes>, &'static str> {
        splits.begin_packet();
        splits.count_frame();
        let whole = splits.add(piece);
        splits.unchecked().inspect(|_| splits.retract()).map_or(Ok(whole), Err)
    }

    #[test]
    fn a_sender_that_resends_gets_every_message_through_loss_and_refusals() {
        let (mut splits, mut random) = (Splits::default(), fastrand::Rng::with_seed(1));
        let count = |message| if message % 500 == 0 { 700 } else { 2 + message % 7 };
        let mut unsent = (0..3_000).flat_map(|it| (0..count(it)).map(move |index| (it, index)));
        let (mut unacked, mut joined, mut refused) = (VecDeque::new(), 0, 0);
        loop {
            if unacked.is_empty() {
                // RakNet's window.
                unacked.extend(unsent.by_ref().take(512));
            }
            let Some((message, index)) = unacked.pop_front() else { break };
            let outcome = (random.u8(..5) > 0)
                .then(|| send(&mut splits, piece(message, index, count(message), &[0; 1_400])));
            joined += usize::from(matches!(outcome, Some(Ok(Some(_)))));
            refused += usize::from(outcome == Some(Err(OVER_BOUNDS)));
            if !matches!(outcome, Some(Ok(_))) || random.u8(..10) == 0 {
                unacked.push_back((message, index));
            }
            assert!(refused < 100_000, "the messages block one another");
        }
        assert!(joined == 3_000 && refused > 0, "{joined} joined, {refused} refused");
    }

    #[test]
    fn a_piece_cannot_be_replaced_before_or_after_its_message_is_whole() {
        let mut splits = Splits::default();
        assert_eq!(send(&mut splits, piece(1, 0, 2, b"a")), Ok(None));
        assert_eq!(send(&mut splits, piece(1, 0, 2, b"!")), Err(CONFLICT));
        assert_eq!(send(&mut splits, piece(1, 1, 3, b"b")), Err(CONFLICT));
        assert_eq!(send(&mut splits, piece(1, 1, 2, b"b")), Ok(Some("ab".into())));
        assert_eq!(send(&mut splits, piece(1, 0, 2, b"!")), Err(CONFLICT));
        (0..=REMEMBERED_FRAMES).for_each(|_| splits.count_frame());
        assert_eq!(send(&mut splits, piece(1, 0, 2, b"c")), Ok(None));
    }

    #[test]
    fn lost_messages_make_room_and_their_other_pieces_are_refused() {
        let lossy = |message, index| Piece { may_be_lost: true, ..piece(message, index, 2, b"x") };
        let mut splits = Splits::default();
        assert_eq!(send(&mut splits, piece(0, 0, 2, b"a")), Ok(None));
        (1..2_000).for_each(|message| assert_eq!(send(&mut splits, lossy(message, 0)), Ok(None)));
        assert_eq!(send(&mut splits, lossy(1, 1)), Err(GIVEN_UP));
        assert_eq!(send(&mut splits, lossy(1_999, 1)), Ok(Some("xx".into())));
        assert_eq!(send(&mut splits, piece(0, 1, 2, b"b")), Ok(Some("ab".into())));
    }
}
