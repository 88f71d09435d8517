//! The local port on which `join` accepts players in place of the game server.

use std::fmt;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Context;

use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::splice::{IdlePolicy, splice};
use super::{PLAYERS_PER_JOIN, warn_throttled};
use crate::model::{Framing, Reason, Transport};
use crate::relay::{StartError, accept_each, receive_each};
use crate::rendezvous::protocol::REQUEST_TIMEOUT;
use crate::transport::bind::{self, Stack};
use crate::transport::reverse_tunnel::{LARGEST_PACKET, ReverseTunnel};
use crate::transport::tcp::TcpLink;
use crate::transport::udp_listener::{HeaderMode, ProxyHeaderPolicy, UdpListener};
use crate::transport::{Link, Stream};

pub struct LocalPort {
    address: SocketAddr,
    socket: Socket,
    permits: Arc<Semaphore>,
}

enum Socket {
    Udp(Rc<UdpListener>),
    Tcp(TcpListener),
}

struct NoProxyHeaders;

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
            Ok(Self { address, socket, permits: Semaphore::new(PLAYERS_PER_JOIN as usize).into() })
        };
        bind().map_err(|cause| StartError::bind("`join`", transport.scheme(), asked, &cause))
    }

    pub(super) fn transport(&self) -> Transport {
        match self.socket {
            Socket::Udp(_) => Transport::Udp,
            Socket::Tcp(_) => Transport::Tcp,
        }
    }

    /// Connects each player to the host. Never returns.
    pub(super) async fn serve(&self, tunnel: &Arc<ReverseTunnel>) {
        match &self.socket {
            Socket::Udp(listener) => {
                let mut new_clients = Vec::new();
                let receive = |cx: &mut Context| {
                    let status = listener.receive(cx, &NoProxyHeaders, &mut new_clients);
                    new_clients
                        .drain(..)
                        .for_each(|player| self.add_player(Box::new(player), tunnel));
                    status
                };
                receive_each(receive).await;
            }
            Socket::Tcp(listener) => {
                let link =
                    |socket| TcpLink::new(Stream::Plain(socket), Framing::Raw, LARGEST_PACKET);
                accept_each(listener, |socket, _, _| {
                    self.add_player(Box::new(link(socket)), tunnel)
                })
                .await;
            }
        }
    }

    fn add_player(&self, player: Box<dyn Link>, tunnel: &Arc<ReverseTunnel>) {
        let Ok(permit) = self.permits.clone().try_acquire_owned() else {
            return reject(format_args!("a join takes {PLAYERS_PER_JOIN} players"));
        };
        let (tunnel, transport) = (tunnel.clone(), self.transport());
        // Only silence shows that a UDP player has left.
        let idle_policy =
            if transport == Transport::Udp { IdlePolicy::Close } else { IdlePolicy::Keep };
        tokio::task::spawn_local(async move {
            match timeout(2 * REQUEST_TIMEOUT, tunnel.connect(Framing::Raw, LARGEST_PACKET)).await {
                Ok(Ok(game)) => splice([player, game], transport, idle_policy).await,
                Ok(Err(error)) => reject(error),
                Err(_) => reject("the host does not answer"),
            }
            drop(permit);
        });
    }
}

fn reject(why: impl fmt::Display) {
    warn_throttled(format_args!("cannot bring a player to the game: {why}"));
}

impl fmt::Display for LocalPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.transport(), self.address)
    }
}

impl ProxyHeaderPolicy for NoProxyHeaders {
    fn headers_from(&self, _: SocketAddr) -> HeaderMode {
        HeaderMode::Never
    }

    fn refuse_peer(&self, _: SocketAddr, _: &Reason) {}
}
