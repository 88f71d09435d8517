//! Gives all the sessions of one UDP client socket the same source port.
//!
//! A game that moves a player to another of its ports expects the player's port to stay the same.
//! The proxy has a session for each listening port, possibly on different workers. Each session has
//! its own socket, all are bound to one port, and the kernel sorts the replies by their sender.

use std::collections::hash_map::{Entry, HashMap};
use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::LazyLock;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};

use crate::model::{SessionInfo, Transport};

/// Sockets are opened under the lock, so the table is split to keep workers from waiting.
const SHARDS: usize = 64;

/// The bindings of each client. Only an open socket has an entry.
type Table = HashMap<SocketAddr, Vec<Binding>>;

static TABLES: LazyLock<[Mutex<Table>; SHARDS]> =
    LazyLock::new(|| std::array::from_fn(|_| Mutex::default()));

/// A UDP client's socket, and the address of ours that it sends to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClientFlow {
    pub client: SocketAddr,
    pub listener: SocketAddr,
}

#[derive(Clone, Copy, PartialEq)]
struct Binding {
    listener: SocketAddr,
    source: SocketAddr,
    server: SocketAddr,
}

/// Offers a socket's port to the client's other sessions. It must be dropped before the socket,
/// since the kernel may give a closed socket's port to another client.
pub struct PortLease {
    client: SocketAddr,
    binding: Binding,
}

impl ClientFlow {
    /// Only a UDP client has one.
    pub fn of(&SessionInfo { client, local, transport, .. }: &SessionInfo) -> Option<Self> {
        (transport == Transport::Udp).then_some(Self { client, listener: local })
    }
}

/// Opens a socket at `source` for `server`. It is connected only if it has joined another on its port.
pub fn open(
    ClientFlow { client, listener }: ClientFlow,
    source: SocketAddr,
    server: SocketAddr,
) -> io::Result<(UdpSocket, PortLease)> {
    let mut table = table_of(client).lock();
    let others = table.get(&client).map_or(&[][..], Vec::as_slice);
    // The replies of one server to two sessions on one port could not be told apart.
    let is_taken = |port| others.iter().any(|it| (it.source, it.server) == (port, server));
    let shared = (others.iter())
        .filter(|it| it.listener != listener && it.source.ip() == source.ip())
        .find(|it| !is_taken(it.source));
    let joined = shared.and_then(|it| bind(it.source, true).ok());
    let socket = match joined.filter(|socket| socket.connect(&server.into()).is_ok()) {
        Some(socket) => socket,
        None => {
            let socket = bind(source, false)?;
            // Set before `bind`, it would let the kernel choose a port that another client has.
            socket.set_reuse_port(true)?;
            socket
        }
    };
    let socket = UdpSocket::from(socket);
    let binding = Binding { listener, source: socket.local_addr()?, server };
    table.entry(client).or_insert_with(|| Vec::with_capacity(1)).push(binding);
    Ok((socket, PortLease { client, binding }))
}

/// Offers the port of a socket that an earlier process has opened.
pub fn restore(
    ClientFlow { client, listener }: ClientFlow,
    source: SocketAddr,
    server: SocketAddr,
) -> PortLease {
    let binding = Binding { listener, source, server };
    table_of(client).lock().entry(client).or_default().push(binding);
    PortLease { client, binding }
}

/// The server of the oldest session that this client has on another listening port.
pub fn server_of(ClientFlow { client, listener }: ClientFlow) -> Option<SocketAddr> {
    let table = table_of(client).lock();
    table.get(&client)?.iter().find(|it| it.listener != listener).map(|it| it.server)
}

/// Unless it `joins` a port that is bound, the socket has its port to itself.
pub fn bind(source: SocketAddr, joins: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(source), Type::DGRAM.nonblocking(), None)?;
    if source.is_ipv6() {
        // An address of `source` is this host's only by a `local` route.
        socket.set_freebind_v6(true)?;
    }
    if joins {
        socket.set_reuse_port(true)?;
    }
    socket.bind(&source.into())?;
    Ok(socket)
}

fn table_of(client: SocketAddr) -> &'static Mutex<Table> {
    &TABLES[usize::from(client.port()) % SHARDS]
}

impl PortLease {
    pub fn flow(&self) -> ClientFlow {
        ClientFlow { client: self.client, listener: self.binding.listener }
    }
}

impl Drop for PortLease {
    fn drop(&mut self) {
        if let Entry::Occupied(mut bindings) = table_of(self.client).lock().entry(self.client) {
            bindings.get_mut().retain(|it| *it != self.binding);
            if bindings.get().is_empty() {
                bindings.remove();
            }
        }
    }
}
