//! Shares out the process's file descriptors, so that neither handshakes, downloads nor one route's
//! sessions can use up what the rest need.

use crate::policy::DEFAULT_SESSIONS;

/// For standard streams, the admin port's clients and name look-ups.
const SPARE: u64 = 128;
const PER_WORKER: u64 = 8;
const PER_SESSION: u64 = 2;
/// A socket and a file.
const PER_DOWNLOAD: u64 = 2;
const MOST_HANDSHAKES: u64 = 1024;
const MOST_DOWNLOADS: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptors {
    /// The default for each route's `limits.sessions`.
    pub sessions: u64,
    /// How many connections each worker keeps waiting for their request.
    pub handshakes: usize,
    /// How many pages and files the process sends at once.
    pub downloads: usize,
}

impl Descriptors {
    pub fn share(open_files: u64, workers: usize, ports: usize, routes: usize) -> Self {
        let (workers, ports, routes) = (workers as u64, ports as u64, routes as u64);
        let handshakes = (open_files / 8 / workers).clamp(1, MOST_HANDSHAKES);
        let downloads = (open_files / 16 / PER_DOWNLOAD).clamp(1, MOST_DOWNLOADS);
        let fixed = SPARE + downloads * PER_DOWNLOAD + workers * (PER_WORKER + ports + handshakes);
        let sessions = open_files.saturating_sub(fixed) / PER_SESSION / routes.max(1);
        Self {
            sessions: sessions.clamp(1, DEFAULT_SESSIONS),
            handshakes: handshakes as usize,
            downloads: downloads as usize,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_cap_shrinks_only_when_descriptors_are_short() {
        let share = |open_files, routes| Descriptors::share(open_files, 2, 1, routes);
        assert_eq!(
            share(1 << 20, 3),
            Descriptors { sessions: 10_000, handshakes: 1024, downloads: 1024 }
        );
        assert_eq!(share(1024, 1), Descriptors { sessions: 343, handshakes: 64, downloads: 32 });
        assert_eq!(share(1024, 3).sessions, 114);
        assert_eq!(share(10, 1), Descriptors { sessions: 1, handshakes: 1, downloads: 1 });
    }
}
