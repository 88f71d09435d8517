//! The ports to listen on, and the choice of a route for each client of a port.

use std::collections::{HashMap, HashSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use rustls::ServerConfig;
use serde::{Deserialize, Serialize};

use crate::config;
use crate::model::Transport;
use crate::net::Listener;
use crate::transport::bind::Stack;
use crate::transport::{tls, url_path};

#[derive(Clone, Debug)]
pub struct Port {
    pub transport: Transport,
    /// Set if the port is secure, unless it is a WebTransport one with the proxy's own certificate.
    pub tls: Option<Arc<ServerConfig>>,
    pub address: SocketAddr,
    pub stack: Stack,
    /// The first route that listens here.
    pub owner: Arc<str>,
    /// Never empty. A TCP or UDP port has only one.
    pub bindings: Arc<[RouteBinding]>,
    paths: Arc<PathIndex>,
}

/// A port can go on with the sockets of an earlier one that has the same identity.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PortIdentity {
    pub kind: Transport,
    address: SocketAddr,
    stack: Stack,
    /// The route, transport and path of a port whose number the system has chosen.
    owner: Option<(Arc<str>, Transport, String)>,
}

/// Finds a binding by its path, in a time that does not depend on the number of bindings.
#[derive(Debug, Default)]
struct PathIndex {
    positions: HashMap<Box<str>, usize>,
    longest: usize,
    /// The routes at each normalized path.
    routes: HashMap<String, Vec<usize>>,
}

#[derive(Clone, Debug)]
pub struct RouteBinding {
    /// An index into the plan's routes.
    pub route: usize,
    pub listener: Listener,
}

impl Port {
    pub(super) fn all_of(routes: &[config::Route]) -> Vec<Self> {
        let listeners = routes.iter().flat_map(|route| &route.listeners);
        let taken: HashSet<_> = listeners.map(|it| (it.transport.carrier(), it.address)).collect();
        let (mut groups, mut places) = (Vec::<Vec<RouteBinding>>::new(), HashMap::new());
        for (route, config) in routes.iter().enumerate() {
            for listener in &config.listeners {
                let Listener { transport, address, .. } = *listener;
                let binding = RouteBinding { route, listener: listener.clone() };
                let place = *places.entry((transport, address)).or_insert(groups.len());
                match groups.get_mut(place).filter(|_| address.port() != 0) {
                    Some(group) => group.push(binding),
                    None => groups.push(vec![binding]),
                }
            }
        }
        let port = |bindings: Vec<RouteBinding>| {
            let Listener { transport, address, .. } = bindings[0].listener;
            let ipv4 = (transport.carrier(), (Ipv4Addr::UNSPECIFIED, address.port()).into());
            let ipv4_is_taken = address.port() != 0 && taken.contains(&ipv4);
            let is_dual = address.is_ipv6() && !ipv4_is_taken;
            Self {
                transport,
                tls: server_config(routes, &bindings),
                address,
                stack: if is_dual { Stack::Dual } else { Stack::Single },
                owner: routes[bindings[0].route].name.clone(),
                paths: Arc::new(PathIndex::new(&bindings)),
                bindings: bindings.into(),
            }
        };
        groups.into_iter().map(port).collect()
    }

    /// Lists each route's listeners, with their ports. `routes` is the number of routes.
    pub fn by_route(ports: &[Self], routes: usize) -> Vec<Vec<(&Self, &Listener)>> {
        let mut listeners = vec![Vec::new(); routes];
        for port in ports {
            port.bindings.iter().for_each(|it| listeners[it.route].push((port, &it.listener)));
        }
        listeners
    }

    pub fn identity(&self) -> PortIdentity {
        // A TCP port's task serves both `ws` and `tcp`. Each kind of UDP port has its own.
        let kind = if self.transport == Transport::Ws { Transport::Tcp } else { self.transport };
        let owner = || (self.owner.clone(), self.transport, self.bindings[0].listener.path.clone());
        PortIdentity {
            kind,
            address: self.address,
            stack: self.stack,
            owner: (self.address.port() == 0).then(owner),
        }
    }

    pub fn bound_to(&self, address: SocketAddr) -> Self {
        let bound = |it: &RouteBinding| RouteBinding {
            route: it.route,
            listener: Listener { address, ..it.listener.clone() },
        };
        Self { address, bindings: self.bindings.iter().map(bound).collect(), ..self.clone() }
    }

    /// The listener of `route`, among `ports`, that has the transport, address and path of
    /// `earlier`.
    pub fn listener_like<'a>(
        ports: &'a [Self],
        route: usize,
        earlier: &Listener,
    ) -> Option<&'a Listener> {
        let place = (earlier.transport, earlier.address);
        (ports.iter().filter(|port| (port.transport, port.address) == place))
            .flat_map(|port| match port.transport {
                // The routes of a WebRTC port have no paths to tell them apart.
                Transport::Rtc => &*port.bindings,
                _ => port.binding_at(&earlier.path).map_or(&[][..], std::slice::from_ref),
            })
            .find(|it| it.route == route)
            .map(|it| &it.listener)
    }

    /// The binding with the longest path that `path` starts with, in whole segments.
    pub fn binding_for(&self, path: &str) -> Option<&RouteBinding> {
        let ends = (0..=path.len().min(self.paths.longest)).rev();
        ends.filter(|&end| matches!(path.as_bytes().get(end), None | Some(b'/' | b'?')))
            .find_map(|end| self.binding_at(&path[..end]))
    }

    /// Whether `path`, which leads to `binding`, is another spelling of a path of another route.
    /// If the two routes share a server, such a request would bypass the other route's rules.
    pub fn is_alias_of_other_route(&self, path: &str, binding: &RouteBinding) -> bool {
        if self.bindings.len() == 1 {
            return false;
        }
        let own = url_path::normalize(binding.listener.path.as_bytes()).len();
        url_path::readings(path).any(|path| {
            let ends = own + 1..=path.len().min(self.paths.longest);
            ends.filter(|&end| matches!(path.as_bytes().get(end), None | Some(b'/')))
                .filter_map(|end| self.paths.routes.get(&path[..end]))
                .any(|routes| !routes.contains(&binding.route))
        })
    }

    fn binding_at(&self, path: &str) -> Option<&RouteBinding> {
        self.paths.positions.get(path).map(|&position| &self.bindings[position])
    }
}

impl PathIndex {
    fn new(bindings: &[RouteBinding]) -> Self {
        let paths = bindings.iter().map(|it| &*it.listener.path);
        let mut routes = HashMap::<_, Vec<_>>::new();
        for RouteBinding { route, listener } in bindings {
            routes.entry(url_path::normalize(listener.path.as_bytes())).or_default().push(*route);
        }
        Self {
            longest: paths.clone().map(str::len).max().unwrap_or(0),
            routes,
            positions: paths.map(Box::from).zip(0..).collect(),
        }
    }
}

/// Lists a certificate only once if several routes name it, because each handshake searches the
/// list.
fn server_config(routes: &[config::Route], bindings: &[RouteBinding]) -> Option<Arc<ServerConfig>> {
    let Listener { transport, secure, .. } = bindings[0].listener;
    let mut seen = HashSet::new();
    let identities: Vec<_> = (bindings.iter())
        .filter_map(|it| Some(&routes[it.route].tls.identity.as_ref()?.key))
        .filter(|&identity| seen.insert(&identity.cert))
        .cloned()
        .collect();
    let is_secure = secure || transport == Transport::Wt;
    (is_secure && !identities.is_empty()).then(|| tls::server_config(transport, identities))
}
