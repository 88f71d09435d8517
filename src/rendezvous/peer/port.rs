//! The port on which a join stands in for the game server.

use std::fmt;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Context;

use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::splice::{Silence, splice};
use super::{PLAYERS_PER_JOIN, complain};
use crate::model::{Framing, Reason, Transport};
use crate::relay::{StartError, accept_each, receive_each};
use crate::rendezvous::protocol::PATIENCE;
use crate::transport::bind::{self, Stack};
use crate::transport::reverse_tunnel::{LARGEST_PACKET, ReverseTunnel};
use crate::transport::tcp::TcpLink;
use crate::transport::udp_listener::{Fronts, Headers, UdpListener};
use crate::transport::{Link, Stream};

pub struct LocalPort {
    address: SocketAddr,
    socket: Socket,
    seats: Arc<Semaphore>,
}

enum Socket {
    Udp(Rc<UdpListener>),
    Tcp(TcpListener),
}

struct NoFronts;

impl LocalPort {
    pub fn bind(transport: Transport, asked: SocketAddr) -> Result<Self, StartError> {
        let bind = || {
            let (address, socket) = if transport == Transport::Udp {
                let (address, socket) = bind::udp(asked, Stack::Dual)?;
                (address, Socket::Udp(UdpListener::new(socket)?))
            } else {
                let (address, socket) = bind::tcp(asked, Stack::Dual)?;
                (address, Socket::Tcp(TcpListener::from_std(socket)?))
            };
            Ok(Self { address, socket, seats: Semaphore::new(PLAYERS_PER_JOIN as usize).into() })
        };
        bind().map_err(|cause| StartError::bind("`join`", transport.scheme(), asked, &cause))
    }

    pub(super) fn transport(&self) -> Transport {
        match self.socket {
            Socket::Udp(_) => Transport::Udp,
            Socket::Tcp(_) => Transport::Tcp,
        }
    }

    /// Brings each player to the host. Never ends.
    pub(super) async fn serve(&self, line: &Arc<ReverseTunnel>) {
        match &self.socket {
            Socket::Udp(listener) => {
                let mut newcomers = Vec::new();
                let receive = |cx: &mut Context| {
                    let flow = listener.receive(cx, &NoFronts, &mut newcomers);
                    newcomers.drain(..).for_each(|player| self.welcome(Box::new(player), line));
                    flow
                };
                receive_each(receive).await;
            }
            Socket::Tcp(listener) => {
                let link =
                    |socket| TcpLink::new(Stream::Plain(socket), Framing::Raw, LARGEST_PACKET);
                accept_each(listener, |socket, _, _| self.welcome(Box::new(link(socket)), line))
                    .await;
            }
        }
    }

    fn welcome(&self, player: Box<dyn Link>, line: &Arc<ReverseTunnel>) {
        let Ok(seat) = self.seats.clone().try_acquire_owned() else {
            return turn_away(format_args!("a join takes {PLAYERS_PER_JOIN} players"));
        };
        let (line, transport) = (line.clone(), self.transport());
        // Nothing else tells that a UDP player has left.
        let silence = if transport == Transport::Udp { Silence::Ends } else { Silence::Allowed };
        tokio::task::spawn_local(async move {
            match timeout(2 * PATIENCE, line.connect(Framing::Raw, LARGEST_PACKET)).await {
                Ok(Ok(game)) => splice([player, game], transport, silence).await,
                Ok(Err(error)) => turn_away(error),
                Err(_) => turn_away("the host does not answer"),
            }
            drop(seat);
        });
    }
}

fn turn_away(why: impl fmt::Display) {
    complain(format_args!("cannot bring a player to the game: {why}"));
}

impl fmt::Display for LocalPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.transport(), self.address)
    }
}

impl Fronts for NoFronts {
    fn headers_from(&self, _: SocketAddr) -> Headers {
        Headers::Never
    }

    fn refuse_peer(&self, _: SocketAddr, _: &Reason) {}
}
