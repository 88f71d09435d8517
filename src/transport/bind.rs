//! Binds listening sockets. A port gets one `SO_REUSEPORT` socket for each worker, and the kernel
//! spreads clients over them. A plain UDP port gets more, for its [`steering`].

use std::io;
use std::iter::once;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use socket2::{Domain, SockRef, Socket, Type};

use super::steering::{self, Steering};
use super::{tcp, wt};
use crate::model::Transport;
use crate::sys;
pub use crate::sys::unmapped;

const ACCEPT_BACKLOG: i32 = 4096;
/// The socket buffer that absorbs a burst while the worker is busy. The kernel caps it at
/// `net.core.rmem_max` and `net.core.wmem_max`.
const UDP_BUFFER: usize = 4 << 20;

pub enum BoundSocket {
    Stream(TcpListener),
    Datagram(UdpSocket),
    Steered { others: UdpSocket, players: UdpSocket, steering: Arc<Steering> },
    Quic(wt::EndpointShard),
}

/// Whether `[::]` also takes IPv4 clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Stack {
    Dual,
    Single,
}

/// Binds all of a port's sockets. Like [`tcp()`] and [`udp`], it also returns the bound address.
pub fn group(
    transport: Transport,
    address: SocketAddr,
    stack: Stack,
    workers: usize,
) -> io::Result<(SocketAddr, Vec<Socket>)> {
    let kind = if transport.carrier() == Transport::Tcp { Type::STREAM } else { Type::DGRAM };
    let workers = if transport == Transport::Wt { 1 } else { workers };
    let is_steered = transport == Transport::Udp;
    // The first socket sets `SO_REUSEPORT` only after it is bound. If it did so before, it could
    // share the port with a second proxy, and silently take half of that proxy's players.
    let (address, first) = open(kind, address, stack, [false, workers > 1 || is_steered])?;
    let join = || open(kind, address, stack, [true, true]);
    let others = (1..workers).map(|_| Ok(join()?.1));
    let mut group = once(Ok(first)).chain(others).collect::<io::Result<_>>()?;
    if is_steered {
        steering::extend_group(&mut group, join)?;
    }
    Ok((address, group))
}

/// How many sockets a [`group`] has at most.
pub fn group_size(transport: Transport, workers: usize) -> usize {
    if transport == Transport::Udp { steering::Layout { workers }.sockets() } else { workers }
}

impl BoundSocket {
    /// Gives each worker its two sockets of a [`group`] from which `steering` has taken its own.
    pub fn share_steered(mut group: Vec<Socket>, steering: &Arc<Steering>) -> Vec<Self> {
        let players = group.split_off(group.len() / 2);
        let pair = |(others, players): (Socket, Socket)| Self::Steered {
            others: others.into(),
            players: players.into(),
            steering: steering.clone(),
        };
        group.into_iter().zip(players).map(pair).collect()
    }

    /// Gives each worker its part of a [`group`]. A WebTransport port has `quic`.
    pub fn share(
        transport: Transport,
        mut group: Vec<Socket>,
        quic: Option<Arc<wt::QuicPort>>,
        workers: usize,
    ) -> Vec<Self> {
        match (quic.and_then(|port| Some((group.pop()?, port))), transport.carrier()) {
            (Some((socket, port)), _) => {
                wt::EndpointShard::all(socket.into(), port, workers).map(Self::Quic).collect()
            }
            (None, Transport::Tcp) => group.into_iter().map(|it| Self::Stream(it.into())).collect(),
            (None, _) => group.into_iter().map(|it| Self::Datagram(it.into())).collect(),
        }
    }
}

pub fn tcp(address: SocketAddr, stack: Stack) -> io::Result<(SocketAddr, TcpListener)> {
    open(Type::STREAM, address, stack, [false, false]).map(|(got, socket)| (got, socket.into()))
}

pub fn udp(address: SocketAddr, stack: Stack) -> io::Result<(SocketAddr, UdpSocket)> {
    open(Type::DGRAM, address, stack, [false, false]).map(|(got, socket)| (got, socket.into()))
}

/// `joins` lets the socket share a port that is already bound. `admits` lets later sockets share
/// it.
fn open(
    kind: Type,
    mut address: SocketAddr,
    stack: Stack,
    [joins, admits]: [bool; 2],
) -> io::Result<(SocketAddr, Socket)> {
    if address.ip().is_unspecified() && stack == Stack::Dual && !has_ipv6() {
        address.set_ip(Ipv4Addr::UNSPECIFIED.into());
    }
    let socket = Socket::new(Domain::for_address(address), kind.nonblocking(), None)?;
    if address.is_ipv6() {
        socket.set_only_v6(stack == Stack::Single)?;
    }
    if kind == Type::STREAM {
        // On TCP this only permits binding over connections in TIME_WAIT. On UDP it would share the
        // port.
        socket.set_reuse_address(true)?;
        tcp::tune(&SockRef::from(&socket))?;
    } else {
        // A datagram can arrive as soon as the socket is bound.
        socket.set_recv_buffer_size(UDP_BUFFER)?;
        socket.set_send_buffer_size(UDP_BUFFER)?;
        if address.ip().is_unspecified() {
            sys::report_local_addresses(&socket, address.is_ipv6())?;
        }
    }
    socket.set_reuse_port(joins)?;
    socket.bind(&address.into())?;
    socket.set_reuse_port(admits)?;
    if kind == Type::STREAM {
        socket.listen(ACCEPT_BACKLOG)?;
    }
    Ok((socket.local_addr()?.as_socket().expect("the socket is IPv4 or IPv6"), socket))
}

fn has_ipv6() -> bool {
    let probe = Socket::new(Domain::IPV6, Type::DGRAM, None);
    !probe.is_err_and(|error| error.raw_os_error() == Some(libc::EAFNOSUPPORT))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_shares_its_port_with_no_other() {
        for (transport, size) in
            [Transport::Udp, Transport::Tcp, Transport::Wt].into_iter().zip([9, 3, 1])
        {
            let any_port = "127.0.0.1:0".parse().unwrap();
            let (address, sockets) = group(transport, any_port, Stack::Dual, 3).unwrap();
            assert_eq!(sockets.len(), size);
            let second = group(transport, address, Stack::Dual, 3).map(drop);
            assert_eq!(second.unwrap_err().kind(), io::ErrorKind::AddrInUse);
        }
    }
}
