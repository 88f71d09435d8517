//! Opens the sessions of flows. It adapts the route to a capture, which shows clients and servers
//! but not how clients were admitted.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use super::FlowClient;
use super::flow::{client_of, server_of};
use crate::capture::CapturedPacket;
use crate::config::{self, Config, ServerList, Upstream};
use crate::decode::Selection;
use crate::lan::Roles;
use crate::model::{Direction, Framing, Moment, Request, SessionInfo, Setting, Transport};
use crate::net::{Host, Listener, Origin, Server};
use crate::offline::{OfflineSession, Route};
use crate::pipeline::{Rules, SharedState, TargetRequest};
use crate::script::LoadError;
use crate::store::Store;

pub struct FlowOptions {
    /// Whether to run the route's filters. Otherwise only its decoders are used.
    pub filters: bool,
    /// Keeps only flows to these ports. If empty, keeps every flow.
    pub server_ports: Vec<u16>,
    /// Whether to skip packets that a proxy recorded on routes with other names.
    pub only_own_route: bool,
    /// Whether to maintain `session.link`, which a `--filter` expression can read.
    pub measures_links: bool,
}

/// State shared by the flows that a proxy recorded and those that other programs captured.
pub struct FlowContext {
    pub options: FlowOptions,
    pub route: Route,
    /// The route's decoders, or `auto` if it has none.
    pub selection: Rc<Selection>,
    /// For the packets in rooms that no session decodes.
    pub roles: Rc<RefCell<Roles>>,
    config: config::Route,
    /// Variants of `route`, which share its scripts and its counters.
    variants: HashMap<SessionKind, Route>,
    /// The recording proxy's config that the scripts were last loaded for.
    generation: u64,
    pub of_other_routes: u64,
    flows: u64,
    sessions: u64,
}

/// The properties of a captured session that decide which variant of the route it needs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SessionKind {
    /// Whether a proxy recorded the session, and has therefore admitted it already.
    pub is_recorded: bool,
    pub upstream: Transport,
    pub is_framed: bool,
    /// Whether it has the datagrams of a room's member.
    pub is_member: bool,
}

impl FlowContext {
    pub fn new(config: Config, options: FlowOptions) -> Result<Self, LoadError> {
        let route = Route::load(&config, &SharedState::new(Default::default()))?;
        let selection = match &route.programs.decoding {
            Some(decoding) => decoding.selection.clone(),
            None => Selection::new(Vec::new(), true),
        };
        Ok(Self {
            options,
            route,
            selection,
            config: config.routes[0].clone(),
            roles: Rc::default(),
            variants: HashMap::new(),
            generation: 0,
            of_other_routes: 0,
            flows: 0,
            sessions: 0,
        })
    }

    pub fn store(&self) -> &Store {
        &self.route.rules.shared.store
    }

    /// Whether the route has a destination policy to check a recorded session's packets against.
    pub fn knows_destinations(&self) -> bool {
        matches!(self.config.upstream, Upstream::Prefix | Upstream::Script)
    }

    /// Loads the scripts afresh if the recording proxy has reloaded, since that resets their
    /// globals. If they no longer load, the old ones stay, as they would have live.
    pub fn set_generation(&mut self, generation: u64) {
        if std::mem::replace(&mut self.generation, generation) != generation
            && let Ok(programs) = self.route.plan.load()
        {
            self.route.programs = programs;
            self.variants.clear();
        }
    }

    pub fn wants(&self, route: &str) -> bool {
        !self.options.only_own_route || route == &*self.route.name
    }

    pub fn next_serial(&mut self) -> u64 {
        self.flows += 1;
        self.flows
    }

