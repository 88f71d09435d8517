//! A thread that runs for as long as its owner keeps it.

use std::thread::{JoinHandle, Thread};

/// The thread must end when `sender`'s channel closes. Dropping this closes it, and waits for that.
pub struct OwnedThread<S, T = ()> {
    // Fields are dropped in this order.
    pub sender: S,
    joiner: Joiner<T>,
}

struct Joiner<T>(Option<JoinHandle<T>>);

impl<S, T> OwnedThread<S, T> {
    pub fn new(sender: S, thread: JoinHandle<T>) -> Self {
        Self { sender, joiner: Joiner(Some(thread)) }
    }

    pub fn thread(&self) -> &Thread {
        self.joiner.0.as_ref().expect("only its end takes the handle").thread()
    }

    /// Ends the thread, and gives its result unless it has panicked.
    pub fn finish(self) -> Option<T> {
        let Self { sender, mut joiner } = self;
        drop(sender);
        joiner.0.take()?.join().ok()
    }
}

impl<T> Drop for Joiner<T> {
    fn drop(&mut self) {
        self.0.take().map(JoinHandle::join);
    }
}
