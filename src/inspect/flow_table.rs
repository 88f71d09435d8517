//! Sorts packets into flows, and runs each flow as sessions of a route.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use hashlink::LruCache;

use super::clock::CaptureClock;
use super::flow::{FilterResult, Flow, client_of, server_of};
use super::recorded::RecordedFlows;
use super::route_adapter::{RouteAdapter, SessionKind};
use super::{FlowClient, PacketReport};
use crate::capture::CapturedPacket;
use crate::config::Config;
use crate::model::{Direction, Moment, Reason, Request, SessionInfo, Transport};
use crate::offline::OfflineSession;
use crate::pipeline::Rules;
use crate::script::LoadError;

/// The most flows that are tracked. Beyond this, the one that has been idle longest is evicted.
pub const MAX_FLOWS: usize = 16_384;
/// A flow that is idle for this long is forgotten. A capture does not show a connection closing, so
/// its session would otherwise run every tick in a gap of years.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(3_600);

pub struct FlowTable {
    context: FlowContext,
    recorded: RecordedFlows,
    /// Whether anything could drop a packet. If not, packets are only decoded, which is faster.
    needs_sessions: bool,
    clock: CaptureClock,
    /// The flows in captures made by other programs.
    flows: LruCache<Key, TrackedFlow>,
    /// Each flow's `deadline`, earliest first.
    deadlines: BTreeSet<(Moment, Key)>,
}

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
pub(super) struct FlowContext {
    pub adapter: RouteAdapter,
    pub options: FlowOptions,
    pub of_other_routes: u64,
    flows: u64,
    sessions: u64,
}

/// Both addresses, sorted so that the two directions match, and whether the flow is TCP.
type Key = ([SocketAddr; 2], bool);

struct TrackedFlow {
    flow: Flow,
    /// When to check the flow's timers. It may be early, because a packet postpones the timers
    /// without updating it.
    deadline: Moment,
}

impl FlowTable {
    /// `config` must have exactly one route.
    pub fn new(config: Config, options: FlowOptions) -> Result<Self, LoadError> {
        let adapter = RouteAdapter::new(config)?;
        let needs_sessions =
            options.filters || adapter.selection.named().iter().any(|it| it.is_strict());
        let context = FlowContext { adapter, options, of_other_routes: 0, flows: 0, sessions: 0 };
        let (recorded, clock, deadlines) = Default::default();
        Ok(Self {
            context,
            recorded,
            needs_sessions,
            clock,
            flows: LruCache::new_unbounded(),
            deadlines,
        })
    }

    pub fn rules(&self) -> &Rules {
        &self.context.adapter.route.rules
    }

    /// Returns `None` if the options exclude the packet's flow.
    pub fn process(&mut self, packet: &CapturedPacket) -> Option<PacketReport> {
        let CapturedPacket { source, destination, .. } = *packet;
        let is_kept = self.context.options.server_ports.is_empty()
            || self.is_server_port(source)
            || self.is_server_port(destination);
        if let Some(note) = &packet.note {
            // Packets to excluded servers still affect the session, so they are processed too.
            return self.recorded.process(packet, note, &mut self.context).filter(|_| is_kept);
        }
        if !is_kept {
            return None;
        }
        let now = self.clock.advance(packet.time, &self.context.adapter.store().calendar);
        self.run_timers(now);

        let is_stream = packet.transport != Transport::Udp;
        let key = ([source.min(destination), source.max(destination)], is_stream);
        let (tracked, is_new) = match self.flows.get_mut(&key) {
            Some(tracked) => (tracked, false),
            None => {
                self.add(key, packet, now);
                (self.flows.peek_mut(&key).expect("it was just added"), true)
            }
        };
        let flow = &mut tracked.flow;
        let is_client = client_of(packet, Direction::FromClient) == flow.client.info.client;
        let from = if is_client { Direction::FromClient } else { Direction::FromServer };
        flow.last_seen = now;
        let Some(session) = flow.session.as_mut().filter(|_| !packet.is_cut()) else {
            return Some(flow.report(packet, from, FilterResult::UNFILTERED));
        };
        session.read_mail(now);
        let was_open = session.is_open();
        let reopens = !was_open && !is_new && is_client && !is_stream;
        if reopens {
            let (route, datagram) =
                (&self.context.adapter.route, Bytes::copy_from_slice(packet.data));
            route.rules.note_first_datagram(&route.programs, flow.client.info.client, &datagram);
            *session = self.context.admit(&flow.client, now);
        }
        let relayed = session.replay(from, packet.data, None, now);
        session.sent = Default::default();
        let has_ended = (was_open || reopens || is_new) && !session.is_open();
        let decodes = self.context.adapter.route.programs.decoding.is_some();
        let report = flow.report(packet, from, FilterResult::of(relayed, packet, decodes));
        if reopens {
            tracked.schedule(key, &mut self.deadlines);
        }
        if has_ended {
            self.apply_ban(key, now);
        }
        Some(report)
    }

    /// Ends the sessions that are still open, so that `on_close` runs for them too. Returns the
    /// number of packets that were skipped because they belong to other routes.
    pub fn finish(self) -> u64 {
        self.recorded.finish();
        for mut session in self.flows.into_iter().filter_map(|(_, it)| it.flow.session) {
            session.read_mail(self.clock.now());
            session.close(Reason::Shutdown, self.clock.now());
        }
        self.context.of_other_routes
    }

