//! Checks across routes, for listeners that conflict and upstreams that loop back to the proxy.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::rc::Rc;

use ipnet::IpNet;

use super::field::Field;
use super::problems::{ValueError, invalid};
use super::rendezvous;
use super::sockets::{Socket, SocketIndex, covers};
use super::url::Listen;
use crate::model::Transport;
use crate::net::{Host, Server};

/// The limit for all routes together.
const MAX_PORTS: usize = 16_384;

/// Every listener and fixed server in the config.
#[derive(Default)]
pub struct CrossRouteChecks<'a> {
    /// Each URL with its route's name, and where it is written.
    listens: Vec<(&'a str, Field<'a>, Listen)>,
    servers: Vec<(&'a str, Field<'a>, Server)>,
    /// Each `host://` URL.
    hosts: Vec<Field<'a>>,
    ports: usize,
    sockets: SocketIndex<'a>,
}

impl<'a> CrossRouteChecks<'a> {
    /// Reads one URL of `listen`, and refuses it if it collides with an earlier one.
    pub fn add_listen(&mut self, route: &'a str, field: Field<'a>) -> Option<(Field<'a>, Listen)> {
        let url = field.parse(Listen::parse)?;
        self.check_free(&url).map_err(|error| field.report(error)).ok()?;
        self.ports += url.ports.len();
        self.sockets.add(route, &url);
        self.listens.push((route, field, url.clone()));
        Some((field, url))
    }

    pub fn add_server(&mut self, route: &'a str, field: Field<'a>, url: &Server) {
        self.servers.push((route, field, url.clone()));
    }

    /// A PROXY header arrives before the path that selects a route, so all routes on a port must
    /// agree on who sends one. `route` is the one whose listeners were added last.
    pub fn check_header_senders(&mut self, route: &'a str, senders: &[IpNet]) {
        let senders = Rc::<[IpNet]>::from(IpNet::aggregate(&senders.to_vec()));
        let own = self.listens.iter().rev().take_while(|(owner, ..)| *owner == route);
        for (_, field, url) in own.filter(|(.., url)| url.transport == Transport::Ws) {
            let rival = url.ports.clone().find_map(|port| {
                let socket = self.sockets.at_mut(url, port)?;
                let (other, its) = socket.header_senders.get_or_insert((route, senders.clone()));
                (*other != route && *its != senders).then_some(*other)
            });
            if let Some(other) = rival {
                field.refuse(
                    format!("the route `{other:.64}` has this port, and other PROXY senders"),
                    "give both the same `proxy_protocol.accept` and `trusted_proxies`",
                );
            }
        }
    }

    pub fn add_host(&mut self, field: Field<'a>) {
        self.hosts.push(field);
    }

    /// Reports each `host://` URL. Called if the config has no rendezvous.
    pub fn refuse_hosts(&self) {
        for field in &self.hosts {
            let add = format!("add one, as in `{}`", rendezvous::EXAMPLE);
            let help = field.reader.wording(&*add, "use a config file that has `rendezvous`");
            field.refuse("there is no rendezvous for this host to register at", help);
        }
    }

    pub fn check_admin(&self, admin: SocketAddr) {
        let help = "choose another port here, or in `admin.listen`, `--admin` or TOLLBRIDGE_ADMIN";
        self.keep_clear(Transport::Tcp, admin, "the admin port", help);
    }

    pub fn check_rendezvous(&self, address: SocketAddr) {
        let help = "choose another port here, or in `rendezvous.listen`";
        self.keep_clear(Transport::Udp, address, "the rendezvous", help);
    }

    fn keep_clear(&self, transport: Transport, taken: SocketAddr, owner: &str, help: &str) {
        for (_, field, url) in &self.listens {
            let has_port = url.transport.carrier() == transport
                && taken.port() != 0
                && url.ports.contains(&taken.port());
            if has_port && (covers(url.ip, taken.ip()) || covers(taken.ip(), url.ip)) {
                field.refuse(format!("this collides with {owner}"), help);
            }
        }
    }

    pub fn check_loops(&self) {
        for (_, field, _) in self.servers.iter().filter(|(route, _, url)| self.loops(route, url)) {
            let help = "point it at the game server, which needs a port or an address of its own";
            field.refuse("this upstream loops back to its own route", help);
        }
    }

    fn check_free(&self, new: &Listen) -> Result<(), ValueError> {
        if self.ports + new.ports.len() > MAX_PORTS {
            let help = format!("listen on at most {MAX_PORTS} ports in all");
            return invalid("there are too many listeners", help);
        }
        let collision = new.ports.clone().find_map(|port| {
            if let Some(socket) = self.sockets.at(new.transport, port, new.ip) {
                return why_not_shared(socket, new);
            }
            let help =
                "give it another port: `0.0.0.0` takes one on every IPv4 address, and `[::]` on all";
            Some((self.sockets.conflicting(new.transport, port, new.ip)?.owner, help))
        });
        let Some((route, help)) = collision else { return Ok(()) };
        invalid(format!("this collides with a listener of the route `{route:.64}`"), help)
    }

    fn loops(&self, route: &str, server: &Server) -> bool {
        let (v4, v6) = (Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into());
        let addresses = match server.host {
            // Linux delivers these to the local host.
            Host::Address(IpAddr::V4(Ipv4Addr::UNSPECIFIED)) => vec![v4],
            Host::Address(IpAddr::V6(Ipv6Addr::UNSPECIFIED)) => vec![v6],
            Host::Address(ip) => vec![ip],
            Host::Name(ref name) if &**name == "localhost" => vec![v4, v6],
            Host::Name(_) => return false,
        };
        let Server { transport, ports, target, .. } = server;
        let path = target.split('?').next().unwrap_or_default();
        let is_own = |socket: &Socket<'_>| match transport.is_web() {
            true => socket.route_for(path) == Some(route),
            // Over plain TCP the client writes the request, and may ask for any path.
            false => socket.routes.contains(route),
        };
        let mut places = ports.clone().flat_map(|port| addresses.iter().map(move |&ip| (port, ip)));
        places.any(|(port, ip)| self.sockets.answering(*transport, port, ip).is_some_and(is_own))
    }
}

/// If `new` cannot share the socket `old`, returns the conflicting route and how to fix it.
fn why_not_shared<'a>(old: &Socket<'a>, new: &Listen) -> Option<(&'a str, &'static str)> {
    let help = if old.transport != new.transport {
        match new.transport.carrier() {
            Transport::Udp => "give it another port: `wt`, `rtc` and `udp` use the same ones",
            _ => "give it another port: `ws` and `tcp` use the same ones",
        }
    } else if new.transport == Transport::Rtc {
        // A client's offer names its route.
        return None;
    } else if !new.transport.is_web() {
        "give it another port"
    } else if old.secure != new.secure {
        "give it another port: one port is either `ws` or `wss`"
    } else {
        return Some((old.paths.get(&*new.path)?, "give it another port, or a path of its own"));
    };
    Some((old.owner, help))
}
