//! A TCP connection, with or without TLS.

use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;

use super::tcp::KERNEL_BACKLOG;
use crate::model::Delivery;
use crate::sys;

/// What is written to a secure stream has reached the kernel only once it is flushed.
pub enum Stream {
    Plain(TcpStream),
    Secure(Box<Secure>),
}

const _: () = assert!(size_of::<Stream>() == size_of::<TcpStream>());

pub struct Secure {
    tls: TlsStream<TcpStream>,
    /// Whether the last read left nothing with rustls, which may otherwise hold data although the
    /// socket is not readable.
    drained: bool,
    writing: Writing,
}

#[derive(PartialEq)]
enum Writing {
    Open,
    /// The next flush sends close_notify, and then the FIN.
    Ending,
    Ended,
}

impl Stream {
    pub(super) fn secure(mut tls: TlsStream<TcpStream>) -> Self {
        // Data that rustls has buffered can no longer be dropped, so its buffer is limited to one
        // write.
        let limit = Some(KERNEL_BACKLOG);
        match &mut tls {
            TlsStream::Client(tls) => tls.get_mut().1.set_buffer_limit(limit),
            TlsStream::Server(tls) => tls.get_mut().1.set_buffer_limit(limit),
        }
        Self::Secure(Box::new(Secure { tls, drained: false, writing: Writing::Open }))
    }

    pub fn is_secure(&self) -> bool {
        matches!(self, Self::Secure(_))
    }

    /// The socket, if it is all that there is to the stream.
    pub(super) fn plain_socket(&self) -> Option<BorrowedFd<'_>> {
        if let Self::Plain(socket) = self { Some(socket.as_fd()) } else { None }
    }

    /// Moves the socket to the calling thread's runtime, so that its events wake no other thread.
    pub fn reregister(&mut self) -> io::Result<()> {
        // rustls only lends its socket, so a duplicate takes its place.
        let duplicate = self.socket().as_fd().try_clone_to_owned()?;
        *self.socket_mut() = TcpStream::from_std(duplicate.into())?;
        Ok(())
    }

    /// Moves the socket to the calling thread's runtime, and sets `SO_PRIORITY`, which the
    /// interface's queueing discipline may go by.
    pub fn adopt(&mut self, priority: u32) -> io::Result<()> {
        // Some sandboxes lack the option, and the stream works without it.
        let _ = SockRef::from(self.socket()).set_priority(priority);
        self.reregister()
    }

    /// Keeps the peer from mistaking a truncated stream for a complete one.
    pub(super) fn reset_on_drop(&self) {
        let _ = SockRef::from(self.socket()).set_linger(Some(Duration::ZERO));
    }

    pub fn delivery(&self) -> Delivery {
        sys::tcp_delivery(self.socket()).unwrap_or_default()
    }

    pub(super) fn socket(&self) -> &TcpStream {
        match self {
            Self::Plain(socket) => socket,
            Self::Secure(secure) => secure.tls.get_ref().0,
        }
    }

    pub(super) fn socket_mut(&mut self) -> &mut TcpStream {
        match self {
            Self::Plain(socket) => socket,
            Self::Secure(secure) => secure.tls.get_mut().0,
        }
    }

    /// Checks for readable data without a system call.
    pub(super) fn poll_read_ready(&self, cx: &mut Context) -> Poll<io::Result<()>> {
        match self {
            Self::Secure(secure) if !secure.drained => Poll::Ready(Ok(())),
            _ => self.socket().poll_read_ready(cx),
        }
    }

    /// Ready once the kernel has all that was written, and room for more.
    pub(super) fn poll_write_ready(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut *self).poll_flush(cx))?;
        self.socket().poll_write_ready(cx)
    }

    /// Closes the sending half. The peer is told by the end of the next flush.
    pub(super) fn end_writing(&mut self) {
        match self {
            // This fails only if the connection is gone, which the next read reports.
            Self::Plain(socket) => drop(SockRef::from(&*socket).shutdown(Shutdown::Write)),
            Self::Secure(secure) if secure.writing == Writing::Open => {
                secure.writing = Writing::Ending;
            }
            Self::Secure(_) => {}
        }
    }
}

impl Secure {
    fn poll_read(&mut self, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.tls).poll_read(cx, buffer);
        self.drained = read.is_pending() || self.tls.get_ref().1.wants_read();
        match read {
            // Many programs hang up without close_notify.
            Poll::Ready(Err(error)) if error.kind() == ErrorKind::UnexpectedEof => {
                Poll::Ready(Ok(()))
            }
            other => other,
        }
    }

    fn poll_flush(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        match self.writing {
            Writing::Open => return Pin::new(&mut self.tls).poll_flush(cx),
            // As on a plain stream, a failure is left for the next read to report.
            Writing::Ending => drop(ready!(Pin::new(&mut self.tls).poll_shutdown(cx))),
            Writing::Ended => {}
        }
        self.writing = Writing::Ended;
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        match self.get_mut() {
            Self::Plain(socket) => Pin::new(socket).poll_read(cx, buffer),
            Self::Secure(secure) => secure.poll_read(cx, buffer),
        }
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        match self.get_mut() {
            Self::Plain(socket) => Pin::new(socket).poll_write(cx, bytes),
            Self::Secure(secure) => Pin::new(&mut secure.tls).poll_write(cx, bytes),
        }
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        match self.get_mut() {
            Self::Plain(_) => Poll::Ready(Ok(())),
            Self::Secure(secure) => secure.poll_flush(cx),
        }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.end_writing();
        self.poll_flush(cx)
    }
}
