//! One client. It drives a [`Session`] as the relay does, with links that take everything at once
//! and servers that always accept.

use std::mem::take;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;

use super::Route;
use crate::config::Upstream;
use crate::decode::Reading;
use crate::lan::{MemberReceiver, Recipient};
use crate::model::{
    Direction, Moment, Packet, PacketEvent, Reason, SessionInfo, Stage, Tags, Transport, Verdict,
};
use crate::net::{Destination, Host, Listener, Server};
use crate::pipeline::{Evaluation, Pipeline, Programs, Target, TargetRequest};
use crate::plan::Port;
use crate::policy::{Admitted, UnconfirmedHost};
use crate::registry::{Command, Message};
use crate::session::{CLIENT, Event, LinkEvent, Observer, SERVER, Session, Written};

/// What every name resolves to, unless the caller knows better.
const NAMED_SERVER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 100);

pub struct OfflineSession {
    pub info: Rc<SessionInfo>,
    pub refused: Option<Reason>,
    pub closed: Option<Reason>,
    pub server: Option<Destination>,
    pub tags: Tags,
    /// What scripts have sent, by the direction that it went in.
    pub sent: [Vec<Bytes>; 2],
    /// The memory that `sent` has grown by since the caller last paid for it.
    pub unpaid: usize,
    /// In a room, the member's port that the next packet leaves from or comes to.
    pub room_port: u16,
    open: Option<Box<Open>>,
}

struct Open {
    session: Session<Transcript>,
    listener: Listener,
    /// Where the server is known to be. It stands in for a fixed upstream and for any name.
    found_at: Option<SocketAddr>,
    _unconfirmed_host: Option<Arc<UnconfirmedHost>>,
    receiver: Option<MemberReceiver>,
}

/// What has happened since the caller's last input.
#[derive(Default)]
struct Transcript {
    relayed: Option<Relayed>,
    /// The last packet passed before its server had an address.
    is_unaddressed: bool,
    sent: Vec<(Direction, Bytes)>,
}

/// What became of a packet.
pub struct Relayed {
    pub verdict: Verdict,
    /// The payload that the other side would get.
    pub data: Option<Bytes>,
    /// How much later, if a script has asked for that.
    pub delay: Option<Duration>,
    pub reading: Reading,
}

impl OfflineSession {
    /// There is no `listener` for a path that the route does not serve.
    pub fn open(
        route: &Route,
        listener: Option<&Listener>,
        info: Rc<SessionInfo>,
        wanted: TargetRequest,
        found_at: Option<SocketAddr>,
        now: Moment,
    ) -> Self {
        let (refused, closed, server, tags, sent, unpaid, room_port, open) = Default::default();
        let mut session =
            Self { info, refused, closed, server, tags, sent, unpaid, room_port, open };
        session.refused = session.admit(route, listener, wanted, found_at, now).err();
        session
    }

    fn admit(
        &mut self,
        route: &Route,
        listener: Option<&Listener>,
        wanted: TargetRequest,
        found_at: Option<SocketAddr>,
        now: Moment,
    ) -> Result<(), Reason> {
        let (listener, rules) = (listener.ok_or(Reason::NoRoute)?.clone(), route.rules.clone());
        let info = self.info.clone();
        let pipeline = Pipeline::open(rules, &route.programs, &listener, info, wanted, &|| now)
            .now_or_never()
            .expect("there is no fleet to wait for, and HTTP requests are answered at once");
        let pipeline = pipeline.map_err(|refusal| refusal.reason)?;
        // A capture has no use for what its members receive.
        let membership = pipeline.membership().filter(|it| it.room.key.is_some());
        let receiver =
            membership.map(|it| MemberReceiver::attach(it.room.clone(), it.member.clone(), 0));
        let mut session = Session::new(pipeline, Transcript::default(), now);
        session.assume_ideal_links();
        self.open =
            Some(Box::new(Open { session, listener, found_at, _unconfirmed_host: None, receiver }));
        self.act(now, |_| {});
        self.closed.take().map_or(Ok(()), Err)?;
        self.act(now, |open| open.session.handle_link(CLIENT, LinkEvent::Connected, now));
        Ok(())
    }

    /// `server` is for a `prefix` route. An error says why no such packet could have come.
    pub fn relay(
        &mut self,
        from: Direction,
        data: &[u8],
        server: Option<SocketAddrV4>,
        now: Moment,
    ) -> Result<Relayed, String> {
        if let Some(reason) = &self.refused {
            return Err(format!("the client was refused: {reason}"));
        }
        let target = self.open.as_ref().map(|it| it.session.pipeline().target());
        let advice = match (target, server) {
            (Some(Target::Many), None) => {
                "on a `prefix` route, name the server after the bytes: \"192.0.2.100:7777\""
            }
            (Some(Target::Room), None) => {
                "in a room, name the other end after the bytes: \"255.255.255.255:7777\""
            }
            (Some(target), Some(_)) if !target.is_many() => {
                "only on a `prefix` or `lan` route does a packet name its server"
            }
            (Some(Target::Undecided(_)), _) if from == SERVER => {
                "no script has chosen a server to receive from"
            }
            _ => return Ok(self.receive(from, data, server.map(SocketAddr::V4), now)),
        };
        Err(advice.into())
    }

