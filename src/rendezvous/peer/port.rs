//! The local port on which `join` accepts players in place of the game server.

use std::fmt;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::splice::{IdlePolicy, splice};
use super::{PLAYERS_PER_JOIN, warn_throttled};
use crate::model::{Framing, Reason, Transport};
use crate::relay::{StartError, accept_each, receive_each};
use crate::rendezvous::protocol::REQUEST_TIMEOUT;
use crate::sys::BATCH;
use crate::transport::bind::{self, Stack};
use crate::transport::reverse_tunnel::{LARGEST_PACKET, ReverseTunnel};
use crate::transport::tcp::TcpLink;
use crate::transport::udp_listener::{HeaderMode, ProxyHeaderPolicy, Senders, UdpListener};
use crate::transport::{Link, Stream};

#[derive(derive_more::Display)]
#[display("{transport}://{address}")]
pub struct LocalPort {
    pub(super) transport: Transport,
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
                (address, Socket::Udp(UdpListener::new(socket, None)?))
            } else {
                let (address, socket) = bind::tcp(asked, Stack::Dual)?;
                (address, Socket::Tcp(TcpListener::from_std(socket)?))
            };
            let permits = Semaphore::new(PLAYERS_PER_JOIN as usize).into();
            Ok(Self { transport, address, socket, permits })
        };
        bind().map_err(|cause| StartError::bind("`join`", transport.scheme(), asked, &cause))
    }

    /// Connects each player to the host. Never returns.
    pub(super) async fn serve(&self, tunnel: &Arc<ReverseTunnel>) {
        let add = |player: Box<dyn Link>| self.add_player(player, tunnel);
        match &self.socket {
            Socket::Udp(listener) => {
                let mut new_clients = Vec::new();
                receive_each(|cx| {
                    let status = listener.receive(
                        cx,
                        Senders::Others(BATCH),
                        &NoProxyHeaders,
                        &mut new_clients,
                    );
                    new_clients.drain(..).for_each(|player| add(Box::new(player)));
                    status
                })
                .await;
            }
            Socket::Tcp(listener) => {
                let link =
                    |socket| TcpLink::new(Stream::Plain(socket), Framing::Raw, LARGEST_PACKET);
                accept_each(listener, |socket, _, _| add(Box::new(link(socket)))).await;
            }
        }
    }

    fn add_player(&self, player: Box<dyn Link>, tunnel: &Arc<ReverseTunnel>) {
        let Ok(permit) = self.permits.clone().try_acquire_owned() else {
            return reject(format_args!("a join takes {PLAYERS_PER_JOIN} players"));
        };
        let (tunnel, transport) = (tunnel.clone(), self.transport);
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

impl ProxyHeaderPolicy for NoProxyHeaders {
    fn headers_from(&self, _: SocketAddr) -> HeaderMode {
        HeaderMode::Never
    }

    fn refuse_peer(&self, _: SocketAddr, _: &Reason) {}
}
