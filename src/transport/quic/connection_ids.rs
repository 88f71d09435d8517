//! Connection ids that are random enough for an endpoint that answers with Retry.
//!
//! quinn does not check a Retry's id against those in use, and its own ids have only 24 random bits.
//! A client that is given another connection's id never completes its handshake.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use quinn::{ConnectionId, ConnectionIdGenerator, EndpointConfig};
use quinn_proto::{InvalidCid, RandomConnectionIdGenerator};

const NONCE: usize = 6;
/// It keeps the endpoint from answering stray datagrams with a stateless reset.
const SIGNATURE: usize = 2;

/// An id is the prefix, a nonce, and the nonce's signature.
struct ConnectionIds {
    prefix: u8,
    key: RandomState,
}

/// The settings of an endpoint whose ids all start with `prefix`.
pub fn endpoint_config(prefix: u8) -> EndpointConfig {
    let mut config = EndpointConfig::default();
    config.cid_generator(move || Box::new(ConnectionIds { prefix, key: RandomState::new() }));
    config
}

impl ConnectionIds {
    fn with_nonce(&self, nonce: &[u8]) -> ConnectionId {
        let signature = self.key.hash_one(nonce).to_le_bytes();
        ConnectionId::new(&[&[self.prefix], nonce, &signature[..SIGNATURE]].concat())
    }
}

impl ConnectionIdGenerator for ConnectionIds {
    fn generate_cid(&mut self) -> ConnectionId {
        self.with_nonce(&RandomConnectionIdGenerator::new(NONCE).generate_cid())
    }

    fn validate(&self, id: &ConnectionId) -> Result<(), InvalidCid> {
        let nonce = id.get(1..=NONCE).ok_or(InvalidCid)?;
        (self.with_nonce(nonce) == *id).then_some(()).ok_or(InvalidCid)
    }

    fn cid_len(&self) -> usize {
        1 + NONCE + SIGNATURE
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn the_ids_of_a_busy_endpoint_all_differ_and_no_other_endpoint_takes_them() {
        let [mut ours, theirs] =
            [7, 7].map(|prefix| ConnectionIds { prefix, key: RandomState::new() });
        let ids: HashSet<_> = (0..20_000).map(|_| ours.generate_cid()).collect();
        assert_eq!(ids.len(), 20_000);
        for id in &ids {
            assert_eq!((id[0], id.len(), ours.validate(id).is_ok()), (7, ours.cid_len(), true));
        }
        assert!(ids.iter().filter(|id| theirs.validate(id).is_ok()).count() < 20);
        assert!(ours.validate(&ConnectionId::new(&[7; NONCE])).is_err());
    }
}