    /// Makes up a client for a flow that has no session header from a proxy.
    pub(super) fn client(&mut self, first: &CapturedPacket, from: Direction) -> FlowClient {
        let (serial, server) = (self.next_serial(), server_of(first, from));
        // A UDP flow takes the transport of a listener, preferring UDP and then the server's port.
        let mismatch =
            |it: &&Listener| (it.transport != Transport::Udp, it.address.port() != server.port());
        let listener = self.config.listeners.iter().min_by_key(mismatch).expect("a route has one");
        let transport =
            if first.transport == Transport::Udp { listener.transport } else { first.transport };
        let path = if listener.path.is_empty() { "/" } else { &listener.path };
        let bare = || transport.is_web().then(|| Request::new(path, [("", ""); 0]));
        let info = Rc::new(SessionInfo {
            id: serial,
            route: self.route.name.clone(),
            transport,
            client: client_of(first, from),
            local: server,
            request: first.request.cloned().or_else(bare),
            links: Default::default(),
            tags: Default::default(),
            room: Default::default(),
            claims: OnceLock::new(),
        });
        let (upstream, opened) = (first.transport, first.time);
        FlowClient { serial, info, upstream, opened, introduction: None }
    }

    /// Opens a session for a made-up client, which gets a new one each time the last has closed.
    pub(super) fn admit(&mut self, client: &FlowClient, now: Moment) -> OfflineSession {
        self.sessions += 1;
        let info = SessionInfo {
            id: self.sessions,
            links: Default::default(),
            tags: Default::default(),
            ..(*client.info).clone()
        };
        let (upstream, (is_recorded, is_framed, is_member)) = (client.upstream, Default::default());
        let kind = SessionKind { is_recorded, upstream, is_framed, is_member };
        self.open_session(info, kind, client.info.local, now)
    }

    pub fn open_session(
        &mut self,
        info: SessionInfo,
        kind: SessionKind,
        server: SocketAddr,
        now: Moment,
    ) -> OfflineSession {
        let route = self.variants.entry(kind).or_insert_with(|| {
            let shared = self.route.rules.shared.clone();
            let rules = Arc::new(Rules::new(&adapt(self.config.clone(), kind), shared));
            Route { rules, ..self.route.clone() }
        });
        let (transport, address) = (info.transport, info.local);
        let listener =
            Listener { transport, secure: false, address, path: String::new(), offset: 0 };
        let member = info.room.get().filter(|_| kind.is_member);
        let wanted = member.map_or(TargetRequest::AsRouted, TargetRequest::Restore);
        OfflineSession::open(route, Some(&listener), Rc::new(info), wanted, Some(server), now)
    }
}

/// Assumes that every client had a valid origin, ticket, token or path, and asked for the server
/// that the capture shows it talking to.
fn adapt(mut route: config::Route, kind: SessionKind) -> config::Route {
    (route.tickets, route.origins) = (None, Some(vec![Origin::Any]));
    route.framing = route.framing.or(kind.is_framed.then_some(Framing::U16BE));
    if kind.is_recorded {
        // A capture does not show when sessions ended, or which clients were refused.
        let limits = &mut route.limits;
        (limits.sessions, limits.sessions_per_ip) = (Setting::Off, Setting::Off);
        (limits.connects_per_second, limits.idle) = (Setting::Off, Setting::Off);
    }
    if kind.is_member && !matches!(route.upstream, Upstream::Lan(_)) {
        route.upstream = Upstream::Lan(Arc::default());
    }
    let stays = match &route.upstream {
        Upstream::Lan(_) => kind.is_member,
        Upstream::Script => true,
        Upstream::Prefix => kind.is_recorded,
        &Upstream::Fixed(ServerList { transport, .. }) => {
            transport.carrier() == kind.upstream.carrier()
                || (!kind.is_recorded && kind.upstream == Transport::Udp)
        }
        _ => false,
    };
    if !stays {
        let (transport, host) = (kind.upstream, Host::Address(Ipv4Addr::UNSPECIFIED.into()));
        route.upstream = Upstream::Fixed(ServerList::of(vec![Server::plain(transport, host, 0)]));
        route.fallback.clear();
    }
    route
}
