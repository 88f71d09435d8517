//! `tollbridge join`: connects the players on a local port to a host, directly or through the
//! relay.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use quinn::{Connection, ConnectionError};
use tokio::time::sleep;

use super::endpoint::ControlConnection;
use super::path::{PeerRoute, TICK};
use super::tunnel::Tunnel;
use super::{LocalPort, PeerEndpoint, PeerError, Retries};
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

struct Join<'a, F> {
    endpoint: &'a Rc<PeerEndpoint>,
    name: &'a GameName,
    invite: Option<Invite>,
    port: &'a LocalPort,
    on_event: F,
    /// Whether the host has been reached since this was last cleared.
    has_connected: Cell<bool>,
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

/// Runs the join. It returns only if the first attempt to reach the host fails.
pub async fn join(
    endpoint: &Rc<PeerEndpoint>,
    name: &GameName,
    invite: Option<Invite>,
    port: &LocalPort,
    on_event: impl Fn(JoinEvent),
) -> Result<(), PeerError> {
    let join = Join { endpoint, name, invite, port, on_event, has_connected: false.into() };
    let (mut error, mut retries) = (join.connect_once().await, Retries::default());
    if !join.has_connected.get() {
        return Err(error);
    }
    loop {
        if join.has_connected.take() {
            retries.succeeded();
        }
        retries.pause(error).await;
        error = join.connect_once().await;
    }
}

impl<F: Fn(JoinEvent)> Join<'_, F> {
    /// Runs one connection to the host, which may outlast many connections to the rendezvous.
    async fn connect_once(&self) -> PeerError {
        let (connection, host) = match self.send_request(random()).await {
            Ok(answer) => answer,
            Err(error) => return error,
        };
        let tunnel = Tunnel::to_host(self.endpoint, host, connection.rendezvous());
        tokio::select! {
            () = tunnel.probe() => unreachable!("probing never ends"),
            () = self.keep_relay(connection, &tunnel) => PeerError::Replaced,
            error = self.play(&tunnel) => error,
        }
    }

    async fn send_request(
        &self,
        circuit: Circuit,
    ) -> Result<(ControlConnection, PeerIntroduction), PeerError> {
        let (name, local) = (self.name.clone(), self.endpoint.local_addresses());
        let invite = self.invite.clone();
        match self.endpoint.send_request(&Request::Join { name, circuit, local, invite }).await? {
            (_, Reply::Joined { transport, .. }) if transport != self.port.transport() => {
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
            let (mut error, mut retries) =
                (self.endpoint.connection_error(&connection), Retries::default());
            connection = loop {
                retries.pause(error).await;
                error = match self.send_request(tunnel.peer.circuit).await {
                    Ok((again, host)) if tunnel.reintroduce(&host, again.rendezvous()) => {
                        break again;
                    }
                    Ok(_) if matches!(tunnel.path().route(clock::now()), PeerRoute::Relayed(_)) => {
                        return;
                    }
                    Ok(_) => PeerError::Replaced,
                    Err(error) => error,
                };
            };
        }
    }

    async fn play(&self, tunnel: &Tunnel) -> PeerError {
        let reverse = match tunnel.connect().await {
            Ok(quic) => ReverseTunnel::new(quic, self.port.transport()),
            Err(error) => return error,
        };
        self.has_connected.set(true);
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
