//! The limit on open files, which every session's sockets count against.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Room for the default `limits.sessions`. It takes 256 KiB in the kernel.
const ROOM: u64 = 30_000;

/// Raises the soft limit to the hard limit, and returns the limit now in force.
pub fn raise_limit() -> u64 {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    raised.map_or(current, |()| maximum).unwrap_or(u64::MAX)
}

/// Grows the kernel's table of descriptors ahead of need. In a process with threads, each doubling
/// of it would stop a worker for tens of milliseconds.
pub fn grow_table(inherited: u64, limit: u64) {
    let highest = (inherited + ROOM).min(limit - 1);
    let _ = rustix::io::fcntl_dupfd_cloexec(std::io::stdin(), highest.try_into().unwrap_or(0));
}
