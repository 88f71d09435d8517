//! What a session reports about each packet to a capture or to the inspector.

use std::net::SocketAddr;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};

use super::{Decoded, Direction, Moment, Verdict};

/// A packet and its verdict.
#[derive(Clone, Copy)]
pub struct PacketEvent<'a> {
    pub from: Direction,
    /// The payload as it arrived, before any script changed it, without framing or address prefix.
    pub data: &'a Bytes,
    pub server: Option<SocketAddr>,
    /// See [`Packet::room_port`](crate::Packet::room_port).
    pub room_port: u16,
    pub stage: Stage,
    pub verdict: &'a Verdict,
    /// A script replaced the payload.
    pub replaced: bool,
    pub decoded: Option<&'a Decoded>,
    pub now: Moment,
}

/// Where a packet got its verdict.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, EnumString, IntoStaticStr, Serialize, Deserialize,
)]
#[strum(serialize_all = "lowercase")]
pub enum Stage {
    /// In the transport, before it reached the pipeline.
    Link,
    #[default]
    Pipeline,
    /// A script created the packet.
    Script,
    /// The packet had passed, and was reported then, but could not be sent.
    Queue,
}

impl Stage {
    pub fn name(self) -> &'static str {
        self.into()
    }
}
