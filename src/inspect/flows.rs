//! Sorts packets into flows, and runs each flow as sessions of a route.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use hashlink::LruCache;

use super::clock::Clock;
use super::fitting::{Fit, Fitting};
use super::flow::{Fate, Flow, client_of, server_of};
use super::recorded::Recorded;
use super::{Client, Finding};
use crate::capture::Captured;
use crate::config::Config;
use crate::model::{Direction, Moment, Reason, Request, SessionInfo, Transport};
use crate::offline::OfflineSession;
use crate::pipeline::Rules;
use crate::script::LoadError;

/// Beyond so many, the one that has been silent longest is forgotten.
pub const FLOWS: usize = 16_384;
/// So is any that is silent for this long. A capture does not show a connection closing, and
/// without an end its session would tick all the way through a gap of years.
pub const SILENCE: Duration = Duration::from_secs(3_600);

pub struct Flows {
    common: Common,
    recorded: Recorded,
    /// Whether anything could refuse a packet. If not, packets are only decoded, which is faster.
    judges: bool,
    clock: Clock,
    /// Those of other programs' captures.
    flows: LruCache<Key, Watched>,
    /// Each flow's `alarm`.
    alarms: BTreeSet<(Moment, Key)>,
}

pub struct Options {
    /// Otherwise the route is only there for its decoders.
    pub filters: bool,
    /// With none, every flow is kept.
    pub server_ports: Vec<u16>,
    /// Whether to leave out what a proxy recorded on routes of other names.
    pub only_own_route: bool,
    /// Whether to keep `session.link` for a selection.
    pub measures: bool,
}

/// What flows share, whoever captured them.
pub(super) struct Common {
    pub fitting: Fitting,
    pub options: Options,
    pub of_other_routes: u64,
    flows: u64,
    sessions: u64,
}

/// The lesser address first, so that both directions have the same, and whether they are TCP's.
type Key = ([SocketAddr; 2], bool);

struct Watched {
    flow: Flow,
    /// No later than anything is due. Packets put things off, and leave it as it is.
    alarm: Moment,
}

impl Flows {
    /// The config has one route.
    pub fn new(config: Config, options: Options) -> Result<Self, LoadError> {
        let fitting = Fitting::new(config)?;
        let judges = options.filters || fitting.selection.named().iter().any(|it| it.is_strict());
        let common = Common { fitting, options, of_other_routes: 0, flows: 0, sessions: 0 };
        let (recorded, clock, alarms) = Default::default();
        Ok(Self { common, recorded, judges, clock, flows: LruCache::new_unbounded(), alarms })
    }

    pub fn rules(&self) -> &Rules {
        &self.common.fitting.route.rules
    }

    /// Nothing for a packet of a flow that is not kept.
    pub fn judge(&mut self, packet: &Captured) -> Option<Finding> {
        let Captured { source, destination, .. } = *packet;
        let is_kept = self.common.options.server_ports.is_empty()
            || self.serves(source)
            || self.serves(destination);
        if let Some(note) = &packet.note {
            // A session's other servers have had their effect on it.
            return self.recorded.judge(packet, note, &mut self.common).filter(|_| is_kept);
        }
        if !is_kept {
            return None;
        }
        let now = self.clock.advance(packet.time, &self.common.fitting.store().calendar);
        self.ring_alarms(now);

        let is_stream = packet.transport != Transport::Udp;
        let key = ([source.min(destination), source.max(destination)], is_stream);
        let (watched, is_new) = match self.flows.get_mut(&key) {
            Some(watched) => (watched, false),
            None => {
                self.add(key, packet, now);
                (self.flows.peek_mut(&key).expect("it was just added"), true)
            }
        };
        let flow = &mut watched.flow;
        let is_client = client_of(packet, Direction::FromClient) == flow.client.info.client;
        let from = if is_client { Direction::FromClient } else { Direction::FromServer };
        flow.heard = now;
        let Some(session) = flow.session.as_mut().filter(|_| !packet.is_cut()) else {
            return Some(flow.finding(packet, from, Fate::UNJUDGED));
        };
        session.read_mail(now);
        let was_open = session.is_open();
        let reopens = !was_open && !is_new && is_client && !is_stream;
        if reopens {
            let (route, datagram) =
                (&self.common.fitting.route, Bytes::copy_from_slice(packet.data));
            route.rules.note_first_datagram(&route.programs, flow.client.info.client, &datagram);
            *session = self.common.admit(&flow.client, now);
        }
        let relayed = session.replay(from, packet.data, None, now);
        session.sent = Default::default();
        let has_ended = (was_open || reopens || is_new) && !session.is_open();
        let decodes = self.common.fitting.route.programs.decoding.is_some();
        let finding = flow.finding(packet, from, Fate::of(relayed, packet, decodes));
        if reopens {
            watched.set_alarm(key, &mut self.alarms);
        }
        if has_ended {
            self.follow_ending(key, now);
        }
        Some(finding)
    }

