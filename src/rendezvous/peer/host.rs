//! Keeps a game registered, and connects each player to it from a socket of their own.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::splice::{Silence, splice};
use super::station::Meeting;
use super::tunnel::Tunnel;
use super::{Failure, Retries, Station, complain};
use crate::model::{Framing, Game, Invite, Secret, Transport};
use crate::policy::household;
use crate::rendezvous::protocol::{
    Channel, Consent, Introduction, PATIENCE, Refusal, Reply, Request,
};
use crate::transport::identity::Identity;
use crate::transport::reverse_tunnel::{Call, LARGEST_PACKET, Player, ReverseTunnel};
use crate::transport::tcp::{self, TcpLink};
use crate::transport::udp::UdpLink;
use crate::transport::{Link, Stream};

const MOST_PLAYERS: usize = 1024;
/// Anyone may join a public game, so joins leave room for the routes, and for each other.
const MOST_JOINED_PLAYERS: usize = 768;
const MOST_PLAYERS_PER_IP: usize = 128;
/// A join that has gone direct can leave the rendezvous, and with it the limits there.
const MOST_JOINS: usize = 256;
const MOST_JOINS_PER_IP: usize = 32;

pub struct Offer {
    pub game: Game,
    /// The only one that players' packets are sent to.
    pub address: SocketAddr,
    pub token: Secret,
    /// With none, the game is public.
    pub invite: Option<Invite>,
}

struct Host {
    offer: Offer,
    station: Rc<Station>,
    /// Who has brought each.
    players: watch::Sender<Vec<Caller>>,
}

/// Counts as a player until it is dropped.
struct Seat<'a>(&'a watch::Sender<Vec<Caller>>, Caller);

/// Who is at the other end of a line.
#[derive(Clone, Copy, PartialEq)]
enum Caller {
    Rendezvous,
    /// From this address, or IPv6 /64.
    Join(IpAddr),
}

/// Calls `listed` after each registration. It ends only if the first one fails.
pub async fn host(station: &Rc<Station>, offer: Offer, listed: impl Fn()) -> Result<(), Failure> {
    let (station, players) = (station.clone(), watch::Sender::default());
    let host = Rc::new(Host { offer, station, players });
    let (mut registered, mut retries) = (Ok(host.register().await?), Retries::default());
    loop {
        let failure = match registered {
            Ok(meeting) => {
                listed();
                retries.succeeded();
                host.stay(meeting).await
            }
            Err(failure) => failure,
        };
        retries.pause(failure).await;
        registered = host.register().await;
    }
}

impl Host {
    async fn register(&self) -> Result<Meeting, Failure> {
        let game = Game { players: self.players.borrow().len() as u32, ..self.offer.game.clone() };
        let token = self.offer.token.0.clone();
        let request = match self.offer.invite.clone() {
            Some(invite) => Request::HostByInvite { token, game, invite },
            None => Request::Host { token, game, public: true },
        };
        match self.station.ask(&request).await {
            Ok((meeting, Reply::Hosting)) => Ok(meeting),
            Ok((meeting, _)) => Err(self.station.broken(&meeting)),
            Err(Failure::Refused(Refusal::BadRequest)) if self.offer.invite.is_some() => {
                Err(Failure::InvitesUnsupported(self.station.to_string()))
            }
            Err(failure) => Err(failure),
        }
    }

    async fn stay(self: &Rc<Self>, mut meeting: Meeting) -> Failure {
        let line = ReverseTunnel::new(meeting.quic.clone(), self.offer.game.transport);
        let mut players = self.players.subscribe();
        let report_players = async {
            loop {
                let count = players.borrow_and_update().len();
                meeting.channel.send(&count).await;
                let _ = players.changed().await;
            }
        };
        tokio::select! {
            () = self.serve(line, Caller::Rendezvous) => {}
            () = report_players => {}
        }
        self.station.broken(&meeting)
    }

    /// Answers a line's calls for as long as it lasts.
    async fn serve(self: &Rc<Self>, line: Arc<ReverseTunnel>, caller: Caller) {
        let answer = async {
            while let Ok(streams) = line.quic.accept_bi().await {
                let (host, line) = (self.clone(), line.clone());
                spawn_local(async move {
                    match line.hear(streams).await {
                        Some(Call::Player(player)) => host.play(player, caller).await,
                        Some(Call::Talk(streams)) if caller == Caller::Rendezvous => {
                            host.meet(Channel(streams), line.peer()).await;
                        }
                        _ => {}
                    }
                });
            }
        };
        tokio::join!(line.run(), answer);
    }

