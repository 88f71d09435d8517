//! The peers behind NAT: `tollbridge host` and `tollbridge join`.

mod endpoint;
mod host;
mod join;
mod path;
mod port;
mod splice;
mod stamps;
mod subnets;
mod tunnel;

use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

pub use endpoint::{PeerEndpoint, resolve};
pub use host::{HostedGame, host};
pub use join::{Join, JoinEvent, games};
pub use path::PeerRoute;
pub use port::LocalPort;
use tracing::warn;

use super::protocol::{REQUEST_TIMEOUT, RendezvousRefusal};
use crate::model::{Throttle, Transport};
use crate::relay::clock;

/// How many players one join may have at its host.
const PLAYERS_PER_JOIN: u32 = 64;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum PeerError {
    #[error("cannot reach the rendezvous at {0}: its name has no address")]
    Unresolved(String),
    #[error("cannot reach the rendezvous at {0}: no answer in {seconds} s", seconds = REQUEST_TIMEOUT.as_secs())]
    Silent(String),
    #[error("cannot verify the rendezvous at {0}: {1}")]
    Unverified(String, String),
    #[error("lost the rendezvous at {0}: {1}")]
    Lost(String, String),
    #[error(transparent)]
    Refused(#[from] RendezvousRefusal),
    #[error(
        "the rendezvous at {0} is too old to keep a game private: upgrade it, or give --public"
    )]
    InvitesUnsupported(String),
    #[error("the game is {0}: write --listen {0}://...")]
    OtherTransport(Transport),
    #[error("the name belongs to a new host")]
    Replaced,
    #[error("lost the host: {0}")]
    HostLost(String),
}

/// Repeats `attempt` after a connection was lost with `error`, until it succeeds. An error is logged
/// unless it is the same as the last.
async fn retry<T, F>(mut error: PeerError, attempt: impl Fn() -> F) -> T
where
    F: Future<Output = Result<T, PeerError>>,
{
    warn!("{error}; trying again");
    loop {
        // The pause is random, so that the peers of a restarted rendezvous do not all return at once.
        tokio::time::sleep(Duration::from_millis(fastrand::u64(500..1_500))).await;
        match attempt().await {
            Ok(connection) => return connection,
            Err(next) if next == error => {}
            Err(next) => {
                warn!("{next}; trying again");
                error = next;
            }
        }
    }
}

/// Logs an error that every player may hit, at a bounded rate.
fn warn_throttled(what: fmt::Arguments) {
    static LINES: LazyLock<Throttle> = LazyLock::new(Throttle::for_warnings);
    if let Some(suppressed) = LINES.admit(clock::now()) {
        warn!(suppressed, "{what}");
    }
}
