//! A UDP player on a line, as a link.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use quinn::SendStream;

use super::{Number, ReverseTunnel, Streams};
use crate::model::Reason;
use crate::transport::inbox::Inbox;
use crate::transport::quic::Outbound;
use crate::transport::{Arrival, CloseFrame, Inflow, Link, LinkError, Queue};

/// Keeps an inbox on the line.
pub struct Seat {
    line: Arc<ReverseTunnel>,
    number: Number,
}

pub struct DatagramLink {
    seat: Seat,
    /// They carry nothing. The player lasts as long as they are open.
    streams: Streams,
    outbound: Outbound,
    /// Once it is closing: the large packets that are still under way.
    last_packets: Option<BoxFuture<'static, ()>>,
}

impl Seat {
    pub fn new(line: &Arc<ReverseTunnel>, stream: &SendStream) -> Self {
        let number = (stream.id().index() as u32).to_be_bytes();
        line.inboxes().insert(number, Inbox::default());
        Self { line: line.clone(), number }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.line.inboxes().remove(&self.number);
    }
}

impl DatagramLink {
    pub fn new(seat: Seat, streams: Streams) -> Self {
        let header = || seat.number.to_vec();
        let mut outbound = Outbound::new(seat.line.quic.clone(), header(), header());
        // There is no ordered stream: only a trunk marks packets as reliable, and only toward clients.
        outbound.lossy = true;
        Self { seat, streams, outbound, last_packets: None }
    }
}

impl Link for DatagramLink {
    fn receive(&mut self, cx: &mut Context, batch: &mut Vec<Arrival>) -> Result<Inflow, LinkError> {
        let Seat { line, number } = &self.seat;
        let end = self.streams.1.poll_read(cx, &mut [0]);
        if end.is_ready() {
            line.deliver_waiting();
        }
        let flow = line.inboxes().get_mut(number).map(|inbox| inbox.receive(cx, batch));
        match end {
            Poll::Pending => flow.ok_or(LinkError::Broken),
            Poll::Ready(Ok(_)) => Ok(Inflow::Closed(None)),
            Poll::Ready(Err(_)) => Err(LinkError::Broken),
        }
    }

    fn poll_send(&mut self, cx: &mut Context, queue: &mut Queue) -> Poll<Result<(), LinkError>> {
        self.outbound.poll_send(cx, queue)
    }

    fn poll_close(&mut self, cx: &mut Context, _: &Reason, _: Option<&CloseFrame>) -> Poll<()> {
        let under_way = || self.outbound.wind_up().1.boxed();
        self.last_packets.get_or_insert_with(under_way).poll_unpin(cx).map(|()| {
            self.last_packets = None;
        })
    }
}
