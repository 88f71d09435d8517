//! Many sessions on one connection, as `tollbridge.js` has them. The connection is the trunk, and
//! each session's share of it is a [`Branch`]. `docs/wire-format.md` has the frames.
//!
//! A branch can be on another worker than its trunk, which it is after a resume.

mod branch;
mod frame;
mod outbox;

pub use branch::{Branch, Ending, Inlet};
pub use frame::{Frame, HEADER, Open, SocketId};
pub use outbox::Outbox;

/// The key in a request's query that asks for a trunk, and the version that it names.
pub const QUERY: (&str, &str) = ("tollbridge", "1");