    /// Ends the sessions that are still open, so that `on_close` runs for them too. Gives the number
    /// of packets that were other routes'.
    pub fn finish(self) -> u64 {
        self.recorded.finish();
        for mut session in self.flows.into_iter().filter_map(|(_, it)| it.flow.session) {
            session.read_mail(self.clock.now());
            session.close(Reason::Shutdown, self.clock.now());
        }
        self.common.of_other_routes
    }

    fn serves(&self, end: SocketAddr) -> bool {
        self.common.options.server_ports.contains(&end.port())
    }

    /// Opens a session whichever side is heard first, since a capture may begin in mid-game.
    fn add(&mut self, key: Key, first: &Captured, now: Moment) {
        if self.flows.len() == FLOWS
            && let Some((key, stalest)) = self.flows.remove_lru()
        {
            self.alarms.remove(&(stalest.alarm, key));
            stalest.flow.session.into_iter().for_each(|mut it| it.close(Reason::Evicted, now));
        }
        let from = first.from.unwrap_or_else(|| self.first_sender(first));
        let client = self.common.client(first, from);
        let mut watched = Watched { flow: self.common.flow(client, now), alarm: now };
        watched.flow.session = self.judges.then(|| self.common.admit(&watched.flow.client, now));
        watched.set_alarm(key, &mut self.alarms);
        self.flows.insert(key, watched);
    }

    fn first_sender(&self, first: &Captured) -> Direction {
        let is_server = match (self.serves(first.source), self.serves(first.destination)) {
            (source, destination) if source != destination => source,
            _ if first.is_cut() => false,
            _ => {
                let data = Bytes::copy_from_slice(first.data);
                let fits = |from| self.common.fitting.selection.recognises(from, &data);
                fits(Direction::FromServer) && !fits(Direction::FromClient)
            }
        };
        if is_server { Direction::FromServer } else { Direction::FromClient }
    }

    /// Runs the ticks and time-outs up to `now`, each at its own moment.
    fn ring_alarms(&mut self, now: Moment) {
        while let Some(&(at, key)) = self.alarms.first().filter(|(at, _)| *at <= now) {
            self.alarms.pop_first();
            let watched = self.flows.peek_mut(&key).expect("an alarm goes with its flow");
            let Flow { session, heard, .. } = &mut watched.flow;
            if *heard + SILENCE <= at {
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
            watched.set_alarm(key, &mut self.alarms);
            if has_ended {
                self.follow_ending(key, at);
            }
        }
    }

    /// A session that ended by banning its address takes that address's other sessions with it.
    fn follow_ending(&mut self, key: Key, now: Moment) {
        let Some(ended) = self.flows.peek(&key).and_then(|it| it.flow.session.as_ref()) else {
            return;
        };
        let was_banned_before = ended.refused == Some(Reason::Banned);
        if !was_banned_before && self.common.fitting.store().is_banned(ended.info.client.ip(), now)
        {
            let sessions = self.flows.iter_mut().flat_map(|(_, it)| &mut it.flow.session);
            sessions.for_each(|session| session.read_mail(now));
        }
    }
}

impl Common {
    pub fn wants(&self, route: &str) -> bool {
        !self.options.only_own_route || route == &*self.fitting.route.name
    }

    pub fn next_serial(&mut self) -> u64 {
        self.flows += 1;
        self.flows
    }

    pub(super) fn flow(&self, client: Client, now: Moment) -> Flow {
        Flow::new(client, self.fitting.selection.clone(), self.options.measures, now)
    }

    /// Of a flow that no proxy has described.
    fn client(&mut self, first: &Captured, from: Direction) -> Client {
        let (serial, server) = (self.next_serial(), server_of(first, from));
        let listener = self.fitting.listener_for(server);
        let transport =
            if first.transport == Transport::Udp { listener.transport } else { first.transport };
        let path = if listener.path.is_empty() { "/" } else { &listener.path };
        let bare = || transport.is_web().then(|| Request::new(path, [("", ""); 0]));
        let info = Rc::new(SessionInfo {
            id: serial,
            route: self.fitting.route.name.clone(),
            transport,
            client: client_of(first, from),
            local: server,
            request: first.request.cloned().or_else(bare),
            links: Default::default(),
            claims: OnceLock::new(),
        });
        Client { serial, info, upstream: first.transport, opened: first.time, introduction: None }
    }

    /// A flow has a new session after each that is closed.
    fn admit(&mut self, client: &Client, now: Moment) -> OfflineSession {
        self.sessions += 1;
        let info =
            SessionInfo { id: self.sessions, links: Default::default(), ..(*client.info).clone() };
        let fit = Fit { is_recorded: false, upstream: client.upstream, is_framed: false };
        self.fitting.admit(info, fit, client.info.local, now)
    }
}

impl Watched {
    fn set_alarm(&mut self, key: Key, alarms: &mut BTreeSet<(Moment, Key)>) {
        alarms.remove(&(self.alarm, key));
        let forgotten = self.flow.heard + SILENCE;
        let due = self.flow.session.as_ref().and_then(OfflineSession::due);
        self.alarm = due.map_or(forgotten, |due| due.min(forgotten));
        alarms.insert((self.alarm, key));
    }
}
