//! Many sessions on one connection, as `tollbridge.js` has them. The connection is the trunk, and
//! each session's share of it is a [`Channel`]. A trunk can also have a datagram path, which is a
//! second connection that carries only what may be lost. `docs/reference/wire-format.md` has the frames.
//!
//! A branch can be on another worker than its trunk, which it is after a resume.

mod channel;
mod fragments;
mod frame;
mod outbox;

pub use channel::{Channel, ChannelEnd, ChannelSender, ServerStatus};
pub use fragments::FrameReassembly;
pub use frame::{Credentials, HEADER, MuxFrame, OpenRequest, SocketId};
pub use outbox::Outbox;

/// The key in a request's query that asks for a trunk. Its value is a [`MuxVersion`].
pub const QUERY_KEY: &str = "tollbridge";

#[derive(Clone, Copy, PartialEq)]
pub enum MuxVersion {
    /// The request says all that there is to know of the client.
    One,
    /// The client's first frame says whether this is a trunk or a datagram path, and whose.
    Two,
}

impl MuxVersion {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "1" => Some(Self::One),
            "2" => Some(Self::Two),
            _ => None,
        }
    }
}
