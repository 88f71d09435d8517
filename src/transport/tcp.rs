//! A TCP connection as a link.

use std::cell::RefCell;
use std::io;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};
use socket2::{SockRef, TcpKeepalive, Type};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpSocket, TcpStream};

use super::identity::SourceIdentity;
use super::saved::SavedLink;
use super::tcp_close::TcpCloser;
use super::{
    Arrival, BATCH_BYTES, BATCH_PACKETS, CloseFrame, Link, LinkError, Queue, ReadResult,
    ReadStatus, Stream,
};
use crate::framing::{self, Deframer, FrameError};
use crate::model::{Framing, PathStats, Reason, Transport};
use crate::sys;

/// The most unsent bytes in the kernel. The rest waits in the session's queue, which drops stale
/// datagrams first.
pub(super) const KERNEL_BACKLOG: usize = 16 << 10;

thread_local! {
    // Links take turns on a worker, so they share these and an idle one holds no buffer.
    static INCOMING: RefCell<Box<[u8]>> = RefCell::new(vec![0; BATCH_BYTES].into());
    static OUTGOING: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Sets the options that every stream gets. Accepted sockets inherit them from their listener.
pub(super) fn tune(socket: &SockRef) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_notsent_lowat(KERNEL_BACKLOG as u32)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(60)))
}

/// Connects, and sends the PROXY header if there is one.
pub async fn connect(server: SocketAddr, identity: &SourceIdentity) -> io::Result<TcpStream> {
    let socket = TcpSocket::from_std_stream(identity.socket(server, Type::STREAM)?.into());
    let mut stream = socket.connect(server).await.map_err(|it| identity.map_connect_error(it))?;
    stream.write_all(&identity.header(Transport::Tcp)).await?;
    tune(&SockRef::from(&stream))?;
    Ok(stream)
}

pub(super) fn poll_read<T>(
    stream: &mut (impl AsyncRead + Unpin),
    cx: &mut Context,
    at_most: usize,
    with: impl FnOnce(&[u8]) -> T,
) -> Poll<io::Result<T>> {
    INCOMING.with_borrow_mut(|buffer| {
        let mut buffer = ReadBuf::new(&mut buffer[..at_most]);
        Pin::new(stream).poll_read(cx, &mut buffer).map_ok(|()| with(buffer.filled()))
    })
}

/// Writes the rest of a packet, and then frees its buffer.
pub(super) fn poll_write_all(
    stream: &mut (impl AsyncWrite + Unpin),
    cx: &mut Context,
    unsent: &mut Bytes,
) -> Poll<Result<(), LinkError>> {
    while !unsent.is_empty() {
        let written = ready!(Pin::new(&mut *stream).poll_write(cx, unsent));
        unsent.advance(written.map_err(|_| LinkError::Broken)?);
    }
    *unsent = Bytes::new();
    Poll::Ready(Ok(()))
}

pub struct TcpLink {
    stream: Stream,
    framing: Framing,
    decoder: Deframer,
    /// The rest of a packet that the kernel took only part of.
    unsent: Bytes,
    closer: TcpCloser,
}

#[derive(Serialize, Deserialize)]
pub struct SavedTcp {
    framing: Framing,
    decoder: Deframer,
    #[serde(with = "crate::model::base64")]
    unsent: Bytes,
}

impl TcpLink {
    pub(super) fn restore(SavedTcp { framing, decoder, unsent }: SavedTcp, stream: Stream) -> Self {
        Self { stream, framing, decoder, unsent, closer: TcpCloser::default() }
    }

    pub fn new(stream: Stream, framing: Framing, max_packet: usize) -> Self {
        let decoder = Deframer::new(framing, max_packet);
        Self { stream, framing, decoder, unsent: Bytes::new(), closer: TcpCloser::default() }
    }

