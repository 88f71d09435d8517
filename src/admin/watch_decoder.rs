//! Decodes the watched packets that the pipeline did not.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use hashlink::LruCache;

use crate::config::{MAX_LAN_SERVERS, MAX_MEMBERS};
use crate::decode::{Conversation, Selection};
use crate::lan::Room;
use crate::model::{Decoded, Direction, RoomAddress};
use crate::plan::RoutePlan;
use crate::registry::SessionRecord;
use crate::script::LoadError;

pub struct WatchDecoder {
    decoders: Rc<Selection>,
    /// Set for a member's own session, which has a flow to each of the others.
    member: Option<(Arc<Room>, RoomAddress)>,
    /// By the member's end and the other end. Any other session has one flow.
    flows: LruCache<Option<[SocketAddr; 2]>, WatchedFlow>,
}

struct WatchedFlow {
    conversation: Conversation,
    /// The member is the game's server in this flow.
    is_reversed: bool,
}

impl WatchDecoder {
    pub fn new(route: &RoutePlan, record: &SessionRecord) -> Result<Self, LoadError> {
        Ok(Self::with_decoders(route.inspector_decoders()?, route, record.room.as_deref().copied()))
    }

    pub fn with_decoders(
        decoders: Rc<Selection>,
        route: &RoutePlan,
        room: Option<RoomAddress>,
    ) -> Self {
        let address = room.filter(|it| it.port == 0);
        let member = address.and_then(|it| Some((route.rules.lan()?.1.get(it.room)?, it)));
        Self { decoders, member, flows: LruCache::new(MAX_MEMBERS + MAX_LAN_SERVERS) }
    }

    pub fn decode(
        &mut self,
        from: Direction,
        data: &Bytes,
        server: Option<SocketAddr>,
        room_port: u16,
    ) -> Option<Decoded> {
        let in_room = self.member.as_ref().zip(server);
        let ends = in_room.map(|((_, own), other)| [own.end(room_port), other]);
        if !self.flows.contains_key(&ends) {
            let conversation = Conversation::new(self.decoders.clone());
            self.flows.insert(ends, WatchedFlow { conversation, is_reversed: false });
        }
        let flow = self.flows.get_mut(&ends)?;
        // A watch begins in the middle of a flow, so the roles stay open until a decoder knows it.
        if let Some(((room, _), ends)) = self.member.as_ref().zip(ends)
            && from == Direction::FromClient
            && flow.conversation.protocol().is_none()
        {
            flow.is_reversed = room.is_hosting(ends, data, &self.decoders);
        }
        let role = if flow.is_reversed { from.reverse() } else { from };
        flow.conversation.decode(role, data).map(|(_, decoded)| *decoded)
    }
}
