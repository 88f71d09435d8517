//! Finds a session's server, and connects to it.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;

use super::clock;
use super::hosts::RegisteredHost;
use super::route::Route;
use super::servers::server_at;
use crate::config::Upstream;
use crate::model::{Direction, Reason, Transport};
use crate::net::{Freshness, MAX_ANSWERS, Server};
use crate::pipeline::{Target, TransportPair};
use crate::policy::{Admitted, UnconfirmedHost};
use crate::servers::{Lease, PoolMember, Pools};
use crate::transport::identity::SourceIdentity;
use crate::transport::upstream_request::{UpstreamRequest, UpstreamResponse};
use crate::transport::{self, Link, UpstreamConnection, upstream_error_reason};

/// Works through the addresses that a session could use, best first.
pub struct Dialer {
    route: Rc<Route>,
    target: Target,
    offset: u16,
    client: IpAddr,
    /// Where the client's session on another listening port went. That host is tried first.
    preferred: Option<SocketAddr>,
    request: UpstreamRequest,
    /// The listed servers as they were when the dial began, and the positions that have been tried.
    pools: Option<Arc<Pools>>,
    tried: Vec<usize>,
    /// The server that `addresses` are of, and its lease if it is a fixed one.
    current: Option<(Server, Option<Lease>)>,
    addresses: VecDeque<Admitted>,
    /// The current server's addresses that have been given out.
    attempted: Vec<IpAddr>,
    /// Whether the current server's name has been looked up again after a failure.
    has_asked_again: bool,
    /// On a route that leads to hosts, those that are left to try, the next one last.
    hosts: Vec<Arc<RegisteredHost>>,
    failure: Reason,
    /// Whether the current server has failed in a way that no client's request can cause.
    is_down: bool,
    /// The servers that gave no answer to the client's request, which may be the request's fault.
    unanswered: Vec<(Arc<PoolMember>, IpAddr)>,
    /// That of the WebSocket or WebTransport server that has accepted or denied the request.
    pub response: Option<UpstreamResponse>,
}

pub struct Connection {
    pub server: Admitted,
    pub link: Box<dyn Link>,
    pub lease: Option<Lease>,
    /// Keeps the host known as one that has answered.
    pub unconfirmed_host: Option<Arc<UnconfirmedHost>>,
}

impl Dialer {
    pub fn new(
        route: Rc<Route>,
        target: Target,
        offset: u16,
        client: IpAddr,
        preferred: Option<SocketAddr>,
        mut request: UpstreamRequest,
    ) -> Self {
        request.withhold(route.plan.secret_query_keys());
        let mut hosts = route.servers.hosts();
        hosts.retain(|hosted| hosted.transport() == target.transport());
        let mut dialer = Self {
            route: route.clone(),
            target,
            offset,
            client,
            preferred,
            pools: None,
            tried: Vec::new(),
            current: None,
            addresses: VecDeque::new(),
            attempted: Vec::new(),
            has_asked_again: false,
            hosts,
            failure: Reason::UpstreamDown,
            is_down: false,
            unanswered: Vec::new(),
            request,
            response: None,
        };
        if let (Upstream::Hosts(names), []) = (&route.plan.rules.upstream, &dialer.hosts[..]) {
            dialer.report(&format_args!("host://{}", names[0]), Reason::UpstreamUnregistered, None);
        }
        dialer
    }

    pub fn is_for(&self, route: &Rc<Route>) -> bool {
        Rc::ptr_eq(&self.route, route)
    }

    /// Begins again, on the route that a reload has put in the place of its own.
    pub fn restart(self, route: &Rc<Route>) -> Box<Self> {
        let Self { target, offset, client, preferred, request, .. } = self;
        Box::new(Self::new(route.clone(), target, offset, client, preferred, request))
    }

