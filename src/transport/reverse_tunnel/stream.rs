//! The link for a TCP player in a reverse tunnel.

use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse, FusedFuture};
use quinn::{RecvStream, SendStream};

use super::BiStream;
use crate::framing::{self, Deframer, FrameError};
use crate::model::{Framing, Reason};
use crate::transport::tcp::poll_write_all;
use crate::transport::{
    Arrival, BATCH_BYTES, CloseFrame, Link, LinkError, Queue, ReadResult, ReadStatus,
};

/// Bytes that were written are still delivered after the link is dropped.
pub struct StreamLink {
    send: SendStream,
    receive: RecvStream,
    framing: Framing,
    decoder: Deframer,
    /// The rest of a packet that the stream took only part of.
    unsent: Bytes,
    /// Resolves to whether the peer stopped reading early. A link that sends nothing would not
    /// notice otherwise.
    hung_up: Fuse<BoxFuture<'static, bool>>,
}

impl StreamLink {
    pub fn new((send, receive): BiStream, framing: Framing, max_packet: usize) -> Self {
        let hung_up = send.stopped().map(|end| end != Ok(None)).boxed().fuse();
        let decoder = Deframer::new(framing, max_packet);
        Self { send, receive, framing, decoder, unsent: Bytes::new(), hung_up }
    }
}

impl Link for StreamLink {
    fn receive(&mut self, cx: &mut Context, batch: &mut Vec<Arrival>) -> ReadResult {
        // Each byte of a framed stream may be a packet, and each packet a call into Lua.
        let mut buffer = [0; BATCH_BYTES / 16];
        for _ in 0..if self.framing.is_raw() { 16 } else { 1 } {
            match self.receive.poll_read(cx, &mut buffer).map_err(|_| LinkError::Broken)? {
                Poll::Pending => return Ok(ReadStatus::Waiting),
                Poll::Ready(0) => {
                    self.decoder.finish(batch);
                    return Ok(ReadStatus::HalfClosed);
                }
                Poll::Ready(size) => {
                    self.decoder.feed(&buffer[..size], batch)?;
                }
            }
        }
        Ok(ReadStatus::More)
    }

    fn take_frame_error(&mut self) -> Option<FrameError> {
        self.decoder.take_error()
    }

    fn poll_send(&mut self, cx: &mut Context, queue: &mut Queue) -> Poll<Result<(), LinkError>> {
        if self.hung_up.poll_unpin(cx) == Poll::Ready(true) {
            return Poll::Ready(Err(LinkError::Broken));
        }
        loop {
            ready!(poll_write_all(&mut self.send, cx, &mut self.unsent))?;
            let Some(packet) = queue.front() else { return Poll::Ready(Ok(())) };
            let mut framed = Vec::new();
            match framing::encode(self.framing, &packet.data, &mut framed) {
                Ok(()) => {
                    queue.pop_sent();
                    self.unsent = framed.into();
                }
                Err(reason) => queue.drop_oldest(reason),
            }
        }
    }

    fn half_close(&mut self) {
        let _ = self.send.finish();
    }

    /// Waits until the peer has all that was written, since the tunnel may close next.
    fn poll_close(&mut self, cx: &mut Context, _: &Reason, _: Option<&CloseFrame>) -> Poll<()> {
        self.half_close();
        let _ = self.hung_up.poll_unpin(cx);
        if self.hung_up.is_terminated() { Poll::Ready(()) } else { Poll::Pending }
    }
}
