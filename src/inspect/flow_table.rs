//! Sorts packets into flows, and runs each flow as sessions of a route.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use hashlink::LinkedHashMap;

use super::PacketReport;
use super::clock::CaptureClock;
use super::context::{FlowContext, FlowOptions};
use super::flow::{FilterResult, Flow, client_of};
use super::recorded::RecordedFlows;
use crate::capture::CapturedPacket;
use crate::config::Config;
use crate::decode::Selection;
use crate::model::{Direction, Moment, Reason, Transport};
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
    /// The flows in captures made by other programs, least recently used first.
    flows: LinkedHashMap<Key, Flow>,
    /// Each flow's `deadline`, earliest first.
    deadlines: BTreeSet<(Moment, Key)>,
}

/// Both addresses, sorted so that the two directions match, and whether the flow is TCP.
type Key = ([SocketAddr; 2], bool);

impl FlowTable {
    /// `config` must have exactly one route.
    pub fn new(config: Config, options: FlowOptions) -> Result<Self, LoadError> {
        let context = FlowContext::new(config, options)?;
        let needs_sessions =
            context.options.filters || context.selection.named().iter().any(|it| it.is_strict());
        let (recorded, clock, flows, deadlines) = Default::default();
        Ok(Self { context, recorded, needs_sessions, clock, flows, deadlines })
    }

    /// Keeps the built-in decoders from seeing any packet, even to tell which side is the server.
    pub fn disable_decoders(&mut self) {
        self.context.selection = Selection::new(Vec::new(), false);
    }

    pub fn rules(&self) -> &Rules {
        &self.context.route.rules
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
        let now = self.clock.advance(packet.time, &self.context.store().calendar);
        self.run_timers(now);

        let is_stream = packet.transport != Transport::Udp;
        let key = ([source.min(destination), source.max(destination)], is_stream);
        let (flow, is_new) = match self.flows.to_back(&key) {
            Some(flow) => (flow, false),
            None => {
                self.add(key, packet, now);
                (self.flows.get_mut(&key).expect("it was just added"), true)
            }
        };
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
            let (route, datagram) = (&self.context.route, Bytes::copy_from_slice(packet.data));
            route.rules.note_first_datagram(&route.programs, flow.client.info.client, &datagram);
            *session = self.context.admit(&flow.client, now);
        }
        let relayed = session.replay(from, packet.data, None, now);
        session.sent = Default::default();
        let has_ended = (was_open || reopens || is_new) && !session.is_open();
        let decodes = self.context.route.programs.decoding.is_some();
        let report = flow.report(packet, from, FilterResult::of(relayed, packet, decodes));
        if reopens {
            flow.schedule(key, &mut self.deadlines);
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
        self.flows.into_iter().for_each(|(_, flow)| flow.close(Reason::Shutdown, self.clock.now));
        self.context.of_other_routes
    }

    fn is_server_port(&self, end: SocketAddr) -> bool {
        self.context.options.server_ports.contains(&end.port())
    }

    /// Opens a session whichever side sends first, since a capture may begin in mid-game.
    fn add(&mut self, key: Key, first: &CapturedPacket, now: Moment) {
        if self.flows.len() == MAX_FLOWS
            && let Some((key, oldest)) = self.flows.pop_front()
        {
            self.deadlines.remove(&(oldest.deadline, key));
            oldest.close(Reason::Evicted, now);
        }
        let from = first.from.unwrap_or_else(|| self.first_sender(first));
        let client = self.context.client(first, from);
        let mut flow = Flow::new(client, &self.context, now);
        flow.session = self.needs_sessions.then(|| self.context.admit(&flow.client, now));
        flow.schedule(key, &mut self.deadlines);
        self.flows.insert(key, flow);
    }

    fn first_sender(&self, first: &CapturedPacket) -> Direction {
        let is_server = match [first.source, first.destination].map(|it| self.is_server_port(it)) {
            [source, destination] if source != destination => source,
            _ if first.is_cut() => false,
            _ => {
                let data = Bytes::copy_from_slice(first.data);
                let fits = |from| self.context.selection.recognises(from, &data);
                fits(Direction::FromServer) && !fits(Direction::FromClient)
            }
        };
        if is_server { Direction::FromServer } else { Direction::FromClient }
    }

    /// Runs the ticks and timeouts that are due by `now`, each at its own deadline.
    fn run_timers(&mut self, now: Moment) {
        while let Some(&(at, key)) = self.deadlines.first().filter(|(at, _)| *at <= now) {
            self.deadlines.pop_first();
            let flow = self.flows.get_mut(&key).expect("a deadline goes with its flow");
            let Flow { session, last_seen, .. } = flow;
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
            flow.schedule(key, &mut self.deadlines);
            if has_ended {
                self.apply_ban(key, at);
            }
        }
    }

    /// If a session banned its client's address as it ended, closes that address's other sessions.
    fn apply_ban(&mut self, key: Key, now: Moment) {
        let Some(ended) = self.flows.get(&key).and_then(|it| it.session.as_ref()) else {
            return;
        };
        let was_banned_before = ended.refused == Some(Reason::Banned);
        if !was_banned_before && self.context.store().is_banned(ended.info.client.ip(), now) {
            let sessions = self.flows.values_mut().flat_map(|flow| &mut flow.session);
            sessions.for_each(|session| _ = session.read_mail(now));
        }
    }
}

impl Flow {
    fn schedule(&mut self, key: Key, deadlines: &mut BTreeSet<(Moment, Key)>) {
        deadlines.remove(&(self.deadline, key));
        let forgotten = self.last_seen + IDLE_TIMEOUT;
        let due = self.session.as_ref().and_then(OfflineSession::due);
        self.deadline = due.map_or(forgotten, |due| due.min(forgotten));
        deadlines.insert((self.deadline, key));
    }
}
