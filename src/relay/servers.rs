//! A route's upstream servers, and their addresses.

use std::net::SocketAddr;
use std::sync::Arc;

use super::hosts::{HostRegistry, RegisteredHost};
use super::pool::Pool;
use crate::config::Upstream;
use crate::model::Transport;
use crate::net::{Destination, Dns, Listener, Resolver, Server};
use crate::pipeline::Rules;
use crate::plan::Port;
use crate::policy::OwnAddresses;

/// What all workers know of a route's servers.
pub struct Servers {
    route: usize,
    /// One pool for each offset into the port range, or just one if no server has a range.
    pools: Vec<Pool>,
    /// The port of each of the `listeners`.
    ports: Vec<Port>,
    listeners: Vec<Listener>,
    pub dns: Dns,
    hosts: Arc<HostRegistry>,
}

impl Servers {
    pub fn new(
        route: usize,
        rules: &Rules,
        listeners: &[(&Port, &Listener)],
        resolver: &Resolver,
        hosts: &Arc<HostRegistry>,
        earlier: Option<&Self>,
    ) -> Self {
        let servers =
            if let Upstream::Fixed(servers) = &rules.upstream { &servers[..] } else { &[] };
        let width = servers.iter().map(|server| server.ports.len() as u16).max().unwrap_or(1);
        Self {
            route,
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
    pub fn hosts(&self, rules: &Rules) -> Vec<Arc<RegisteredHost>> {
        match &rules.upstream {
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
        self.pools[0].members().iter().enumerate().position(|(position, first)| {
            let offset = address.port().checked_sub(*first.server.ports.start());
            let pool = offset.and_then(|offset| self.pools.get(usize::from(offset)));
            pool.map(|pool| &pool.members()[position]).is_some_and(|member| {
                member.server.ports.contains(&address.port()) && member.has_address(address.ip())
            })
        })
    }

    /// Whether connecting to `address` would lead back to this route.
    pub fn loops_back(
        &self,
        own: &OwnAddresses,
        server: &Server,
        target: &str,
        address: SocketAddr,
    ) -> bool {
        self.ports.iter().any(|port| {
            let picks_this_route = !server.transport.is_web()
                || port.binding_for(target).is_some_and(|it| it.route == self.route);
            port.transport.carrier() == server.transport.carrier()
                && own.reaches(address, port.address)
                && picks_this_route
        })
    }
}

pub fn server_at(&Destination { transport, ref host, port }: &Destination) -> Server {
    let (host, ports) = (host.clone(), port..=port);
    Server { transport, secure: false, host, ports, target: String::new() }
}
