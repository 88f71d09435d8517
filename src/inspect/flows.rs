//! Sorts datagrams into flows, and runs each flow as sessions of a route.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use hashlink::LruCache;

use super::Finding;
use super::clock::Clock;
use super::stage::Stage;
use crate::capture::Captured;
use crate::config::Config;
use crate::decode::Conversation;
use crate::model::{Decoded, Direction, Malformed, Moment, Reason, Verdict};
use crate::offline::{Relayed, Session};
use crate::script::LoadError;

/// Beyond so many, the one that has been silent longest is forgotten.
const FLOWS: usize = 16_384;
/// So is any that is silent for this long. A capture does not show a connection closing, and
/// without an end its session would tick all the way through a gap of years.
const SILENCE: Duration = Duration::from_secs(3_600);

pub struct Flows {
    stage: Stage,
    /// Whether anything could refuse a packet. If not, packets are only decoded, which is faster.
    judges: bool,
    server_ports: Vec<u16>,
    clock: Clock,
    flows: LruCache<Ends, Flow>,
    /// Each flow's `alarm`.
    alarms: BTreeSet<(Moment, Ends)>,
}

/// The lesser first, so that both directions have the same.
type Ends = [SocketAddr; 2];

struct Flow {
    client: SocketAddr,
    server: SocketAddr,
    addresses: Rc<[String; 2]>,
    /// The latest, which may have been refused or closed.
    session: Session,
    /// For the packets that the session does not decode.
    onlooker: Conversation,
    heard: Moment,
    /// No later than anything is due. Packets put things off, and leave it as it is.
    alarm: Moment,
}

impl Flows {
    /// The config has one route. With no `server_ports`, every flow is kept. Unless it `filters`,
    /// the route is only there for its decoders.
    pub fn new(config: Config, filters: bool, server_ports: Vec<u16>) -> Result<Self, LoadError> {
        let stage = Stage::new(config)?;
        let judges = filters || stage.selection.named().iter().any(|protocol| protocol.is_strict());
        let (flows, alarms) = (LruCache::new_unbounded(), BTreeSet::new());
        Ok(Self { stage, judges, server_ports, clock: Clock::default(), flows, alarms })
    }

    /// Nothing for a datagram of a flow that is not kept.
    pub fn judge(&mut self, datagram: &Captured) -> Option<Finding> {
        let Captured { source, destination, .. } = *datagram;
        if !self.server_ports.is_empty() && !self.serves(source) && !self.serves(destination) {
            return None;
        }
        let now = self.clock.advance(datagram.time, &self.stage.store().calendar);
        self.ring_alarms(now);

        let ends = [source.min(destination), source.max(destination)];
        let (flow, is_new) = match self.flows.get_mut(&ends) {
            Some(flow) => (flow, false),
            None => {
                self.add(ends, datagram, now);
                (self.flows.peek_mut(&ends).expect("it was just added"), true)
            }
        };
        let from =
            if source == flow.client { Direction::FromClient } else { Direction::FromServer };
        flow.heard = now;
        if datagram.is_cut() {
            return Some(flow.cut(from, datagram));
        }
        if !self.judges {
            let decoded = flow.look_on(from, datagram.data);
            return Some(flow.finding(from, decoded, Verdict::Pass));
        }
        flow.session.heed_dismissal(now);
        let was_open = flow.session.is_open();
        let reopens = !was_open && !is_new && from == Direction::FromClient;
        if reopens {
            flow.session = self.stage.admit(flow.client, flow.server, now);
            flow.set_alarm(ends, &mut self.alarms);
        }
        let finding = flow.relay(from, datagram.data, &self.stage, now);
        if (was_open || reopens || is_new) && !flow.session.is_open() {
            self.follow_ending(ends, now);
        }
        Some(finding)
    }

    /// Ends the sessions that are still open, so that `on_close` runs for them too.
    pub fn finish(self) {
        for (_, mut flow) in self.flows {
            flow.session.heed_dismissal(self.clock.now());
            flow.session.close(Reason::Shutdown, self.clock.now());
        }
    }

    fn serves(&self, end: SocketAddr) -> bool {
        self.server_ports.contains(&end.port())
    }

