//! What a server is shown of a client: the address that its packets come from, and a PROXY header.

use std::net::{IpAddr, Ipv6Addr, SocketAddr, UdpSocket};
use std::{fs, io};

use ipnet::Ipv6Net;
use socket2::{Domain, Socket, Type};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpSocket, TcpStream};

use super::proxy_header;
use super::source_ports::ClientFlow;
use crate::model::Transport;
use crate::net::ProxyVersion;
use crate::sys;

/// The default shows nothing.
#[derive(Clone, Debug, Default)]
pub struct SourceIdentity {
    /// At most one of each family. If there is any, nothing is sent from another address.
    pub sources: Vec<IpAddr>,
    /// With the client's address, and the one of ours that it reached.
    pub proxy_protocol: Option<(ProxyVersion, SocketAddr, SocketAddr)>,
    /// Of a UDP client, if its sessions on other listening ports are to have the same source port.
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

    /// Empty if none is to be sent.
    pub(super) fn header(&self, over: Transport) -> Vec<u8> {
        let write = |(version, client, local)| proxy_header::write(version, over, client, local);
        self.proxy_protocol.map(write).unwrap_or_default()
    }

    /// A connection on which the header has been sent.
    pub(super) async fn connect_tcp(&self, server: SocketAddr) -> io::Result<TcpStream> {
        let socket = TcpSocket::from_std_stream(self.socket(server, Type::STREAM)?.into());
        let mut stream =
            socket.connect(server).await.map_err(|error| self.map_connect_error(error))?;
        stream.write_all(&self.header(Transport::Tcp)).await?;
        Ok(stream)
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
        socket
            .bind(&SocketAddr::new(source, 0).into())
            .map_err(|_| io::Error::other(NoSourceError))?;
        Ok(socket)
    }

    /// Linux calls it invalid to reach another host from a loopback address.
    fn map_connect_error(&self, error: io::Error) -> io::Error {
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
        // With no table to read, it gets the benefit of the doubt.
        IpAddr::V6(ip) => fs::read_to_string("/proc/net/ipv6_route").map_or(true, |table| {
            table.lines().filter_map(local_route).any(|range| range.contains(&ip))
        }),
    }
}

/// The columns are in hex. The first two are the range, and the ninth is the flags.
fn local_route(line: &str) -> Option<Ipv6Net> {
    const RTF_LOCAL: u128 = 1 << 31;
    let mut columns = line.split_whitespace().map(|it| u128::from_str_radix(it, 16).ok());
    let (network, length, flags) = (columns.next()??, columns.next()??, columns.nth(6)??);
    Ipv6Net::new(Ipv6Addr::from_bits(network), length as u8).ok().filter(|_| flags & RTF_LOCAL != 0)
}
