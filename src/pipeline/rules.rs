//! A route's limits and policies, which all workers share.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Refusal, SharedState, Target};
use crate::config::{self, Tickets, Upstream};
use crate::lan::Rooms;
use crate::lists::List;
use crate::metrics::{RoomMetrics, RouteMetrics};
use crate::model::{
    Direction, Fallback, Framing, Impair, Moment, Reason, Redact, SessionInfo, Transport,
};
use crate::net::{Addresses, Clients, Destination, Host, Origin};
use crate::policy::{
    Admitted, Allow, ClientFilter, DescriptorLoan, IpLimits, Limits, SessionLimiter,
    UnconfirmedHost,
};
use crate::registry::{Command, SessionIndex};
use crate::script::ScriptServices;
use crate::servers::ServerSet;

/// The largest payload of a UDP datagram over IPv4.
const LARGEST_DATAGRAM: usize = 65_507;

pub struct Rules {
    pub upstream: Upstream,
    pub servers: Arc<ServerSet>,
    pub limits: Limits,
    /// How long a session waits for its client to return, unless that is off.
    pub resume: Option<Duration>,
    pub addresses: Addresses,
    pub redact: Redact,
    pub shared: Arc<SharedState>,
    pub metrics: Arc<RouteMetrics>,
    pub impair: Option<Arc<Impair>>,
    pub(super) limiter: Arc<SessionLimiter>,
    pub(super) index: Arc<SessionIndex>,
    pub(super) rooms: Option<Arc<Rooms>>,
    pub(super) origins: Option<Vec<Origin>>,
    pub(super) malformed: Option<Fallback>,
    pub(super) tickets: Option<Tickets>,
    /// The transport that is assumed for a session's server until a script chooses one.
    pub(super) likely_transport: Transport,
    pub allows_tcp: bool,
    allow: Allow,
    framing: Option<Framing>,
    clients: Clients,
    pub(super) client_filter: ClientFilter,
}

/// The settings that depend on a session's two transports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TransportPair {
    /// The framing of whichever side is TCP.
    pub framing: Framing,
    /// A side is UDP, so packets are dropped when the receiver is slow. Otherwise the sender waits.
    pub lossy: bool,
    /// Packets are chunks of a raw stream, so none can be dropped.
    pub unframed: bool,
    /// By direction.
    pub packet_size: [usize; 2],
}

impl Rules {
    pub fn new(route: &config::Route, shared: Arc<SharedState>) -> Self {
        let metrics = shared.metrics.route(&route.name);
        let rooms =
            || shared.rooms.get_or_insert(&route.name, || Rooms::new(RoomMetrics::new(&metrics)));
        let history = shared.servers.get_or_insert(&route.name, Default::default);
        Self {
            servers: ServerSet::new(route, history, shared.store.clone()).into(),
            rooms: matches!(route.upstream, Upstream::Lan(_)).then(rooms),
            upstream: route.upstream.clone(),
            limits: Limits::new(&route.limits),
            resume: route.resume,
            addresses: route.addresses.clone(),
            redact: route.redact.clone(),
            impair: route.impair.clone(),
            metrics,
            limiter: shared
                .limiters
                .get_or_insert(&route.name, || SessionLimiter::new(&shared.descriptors)),
            index: shared.indexes.get_or_insert(&route.name, SessionIndex::default),
            client_filter: ClientFilter::new(&route.clients, &shared.lists),
            shared,
            origins: route.origins.clone(),
            malformed: route.malformed,
            tickets: route.tickets.clone(),
            likely_transport: route.allow.first().map_or(Transport::Udp, |entry| entry.transport),
            allows_tcp: route.allow.iter().any(|entry| entry.transport == Transport::Tcp),
            allow: Allow::new(route.allow.clone()),
            framing: route.framing,
            clients: route.clients.clone(),
        }
    }

    /// What the route's scripts can reach, apart from what the config's top level gives them.
    pub fn script_services(&self) -> ScriptServices {
        ScriptServices {
            store: self.shared.store.clone(),
            bans: self.shared.bans(),
            limiters: self.shared.script_limiters.clone(),
            sessions: self.index.clone(),
            servers: self.servers.clone(),
            http: self.shared.http.get().cloned(),
            ..ScriptServices::default()
        }
    }

    pub fn admits_address(&self, client: IpAddr) -> bool {
        self.client_filter.admits(client)
    }

    /// Closes the sessions that a change to `list` has shut out.
    pub fn apply_list(&self, list: &List) {
        if self.client_filter.uses(list) {
            let denied = self.index.iter(None).filter(|it| !self.admits_address(it.client.ip()));
            denied.for_each(|it| it.mailbox.send(Command::Close(Reason::ClientDenied).into()));
        }
    }

    /// Whether both admit, trust and limit the connections of the same addresses.
    pub fn treats_addresses_like(&self, other: &Self) -> bool {
        let rates = |rules: &Self| [false, true].map(|shared| rules.limits.per_ip(shared).connects);
        rates(self) == rates(other)
            && self.clients == other.clients
            && self.addresses.trusted_proxies == other.addresses.trusted_proxies
    }

    /// A file descriptor beyond those that a session is counted for, if the route has one free.
    pub fn borrow_descriptor(&self) -> Option<DescriptorLoan> {
        self.limiter.borrow_descriptor()
    }

