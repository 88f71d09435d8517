//! Rebuilds the sessions in a capture that a proxy recorded, from its packet comments.
//!
//! Each session has its own clock, because a triggered capture mixes one session's buffered history
//! with another's current packets.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::OnceLock;
use std::time::Duration;

use hashlink::LinkedHashMap;

use super::context::{FlowContext, SessionKind};
use super::flow::{FilterResult, Flow, client_of, server_of};
use super::flow_table::{IDLE_TIMEOUT, MAX_FLOWS};
use super::{FlowClient, PacketReport};
use crate::capture::{CapturedPacket, PacketComment, SessionComment, SessionKey};
use crate::model::{Moment, Reason, Request, RoomAddress, SessionInfo, Stage, Transport, Verdict};
use crate::offline::OfflineSession;
use crate::session::TICK;

/// Drop reasons that arise before the scripts run, on routes where clients name their servers.
const ADDRESSING_REASONS: [Reason; 2] = [Reason::ShortPrefix, Reason::Unsolicited];
/// Drop reasons from the destination policy of those routes, which runs after the scripts.
const POLICY_REASONS: [Reason; 8] = [
    Reason::NoMember,
    Reason::BroadcastRate,
    Reason::NoDestination,
    Reason::DestinationDenied,
    Reason::SpecialAddress,
    Reason::OwnAddress,
    Reason::Unanswered,
    Reason::IpHostLimit,
];

/// The least recently used flow comes first.
#[derive(Default)]
pub struct RecordedFlows(LinkedHashMap<SessionKey, Flow>);

impl RecordedFlows {
    /// Returns `None` for a packet of another route.
    pub fn process(
        &mut self,
        packet: &CapturedPacket,
        note: &PacketComment,
        context: &mut FlowContext,
    ) -> Option<PacketReport> {
        let client = real_client(packet, note);
        let key = note.key(packet.introduction, client);
        if self.0.len() == MAX_FLOWS && !self.0.contains_key(&key) {
            self.0.pop_front().into_iter().for_each(|(_, flow)| close(flow, Reason::Evicted));
        }
        let flow = self.0.entry(key).or_insert_with(|| open(packet, note, context));
        if !context.wants(&flow.client.info.route) {
            context.of_other_routes += 1;
            return None;
        }
        flow.last_seen = flow.last_seen.max(Moment::START + packet.time);
        if generation(packet.introduction) != generation(flow.client.introduction.as_ref()) {
            reload(flow, packet, context);
        }
        if flow.client.info.client != client {
            resume(flow, packet, note, context);
        }
        let recorded = FilterResult {
            verdict: verdict(note),
            stage: note.stage,
            replaced: note.replaced,
            reading: None,
        };
        let result = match &mut flow.session {
            Some(session) if note.stage == Stage::Pipeline && !packet.is_cut() => {
                catch_up(session, flow.last_seen, context);
                refilter(session, packet, note, flow.last_seen, context).unwrap_or(recorded)
            }
            _ => recorded,
        };
        Some(flow.report(packet, note.from, result))
    }

    pub fn finish(self) {
        self.0.into_iter().for_each(|(_, flow)| close(flow, Reason::Shutdown));
    }
}

/// A room's packets have the room's addresses, so the client's own is in the session's comment.
fn real_client(packet: &CapturedPacket, note: &PacketComment) -> SocketAddr {
    let room = packet.introduction.and_then(|it| it.room);
    room.map_or_else(|| client_of(packet, note.from), |(_, client)| client)
}

fn room_address(packet: &CapturedPacket, note: &PacketComment) -> Option<RoomAddress> {
    let ((room, _), SocketAddr::V4(own)) =
        (packet.introduction?.room?, client_of(packet, note.from))
    else {
        return None;
    };
    let port = if packet.transport == Transport::Udp { 0 } else { own.port() };
    Some(RoomAddress { room, ip: *own.ip(), port })
}

fn describe(packet: &CapturedPacket, note: &PacketComment, context: &FlowContext) -> SessionInfo {
    let (introduction, server) = (packet.introduction, server_of(packet, note.from));
    let named = |it: &Transport| introduction.is_some_and(|known| known.transport == it.scheme());
    let transport = [Transport::Ws, Transport::Udp, Transport::Tcp, Transport::Wt, Transport::Rtc]
        .into_iter()
        .find(named);
    let request = introduction.and_then(|it| {
        Some(Request::new(it.target.as_ref()?, it.origin.iter().map(|origin| ("origin", origin))))
    });
    let claims = introduction.and_then(|it| it.claims.as_deref());
    SessionInfo {
        id: note.session,
        route: introduction.map_or(context.route.name.clone(), |it| (*it.route).into()),
        transport: transport.unwrap_or(packet.transport),
        client: real_client(packet, note),
        local: introduction.and_then(|it| it.local.parse().ok()).unwrap_or(server),
        request,
        claims: claims.map(|it| OnceLock::from(Box::from(it))).unwrap_or_default(),
        links: Default::default(),
        tags: Default::default(),
        room: room_address(packet, note).into(),
    }
}

