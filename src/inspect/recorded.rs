//! The sessions of a proxy's own capture, rebuilt from its notes.
//!
//! Each has its own clock, as a triggered capture holds one's past beside another's present.

use std::rc::Rc;
use std::sync::OnceLock;
use std::time::Duration;

use hashlink::LruCache;

use super::fitting::Fit;
use super::flow::{Fate, Flow, client_of, server_of};
use super::flows::{Common, FLOWS, SILENCE};
use super::{Client, Finding};
use crate::capture::{Captured, Note, SessionKey};
use crate::model::{Moment, Reason, Request, SessionInfo, Stage, Transport, Verdict};
use crate::offline::OfflineSession;
use crate::session::TICK;

/// What only a route that lets clients name servers finds: before its scripts run, and after.
const UNADDRESSED: [Reason; 2] = [Reason::ShortPrefix, Reason::Unsolicited];
const BARRED: [Reason; 6] = [
    Reason::NoDestination,
    Reason::DestinationDenied,
    Reason::SpecialAddress,
    Reason::OwnAddress,
    Reason::Unanswered,
    Reason::IpHostLimit,
];

pub struct Recorded(LruCache<SessionKey, Flow>);

impl Default for Recorded {
    fn default() -> Self {
        Self(LruCache::new_unbounded())
    }
}

impl Recorded {
    /// Nothing for a packet of another route.
    pub fn judge(
        &mut self,
        packet: &Captured,
        note: &Note,
        common: &mut Common,
    ) -> Option<Finding> {
        let client = client_of(packet, note.from);
        let key = note.key(packet.introduction, client);
        if self.0.get(&key).is_none() {
            self.0.insert(key, open(packet, note, common));
            let stalest = (self.0.len() > FLOWS).then(|| self.0.remove_lru()).flatten();
            stalest.into_iter().for_each(|(_, flow)| close(flow, Reason::Evicted));
        }
        let flow = self.0.peek_mut(&key).expect("it is the latest to be used");
        if !common.wants(&flow.client.info.route) {
            common.of_other_routes += 1;
            return None;
        }
        flow.heard = flow.heard.max(Moment::START + packet.time);
        if flow.client.info.client != client {
            resume(flow, packet, note, common);
        }
        let recorded = Fate {
            verdict: verdict(note),
            stage: note.stage,
            replaced: note.replaced,
            reading: None,
        };
        let fate = match &mut flow.session {
            Some(session) if note.stage == Stage::Pipeline && !packet.is_cut() => {
                catch_up(session, flow.heard, common);
                judge_again(session, packet, note, flow.heard, common).unwrap_or(recorded)
            }
            _ => recorded,
        };
        Some(flow.finding(packet, note.from, fate))
    }

    pub fn finish(self) {
        self.0.into_iter().for_each(|(_, flow)| close(flow, Reason::Shutdown));
    }
}

fn describe(packet: &Captured, note: &Note, common: &Common) -> SessionInfo {
    let (introduction, server) = (packet.introduction, server_of(packet, note.from));
    let named = |it: &Transport| introduction.is_some_and(|known| known.transport == it.scheme());
    let transport =
        [Transport::Ws, Transport::Udp, Transport::Tcp, Transport::Wt].into_iter().find(named);
    let request = introduction.and_then(|it| {
        Some(Request::new(it.target.as_ref()?, it.origin.iter().map(|origin| ("origin", origin))))
    });
    let claims = introduction.and_then(|it| it.claims.as_deref());
    SessionInfo {
        id: note.session,
        route: introduction.map_or(common.fitting.route.name.clone(), |it| (*it.route).into()),
        transport: transport.unwrap_or(packet.transport),
        client: client_of(packet, note.from),
        local: introduction.and_then(|it| it.local.parse().ok()).unwrap_or(server),
        request,
        claims: claims.map(|it| OnceLock::from(Box::from(it))).unwrap_or_default(),
        links: Default::default(),
    }
}