    /// The next address to try or, when none is left, why the last one failed.
    pub async fn next(&mut self) -> Result<Admitted, Reason> {
        if self.failure == Reason::UpstreamDenied {
            return Err(Reason::UpstreamDenied);
        }
        if let Some(hosted) = self.hosts.last() {
            return Ok(Admitted { address: hosted.tunnel.peer(), exact: true });
        }
        loop {
            if let Some(address) = self.addresses.pop_front() {
                let (ip, lease) =
                    (address.address.ip(), self.current.as_mut().and_then(|it| it.1.as_mut()));
                lease.into_iter().for_each(|lease| lease.assign(ip));
                self.attempted.push(ip);
                // A client must not be able to steer its session by a name under a wildcard.
                self.has_asked_again |= !address.exact;
                return Ok(address);
            }
            let (server, lease, freshness) = match self.current.take() {
                Some((server, lease)) if self.is_down && !self.has_asked_again => {
                    (server, lease, Freshness::Latest)
                }
                previous => {
                    let (server, lease) =
                        self.next_server(previous).await.ok_or_else(|| self.failure.clone())?;
                    (self.is_down, self.attempted) = Default::default();
                    (server, lease, Freshness::WithinTtl)
                }
            };
            self.has_asked_again = freshness == Freshness::Latest;
            self.find_addresses(&server, lease.as_deref(), freshness).await;
            self.current = Some((server, lease));
        }
    }

    /// Queues those of a server's addresses that may be used and have not been tried.
    async fn find_addresses(
        &mut self,
        server: &Server,
        member: Option<&Arc<PoolMember>>,
        freshness: Freshness,
    ) {
        let (route, preferred) = (self.route.clone(), self.preferred.map(|it| it.ip()));
        let mut answers = route.servers.resolve_server(server, member, freshness).await;
        if answers.is_empty() && self.attempted.is_empty() {
            (self.is_down, self.has_asked_again) = (true, true);
            return self.report(server, Reason::UpstreamUnresolved, None);
        }
        if let (Some(member), now) = (member, clock::now()) {
            answers =
                member.ranked_addresses(preferred, &route.servers.listed().availability(now), now);
        }
        answers.retain(|ip| !self.attempted.contains(ip));
        answers.truncate(MAX_ANSWERS.saturating_sub(self.attempted.len()));
        let path = self.request.target(server);
        for address in answers.into_iter().map(|ip| SocketAddr::new(ip, server.port())) {
            match route.servers.check_address(&self.target, server, &path, address) {
                Ok(admitted) => self.addresses.push_back(admitted),
                Err(reason) if member.is_some() => self.report(server, reason, None),
                Err(reason) => self.failure = reason,
            }
        }
    }

    /// Connects to the address that [`next`](Self::next) gave.
    pub async fn connect(
        &mut self,
        to: Admitted,
        identity: &SourceIdentity,
        transports: TransportPair,
    ) -> Option<Connection> {
        let TransportPair { framing, packet_size, .. } = transports;
        let (route, max_packet) = (self.route.clone(), packet_size[Direction::FromServer as usize]);
        let rules = &route.plan.rules;
        if let Some(hosted) = self.hosts.pop() {
            let connecting = hosted.tunnel.connect(framing, max_packet);
            let (reason, cause) = match clock::within(rules.limits.handshake, connecting).await {
                Some(Ok(link)) => {
                    return Some(Connection {
                        server: to,
                        link,
                        lease: None,
                        unconfirmed_host: None,
                    });
                }
                Some(Err(error)) => explain(error),
                None => (Reason::UpstreamTimeout, None),
            };
            self.report(&format_args!("host://{}", hosted.name()), reason, cause.as_deref());
            return None;
        }
        let server = self.current.as_ref()?.0.clone();
        let unconfirmed_host = match server.transport {
            // Opening a UDP socket sends nothing. The pipeline charges for the packets.
            Transport::Udp => None,
            _ => rules
                .charge_first_contact(to, self.client, 0, clock::now())
                .map_err(|why| self.failure = why)
                .ok()?,
        };
        let (tls, request) = (&route.plan.config.tls, &self.request);
        let open =
            transport::open(&server, to.address, identity, tls, framing, max_packet, request);
        let opened = clock::within(rules.limits.handshake, open).await;
        self.note_health(to.address.ip(), &opened);
        let (reason, cause) = match opened {
            Some(Ok(UpstreamConnection { link: Some(link), response })) => {
                unconfirmed_host.iter().for_each(|host| host.confirm());
                self.response = response;
                let lease = self.current.take()?.1;
                return Some(Connection { server: to, link, lease, unconfirmed_host });
            }
            Some(Ok(UpstreamConnection { response, .. })) => {
                if response.as_ref().is_some_and(|it| self.request.is_denied_by(it)) {
                    (self.failure, self.response) = (Reason::UpstreamDenied, response);
                    return None;
                }
                let cause = response.map(|it| format!("it answered {}", it.status()));
                (Reason::UpstreamHandshake, cause)
            }
            Some(Err(error)) => explain(error),
            None => (Reason::UpstreamTimeout, None),
        };
        self.report(&server, reason, cause.as_deref());
        None
    }

