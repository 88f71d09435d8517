//! A WebTransport session as a link. `docs/reference/webtransport.md` has how packets travel on it.

use std::mem::take;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::{BoxFuture, Fuse, FusedFuture};
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt};
use quinn::{Connection, RecvStream, SendStream};

use super::session::{self, WtSession};
use super::{http3, inbound};
use crate::framing::Deframer;
use crate::model::{Delivery, Framing, PathStats, Reason};
use crate::transport::quic::Outbound;
use crate::transport::ws::close_frame;
use crate::transport::{
    Arrival, BATCH_BYTES, BATCH_PACKETS, CloseFrame, Link, LinkError, Queue, ReadResult, ReadStatus,
};

/// How long a close is delayed, because a browser discards what the page has not read when the
/// session closes.
const CLOSE_DELAY: Duration = Duration::from_millis(100);

pub struct WtLink {
    quic: Connection,
    request: Option<SendStream>,
    _control: (SendStream, Option<RecvStream>),
    outbound: Outbound,
    unreliable: BoxStream<'static, Option<Arrival>>,
    opening: Fuse<BoxFuture<'static, Option<(SendStream, RecvStream)>>>,
    ordered: Option<RecvStream>,
    decoder: Deframer,
    ending: Fuse<BoxFuture<'static, ReadResult>>,
    /// How the session ended. It is reported after all earlier packets have been read.
    end: Option<ReadResult>,
    ping_due: bool,
    pong_due: bool,
    /// Our close frame, and the future that sends it.
    closing: Option<(CloseFrame, Fuse<BoxFuture<'static, ()>>)>,
}

impl WtLink {
    pub fn new(session: WtSession, max_packet: usize) -> Self {
        let WtSession { quic, request, control } = session;
        let id = request.0.id().into();
        Self {
            request: Some(request.0),
            _control: control,
            outbound: Outbound::new(
                quic.clone(),
                http3::numbers(&[id / 4]),
                http3::numbers(&[http3::ONE_WAY_STREAM, id]),
            ),
            unreliable: inbound::unreliable(&quic, id, max_packet),
            opening: open_ordered(quic.clone(), id).boxed().fuse(),
            ordered: None,
            decoder: Deframer::new(Framing::U32BE, max_packet),
            ending: session::ending(quic.clone(), request.1).boxed().fuse(),
            end: None,
            ping_due: false,
            pong_due: false,
            closing: None,
            quic,
        }
    }

    /// Polls for the opening of the ordered stream, and for the end of the session.
    fn watch(&mut self, cx: &mut Context) {
        if let Poll::Ready(Some((send, receive))) = self.opening.poll_unpin(cx) {
            (self.outbound.ordered, self.ordered) = (Some(send), Some(receive));
        }
        if let Poll::Ready(end) = self.ending.poll_unpin(cx) {
            self.end = Some(end);
        }
    }

    fn read_unreliable(&mut self, cx: &mut Context, batch: &mut Vec<Arrival>) -> ReadStatus {
        for _ in 0..BATCH_PACKETS {
            let Poll::Ready(Some(arrival)) = self.unreliable.poll_next_unpin(cx) else {
                return ReadStatus::Waiting;
            };
            batch.extend(arrival);
        }
        ReadStatus::More
    }

    fn read_ordered(&mut self, cx: &mut Context, batch: &mut Vec<Arrival>) -> ReadResult {
        let Some(stream) = &mut self.ordered else { return Ok(ReadStatus::Waiting) };
        // Every four bytes may be a packet, and each packet a call into Lua.
        let (mut buffer, enough) = ([0; BATCH_BYTES / 16], batch.len() + BATCH_PACKETS);
        for _ in 0..16 {
            let Poll::Ready(read) = stream.poll_read(cx, &mut buffer) else {
                return Ok(ReadStatus::Waiting);
            };
            let Ok(size @ 1..) = read else {
                self.decoder.finish(batch);
                self.ordered = None;
                if read.is_err() {
                    self.fail();
                }
                return Ok(ReadStatus::Waiting);
            };
            self.decoder.feed(&buffer[..size], batch)?;
            if batch.len() >= enough {
                break;
            }
        }
        Ok(ReadStatus::More)
    }

