//! Checks across routes, for listeners that conflict and upstreams that loop back to the proxy.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::rc::Rc;

use ipnet::IpNet;

use super::field::Field;
use super::problems::{ConfigSource, ValueError};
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
    listens: Vec<End<'a, Listen>>,
    servers: Vec<End<'a, Server>>,
    /// Each `host://` URL.
    hosts: Vec<Field<'a>>,
    ports: usize,
    sockets: SocketIndex<'a>,
}

struct End<'a, T> {
    route: &'a str,
    field: Field<'a>,
    url: T,
}

impl<'a> CrossRouteChecks<'a> {
    /// Refuses a listener that collides with an earlier one.
    pub fn add_listen(&mut self, route: &'a str, field: Field<'a>, url: &Listen) -> Option<()> {
        if let Err(error) = self.check_free(url) {
            field.refuse(error);
            return None;
        }
        self.ports += url.ports.len();
        self.sockets.add(route, url);
        self.listens.push(End { route, field, url: url.clone() });
        Some(())
    }

    pub fn add_server(&mut self, route: &'a str, field: Field<'a>, url: &Server) {
        self.servers.push(End { route, field, url: url.clone() });
    }

    /// A PROXY header arrives before the path that selects a route, so all routes on a port must
    /// agree on who sends one. `route` is the one whose listeners were added last.
    pub fn check_header_senders(&mut self, route: &'a str, senders: &[IpNet]) {
        let senders = Rc::<[IpNet]>::from(IpNet::aggregate(&senders.to_vec()));
        let own = self.listens.iter().rev().take_while(|it| it.route == route);
        for End { field, url, .. } in own.filter(|it| it.url.transport == Transport::Ws) {
            let rival = url.ports.clone().find_map(|port| {
                let socket = self.sockets.at_mut(url.transport, port, url.ip)?;
                let (other, its) = socket.header_senders.get_or_insert((route, senders.clone()));
                (*other != route && *its != senders).then_some(*other)
            });
            if let Some(other) = rival {
                field.refuse(ValueError::new(
                    format!("the route `{other:.64}` has this port, and other PROXY senders"),
                    "give both the same `proxy_protocol.accept` and `trusted_proxies`",
                ));
            }
        }
    }

    pub fn add_host(&mut self, field: Field<'a>) {
        self.hosts.push(field);
    }

    /// Reports each `host://` URL. Called if the config has no rendezvous.
    pub fn refuse_hosts(&self) {
        for field in &self.hosts {
            let help = match field.reader.source {
                ConfigSource::File { .. } => format!("add one, as in `{}`", rendezvous::EXAMPLE),
                ConfigSource::Flags(_) => "use a config file that has `rendezvous`".into(),
            };
            field.refuse(ValueError::new(
                "there is no rendezvous for this host to register at",
                help,
            ));
        }
    }

    pub fn check_admin(&self, admin: SocketAddr) {
        let help = "choose another port here, or in `admin.listen`, `--admin` or TOLLBRIDGE_ADMIN";
        self.keep_clear(
            Transport::Tcp,
            admin,
            &ValueError::new("this collides with the admin port", help),
        );
    }

    pub fn check_rendezvous(&self, address: SocketAddr) {
        let help = "choose another port here, or in `rendezvous.listen`";
        self.keep_clear(
            Transport::Udp,
            address,
            &ValueError::new("this collides with the rendezvous", help),
        );
    }

    fn keep_clear(&self, transport: Transport, taken: SocketAddr, error: &ValueError) {
        for End { field, url, .. } in &self.listens {
            let has_port = url.transport.carrier() == transport
                && taken.port() != 0
                && url.ports.contains(&taken.port());
            if has_port && (covers(url.ip, taken.ip()) || covers(taken.ip(), url.ip)) {
                field.refuse(error.clone());
            }
        }
    }

    pub fn check_loops(&self) {
        for server in self.servers.iter().filter(|server| self.loops(server)) {
            let help = "point it at the game server, which needs a port or an address of its own";
            server.field.refuse(ValueError::new("this upstream loops back to its own route", help));
        }
    }

    fn check_free(&self, new: &Listen) -> Result<(), ValueError> {
        if self.ports + new.ports.len() > MAX_PORTS {
            let help = format!("listen on at most {MAX_PORTS} ports in all");
            return Err(ValueError::new("there are too many listeners", help));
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
        Err(ValueError::new(
            format!("this collides with a listener of the route `{route:.64}`"),
            help,
        ))
    }

    fn loops(&self, server: &End<'a, Server>) -> bool {
        let (v4, v6) = (Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into());
        let addresses = match server.url.host {
            // Linux delivers these to the local host.
            Host::Address(IpAddr::V4(Ipv4Addr::UNSPECIFIED)) => vec![v4],
            Host::Address(IpAddr::V6(Ipv6Addr::UNSPECIFIED)) => vec![v6],
            Host::Address(ip) => vec![ip],
            Host::Name(ref name) if &**name == "localhost" => vec![v4, v6],
            Host::Name(_) => return false,
        };
        let Server { transport, ports, target, .. } = &server.url;
        let path = target.split('?').next().unwrap_or_default();
        let is_own = |socket: &Socket<'_>| match transport.is_web() {
            true => socket.route_for(path) == Some(server.route),
            // Over plain TCP the client writes the request, and may ask for any path.
            false => socket.routes.contains(server.route),
        };
        ports.clone().any(|port| {
            addresses
                .iter()
                .any(|&ip| self.sockets.answering(*transport, port, ip).is_some_and(is_own))
        })
    }
}

/// If `new` cannot share the socket `old`, returns the conflicting route and how to fix it.
fn why_not_shared<'a>(old: &Socket<'a>, new: &Listen) -> Option<(&'a str, &'static str)> {
    let help = if old.transport != new.transport {
        match new.transport.carrier() {
            Transport::Udp => "give it another port: `wt` and `udp` use the same ones",
            _ => "give it another port: `ws` and `tcp` use the same ones",
        }
    } else if !new.transport.is_web() {
        "give it another port"
    } else if old.secure != new.secure {
        "give it another port: one port is either `ws` or `wss`"
    } else {
        return Some((old.paths.get(&*new.path)?, "give it another port, or a path of its own"));
    };
    Some((old.owner, help))
}
