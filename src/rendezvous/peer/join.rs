//! Brings a local port's players to a host, by the best route that there is.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use quinn::{Connection, ConnectionError};
use tokio::time::sleep;

use super::path::{Route, TICK};
use super::station::Meeting;
use super::tunnel::Tunnel;
use super::{Failure, LocalPort, Retries, Station};
use crate::model::{Game, GameName, Invite, Moment};
use crate::relay::clock;
use crate::rendezvous::frame::Circuit;
use crate::rendezvous::keys::random;
use crate::rendezvous::protocol::{Introduction, Reply, Request};
use crate::transport::reverse_tunnel::ReverseTunnel;

const REPORT_INTERVAL: Duration = Duration::from_secs(10);
const MOST_GAMES: usize = 65_536;

pub enum News {
    /// The game can connect.
    Joined,
    /// `loss` is from 0 to 1, of what was sent since the last news.
    Path { route: Route, ping: Duration, loss: f64 },
}

struct Join<'a, F> {
    station: &'a Rc<Station>,
    name: &'a GameName,
    invite: Option<Invite>,
    port: &'a LocalPort,
    tell: F,
    /// It has had a connection to the host since this was last cleared.
    has_played: Cell<bool>,
}

pub async fn games(station: &Station) -> Result<Vec<Game>, Failure> {
    let ((mut meeting, mut reply), mut games) = (station.ask(&Request::List).await?, Vec::new());
    loop {
        match reply {
            Reply::Game(game) if game.check().is_ok() && games.len() < MOST_GAMES => {
                games.push(game)
            }
            Reply::End => return Ok(games),
            _ => return Err(station.broken(&meeting)),
        }
        reply = station.hear(&mut meeting).await?;
    }
}

/// It ends only if it fails before it has first reached the host.
pub async fn join(
    station: &Rc<Station>,
    name: &GameName,
    invite: Option<Invite>,
    port: &LocalPort,
    tell: impl Fn(News),
) -> Result<(), Failure> {
    let join = Join { station, name, invite, port, tell, has_played: false.into() };
    let (mut failure, mut retries) = (join.visit().await, Retries::default());
    if !join.has_played.get() {
        return Err(failure);
    }
    loop {
        if join.has_played.take() {
            retries.succeeded();
        }
        retries.pause(failure).await;
        failure = join.visit().await;
    }
}

impl<F: Fn(News)> Join<'_, F> {
    /// One connection to the host, which may outlast many to the rendezvous.
    async fn visit(&self) -> Failure {
        let (meeting, host) = match self.ask(random()).await {
            Ok(answer) => answer,
            Err(failure) => return failure,
        };
        let tunnel = Tunnel::to_host(self.station, host, meeting.rendezvous());
        tokio::select! {
            () = tunnel.probe() => unreachable!("probing never ends"),
            () = self.keep_relay(meeting, &tunnel) => Failure::Replaced,
            failure = self.play(&tunnel) => failure,
        }
    }

    async fn ask(&self, circuit: Circuit) -> Result<(Meeting, Introduction), Failure> {
        let (name, local) = (self.name.clone(), self.station.local_addresses());
        let invite = self.invite.clone();
        match self.station.ask(&Request::Join { name, circuit, local, invite }).await? {
            (_, Reply::Joined { transport, .. }) if transport != self.port.transport() => {
                Err(Failure::OtherTransport(transport))
            }
            (meeting, Reply::Joined { host, .. }) => Ok((meeting, host)),
            (meeting, _) => Err(self.station.broken(&meeting)),
        }
    }

    /// Stays at the rendezvous, and returns there after any break. Ends if the name then belongs
    /// to another key, and ours cannot be reached directly.
    async fn keep_relay(&self, mut meeting: Meeting, tunnel: &Tunnel) {
        loop {
            let report_punch = async {
                let outcome = || tunnel.path().outcome(clock::now());
                while outcome().is_none() {
                    sleep(TICK).await;
                }
                meeting.channel.send(&outcome().unwrap_or_default()).await;
                std::future::pending().await
            };
            tokio::select! {
                () = report_punch => {}
                _ = meeting.quic.closed() => {}
            }
            let (mut failure, mut retries) = (self.station.broken(&meeting), Retries::default());
            meeting = loop {
                retries.pause(failure).await;
                failure = match self.ask(tunnel.peer.circuit).await {
                    Ok((again, host)) if tunnel.reintroduce(&host, again.rendezvous()) => {
                        break again;
                    }
                    Ok(_) if matches!(tunnel.path().route(clock::now()), Route::Relayed(_)) => {
                        return;
                    }
                    Ok(_) => Failure::Replaced,
                    Err(failure) => failure,
                };
            };
        }
    }

    async fn play(&self, tunnel: &Tunnel) -> Failure {
        let line = match tunnel.connect().await {
            Ok(quic) => ReverseTunnel::new(quic, self.port.transport()),
            Err(failure) => return failure,
        };
        self.has_played.set(true);
        (self.tell)(News::Joined);
        tokio::select! {
            () = line.run() => {}
            () = self.port.serve(&line) => {}
            () = self.report(tunnel, &line.quic) => {}
        }
        Failure::HostLost(match line.quic.close_reason() {
            Some(ConnectionError::TimedOut) => "it has fallen silent".into(),
            _ => "it closed the connection".into(),
        })
    }

    /// Never ends.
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
                (self.tell)(News::Path { route, ping, loss });
                (told, due, before) = (Some(route), now + REPORT_INTERVAL, path);
            }
            sleep(TICK / 5).await;
        }
    }
}
