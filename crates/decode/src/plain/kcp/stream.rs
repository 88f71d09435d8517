//! Finds the messages in one side's segments.
//!
//! A segment says how many more its message has, but not whether it is the first. A message starts
//! where the one before it ends, so it is complete only once that end is known too. A lone last
//! segment is shown as a whole message, and is also held in case it proves to be a piece.

use std::collections::HashMap;
use std::hash::BuildHasher;

use bytes::Bytes;

use crate::pieces::Pieces;
use crate::splits::{CONFLICT, OVER_BOUNDS};

/// How many segments are remembered on each side of the next one that the receiver needs.
const WINDOW: i32 = 1024;
const SLOTS: u32 = 2 * WINDOW as u32;

pub const OUT_OF_WINDOW: &str = "its segment is outside the receiver's window";
pub const NO_START: &str = "the start of its split message is not known yet";

#[derive(Default)]
pub struct Stream {
    /// The next segment that the receiver needs, as it last said.
    una: Option<u32>,
    /// By sequence number, modulo `SLOTS`.
    seen: HashMap<u32, Seen>,
    /// The slots that the last packet wrote to, each with what it held before.
    replaced: Vec<(u32, Option<Seen>)>,
    /// A message's key is its last sequence number, and its pieces count back from there.
    pieces: Pieces<u32>,
    /// The messages that the last packet completed, held in case it is retracted.
    finished: Vec<u32>,
    unchecked: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq)]
struct Seen {
    sequence: u32,
    remaining: u8,
    hash: u64,
    /// It has not been shown as a message, although it may be one.
    is_withheld: bool,
}

pub struct Arrival {
    pub is_piece: bool,
    pub is_resent: bool,
}

impl Stream {
    /// Commits the previous packet, which can then no longer be retracted.
    pub fn begin_packet(&mut self) {
        self.pieces.forget(|last| self.finished.contains(last));
        self.pieces.begin_packet();
        self.finished.clear();
        self.replaced.clear();
        self.unchecked = None;
    }

    pub fn acknowledge(&mut self, una: u32) {
        self.una = Some(una);
    }

    pub fn is_answered(&self) -> bool {
        self.una.is_some()
    }

    pub fn add(
        &mut self,
        sequence: u32,
        remaining: u8,
        data: &[u8],
        shows_only_whole: bool,
    ) -> Arrival {
        let is_piece = remaining > 0 || self.ends_split_message(sequence);
        // Before the receiver's first packet, the start of this segment's message may never be known.
        let is_withheld =
            shows_only_whole && !is_piece && self.is_answered() && !self.follows_known(sequence);
        let segment =
            Seen { sequence, remaining, hash: self.seen.hasher().hash_one(data), is_withheld };
        let is_resent = self.get(sequence).is_some_and(|it| Seen { is_withheld, ..it } == segment);
        // Under a filter it is then dropped and sent again, since it cannot be changed once it has passed.
        self.unchecked = self.unchecked.or(is_withheld.then_some(NO_START));
        // A new connection may use the old one's `conv`, and its first message gets an answer.
        let is_restart = sequence == 0 && !is_piece && self.lead(0).is_some_and(|it| it < -WINDOW);
        if !is_resent && !is_restart {
            self.unchecked = self.unchecked.or(self.unchecked_reason(segment, is_piece));
            let slot = sequence % SLOTS;
            self.replaced.push((slot, self.seen.insert(slot, segment)));
            if is_piece || !self.follows_known(sequence) {
                let last = sequence.wrapping_add(remaining.into());
                self.pieces.add(last, remaining.into(), None, data);
            }
        }
        Arrival { is_piece: is_piece || is_withheld, is_resent }
    }

