//! A list's entries, in tables whose look-ups cost about the same at any size.

use std::hash::{BuildHasher, Hash, RandomState};
use std::net::IpAddr;
use std::path::Path;
use std::sync::LazyLock;

use hashbrown::HashTable;

use super::line::{self, Entry, MAX_NAME};
use crate::model::AddressSet;

/// The most skipped lines that are described. All are counted.
const MAX_MESSAGES: usize = 10;

#[derive(Clone, Default)]
pub struct Entries {
    /// Names and single addresses are held as keyed hashes, so a million are one allocation. Nobody
    /// knows the key, and among a million entries a false match has a chance of 1 in 10¹³.
    hashes: HashTable<u64>,
    pub ranges: AddressSet,
    /// How many lines of the text had an entry.
    pub count: usize,
    pub skipped: SkippedLines,
    /// The hash of the text, unless entries from other texts have been added.
    pub source: Option<u64>,
    lines: usize,
}

#[derive(Clone, Default)]
pub struct SkippedLines {
    pub count: usize,
    /// The number and the cause of the first few.
    causes: Vec<(usize, String)>,
}

impl Entries {
    pub fn parse(text: &str) -> Self {
        let mut entries = Self { source: Some(hash(text)), ..Self::default() };
        entries.add_lines(text);
        entries
    }

    /// Adds lines that follow those that it has.
    pub fn add_lines(&mut self, text: &str) {
        let mut ranges = Vec::new();
        for line in text.lines() {
            self.lines += 1;
            let entry = line::parse(line).unwrap_or_else(|cause| {
                self.skipped.add(self.lines, cause);
                None
            });
            match entry {
                Some(Entry::Name(name)) => self.insert(hash(name.to_lowercase())),
                Some(Entry::Address(ip)) => self.insert(hash(ip)),
                Some(Entry::Range(range)) => ranges.push(range),
                None => continue,
            }
            self.count += 1;
        }
        self.ranges = self.ranges.union(&ranges.into_iter().collect());
    }

    /// These entries and all of `earlier`.
    pub fn union(&self, earlier: &Self) -> Self {
        let mut both = Self { source: None, ..self.clone() };
        earlier.hashes.iter().for_each(|&hash| both.insert(hash));
        both.ranges = self.ranges.union(&earlier.ranges);
        both
    }

    /// How many distinct entries are held.
    pub fn size(&self) -> usize {
        self.hashes.len() + self.ranges.range_count()
    }

    pub fn has_name(&self, name: &str) -> bool {
        name.len() <= 2 * MAX_NAME && self.contains(hash(name.to_lowercase()))
    }

    pub fn has_address(&self, ip: IpAddr) -> bool {
        self.contains(hash(ip)) || self.ranges.contains(ip)
    }

    fn contains(&self, hash: u64) -> bool {
        self.hashes.find(hash, |&it| it == hash).is_some()
    }

    fn insert(&mut self, hash: u64) {
        self.hashes.entry(hash, |&it| it == hash, |&it| it).or_insert(hash);
    }
}

impl SkippedLines {
    pub fn messages(&self, path: &Path) -> impl Iterator<Item = String> {
        self.causes.iter().map(|(line, cause)| format!("{}:{line}: {cause}", path.display()))
    }

    fn add(&mut self, line: usize, cause: String) {
        self.count += 1;
        if self.causes.len() < MAX_MESSAGES {
            self.causes.push((line, cause));
        }
    }
}

/// A hash under a key that is chosen for each process.
pub fn hash(value: impl Hash) -> u64 {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEY.hash_one(value)
}
