//! Where the proxy listens, and the servers that it connects to.

use std::fmt;
use std::net::SocketAddr;
use std::ops::RangeInclusive;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::Host;
use crate::model::Transport;

#[derive(Clone, Debug, PartialEq, Eq, Display, Serialize, Deserialize)]
#[display("{}://{address}{path}", transport.url_scheme(*secure))]
pub struct Listener {
    pub transport: Transport,
    /// `wss` or `tls`: the transport runs over TLS.
    pub secure: bool,
    /// Port 0 asks the system for a free port, which no other route shares.
    pub address: SocketAddr,
    /// Empty for any path. Otherwise it starts with a slash and does not end with one.
    pub path: String,
    /// This port's index in its port range.
    pub offset: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Server {
    pub transport: Transport,
    /// `wss` or `tls`: the transport runs over TLS.
    pub secure: bool,
    pub host: Host,
    /// One port, or as many as each of the route's listening ranges.
    pub ports: RangeInclusive<u16>,
    /// The path and query asked of a WebSocket server, starting with a slash. Otherwise empty.
    pub target: String,
}

impl Server {
    /// A server that is not reached over TLS or HTTP.
    pub fn plain(transport: Transport, host: Host, port: u16) -> Self {
        Self { transport, secure: false, host, ports: port..=port, target: String::new() }
    }

    /// Its first port.
    pub fn port(&self) -> u16 {
        *self.ports.start()
    }
}

impl fmt::Display for Server {
    /// Omits the query, which may hold a secret.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = self.transport.url_scheme(self.secure);
        write!(f, "{scheme}://{}:{}", self.host, self.ports.start())?;
        if self.ports.len() > 1 {
            write!(f, "-{}", self.ports.end())?;
        }
        f.write_str(self.target.split_once('?').map_or(&self.target, |(path, _)| path))
    }
}

/// One UDP or TCP server, as a path, token, ticket or script names it.
#[derive(Clone, Debug, PartialEq, Eq, Display, Serialize, Deserialize)]
#[display("{transport}://{host}:{port}")]
pub struct Destination {
    pub transport: Transport,
    pub host: Host,
    pub port: u16,
}