    /// For a packet that was captured on its way to `server` or from it.
    pub fn replay(
        &mut self,
        from: Direction,
        data: &[u8],
        server: Option<SocketAddr>,
        now: Moment,
    ) -> Relayed {
        if let Some(Open { session, found_at, .. }) = self.open.as_deref_mut() {
            *found_at = server.or(*found_at);
            match (session.pipeline().target(), server) {
                (Target::Fixed(_), Some(address)) if server != session.pipeline().server() => {
                    session.handle_link(SERVER, LinkEvent::Resolved(exactly(address)), now)
                }
                // Live, a server cannot speak before a script has chosen one.
                (Target::Undecided(_), _) if from == SERVER => {
                    return Relayed::dropped(Reason::Unsolicited);
                }
                _ => {}
            }
        }
        self.receive(from, data, server, now)
    }

    fn receive(
        &mut self,
        from: Direction,
        data: &[u8],
        server: Option<SocketAddr>,
        now: Moment,
    ) -> Relayed {
        let packet = Packet { server, room_port: self.room_port, ..Packet::copy_of(data) };
        let relayed = self.act(now, |open| open.session.handle_packet(from, packet, now));
        match (relayed, &self.closed) {
            (None, _) => Relayed::dropped(self.refused.clone().unwrap_or(Reason::SessionClosed)),
            // A peer's goodbye is forwarded before it ends the session.
            (Some(relayed), None | Some(Reason::ClientClosed | Reason::ServerClosed)) => relayed,
            (Some(relayed), Some(reason)) => {
                Relayed { verdict: Verdict::Close(reason.clone()), data: None, ..relayed }
            }
        }
    }

    /// The client has come back on another connection, which `info` tells of.
    pub fn resume(&mut self, info: SessionInfo, now: Moment) {
        self.act(now, |Open { session, listener, .. }| {
            match session.handle_resume(listener, info, now) {
                Ok(()) => session.handle_link(CLIENT, LinkEvent::Connected, now),
                Err(reason) => session.handle_command(Command::Close(reason), now),
            }
        });
    }

    /// Takes a UDP client to have been through a handshake that was not seen.
    pub fn verify(&mut self, now: Moment) {
        self.act(now, |open| open.session.handle_command(Command::Verify, now));
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// When [`wake`](Self::wake) may next have something to do.
    pub fn due(&self) -> Option<Moment> {
        Some(self.open.as_ref()?.session.poll_timeout()).filter(|&due| due != Moment::NEVER)
    }

    pub fn wake(&mut self, now: Moment) {
        self.read_mail(now);
        self.act(now, |open| open.session.handle_timeout(now));
    }

    pub fn reload(&mut self, route: &Route, now: Moment) {
        self.act(now, |Open { session, listener, .. }| {
            match Port::listener_like(&route.ports, 0, listener) {
                Some(new) => session.handle_reload(route.rules.clone(), &route.programs, new, now),
                None => session.handle_command(Command::Close(Reason::RouteChanged), now),
            }
        });
    }

    /// Follows a reload that has changed nothing, and has only loaded the scripts again.
    pub fn reload_programs(&mut self, programs: &Programs, now: Moment) {
        self.act(now, |Open { session, listener, .. }| {
            session.handle_reload(session.pipeline().rules().clone(), programs, listener, now)
        });
    }

    /// Does what other sessions and commands have asked of this one. False if there was nothing.
    pub fn read_mail(&mut self, now: Moment) -> bool {
        let Some(open) = &self.open else { return false };
        let mail = open.session.pipeline().mailbox().receive(Waker::noop());
        let has_mail = !mail.is_empty();
        for (message, _) in mail {
            if let Message::Command(command) = message {
                self.act(now, |open| open.session.handle_command(command, now));
            }
        }
        has_mail
    }

    pub fn close(&mut self, reason: Reason, now: Moment) {
        self.act(now, |open| open.session.handle_command(Command::Close(reason), now));
    }

    /// Receives what the room has for the member, while its session is open.
    pub fn receiver(&self) -> Option<&MemberReceiver> {
        self.open.as_ref()?.receiver.as_ref()
    }

    /// Ends the session as a crash would, with no hook.
    pub fn abandon(&mut self) {
        if self.open.take().is_some() {
            self.closed = Some(Reason::Shutdown);
        }
    }

    /// Gives the session an input, and does all that follows from it.
    fn act(&mut self, now: Moment, input: impl FnOnce(&mut Open)) -> Option<Relayed> {
        let open = self.open.as_deref_mut()?;
        input(open);
        while let Some(event) = open.session.poll_event() {
            if event == Event::Dial {
                self.server = open.dial(now);
            }
        }
        for side in Direction::BOTH {
            open.session.send(side, now, |queue| {
                while let Some(packet) = queue.pop_sent() {
                    open.receiver
                        .iter()
                        .filter(|_| side == SERVER)
                        .for_each(|it| switch(it, &packet));
                }
                Written::All
            });
        }
        let (transcript, pipeline) = open.session.observer_mut();
        let Transcript { relayed, sent, .. } = take(transcript);
        self.tags = pipeline.info().tags.borrow().clone();
        for (from, data) in sent {
            self.unpaid += size_of::<Bytes>() + data.len();
            self.sent[from as usize].push(data);
        }
        self.closed = open.session.close_reason().cloned();
        self.open.take_if(|_| self.closed.is_some());
        relayed
    }
}

impl Open {
    /// Gives the session's one server, if it has one and is allowed to reach it.
    fn dial(&mut self, now: Moment) -> Option<Destination> {
        let server = self.destination();
        match server.as_ref().map(|server| self.resolve(server, now)) {
            Some(Ok(address)) => {
                self.session.handle_link(SERVER, LinkEvent::Resolved(address), now)
            }
            Some(Err(reason)) => {
                self.session.handle_link(SERVER, LinkEvent::Unreachable(reason), now);
                return None;
            }
            None => {}
        }
        self.session.handle_link(SERVER, LinkEvent::Connected, now);
        server
    }

