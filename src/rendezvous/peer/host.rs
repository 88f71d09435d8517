//! `tollbridge host`: keeps a game registered, and connects each player to it from a separate
//! socket.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::endpoint::ControlConnection;
use super::splice::{IdlePolicy, splice};
use super::tunnel::Tunnel;
use super::{PeerEndpoint, PeerError, retry, warn_throttled};
use crate::model::{Framing, Game, Invite, Secret, Transport};
use crate::policy::client_prefix;
use crate::rendezvous::protocol::{
    Consent, ControlStream, PeerIntroduction, REQUEST_TIMEOUT, RendezvousRefusal, Reply, Request,
};
use crate::transport::identity::SourceIdentity;
use crate::transport::reverse_tunnel::{
    IncomingStream, LARGEST_PACKET, PendingPlayer, ReverseTunnel,
};
use crate::transport::tcp::{self, TcpLink};
use crate::transport::udp::UdpLink;
use crate::transport::{Link, Stream};

const MAX_PLAYERS: usize = 1024;
/// Anyone may join a public game, so these limits keep room for routes and for other joins.
const MAX_JOINED_PLAYERS: usize = 768;
const MAX_PLAYERS_PER_IP: usize = 128;
/// A join with a direct route can disconnect from the rendezvous and escape its limits, so the host
/// has its own.
const MAX_JOINS: usize = 256;
const MAX_JOINS_PER_IP: usize = 32;

pub struct HostedGame {
    pub game: Game,
    /// The game's address. Players' packets are sent nowhere else.
    pub address: SocketAddr,
    pub token: Secret,
    /// The game is public if this is `None`.
    pub invite: Option<Invite>,
}

struct Host {
    offer: HostedGame,
    endpoint: Rc<PeerEndpoint>,
    /// The source of each connected player.
    players: watch::Sender<Vec<PlayerSource>>,
}

/// Counts as a player until it is dropped.
struct PlayerPermit<'a>(&'a watch::Sender<Vec<PlayerSource>>, PlayerSource);

/// Who is at the other end of a reverse tunnel.
#[derive(Clone, Copy, PartialEq)]
enum PlayerSource {
    Rendezvous,
    /// A join from this IPv4 address or IPv6 /64.
    Join(IpAddr),
}

/// Calls `listed` after each registration. It ends only if the first one fails.
pub async fn host(
    endpoint: &Rc<PeerEndpoint>,
    offer: HostedGame,
    listed: impl Fn(),
) -> Result<(), PeerError> {
    let (endpoint, players) = (endpoint.clone(), watch::Sender::default());
    let host = Rc::new(Host { offer, endpoint, players });
    let mut connection = host.register().await?;
    loop {
        listed();
        let error = host.serve_registration(connection).await;
        connection = retry(error, || host.register()).await;
    }
}

impl Host {
    async fn register(&self) -> Result<ControlConnection, PeerError> {
        let game = Game { players: self.players.borrow().len() as u32, ..self.offer.game.clone() };
        let token = self.offer.token.0.clone();
        let request = match self.offer.invite.clone() {
            Some(invite) => Request::HostByInvite { token, game, invite },
            None => Request::Host { token, game, public: true },
        };
        match self.endpoint.send_request(&request).await {
            Ok((connection, Reply::Hosting)) => Ok(connection),
            Ok((connection, _)) => Err(self.endpoint.connection_error(&connection)),
            Err(PeerError::Refused(RendezvousRefusal::BadRequest))
                if self.offer.invite.is_some() =>
            {
                Err(PeerError::InvitesUnsupported(self.endpoint.to_string()))
            }
            Err(error) => Err(error),
        }
    }

    async fn serve_registration(self: &Rc<Self>, mut connection: ControlConnection) -> PeerError {
        let reverse = ReverseTunnel::new(connection.quic.clone(), self.offer.game.transport);
        let mut players = self.players.subscribe();
        let report_players = async {
            loop {
                let count = players.borrow_and_update().len();
                connection.channel.send(&count).await;
                let _ = players.changed().await;
            }
        };
        tokio::select! {
            () = self.serve(reverse, PlayerSource::Rendezvous) => {}
            () = report_players => {}
        }
        self.endpoint.connection_error(&connection)
    }

    /// Serves the streams of a reverse tunnel until it closes.
    async fn serve(self: &Rc<Self>, reverse: Arc<ReverseTunnel>, source: PlayerSource) {
        let answer = async {
            while let Ok(streams) = reverse.quic.accept_bi().await {
                let (host, reverse) = (self.clone(), reverse.clone());
                spawn_local(async move {
                    use IncomingStream::{Control, Player};
                    match reverse.read_purpose(streams).await {
                        Some(Player(player)) => host.serve_player(player, source).await,
                        Some(Control(streams)) if source == PlayerSource::Rendezvous => {
                            host.handle_introduction(ControlStream(streams), reverse.peer()).await;
                        }
                        _ => {}
                    }
                });
            }
        };
        tokio::join!(reverse.run(), answer);
    }

