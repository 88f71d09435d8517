//! Where a session is on a `lan` route.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::ParseIntError;
use std::str::FromStr;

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

/// Whether a ticket's `room` claim has the form of a link's secret. It is then that secret.
pub fn is_room_secret(claim: &str) -> bool {
    claim.len() == 32 && claim.bytes().all(|it| it.is_ascii_hexdigit())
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
