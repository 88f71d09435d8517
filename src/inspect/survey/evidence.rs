//! Decides whether an observation could be chance.

use serde::Serialize;

/// A finding must be less likely in random bytes than one in two to this power. A survey tries
/// some thousands of hypotheses, so about one survey in a million has a finding by accident.
const SIGNIFICANT_BITS: f64 = 32.0;

/// How many of the packets that could show something do show it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, derive_more::Display)]
#[display("{agree} of {total}")]
pub struct Support {
    pub agree: usize,
    pub total: usize,
}

impl Support {
    pub fn count(trials: impl IntoIterator<Item = bool>) -> Self {
        let mut support = Self::default();
        trials.into_iter().for_each(|agrees| support.add(agrees));
        support
    }

    pub fn add(&mut self, agrees: bool) {
        self.agree += usize::from(agrees);
        self.total += 1;
    }

    /// Whether there were any trials, and at least this share of them agree.
    pub fn reaches(self, share: f64) -> bool {
        self.total > 0 && self.agree as f64 >= share * self.total as f64
    }

    /// Whether too many trials agree for each to have agreed only by this `chance`. It uses the
    /// Chernoff bound on the binomial tail, which never overstates the evidence.
    pub fn beats(self, chance: f64) -> bool {
        let share = self.agree as f64 / self.total as f64;
        let term = |p: f64, q: f64| if p > 0.0 { p * (p / q).log2() } else { 0.0 };
        let divergence = term(share, chance) + term(1.0 - share, 1.0 - chance);
        share > chance && self.total as f64 * divergence >= SIGNIFICANT_BITS
    }
}

/// The chance that `count` random bytes have given values.
pub fn chance_of_bytes(count: usize) -> f64 {
    256_f64.powi(-(count as i32))
}
