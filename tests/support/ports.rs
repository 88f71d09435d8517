//! Ports for the tests that cannot make do with port 0.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self as unix, UnixDatagram};
use std::sync::Mutex;

use socket2::{Domain, Socket, Type};

use super::Transport;

/// Held while a process is started, since until it runs its program it has copies of our sockets.
pub(super) static FORKING: Mutex<()> = Mutex::new(());

/// A run of ports that are free for both TCP and UDP. They lie below those that the kernel hands
/// out, and an abstract Unix socket claims them against other tests, in this process or another.
pub struct Ports {
    pub first: u16,
    _claim: UnixDatagram,
}

impl Ports {
    pub const COUNT: u16 = 4;

    pub fn reserve() -> Self {
        let _no_fork = FORKING.lock().unwrap();
        let is_free = |port| {
            // An earlier test's server may still be closing, on any of the loopback addresses.
            let address = (Ipv4Addr::UNSPECIFIED, port);
            TcpListener::bind(address).is_ok() && UdpSocket::bind(address).is_ok()
        };
        let claim = |first| {
            let name = unix::SocketAddr::from_abstract_name(format!("tollbridge-ports-{first}"));
            let _claim = UnixDatagram::bind_addr(&name.unwrap()).ok()?;
            (first..first + Self::COUNT).all(is_free).then_some(Self { first, _claim })
        };
        (21_000..25_000).step_by(Self::COUNT.into()).find_map(claim).expect("a run of free ports")
    }

    pub fn address(&self, offset: u16) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.first + offset).into()
    }

    /// As a config writes it.
    pub fn range(&self) -> String {
        format!("127.0.0.1:{}-{}", self.first, self.first + Self::COUNT - 1)
    }
}

/// A port that refuses everyone, and that no other test can be given meanwhile.
pub struct DeadPort {
    pub url: String,
    _socket: Socket,
}

impl DeadPort {
    pub fn new(transport: Transport) -> Self {
        let kind = if transport == Transport::Udp { Type::DGRAM } else { Type::STREAM };
        let socket = Socket::new(Domain::IPV4, kind, None).unwrap();
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
        let address = socket.local_addr().unwrap();
        if transport == Transport::Udp {
            // It now hears only itself, and all others get "port unreachable".
            socket.connect(&address).unwrap();
        }
        Self { url: format!("{transport}://{}", address.as_socket().unwrap()), _socket: socket }
    }
}