    /// Marks addresses as failing, given how an attempt at `ip` ended (`None` for a timeout).
    ///
    /// A client's path, query or headers can make a healthy server answer with any status, hang up
    /// or stall. So a response never marks a server, and a missing response does only once another
    /// server has answered the same request.
    fn note_health<E>(&mut self, ip: IpAddr, attempt: &Option<Result<UpstreamConnection, E>>) {
        let (Some((_, Some(lease))), now) = (&self.current, clock::now()) else {
            self.is_down = !matches!(attempt, Some(Ok(_)));
            return;
        };
        match attempt {
            Some(Ok(UpstreamConnection { response: Some(_), .. })) => {
                for (member, ip) in self.unanswered.drain(..) {
                    member.health_of(ip).fail(now);
                    if member.server != lease.server {
                        member.health.fail(now);
                    }
                }
            }
            Some(Ok(_)) | None if self.request.is_forwarded => {
                self.unanswered.push((Arc::clone(lease), ip));
            }
            Some(Ok(_)) => {}
            Some(Err(_)) | None => {
                lease.health_of(ip).fail(now);
                self.is_down = true;
            }
        }
    }

    /// Gives up on the `previous` server.
    async fn next_server(
        &mut self,
        previous: Option<(Server, Option<Lease>)>,
    ) -> Option<(Server, Option<Lease>)> {
        if let Some((_, Some(lease))) = &previous
            && (self.is_down || !(self.request.is_forwarded || self.attempted.is_empty()))
        {
            lease.health.fail(clock::now());
        }
        if let Target::Named { destination, .. } = &self.target {
            return previous.is_none().then(|| (server_at(destination), None));
        }
        let listed = self.route.servers.listed();
        clock::within(self.route.plan.rules.limits.handshake, listed.discovered()).await;
        let (pools, now) = (self.pools.get_or_insert_with(|| listed.pools()), clock::now());
        let preferred = self.preferred.filter(|_| self.tried.is_empty());
        let preferred = preferred.and_then(|address| pools.position_of(address));
        let lease = pools.at(self.offset).lease(
            &mut self.tried,
            preferred,
            &listed.availability(now),
            now,
        )?;
        Some((lease.server.clone(), Some(lease)))
    }

    fn report(&mut self, server: &dyn Display, reason: Reason, cause: Option<&str>) {
        self.route.reporter.upstream_error(server, &reason, cause, clock::now());
        self.failure = reason;
    }
}

/// The reason for a failure, and its cause if there is more to say.
fn explain(error: io::Error) -> (Reason, Option<String>) {
    (upstream_error_reason(&error), error.get_ref().map(ToString::to_string))
}
