//! How a connection finds the task that holds its secret, on whichever worker that is.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use ring::digest;

/// `T` is the way to reach a task. The directory is locked only as clients connect and leave.
pub struct Directory<T> {
    /// Each with the number of its entry.
    tasks: Mutex<BTreeMap<Key, (u64, T)>>,
    entries: AtomicU64,
}

/// A digest, so that its size is fixed and the time of a look-up says nothing of anyone's secret.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key([u8; 32]);

/// Keeps a task in a directory until it is dropped.
pub struct DirectoryEntry<T: 'static> {
    directory: &'static Directory<T>,
    key: Key,
    number: u64,
}

impl Key {
    pub fn of(parts: &[&[u8]]) -> Self {
        let mut digest = digest::Context::new(&digest::SHA256);
        for part in parts {
            digest.update(&part.len().to_be_bytes());
            digest.update(part);
        }
        Self(digest.finish().as_ref().try_into().expect("SHA-256 has 32 bytes"))
    }
}

impl<T: Clone> Directory<T> {
    pub const fn new() -> Self {
        Self { tasks: Mutex::new(BTreeMap::new()), entries: AtomicU64::new(0) }
    }

    /// Takes the key from any other task that has it.
    pub fn register(&'static self, key: Key, task: T) -> DirectoryEntry<T> {
        let number = self.entries.fetch_add(1, Relaxed);
        self.tasks.lock().insert(key, (number, task));
        DirectoryEntry { directory: self, key, number }
    }

    pub fn get(&self, key: Key) -> Option<T> {
        self.tasks.lock().get(&key).map(|(_, task)| task.clone())
    }
}

impl<T> Drop for DirectoryEntry<T> {
    fn drop(&mut self) {
        let mut tasks = self.directory.tasks.lock();
        // A newer task may have the key by now.
        if tasks.get(&self.key).is_some_and(|&(number, _)| number == self.number) {
            tasks.remove(&self.key);
        }
    }
}
