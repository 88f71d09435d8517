//! Opens a port as a group of sockets, one for each worker, among which the kernel shares clients.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};

use socket2::{Domain, SockRef, Socket, Type};

use super::{sys, tcp, wt};
use crate::model::Transport;

const ACCEPT_BACKLOG: i32 = 4096;
/// Rides out a burst while the worker is busy. The kernel caps it at `net.core.rmem_max` and
/// `net.core.wmem_max`.
const UDP_BUFFER: usize = 4 << 20;

pub enum Listening {
    Stream(TcpListener),
    Datagram(UdpSocket),
    Quic(wt::Share),
}

/// Whether `[::]` also takes IPv4 clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stack {
    Dual,
    Single,
}

/// Binds a port for so many workers, and says which address it has.
pub fn group(
    transport: Transport,
    address: SocketAddr,
    stack: Stack,
    workers: usize,
) -> io::Result<(SocketAddr, Vec<Listening>)> {
    let sockets = if transport == Transport::Wt { 1 } else { workers };
    let (address, mut group) = bind(transport.carrier(), address, stack, sockets)?;
    if let Some(Listening::Datagram(socket)) = group.pop_if(|_| transport == Transport::Wt) {
        group.extend(wt::Share::all(socket, workers).map(Listening::Quic));
    }
    Ok((address, group))
}

fn bind(
    transport: Transport,
    mut address: SocketAddr,
    stack: Stack,
    sockets: usize,
) -> io::Result<(SocketAddr, Vec<Listening>)> {
    let kind = if transport == Transport::Udp { Type::DGRAM } else { Type::STREAM };
    if address.ip().is_unspecified() && stack == Stack::Dual && !has_ipv6() {
        address.set_ip(Ipv4Addr::UNSPECIFIED.into());
    }
    let mut group = Vec::new();
    for _ in 0..sockets {
        let socket = Socket::new(Domain::for_address(address), kind.nonblocking(), None)?;
        if address.is_ipv6() {
            socket.set_only_v6(stack == Stack::Single)?;
        }
        // On TCP this only gets past connections in TIME_WAIT. On UDP it would share the port.
        socket.set_reuse_address(kind == Type::STREAM)?;
        // The first socket opens the group only once it is bound. Had it asked to share before,
        // it would join a second proxy on this port, and silently take half of its players.
        socket.set_reuse_port(!group.is_empty())?;
        socket.bind(&address.into())?;
        socket.set_reuse_port(sockets > 1)?;
        address = socket.local_addr()?.as_socket().expect("the socket is IPv4 or IPv6");
        group.push(listen(socket, transport, address)?);
    }
    Ok((address, group))
}

fn listen(socket: Socket, transport: Transport, address: SocketAddr) -> io::Result<Listening> {
    if transport != Transport::Udp {
        tcp::tune(&SockRef::from(&socket))?;
        socket.listen(ACCEPT_BACKLOG)?;
        return Ok(Listening::Stream(socket.into()));
    }
    socket.set_recv_buffer_size(UDP_BUFFER)?;
    socket.set_send_buffer_size(UDP_BUFFER)?;
    let socket = socket.into();
    if address.ip().is_unspecified() {
        sys::report_local_addresses(&socket)?;
    }
    Ok(Listening::Datagram(socket))
}

fn has_ipv6() -> bool {
    let probe = Socket::new(Domain::IPV6, Type::DGRAM, None);
    !probe.is_err_and(|error| error.raw_os_error() == Some(libc::EAFNOSUPPORT))
}

/// Undoes a dual-stack socket's `::ffff:a.b.c.d`, so that rules and logs see an IPv4 address.
pub fn unmapped(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_shares_its_port_with_no_other() {
        for transport in [Transport::Udp, Transport::Tcp, Transport::Wt] {
            let any_port = "127.0.0.1:0".parse().unwrap();
            let (address, sockets) = group(transport, any_port, Stack::Dual, 3).unwrap();
            assert_eq!(sockets.len(), 3);
            let second = group(transport, address, Stack::Dual, 3).map(drop);
            assert_eq!(second.unwrap_err().kind(), io::ErrorKind::AddrInUse);
        }
    }
}
