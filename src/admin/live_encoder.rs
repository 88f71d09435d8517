//! Turns a live capture's packets into pcapng, with their secrets masked or withheld.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use hashlink::LruCache;

use super::watch_decoder::WatchDecoder;
use crate::capture::{ContentsComment, Encoder, LivePacket};
use crate::decode::Selection;
use crate::model::{Decoded, Stage, Tags};
use crate::plan::RoutePlan;

/// For how many sessions of a route a capture keeps a decoder's state.
const MAX_DECODED_SESSIONS: usize = 4096;

#[derive(Default)]
pub struct LiveEncoder {
    routes: HashMap<Arc<str>, RouteDecoder>,
    /// The missed packets that no frame has reported yet.
    missed: u64,
}

/// Decodes those of a route's packets that the pipeline did not.
struct RouteDecoder {
    plan: RoutePlan,
    /// Loaded for the first such packet.
    decoders: Option<Rc<Selection>>,
    sessions: LruCache<u64, WatchDecoder>,
}

/// The route's decoders did not load, so nothing can tell whether a packet holds a secret.
struct NoDecoderError;

impl LiveEncoder {
    pub fn reconfigure(&mut self, routes: &[RoutePlan]) {
        let new = |plan: &RoutePlan| {
            let sessions = LruCache::new(MAX_DECODED_SESSIONS);
            (plan.name.clone(), RouteDecoder { plan: plan.clone(), decoders: None, sessions })
        };
        self.routes = routes.iter().map(new).collect();
    }

    pub fn note_missed(&mut self, packets: u64) {
        self.missed += packets;
    }

    /// Returns false, and writes nothing, if a reload has removed the packet's route, because its
    /// `redact` list is then unknown.
    pub fn add(&mut self, out: &mut Vec<u8>, mut packet: LivePacket) -> bool {
        let Some(route) = self.routes.get_mut(&*packet.session.introduction.route) else {
            return false;
        };
        let reading =
            packet.decoded.take().map_or_else(|| route.decode(&packet), |it| Ok(Some(it)));
        let redact = &route.plan.rules.redact;
        // Decoders skip retransmissions and fragments, so the raw bytes are searched too.
        let mut redacted = reading.is_err() || redact.shows_at_any_bit(&packet.data());
        let mut decoded = reading.ok().flatten();
        let error = decoded.as_ref().and_then(|it| it.error.as_ref()).map(|it| redact.error(it));
        if let Some(decoded) = &mut decoded {
            redacted |= redact.decoded(decoded) || error != decoded.error;
        }
        let name = packet.tags.get(Tags::NAME).map(|name| redact.value(Tags::NAME, name));
        let contents = ContentsComment {
            name: name.as_deref(),
            decoded: decoded.as_ref(),
            error: error.as_ref(),
            redacted,
            missed: std::mem::take(&mut self.missed),
        };
        packet.encode(&mut Encoder(out), &contents);
        true
    }
}

impl RouteDecoder {
    fn decode(&mut self, packet: &LivePacket) -> Result<Option<Decoded>, NoDecoderError> {
        let (session, metadata, data) = (&packet.session, &packet.metadata, packet.data());
        // In a stream, such a frame has no payload.
        if metadata.stage == Stage::Queue && data.is_empty() {
            return Ok(None);
        }
        let decoders = match &self.decoders {
            Some(decoders) => decoders,
            None => self.decoders.insert(self.plan.inspector_decoders().or(Err(NoDecoderError))?),
        };
        if !self.sessions.contains_key(&session.session) {
            let decoder = WatchDecoder::with_decoders(decoders.clone(), &self.plan, session.room);
            self.sessions.insert(session.session, decoder);
        }
        let decoder = self.sessions.get_mut(&session.session).expect("it has been inserted");
        Ok(decoder.decode(metadata.from, &data, Some(metadata.server), metadata.room_port))
    }
}
