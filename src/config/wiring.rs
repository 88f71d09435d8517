//! Checks across routes: listeners that want the same port, and upstreams that lead back in.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;

use ipnet::IpNet;

use super::field::Field;
use super::problems::{Fault, Source};
use super::url::Listen;
use super::{Host, Server, rendezvous};
use crate::model::Transport;

/// Over all routes.
const MAX_PORTS: usize = 16_384;

/// Every listener and fixed server in the config.
#[derive(Default)]
pub struct Wiring<'a> {
    listens: Vec<End<'a, Listen>>,
    servers: Vec<End<'a, Server>>,
    /// Each `host://` URL.
    hosts: Vec<Field<'a>>,
    ports: usize,
    /// By route, the peers that start with a PROXY header.
    header_senders: Vec<(&'a str, Vec<IpNet>)>,
}

struct End<'a, T> {
    route: &'a str,
    field: Field<'a>,
    url: T,
}

impl<'a> Wiring<'a> {
    /// Refuses a listener that collides with an earlier one.
    pub fn add_listen(&mut self, route: &'a str, field: Field<'a>, url: &Listen) -> Option<()> {
        if let Err(fault) = self.check_free(url) {
            field.refuse(fault);
            return None;
        }
        self.ports += url.ports.len();
        self.listens.push(End { route, field, url: url.clone() });
        Some(())
    }

    pub fn add_server(&mut self, route: &'a str, field: Field<'a>, url: &Server) {
        self.servers.push(End { route, field, url: url.clone() });
    }

