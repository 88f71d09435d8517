//! Finds a session's server, and connects to it.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use super::brief::Route;
use super::clock;
use super::dns::{Dns, Resolver};
use super::hosts::{Hosted, Hosts};
use super::pool::{Lease, Pool};
use crate::config::{Destination, Host, Listener, Server, Tls, Upstream};
use crate::model::{Direction, Reason, Transport};
use crate::pipeline::{Rules, Shape, Target};
use crate::plan::Port;
use crate::policy::{Admitted, Own, Stranger};
use crate::transport::identity::Identity;
use crate::transport::upstream_request::{UpstreamRequest, UpstreamResponse};
use crate::transport::{self, Link, Opened, upstream_failure};

/// What all workers know of a route's servers.
pub struct Servers {
    route: usize,
    /// By offset into the port range, or just one if no server has a range.
    pools: Vec<Pool>,
    /// The port of each of the `listeners`.
    ports: Vec<Port>,
    listeners: Vec<Listener>,
    dns: Dns,
    hosts: Arc<Hosts>,
}

impl Servers {
    pub fn new(
        route: usize,
        rules: &Rules,
        listeners: &[(&Port, &Listener)],
        resolver: &Resolver,
        hosts: &Arc<Hosts>,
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
    pub fn hosts(&self, rules: &Rules) -> Vec<Arc<Hosted>> {
        match &rules.upstream {
            Upstream::Hosts(names) => self.hosts.ranked(names),
            _ => Vec::new(),
        }
    }

    pub async fn resolve(&self, name: &Arc<str>) -> Vec<IpAddr> {
        self.dns.resolve(name.clone()).await
    }

    /// The route's listener that is where `earlier` was.
    pub fn listener_like(&self, earlier: &Listener) -> Option<&Listener> {
        Port::listener_like(&self.ports, self.route, earlier)
    }

    /// The first port of this transport that leads to the route, and the route's listener there.
    pub fn first_on(&self, transport: Transport) -> Option<(&Port, &Listener)> {
        self.ports.iter().zip(&self.listeners).find(|(port, _)| port.transport == transport)
    }

    fn loops_back(&self, own: &Own, server: &Server, target: &str, address: SocketAddr) -> bool {
        self.ports.iter().any(|port| {
            let picks_this_route = !server.transport.is_web()
                || port.entrance_for(target).is_some_and(|it| it.route == self.route);
            port.transport.carrier() == server.transport.carrier()
                && own.reaches(address, port.address)
                && picks_this_route
        })
    }
}

/// Works through the addresses that a session could use, best first.
pub struct Dialer<'a> {
    route: &'a Route,
    target: Target,
    offset: u16,
    tried: Vec<usize>,
    /// The server that `addresses` are of, and its lease if it is a fixed one.
    current: Option<(Server, Option<Lease>)>,
    addresses: VecDeque<Admitted>,
    /// On a route that leads to hosts, those that are left to try, the next one last.
    hosts: Vec<Arc<Hosted>>,
    failure: Reason,
    request: UpstreamRequest,
    /// That of the WebSocket or WebTransport server that has accepted or denied the request.
    pub response: Option<UpstreamResponse>,
}

pub struct Connection {
    pub link: Box<dyn Link>,
    pub lease: Option<Lease>,
    /// Keeps the host known as one that has answered.
    pub stranger: Option<Arc<Stranger>>,
}

impl<'a> Dialer<'a> {
    pub fn new(route: &'a Route, target: Target, offset: u16, request: UpstreamRequest) -> Self {
        let (tried, addresses, failure) =
            (Vec::new(), VecDeque::new(), Reason::UpstreamUnreachable);
        let mut hosts = route.servers.hosts(&route.plan.rules);
        hosts.retain(|hosted| hosted.transport() == target.transport());
        let mut dialer = Self {
            route,
            target,
            offset,
            tried,
            current: None,
            addresses,
            hosts,
            failure,
            request,
            response: None,
        };
        if let (Upstream::Hosts(names), []) = (&route.plan.rules.upstream, &dialer.hosts[..]) {
            dialer.report(&format_args!("host://{}", names[0]), Reason::UpstreamUnregistered, None);
        }
        dialer
    }

    /// The next address to try or, when none is left, why the last one failed.
    pub async fn next(&mut self) -> Result<Admitted, Reason> {
        if self.failure == Reason::UpstreamDenied {
            return Err(Reason::UpstreamDenied);
        }
        if let Some(hosted) = self.hosts.last() {
            return Ok(Admitted { address: hosted.line.peer(), exact: true });
        }
        loop {
            if let Some(address) = self.addresses.pop_front() {
                return Ok(address);
            }
            let (server, lease) = self.next_server().ok_or_else(|| self.failure.clone())?;
            let answers = self.resolve(&server.host, lease.as_ref()).await;
            if answers.is_empty() {
                self.report(&server, Reason::UpstreamUnresolved, None);
            }
            for ip in answers {
                match self.judge(&server, SocketAddr::new(ip, *server.ports.start())) {
                    Ok(admitted) => self.addresses.push_back(admitted),
                    Err(reason) if lease.is_some() => self.report(&server, reason, None),
                    Err(reason) => self.failure = reason,
                }
            }
            self.current = Some((server, lease));
        }
    }

