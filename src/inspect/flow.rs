//! Decodes one client's packets and combines the result with each packet's verdict.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;

use bytes::Bytes;

use super::context::FlowContext;
use super::link_stats::{LinkStats, for_server};
use super::{Endpoints, FlowClient, PacketReport};
use crate::capture::{CapturedPacket, SessionComment};
use crate::decode::{Conversation, Selection};
use crate::lan::Roles;
use crate::model::{
    DecodeError, Decoded, Direction, Moment, Name, Reason, SHORT_TEXT, SessionInfo, Stage,
    Transport, Verdict, safe_text,
};
use crate::offline::{OfflineSession, Relayed};

pub struct Flow {
    pub client: Rc<FlowClient>,
    /// The latest session, which may have been refused or closed. `None` if nothing filters.
    pub session: Option<OfflineSession>,
    pub last_seen: Moment,
    /// When the flow table checks the timers. It may be early, because a packet postpones the
    /// timers without updating it. Recorded flows do not use it.
    pub deadline: Moment,
    selection: Rc<Selection>,
    roles: Rc<RefCell<Roles>>,
    servers: Vec<(SocketAddr, ServerState)>,
    link_stats: Option<LinkStats>,
    name: Option<Name>,
}

/// The state of a flow toward one server.
struct ServerState {
    endpoints: Rc<Endpoints>,
    /// Decodes the packets that the session does not.
    fallback_decoder: Conversation,
    /// The client is a room's member, and is the game's server in this flow.
    is_reversed: bool,
}

/// The result of filtering a packet.
pub struct FilterResult {
    pub verdict: Verdict,
    pub stage: Stage,
    pub replaced: bool,
    /// The session's decoding of the packet. The outer `None` means that it did not try.
    pub reading: Option<Option<Box<Decoded>>>,
}

impl Flow {
    pub fn new(client: FlowClient, context: &FlowContext, now: Moment) -> Self {
        Self {
            client: Rc::new(client),
            session: None,
            last_seen: now,
            deadline: now,
            selection: context.selection.clone(),
            roles: context.roles.clone(),
            servers: Vec::new(),
            link_stats: context.options.measures_links.then(LinkStats::default),
            name: None,
        }
    }

    /// Ends the session, if it is still open, so that `on_close` runs.
    pub fn close(self, reason: Reason, now: Moment) {
        if let Some(mut session) = self.session {
            session.read_mail(now);
            session.close(reason, now);
        }
    }

    /// Updates the client's address after it has resumed its session.
    pub fn move_to(&mut self, info: SessionInfo, introduction: Option<Rc<SessionComment>>) {
        for (server, state) in &mut self.servers {
            state.endpoints = Endpoints::new(info.client, *server);
        }
        let info = Rc::new(SessionInfo { links: self.client.info.links.clone(), ..info });
        self.client = Rc::new(FlowClient { info, introduction, ..*self.client });
    }

    pub fn report(
        &mut self,
        packet: &CapturedPacket,
        from: Direction,
        result: FilterResult,
    ) -> PacketReport {
        let FilterResult { verdict, stage, replaced, reading } = result;
        let server = server_of(packet, from);
        let in_room = self.client.info.room.get().map(|_| client_of(packet, from));
        let is_hosting = |own| {
            let (first, is_sent) =
                (Bytes::copy_from_slice(packet.data), from == Direction::FromClient);
            is_sent
                && packet.transport == Transport::Udp
                && self.roles.borrow_mut().is_server([own, server], &first, &self.selection)
        };
        let state = for_server(&mut self.servers, server, || ServerState {
            endpoints: Endpoints::new(self.client.info.client, server),
            fallback_decoder: Conversation::new(self.selection.clone()),
            is_reversed: in_room.is_some_and(is_hosting),
        });
        // A member may have several ports.
        let endpoints =
            in_room.map_or_else(|| state.endpoints.clone(), |it| Endpoints::new(it, server));
        let role = if state.is_reversed { from.reverse() } else { from };
        let look = |conversation: &mut Conversation| {
            let (_, decoded) = conversation.decode(role, &Bytes::copy_from_slice(packet.data))?;
            if matches!(verdict, Verdict::Drop(_) | Verdict::Answer(_)) && decoded.error.is_none() {
                conversation.retract(role);
            }
            Some(decoded)
        };
        let mut decoded = reading.unwrap_or_else(|| match stage {
            // A decoder would mistake a truncated packet for a complete one.
            _ if packet.is_cut() => None,
            Stage::Pipeline => look(&mut state.fallback_decoder),
            // The session's decoder never saw it, or must not see it twice.
            _ => look(&mut Conversation::new(self.selection.clone())),
        });
        let error = match &mut decoded {
            Some(decoded) => decoded.error.take(),
            None => (packet.is_cut()).then(|| {
                DecodeError::new("packet", packet.data.len(), "cut by the snapshot length")
            }),
        };
        let mut report = PacketReport {
            client: self.client.clone(),
            endpoints,
            name: self.name(decoded.as_deref().filter(|_| error.is_none())),
            tags: self.session.as_ref().map(|session| session.tags.clone()),
            from,
            decoded,
            error,
            verdict,
            stage,
            replaced,
            order: None,
            is_secret: false,
        };
        if let Some(link_stats) = &mut self.link_stats
            && LinkStats::applies_to(&report)
        {
            let quality = &mut self.client.info.links.borrow_mut()[from as usize];
            report.order = link_stats.note(&report, quality, self.last_seen);
        }
        report
    }

    fn name(&mut self, decoded: Option<&Decoded>) -> Option<Name> {
        if let Some(tag) = self.session.as_ref().and_then(|session| session.tags.get("name")) {
            self.name = Some(tag.into());
        } else if let Some(player) = decoded.and_then(|it| it.signals.player.as_ref()) {
            self.name = Some(safe_text(player.as_bytes(), SHORT_TEXT).into());
        }
        self.name.clone()
    }
}

impl Endpoints {
    fn new(client: SocketAddr, server: SocketAddr) -> Rc<Self> {
        Rc::new(Self { server, addresses: [client, server].map(|it| it.to_string()) })
    }
}

impl FilterResult {
    pub const UNFILTERED: Self =
        Self { verdict: Verdict::Pass, stage: Stage::Pipeline, replaced: false, reading: None };

    /// `decodes` is whether the route has a decoder.
    pub fn of(relayed: Relayed, packet: &CapturedPacket, decodes: bool) -> Self {
        let Relayed { verdict, data, reading, .. } = relayed;
        let decoded = reading.decoded.map(|(_, decoded)| decoded);
        let was_read = decoded.is_some() || (decodes && verdict == Verdict::Pass);
        let replaced = data.is_some_and(|data| data != packet.data);
        Self { verdict, stage: Stage::Pipeline, replaced, reading: was_read.then_some(decoded) }
    }
}

pub fn client_of(packet: &CapturedPacket, from: Direction) -> SocketAddr {
    server_of(packet, from.reverse())
}

pub fn server_of(packet: &CapturedPacket, from: Direction) -> SocketAddr {
    let end = if from == Direction::FromClient { packet.destination } else { packet.source };
    match end {
        SocketAddr::V6(it) if it.ip().to_ipv4_mapped().is_some() => {
            SocketAddr::new(end.ip().to_canonical(), end.port())
        }
        _ => end,
    }
}
