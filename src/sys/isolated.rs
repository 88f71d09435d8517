//! Moves a value that is not `Send`, such as a Lua state, from the thread that built it to another.

use std::io;
use std::panic::resume_unwind;
use std::thread::{Builder, JoinHandle};

use crate::relay::LoadedRoutes;

/// A type that is not `Send` only because its parts share state without a lock.
///
/// # Safety
/// No value may hold anything that the operating system ties to a thread, such as the guard of a
/// pthread mutex.
pub unsafe trait Movable: 'static {}

// SAFETY: it is data that is `Send`, `Rc`s and cells around such data, decoders, and Lua states.
// None of them keeps a lock's guard or a thread's handle. A Lua state at rest is only heap memory.
unsafe impl Movable for LoadedRoutes {}

/// A value that shares no `Rc` or cell with any thread, and so can be sent to one.
///
/// The only way to make one is [`Isolated::spawn`], and the value cannot be reached until
/// [`Isolated::into_inner`] ends the isolation.
pub struct Isolated<T>(T);

// SAFETY: a `Movable` is not `Send` only because another owner on the first thread could use what
// they share. There is no such owner. The closure that built the value was `Send`, so it brought
// nothing of that kind in, and its error is `Send`, so it takes nothing out. It ran on a new thread,
// which is joined before the value is handed out, so that thread's thread-locals are gone.
unsafe impl<T: Movable> Send for Isolated<T> {}

/// The thread that is building an [`Isolated`].
pub struct IsolatedBuild<T, E>(JoinHandle<Result<Isolated<T>, E>>);

impl<T: Movable> Isolated<T> {
    /// Runs `build` on a new thread, which does nothing else.
    pub fn spawn<E: Send + 'static>(
        thread: Builder,
        build: impl FnOnce() -> Result<T, E> + Send + 'static,
    ) -> io::Result<IsolatedBuild<T, E>> {
        thread.spawn(|| build().map(Self)).map(IsolatedBuild)
    }

    pub fn into_inner(self) -> T {
        self.0
    }
}

impl<T, E> IsolatedBuild<T, E> {
    /// Waits until the thread has ended and has dropped its thread-locals. Passes on its panic.
    pub fn join(self) -> Result<Isolated<T>, E> {
        self.0.join().unwrap_or_else(|panic| resume_unwind(panic))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::OnceCell;
    use std::rc::Rc;

    use super::*;

    // SAFETY: it is a number and its counts, on the heap.
    unsafe impl Movable for Rc<u8> {}

    #[test]
    fn no_thread_local_shares_the_value_once_it_is_handed_out() {
        thread_local!(static KEPT: OnceCell<Rc<u8>> = const { OnceCell::new() });
        let build = || Ok::<_, ()>(KEPT.with(|kept| kept.get_or_init(|| Rc::new(7)).clone()));
        let value = Isolated::spawn(Builder::new(), build).unwrap().join().unwrap();
        let unwrapped = std::thread::spawn(|| Rc::into_inner(value.into_inner()));
        assert_eq!(unwrapped.join().unwrap(), Some(7));
    }
}
