//! One session's judgement of its packets: addressing, limits, decoding, scripts, and then the
//! destination policy. It has no sockets and no clock: it is handed a packet and the time.

mod addressing;
mod admission;
mod bans;
mod continuation;
mod delays;
mod destinations;
mod effects;
mod exchange;
mod impairment;
mod observer;
mod rates;
mod reading;
mod rules;
mod shared_state;
mod window;

use std::collections::VecDeque;
use std::mem::{replace, take};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

pub use addressing::{Target, TargetRequest, add_prefix, read_path, strip_prefix};
pub use admission::Refusal;
use delays::Delays;
pub use delays::Passage;
use destinations::Destinations;
pub use exchange::Exchange;
use observer::Observer;
pub use observer::{Decoding, FLOWS};
use rates::Rates;
pub use rules::{Rules, Shape};
pub use shared_state::SharedState;
pub use window::Order;

use crate::decode::Reading;
use crate::framing;
use crate::model::{Direction, Moment, Packet, Reason, SessionInfo, Stage, Transport, Verdict};
use crate::policy::{Admitted, Permit};
use crate::script::{Effects, ScriptSession, Scripts};
use crate::sys::prefetch;

/// How often [`Pipeline::tick`] is to be called, live or offline.
pub const TICK: Duration = Duration::from_secs(1);

/// What of a route each worker has its own copy of.
#[derive(Clone, Default)]
pub struct Programs {
    pub scripts: Option<Rc<Scripts>>,
    pub decoding: Option<Rc<Decoding>>,
}

pub struct Judgement {
    pub verdict: Verdict,
    /// How long a script wants a packet that has passed to wait.
    pub delay: Option<Duration>,
    pub reading: Reading,
}

pub struct Pipeline {
    rules: Arc<Rules>,
    info: Rc<SessionInfo>,
    permit: Permit,
    scripts: Option<ScriptSession>,
    observer: Option<Box<Observer>>,
    target: Target,
    shape: Shape,
    /// The session's one server, once its address is known. A `prefix` session has none.
    server: Option<Admitted>,
    /// Kept only where the operator has not fixed the UDP server.
    destinations: Option<Box<Destinations>>,
    /// By direction: what scripts have sent, and what passed before there was an address for it.
    held: [VecDeque<(Packet, Stage)>; 2],
    delays: Option<Box<Delays>>,
    /// Why a script wants the session captured.
    trigger: Option<Reason>,
    rates: Rates,
    seen: [bool; 2],
    /// A packet of the client's has passed that was not a query.
    has_played: bool,
    tags: Vec<(String, String)>,
    /// The single-use ticket that the client came with.
    ticket: Option<Box<str>>,
}

impl Pipeline {
    pub fn info(&self) -> &SessionInfo {
        &self.info
    }

    pub fn permit(&self) -> &Permit {
        &self.permit
    }

    pub fn prefetch(&self) {
        prefetch(&*self.info);
        self.permit.prefetch();
        self.destinations.as_deref().inspect(|it| prefetch(*it));
    }

    /// Takes a UDP client to be at the address that it claims.
    pub fn verify(&mut self) {
        self.permit.verify();
    }

    pub fn has_single_use_ticket(&self) -> bool {
        self.ticket.is_some()
    }

