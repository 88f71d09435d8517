//! The ports to listen on, and which route a client of each has come for.

use std::collections::{HashMap, HashSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use rustls::ServerConfig;

use crate::config::{self, Listener};
use crate::model::Transport;
use crate::transport::bind::Stack;
use crate::transport::tls;

#[derive(Clone, Debug)]
pub struct Port {
    pub transport: Transport,
    /// Set if the port is secure, unless it is a WebTransport one with the proxy's own certificate.
    pub tls: Option<Arc<ServerConfig>>,
    pub address: SocketAddr,
    pub stack: Stack,
    /// The first route that listens here.
    pub owner: Arc<str>,
    /// Never empty. Only a WebSocket or WebTransport port has more than one.
    pub entrances: Vec<Entrance>,
}

#[derive(Clone, Debug)]
pub struct Entrance {
    /// An index into the plan's routes.
    pub route: usize,
    pub listener: Listener,
}

impl Port {
    pub(super) fn all_of(routes: &[config::Route]) -> Vec<Self> {
        let listeners = routes.iter().flat_map(|route| &route.listeners);
        let taken: HashSet<_> = listeners.map(|it| (it.transport.carrier(), it.address)).collect();
        let (mut ports, mut places) = (Vec::<Self>::new(), HashMap::new());
        for (route, config) in routes.iter().enumerate() {
            for listener in &config.listeners {
                let Listener { transport, address, .. } = *listener;
                let entrance = Entrance { route, listener: listener.clone() };
                let place = *places.entry((transport, address)).or_insert(ports.len());
                if let Some(port) = ports.get_mut(place).filter(|_| address.port() != 0) {
                    port.entrances.push(entrance);
                    continue;
                }
                let ipv4 = (transport.carrier(), (Ipv4Addr::UNSPECIFIED, address.port()).into());
                let ipv4_is_taken = address.port() != 0 && taken.contains(&ipv4);
                let is_dual = address.is_ipv6() && !ipv4_is_taken;
                let stack = if is_dual { Stack::Dual } else { Stack::Single };
                let owner = config.name.clone();
                ports.push(Self {
                    transport,
                    tls: None,
                    address,
                    stack,
                    owner,
                    entrances: vec![entrance],
                });
            }
        }
        let is_secure = |it: &Listener| it.secure || it.transport == Transport::Wt;
        for port in ports.iter_mut().filter(|port| is_secure(&port.entrances[0].listener)) {
            let identity = |it: &Entrance| routes[it.route].tls.identity.clone();
            let identities: Vec<_> = port.entrances.iter().filter_map(identity).collect();
            port.tls =
                (!identities.is_empty()).then(|| tls::server_config(port.transport, identities));
        }
        ports
    }

    /// Whether the sockets that were bound for `earlier` are what this port asks for.
    pub fn can_inherit(&self, earlier: &Self) -> bool {
        let socket = |port: &Self| {
            (port.transport.carrier(), port.transport == Transport::Wt, port.address, port.stack)
        };
        let free_port = |port: &Self| {
            (port.owner.clone(), port.transport, port.entrances[0].listener.path.clone())
        };
        socket(self) == socket(earlier)
            && (self.address.port() != 0 || free_port(self) == free_port(earlier))
    }

    pub fn bound_to(&self, address: SocketAddr) -> Self {
        let mut port = Self { address, ..self.clone() };
        port.entrances.iter_mut().for_each(|entrance| entrance.listener.address = address);
        port
    }

    /// The listener of `route`, among `ports`, that is where `earlier` was.
    pub fn listener_like<'a>(
        ports: &'a [Self],
        route: usize,
        earlier: &Listener,
    ) -> Option<&'a Listener> {
        let entrances = ports.iter().flat_map(|port| &port.entrances);
        let mut listeners = entrances.filter(|it| it.route == route).map(|it| &it.listener);
        listeners.find(|it| {
            (it.transport, it.address, &it.path)
                == (earlier.transport, earlier.address, &earlier.path)
        })
    }

    /// The entrance with the longest path that `path` starts with, in whole segments.
    pub fn entrance_for(&self, path: &str) -> Option<&Entrance> {
        let leads_there = |entrance: &&Entrance| {
            let rest = path.strip_prefix(&entrance.listener.path);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '?']))
        };
        self.entrances.iter().filter(leads_there).max_by_key(|it| it.listener.path.len())
    }
}
