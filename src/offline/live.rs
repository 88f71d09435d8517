//! What an offline session has only while it is open.

use std::net::{SocketAddr, SocketAddrV4};
use std::sync::Arc;

use super::Route;
use crate::config::Upstream;
use crate::model::{Direction, Moment, Packet};
use crate::net::{Destination, Host, Listener};
use crate::pipeline::{Pipeline, Rules, TICK, Target};
use crate::policy::UnconfirmedHost;

pub struct Live {
    pub pipeline: Pipeline,
    pub rules: Arc<Rules>,
    pub listener: Listener,
    pub found_at: Option<SocketAddr>,
    pub heard: Moment,
    pub tick_at: Option<Moment>,
    pub _unconfirmed_host: Option<Arc<UnconfirmedHost>>,
}

impl Live {
    pub fn follow(&mut self, route: &Route, now: Moment) {
        let ticks = route.programs.scripts.as_ref().is_some_and(|scripts| scripts.ticks());
        self.tick_at = ticks.then(|| self.tick_at.unwrap_or(now + TICK));
        self.rules = route.rules.clone();
    }

    /// A WebSocket or WebTransport client is taken to answer pings.
    pub fn idle_at(&self) -> Option<Moment> {
        let transport = Some(self.listener.transport).filter(|it| !it.is_web())?;
        Some(self.heard + self.rules.limits.idle(transport)?)
    }

    /// Of a session that has one server. Of a list, that is the first.
    pub fn destination(&self) -> Destination {
        match (self.pipeline.target(), &self.rules.upstream) {
            (Target::Named { destination, .. }, _) => destination.clone(),
            (_, Upstream::Fixed(servers)) => {
                let server = &servers[0];
                let port = server.ports.clone().nth(self.listener.offset.into());
                let port = port.unwrap_or(*server.ports.start());
                Destination { transport: server.transport, host: server.host.clone(), port }
            }
            (target, Upstream::Hosts(names)) => {
                let host = Host::Name(names[0].to_string().into());
                Destination { transport: target.transport(), host, port: 0 }
            }
            _ => unreachable!("only a fixed or a named target needs aim"),
        }
    }

    /// The packet as it would come off a link.
    pub fn packet(
        &self,
        from: Direction,
        data: &[u8],
        named: Option<SocketAddrV4>,
    ) -> Result<Packet, String> {
        let wrong = |advice: &str| Err(advice.into());
        let from_server = |server| Ok(Packet { server, ..Packet::copy_of(data) });
        match (self.pipeline.target(), named, from) {
            (Target::Many, None, _) => {
                wrong("on a `prefix` route, name the server after the bytes: \"192.0.2.100:7777\"")
            }
            (Target::Many, Some(to), Direction::FromClient) => {
                Ok(Packet::new([&to.ip().octets()[..], &to.port().to_be_bytes(), data].concat()))
            }
            (Target::Many, Some(server), _) => from_server(Some(SocketAddr::V4(server))),
            (_, Some(_), _) => wrong("only on a `prefix` route does a packet name its server"),
            (_, _, Direction::FromClient) => Ok(Packet::copy_of(data)),
            (Target::Undecided(_), ..) => wrong("no script has chosen a server to receive from"),
            _ => from_server(self.pipeline.server()),
        }
    }

    /// How many bytes of address the pipeline puts before the payload.
    pub fn prefix(&self, from: Direction) -> usize {
        if from == Direction::FromServer { self.pipeline.shape().prefix } else { 0 }
    }
}
