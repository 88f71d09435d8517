//! Sends each packet as a datagram, on a stream of its own, or on the ordered stream. When one of
//! the three is blocked, the others continue.

use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use quinn::{Connection, SendStream};
use tokio::time::{Instant, sleep, timeout_at};

use super::tuning::{ONE_WAY_STREAMS, STREAM_TIMEOUT};
use crate::model::Packet;
use crate::transport::tcp::poll_write_all;
use crate::transport::{LinkError, Queue};

/// `H3_REQUEST_CANCELLED`, the code with which an abandoned stream is reset.
const CANCELLED: u32 = 0x010c;
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub struct Outbound {
    quic: Connection,
    pub lossy: bool,
    datagram_header: Vec<u8>,
    single_header: Bytes,
    /// A datagram that waits for room.
    datagram: Option<BoxFuture<'static, ()>>,
    /// A packet that is being written to a stream of its own.
    single: Option<BoxFuture<'static, Option<(PacketStream, Instant)>>>,
    /// Packet streams that are written, and not yet acknowledged or timed out.
    in_flight: FuturesUnordered<BoxFuture<'static, ()>>,
    /// `None` until the client has opened the ordered stream.
    pub ordered: Option<SendStream>,
    /// The rest of a packet that the ordered stream took only part of.
    unsent: Bytes,
}

#[derive(Clone, Copy)]
enum SendMode {
    Datagram,
    PacketStream,
    Ordered,
}

/// A stream for one packet. Dropping it resets the stream, so the peer never mistakes part of a
/// packet for the whole.
struct PacketStream(SendStream);

impl Outbound {
    /// The headers go before a packet in a datagram, and before one on a stream of its own.
    pub fn new(quic: Connection, datagram_header: Vec<u8>, single_header: Vec<u8>) -> Self {
        Self {
            quic,
            lossy: false,
            datagram_header,
            single_header: single_header.into(),
            datagram: None,
            single: None,
            in_flight: FuturesUnordered::new(),
            ordered: None,
            unsent: Bytes::new(),
        }
    }

    pub fn poll_send(
        &mut self,
        cx: &mut Context,
        queue: &mut Queue,
    ) -> Poll<Result<(), LinkError>> {
        loop {
            let is_free = [self.poll_datagram(cx), self.poll_single(cx), self.poll_ordered(cx)?];
            if queue.is_empty() {
                let is_done =
                    self.datagram.is_none() && self.single.is_none() && self.unsent.is_empty();
                return if is_done { Poll::Ready(Ok(())) } else { Poll::Pending };
            }
            let room = self.lossy.then(|| self.datagram_size()).flatten();
            let mode = |packet: &Packet| match packet.data.len() {
                _ if packet.reliable || !self.lossy => SendMode::Ordered,
                size if Some(size) <= room => SendMode::Datagram,
                _ => SendMode::PacketStream,
            };
            let Some(packet) = queue.pop_first_sent(|it| is_free[mode(it) as usize]) else {
                return Poll::Pending;
            };
            match mode(&packet) {
                SendMode::Datagram => self.start_datagram(&packet.data),
                SendMode::PacketStream => self.start_single(packet.data),
                SendMode::Ordered => {
                    let length = (packet.data.len() as u32).to_be_bytes();
                    self.unsent = [&length, &packet.data[..]].concat().into();
                }
            }
        }
    }

    /// The largest packet that fits in a datagram on the present path.
    pub fn datagram_size(&self) -> Option<usize> {
        self.quic.max_datagram_size()?.checked_sub(self.datagram_header.len())
    }

    /// Returns the ordered stream, and a future that ends when no packet stream is in flight.
    pub fn finish(&mut self) -> (Option<SendStream>, impl Future<Output = ()> + use<>) {
        (self.ordered.take(), std::mem::take(&mut self.in_flight).collect())
    }

    /// Errors are ignored. The receiving half reports a closed connection, and any other error is
    /// equivalent to packet loss.
    fn start_datagram(&mut self, payload: &[u8]) {
        let datagram = Bytes::from([&self.datagram_header, payload].concat());
        if self.quic.datagram_send_buffer_space() >= datagram.len() {
            let _ = self.quic.send_datagram(datagram);
        } else {
            let quic = self.quic.clone();
            self.datagram =
                Some(async move { drop(quic.send_datagram_wait(datagram).await) }.boxed());
        }
    }

    fn start_single(&mut self, payload: Bytes) {
        let (quic, mut chunks) = (self.quic.clone(), [self.single_header.clone(), payload]);
        let deadline = Instant::now() + STREAM_TIMEOUT;
        let write = async move {
            let mut single = PacketStream(quic.open_uni().await.ok()?);
            single.0.set_priority(1).ok()?;
            single.0.write_all_chunks(&mut chunks).await.ok()?;
            single.0.finish().ok()?;
            Some((single, deadline))
        };
        self.single = Some(timeout_at(deadline, write).map(|it| it.ok().flatten()).boxed());
    }

    fn poll_datagram(&mut self, cx: &mut Context) -> bool {
        self.datagram.take_if(|waiting| waiting.poll_unpin(cx).is_ready());
        self.datagram.is_none()
    }

    fn poll_single(&mut self, cx: &mut Context) -> bool {
        if let Some(Poll::Ready(written)) = self.single.as_mut().map(|it| it.poll_unpin(cx)) {
            self.single = None;
            self.in_flight
                .extend(written.map(|(single, deadline)| single.wait_for_ack(deadline).boxed()));
        }
        while !self.in_flight.is_empty() && self.in_flight.poll_next_unpin(cx).is_ready() {}
        self.single.is_none() && self.in_flight.len() < ONE_WAY_STREAMS
    }

    fn poll_ordered(&mut self, cx: &mut Context) -> Result<bool, LinkError> {
        let Some(stream) = &mut self.ordered else { return Ok(false) };
        Ok(poll_write_all(stream, cx, &mut self.unsent)?.is_ready())
    }
}

impl PacketStream {
    /// Polls until the stream is acknowledged: quinn then forgets it, and `priority` fails.
    /// Awaiting `stopped` would let a peer leak memory, because quinn keeps that waiter if the
    /// stream is then reset.
    async fn wait_for_ack(self, deadline: Instant) {
        while self.0.priority().is_ok() && Instant::now() < deadline {
            sleep(POLL_INTERVAL).await;
        }
    }
}

impl Drop for PacketStream {
    fn drop(&mut self) {
        // This fails if all of it has arrived.
        let _ = self.0.reset(CANCELLED.into());
    }
}
