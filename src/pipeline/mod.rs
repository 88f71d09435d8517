//! Gives each of a session's packets a verdict. A packet meets the limits, the decoder, the scripts
//! and the destination policy, in that order. The pipeline holds no packets: its session does.

mod addressing;
mod admission;
mod bans;
mod continuation;
mod decoding;
mod destinations;
mod effects;
mod link_estimator;
mod rates;
mod room;
mod rules;
mod saved;
mod sequence_window;
mod session_decoder;
mod shared_state;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use addressing::Target;
pub use addressing::TargetRequest;
pub use addressing::read_path;
pub(crate) use admission::Refusal;
use destinations::Destinations;
pub(crate) use link_estimator::LinkEstimator;
use rates::Rates;
use room::RoomState;
pub(crate) use rules::{Rules, TransportPair};
pub(crate) use saved::SavedPipeline;
pub(crate) use sequence_window::SequenceOrder;
use session_decoder::SessionDecoder;
pub(crate) use session_decoder::{Decoding, MAX_DECODED_FLOWS};
pub use shared_state::SharedState;

use crate::decode::Reading;
use crate::framing;
use crate::lan::Membership;
use crate::model::{Direction, Impair, Moment, Packet, Reason, SessionInfo, Transport, Verdict};
use crate::policy::{Admitted, Permit};
use crate::registry::{Listing, Mailbox};
use crate::script::{PacketRequests, ScriptSession, Scripts};

/// A route's scripts and decoders. Each worker has its own copy.
#[derive(Clone, Default)]
pub struct Programs {
    pub scripts: Option<Rc<Scripts>>,
    pub decoding: Option<Rc<Decoding>>,
}

/// What the pipeline leaves for its session to do, mostly at a script's request.
pub enum Action {
    /// A script's own packet, as if from this side.
    Send(Direction, Packet),
    Capture(Reason),
    /// A script has chosen the server.
    Dial,
    /// [`Pipeline::impairment`] may have changed.
    Impair,
    /// A peer has said goodbye in the game's own protocol.
    Close(Reason),
}

pub struct Evaluation {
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
    decoder: Option<Box<SessionDecoder>>,
    target: Target,
    transports: TransportPair,
    /// The session's one server, once its address is known. A `prefix` session has none.
    server: Option<Admitted>,
    /// The UDP servers that the session has sent to. A route with a fixed upstream needs none.
    destinations: Option<Box<Destinations>>,
    /// Only for the session of a room's member.
    room: Option<Box<RoomState>>,
    actions: VecDeque<Action>,
    /// The session's own settings, which replace the route's and outlast a reload.
    impairment: Option<Arc<Impair>>,
    /// The client names a server in each packet, and is told the sender of each reply.
    is_prefixed: bool,
    rates: Rates,
    /// Until then a server that cannot be reached is tried again.
    waits_until: Moment,
    is_waiting: bool,
    has_on_tick: bool,
    seen: [bool; 2],
    /// The client has had a packet pass that was not a query.
    has_played: bool,
    /// Where other sessions' scripts find this one, until it closes.
    listing: Option<Listing>,
    /// The single-use ticket that the client came with.
    ticket: Option<Box<str>>,
}

impl Pipeline {
    pub fn info(&self) -> &SessionInfo {
        &self.info
    }

    pub fn rules(&self) -> &Arc<Rules> {
        &self.rules
    }

    pub fn mailbox(&self) -> &Arc<Mailbox> {
        self.permit.mailbox()
    }

    pub fn membership(&self) -> Option<&Membership> {
        self.room.as_ref().map(|room| &room.membership)
    }

    pub fn is_provisional(&self) -> bool {
        self.permit.is_provisional()
    }

    pub fn is_prefixed(&self) -> bool {
        self.is_prefixed
    }

    pub fn is_tcp(&self, side: Direction) -> bool {
        [self.info.transport, self.target.transport()][side as usize] == Transport::Tcp
    }

    pub fn has_on_tick(&self) -> bool {
        self.has_on_tick
    }

    pub fn idle_timeout(&self) -> Option<Duration> {
        self.rules.limits.idle(self.info.transport)
    }

    /// Beyond this, a queue loses its oldest datagrams.
    pub fn datagram_queue_limit(&self) -> Option<usize> {
        self.rules.limits.queue.filter(|_| self.transports.lossy)
    }

