//! A packet, its direction and its verdict.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Reason;

/// One datagram, WebSocket message, framed TCP message, or chunk of an unframed stream.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Packet {
    /// The payload, without framing. Outside the pipeline, a `prefix` client's side has the prefix.
    #[serde(with = "crate::base64")]
    pub data: Bytes,
    /// The server that it goes to or came from, once that is known. In a room, the other end.
    pub server: Option<SocketAddr>,
    /// The name that the client gave for that server, where each packet has its own.
    pub server_name: Option<Arc<str>>,
    /// For a datagram in a room, the port of the member whose session has it. Otherwise 0.
    pub room_port: u16,
    /// It arrived as a WebSocket text message, and leaves as one if it can.
    pub text: bool,
    /// It must not be lost, even on a link that may lose others.
    pub reliable: bool,
}

impl Packet {
    /// The memory that a queued packet is charged beyond its payload, so that empty ones are not
    /// free.
    pub const OVERHEAD: usize = 128;

    pub fn new(data: impl Into<Bytes>) -> Self {
        Self { data: data.into(), ..Self::default() }
    }

    #[inline]
    pub fn copy_of(data: &[u8]) -> Self {
        Self::new(Bytes::copy_from_slice(data))
    }

    /// The bytes that this packet counts for against a memory limit.
    #[inline]
    pub fn weight(&self) -> usize {
        self.data.len() + Self::OVERHEAD
    }
}

/// The result of reading from a peer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Arrival {
    Packet(Packet),
    /// A packet that the link had to skip.
    Skipped(Reason),
    /// The peer sent something that is not a packet, which shows that it is alive.
    SignOfLife,
}

/// Which way a packet travels, named for its sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Direction {
    #[serde(rename = "client")]
    FromClient,
    #[serde(rename = "server")]
    FromServer,
}

impl Direction {
    pub const BOTH: [Self; 2] = [Self::FromClient, Self::FromServer];

    /// The sender, as scripts and the `from` label spell it.
    #[inline]
    pub fn sender(self) -> &'static str {
        match self {
            Self::FromClient => "client",
            Self::FromServer => "server",
        }
    }

    #[inline]
    pub fn reverse(self) -> Self {
        match self {
            Self::FromClient => Self::FromServer,
            Self::FromServer => Self::FromClient,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Verdict {
    Pass,
    /// The packet goes no further.
    Drop(Reason),
    /// A script has replied to the packet, which goes no further.
    Answer(Reason),
    /// The packet goes no further, and the session ends.
    Close(Reason),
}

impl Verdict {
    /// Returns the verdict's name and its reason, as script tests and `inspect` print them.
    pub fn words(&self) -> (&'static str, Option<&str>) {
        match self {
            Self::Pass => ("pass", None),
            Self::Drop(reason) => ("drop", Some(reason.label())),
            Self::Answer(reason) => ("answer", Some(reason.label())),
            Self::Close(reason) => ("close", Some(reason.label())),
        }
    }
}