    fn is_server_port(&self, end: SocketAddr) -> bool {
        self.context.options.server_ports.contains(&end.port())
    }

    /// Opens a session whichever side sends first, since a capture may begin in mid-game.
    fn add(&mut self, key: Key, first: &CapturedPacket, now: Moment) {
        if self.flows.len() == MAX_FLOWS
            && let Some((key, oldest)) = self.flows.remove_lru()
        {
            self.deadlines.remove(&(oldest.deadline, key));
            oldest.flow.session.into_iter().for_each(|mut it| it.close(Reason::Evicted, now));
        }
        let from = first.from.unwrap_or_else(|| self.first_sender(first));
        let client = self.context.client(first, from);
        let mut tracked = TrackedFlow { flow: self.context.flow(client, now), deadline: now };
        tracked.flow.session =
            self.needs_sessions.then(|| self.context.admit(&tracked.flow.client, now));
        tracked.schedule(key, &mut self.deadlines);
        self.flows.insert(key, tracked);
    }

    fn first_sender(&self, first: &CapturedPacket) -> Direction {
        let is_server =
            match (self.is_server_port(first.source), self.is_server_port(first.destination)) {
                (source, destination) if source != destination => source,
                _ if first.is_cut() => false,
                _ => {
                    let data = Bytes::copy_from_slice(first.data);
                    let fits = |from| self.context.adapter.selection.recognises(from, &data);
                    fits(Direction::FromServer) && !fits(Direction::FromClient)
                }
            };
        if is_server { Direction::FromServer } else { Direction::FromClient }
    }

    /// Runs the ticks and timeouts that are due by `now`, each at its own deadline.
    fn run_timers(&mut self, now: Moment) {
        while let Some(&(at, key)) = self.deadlines.first().filter(|(at, _)| *at <= now) {
            self.deadlines.pop_first();
            let tracked = self.flows.peek_mut(&key).expect("an alarm goes with its flow");
            let Flow { session, last_seen, .. } = &mut tracked.flow;
            if *last_seen + IDLE_TIMEOUT <= at {
                session.iter_mut().for_each(|session| session.close(Reason::Idle, at));
                self.flows.remove(&key);
                continue;
            }
            let due = session.as_mut().filter(|it| it.due().is_some_and(|due| due <= at));
            let has_ended = due.is_some_and(|session| {
                session.wake(at);
                session.sent = Default::default();
                !session.is_open()
            });
            tracked.schedule(key, &mut self.deadlines);
            if has_ended {
                self.apply_ban(key, at);
            }
        }
    }

    /// If a session banned its client's address as it ended, closes that address's other sessions.
    fn apply_ban(&mut self, key: Key, now: Moment) {
        let Some(ended) = self.flows.peek(&key).and_then(|it| it.flow.session.as_ref()) else {
            return;
        };
        let was_banned_before = ended.refused == Some(Reason::Banned);
        if !was_banned_before && self.context.adapter.store().is_banned(ended.info.client.ip(), now)
        {
            let sessions = self.flows.iter_mut().flat_map(|(_, it)| &mut it.flow.session);
            sessions.for_each(|session| session.read_mail(now));
        }
    }
}

impl FlowContext {
    pub fn wants(&self, route: &str) -> bool {
        !self.options.only_own_route || route == &*self.adapter.route.name
    }

    pub fn next_serial(&mut self) -> u64 {
        self.flows += 1;
        self.flows
    }

    pub(super) fn flow(&self, client: FlowClient, now: Moment) -> Flow {
        Flow::new(client, self.adapter.selection.clone(), self.options.measures_links, now)
    }

    /// Makes up a client for a flow that has no session header from a proxy.
    fn client(&mut self, first: &CapturedPacket, from: Direction) -> FlowClient {
        let (serial, server) = (self.next_serial(), server_of(first, from));
        let listener = self.adapter.listener_for(server);
        let transport =
            if first.transport == Transport::Udp { listener.transport } else { first.transport };
        let path = if listener.path.is_empty() { "/" } else { &listener.path };
        let bare = || transport.is_web().then(|| Request::new(path, [("", ""); 0]));
        let info = Rc::new(SessionInfo {
            id: serial,
            route: self.adapter.route.name.clone(),
            transport,
            client: client_of(first, from),
            local: server,
            request: first.request.cloned().or_else(bare),
            links: Default::default(),
            claims: OnceLock::new(),
        });
        FlowClient {
            serial,
            info,
            upstream: first.transport,
            opened: first.time,
            introduction: None,
        }
    }

    /// Opens a session for the flow, which gets a new one each time the last has closed.
    fn admit(&mut self, client: &FlowClient, now: Moment) -> OfflineSession {
        self.sessions += 1;
        let info =
            SessionInfo { id: self.sessions, links: Default::default(), ..(*client.info).clone() };
        let kind = SessionKind { is_recorded: false, upstream: client.upstream, is_framed: false };
        self.adapter.admit(info, kind, client.info.local, now)
    }
}

impl TrackedFlow {
    fn schedule(&mut self, key: Key, deadlines: &mut BTreeSet<(Moment, Key)>) {
        deadlines.remove(&(self.deadline, key));
        let forgotten = self.flow.last_seen + IDLE_TIMEOUT;
        let due = self.flow.session.as_ref().and_then(OfflineSession::due);
        self.deadline = due.map_or(forgotten, |due| due.min(forgotten));
        deadlines.insert((self.deadline, key));
    }
}