    /// Writes several packets in one call. Those that the kernel does not start on stay queued.
    fn poll_write_batch(
        &mut self,
        cx: &mut Context,
        queue: &mut Queue,
        out: &mut Vec<u8>,
    ) -> Poll<io::Result<()>> {
        ready!(self.stream.poll_write_ready(cx))?;
        out.clear();
        let mut ends = arrayvec::ArrayVec::<_, BATCH_PACKETS>::new();
        for packet in queue.iter().take(BATCH_PACKETS) {
            ends.push(framing::encode(self.framing, &packet.data, out).map(|()| out.len()));
            if out.len() >= BATCH_BYTES {
                break;
            }
        }
        let written = ready!(Pin::new(&mut self.stream).poll_write(cx, out))?;
        for end in ends {
            match end {
                Err(reason) => queue.drop_oldest(reason),
                Ok(end) => {
                    queue.pop_sent();
                    if end >= written && written < out.len() {
                        self.unsent = Bytes::copy_from_slice(&out[written..end]);
                        break;
                    }
                }
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl Link for TcpLink {
    fn receive(&mut self, cx: &mut Context, batch: &mut Vec<Arrival>) -> ReadResult {
        // Each byte of a framed stream may be a packet, and each packet a call into Lua.
        let at_most = if self.decoder.is_raw() { BATCH_BYTES } else { BATCH_BYTES / 16 };
        let decode = |bytes: &[u8]| self.decoder.feed(bytes, batch).map(|()| bytes.len());
        let Poll::Ready(read) = poll_read(&mut self.stream, cx, at_most, decode) else {
            return Ok(ReadStatus::Waiting);
        };
        if read.map_err(|_| LinkError::Broken)?? == 0 {
            self.decoder.finish(batch);
            return Ok(ReadStatus::HalfClosed);
        }
        // After a short read tokio knows that the socket is empty, so this costs no system call.
        let has_more = self.stream.poll_read_ready(cx).is_ready();
        Ok(if has_more { ReadStatus::More } else { ReadStatus::Waiting })
    }

    fn take_frame_error(&mut self) -> Option<FrameError> {
        self.decoder.take_error()
    }

    fn poll_send(&mut self, cx: &mut Context, queue: &mut Queue) -> Poll<Result<(), LinkError>> {
        loop {
            ready!(poll_write_all(&mut self.stream, cx, &mut self.unsent))?;
            if queue.is_empty() {
                return Pin::new(&mut self.stream).poll_flush(cx).map_err(|_| LinkError::Broken);
            }
            let written = OUTGOING.with_borrow_mut(|out| self.poll_write_batch(cx, queue, out));
            ready!(written).map_err(|_| LinkError::Broken)?;
        }
    }

    fn path_stats(&self) -> Option<PathStats> {
        sys::tcp_path_stats(self.stream.socket()).ok()
    }

    fn save<'a>(&'a self, sockets: &mut Vec<BorrowedFd<'a>>) -> Option<SavedLink> {
        sockets.push(self.stream.plain_socket()?);
        let (decoder, unsent) = (self.decoder.clone(), self.unsent.clone());
        Some(SavedLink::Tcp(SavedTcp { framing: self.framing, decoder, unsent }))
    }

    fn half_close(&mut self) {
        self.stream.end_writing();
    }

    fn abort(self: Box<Self>) {
        self.stream.reset_on_drop();
    }

    fn poll_close(
        &mut self,
        cx: &mut Context,
        reason: &Reason,
        _: Option<&CloseFrame>,
    ) -> Poll<()> {
        use Reason::*;
        if matches!(
            reason,
            ClientError | ServerError | ProtocolError | Oversized | Unframeable | InternalError
        ) {
            self.stream.reset_on_drop();
            return self.closer.poll_acknowledged(&self.stream, cx);
        }
        self.closer.poll_end(&mut self.stream, cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    use crate::transport::bind::{self, Stack};

    /// Every TCP and WebSocket leg starts in one of these two ways.
    #[tokio::test]
    async fn small_writes_are_not_held_back_on_accepted_or_connected_streams() {
        for transport in [Transport::Ws, Transport::Tcp] {
            let any_port = "127.0.0.1:0".parse().unwrap();
            let (address, mut group) = bind::group(transport, any_port, Stack::Single, 1).unwrap();
            let listener = group.pop().unwrap().into();
            let connected = connect(address, &SourceIdentity::default()).await.unwrap();
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            for stream in [connected, listener.accept().await.unwrap().0] {
                assert!(stream.nodelay().unwrap());
                assert_eq!(
                    SockRef::from(&stream).tcp_notsent_lowat().unwrap(),
                    KERNEL_BACKLOG as u32
                );
            }
        }
    }
}
