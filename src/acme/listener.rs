//! The port on which a CA checks a challenge, for a config that has no TLS listener of its own.

use std::net::{Ipv6Addr, SocketAddr};
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::task::spawn_local;
use tokio_util::task::AbortOnDropHandle;

use crate::relay::{PendingConnections, accept_each, clock};
use crate::transport::acme_challenge::answer;
use crate::transport::bind::{self, Stack};

const PORT: u16 = 443;
const MAX_HANDSHAKES: usize = 32;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// Opens the port until the result is dropped.
pub fn listen() -> Result<AbortOnDropHandle<()>, String> {
    let bound = bind::tcp(SocketAddr::from((Ipv6Addr::UNSPECIFIED, PORT)), Stack::Dual);
    let listener = (bound.and_then(|(_, socket)| TcpListener::from_std(socket)))
        .map_err(|error| format!("no route listens on `wss` or `tls`, and TCP port {PORT} cannot be opened for the CA: {error}"))?;
    let pending = PendingConnections::new(MAX_HANDSHAKES);
    let on_accept = move |socket, _, _| {
        let (slot, expired) = pending.enter(Some(HANDSHAKE_TIMEOUT));
        spawn_local(async move { (clock::until(expired, answer(socket)).await, slot).0 });
    };
    Ok(AbortOnDropHandle::new(spawn_local(accept_each(listener, on_accept))))
}
