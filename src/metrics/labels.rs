//! Bounds the label values that scripts and packets can make up.

use std::collections::HashSet;
use std::sync::OnceLock;

use parking_lot::Mutex;

/// How many get a label of their own. The rest count as `other`.
const MOST: usize = 64;

#[derive(Default)]
pub(super) struct Labels {
    known: Mutex<HashSet<Box<str>>>,
    /// `known` once it is full, so that a flood of new ones takes no lock.
    all: OnceLock<HashSet<Box<str>>>,
}

impl Labels {
    /// Whether `word` has a label of its own, giving it one if any is left.
    pub fn admit(&self, word: &str) -> bool {
        if let Some(all) = self.all.get() {
            return all.contains(word);
        }
        let mut known = self.known.lock();
        if known.len() < MOST {
            known.insert(word.into());
            return true;
        }
        self.all.get_or_init(|| known.clone()).contains(word)
    }
}
