//! Works out a game's layout from its packets. No field names it, but only under the right one do
//! a packet's records end exactly at its terminator.

use std::sync::Arc;

use tollbridge_model::{DecodeError, Direction};

use super::records::HeaderLayout;

/// How many of a session's malformed packets are tried under other layouts.
const MAX_SEARCHES: u8 = 64;

pub const AMBIGUOUS: &str = "another layout that the game may have finds other messages in it; the decoder's settings fix the layout";

#[derive(Clone)]
pub struct Layouts<L> {
    /// The layouts that games are known to use, whatever the settings say.
    known: Arc<[L]>,
    /// The 1 to 64 layouts that the settings allow, the most common first.
    allowed: Arc<[L]>,
    /// Bit n is set while the server's packets leave `allowed[n]` possible. It is never 0.
    possible: u64,
    searches: u8,
}

impl<L: HeaderLayout> Layouts<L> {
    /// `apply` overrides in a layout what the operator has set.
    pub fn new(known: Vec<L>, apply: impl Fn(L) -> L) -> Self {
        let mut allowed = Vec::new();
        for layout in known.iter().copied().map(apply) {
            if !allowed.contains(&layout) {
                allowed.push(layout);
            }
        }
        let possible = u64::MAX >> (64 - allowed.len());
        Self { known: known.into(), allowed: allowed.into(), possible, searches: 0 }
    }

    pub fn save(&self) -> u64 {
        self.possible
    }

    /// Other settings may allow other layouts. If they allow none of those, all stay possible.
    pub fn restore(&mut self, possible: u64) {
        if let both @ 1.. = self.possible & possible {
            self.possible = both;
        }
    }

    pub fn likeliest(&self) -> L {
        self.allowed[self.possible.trailing_zeros() as usize]
    }

    pub fn possible(&self) -> impl Iterator<Item = L> {
        self.among(self.possible).map(|(_, layout)| layout)
    }

    /// Chooses the layout for a packet. Only the server's packets rule layouts out, because a
    /// client could try to mislead.
    pub fn choose(&mut self, from: Direction, fits: impl Fn(L) -> bool) -> L {
        if self.possible.is_power_of_two() {
            return self.likeliest();
        }
        if from == Direction::FromServer {
            self.narrow(self.possible, fits);
            return self.likeliest();
        }
        self.possible().find(|&layout| fits(layout)).unwrap_or(self.likeliest())
    }

    /// The layouts other than `chosen` by which the server might read a packet from this side.
    pub fn alternatives(&self, from: Direction, chosen: L) -> impl Iterator<Item = L> {
        let is_open = from == Direction::FromClient && !self.possible.is_power_of_two();
        is_open.then(|| self.possible()).into_iter().flatten().filter(move |&it| it != chosen)
    }

    /// For a packet that failed under `used`: its error with the settings that would read it, if
    /// there are any. A server's packet also brings back a layout that was ruled out by chance.
    pub fn explain(
        &mut self,
        from: Direction,
        used: L,
        error: &DecodeError,
        fits: impl Fn(L) -> bool,
    ) -> Option<DecodeError> {
        self.searches = Some(self.searches).filter(|&it| it < MAX_SEARCHES)? + 1;
        if fits(used) {
            return None;
        }
        let is_untried = |layout| self.possible().all(|tried| tried != layout);
        let better = self.known.iter().find(|&&layout| is_untried(layout) && fits(layout))?;
        let (needed, current) = (better.settings(from), used.settings(from));
        if from == Direction::FromServer {
            self.narrow(u64::MAX, fits);
        }
        let changed = needed.into_iter().filter(|setting| !current.contains(setting));
        let changed: Vec<_> = changed.map(|(key, value)| format!("`{key}: {value}`")).collect();
        let problem = format!("{}; {} would read it", error.problem, changed.join(" with "));
        Some(DecodeError { problem: problem.into(), ..error.clone() })
    }

    /// Keeps the `candidates` that fit, unless none does.
    fn narrow(&mut self, candidates: u64, fits: impl Fn(L) -> bool) {
        let fitting = self.among(candidates).filter(|&(_, layout)| fits(layout));
        if let found @ 1.. = fitting.map(|(index, _)| 1 << index).sum() {
            self.possible = found;
        }
    }

    fn among(&self, set: u64) -> impl Iterator<Item = (usize, L)> {
        self.allowed.iter().copied().enumerate().filter(move |(index, _)| set >> index & 1 == 1)
    }
}
