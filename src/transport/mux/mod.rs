//! Multiplexes many sessions over one connection from `tollbridge.js`. Each session has a
//! [`Channel`]. A mux can also have a datagram path: a second connection that carries only the
//! frames that may be lost. `docs/reference/wire-format.md` describes the frames.
//!
//! After a resume, a channel can be on another worker than its mux.

mod channel;
mod fragments;
mod frame;
mod outbox;

pub(crate) use channel::{Channel, ChannelEnd, ChannelSender, ServerStatus};
pub(crate) use fragments::FrameReassembly;
pub(crate) use frame::{Credentials, OpenRequest, ROOM_ENDS, SocketId, read_ends};
pub use frame::{HEADER, MuxFrame};
pub(crate) use outbox::MuxOutbox;

/// The key in a request's query that asks for a mux. Its value is a [`MuxVersion`].
pub(crate) const QUERY_KEY: &str = "tollbridge";

#[derive(Clone, Copy, PartialEq, strum::EnumString)]
pub enum MuxVersion {
    /// The HTTP request identifies the client, and there is no `HELLO` from it.
    #[strum(serialize = "1")]
    One,
    /// The client's first frame says whether this is a mux or a datagram path, and whose.
    #[strum(serialize = "2")]
    Two,
}
