//! All of the project's `unsafe`: the calls that no crate wraps as we need them.
#![allow(unsafe_code)]

mod isolated;
pub mod lua;
mod tcp;
mod udp;
mod unpack;

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};

pub use isolated::{Isolated, IsolatedBuild};
use libc::c_int;
pub use tcp::*;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
pub use udp::*;

/// Has the current runtime watch a socket or a timerfd, for reading only.
pub fn watch<T: AsRawFd + From<OwnedFd> + Into<OwnedFd>>(file: T) -> io::Result<AsyncFd<T>> {
    // SAFETY: such a type owns its descriptor, and keeps it open and the same until it is dropped.
    Ok(unsafe { AsyncFd::register_with_interest(file, Interest::READABLE) }?)
}

/// Duplicates a listening socket that a worker owns. Keeping a second descriptor for each, only for
/// an upgrade, would halve the number of ports that a proxy can have.
pub fn duplicate_listener(listener: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: only a reload closes a listener, and the one thread that reloads is the caller.
    unsafe { BorrowedFd::borrow_raw(listener) }.try_clone_to_owned()
}

/// Leaves the calling thread about a tenth of a worker's share of a busy core. On Linux the nice
/// value is each thread's own, and new threads inherit it.
pub fn lower_thread_priority() -> io::Result<()> {
    Ok(rustix::process::nice(10).map(drop)?)
}

/// glibc sets small freed blocks aside in "fastbins", and merges all of them in one later call. After a reload has
/// freed many Lua states, that call would stop a worker for tens of milliseconds.
pub fn disable_fastbins() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `main` calls this before it starts another thread.
    unsafe {
        libc::mallopt(libc::M_MXFAST, 0);
    }
}

fn set_option(socket: &impl AsRawFd, level: c_int, name: c_int, value: c_int) -> io::Result<()> {
    let (fd, size) = (socket.as_raw_fd(), size_of::<c_int>() as _);
    // SAFETY: the kernel reads at most `size` bytes of an int that outlives the call.
    checked(unsafe { libc::setsockopt(fd, level, name, (&raw const value).cast(), size) }).map(drop)
}

/// An older kernel may leave the last fields at zero.
///
/// # Safety
/// Any bytes must be a valid `T`.
unsafe fn get_option<T>(socket: &impl AsRawFd, level: c_int, name: c_int) -> io::Result<T> {
    let (mut value, mut size) = (MaybeUninit::<T>::zeroed(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the kernel writes at most `size` bytes, and the caller vouches for what they are.
    unsafe {
        let first = value.as_mut_ptr().cast();
        checked(libc::getsockopt(socket.as_raw_fd(), level, name, first, &raw mut size))?;
        Ok(value.assume_init())
    }
}

fn checked(result: c_int) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}
