//! `tollbridge join`: connects the players on a local port to a host, directly or through the
//! relay.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use quinn::{Connection, ConnectionError};
use tokio::time::sleep;

use super::endpoint::ControlConnection;
use super::path::{PeerRoute, TICK};
use super::tunnel::Tunnel;
use super::{LocalPort, PeerEndpoint, PeerError, retry};
use crate::model::{Game, GameName, Invite, Moment};
use crate::relay::clock;
use crate::rendezvous::frame::Circuit;
use crate::rendezvous::keys::random;
use crate::rendezvous::protocol::{PeerIntroduction, Reply, Request};
use crate::transport::reverse_tunnel::ReverseTunnel;

const REPORT_INTERVAL: Duration = Duration::from_secs(10);
const MAX_GAMES: usize = 65_536;

pub enum JoinEvent {
    /// The host has been reached, so players can connect.
    Joined,
    /// `loss` is the fraction of packets lost since the last event, from 0 to 1.
    Path { route: PeerRoute, ping: Duration, loss: f64 },
}

pub struct Join<'a> {
    pub endpoint: &'a Rc<PeerEndpoint>,
    pub name: &'a GameName,
    pub invite: Option<Invite>,
    pub port: &'a LocalPort,
    pub on_event: &'a dyn Fn(JoinEvent),
}

pub async fn games(endpoint: &PeerEndpoint) -> Result<Vec<Game>, PeerError> {
    let ((mut connection, mut reply), mut games) =
        (endpoint.send_request(&Request::List).await?, Vec::new());
    loop {
        match reply {
            Reply::Game(game) if game.check().is_ok() && games.len() < MAX_GAMES => {
                games.push(game)
            }
            Reply::End => return Ok(games),
            _ => return Err(endpoint.connection_error(&connection)),
        }
        reply = endpoint.read_reply(&mut connection).await?;
    }
}

impl Join<'_> {
    /// It returns only if the first attempt to reach the host fails.
    pub async fn run(self) -> Result<(), PeerError> {
        let mut lost = self.connect_once().await?;
        loop {
            lost = retry(lost, || self.connect_once()).await;
        }
    }

    /// Runs one connection to the host, which may outlast many connections to the rendezvous.
    /// Returns why it ended, or fails if the host was never reached.
    async fn connect_once(&self) -> Result<PeerError, PeerError> {
        let (connection, host) = self.send_request(random()).await?;
        let tunnel = Tunnel::new(self.endpoint, host, connection.rendezvous());
        let mut keep_route = pin!(async {
            tokio::select! {
                () = tunnel.probe() => unreachable!("probing never ends"),
                () = self.keep_relay(connection, &tunnel) => PeerError::Replaced,
            }
        });
        let quic = tokio::select! {
            error = &mut keep_route => return Err(error),
            quic = tunnel.connect() => quic?,
        };
        tokio::select! {
            error = keep_route => Ok(error),
            error = self.play(&tunnel, quic) => Ok(error),
        }
    }

    async fn send_request(
        &self,
        circuit: Circuit,
    ) -> Result<(ControlConnection, PeerIntroduction), PeerError> {
        let (name, local) = (self.name.clone(), self.endpoint.local_addresses());
        let invite = self.invite.clone();
        match self.endpoint.send_request(&Request::Join { name, circuit, local, invite }).await? {
            (_, Reply::Joined { transport, .. }) if transport != self.port.transport => {
                Err(PeerError::OtherTransport(transport))
            }
            (connection, Reply::Joined { host, .. }) => Ok((connection, host)),
            (connection, _) => Err(self.endpoint.connection_error(&connection)),
        }
    }

    /// Stays connected to the rendezvous, and reconnects after any break. Returns if the name then
    /// belongs to another key and the original host cannot be reached directly.
    async fn keep_relay(&self, mut connection: ControlConnection, tunnel: &Tunnel) {
        loop {
            let report_punch = async {
                let outcome = || tunnel.path().outcome(clock::now());
                while outcome().is_none() {
                    sleep(TICK).await;
                }
                connection.channel.send(&outcome().unwrap_or_default()).await;
                std::future::pending().await
            };
            tokio::select! {
                () = report_punch => {}
                _ = connection.quic.closed() => {}
            }
            let rejoin = || async {
                let (again, host) = self.send_request(tunnel.peer.circuit).await?;
                if tunnel.reintroduce(&host, again.rendezvous()) {
                    return Ok(Some(again));
                }
                match tunnel.path().route(clock::now()) {
                    PeerRoute::Relayed(_) => Ok(None),
                    PeerRoute::Direct(_) => Err(PeerError::Replaced),
                }
            };
            let error = self.endpoint.connection_error(&connection);
            let Some(again) = retry(error, rejoin).await else { return };
            connection = again;
        }
    }

    async fn play(&self, tunnel: &Tunnel, quic: Connection) -> PeerError {
        let reverse = ReverseTunnel::new(quic, self.port.transport);
        (self.on_event)(JoinEvent::Joined);
        tokio::select! {
            () = reverse.run() => {}
            () = self.port.serve(&reverse) => {}
            () = self.report(tunnel, &reverse.quic) => {}
        }
        PeerError::HostLost(match reverse.quic.close_reason() {
            Some(ConnectionError::TimedOut) => "it has fallen silent".into(),
            _ => "it closed the connection".into(),
        })
    }

    /// Reports the route, ping and loss periodically, and when the route changes. Never returns.
    async fn report(&self, tunnel: &Tunnel, quic: &Connection) {
        let (mut told, mut due, mut before) = (None, Moment::START, quic.stats().path);
        loop {
            let now = clock::now();
            let route = tunnel.path().route(now);
            let ping = tunnel.path().ping(now).filter(|_| told != Some(route) || now >= due);
            if let Some(ping) = ping {
                let path = quic.stats().path;
                let sent = (path.sent_packets - before.sent_packets).max(1);
                let loss = (path.lost_packets - before.lost_packets).min(sent) as f64 / sent as f64;
                (self.on_event)(JoinEvent::Path { route, ping, loss });
                (told, due, before) = (Some(route), now + REPORT_INTERVAL, path);
            }
            sleep(TICK / 5).await;
        }
    }
}