    /// The header comes before the path that picks a route, so the routes of a port have to agree
    /// on who sends one.
    pub fn check_header_senders(&mut self, route: &'a str, senders: &[IpNet]) {
        let senders = IpNet::aggregate(&senders.to_vec());
        let differs = |other: &&End<'a, Listen>| {
            self.header_senders.iter().any(|(name, its)| *name == other.route && *its != senders)
        };
        for End { field, url, .. } in self.listens.iter().filter(|it| it.route == route) {
            let neighbours = self.on_ports(url.transport, url.ports.clone());
            let mut neighbours = neighbours.filter(|it| it.url.transport == Transport::Ws);
            if let Some(other) = neighbours.find(|it| it.url.ip == url.ip && differs(it)) {
                field.refuse(Fault::new(
                    format!(
                        "the route `{:.64}` has this port, and other PROXY senders",
                        other.route
                    ),
                    "give both the same `proxy_protocol.accept` and `trusted_proxies`",
                ));
            }
        }
        self.header_senders.push((route, senders));
    }

    pub fn add_host(&mut self, field: Field<'a>) {
        self.hosts.push(field);
    }

    /// For a config that has no rendezvous.
    pub fn refuse_hosts(&self) {
        for field in &self.hosts {
            let help = match field.reader.source {
                Source::File { .. } => format!("add one, as in `{}`", rendezvous::EXAMPLE),
                Source::Flags(_) => "use a config file that has `rendezvous`".into(),
            };
            field.refuse(Fault::new("there is no rendezvous for this host to register at", help));
        }
    }

    pub fn check_admin(&self, admin: SocketAddr) {
        let help = "choose another port here, or in `admin.listen`, `--admin` or TOLLBRIDGE_ADMIN";
        self.keep_clear(
            Transport::Tcp,
            admin,
            &Fault::new("this collides with the admin port", help),
        );
    }

    pub fn check_rendezvous(&self, address: SocketAddr) {
        let help = "choose another port here, or in `rendezvous.listen`";
        self.keep_clear(
            Transport::Udp,
            address,
            &Fault::new("this collides with the rendezvous", help),
        );
    }

    fn keep_clear(&self, transport: Transport, taken: SocketAddr, fault: &Fault) {
        for End { field, url, .. } in self.on_ports(transport, taken.port()..=taken.port()) {
            if covers(url.ip, taken.ip()) || covers(taken.ip(), url.ip) {
                field.refuse(fault.clone());
            }
        }
    }

    pub fn check_loops(&self) {
        for server in self.servers.iter().filter(|server| self.loops(server)) {
            let help = "point it at the game server, which needs a port or an address of its own";
            server.field.refuse(Fault::new("this upstream loops back to its own route", help));
        }
    }

    fn check_free(&self, new: &Listen) -> Result<(), Fault> {
        if self.ports + new.ports.len() > MAX_PORTS {
            let help = format!("listen on at most {MAX_PORTS} ports in all");
            return Err(Fault::new("there are too many listeners", help));
        }
        for End { route, url: old, .. } in self.on_ports(new.transport, new.ports.clone()) {
            let have_paths = old.transport == new.transport && new.transport.is_web();
            let help = if old.ip == new.ip {
                match have_paths {
                    true if old.secure != new.secure => {
                        "give it another port: one port is either `ws` or `wss`"
                    }
                    true if old.path != new.path => continue,
                    true => "give it another port, or a path of its own",
                    false if old.transport == new.transport => "give it another port",
                    false if new.transport.carrier() == Transport::Udp => {
                        "give it another port: `wt` and `udp` use the same ones"
                    }
                    false => "give it another port: `ws` and `tcp` use the same ones",
                }
            } else if old.ip.is_unspecified() && new.ip.is_unspecified() {
                continue;
            } else if covers(old.ip, new.ip) || covers(new.ip, old.ip) {
                "give it another port: `0.0.0.0` takes one on every IPv4 address, and `[::]` on all"
            } else {
                continue;
            };
            let found = format!("this collides with a listener of the route `{route:.64}`");
            return Err(Fault::new(found, help));
        }
        Ok(())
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
        let near = self.on_ports(server.url.transport, server.url.ports.clone());
        near.filter(|own| own.route == server.route).any(|own| {
            let mut ports = server.url.ports.clone().filter(|port| own.url.ports.contains(port));
            ports.any(|port| {
                addresses.iter().any(|&ip| self.reaches(&server.url, ip, port, &own.url))
            })
        })
    }

    /// Whether `listen`, and no better match, gets what is sent to `server` at this address.
    fn reaches(&self, server: &Server, ip: IpAddr, port: u16, listen: &Listen) -> bool {
        let path = server.target.split('?').next().unwrap_or_default();
        let fit = |listen: &Listen| {
            // A wildcard answers on other local addresses too, but which those are is not known here.
            let is_here = listen.ip == ip || ip.is_loopback() && covers(listen.ip, ip);
            let rest = path.strip_prefix(&listen.path);
            let path_fit = match server.transport {
                Transport::Ws | Transport::Wt => rest
                    .filter(|rest| rest.is_empty() || rest.starts_with('/'))
                    .map(|_| listen.path.len()),
                // Over plain TCP the client writes the request, and may ask for any path.
                Transport::Udp | Transport::Tcp => Some(0),
            };
            is_here.then_some((listen.ip.is_ipv4() == ip.is_ipv4(), path_fit))
        };
        let best =
            self.on_ports(server.transport, port..=port).filter_map(|end| fit(&end.url)).max();
        matches!(best, Some((_, Some(_)))) && best == fit(listen)
    }

    /// The listeners that use any of these ports, whatever their address. Port 0 is nobody's.
    fn on_ports(
        &self,
        transport: Transport,
        ports: RangeInclusive<u16>,
    ) -> impl Iterator<Item = &End<'a, Listen>> {
        self.listens.iter().filter(move |End { url, .. }| {
            let shared = *url.ports.start().max(ports.start())..=*url.ports.end().min(ports.end());
            url.transport.carrier() == transport.carrier()
                && !shared.is_empty()
                && *shared.end() != 0
        })
    }
}

/// Whether a socket bound to `bound` holds `other` as well.
fn covers(bound: IpAddr, other: IpAddr) -> bool {
    bound == other || bound.is_unspecified() && (bound.is_ipv6() || other.is_ipv4())
}