    /// Returns the split messages that are now complete, in order, each with its number of pieces.
    pub fn join(&mut self) -> Vec<(u32, Bytes)> {
        let mut held: Vec<u32> = self.pieces.keys().copied().collect();
        held.sort_unstable();
        let mut joined = Vec::new();
        for last in held {
            let mut run: Vec<_> = (0..).map_while(|back| self.pieces.get(&last, back)).collect();
            let count = run.len() as u32;
            if count > 0 && self.follows_known(last.wrapping_sub(count - 1)) {
                self.finished.push(last);
                run.reverse();
                let is_new = count > 1 || self.get(last).is_some_and(|it| it.is_withheld);
                joined.extend(is_new.then(|| (count, run.concat().into())));
            } else if count > 1 && self.una.is_none() && !self.replaced.is_empty() {
                // The receiver may have had the segment before these when the decoder began.
                self.unchecked.get_or_insert(NO_START);
            }
        }
        joined
    }

    /// Says why the receiver may get a message from the last packet that the decoder does not show.
    pub fn unchecked(&self) -> Option<&'static str> {
        let is_unfinished = |last: &u32| !self.finished.contains(last);
        let is_over = || !self.replaced.is_empty() && self.pieces.is_over_bounds(is_unfinished);
        self.unchecked.or_else(|| is_over().then_some(OVER_BOUNDS))
    }

    /// Whether a message is incomplete, or was evicted while incomplete.
    pub fn awaits_pieces(&self) -> bool {
        self.pieces.keys().any(|last| !self.finished.contains(last)) || self.pieces.has_given_up()
    }

    /// Forgets the last packet's segments.
    pub fn retract(&mut self) {
        self.pieces.retract();
        self.finished.clear();
        for (slot, before) in self.replaced.drain(..).rev() {
            match before {
                Some(segment) => self.seen.insert(slot, segment),
                None => self.seen.remove(&slot),
            };
        }
    }

    /// Says why a new segment could make the receiver join other pieces than the decoder does.
    fn unchecked_reason(&self, new: Seen, is_piece: bool) -> Option<&'static str> {
        let is_outside = match self.lead(new.sequence) {
            Some(lead) => !(if is_piece { 0 } else { -WINDOW }..WINDOW).contains(&lead),
            None => {
                let occupant = self.seen.get(&(new.sequence % SLOTS));
                occupant.is_some_and(|it| it.sequence != new.sequence)
                    || new.sequence.checked_add(new.remaining.into()).is_none()
            }
        };
        // A receiver joins segments up to one with none remaining, whatever the others say.
        let counts_down = |a: Seen, b: Seen| a.remaining == 0 || a.remaining - 1 == b.remaining;
        let is_held = || self.pieces.get(&new.sequence, 0).is_some();
        let conflicts = self
            .get(new.sequence.wrapping_sub(1))
            .is_some_and(|it| !counts_down(it, new))
            || self.get(new.sequence.wrapping_add(1)).is_some_and(|it| !counts_down(new, it))
            || self.get(new.sequence).is_some_and(|it| is_piece || it.remaining > 0 || is_held());
        conflicts.then_some(CONFLICT).or(is_outside.then_some(OUT_OF_WINDOW))
    }

    fn ends_split_message(&self, sequence: u32) -> bool {
        match self.get(sequence.wrapping_sub(1)) {
            Some(before) => before.remaining > 0,
            None => (1..=u8::MAX).any(|back| self.pieces.get(&sequence, back.into()).is_some()),
        }
    }

    /// Whether no segment can still arrive just before this one.
    fn follows_known(&self, sequence: u32) -> bool {
        sequence == 0
            || self.get(sequence - 1).is_some()
            || self.lead(sequence).is_some_and(|lead| lead <= 0)
    }

    /// How far a segment is ahead of the next one that the receiver needs.
    fn lead(&self, sequence: u32) -> Option<i32> {
        self.una.map(|una| sequence.wrapping_sub(una).cast_signed())
    }

    fn get(&self, sequence: u32) -> Option<Seen> {
        self.seen.get(&(sequence % SLOTS)).copied().filter(|it| it.sequence == sequence)
    }
}
