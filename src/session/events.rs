//! What a session and its driver tell each other.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::model::{Direction, PathStats, Reason, Transport};
use crate::policy::Admitted;

/// What has happened on a link, other than a packet's arrival.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LinkEvent {
    /// The server is at this address. It comes again if another address has to be tried.
    Resolved(Admitted),
    /// The server cannot be reached.
    Unreachable(Reason),
    /// The server cannot be reached yet, and the session [waits](super::Session::may_wait) for it.
    Postponed,
    Connected,
    /// The peer is there, though it has sent no packet.
    SignOfLife,
    /// The link could not deliver a packet. The address is its sender's, if that is not the peer.
    Skipped(Reason, Option<SocketAddr>),
    /// The client's datagrams now take another of its connections, which has these figures so far.
    TransportChanged(Transport, Option<PathStats>),
    /// The peer will send no more, but may still be reading.
    HalfClosed,
    Closed,
    Broken,
    /// The peer has sent something that the link cannot read past.
    Violation(Reason),
}

/// What the session asks of its driver.
#[derive(Debug, PartialEq)]
pub enum Event {
    /// Find the server's address, and connect to it once the session [wants](super::Session::wants_server) it.
    Dial,
    Ping,
    /// Tell this side that no more will be sent.
    HalfClose(Direction),
    /// Drop the client's link. The session waits for a new one.
    AwaitResume,
    /// The session has begun to close. It goes on sending until it [is finished](super::Session::is_finished).
    Closing,
}

/// What a link has done with its queue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Written {
    All,
    Blocked,
    Broken,
}