    /// Of a list of servers, the first.
    fn destination(&self) -> Option<Destination> {
        let pipeline = self.session.pipeline();
        match (pipeline.target(), &pipeline.rules().upstream) {
            (Target::Named { destination, .. }, _) => Some(destination.clone()),
            (_, Upstream::Fixed(list)) => {
                let unknown = Server::plain(list.transport, Host::Name("server".into()), 1);
                let server = list.servers.first().unwrap_or(&unknown);
                let port = server.ports.clone().nth(self.listener.offset.into());
                let port = port.unwrap_or(*server.ports.start());
                Some(Destination { transport: server.transport, host: server.host.clone(), port })
            }
            (target, Upstream::Hosts(names)) => {
                let host = Host::Name(names[0].to_string().into());
                Some(Destination { transport: target.transport(), host, port: 0 })
            }
            _ => None,
        }
    }

    fn resolve(&mut self, server: &Destination, now: Moment) -> Result<Admitted, Reason> {
        let pipeline = self.session.pipeline();
        let (rules, target) = (pipeline.rules(), pipeline.target());
        let address = match (target, &server.host, self.found_at) {
            (Target::Named { .. }, &Host::Address(ip), _) => {
                rules.check_address(target, (ip, server.port).into())?
            }
            (_, _, Some(address)) => exactly(address),
            (_, &Host::Address(ip), None) => exactly((ip, server.port).into()),
            (_, Host::Name(_), None) => exactly(
                (*rules.shared.stand_in.get_or_init(|| NAMED_SERVER.into()), server.port).into(),
            ),
        };
        if server.transport != Transport::Udp {
            let host = rules.charge_first_contact(address, pipeline.info().client.ip(), 0, now)?;
            self._unconfirmed_host = host.inspect(|host| host.confirm());
        }
        Ok(address)
    }
}

/// Hands a member's datagram to the others. Their queues have no limit, since the caller empties them.
fn switch(MemberReceiver { room, member, .. }: &MemberReceiver, packet: &Packet) {
    match packet.server.and_then(|to| room.subnet.recipient(to.ip())) {
        Some(Recipient::Member(to)) => _ = room.send(member.ip, to, packet, usize::MAX),
        Some(Recipient::Everyone) => room.broadcast(member.ip, packet, usize::MAX),
        Some(Recipient::Server(_)) | None => {}
    }
}

fn exactly(address: SocketAddr) -> Admitted {
    Admitted { address, exact: true }
}

impl Observer for Transcript {
    fn wants_packets(&self) -> bool {
        true
    }

    fn packet(&mut self, _: &Pipeline, event: &PacketEvent) {
        match (event.stage, event.verdict, &mut self.relayed) {
            (Stage::Script, Verdict::Pass, _) => self.sent.push((event.from, event.data.clone())),
            // The destination policy has had its say only now.
            (Stage::Queue, verdict, Some(relayed)) if self.is_unaddressed => {
                (relayed.verdict, relayed.data) = (verdict.clone(), None)
            }
            _ => {}
        }
    }

    fn processed(
        &mut self,
        _: &Pipeline,
        _: Direction,
        _: usize,
        packet: &Packet,
        evaluation: Evaluation,
        _: Moment,
    ) {
        let Evaluation { verdict, delay, reading } = evaluation;
        let data = (verdict == Verdict::Pass).then(|| packet.data.clone());
        self.is_unaddressed = data.is_some() && packet.server.is_none();
        self.relayed = Some(Relayed { verdict, data, delay, reading });
    }
}

impl Relayed {
    /// For a packet that never reached a pipeline.
    pub fn dropped(reason: Reason) -> Self {
        let (verdict, reading) = (Verdict::Drop(reason), Reading::default());
        Self { verdict, data: None, delay: None, reading }
    }
}
