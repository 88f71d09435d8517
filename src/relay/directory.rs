//! How a connection finds the task that holds its secret, on whichever worker that is.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use ring::digest;
use serde::{Deserialize, Serialize};

/// `T` is the way to reach a task. The directory is locked only as clients connect and leave.
pub struct Directory<T>(Mutex<BTreeMap<Key, Arc<T>>>);

/// A digest, so that its size is fixed and the time of a look-up says nothing of anyone's secret.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key([u8; 32]);

/// Keeps a task in a directory until it is dropped.
pub struct DirectoryEntry<T: 'static> {
    directory: &'static Directory<T>,
    key: Key,
    task: Arc<T>,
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

impl<T> Directory<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    /// Takes the key from any other task that has it.
    pub fn register(&'static self, key: Key, task: Arc<T>) -> DirectoryEntry<T> {
        self.0.lock().insert(key, task.clone());
        DirectoryEntry { directory: self, key, task }
    }

    pub fn get(&self, key: Key) -> Option<Arc<T>> {
        self.0.lock().get(&key).cloned()
    }
}

impl<T> DirectoryEntry<T> {
    pub fn key(&self) -> Key {
        self.key
    }
}

impl<T> Drop for DirectoryEntry<T> {
    fn drop(&mut self) {
        let mut tasks = self.directory.0.lock();
        // A newer task may have the key by now.
        if tasks.get(&self.key).is_some_and(|task| Arc::ptr_eq(task, &self.task)) {
            tasks.remove(&self.key);
        }
    }
}
