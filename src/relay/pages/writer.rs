//! The stream that one response is written to, which gives up on a client that has stopped reading.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::AsyncWrite;
use tokio::time::{Sleep, sleep};

use crate::relay::PendingSlot;
use crate::transport::Stream;

pub struct TimeoutWriter<'a> {
    stream: &'a mut Stream,
    /// The download's slots. Every write renews them, so the download that has stalled longest is
    /// evicted first.
    slots: &'a [PendingSlot],
    timeout: Duration,
    /// Runs only while the socket is full, so that a slow disk is not held against the client.
    stall: Option<Pin<Box<Sleep>>>,
}

impl<'a> TimeoutWriter<'a> {
    pub fn new(
        stream: &'a mut Stream,
        slots: &'a [PendingSlot],
        timeout: Option<Duration>,
    ) -> Self {
        Self { stream, slots, timeout: timeout.unwrap_or(Duration::MAX), stall: None }
    }

    /// Passes on what the stream has said, unless it has been full for too long.
    fn limit<T>(&mut self, cx: &mut Context, poll: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if poll.is_ready() {
            self.stall = None;
            return poll;
        }
        ready!(self.stall.get_or_insert_with(|| Box::pin(sleep(self.timeout))).as_mut().poll(cx));
        Poll::Ready(Err(ErrorKind::TimedOut.into()))
    }
}

impl AsyncWrite for TimeoutWriter<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut *self.stream).poll_write(cx, bytes);
        if written.is_ready() {
            self.slots.iter().for_each(PendingSlot::renew);
        }
        self.limit(cx, written)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut *self.stream).poll_flush(cx);
        self.limit(cx, flushed)
    }

    /// The connection outlives the response, so this only flushes.
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}
