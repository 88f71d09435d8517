//! Sockets. Each transport comes down to a [`Link`]: packets in, packets out, and an ending.

mod ack_watch;
pub(crate) mod acme_challenge;
pub(crate) mod bind;
pub(crate) mod bridge;
mod datagram_header;
pub(crate) mod flows;
pub(crate) mod identity;
mod inbox;
pub mod mux;
mod open;
mod overflow;
pub mod prefix;
pub mod proxy_header;
mod queue;
pub(crate) mod quic;
pub(crate) mod reverse_tunnel;
pub mod rtc;
pub(crate) mod saved;
pub(crate) mod source_ports;
pub(crate) mod steering;
mod stream;
pub(crate) mod tcp;
mod tcp_close;
pub(crate) mod tls;
pub(crate) mod udp;
pub(crate) mod udp_listener;
mod udp_socket;
pub mod upgrade;
pub(crate) mod upstream_request;
pub(crate) mod url_path;
pub(crate) mod ws;
mod ws_frames;
pub mod wt;

use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::task::{Context, Poll};

pub(crate) use ack_watch::AckWatch;
pub(crate) use open::{UpstreamConnection, open};
pub(crate) use queue::{Queue, SavedQueue};
use saved::SavedLink;
use serde::{Deserialize, Serialize};
pub(crate) use stream::Stream;
pub(crate) use tokio_tungstenite::tungstenite::protocol::CloseFrame;

use crate::framing::FrameError;
pub(crate) use crate::model::Arrival;
use crate::model::{Delivery, PathStats, Reason, Transport};

/// One side of a session. No call blocks, and each does a bounded amount of work.
pub trait Link {
    /// Appends received packets to `batch`. They are valid even if the result is an error.
    fn receive(&mut self, cx: &mut Context, batch: &mut Vec<Arrival>) -> ReadResult;

    /// What was wrong with the latest frame that `receive` could not read, if the link has frames.
    fn take_frame_error(&mut self) -> Option<FrameError> {
        None
    }

    /// Sends from the front of `queue`. Ready once the transport has taken all of it.
    fn poll_send(&mut self, cx: &mut Context, queue: &mut Queue) -> Poll<Result<(), LinkError>>;

    /// Lets packets that are not marked as reliable be lost, if the transport has a choice.
    fn allow_loss(&mut self, _allowed: bool) {}

    /// Makes the next `poll_send` ping the peer, if the transport supports that.
    fn ping(&mut self) {}

    /// What the transport has measured, if the link runs over TCP, QUIC or WebRTC.
    fn path_stats(&self) -> Option<PathStats> {
        None
    }

    /// What the peer has acknowledged, if the link has a handshake to answer.
    fn delivery(&mut self, _: &mut Context) -> Delivery {
        Delivery::default()
    }

    /// The most bytes that fit in one datagram, if the transport has datagrams beside its streams.
    fn datagram_size(&self) -> Option<usize> {
        None
    }

    /// Tells a client that its datagram did not reach `server`, if the transport has a way.
    fn report_bounce(&mut self, _server: SocketAddr, _: &Reason) {}

    /// Connects the UDP socket to the link's one server, which saves a route look-up for each
    /// datagram. Does nothing if another sender has been seen, so that its packets stay visible.
    fn connect_to_server(&mut self) {}

    /// Says whether the client is a player within its limits, if the link shares its socket with others.
    fn set_player(&mut self, _is_player: bool) {}

    /// Registers the socket with the calling worker's runtime, in place of the one that accepted
    /// it.
    fn move_to_current_thread(&mut self) {}

    /// Describes the link for another process, and adds its sockets to `sockets`. Returns `None` if
    /// it has state that cannot leave this one.
    fn save<'a>(&'a self, _sockets: &mut Vec<BorrowedFd<'a>>) -> Option<SavedLink> {
        None
    }

    /// Tells a link that could not be saved that its session has moved to another process.
    /// `can_resume` says whether the session would wait for the client to connect there.
    fn note_handed_over(&mut self, _can_resume: bool) {}

    /// Closes the sending half and keeps receiving, if the transport can. It may take another
    /// `poll_send` for the peer to be told.
    fn half_close(&mut self) {}

    /// Ends the link at once, with a reset if the transport has one, so that the peer cannot
    /// mistake a truncated stream for a complete one.
    fn abort(self: Box<Self>) {}

    /// Closes the link, and waits until the peer has noticed. `relayed` is the close frame that the
    /// session's other side sent.
    fn poll_close(
        &mut self,
        _: &mut Context,
        _: &Reason,
        _relayed: Option<&CloseFrame>,
    ) -> Poll<()> {
        Poll::Ready(())
    }
}

pub type ReadResult = Result<ReadStatus, LinkError>;

/// The state of a link after [`Link::receive`].
#[derive(Clone, Debug, PartialEq)]
pub enum ReadStatus {
    /// Nothing more has arrived. The task will be woken when something does.
    Waiting,
    /// More is ready. The task will not be woken for it, so the caller must read again.
    More,
    /// As `More`, and the peer's packets now travel on this transport.
    TransportChanged(Transport),
    /// The peer will send no more, but may still be listening.
    HalfClosed,
    /// The peer has left.
    Closed(Option<CloseFrame>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum LinkError {
    /// The connection is gone.
    Broken,
    /// The peer broke the protocol, and the rest of its stream cannot be read.
    Violation(Reason),
    /// An ICMP error reported that an earlier datagram was not delivered. The link still works. A
    /// link with many servers includes the server's address.
    Bounced(Reason, Option<SocketAddr>),
}

impl From<FrameError> for LinkError {
    fn from(_: FrameError) -> Self {
        Self::Violation(Reason::ProtocolError)
    }
}

/// The most packets and bytes that a link takes from a stream before other sessions get a turn.
const BATCH_PACKETS: usize = 64;
const BATCH_BYTES: usize = 64 << 10;

/// Why a server could not be reached.
pub(crate) fn upstream_error_reason(error: &std::io::Error) -> Reason {
    match error.get_ref() {
        Some(cause) if cause.is::<identity::NoSourceError>() => Reason::UpstreamSource,
        Some(cause) if cause.is::<tls::TlsError>() => Reason::UpstreamTls,
        _ if error.kind() == std::io::ErrorKind::ConnectionRefused => Reason::UpstreamRefused,
        _ => Reason::UpstreamUnreachable,
    }
}
