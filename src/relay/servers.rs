//! A route's upstream servers, and their addresses.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use super::clock;
use super::hosts::{HostRegistry, RegisteredHost};
use crate::config::Upstream;
use crate::model::{Arrival, Packet, Reason, Transport};
use crate::net::{Destination, Freshness, Host, Listener, Server};
use crate::pipeline::{Rules, Target, TargetRequest};
use crate::plan::Port;
use crate::policy::Admitted;
use crate::servers::{PoolMember, ServerSet};

/// What all workers know of a route's servers.
pub struct Servers {
    route: usize,
    rules: Arc<Rules>,
    /// The port of each of the `listeners`.
    ports: Vec<Port>,
    listeners: Vec<Listener>,
    hosts: Arc<HostRegistry>,
}

impl Servers {
    pub fn new(
        route: usize,
        rules: &Arc<Rules>,
        listeners: &[(&Port, &Listener)],
        hosts: &Arc<HostRegistry>,
    ) -> Self {
        Self {
            route,
            rules: rules.clone(),
            ports: listeners.iter().map(|&(port, _)| port.clone()).collect(),
            listeners: listeners.iter().map(|&(_, listener)| listener.clone()).collect(),
            hosts: hosts.clone(),
        }
    }

    /// The servers that the operator has listed.
    pub fn listed(&self) -> &ServerSet {
        &self.rules.servers
    }

    /// The route's hosts that are registered, the best last.
    pub fn hosts(&self) -> Vec<Arc<RegisteredHost>> {
        match &self.rules.upstream {
            Upstream::Hosts(names) => self.hosts.ranked(names),
            _ => Vec::new(),
        }
    }

    /// The route's listener that has the transport, address and path of `earlier`.
    pub fn listener_like(&self, earlier: &Listener) -> Option<&Listener> {
        Port::listener_like(&self.ports, self.route, earlier)
    }

    /// The first port of this transport that leads to the route, and the route's listener there.
    pub fn first_on(&self, transport: Transport) -> Option<(&Port, &Listener)> {
        self.ports.iter().zip(&self.listeners).find(|(port, _)| port.transport == transport)
    }

    /// Fills in the transport on a `host://` route. A hosted game may be UDP or TCP, and a session
    /// has to know which from the start.
    pub fn specify(&self, request: TargetRequest) -> TargetRequest {
        match (&request, self.hosts().pop()) {
            (TargetRequest::AsRouted, Some(best)) => TargetRequest::Game(best.transport()),
            _ => request,
        }
    }

    /// Returns no addresses if the look-up takes longer than `limits.handshake`.
    pub async fn resolve(&self, host: &Host, freshness: Freshness) -> Vec<IpAddr> {
        let look_up = self.listed().resolve(host, freshness);
        clock::within(self.rules.limits.handshake, look_up).await.unwrap_or_default()
    }

    /// As [`resolve`](Self::resolve). If the server is a listed one, its `member` notes the answer.
    pub async fn resolve_server(
        &self,
        server: &Server,
        member: Option<&Arc<PoolMember>>,
        freshness: Freshness,
    ) -> Vec<IpAddr> {
        let answers = self.resolve(&server.host, freshness).await;
        member.filter(|_| server.host.name().is_some()).inspect(|it| it.set_addresses(&answers));
        answers
    }

    /// The sender of `arrival`, if `reply_from` does not let it answer for `server`.
    pub fn unsolicited_sender(&self, arrival: &Arrival, server: SocketAddr) -> Option<SocketAddr> {
        let Arrival::Packet(Packet { server: sender, .. }) = arrival else { return None };
        sender.filter(|it| !self.rules.addresses.reply_from.admits(it.ip(), server.ip()))
    }

    /// Checks whether a session may connect to `address`. A server from the config is allowed
    /// unless it leads back to this route. A server that the client named must pass the whole
    /// destination policy. `path` is the request path for a web server.
    pub fn check_address(
        &self,
        target: &Target,
        server: &Server,
        path: &str,
        address: SocketAddr,
    ) -> Result<Admitted, Reason> {
        let loops_back = |port: &Port| {
            let picks_this_route = !server.transport.is_web()
                || port.binding_for(path).is_some_and(|it| it.route == self.route);
            port.transport.carrier() == server.transport.carrier()
                && self.rules.shared.own.reaches(address, port.address)
                && picks_this_route
        };
        match target {
            Target::Named { .. } => self.rules.check_address(target, address),
            _ if self.ports.iter().any(loops_back) => Err(Reason::OwnAddress),
            _ => Ok(Admitted { address, exact: true }),
        }
    }
}

pub fn server_at(&Destination { transport, ref host, port }: &Destination) -> Server {
    Server::plain(transport, host.clone(), port)
}
