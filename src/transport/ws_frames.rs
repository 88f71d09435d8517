//! Follows the frames that a WebSocket reads, to know when it is between two messages.
//!
//! tungstenite does not say whether it holds a part of one, and a connection can move to another
//! process only if it does not.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use arrayvec::ArrayVec;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Stream;

const LONGEST_HEADER: usize = 14;

pub struct FramedStream {
    pub stream: Stream,
    pub position: FramePosition,
}

#[derive(Default)]
pub struct FramePosition {
    /// The start of the next frame's header.
    header: ArrayVec<u8, LONGEST_HEADER>,
    payload_left: u64,
    /// The last data frame was not the final one of its message.
    is_in_message: bool,
}

impl FramePosition {
    pub fn is_between_messages(&self) -> bool {
        self.header.is_empty() && self.payload_left == 0 && !self.is_in_message
    }

    pub fn advance(&mut self, mut bytes: &[u8]) {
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
        self.header.clear();
    }
}

impl AsyncRead for FramedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        self.position.advance(&buffer.filled()[before..]);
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
        }
    }
}