    /// Opens a session whichever side is heard first, since a capture may begin in mid-game.
    fn add(&mut self, ends: Ends, first: &Captured, now: Moment) {
        if self.flows.len() == FLOWS
            && let Some((ends, mut stalest)) = self.flows.remove_lru()
        {
            self.alarms.remove(&(stalest.alarm, ends));
            stalest.session.close(Reason::Evicted, now);
        }
        let (client, server) = match self.first_sender(first) {
            Direction::FromClient => (first.source, first.destination),
            Direction::FromServer => (first.destination, first.source),
        };
        let (session, onlooker) =
            (self.stage.admit(client, server, now), self.stage.conversation());
        let addresses = Rc::new([client, server].map(|it| it.to_string()));
        let mut flow =
            Flow { client, server, addresses, session, onlooker, heard: now, alarm: now };
        flow.set_alarm(ends, &mut self.alarms);
        self.flows.insert(ends, flow);
    }

    fn first_sender(&self, first: &Captured) -> Direction {
        let is_server = match (self.serves(first.source), self.serves(first.destination)) {
            (source, destination) if source != destination => source,
            _ if first.is_cut() => false,
            _ => {
                let data = Bytes::copy_from_slice(first.data);
                let fits = |from| self.stage.selection.recognises(from, &data);
                fits(Direction::FromServer) && !fits(Direction::FromClient)
            }
        };
        if is_server { Direction::FromServer } else { Direction::FromClient }
    }

    /// Runs the ticks and time-outs up to `now`, each at its own moment.
    fn ring_alarms(&mut self, now: Moment) {
        while let Some(&(at, ends)) = self.alarms.first().filter(|(at, _)| *at <= now) {
            self.alarms.pop_first();
            let flow = self.flows.peek_mut(&ends).expect("an alarm goes with its flow");
            if flow.heard + SILENCE <= at {
                flow.session.close(Reason::Idle, at);
                self.flows.remove(&ends);
                continue;
            }
            let is_due = flow.session.due().is_some_and(|due| due <= at);
            if is_due {
                flow.session.wake(at);
                flow.session.sent = Default::default();
            }
            flow.set_alarm(ends, &mut self.alarms);
            if is_due && !flow.session.is_open() {
                self.follow_ending(ends, at);
            }
        }
    }

    /// A session that ended by banning its address takes that address's other sessions with it.
    fn follow_ending(&mut self, ends: Ends, now: Moment) {
        let Some(Flow { session, .. }) = self.flows.peek(&ends) else { return };
        let was_banned_before = session.refused == Some(Reason::Banned);
        if !was_banned_before && self.stage.store().is_banned(session.info.client.ip(), now) {
            self.flows.iter_mut().for_each(|(_, flow)| flow.session.heed_dismissal(now));
        }
    }
}

impl Flow {
    fn relay(&mut self, from: Direction, data: &[u8], stage: &Stage, now: Moment) -> Finding {
        let Relayed { verdict, reading, .. } = match self.session.refused.clone() {
            Some(reason) => Relayed::dropped(reason),
            // What cannot happen live is a server speaking before a script has chosen one.
            None => (self.session.relay(from, data, None, now))
                .unwrap_or_else(|_| Relayed::dropped(Reason::Unsolicited)),
        };
        self.session.sent = Default::default();
        let was_read = verdict == Verdict::Pass && stage.route.programs.decoding.is_some();
        let decoded = match reading.decoded {
            None if !was_read => self.look_on(from, data),
            read => read.map(|(_, decoded)| decoded),
        };
        self.finding(from, decoded, verdict)
    }

    fn look_on(&mut self, from: Direction, data: &[u8]) -> Option<Box<Decoded>> {
        self.onlooker.decode(from, &Bytes::copy_from_slice(data)).map(|(_, decoded)| decoded)
    }

    fn finding(
        &self,
        from: Direction,
        mut decoded: Option<Box<Decoded>>,
        verdict: Verdict,
    ) -> Finding {
        let error = decoded.as_mut().and_then(|decoded| decoded.error.take());
        Finding { from, addresses: self.addresses.clone(), decoded, error, verdict }
    }

    fn set_alarm(&mut self, ends: Ends, alarms: &mut BTreeSet<(Moment, Ends)>) {
        alarms.remove(&(self.alarm, ends));
        let forgotten = self.heard + SILENCE;
        self.alarm = self.session.due().map_or(forgotten, |due| due.min(forgotten));
        alarms.insert((self.alarm, ends));
    }

    /// No decoder or script sees it: either would take the part for the whole.
    fn cut(&self, from: Direction, datagram: &Captured) -> Finding {
        let error = Malformed::new("packet", datagram.data.len(), "cut by the snapshot length");
        let addresses = self.addresses.clone();
        Finding { from, addresses, decoded: None, error: Some(error), verdict: Verdict::Pass }
    }
}