fn open(packet: &CapturedPacket, note: &PacketComment, context: &mut FlowContext) -> Flow {
    let (introduction, server) = (packet.introduction, server_of(packet, note.from));
    let info = describe(packet, note, context);
    let to_websocket = introduction.is_some_and(|it| it.to_websocket);
    let upstream = if to_websocket { Transport::Ws } else { packet.transport };
    let is_framed = note.framing != [0, 0];
    let opened = introduction.map_or(packet.time, |it| Duration::from_nanos(it.opened));
    let now = Moment::START + opened.min(packet.time);
    let session = (context.options.filters && context.wants(&info.route)).then(|| {
        context.store().calendar.set(Moment::START, Duration::ZERO);
        // The proxy admitted the client, so any earlier kick had expired.
        context.route.rules.shared.lockouts.lift_kick(&info.route, info.client);
        context.set_generation(generation(introduction));
        let is_member = info.room.get().is_some() && upstream == Transport::Udp;
        let kind = SessionKind { is_recorded: true, upstream, is_framed, is_member };
        let mut session = context.open_session(info.clone(), kind, server, now);
        // A UDP session opens with a packet. If the capture lacks it, it lacks the handshake too.
        if packet.time.saturating_sub(opened) > TICK {
            session.verify(now);
        }
        session
    });
    let (serial, introduction) = (context.next_serial(), introduction.cloned());
    let client = FlowClient { serial, info: Rc::new(info), upstream, opened, introduction };
    let mut flow = Flow::new(client, context, now);
    flow.session = session;
    flow
}

fn generation(comment: Option<&Rc<SessionComment>>) -> u64 {
    comment.map_or(0, |comment| comment.generation)
}

fn reload(flow: &mut Flow, packet: &CapturedPacket, context: &mut FlowContext) {
    if let Some(session) = &mut flow.session {
        catch_up(session, flow.last_seen, context);
        context.set_generation(generation(packet.introduction));
        session.reload_programs(&context.route.programs, flow.last_seen);
    }
    flow.move_to((*flow.client.info).clone(), packet.introduction.cloned());
}

fn resume(flow: &mut Flow, packet: &CapturedPacket, note: &PacketComment, context: &FlowContext) {
    let info = describe(packet, note, context);
    if let Some(session) = &mut flow.session {
        catch_up(session, flow.last_seen, context);
        session.resume(info.clone(), flow.last_seen);
    }
    flow.move_to(info, packet.introduction.cloned());
}

/// Runs the ticks that are due by `now`, each at its own deadline. In a long gap, only those in the
/// last `IDLE_TIMEOUT` run.
fn catch_up(session: &mut OfflineSession, now: Moment, context: &FlowContext) {
    context.store().calendar.set(Moment::START, Duration::ZERO);
    let earliest = Moment::START + (now - Moment::START).saturating_sub(IDLE_TIMEOUT);
    while let Some(due) = session.due().filter(|&due| due <= now && due != Moment::NEVER) {
        session.wake(due.max(earliest));
        session.sent = Default::default();
    }
    session.read_mail(now);
}

/// Returns `None` if the recorded verdict must stand, because the capture lacks what is needed to
/// recompute it.
fn refilter(
    session: &mut OfflineSession,
    packet: &CapturedPacket,
    note: &PacketComment,
    now: Moment,
    context: &FlowContext,
) -> Option<FilterResult> {
    let recorded = |reasons: &[Reason]| {
        reasons.iter().find(|it| Some(it.label()) == note.reason.as_deref()).cloned()
    };
    let unknowable = |reasons| recorded(reasons).filter(|_| !context.knows_destinations());
    if unknowable(&ADDRESSING_REASONS).is_some() {
        return None;
    }
    let is_bare = recorded(&[Reason::PortMessage, Reason::ShortPrefix]).is_some();
    let server = Some(server_of(packet, note.from)).filter(|_| !is_bare);
    if session.info.room.get().is_some() && packet.transport == Transport::Udp {
        session.room_port = client_of(packet, note.from).port();
    }
    let relayed = session.replay(note.from, packet.data, server, now);
    session.sent = Default::default();
    let mut result = FilterResult::of(relayed, packet, context.route.programs.decoding.is_some());
    if let (Verdict::Pass, Some(_)) = (&result.verdict, unknowable(&POLICY_REASONS)) {
        (result.verdict, result.replaced) = (verdict(note), false);
    }
    Some(result)
}

fn verdict(note: &PacketComment) -> Verdict {
    let reason = || Reason::from_script(note.reason.as_deref().unwrap_or_default().as_bytes());
    match &*note.verdict {
        "pass" => Verdict::Pass,
        "answer" => Verdict::Answer(reason()),
        "close" => Verdict::Close(reason()),
        _ => Verdict::Drop(reason()),
    }
}

fn close(flow: Flow, reason: Reason) {
    let now = flow.last_seen;
    flow.close(reason, now);
}
