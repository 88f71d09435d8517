//! One client's packets, decoded and, where there is a filter, judged.

use std::net::SocketAddr;
use std::rc::Rc;

use bytes::Bytes;

use super::gauge::{Gauge, for_server};
use super::{Client, Ends, Finding};
use crate::capture::{Captured, Introduction};
use crate::decode::{Conversation, Selection};
use crate::model::{
    Decoded, Direction, Malformed, Moment, Name, SHORT_TEXT, SessionInfo, Stage, Verdict, safe_text,
};
use crate::offline::{OfflineSession, Relayed};

pub struct Flow {
    pub client: Rc<Client>,
    /// The latest, which may have been refused or closed. Without a filter there is none.
    pub session: Option<OfflineSession>,
    pub heard: Moment,
    selection: Rc<Selection>,
    legs: Vec<(SocketAddr, Leg)>,
    gauge: Option<Gauge>,
    name: Option<Name>,
}

/// What is kept for each server.
struct Leg {
    ends: Rc<Ends>,
    /// For the packets that the session does not decode.
    onlooker: Conversation,
}

/// What became of a packet.
pub struct Fate {
    pub verdict: Verdict,
    pub stage: Stage,
    pub replaced: bool,
    /// What the session made of it, if it had a look.
    pub reading: Option<Option<Box<Decoded>>>,
}

impl Flow {
    pub fn new(client: Client, selection: Rc<Selection>, measures: bool, heard: Moment) -> Self {
        let (client, gauge) = (Rc::new(client), measures.then(Gauge::default));
        Self { client, session: None, heard, selection, legs: Vec::new(), gauge, name: None }
    }

    /// Follows a client that has resumed.
    pub fn move_to(&mut self, info: SessionInfo, introduction: Option<Rc<Introduction>>) {
        for (server, leg) in &mut self.legs {
            leg.ends = Ends::new(info.client, *server);
        }
        let info = Rc::new(SessionInfo { links: self.client.info.links.clone(), ..info });
        self.client = Rc::new(Client { info, introduction, ..*self.client });
    }

    pub fn finding(&mut self, packet: &Captured, from: Direction, fate: Fate) -> Finding {
        let Fate { verdict, stage, replaced, reading } = fate;
        let server = server_of(packet, from);
        let leg = for_server(&mut self.legs, server, || {
            let onlooker = Conversation::new(self.selection.clone());
            Leg { ends: Ends::new(self.client.info.client, server), onlooker }
        });
        let look = |conversation: &mut Conversation| {
            let (_, decoded) = conversation.decode(from, &Bytes::copy_from_slice(packet.data))?;
            if matches!(verdict, Verdict::Drop(_) | Verdict::Answer(_)) && decoded.error.is_none() {
                conversation.retract(from);
            }
            Some(decoded)
        };
        let mut decoded = reading.unwrap_or_else(|| match stage {
            // A decoder would take the part for the whole.
            _ if packet.is_cut() => None,
            Stage::Pipeline => look(&mut leg.onlooker),
            // The session's decoder never saw it, or must not see it twice.
            _ => look(&mut Conversation::new(self.selection.clone())),
        });
        let error = match &mut decoded {
            Some(decoded) => decoded.error.take(),
            None => (packet.is_cut())
                .then(|| Malformed::new("packet", packet.data.len(), "cut by the snapshot length")),
        };
        let (client, ends) = (self.client.clone(), leg.ends.clone());
        let name = self.name(decoded.as_deref().filter(|_| error.is_none()));
        let (order, is_secret) = (None, false);
        let mut finding = Finding {
            client,
            ends,
            from,
            decoded,
            error,
            verdict,
            stage,
            replaced,
            name,
            order,
            is_secret,
        };
        if let Some(gauge) = self.gauge.as_mut().filter(|_| Gauge::heeds(&finding)) {
            let quality = &mut self.client.info.links.borrow_mut()[from as usize];
            finding.order = gauge.note(&finding, quality, self.heard);
        }
        finding
    }

    fn name(&mut self, decoded: Option<&Decoded>) -> Option<Name> {
        let mut tags = self.session.iter().flat_map(|session| &session.tags);
        if let Some((_, tag)) = tags.find(|(key, _)| key == "name") {
            self.name = Some(tag.into());
        } else if let Some(player) = decoded.and_then(|it| it.signals.player.as_ref()) {
            self.name = Some(safe_text(player.as_bytes(), SHORT_TEXT).into());
        }
        self.name.clone()
    }
}

impl Ends {
    fn new(client: SocketAddr, server: SocketAddr) -> Rc<Self> {
        Rc::new(Self { server, written: [client, server].map(|it| it.to_string()) })
    }
}

impl Fate {
    pub const UNJUDGED: Self =
        Self { verdict: Verdict::Pass, stage: Stage::Pipeline, replaced: false, reading: None };

    /// `decodes` is whether the route has a decoder.
    pub fn of(relayed: Relayed, packet: &Captured, decodes: bool) -> Self {
        let Relayed { verdict, data, reading, .. } = relayed;
        let decoded = reading.decoded.map(|(_, decoded)| decoded);
        let was_read = decoded.is_some() || (decodes && verdict == Verdict::Pass);
        let replaced = data.is_some_and(|data| data != packet.data);
        Self { verdict, stage: Stage::Pipeline, replaced, reading: was_read.then_some(decoded) }
    }
}

pub fn client_of(packet: &Captured, from: Direction) -> SocketAddr {
    server_of(packet, from.reverse())
}

pub fn server_of(packet: &Captured, from: Direction) -> SocketAddr {
    let end = if from == Direction::FromClient { packet.destination } else { packet.source };
    match end {
        SocketAddr::V6(it) if it.ip().to_ipv4_mapped().is_some() => {
            SocketAddr::new(end.ip().to_canonical(), end.port())
        }
        _ => end,
    }
}
