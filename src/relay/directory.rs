//! How a connection finds the task that holds its secret, on whichever worker that is.

use std::collections::BTreeMap;
use std::task::{Context, Poll};

use parking_lot::{Mutex, MutexGuard};
use ring::digest;
use tokio::sync::mpsc;

/// How many connections can wait for one task. More would only displace one another.
const WAITING: usize = 4;

/// It is locked only as clients connect and leave.
pub struct Directory<T>(Mutex<BTreeMap<Key, mpsc::Sender<Box<T>>>>);

/// A digest, so that its size is fixed and the time of a look-up says nothing of anyone's secret.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key([u8; 32]);

/// A task's entry in a directory, until it is dropped.
pub struct Mailbox<T: 'static> {
    directory: &'static Directory<T>,
    key: Key,
    messages: mpsc::Receiver<Box<T>>,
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
    pub fn register(&'static self, key: Key) -> Mailbox<T> {
        let (sender, messages) = mpsc::channel(WAITING);
        self.lock().insert(key, sender);
        Mailbox { directory: self, key, messages }
    }

    /// Room for one message, unless no task has the key or too many messages wait for it.
    pub fn reserve(&self, key: Key) -> Option<mpsc::OwnedPermit<Box<T>>> {
        let task = self.lock().get(&key)?.clone();
        task.try_reserve_owned().ok()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Key, mpsc::Sender<Box<T>>>> {
        self.0.lock()
    }
}

impl<T> Mailbox<T> {
    pub fn poll_next(&mut self, cx: &mut Context) -> Option<Box<T>> {
        match self.messages.poll_recv(cx) {
            Poll::Ready(message) => message,
            Poll::Pending => None,
        }
    }
}

impl<T> Drop for Mailbox<T> {
    fn drop(&mut self) {
        self.messages.close();
        let mut tasks = self.directory.lock();
        // A newer task may have the key by now.
        if tasks.get(&self.key).is_some_and(mpsc::Sender::is_closed) {
            tasks.remove(&self.key);
        }
    }
}
