//! What a session tells those who keep a record of it: a capture, or the inspector.

use std::net::SocketAddr;

use bytes::Bytes;

use super::{Decoded, Direction, Moment, Verdict};

/// A packet, and what became of it.
#[derive(Clone, Copy)]
pub struct PacketEvent<'a> {
    pub from: Direction,
    /// As it arrived, before any script changed it, and without framing or address prefix.
    pub data: &'a Bytes,
    pub server: Option<SocketAddr>,
    pub stage: Stage,
    pub verdict: &'a Verdict,
    /// A script gave the other side different bytes.
    pub replaced: bool,
    pub decoded: Option<&'a Decoded>,
    pub now: Moment,
}

/// Where a packet met its verdict.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// Before the pipeline, which never saw it.
    Link,
    #[default]
    Pipeline,
    /// A script made it.
    Script,
    /// It had passed, and was sighted then, but could not be sent.
    Queue,
}

impl Stage {
    pub const ALL: [Self; 4] = [Self::Link, Self::Pipeline, Self::Script, Self::Queue];

    pub fn name(self) -> &'static str {
        match self {
            Self::Link => "link",
            Self::Pipeline => "pipeline",
            Self::Script => "script",
            Self::Queue => "queue",
        }
    }
}
