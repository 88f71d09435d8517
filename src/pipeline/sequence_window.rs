//! Tells loss, reordering and duplicates from one sender's sequence numbers, which wrap.

use crate::model::{Sequence, SequenceStats};

/// How far back a packet is still told from a duplicate, and a hole may still be filled.
const WIDTH: u64 = u128::BITS as u64;
/// A longer jump is taken for a sender that counts afresh, and not for loss (as in RFC 3550).
const LONGEST_LOSS: u64 = 3_000;

#[derive(Default)]
pub struct SequenceWindow {
    newest: u64,
    /// Bit n is the packet n before the newest.
    seen: u128,
    /// The same for the numbers that are assumed to be those of unreadable packets.
    unread: u128,
    /// How many such packets have come since the newest.
    unread_since: u64,
    /// How many of those bits are packets that were sent. Zero before the first.
    span: u64,
    /// The number that would follow the last wild one, and so confirm a fresh start.
    restart_at: Option<u64>,
    /// How many of the coming numbers had been reached before a fresh start. That may have been only
    /// a burst of resends, so a gap among them is no loss.
    reached: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SequenceOrder {
    /// The newest so far. `lost` missing packets have left the window, and count as lost.
    Newest {
        lost: u64,
    },
    Late,
    Duplicate,
    /// Too far ahead to be believed by itself.
    Stray,
}

impl SequenceWindow {
    pub fn note(
        &mut self,
        Sequence { number, modulus }: Sequence,
        counted: &mut SequenceStats,
    ) -> SequenceOrder {
        let wrapped = |value: u64| value.checked_rem(modulus).unwrap_or(value);
        // How far `to` is past `from`. Where the modulus is 2⁶⁴, the arithmetic itself wraps.
        let distance = |from: u64, to: u64| {
            to.wrapping_sub(from).wrapping_add(if to < from { modulus } else { 0 })
        };
        let (number, newest) = (wrapped(number), wrapped(self.newest));
        let (ahead, behind) = (distance(newest, number), distance(number, newest));
        let is_ahead = ahead != 0 && ahead <= behind;
        let restarts = self.restart_at.take() == Some(number);

        match (self.span, is_ahead) {
            (1.., true) if ahead <= LONGEST_LOSS => self.advance(number, ahead, counted),
            (1.., false) if behind < WIDTH => self.fill(behind, counted),
            (1.., _) if !restarts => {
                self.restart_at = Some(wrapped(number.wrapping_add(1)));
                counted.reordered += u64::from(!is_ahead);
                if is_ahead { SequenceOrder::Stray } else { SequenceOrder::Late }
            }
            _ => {
                let before = std::mem::take(self);
                self.advance(number, 1, counted);
                if before.span > 0 && !is_ahead && behind <= LONGEST_LOSS {
                    self.reached = LONGEST_LOSS.min(before.reached + behind);
                }
                let lost = before.holes();
                SequenceOrder::Newest { lost }
            }
        }
    }

    /// A packet came whose number is unknown. The next gap is shorter by one.
    pub fn note_unread(&mut self) {
        self.unread_since += 1;
    }

    /// Packets that are missing, and could still come.
    pub fn holes(&self) -> u64 {
        self.span - u64::from((self.seen | self.unread).count_ones())
    }

    fn advance(&mut self, number: u64, steps: u64, counted: &mut SequenceStats) -> SequenceOrder {
        let unread = std::mem::take(&mut self.unread_since).max(self.reached).min(steps - 1);
        self.reached = self.reached.saturating_sub(steps);
        let missing = self.holes() + steps - 1 - unread;
        let marks = !u128::MAX.unbounded_shl(unread as u32) << 1;
        self.unread = self.unread.unbounded_shl(steps as u32) | marks;
        self.seen = self.seen.unbounded_shl(steps as u32) | 1;
        (self.newest, self.span) = (number, WIDTH.min(self.span + steps));
        counted.expected += steps - unread;
        counted.received += 1;
        SequenceOrder::Newest { lost: missing - self.holes() }
    }