    pub fn is_shared(&self, client: IpAddr) -> bool {
        self.clients.shared.contains(client)
    }

    pub(super) fn per_ip(&self, client: &SessionInfo) -> IpLimits {
        self.limits.per_ip(self.is_shared(client.client.ip()))
    }

    /// Takes the first of `candidates` that could be admitted, before any name is looked up.
    pub fn target_for(
        &self,
        candidates: impl IntoIterator<Item = Destination>,
        is_signed: bool,
    ) -> Result<Target, Refusal> {
        let mut closest = Refusal::from(Reason::DestinationDenied);
        for destination in candidates {
            let Destination { transport, ref host, port } = destination;
            let target = Target::Named { destination: destination.clone(), is_signed };
            let reason = match host {
                Host::Name(name) if is_signed || self.allow.may_resolve(transport, name, port) => {
                    return Ok(target);
                }
                Host::Name(_) => Reason::DestinationDenied,
                Host::Address(ip) => match self.check_address(&target, (*ip, port).into()) {
                    Ok(_) => return Ok(target),
                    Err(reason) => reason,
                },
            };
            let is_closer = closest.reason == Reason::DestinationDenied && reason != closest.reason;
            if closest.wanted.is_none() || is_closer {
                closest = Refusal { reason, wanted: Some(destination) };
            }
        }
        Err(closest)
    }

    /// Applies the destination policy to an address of a server that is not fixed.
    pub fn check_address(&self, target: &Target, address: SocketAddr) -> Result<Admitted, Reason> {
        let admitted = match target {
            Target::Named { destination, is_signed }
                if destination.host.name().is_some()
                    && self.shared.stand_in.get() == Some(&address.ip()) =>
            {
                let by_name = self.target_for([destination.clone()], *is_signed);
                by_name.map(|_| Admitted { address, exact: true }).map_err(|it| it.reason)
            }
            Target::Named { destination, is_signed: true } => {
                self.allow.check_signed(destination, address)
            }
            Target::Named { destination, .. } => {
                self.allow.check(destination.transport, destination.host.name(), address)
            }
            _ => self.allow.check(target.transport(), None, address),
        }?;
        if self.shared.own.contains(target.transport(), admitted.address) {
            return Err(Reason::OwnAddress);
        }
        Ok(admitted)
    }

    /// As [`check_address`](Self::check_address), for one of many servers, whose address may have come from a name.
    pub(super) fn check_named_address(
        &self,
        target: &Target,
        name: Option<&Arc<str>>,
        address: SocketAddr,
    ) -> Result<Admitted, Reason> {
        let Some(name) = name else { return self.check_address(target, address) };
        let (transport, host) = (target.transport(), Host::Name(name.clone()));
        let destination = Destination { transport, host, port: address.port() };
        self.check_address(&Target::Named { destination, is_signed: false }, address)
    }

    /// Charges for a first packet, or a connect, to a host that the operator did not name exactly,
    /// and returns the limiter that applies until that host replies.
    pub fn charge_first_contact(
        &self,
        to: Admitted,
        client: IpAddr,
        bytes: usize,
        now: Moment,
    ) -> Result<Option<Arc<UnconfirmedHost>>, Reason> {
        if to.exact {
            return Ok(None);
        }
        let (hosts, is_shared) = (&self.shared.unconfirmed_hosts, self.is_shared(client));
        let host = hosts.get_or_insert(to.address.ip(), client, is_shared, now)?;
        host.charge(bytes, now)?;
        Ok(Some(host))
    }

    /// `in_use` is the framing of a stream that is open already.
    pub(super) fn transports(
        &self,
        client: Transport,
        server: Transport,
        in_use: Option<Framing>,
    ) -> TransportPair {
        let lossy = client == Transport::Udp || server == Transport::Udp;
        let framing =
            in_use.or(self.framing).unwrap_or(if lossy { Framing::U16BE } else { Framing::Raw });
        let is_raw = |side| side == Transport::Tcp && framing.is_raw();
        let packet_size = |(from, sender)| {
            let size = self.limits.packet_size(from, lossy);
            // A raw stream is cut to this size, and each piece has to fit in a datagram.
            if is_raw(sender) && lossy { size.min(LARGEST_DATAGRAM) } else { size }
        };
        TransportPair {
            framing,
            lossy,
            unframed: !lossy && (is_raw(client) || is_raw(server)),
            packet_size: [(Direction::FromClient, client), (Direction::FromServer, server)]
                .map(packet_size),
        }
    }

    /// A live session's links were made for its packet sizes, so those can shrink but not grow.
    /// A raw stream goes on being cut to the old size, so that one stays.
    pub(super) fn resize(
        &self,
        old: TransportPair,
        client: Transport,
        server: Transport,
    ) -> TransportPair {
        let mut transports = self.transports(client, server, Some(old.framing));
        for ((size, old_size), sender) in
            transports.packet_size.iter_mut().zip(old.packet_size).zip([client, server])
        {
            let is_raw = sender == Transport::Tcp && old.framing.is_raw();
            *size = if is_raw { old_size } else { old_size.min(*size) };
        }
        transports
    }
}
