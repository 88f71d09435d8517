//! The link for a UDP player in a reverse tunnel.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use quinn::SendStream;

use super::{BiStream, PlayerId, ReverseTunnel};
use crate::model::Reason;
use crate::transport::inbox::PacketInbox;
use crate::transport::quic::Outbound;
use crate::transport::{Arrival, CloseFrame, Link, LinkError, Queue, ReadResult, ReadStatus};

/// Keeps a player's inbox registered with the tunnel until it is dropped.
pub struct InboxGuard {
    tunnel: Arc<ReverseTunnel>,
    id: PlayerId,
}

pub struct DatagramLink {
    guard: InboxGuard,
    /// The streams carry no data. The player is connected for as long as they are open.
    streams: BiStream,
    outbound: Outbound,
    /// While the link is closing: the large packets that are still in flight.
    unfinished: Option<BoxFuture<'static, ()>>,
}

impl InboxGuard {
    pub fn new(tunnel: &Arc<ReverseTunnel>, stream: &SendStream) -> Self {
        let id = (stream.id().index() as u32).to_be_bytes();
        tunnel.inboxes.lock().insert(id, PacketInbox::default());
        Self { tunnel: tunnel.clone(), id }
    }
}

impl Drop for InboxGuard {
    fn drop(&mut self) {
        self.tunnel.inboxes.lock().remove(&self.id);
    }
}

impl DatagramLink {
    pub fn new(guard: InboxGuard, streams: BiStream) -> Self {
        let header = || guard.id.to_vec();
        let mut outbound = Outbound::new(guard.tunnel.quic.clone(), header(), header());
        // There is no ordered stream: only a mux marks packets as reliable, and only toward clients.
        outbound.lossy = true;
        Self { guard, streams, outbound, unfinished: None }
    }
}

impl Link for DatagramLink {
    fn receive(&mut self, cx: &mut Context, batch: &mut Vec<Arrival>) -> ReadResult {
        let InboxGuard { tunnel, id } = &self.guard;
        let end = self.streams.1.poll_read(cx, &mut [0]);
        if end.is_ready() {
            tunnel.deliver_waiting();
        }
        let status = tunnel.inboxes.lock().get_mut(id).map(|inbox| inbox.receive(cx, batch));
        match end {
            Poll::Pending => status.ok_or(LinkError::Broken),
            Poll::Ready(Ok(_)) => Ok(ReadStatus::Closed(None)),
            Poll::Ready(Err(_)) => Err(LinkError::Broken),
        }
    }

    fn poll_send(&mut self, cx: &mut Context, queue: &mut Queue) -> Poll<Result<(), LinkError>> {
        self.outbound.poll_send(cx, queue)
    }

    fn poll_close(&mut self, cx: &mut Context, _: &Reason, _: Option<&CloseFrame>) -> Poll<()> {
        let in_flight = || self.outbound.finish().1.boxed();
        self.unfinished
            .get_or_insert_with(in_flight)
            .poll_unpin(cx)
            .map(|()| self.unfinished = None)
    }
}