    /// Whether the client has sent its server more than queries, and is no longer provisional.
    pub fn is_player(&self) -> bool {
        self.has_played && !self.permit.is_provisional()
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    pub fn tags(&self) -> &[(String, String)] {
        &self.tags
    }

    pub fn server(&self) -> Option<SocketAddr> {
        self.server.map(|server| server.address)
    }

    /// Its one server or, of many, the one that a packet last went to or came from.
    pub fn latest_server(&self) -> Option<SocketAddr> {
        self.server().or_else(|| self.destinations.as_ref()?.latest())
    }

    pub fn has_sent_to(&self, server: SocketAddr) -> bool {
        self.destinations.as_ref().is_some_and(|known| known.contains(server))
    }

    /// Whether the session has one server, whose address the caller has yet to find.
    pub fn needs_aim(&self) -> bool {
        self.server.is_none() && matches!(self.target, Target::Fixed(_) | Target::Named { .. })
    }

    pub fn aim(&mut self, server: Admitted) {
        self.server = Some(server);
    }

    /// Aims at another address of the operator's choice, which may have been sent to already.
    pub fn move_to(&mut self, server: Admitted, now: Moment) {
        self.aim(server);
        if let Some(destinations) = &mut self.destinations {
            let _ = destinations.send_to(server.address, None, 0, now, || Ok(None));
        }
    }

    /// Judges a packet as it came off one link, and readies it for the other. What the scripts
    /// sent meanwhile goes first: see [`next_held`](Self::next_held).
    pub fn process(&mut self, from: Direction, packet: &mut Packet, now: Moment) -> Judgement {
        let (mut reading, mut delay) = (Reading::default(), None);
        let verdict = self.judge(from, packet, &mut reading, &mut delay, now);
        if !self.has_played && from == Direction::FromClient && verdict == Verdict::Pass {
            self.has_played = !reading.decoded.as_ref().is_some_and(|(_, it)| it.is_query());
        }
        Judgement { delay: delay.filter(|_| verdict == Verdict::Pass), verdict, reading }
    }

    fn judge(
        &mut self,
        from: Direction,
        packet: &mut Packet,
        reading: &mut Reading,
        delay: &mut Option<Duration>,
        now: Moment,
    ) -> Verdict {
        let first = !replace(&mut self.seen[from as usize], true);
        // Only a UDP server would echo it, and a stream may start with any bytes.
        let may_be_port_message = first
            && self.info.transport.is_web()
            && (from == Direction::FromClient || self.shape.lossy);
        if may_be_port_message && addressing::is_port_message(&packet.data) {
            return Verdict::Drop(Reason::PortMessage);
        }
        let verdict = match self.screen(from, packet, now) {
            Ok(()) => match self.read(from, packet, reading, now) {
                Verdict::Pass => self.run_scripts(from, packet, reading, delay, now),
                refusal => refusal,
            },
            Err(reason) => Verdict::Drop(reason),
        };
        let verdict = match verdict {
            Verdict::Pass => self.release(from, packet, now).err().map_or(verdict, Verdict::Drop),
            refusal => refusal,
        };
        if let (Verdict::Drop(_) | Verdict::Answer(_), Some(observer), Some(_)) =
            (&verdict, &mut self.observer, &reading.decoded)
        {
            observer.retract(from);
        }
        match verdict {
            Verdict::Pass if from == Direction::FromClient && self.permit.is_provisional() => {
                self.review_probation(now);
                Verdict::Pass
            }
            // Nothing marks where the hole would end, so the peer could make no sense of the rest.
            Verdict::Drop(reason) if self.shape.unframed => Verdict::Close(reason),
            // Two reliable peers count on every message, and neither would know that one is missing.
            Verdict::Drop(reason @ (Reason::Oversized | Reason::Unframeable))
                if !self.shape.lossy =>
            {
                Verdict::Close(reason)
            }
            verdict => verdict,
        }
    }

    /// Keeps a client's packet that passed while the session [needs aim](Self::needs_aim).
    pub fn hold(&mut self, packet: Packet) {
        self.held[Direction::FromClient as usize].push_back((packet, Stage::Queue));
    }

    pub fn take_trigger(&mut self) -> Option<Reason> {
        self.trigger.take()
    }

    pub fn is_holding(&self) -> bool {
        self.held.iter().any(|packets| !packets.is_empty())
    }

    /// The next held packet that can be decided on, where it is from, and whether it may go.
    pub fn next_held(
        &mut self,
        from: Direction,
        now: Moment,
    ) -> Option<(Packet, Stage, Result<(), Reason>)> {
        if from == Direction::FromClient && self.needs_aim() {
            return None;
        }
        let (mut packet, stage) = self.held[from as usize].pop_front()?;
        packet.server = self.server().or(packet.server);
        let released = self.release(from, &mut packet, now);
        Some((packet, stage, released))
    }

    /// Runs `on_tick`. An error is why the session has to close.
    pub fn tick(&mut self, now: Moment) -> Result<(), Reason> {
        let Some(scripts) = &mut self.scripts else { return Ok(()) };
        let mut effects = Effects::default();
        let outcome = scripts.on_tick(now, &mut effects);
        let applied = self.apply(effects, None, now);
        outcome.and(applied)
    }

    /// Runs `on_close`, and gives the packets that were still held for the server.
    pub fn close(&mut self, reason: &Reason, now: Moment) -> VecDeque<(Packet, Stage)> {
        self.hold_kick(reason, now);
        if let Some(mut scripts) = self.scripts.take() {
            self.trigger = self.trigger.take().or(scripts.on_close(reason, now));
        }
        take(&mut self.held[Direction::FromClient as usize])
    }

    /// What comes before the scripts: whose packet this is, and whether the limits let it in.
    fn screen(&mut self, from: Direction, packet: &mut Packet, now: Moment) -> Result<(), Reason> {
        if !matches!(self.target, Target::Many) {
            packet.server = self.server();
        } else if from == Direction::FromClient && self.shape.prefix > 0 {
            addressing::strip_prefix(packet)?;
        }
        if from == Direction::FromServer
            && let Some(destinations) = &mut self.destinations
        {
            let server =
                destinations.heard_from(packet.server, &self.rules.addresses.reply_from)?;
            // A `prefix` client is told the true sender. A page has a socket only for the server.
            if self.shape.prefix == 0 {
                packet.server = Some(server);
            }
        }
        self.info.links.borrow_mut()[from as usize].note_packet(now);
        let allowed = self.check_size(from, packet).and_then(|()| match from {
            Direction::FromClient => self.charge_request(packet.data.len(), now),
            Direction::FromServer => Ok(()),
        });
        let flow = self.flow_of(packet);
        allowed.inspect_err(|_| self.observer.iter_mut().for_each(|it| it.note_unread(from, flow)))
    }

    fn run_scripts(
        &mut self,
        from: Direction,
        packet: &mut Packet,
        reading: &mut Reading,
        delay: &mut Option<Duration>,
        now: Moment,
    ) -> Verdict {
        let Some(scripts) = &mut self.scripts else { return Verdict::Pass };
        let mut effects = None;
        let verdict = scripts.on_packet(from, packet, reading, now, &mut effects);
        let Some(effects) = effects else { return verdict };
        *delay = effects.delay;
        match (verdict, self.apply(effects, packet.server, now)) {
            (Verdict::Pass | Verdict::Drop(_) | Verdict::Answer(_), Err(reason)) => {
                Verdict::Close(reason)
            }
            (verdict, _) => verdict,
        }
    }

    /// What comes after the scripts, and holds whatever they did or sent.
    fn release(&mut self, from: Direction, packet: &mut Packet, now: Moment) -> Result<(), Reason> {
        self.check_size(from, packet)?;
        let receiver = [self.target.transport(), self.info.transport][from as usize];
        if receiver == Transport::Tcp && !self.shape.lossy {
            framing::check(self.shape.framing, &packet.data)?;
        }
        let size = packet.data.len();
        match (from, &self.target, packet.server) {
            (_, Target::Many, None) | (Direction::FromClient, Target::Undecided(_), _) => {
                Err(Reason::NoDestination)
            }
            (Direction::FromServer, ..) => {
                self.charge_reply(packet, now)?;
                if self.shape.prefix > 0 {
                    addressing::add_prefix(packet);
                }
                Ok(())
            }
            (Direction::FromClient, target, server) => {
                let (Some(destinations), Some(to)) = (&mut self.destinations, server) else {
                    return Ok(());
                };
                let name = packet.server_name.as_ref();
                let judge =
                    || self.server.map_or_else(|| self.rules.judge_as(target, name, to), Ok);
                destinations.send_to(to, name, size, now, || {
                    self.rules.approach(judge()?, self.info.client.ip(), size, now)
                })
            }
        }
    }

    fn check_size(&self, from: Direction, packet: &Packet) -> Result<(), Reason> {
        if packet.data.len() > self.shape.packet_size[from as usize] {
            return Err(Reason::Oversized);
        }
        Ok(())
    }

    /// Sets what follows from the target's transport.
    fn settle_on(&mut self, target: Target) {
        let framing = (self.info.transport == Transport::Tcp).then_some(self.shape.framing);
        let shape = self.rules.shape(self.info.transport, target.transport(), framing);
        self.shape = Shape { prefix: self.shape.prefix, ..shape };
        let names_udp = matches!(target, Target::Many | Target::Named { .. })
            && target.transport() == Transport::Udp;
        self.destinations =
            names_udp.then(|| Box::new(Destinations::new(self.rules.limits.destinations)));
        if let Some(scripts) = &mut self.scripts {
            scripts.let_choose_server(matches!(target, Target::Undecided(_)));
        }
        self.target = target;
    }
}