    fn fail(&mut self) {
        self.end.get_or_insert(Err(LinkError::Broken));
    }

    /// The session closes only once the peer has acknowledged what was sent before.
    fn start_close(&mut self, frame: CloseFrame) -> BoxFuture<'static, ()> {
        let ((ordered, singles), request) = (self.outbound.finish(), self.request.take());
        Box::pin(async move {
            singles.await;
            if let Some(mut ordered) = ordered {
                let _ = ordered.finish();
                let _ = ordered.stopped().await;
            }
            tokio::time::sleep(CLOSE_DELAY).await;
            if let Some(mut request) = request {
                session::send_close(&mut request, &frame).await;
            }
        })
    }
}

impl Link for WtLink {
    fn receive(&mut self, cx: &mut Context, batch: &mut Vec<Arrival>) -> ReadResult {
        self.watch(cx);
        if take(&mut self.pong_due) && self.end.is_none() {
            batch.push(Arrival::SignOfLife);
        }
        let statuses = [self.read_unreliable(cx, batch), self.read_ordered(cx, batch)?];
        if statuses.contains(&ReadStatus::More) {
            return Ok(ReadStatus::More);
        }
        self.end.clone().unwrap_or(Ok(ReadStatus::Waiting))
    }

    fn poll_send(&mut self, cx: &mut Context, queue: &mut Queue) -> Poll<Result<(), LinkError>> {
        self.watch(cx);
        if self.end.is_some() {
            return Poll::Ready(Err(LinkError::Broken));
        }
        if take(&mut self.ping_due) {
            self.pong_due = true;
            cx.waker().wake_by_ref();
        }
        self.outbound.poll_send(cx, queue).map(|sent| sent.inspect_err(|_| self.fail()))
    }

    fn allow_loss(&mut self, allowed: bool) {
        self.outbound.lossy = allowed;
    }

    /// QUIC has pings of its own, and ends a connection that does not answer them. So one that is
    /// still open is a sign of life.
    fn ping(&mut self) {
        self.ping_due = true;
    }

    fn datagram_size(&self) -> Option<usize> {
        self.outbound.datagram_size()
    }

    fn delivery(&mut self, cx: &mut Context) -> Delivery {
        self.watch(cx);
        let acknowledged = self.quic.stats().frame_rx.acks;
        Delivery { acknowledged, is_pending: true, has_left: self.end.is_some() }
    }

    fn path_stats(&self) -> Option<PathStats> {
        let path = self.quic.stats().path;
        Some(PathStats {
            rtt: path.rtt,
            rtt_deviation: None,
            least_rtt: None,
            segments_sent: path.sent_packets as u32,
            segments_resent: path.lost_packets as u32,
        })
    }

    fn poll_close(
        &mut self,
        cx: &mut Context,
        reason: &Reason,
        relayed: Option<&CloseFrame>,
    ) -> Poll<()> {
        if self.closing.is_none() {
            let frame = close_frame(reason, relayed);
            self.closing = Some((frame.clone(), self.start_close(frame).fuse()));
        }
        if let Some((_, work)) = &mut self.closing {
            let _ = work.poll_unpin(cx);
        }
        self.watch(cx);
        if self.ending.is_terminated() { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl Drop for WtLink {
    fn drop(&mut self) {
        match &self.closing {
            Some(_) if self.ending.is_terminated() => self.quic.close(http3::NO_ERROR.into(), b""),
            // There was no time to close the session, so the connection's close says why.
            Some((last, _)) => self.quic.close(u16::from(last.code).into(), last.reason.as_bytes()),
            None => self.quic.close(http3::CANCELLED.into(), b""),
        }
    }
}

async fn open_ordered(quic: Connection, session: u64) -> Option<(SendStream, RecvStream)> {
    if quic.side().is_client() {
        let (mut send, receive) = quic.open_bi().await.ok()?;
        send.write_all(&http3::numbers(&[http3::TWO_WAY_STREAM, session])).await.ok()?;
        return Some((send, receive));
    }
    loop {
        let (send, mut receive) = quic.accept_bi().await.ok()?;
        if http3::read_number(&mut receive).await == Some(http3::TWO_WAY_STREAM)
            && http3::read_number(&mut receive).await == Some(session)
        {
            return Some((send, receive));
        }
    }
}
