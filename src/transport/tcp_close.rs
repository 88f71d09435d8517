//! Closes a TCP connection without losing the last bytes that were sent on it.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::AsyncWrite;
use tokio::time::{Sleep, sleep};

use super::{BATCH_BYTES, Stream, tcp};
use crate::sys;

/// How much is read and thrown away from a peer that goes on sending.
const MAX_DISCARDED: usize = 1 << 20;
/// The kernel does not signal the last acknowledgement, so the socket is polled this often.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct TcpCloser {
    discarded: usize,
    timer: Option<Pin<Box<Sleep>>>,
}

impl TcpCloser {
    /// Ends our side, then discards what the peer sends until it ends its own. Closing a socket that
    /// has unread bytes would reset the connection, and lose what is still on its way out.
    pub fn poll_end(&mut self, stream: &mut Stream, cx: &mut Context) -> Poll<()> {
        let ended = Pin::new(&mut *stream).poll_shutdown(cx).map(drop);
        while self.discarded < MAX_DISCARDED {
            match ready!(tcp::poll_read(stream.socket_mut(), cx, BATCH_BYTES, <[u8]>::len)) {
                Ok(size @ 1..) => self.discarded += size,
                _ => return ended,
            }
        }
        ready!(ended);
        self.poll_acknowledged(stream, cx)
    }

    /// Ready once the peer has acknowledged what was sent.
    pub fn poll_acknowledged(&mut self, stream: &Stream, cx: &mut Context) -> Poll<()> {
        while sys::tcp_is_delivering(stream.socket()).unwrap_or(false) {
            let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(POLL_INTERVAL)));
            ready!(timer.as_mut().poll(cx));
            self.timer = None;
        }
        Poll::Ready(())
    }
}
