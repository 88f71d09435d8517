//! Sockets. Each transport comes down to a [`Link`]: packets in, packets out, and an ending.

mod ack_watch;
pub mod bind;
mod datagram_header;
mod flows;
pub mod identity;
mod inbox;
pub mod mux;
mod open;
mod overflow;
pub mod prefix;
pub mod proxy_header;
mod queue;
pub mod quic;
pub mod reverse_tunnel;
pub mod source_ports;
mod stream;
pub mod tcp;
mod tcp_close;
pub mod tls;
pub mod udp;
pub mod udp_listener;
pub mod upgrade;
pub mod upstream_request;
pub mod ws;
pub mod wt;

use std::net::SocketAddr;
use std::task::{Context, Poll};

pub use ack_watch::AckWatch;
pub use open::{UpstreamConnection, open};
pub use queue::Queue;
pub use stream::Stream;
pub use tokio_tungstenite::tungstenite::protocol::CloseFrame;

pub use crate::model::Arrival;
use crate::model::{Delivery, PathFigures, Reason, Transport};

/// One side of a session. No call blocks, and each does a bounded amount of work.
pub trait Link {
    /// Appends a batch of what has arrived. The batch stands even if the result is a fault.
    fn receive(
        &mut self,
        cx: &mut Context,
        batch: &mut Vec<Arrival>,
    ) -> Result<ReadStatus, LinkError>;

    /// Sends from the front of `queue`. Ready once the system has all of it.
    fn poll_send(&mut self, cx: &mut Context, queue: &mut Queue) -> Poll<Result<(), LinkError>>;

    /// Lets packets that are not marked as reliable be lost, if the transport has a choice.
    fn allow_loss(&mut self, _allowed: bool) {}

    /// Has the next `poll_send` ask the peer for a sign of life, if the transport has a way.
    fn ping(&mut self) {}

    /// What the transport has measured, if the link runs over TCP or QUIC.
    fn figures(&self) -> Option<PathFigures> {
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

    /// Has the kernel turn away every sender but the link's one UDP server, which saves it a route
    /// look-up for each datagram. A link that has had another sender goes on showing them.
    fn connect_to_server(&mut self) {}

    /// Has the calling worker watch the socket, in place of the one that accepted it.
    fn move_to_current_thread(&mut self) {}

    /// Tells the peer that no more will be sent while still hearing it, if the transport can.
    /// It may take another `poll_send` to get that out.
    fn half_close(&mut self) {}

    /// Ends the link at once and, if the transport can, so that what was sent cannot pass for all.
    fn abort(self: Box<Self>) {}

    /// Ends the link, and waits until the peer has noticed. `relayed` is what the session's other
    /// side said as it left.
    fn poll_close(
        &mut self,
        _: &mut Context,
        _: &Reason,
        _relayed: Option<&CloseFrame>,
    ) -> Poll<()> {
        Poll::Ready(())
    }
}

/// What is left to receive.
#[derive(Clone, Debug, PartialEq)]
pub enum ReadStatus {
    /// Nothing for now. The task will be woken.
    Waiting,
    /// More than one batch. The task will not be woken for it.
    More,
    /// As `More`, and the peer's packets now travel on this transport.
    Moved(Transport),
    /// The peer will send no more, but may still be listening.
    HalfClosed,
    /// The peer has left.
    Closed(Option<CloseFrame>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum LinkError {
    /// The connection is gone.
    Broken,
    /// The peer sent what cannot be read past.
    Violation(Reason),
    /// An earlier datagram came back undelivered. The link still works. One that has many servers
    /// says whose it was.
    Bounced(Reason, Option<SocketAddr>),
}

/// The most packets and bytes that a link takes from a stream before other sessions get a turn.
const BATCH_PACKETS: usize = 64;
const BATCH_BYTES: usize = 64 << 10;

/// Why a server could not be reached.
pub fn upstream_error_reason(error: &std::io::Error) -> Reason {
    match error.kind() {
        _ if error.get_ref().is_some_and(|it| it.is::<identity::NoSourceError>()) => {
            Reason::UpstreamSource
        }
        _ if error.get_ref().is_some_and(|it| it.is::<tls::TlsError>()) => Reason::UpstreamTls,
        std::io::ErrorKind::ConnectionRefused => Reason::UpstreamRefused,
        _ => Reason::UpstreamUnreachable,
    }
}
