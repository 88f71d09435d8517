//! Tells which end of a flow between two members is the game's server. To the proxy both are
//! clients, but a decoder reads a server's packets differently.

use std::net::{Ipv4Addr, SocketAddr};

use bytes::Bytes;
use hashlink::LruCache;

use super::subnet::is_broadcast;
use crate::decode::Selection;
use crate::model::Direction;

const MAX_FLOWS: usize = 1_024;

/// Whether the sender is the server, by source and destination.
pub struct Roles(LruCache<[SocketAddr; 2], bool>);

impl Default for Roles {
    fn default() -> Self {
        Self(LruCache::new(MAX_FLOWS))
    }
}

impl Roles {
    /// Decides on a flow by its `first` packet. Unless the decoders know that as only one side's,
    /// a member is the server if it is answering the other end's packet or broadcast.
    pub fn is_server(
        &mut self,
        [from, to]: [SocketAddr; 2],
        first: &Bytes,
        decoders: &Selection,
    ) -> bool {
        let everyone = |end: SocketAddr| SocketAddr::from((Ipv4Addr::BROADCAST, end.port()));
        let flow = [from, if is_broadcast(to.ip()) { everyone(to) } else { to }];
        let is_server = match Direction::BOTH.map(|side| decoders.recognises(side, first)) {
            [as_client, as_server] if as_client != as_server => as_server,
            _ => {
                let known = |flow| self.0.peek(&flow).copied();
                let opposite = || known([to, from]).or_else(|| known([to, everyone(from)]));
                known(flow).unwrap_or_else(|| opposite() == Some(false))
            }
        };
        self.0.insert(flow, is_server);
        is_server
    }
}
