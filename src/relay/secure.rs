//! The TLS handshake of a client, which waits in the lobby meanwhile.

use std::net::SocketAddr;

use tokio::net::TcpStream;

use super::clock;
use super::listen::Door;
use crate::model::Reason;
use crate::transport::Stream;
use crate::transport::tls::{self, Failure};

/// Counts a client that fails, or is `overdue`. On a plain port there is nothing to wait for.
pub async fn accept(
    door: &Door,
    socket: TcpStream,
    client: SocketAddr,
    overdue: impl Future<Output = ()>,
) -> Option<Stream> {
    let Some(config) = door.port.tls.clone() else { return Some(Stream::Plain(socket)) };
    let (reason, cause) = tokio::select! {
        biased;
        accepted = tls::accept(socket, config) => match accepted {
            Ok(stream) => return Some(stream),
            Err(Failure::Silent) => return None,
            Err(Failure::Plain) => (Reason::TlsExpected, None),
            Err(Failure::Handshake(cause)) => (Reason::TlsHandshake, Some(cause)),
        },
        () = overdue => (Reason::HandshakeTimeout, None),
    };
    let meter = &door.route(door.first_entrance()).meter;
    meter.handshake_failed(client, &reason, cause.as_deref(), clock::now());
    None
}
