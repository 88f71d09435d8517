//! Detects retransmissions of reliable messages.

const SLOTS: usize = 128;

/// A hash table with the last number seen in each slot. A number that was overwritten counts as
/// new.
pub struct RecentNumbers {
    slots: [u32; SLOTS],
    /// The slots that the last packet wrote to, each with what it held before.
    replaced: Vec<(usize, u32)>,
}

impl Default for RecentNumbers {
    fn default() -> Self {
        Self { slots: [u32::MAX; SLOTS], replaced: Vec::new() }
    }
}

impl RecentNumbers {
    /// Commits the previous packet, which can then no longer be retracted.
    pub fn begin_packet(&mut self) {
        self.replaced.clear();
    }

    /// Records a number of up to 24 bits, and returns whether it was already there.
    pub fn repeats(&mut self, channel: u8, number: u32) -> bool {
        // Channels all count from the same start, so each begins at a slot of its own.
        let slot = (number as usize + usize::from(channel) * 37) % SLOTS;
        let mark = u32::from(channel) << 24 | number;
        let before = std::mem::replace(&mut self.slots[slot], mark);
        self.replaced.push((slot, before));
        before == mark
    }

    /// Forgets the last packet's numbers.
    pub fn retract(&mut self) {
        self.replaced.drain(..).rev().for_each(|(slot, before)| self.slots[slot] = before);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_that_comes_round_again_is_new() {
        let mut recent = RecentNumbers::default();
        assert!(!(0..200_000).any(|number| recent.repeats(1, number % 65_536)));
        assert_eq!([1, 2, 2].map(|channel| recent.repeats(channel, 3_391)), [true, false, true]);
    }
}
