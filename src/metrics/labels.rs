//! Limits how many label values scripts and packets can create.

use std::collections::HashSet;
use std::sync::OnceLock;

use parking_lot::Mutex;

/// How many values get their own label. The rest count as `other`.
const MAX_VALUES: usize = 64;

#[derive(Default)]
pub(super) struct LabelLimiter {
    known: Mutex<HashSet<Box<str>>>,
    /// A copy of `known` once it is full, so that a flood of new values takes no lock.
    all: OnceLock<HashSet<Box<str>>>,
}

impl LabelLimiter {
    /// Whether `word` has a label of its own, giving it one if any is left.
    pub fn admit(&self, word: &str) -> bool {
        if let Some(all) = self.all.get() {
            return all.contains(word);
        }
        let mut known = self.known.lock();
        if known.len() < MAX_VALUES {
            known.insert(word.into());
            return true;
        }
        self.all.get_or_init(|| known.clone()).contains(word)
    }
}
