//! One session's judgement of its packets: addressing, then limits, then scripts, then the
//! destination policy. It has no sockets and no clock: it is handed a packet and the time.

mod addressing;
mod destinations;
mod rules;

use std::mem::replace;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

pub use addressing::Target;
use destinations::Destinations;
pub use rules::{Commons, Rules, Shape};

use crate::config::{Listener, Upstream};
use crate::model::{Bucket, Direction, Moment, Packet, Reason, SessionInfo, Transport, Verdict};
use crate::policy::{self, Admitted, Seat};
use crate::script::{Effects, ScriptSession, Scripts};

/// A UDP client that has sent for this long is taken to be at the address that it claims.
const PROBATION: Duration = Duration::from_secs(3);

pub struct Pipeline {
    rules: Arc<Rules>,
    info: Rc<SessionInfo>,
    seat: Seat,
    scripts: Option<ScriptSession>,
    target: Target,
    shape: Shape,
    /// The session's one server, once it is chosen. A `prefix` session has none.
    server: Option<Admitted>,
    /// Kept only where the client names UDP servers.
    destinations: Option<Box<Destinations>>,
    packets: Bucket,
    bytes: Bucket,
    first_passed: Option<Moment>,
    seen: [bool; 2],
}

impl Pipeline {
    /// Admits a client, or says why not. No server has been contacted either way.
    pub fn open(
        rules: Arc<Rules>,
        scripts: Option<&Rc<Scripts>>,
        listener: &Listener,
        info: Rc<SessionInfo>,
        now: Moment,
    ) -> Result<Self, Reason> {
        if let Some(request) = &info.request
            && !policy::admits_origin(
                rules.origins.as_deref(),
                listener.address.ip(),
                request.origin(),
            )
        {
            return Err(Reason::OriginDenied);
        }
        let per_ip = rules.limits.per_ip(rules.is_shared(info.client.ip()));
        let applicant = rules.gate.apply(&info, rules.limits.sessions, per_ip, now)?;

        let mut effects = Effects::default();
        let mut scripts = scripts.map(|scripts| scripts.attach(info.clone())).transpose()?;
        if let Some(scripts) = &mut scripts {
            scripts.on_connect(now, &mut effects)?;
        }

        let target = match &rules.upstream {
            Upstream::Fixed(servers) => Ok(Target::Fixed(servers[0].transport)),
            Upstream::Prefix => Ok(Target::Prefix),
            Upstream::Token(_) | Upstream::Ticket | Upstream::Script => Err(Reason::NoDestination),
            Upstream::Path => {
                let path =
                    info.request.as_ref().and_then(|it| it.path().strip_prefix(&listener.path));
                Target::from_path(path.unwrap_or_default(), &rules.allow)
            }
        };
        let admitted = target.and_then(|target| Ok((target, applicant.sit()?)));
        let (target, seat) = admitted.inspect_err(|reason| {
            scripts.iter_mut().for_each(|scripts| scripts.on_close(reason, now));
        })?;

        let names_udp = !matches!(target, Target::Fixed(_)) && target.transport() == Transport::Udp;
        let mut pipeline = Self {
            shape: rules.shape(info.transport, target.transport()),
            destinations: names_udp.then(|| Box::new(Destinations::new(rules.limits.destinations))),
            rules,
            info,
            seat,
            scripts,
            target,
            server: None,
            packets: Bucket::default(),
            bytes: Bucket::default(),
            first_passed: None,
            seen: [false; 2],
        };
        pipeline.apply(effects);
        Ok(pipeline)
    }

    pub fn info(&self) -> &SessionInfo {
        &self.info
    }

    pub fn seat(&self) -> &Seat {
        &self.seat
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    pub fn server(&self) -> Option<SocketAddr> {
        self.server.map(|server| server.address)
    }

    /// Notes the server that the relay has chosen.
    pub fn aim(&mut self, server: Admitted) {
        self.server = Some(server);
    }

    /// Judges a packet as it came off one link, and readies it for the other.
    pub fn process(&mut self, from: Direction, packet: &mut Packet, now: Moment) -> Verdict {
        let first = !replace(&mut self.seen[from as usize], true);
        if first
            && self.info.transport == Transport::Ws
            && addressing::is_port_message(&packet.data)
        {
            return Verdict::Drop(Reason::PortMessage);
        }
        let verdict = match self.screen(from, packet, now) {
            Ok(()) => self.run_scripts(from, packet, now),
            Err(reason) => Verdict::Drop(reason),
        };
        let verdict = match verdict {
            Verdict::Pass => self.release(from, packet, now).err().map_or(verdict, Verdict::Drop),
            refusal => refusal,
        };
        match verdict {
            // Nothing marks where the hole would end, so the peer could make no sense of the rest.
            Verdict::Drop(reason) if self.shape.unframed => Verdict::Close(reason),
            verdict => verdict,
        }
    }

    pub fn close(&mut self, reason: &Reason, now: Moment) {
        if let Some(mut scripts) = self.scripts.take() {
            scripts.on_close(reason, now);
        }
    }

    /// What comes before the scripts: whose packet this is, and whether the limits let it in.
    fn screen(&mut self, from: Direction, packet: &mut Packet, now: Moment) -> Result<(), Reason> {
        if self.target != Target::Prefix {
            packet.server = self.server();
        } else if from == Direction::FromClient {
            addressing::strip_prefix(packet)?;
        }
        if from == Direction::FromServer
            && let Some(destinations) = &mut self.destinations
        {
            destinations.heard_from(packet.server)?;
        }
        self.check_size(from, packet)?;
        if from == Direction::FromClient && self.target.transport() == Transport::Udp {
            let (limits, size) = (&self.rules.limits, packet.data.len() as u64);
            if limits.packets.is_some_and(|rate| !self.packets.take(1, rate, now)) {
                return Err(Reason::PacketRate);
            }
            if limits.bytes.is_some_and(|rate| !self.bytes.take_or_borrow(size, rate, now)) {
                return Err(Reason::ByteRate);
            }
            self.seat.charge_packet(now)?;
        }
        Ok(())
    }

    fn run_scripts(&mut self, from: Direction, packet: &mut Packet, now: Moment) -> Verdict {
        let Some(scripts) = &mut self.scripts else { return Verdict::Pass };
        let mut effects = Effects::default();
        let verdict = scripts.on_packet(from, packet, now, &mut effects);
        self.apply(effects);
        verdict
    }

    fn apply(&mut self, effects: Effects) {
        if effects.verified {
            self.seat.verify();
        }
    }

    /// What comes after the scripts, and holds whatever they did.
    fn release(&mut self, from: Direction, packet: &mut Packet, now: Moment) -> Result<(), Reason> {
        self.check_size(from, packet)?;
        if from == Direction::FromServer {
            self.seat.charge_reply(packet.data.len(), now)?;
            if self.target == Target::Prefix {
                addressing::add_prefix(packet);
            }
            return Ok(());
        }
        if let (Some(destinations), Some(to)) = (&mut self.destinations, packet.server) {
            let judge =
                || self.server.map_or_else(|| self.rules.judge(Transport::Udp, None, to), Ok);
            let size = packet.data.len();
            destinations.send_to(to, size, now, || self.rules.approach(judge()?, size, now))?;
        }
        if self.seat.is_provisional() && now - *self.first_passed.get_or_insert(now) >= PROBATION {
            self.seat.verify();
        }
        Ok(())
    }

    fn check_size(&self, from: Direction, packet: &Packet) -> Result<(), Reason> {
        if packet.data.len() > self.shape.packet_size[from as usize] {
            return Err(Reason::Oversized);
        }
        Ok(())
    }
}