    /// Connects to the address that [`next`](Self::next) gave.
    pub async fn connect(
        &mut self,
        to: Admitted,
        identity: &Identity,
        shape: Shape,
    ) -> Option<Connection> {
        if let Some(hosted) = self.hosts.pop() {
            return self.connect_through(&hosted, shape).await;
        }
        let server = self.current.as_ref()?.0.clone();
        let rules = &self.route.plan.rules;
        let stranger = match server.transport {
            // Opening a UDP socket sends nothing. The pipeline charges for the packets.
            Transport::Udp => None,
            _ => rules.approach(to, 0, clock::now()).map_err(|why| self.failure = why).ok()?,
        };
        let opened = clock::within(
            rules.limits.handshake,
            open(&server, to.address, identity, &self.route.plan.tls, shape, &self.request),
        );
        match opened.await.unwrap_or(Err((Reason::UpstreamTimeout, None))) {
            Ok(Opened { link: Some(link), response }) => {
                stranger.iter().for_each(|stranger| stranger.answer());
                self.response = response;
                Some(Connection { link, lease: self.current.take()?.1, stranger })
            }
            // The server is sound, and a client must not be able to have it marked as failing.
            Ok(Opened { response: Some(response), .. }) if self.request.is_denied_by(&response) => {
                (self.failure, self.response) = (Reason::UpstreamDenied, Some(response));
                None
            }
            Ok(Opened { response, .. }) => {
                let cause = response.map(|it| format!("it answered {}", it.status()));
                self.report(&server, Reason::UpstreamHandshake, cause.as_deref());
                None
            }
            Err((reason, cause)) => {
                self.report(&server, reason, cause.as_deref());
                None
            }
        }
    }

    async fn connect_through(&mut self, hosted: &Hosted, shape: Shape) -> Option<Connection> {
        let max_packet = shape.packet_size[Direction::FromServer as usize];
        let connecting = hosted.line.connect(shape.framing, max_packet);
        let (reason, cause) =
            match clock::within(self.route.plan.rules.limits.handshake, connecting).await {
                Some(Ok(link)) => {
                    return Some(Connection { link, lease: None, stranger: None });
                }
                Some(Err(error)) => explain(error),
                None => (Reason::UpstreamTimeout, None),
            };
        self.report(&format_args!("host://{}", hosted.name()), reason, cause.as_deref());
        None
    }

    /// Gives up on the current server.
    fn next_server(&mut self) -> Option<(Server, Option<Lease>)> {
        let (previous, now) = (self.current.take(), clock::now());
        if let Some((_, Some(lease))) = &previous {
            lease.fail(now);
        }
        if let Target::Named { destination: Destination { transport, ref host, port }, .. } =
            self.target
        {
            let server = Server {
                transport,
                secure: false,
                host: host.clone(),
                ports: port..=port,
                target: String::new(),
            };
            return previous.is_none().then_some((server, None));
        }
        let lease = self.route.servers.pool(self.offset).lease(&mut self.tried, now)?;
        Some((lease.server.clone(), Some(lease)))
    }

    async fn resolve(&self, host: &Host, lease: Option<&Lease>) -> Vec<IpAddr> {
        let name = match host {
            Host::Address(ip) => return vec![*ip],
            Host::Name(name) => name,
        };
        if let Some(answers) = lease.and_then(|lease| lease.recall(clock::now())) {
            return answers;
        }
        let patience = self.route.plan.rules.limits.handshake;
        let answers =
            clock::within(patience, self.route.servers.resolve(name)).await.unwrap_or_default();
        lease.inspect(|lease| lease.remember(&answers, clock::now()));
        answers
    }

    /// The operator may send a route anywhere but to itself. A client is held to the whole policy.
    fn judge(&self, server: &Server, address: SocketAddr) -> Result<Admitted, Reason> {
        let (rules, target) = (&self.route.plan.rules, self.request.target(server));
        match self.target {
            Target::Named { .. } => rules.judge_address(&self.target, address),
            _ if self.route.servers.loops_back(&rules.commons.own, server, &target, address) => {
                Err(Reason::OwnAddress)
            }
            _ => Ok(Admitted { address, exact: true }),
        }
    }

    fn report(&mut self, server: &dyn Display, reason: Reason, cause: Option<&str>) {
        self.route.meter.upstream_error(server, &reason, cause, clock::now());
        self.failure = reason;
    }
}

/// A failure comes with its cause, if there is more to say.
async fn open(
    server: &Server,
    address: SocketAddr,
    identity: &Identity,
    tls: &Tls,
    shape: Shape,
    request: &UpstreamRequest,
) -> Result<Opened, (Reason, Option<String>)> {
    let max_packet = shape.packet_size[Direction::FromServer as usize];
    let opened =
        transport::open(server, address, identity, tls, shape.framing, max_packet, request).await;
    opened.map_err(explain)
}

fn explain(error: io::Error) -> (Reason, Option<String>) {
    (upstream_failure(&error), error.get_ref().map(ToString::to_string))
}