fn open(packet: &Captured, note: &Note, common: &mut Common) -> Flow {
    let (introduction, server) = (packet.introduction, server_of(packet, note.from));
    let info = describe(packet, note, common);
    let to_websocket = introduction.is_some_and(|it| it.to_websocket);
    let upstream = if to_websocket { Transport::Ws } else { packet.transport };
    let is_framed = note.framing != [0, 0];
    let opened = introduction.map_or(packet.time, |it| Duration::from_nanos(it.opened));
    let now = Moment::START + opened.min(packet.time);
    let session = (common.options.filters && common.wants(&info.route)).then(|| {
        common.fitting.store().calendar.set(Moment::START, Duration::ZERO);
        // The proxy let the client in, so an earlier kick no longer held.
        common.fitting.route.rules.shared.lockouts.lift_kick(&info.route, info.client);
        let fit = Fit { is_recorded: true, upstream, is_framed };
        let mut session = common.fitting.admit(info.clone(), fit, server, now);
        // A UDP session opens with a packet. If that is not here, neither is its handshake.
        if packet.time.saturating_sub(opened) > TICK {
            session.verify(now);
        }
        session
    });
    let (serial, introduction) = (common.next_serial(), introduction.cloned());
    let client = Client { serial, info: Rc::new(info), upstream, opened, introduction };
    let mut flow = common.flow(client, now);
    flow.session = session;
    flow
}

fn resume(flow: &mut Flow, packet: &Captured, note: &Note, common: &Common) {
    let info = describe(packet, note, common);
    if let Some(session) = &mut flow.session {
        catch_up(session, flow.heard, common);
        session.resume(info.clone(), flow.heard);
    }
    flow.move_to(info, packet.introduction.cloned());
}

/// Runs the ticks up to `now`, each at its own moment. Of a long silence, only the end has any.
fn catch_up(session: &mut OfflineSession, now: Moment, common: &Common) {
    common.fitting.store().calendar.set(Moment::START, Duration::ZERO);
    let earliest = Moment::START + (now - Moment::START).saturating_sub(SILENCE);
    while let Some(due) = session.due().filter(|&due| due <= now && due != Moment::NEVER) {
        session.wake(due.max(earliest));
        session.sent = Default::default();
    }
    session.read_mail(now);
}

/// Nothing if the recorded verdict stands, because it takes more than the capture to arrive at it.
fn judge_again(
    session: &mut OfflineSession,
    packet: &Captured,
    note: &Note,
    now: Moment,
    Common { fitting, .. }: &Common,
) -> Option<Fate> {
    let recorded = |reasons: &[Reason]| {
        reasons.iter().find(|it| Some(it.label()) == note.reason.as_deref()).cloned()
    };
    let unknowable = |reasons| recorded(reasons).filter(|_| !fitting.knows_destinations());
    if unknowable(&UNADDRESSED).is_some() {
        return None;
    }
    let is_bare = recorded(&[Reason::PortMessage, Reason::ShortPrefix]).is_some();
    let server = Some(server_of(packet, note.from)).filter(|_| !is_bare);
    let relayed = session.replay(note.from, packet.data, server, now);
    session.sent = Default::default();
    let mut fate = Fate::of(relayed, packet, fitting.route.programs.decoding.is_some());
    if let (Verdict::Pass, Some(_)) = (&fate.verdict, unknowable(&BARRED)) {
        (fate.verdict, fate.replaced) = (verdict(note), false);
    }
    Some(fate)
}

fn verdict(note: &Note) -> Verdict {
    let reason = || Reason::from_script(note.reason.as_deref().unwrap_or_default().as_bytes());
    match &*note.verdict {
        "pass" => Verdict::Pass,
        "answer" => Verdict::Answer(reason()),
        "close" => Verdict::Close(reason()),
        _ => Verdict::Drop(reason()),
    }
}

fn close(flow: Flow, reason: Reason) {
    if let Some(mut session) = flow.session {
        session.read_mail(flow.heard);
        session.close(reason, flow.heard);
    }
}