    async fn handle_introduction(self: &Rc<Self>, mut channel: ControlStream, relay: SocketAddr) {
        let Some(join) = channel.receive::<PeerIntroduction>().await else { return };
        let local = if join.local.is_some() { self.endpoint.local_addresses() } else { Vec::new() };
        let is_accepted = match self.endpoint.tunnel(join.circuit) {
            Some(known) => known.reintroduce(&join, relay),
            None if self.has_room_for(&join) => {
                let tunnel = Tunnel::new(&self.endpoint, join, relay);
                tunnel.listen();
                spawn_local(self.clone().serve_join(tunnel));
                true
            }
            None => false,
        };
        channel.send::<Consent>(&is_accepted.then_some(local)).await;
    }

    fn has_room_for(&self, join: &PeerIntroduction) -> bool {
        let tunnels = self.endpoint.all_tunnels();
        let alike =
            tunnels.iter().filter(|tunnel| prefix_of(&tunnel.peer) == prefix_of(join)).count();
        tunnels.len() < MAX_JOINS && alike < MAX_JOINS_PER_IP
    }

    async fn serve_join(self: Rc<Self>, tunnel: Rc<Tunnel>) {
        let serve = async {
            if let Some(quic) = tunnel.accept().await {
                let reverse = ReverseTunnel::new(quic, self.offer.game.transport);
                self.serve(reverse, PlayerSource::Join(prefix_of(&tunnel.peer))).await;
            }
        };
        tokio::select! {
            () = tunnel.probe() => {}
            () = serve => {}
        }
    }

    async fn serve_player(&self, player: PendingPlayer, source: PlayerSource) {
        let Some(_permit) = PlayerPermit::take(&self.players, source) else {
            return player.refuse(ErrorKind::QuotaExceeded).await;
        };
        match self.connect_to_game().await {
            Ok(game) => {
                let Some(player) = player.accept().await else { return };
                splice([player, game], self.offer.game.transport, IdlePolicy::Keep).await;
            }
            Err(error) => {
                let address = self.offer.address;
                warn_throttled(format_args!("cannot reach the game at {address}: {error}"));
                player.refuse(error.kind()).await;
            }
        }
    }

    async fn connect_to_game(&self) -> io::Result<Box<dyn Link>> {
        let (address, identity) = (self.offer.address, SourceIdentity::default());
        if self.offer.game.transport == Transport::Udp {
            return Ok(Box::new(UdpLink::to_server(address, &identity)?));
        }
        let stream = timeout(REQUEST_TIMEOUT, tcp::connect(address, &identity)).await??;
        Ok(Box::new(TcpLink::new(Stream::Plain(stream), Framing::Raw, LARGEST_PACKET)))
    }
}

fn prefix_of(join: &PeerIntroduction) -> IpAddr {
    client_prefix(join.address.ip())
}

impl<'a> PlayerPermit<'a> {
    fn take(players: &'a watch::Sender<Vec<PlayerSource>>, source: PlayerSource) -> Option<Self> {
        let count = |kind: &dyn Fn(PlayerSource) -> bool| {
            players.borrow().iter().filter(|it| kind(**it)).count()
        };
        let has_share = source == PlayerSource::Rendezvous
            || (count(&|it| it != PlayerSource::Rendezvous) < MAX_JOINED_PLAYERS
                && count(&|it| it == source) < MAX_PLAYERS_PER_IP);
        if !has_share || players.borrow().len() >= MAX_PLAYERS {
            return None;
        }
        players.send_modify(|all| all.push(source));
        Some(Self(players, source))
    }
}

impl Drop for PlayerPermit<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|all| {
            all.iter().position(|source| *source == self.1).map(|at| all.swap_remove(at));
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joins_cannot_take_every_permit() {
        let (players, mut permits) = (watch::Sender::default(), Vec::new());
        let joins = (0..7).map(|n| PlayerSource::Join([192, 0, 2, n].into()));
        let fill = |source| {
            permits.push(
                std::iter::from_fn(|| PlayerPermit::take(&players, source)).collect::<Vec<_>>(),
            );
            permits.last().unwrap().len()
        };
        let taken: Vec<_> = joins.chain([PlayerSource::Rendezvous]).map(fill).collect();
        assert_eq!(taken, [128, 128, 128, 128, 128, 128, 0, 256]);
        drop(permits);
        assert!(players.borrow().is_empty());
    }
}