    /// Beyond this, a stream's sender is not read.
    pub fn stream_queue_limit(&self) -> Option<usize> {
        self.rules.limits.queue.filter(|_| !self.transports.lossy)
    }

    pub fn impairment(&self) -> Option<&Arc<Impair>> {
        self.impairment.as_ref().or(self.rules.impair.as_ref())
    }

    /// With `None`, the route's settings apply again.
    pub fn set_impairment(&mut self, settings: Option<Arc<Impair>>) {
        self.impairment = settings;
        self.actions.push_back(Action::Impair);
    }

    /// How many actions wait, as they do until the session has started.
    pub fn pending_actions(&self) -> usize {
        self.actions.len()
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// Marks a UDP client's address as not forged.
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

    pub fn transports(&self) -> &TransportPair {
        &self.transports
    }

    pub fn server(&self) -> Option<SocketAddr> {
        self.server.map(|server| server.address)
    }

    pub fn admitted_server(&self) -> Option<Admitted> {
        self.server
    }

    /// The session's server. If it has many, this is the one that a packet last went to or came from.
    pub fn latest_server(&self) -> Option<SocketAddr> {
        self.server().or_else(|| self.destinations.as_ref()?.latest())
    }

    pub fn has_sent_to(&self, server: SocketAddr) -> bool {
        self.destinations.as_ref().is_some_and(|known| known.contains(server))
    }

    /// Whether the session has one server, whose address the caller has yet to find.
    pub fn needs_address(&self) -> bool {
        use Target::{Fixed, Member, Named};
        self.server.is_none() && matches!(self.target, Fixed(_) | Named { .. } | Member(_))
    }

    /// Whether the client's packets are kept until a script has chosen their server. A stream
    /// cannot do without them, while a datagram's sender tries again.
    pub fn awaits_choice(&self) -> bool {
        matches!(self.target, Target::Undecided(_))
            && (self.info.transport == Transport::Tcp || !self.transports.lossy)
    }

    pub fn waits_until(&self) -> Moment {
        self.waits_until
    }

    /// Whether the session has started without its server, which is still being tried.
    pub fn is_waiting(&self) -> bool {
        self.is_waiting
    }

    pub fn set_waiting(&mut self, is_waiting: bool) {
        self.is_waiting = is_waiting;
    }

    /// If the session had another server, it is moving to one of the operator's choice.
    pub fn set_server(&mut self, server: Admitted) {
        if let (Some(destinations), Some(_), true) =
            (&mut self.destinations, self.server, server.exact)
        {
            destinations.add_exact(server.address);
        }
        self.server = Some(server);
    }

    /// An Emscripten UDP socket opens each WebSocket with its own port number, which is known only
    /// by coming first. Only a UDP server would echo it, and a stream may start with any bytes.
    pub fn is_port_message(&self, from: Direction, packet: &Packet) -> bool {
        let had_prefix =
            self.is_prefixed && from == Direction::FromClient && packet.server.is_some();
        !self.seen[from as usize]
            && !had_prefix
            && self.info.room.get().is_none()
            && self.info.transport.is_web()
            && (from == Direction::FromClient || self.transports.lossy)
            && matches!(packet.data[..], [0xff, 0xff, 0xff, 0xff, b'p', b'o', b'r', b't', _, _])
    }

    /// Gives a packet its verdict, and leaves it as the other side is to get it.
    pub fn process(&mut self, from: Direction, packet: &mut Packet, now: Moment) -> Evaluation {
        let (mut reading, mut asked) = (Reading::default(), PacketRequests::default());
        let mut verdict = self.evaluate(from, packet, &mut reading, &mut asked, now);
        if let Some(reason) = asked.refusal.filter(|_| verdict == Verdict::Pass) {
            // The receiver gets the rewritten bytes as a script's packet, so a stream has no gap.
            self.actions.push_back(Action::Send(from, packet.clone()));
            self.decoder.iter_mut().for_each(|decoder| decoder.retract(from));
            verdict = Verdict::Drop(reason);
        }
        if !self.has_played && from == Direction::FromClient && verdict == Verdict::Pass {
            self.has_played = !reading.decoded.as_ref().is_some_and(|(_, it)| it.is_query());
        }
        // One server's goodbye does not end a session that has several.
        if verdict == Verdict::Pass
            && reading.decoded.as_ref().is_some_and(|(_, it)| it.signals.disconnect)
            && !self.target.is_many()
        {
            self.actions.push_back(Action::Close(match from {
                Direction::FromClient => Reason::ClientClosed,
                Direction::FromServer => Reason::ServerClosed,
            }));
        }
        Evaluation { delay: asked.delay.filter(|_| verdict == Verdict::Pass), verdict, reading }
    }

    fn evaluate(
        &mut self,
        from: Direction,
        packet: &mut Packet,
        reading: &mut Reading,
        asked: &mut PacketRequests,
        now: Moment,
    ) -> Verdict {
        let is_port_message = self.is_port_message(from, packet);
        self.seen[from as usize] = true;
        if is_port_message {
            return Verdict::Drop(Reason::PortMessage);
        }
        let verdict = match self.check_limits(from, packet, now) {
            Ok(()) => match self.decode(from, packet, reading, now) {
                Verdict::Pass => self.run_scripts(from, packet, reading, asked, now),
                refusal => refusal,
            },
            Err(reason) => Verdict::Drop(reason),
        };
        let verdict = match verdict {
            // A rewritten packet is authorized as it is sent.
            Verdict::Pass if asked.refusal.is_some() => verdict,
            Verdict::Pass => self.authorize(from, packet, now).err().map_or(verdict, Verdict::Drop),
            refusal => refusal,
        };
        if let (Verdict::Drop(_) | Verdict::Answer(_), Some(decoder), Some(_)) =
            (&verdict, &mut self.decoder, &reading.decoded)
        {
            decoder.retract(from);
        }
        match verdict {
            Verdict::Pass if from == Direction::FromClient && self.permit.is_provisional() => {
                self.establish_if_due(now);
                Verdict::Pass
            }
            // A raw stream has no framing, so the receiver could not parse what follows a gap.
            Verdict::Drop(reason) if self.transports.unframed => Verdict::Close(reason),
            // Two reliable peers count on every message, and neither would know that one is missing.
            Verdict::Drop(reason @ (Reason::Oversized | Reason::Unframeable))
                if !self.transports.lossy =>
            {
                Verdict::Close(reason)
            }
            verdict => verdict,
        }
    }

    /// Runs `on_tick`. An error is why the session has to close.
    pub fn tick(&mut self, now: Moment) -> Result<(), Reason> {
        self.run_hook(now, |scripts, effects| scripts.on_tick(now, effects))
    }

    /// Runs `on_kick`, whose packets the session has yet to send.
    pub fn kick(&mut self, reason: &Reason, now: Moment) {
        let _ = self.run_hook(now, |scripts, effects| {
            scripts.on_kick(reason, now, effects);
            Ok(())
        });
    }

    /// Runs `on_close`, and gives the reason if that has triggered a capture.
    pub fn close(&mut self, reason: &Reason, now: Moment) -> Option<Reason> {
        self.rules.lock_out_if_kicked(&self.info, self.has_played, reason, now);
        (self.listing, self.room) = (None, None);
        self.scripts.take()?.on_close(reason, now)
    }

    /// Finds the packet's server, and applies the limits on size and rate.
    fn check_limits(
        &mut self,
        from: Direction,
        packet: &mut Packet,
        now: Moment,
    ) -> Result<(), Reason> {
        if !self.target.is_many() {
            packet.server = self.server();
        } else if from == Direction::FromClient && packet.server.is_none() {
            return Err(Reason::ShortPrefix);
        }
        if from == Direction::FromServer
            && let Some(destinations) = &mut self.destinations
        {
            let server =
                destinations.heard_from(packet.server, &self.rules.addresses.reply_from)?;
            // A `prefix` client is told the true sender. A page has a socket only for the server.
            if !self.is_prefixed {
                packet.server = Some(server);
            }
        }
        self.room.iter_mut().for_each(|room| room.note_packet(packet));
        self.info.links.borrow_mut()[from as usize].note_packet(now);
        let allowed = self.check_size(from, packet).and_then(|()| match from {
            Direction::FromClient => self.charge_request(packet.data.len(), packet.server, now),
            Direction::FromServer => Ok(()),
        });
        let flow = self.flow_of(packet);
        allowed.inspect_err(|_| self.decoder.iter_mut().for_each(|it| it.note_unread(from, flow)))
    }

    /// Only what goes to a UDP server has a rate limit.
    fn charge_request(
        &mut self,
        size: usize,
        to: Option<SocketAddr>,
        now: Moment,
    ) -> Result<(), Reason> {
        let (limits, mut factor) = (&self.rules.limits, self.rates.note_request(size));
        if self.target.transport() != Transport::Udp {
            return Ok(());
        }
        if let Some(room) = &mut self.room {
            if let Some((to, limit)) = to.zip(limits.packets) {
                room.charge_toward(to.ip(), limit.rate(factor), now)?;
            }
            factor = factor.max(room.rate_factor());
        }
        self.rates.charge_request(size, limits, factor, now)?;
        self.permit.charge_packet(factor, now)
    }

    fn run_scripts(
        &mut self,
        from: Direction,
        packet: &mut Packet,
        reading: &mut Reading,
        asked: &mut PacketRequests,
        now: Moment,
    ) -> Verdict {
        let Some(scripts) = &mut self.scripts else { return Verdict::Pass };
        let mut effects = None;
        let verdict = scripts.on_packet(from, packet, reading, now, &mut effects);
        let Some(effects) = effects else { return verdict };
        *asked = effects.packet.clone();
        match (verdict, self.apply(effects, packet.server, now)) {
            (Verdict::Pass | Verdict::Drop(_) | Verdict::Answer(_), Err(reason)) => {
                Verdict::Close(reason)
            }
            (verdict, _) => verdict,
        }
    }

    /// The checks that come after the scripts, and hold for whatever they changed or sent.
    pub fn authorize(
        &mut self,
        from: Direction,
        packet: &Packet,
        now: Moment,
    ) -> Result<(), Reason> {
        self.check_size(from, packet)?;
        if self.is_tcp(from.reverse()) && !self.transports.lossy {
            framing::check(self.transports.framing, &packet.data)?;
        }
        let size = packet.data.len();
        match (from, &self.target, packet.server) {
            (Direction::FromClient, ..) if self.awaits_choice() => Ok(()),
            (_, Target::Many | Target::Room, None)
            | (Direction::FromClient, Target::Undecided(_), _) => Err(Reason::NoDestination),
            (Direction::FromServer, ..) if self.transports.lossy => {
                self.rates.charge_reply(packet, &mut self.permit, now)
            }
            (Direction::FromServer, ..) => Ok(()),
            (Direction::FromClient, Target::Room, Some(to)) => {
                self.authorize_in_room(to, size, now)
            }
            (Direction::FromClient, target, server) => {
                let (Some(destinations), Some(to)) = (&mut self.destinations, server) else {
                    return Ok(());
                };
                let name = packet.server_name.as_ref();
                let evaluate = || {
                    self.server.map_or_else(|| self.rules.check_named_address(target, name, to), Ok)
                };
                destinations.send_to(to, name, size, now, || {
                    self.rules.charge_first_contact(evaluate()?, self.info.client.ip(), size, now)
                })
            }
        }
    }

    fn authorize_in_room(
        &mut self,
        to: SocketAddr,
        size: usize,
        now: Moment,
    ) -> Result<(), Reason> {
        let (room, (lan, _)) =
            self.room.as_ref().zip(self.rules.lan()).ok_or(Reason::RoomMissing)?;
        let Some(receivers) = room.authorize(lan, to, now)? else { return Ok(()) };
        // A broadcast is charged for each receiver, and the packet itself has paid for the first.
        (1..receivers).try_for_each(|_| self.charge_request(size, None, now))?;
        self.membership().inspect(|membership| membership.count_broadcast());
        Ok(())
    }

    /// Ends the provisional stage. The session stays unverified, because a forged source can also
    /// keep sending.
    fn establish_if_due(&mut self, now: Moment) {
        let awaits_handshake = || self.decoder.as_ref().is_some_and(|it| it.awaits_handshake());
        if self.rates.note_passed(now) && !awaits_handshake() {
            self.permit.establish();
        }
    }

    fn check_size(&self, from: Direction, packet: &Packet) -> Result<(), Reason> {
        if packet.data.len() > self.transports.packet_size[from as usize] {
            return Err(Reason::Oversized);
        }
        Ok(())
    }

    /// Sets the target, and the framing and limits that depend on its transport.
    fn set_target(&mut self, target: Target) {
        let framing = (self.info.transport == Transport::Tcp).then_some(self.transports.framing);
        self.transports = self.rules.transports(self.info.transport, target.transport(), framing);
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