    fn fill(&mut self, age: u64, counted: &mut SequenceStats) -> SequenceOrder {
        if self.seen >> age & 1 == 1 {
            counted.duplicates += 1;
            return SequenceOrder::Duplicate;
        }
        counted.expected += (self.unread >> age & 1) as u64;
        // It may be from before the first that came.
        counted.expected += (age + 1).saturating_sub(self.span);
        (self.seen, self.span) = (self.seen | 1 << age, self.span.max(age + 1));
        counted.received += 1;
        counted.reordered += 1;
        SequenceOrder::Late
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What was counted, and how many packets were given up for lost or still are missing.
    fn follow(modulus: u64, numbers: impl IntoIterator<Item = u64>) -> (SequenceStats, u64) {
        let (mut window, mut counted, mut gone) =
            (SequenceWindow::default(), SequenceStats::default(), 0);
        for number in numbers {
            if let SequenceOrder::Newest { lost } =
                window.note(Sequence { number, modulus }, &mut counted)
            {
                gone += lost;
            }
        }
        (counted, gone + window.holes())
    }

    #[test]
    fn known_faults_are_counted_exactly_across_wraps() {
        let mut random = fastrand::Rng::with_seed(4);
        for modulus in [256, 1_000, 16_384, 1 << 32, 0] {
            let (mut numbers, mut known) =
                (Vec::new(), SequenceStats { expected: 5_000, ..SequenceStats::default() });
            let wrap = |n: u64| n.checked_rem(modulus).unwrap_or(n);
            let number = |n: u64| wrap(n.wrapping_add(modulus.wrapping_sub(100)));
            for n in (0..5_000).step_by(4) {
                let arrivals: &[u64] = match random.u8(..8) {
                    0 => &[0, 3],
                    1 => &[0, 1, 1, 2, 3, 0],
                    2 => &[2, 0, 1, 3],
                    _ => &[0, 1, 2, 3],
                };
                numbers.extend(arrivals.iter().map(|offset| number(n + offset)));
                known.received += arrivals.len().min(4) as u64;
                known.duplicates += arrivals.len().saturating_sub(4) as u64;
                known.reordered += if arrivals[0] == 2 { 2 } else { 0 };
            }
            assert_eq!(
                follow(modulus, numbers),
                (known, known.expected - known.received),
                "{modulus}"
            );
        }
    }

    #[test]
    fn packets_that_could_not_be_read_are_not_lost() {
        for (unread, next, lost) in [(2, 4, 0), (2, 6, 2), (9, 2, 0), (300, 302, 0), (300, 310, 8)]
        {
            let (mut window, mut counted) = (SequenceWindow::default(), SequenceStats::default());
            let number = |number| Sequence { number, modulus: 0 };
            window.note(number(1), &mut counted);
            (0..unread).for_each(|_| window.note_unread());
            let order = window.note(number(next), &mut counted);
            assert_eq!(order, SequenceOrder::Newest { lost: lost - window.holes() });
            assert_eq!(counted.expected - counted.received, lost);
            if next > 2 {
                assert_eq!(window.note(number(next - 1), &mut counted), SequenceOrder::Late);
                assert_eq!(counted.expected - counted.received, lost);
            }
        }
    }

    #[test]
    fn a_burst_of_old_resends_is_no_loss_and_hides_none_that_follows() {
        let numbers = (0..1_000).chain([300, 301, 305, 420]).chain(1_000..1_100).chain([1_102]);
        let (counted, lost) = follow(1 << 16, numbers);
        assert_eq!((counted.expected - counted.received, lost), (2, 2));
    }

    #[test]
    fn a_wild_number_is_no_loss_and_two_in_a_row_are_a_fresh_start() {
        let clean = |packets| {
            (SequenceStats { expected: packets, received: packets, ..SequenceStats::default() }, 0)
        };
        assert_eq!(follow(1 << 32, [1, 2, 1 << 30, 3]), clean(3));
        assert_eq!(follow(1 << 32, [1, 2, 50_000, 50_001, 50_002]), clean(4));
        assert_eq!(follow(1 << 32, [1, 1_002]).1, 1_000);
    }
}