    async fn meet(self: &Rc<Self>, mut channel: Channel, relay: SocketAddr) {
        let Some(join) = channel.receive::<Introduction>().await else { return };
        let local = if join.local.is_some() { self.station.local_addresses() } else { Vec::new() };
        let is_welcome = match self.station.tunnel(join.circuit) {
            Some(known) => known.reintroduce(&join, relay),
            None if self.has_room_for(&join) => {
                spawn_local(self.clone().entertain(Tunnel::to_join(&self.station, join, relay)));
                true
            }
            None => false,
        };
        channel.send::<Consent>(&is_welcome.then_some(local)).await;
    }

    fn has_room_for(&self, join: &Introduction) -> bool {
        let tunnels = self.station.all_tunnels();
        let alike = tunnels.iter().filter(|tunnel| home(&tunnel.peer) == home(join)).count();
        tunnels.len() < MOST_JOINS && alike < MOST_JOINS_PER_IP
    }

    async fn entertain(self: Rc<Self>, tunnel: Rc<Tunnel>) {
        let serve = async {
            if let Some(quic) = tunnel.accept().await {
                self.serve(
                    ReverseTunnel::new(quic, self.offer.game.transport),
                    Caller::Join(home(&tunnel.peer)),
                )
                .await;
            }
        };
        tokio::select! {
            () = tunnel.probe() => {}
            () = serve => {}
        }
    }

    async fn play(&self, player: Player, caller: Caller) {
        let Some(_seat) = Seat::take(&self.players, caller) else {
            return player.refuse(ErrorKind::QuotaExceeded).await;
        };
        match self.reach_game().await {
            Ok(game) => {
                let Some(player) = player.accept().await else { return };
                splice([player, game], self.offer.game.transport, Silence::Allowed).await;
            }
            Err(error) => {
                complain(format_args!("cannot reach the game at {}: {error}", self.offer.address));
                player.refuse(error.kind()).await;
            }
        }
    }

    async fn reach_game(&self) -> io::Result<Box<dyn Link>> {
        let (address, identity) = (self.offer.address, Identity::default());
        if self.offer.game.transport == Transport::Udp {
            return Ok(Box::new(UdpLink::connected(address, &identity)?));
        }
        let stream = timeout(PATIENCE, tcp::connect(address, &identity)).await??;
        Ok(Box::new(TcpLink::new(Stream::Plain(stream), Framing::Raw, LARGEST_PACKET)))
    }
}

fn home(join: &Introduction) -> IpAddr {
    household(join.address.ip())
}

impl<'a> Seat<'a> {
    fn take(players: &'a watch::Sender<Vec<Caller>>, caller: Caller) -> Option<Self> {
        let count =
            |kind: &dyn Fn(Caller) -> bool| players.borrow().iter().filter(|it| kind(**it)).count();
        let has_share = caller == Caller::Rendezvous
            || (count(&|it| it != Caller::Rendezvous) < MOST_JOINED_PLAYERS
                && count(&|it| it == caller) < MOST_PLAYERS_PER_IP);
        if !has_share || players.borrow().len() >= MOST_PLAYERS {
            return None;
        }
        players.send_modify(|all| all.push(caller));
        Some(Self(players, caller))
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|all| {
            all.iter().position(|caller| *caller == self.1).map(|at| all.swap_remove(at));
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joins_cannot_take_every_seat() {
        let (players, mut seats) = (watch::Sender::default(), Vec::new());
        let joins = (0..7).map(|n| Caller::Join([192, 0, 2, n].into()));
        let fill = |caller| {
            seats.push(std::iter::from_fn(|| Seat::take(&players, caller)).collect::<Vec<_>>());
            seats.last().unwrap().len()
        };
        let taken: Vec<_> = joins.chain([Caller::Rendezvous]).map(fill).collect();
        assert_eq!(taken, [128, 128, 128, 128, 128, 128, 0, 256]);
        drop(seats);
        assert!(players.borrow().is_empty());
    }
}
