//! How a client is identified to a server: by the source address, and by a PROXY header.

use std::net::{IpAddr, Ipv6Addr, SocketAddr, UdpSocket};
use std::{fs, io};

use ipnet::Ipv6Net;
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};

use super::proxy_header;
use super::source_ports::ClientFlow;
use crate::model::Transport;
use crate::net::ProxyVersion;
use crate::sys;

/// The default uses the host's own address and sends no header.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SourceIdentity {
    /// The source addresses, at most one for each IP family. If there are any, no other address is
    /// used.
    pub sources: Vec<IpAddr>,
    /// The PROXY header's version, the client's address, and the local address that the client
    /// reached.
    pub proxy_protocol: Option<(ProxyVersion, SocketAddr, SocketAddr)>,
    /// Set for a UDP client whose sessions on other listening ports must use the same source port.
    pub flow: Option<ClientFlow>,
}

#[derive(Debug, thiserror::Error)]
#[error("`source` has no address that can reach the server")]
pub struct NoSourceError;

impl SourceIdentity {
    pub(super) fn source_for(&self, server: SocketAddr) -> Result<Option<IpAddr>, NoSourceError> {
        match self.sources.iter().find(|source| source.is_ipv4() == server.is_ipv4()) {
            None if !self.sources.is_empty() => Err(NoSourceError),
            source => Ok(source.copied()),
        }
    }

    /// Encodes the PROXY header. The result is empty if the route sends none.
    pub(super) fn header(&self, over: Transport) -> Vec<u8> {
        let write = |(version, client, local)| proxy_header::write(version, over, client, local);
        self.proxy_protocol.map(write).unwrap_or_default()
    }

    pub fn connect_udp(&self, server: SocketAddr) -> io::Result<UdpSocket> {
        let socket = self.socket(server, Type::DGRAM)?;
        socket.connect(&server.into()).map_err(|error| self.map_connect_error(error))?;
        Ok(socket.into())
    }

    pub(super) fn socket(&self, server: SocketAddr, kind: Type) -> io::Result<Socket> {
        let socket = Socket::new(Domain::for_address(server), kind.nonblocking(), None)?;
        let Some(source) = self.source_for(server).map_err(io::Error::other)? else {
            return Ok(socket);
        };
        if source.is_ipv6() {
            // A `local` route is enough to bind an IPv4 address, but not an IPv6 one.
            socket.set_freebind_v6(true)?;
        }
        if kind == Type::STREAM {
            sys::choose_port_on_connect(&socket)?;
        }
        let source = SocketAddr::new(source, 0);
        socket.bind(&source.into()).map_err(|_| io::Error::other(NoSourceError))?;
        Ok(socket)
    }

    /// Linux returns `EINVAL` when a socket on a loopback address connects to another host.
    pub(super) fn map_connect_error(&self, error: io::Error) -> io::Error {
        match error.raw_os_error() {
            Some(libc::EINVAL) if !self.sources.is_empty() => io::Error::other(NoSourceError),
            _ => error,
        }
    }
}

/// Whether what is sent to `ip` is delivered to this host.
pub fn is_local(ip: IpAddr) -> bool {
    match ip {
        _ if UdpSocket::bind((ip, 0)).is_ok() => true,
        IpAddr::V4(_) => false,
        // If the routing table cannot be read, assume that the address is local.
        IpAddr::V6(ip) => fs::read_to_string("/proc/net/ipv6_route").map_or(true, |table| {
            table.lines().filter_map(local_route).any(|range| range.contains(&ip))
        }),
    }
}

/// Parses a line of `/proc/net/ipv6_route`. The columns are in hex: the first two are the range,
/// and the ninth is the flags.
fn local_route(line: &str) -> Option<Ipv6Net> {
    const RTF_LOCAL: u128 = 1 << 31;
    let mut columns = line.split_whitespace().map(|it| u128::from_str_radix(it, 16).ok());
    let (network, length, flags) = (columns.next()??, columns.next()??, columns.nth(6)??);
    Ipv6Net::new(Ipv6Addr::from_bits(network), length as u8).ok().filter(|_| flags & RTF_LOCAL != 0)
}
