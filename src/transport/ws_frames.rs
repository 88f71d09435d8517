//! Reads a socket for tungstenite, and follows the frames to know what is left of them.
//!
//! tungstenite does not say whether it holds any input. If it holds none, the connection can move to
//! another process, and need not be polled until its socket is readable.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use arrayvec::ArrayVec;
use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::coop;

use super::{Stream, tcp};

const LONGEST_HEADER: usize = 14;
const READ_SIZE: usize = 16 << 10;
/// How much surplus costs one of a task's 128 units of tokio's budget. A whole batch has to leave
/// enough of them for the session's other reads and writes.
const SURPLUS_PER_UNIT: usize = 2 << 10;

pub struct FramedStream {
    pub stream: Stream,
    pub position: FramePosition,
    /// What tungstenite had no room for. So its buffer can be small, and a burst is still one read.
    surplus: Bytes,
}

#[derive(Default)]
pub struct FramePosition {
    /// The start of the next frame's header.
    header: ArrayVec<u8, LONGEST_HEADER>,
    payload_left: u64,
    /// The last data frame was not the final one of its message.
    is_in_message: bool,
    /// How many messages and control frames have had their last header read, but are not taken yet.
    untaken: usize,
}

impl FramedStream {
    /// `early` is what was read past the end of the handshake.
    pub fn new(stream: Stream, early: &[u8]) -> Self {
        let mut position = FramePosition::default();
        position.advance(early);
        Self { stream, position, surplus: Bytes::copy_from_slice(early) }
    }
}

impl FramePosition {
    pub fn is_drained(&self) -> bool {
        self.untaken == 0 && self.is_between_messages()
    }

    /// Notes that tungstenite has returned a message or a control frame.
    pub fn take_message(&mut self) {
        self.untaken = self.untaken.saturating_sub(1);
    }

    fn is_between_messages(&self) -> bool {
        self.header.is_empty() && self.payload_left == 0 && !self.is_in_message
    }

    fn advance(&mut self, mut bytes: &[u8]) {
        loop {
            let skipped = self.payload_left.min(bytes.len() as u64);
            self.payload_left -= skipped;
            let Some((&next, rest)) = bytes[skipped as usize..].split_first() else { return };
            self.header.push(next);
            self.read_header();
            bytes = rest;
        }
    }

    /// Does nothing until the header is whole.
    fn read_header(&mut self) {
        let &[first, second, ref rest @ ..] = &self.header[..] else { return };
        let (short, mask) = (second & 0x7f, if second & 0x80 == 0 { 0 } else { 4 });
        let extended = [2, 8].get(usize::from(short).wrapping_sub(126)).copied().unwrap_or(0);
        if rest.len() < extended + mask {
            return;
        }
        let long = rest[..extended].iter().fold(0, |high, &low| high << 8 | u64::from(low));
        self.payload_left = if extended == 0 { short.into() } else { long };
        let (is_final, is_control) = (first & 0x80 != 0, first & 0x08 != 0);
        self.is_in_message = if is_control { self.is_in_message } else { !is_final };
        self.untaken += usize::from(is_final || is_control);
        self.header.clear();
    }
}

impl AsyncRead for FramedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let Self { stream, position, surplus } = &mut *self;
        if surplus.is_empty() {
            return tcp::poll_read(stream, cx, READ_SIZE, |bytes| {
                position.advance(bytes);
                let (now, later) = bytes.split_at(bytes.len().min(buffer.remaining()));
                buffer.put_slice(now);
                *surplus = Bytes::copy_from_slice(later);
            });
        }
        let size = surplus.len().min(buffer.remaining());
        // Otherwise a message of countless empty fragments would hold the worker.
        if surplus.len() % SURPLUS_PER_UNIT < size {
            ready!(coop::poll_proceed(cx)).made_progress();
        }
        buffer.put_slice(&surplus.split_to(size));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for FramedStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_end_of_a_whole_message_is_between_messages() {
        let messages = [
            b"\x82\x80mask".to_vec(),
            [&b"\x82\xfe\x01\x00mask"[..], &[0x82; 256]].concat(),
            [&b"\x82\x7f\0\0\0\0\0\x01\0\0"[..], &[0; 65_536]].concat(),
            // Two fragments, with a ping between them.
            b"\x01\x01a\x89\x01p\x80\x01b".to_vec(),
        ];
        for step in [1, 3, 1_000] {
            let mut position = FramePosition::default();
            for message in &messages {
                let mut is_between = |bytes| {
                    position.advance(bytes);
                    position.is_between_messages()
                };
                let found: Vec<_> = message.chunks(step).map(&mut is_between).collect();
                assert_eq!(found.iter().position(|&it| it), Some(found.len() - 1));
            }
            for _ in 0..=messages.len() {
                assert!(!position.is_drained());
                position.take_message();
            }
            assert!(position.is_drained());
        }
    }

    #[test]
    fn a_control_frame_that_is_not_final_still_waits_to_be_taken() {
        let mut position = FramePosition::default();
        position.advance(b"\x09\x80mask");
        assert!(!position.is_drained());
    }
}
