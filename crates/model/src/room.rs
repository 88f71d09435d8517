//! How a client asks for a room of a `lan` route, and where it then is.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::ParseIntError;
use std::str::FromStr;

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

/// A room's public name. It is the start of a hash of the room's secret, and lets nobody in.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    derive_more::Display,
    Serialize,
    Deserialize,
)]
#[display("{_0:016x}")]
pub struct RoomId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RoomAddress {
    pub room: RoomId,
    pub ip: Ipv4Addr,
    /// The source port of a TCP connection. It is 0 for the member's own session, in which each
    /// datagram has its port.
    pub port: u16,
}

/// The hash of a room's secret. The secret itself is not kept.
#[derive(Clone, Copy, PartialEq, Eq, derive_more::Debug, Serialize, Deserialize)]
#[debug("{}", self.id())]
pub struct RoomKey([u8; 32]);

/// What a client asks for as it joins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JoinRequest {
    pub key: RoomKey,
    /// The address that it had before the proxy restarted. It gets that again if nobody has had it.
    pub previous_ip: Ipv4Addr,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct BoundPorts {
    pub udp: Vec<u16>,
    /// Those that are listened on.
    pub tcp: Vec<u16>,
}

/// Whether a ticket's `room` claim has the form of a link's secret. It is then that secret.
pub(crate) fn is_room_secret(claim: &str) -> bool {
    claim.len() == 32 && claim.bytes().all(|it| it.is_ascii_hexdigit())
}

impl RoomKey {
    pub fn of_secret(secret: &[u8]) -> Self {
        Self(digest(&SHA256, secret).as_ref().try_into().expect("SHA-256 gives 32 bytes"))
    }

    /// The key of the room that a ticket names. Unless the claim has the form of a link's
    /// secret, no secret leads to that room.
    pub fn of_claim(claim: &str) -> Self {
        match is_room_secret(claim) {
            true => Self::of_secret(claim.to_ascii_lowercase().as_bytes()),
            false => Self(Self::of_secret(claim.as_bytes()).0.map(|byte| !byte)),
        }
    }

    pub fn id(self) -> RoomId {
        RoomId(u64::from_be_bytes(*self.0.first_chunk().expect("a key is longer than an id")))
    }
}

impl BoundPorts {
    /// How many a member may have, UDP and TCP together.
    pub const MAX: usize = 64;
}

impl RoomAddress {
    /// The member's end of a packet, given that packet's [`room_port`](crate::Packet::room_port).
    pub fn end(self, room_port: u16) -> SocketAddr {
        (self.ip, self.port.max(room_port)).into()
    }
}

impl FromStr for RoomId {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        u64::from_str_radix(text, 16).map(Self)
    }
}
