//! A route's upstream servers, and their addresses.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use super::clock;
use super::hosts::{HostRegistry, RegisteredHost};
use super::pool::{Pool, PoolMember};
use crate::config::Upstream;
use crate::model::{Arrival, Packet, Reason, Transport};
use crate::net::{Destination, Dns, Host, Listener, Resolver, Server};
use crate::pipeline::{Rules, Target, TargetRequest};
use crate::plan::Port;
use crate::policy::Admitted;

/// What all workers know of a route's servers.
pub struct Servers {
    route: usize,
    rules: Arc<Rules>,
    /// One pool for each offset into the port range, or just one if no server has a range.
    pools: Vec<Pool>,
    /// The port of each of the `listeners`.
    ports: Vec<Port>,
    listeners: Vec<Listener>,
    dns: Dns,
    hosts: Arc<HostRegistry>,
}

impl Servers {
    pub fn new(
        route: usize,
        rules: &Arc<Rules>,
        listeners: &[(&Port, &Listener)],
        resolver: &Resolver,
        hosts: &Arc<HostRegistry>,
        earlier: Option<&Self>,
    ) -> Self {
        let widest = |all: &[Server]| all.iter().map(|it| it.ports.len() as u16).max().unwrap_or(1);
        let (servers, width) = match &rules.upstream {
            Upstream::Fixed(servers) => (&servers[..], widest(servers)),
            // Rooms use the pool only to share its look-ups.
            Upstream::Lan(lan) => (&lan.servers[..], 1),
            _ => (&[][..], 1),
        };
        Self {
            route,
            rules: rules.clone(),
            pools: (0..width)
                .map(|offset| Pool::new(servers, offset, earlier.map(|it| it.pool(offset))))
                .collect(),
            ports: listeners.iter().map(|&(port, _)| port.clone()).collect(),
            listeners: listeners.iter().map(|&(_, listener)| listener.clone()).collect(),
            dns: Dns::new(resolver.clone()),
            hosts: hosts.clone(),
        }
    }

    pub fn pool(&self, offset: u16) -> &Pool {
        self.pools.get(usize::from(offset)).unwrap_or(&self.pools[0])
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

    /// The index, in the route's list, of the server whose address and port range include
    /// `address`.
    pub fn position_of(&self, address: SocketAddr) -> Option<usize> {
        self.pools[0].iter().enumerate().position(|(position, first)| {
            let offset = address.port().checked_sub(*first.server.ports.start());
            let pool = offset.and_then(|offset| self.pools.get(usize::from(offset)));
            pool.map(|pool| &pool[position]).is_some_and(|member| {
                member.server.ports.contains(&address.port()) && member.has_address(address.ip())
            })
        })
    }

    /// Fills in the transport on a `host://` route. A hosted game may be UDP or TCP, and a session
    /// has to know which from the start.
    pub fn specify(&self, request: TargetRequest) -> TargetRequest {
        match (&request, self.hosts().pop()) {
            (TargetRequest::AsRouted, Some(best)) => TargetRequest::Game(best.transport()),
            _ => request,
        }
    }

    /// Resolves `host`. For a fixed server, its pool `member` caches the addresses briefly.
    pub async fn resolve(&self, host: &Host, member: Option<&Arc<PoolMember>>) -> Vec<IpAddr> {
        let name = match host {
            Host::Address(ip) => return vec![*ip],
            Host::Name(name) => name,
        };
        if let Some(answers) = member.and_then(|member| member.cached_addresses(clock::now())) {
            return answers;
        }
        let (timeout, dns) = (self.rules.limits.handshake, &self.dns);
        let answers = clock::within(timeout, dns.resolve(name.clone())).await.unwrap_or_default();
        member.inspect(|member| member.cache_addresses(&answers, clock::now()));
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
    let (host, ports) = (host.clone(), port..=port);
    Server { transport, secure: false, host, ports, target: String::new() }
}
