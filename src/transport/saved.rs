//! A link as plain data. With its sockets, that is all that another process needs to go on with it.

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;

use super::bridge::{BridgeLink, SavedBridge};
use super::tcp::{SavedTcp, TcpLink};
use super::udp::{SavedUdp, UdpLink};
use super::udp_listener::SavedUdpClient;
use super::ws::{Role, WsLink};
use super::{Link, Stream};
use crate::net::Host;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SavedLink {
    Udp(SavedUdp),
    /// It has no socket of its own, and is restored by its listener.
    UdpClient(SavedUdpClient),
    Tcp(SavedTcp),
    /// It is between two messages, in both directions.
    Ws {
        is_server: bool,
        max_packet: usize,
    },
    Bridge(SavedBridge),
    /// A member's sockets toward `lan.servers`, by the member's port. It is restored by its room.
    Room {
        sockets: Vec<(u16, SavedUdp)>,
        addresses: Vec<(Host, IpAddr)>,
    },
}

/// The sockets of a session's links, in the order in which they were saved.
pub struct SavedSockets(pub std::vec::IntoIter<OwnedFd>);

impl SavedSockets {
    pub fn take<T: From<OwnedFd>>(&mut self) -> io::Result<T> {
        self.0.next().map(T::from).ok_or_else(|| io::Error::other("a socket has not arrived"))
    }

    fn take_stream(&mut self) -> io::Result<Stream> {
        TcpStream::from_std(self.take()?).map(Stream::Plain)
    }
}

impl SavedLink {
    /// For a link that needs nothing but its own sockets.
    pub fn restore(self, sockets: &mut SavedSockets) -> io::Result<Box<dyn Link>> {
        Ok(match self {
            Self::Udp(saved) => Box::new(UdpLink::restore(saved, sockets.take()?)?),
            Self::Tcp(saved) => Box::new(TcpLink::restore(saved, sockets.take_stream()?)),
            Self::Ws { is_server, max_packet } => {
                let role = if is_server { Role::Server } else { Role::Client };
                let link =
                    WsLink::new(sockets.take_stream()?, &[], role, max_packet).now_or_never();
                Box::new(link.expect("a WebSocket without a handshake waits for nothing"))
            }
            Self::Bridge(saved) => Box::new(BridgeLink::restore(saved, sockets.take()?)?),
            Self::UdpClient(_) | Self::Room { .. } => {
                return Err(io::Error::other("the link is on the wrong side"));
            }
        })
    }
}
