//! Shares out the process's file descriptors, so that handshakes, downloads and sessions cannot use
//! up what the others need, nor what the admin port and reloads need.

use crate::config::Route;
use crate::http::CONNECTIONS_PER_ORIGIN;
use crate::policy::PoolSize;

/// Reserved for standard streams, the admin port's clients, the store and reloads.
const SPARE: u64 = 128;
/// This many of the highest descriptors are never used for a client of a route.
const NEVER_FOR_CLIENTS: u64 = 64;
const PER_WORKER: u64 = 8;
/// A socket and a file.
const PER_DOWNLOAD: u64 = 2;
const MAX_HANDSHAKES: u64 = 1024;
const MAX_DOWNLOADS: u64 = 1024;
const MAX_PROBES: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptors {
    /// What the sessions of all routes share.
    pub sessions: PoolSize,
    /// How many connections each worker keeps waiting for their request.
    pub handshakes: usize,
    /// How many pages and files the process sends at once.
    pub downloads: usize,
    /// How many failover probes the process has open at once. Each has a socket of its own.
    pub probes: usize,
    /// A connection that is accepted with this number or a higher one is closed. The system gives
    /// out the lowest that is free, so this bounds even those that no other count includes.
    pub first_reserved: u64,
}

impl Descriptors {
    pub fn share(
        open_files: u64,
        workers: usize,
        listening_sockets: usize,
        routes: &[Route],
        http_origins: usize,
    ) -> Self {
        let workers = workers as u64;
        let handshakes = (open_files / 8 / workers).clamp(1, MAX_HANDSHAKES);
        let downloads = (open_files / 16 / PER_DOWNLOAD).clamp(1, MAX_DOWNLOADS);
        let probes = (open_files / 64).clamp(1, MAX_PROBES);
        let captures = routes.iter().filter(|route| route.capture.is_some()).count() as u64;
        let fixed = SPARE
            + captures
            + (http_origins * CONNECTIONS_PER_ORIGIN) as u64
            + probes
            + downloads * PER_DOWNLOAD
            + listening_sockets as u64
            + workers * (PER_WORKER + handshakes);
        Self {
            sessions: PoolSize::new(open_files.saturating_sub(fixed), routes.len()),
            handshakes: handshakes as usize,
            downloads: downloads as usize,
            probes: probes as usize,
            first_reserved: open_files - NEVER_FOR_CLIENTS.min(open_files / 4),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Transport;

    #[test]
    fn sessions_get_what_the_rest_leave() {
        let share = |open_files| {
            let it = Descriptors::share(open_files, 2, 2, &[], 0);
            (it.sessions.most_sessions(Transport::Ws), it.handshakes, it.downloads)
        };
        assert_eq!(share(1 << 20), (521_655, 1024, 1024));
        assert_eq!(share(1024), (335, 64, 32));
        assert_eq!(share(10), (1, 1, 1));
    }
}
