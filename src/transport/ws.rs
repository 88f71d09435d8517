//! A WebSocket as a link. One message is one packet.

use std::mem::take;
use std::os::fd::BorrowedFd;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use tokio::task::coop;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::error::{CapacityError, ProtocolError};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{CloseCode, Data, OpCode};
use tokio_tungstenite::tungstenite::{Error, Message, Utf8Bytes};

pub use tokio_tungstenite::tungstenite::protocol::Role;

use super::saved::SavedLink;
use super::tcp::KERNEL_BACKLOG;
use super::tcp_close::TcpCloser;
use super::ws_frames::FramedStream;
use super::{
    Arrival, BATCH_BYTES, BATCH_PACKETS, CloseFrame, Link, LinkError, Queue, ReadResult,
    ReadStatus, Stream,
};
use crate::model::{Delivery, Packet, PathStats, Reason};
use crate::sys;

/// tungstenite zeroes this much for every read, and an idle session keeps it.
const READ_BUFFER: usize = 512;
/// A longer message is sent in fragments, since tungstenite copies what it is given and keeps the room.
const MAX_FRAME: usize = 2 * BATCH_BYTES;
/// tungstenite reports a close code that may not be sent as if the peer had said this instead.
const BAD_CLOSE: CloseFrame =
    CloseFrame { code: CloseCode::Protocol, reason: Utf8Bytes::from_static("Protocol violation") };

pub struct WsLink {
    socket: WebSocketStream<FramedStream>,
    role: Role,
    max_packet: usize,
    unflushed: bool,
    /// The rest of a message whose first fragment has been sent.
    unsent: Bytes,
    ping_due: bool,
    /// A write has failed, so the link lasts only as long as there is something to read.
    broken: bool,
    /// How the peer broke the protocol, if it did.
    violation: Option<CloseCode>,
    close_sent: bool,
    closer: TcpCloser,
}

impl WsLink {
    /// `early` is what was read past the end of the handshake. `max_packet` is for what comes in.
    pub async fn new(stream: Stream, early: &[u8], role: Role, max_packet: usize) -> Self {
        // tungstenite cannot skip a message. So one that is somewhat too large is read, and costs
        // only itself; one beyond this ceiling ends the session.
        let ceiling = 2 * max_packet.max(BATCH_BYTES);
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BUFFER)
            .write_buffer_size(2 * KERNEL_BACKLOG)
            .max_write_buffer_size(2 * ceiling)
            .max_frame_size(Some(ceiling))
            .max_message_size(Some(ceiling));
        // The end of the handshake may still be with rustls.
        let unflushed = stream.is_secure();
        let stream = FramedStream::new(stream, early);
        let socket = WebSocketStream::from_raw_socket(stream, role, Some(config)).await;
        Self {
            socket,
            role,
            max_packet,
            unflushed,
            unsent: Bytes::new(),
            ping_due: false,
            broken: false,
            violation: None,
            close_sent: false,
            closer: TcpCloser::default(),
        }
    }

    fn link_error(&mut self, error: &Error) -> LinkError {
        let (code, reason) = match error {
            Error::Protocol(ProtocolError::ResetWithoutClosingHandshake) => {
                return LinkError::Broken;
            }
            Error::Protocol(_) => (CloseCode::Protocol, Reason::ProtocolError),
            Error::Utf8(_) => (CloseCode::Invalid, Reason::ProtocolError),
            // A length with its top bit set is no length at all.
            Error::Capacity(CapacityError::MessageTooLong { size, .. })
                if i64::try_from(*size).is_err() =>
            {
                (CloseCode::Protocol, Reason::ProtocolError)
            }
            Error::Capacity(_) => (CloseCode::Size, Reason::Oversized),
            _ => return LinkError::Broken,
        };
        self.violation = Some(code);
        LinkError::Violation(reason)
    }

    /// Asking tungstenite costs almost as much when it has nothing as when it has a message.
    fn poll_read(&mut self, cx: &mut Context) -> Poll<Option<Result<Message, Error>>> {
        let FramedStream { stream, position, .. } = self.socket.get_ref();
        if position.is_drained() && !self.broken {
            let _ = ready!(stream.poll_read_ready(cx));
        }
        let next = ready!(self.socket.poll_next_unpin(cx));
        self.socket.get_mut().position.take_message();
        Poll::Ready(next)
    }

    fn poll_write(&mut self, cx: &mut Context, queue: &mut Queue) -> Poll<Result<(), Error>> {
        loop {
            if self.unflushed {
                ready!(self.socket.poll_flush_unpin(cx))?;
                self.unflushed = false;
            }
            if queue.is_empty() && self.unsent.is_empty() && !self.ping_due {
                return Poll::Ready(Ok(()));
            }
            self.unflushed = true;
            if take(&mut self.ping_due) {
                self.socket.start_send_unpin(Message::Ping(Bytes::new()))?;
            }
            if !self.unsent.is_empty() {
                self.send_fragment(Data::Continue)?;
                continue;
            }
            // Data that tungstenite has buffered can no longer be dropped, so it gets one write's
            // worth.
            let leave = queue.size().saturating_sub(KERNEL_BACKLOG);
            while queue.size() > leave
                && self.unsent.is_empty()
                && let Some(packet) = queue.pop_sent()
            {
                match message(packet) {
                    whole if whole.len() <= MAX_FRAME => self.socket.start_send_unpin(whole)?,
                    long => {
                        let kind = if long.is_text() { Data::Text } else { Data::Binary };
                        self.unsent = long.into_data();
                        self.send_fragment(kind)?;
                    }
                }
            }
        }
    }

    fn send_fragment(&mut self, kind: Data) -> Result<(), Error> {
        let is_last = self.unsent.len() <= MAX_FRAME;
        let part = if is_last { take(&mut self.unsent) } else { self.unsent.split_to(MAX_FRAME) };
        let frame = Frame::message(part, OpCode::Data(kind), is_last);
        self.socket.start_send_unpin(Message::Frame(frame))
    }
}

impl Link for WsLink {
    fn receive(&mut self, cx: &mut Context, batch: &mut Vec<Arrival>) -> ReadResult {
        let mut bytes = 0;
        while batch.len() < BATCH_PACKETS && bytes < BATCH_BYTES {
            let Poll::Ready(next) = self.poll_read(cx) else {
                // Without a budget, the task has only yielded, and there may be more to read.
                let has_ended = self.broken && coop::has_budget_remaining();
                return if has_ended { Err(LinkError::Broken) } else { Ok(ReadStatus::Waiting) };
            };
            let packet = match next.transpose().map_err(|error| self.link_error(&error))? {
                Some(Message::Binary(data)) => Packet::new(data),
                Some(Message::Text(text)) => Packet { text: true, ..Packet::new(text) },
                Some(Message::Close(Some(frame))) if frame == BAD_CLOSE => {
                    return Err(LinkError::Violation(Reason::ProtocolError));
                }
                Some(Message::Close(frame)) => return Ok(ReadStatus::Closed(frame)),
                None => return Ok(ReadStatus::Closed(None)),
                Some(control) => {
                    // tungstenite has queued the answer to a ping; see that it gets out.
                    self.unflushed |= control.is_ping();
                    batch.push(Arrival::SignOfLife);
                    continue;
                }
            };
            bytes += packet.data.len();
            batch.push(Arrival::Packet(packet));
        }
        Ok(ReadStatus::More)
    }

    fn poll_send(&mut self, cx: &mut Context, queue: &mut Queue) -> Poll<Result<(), LinkError>> {
        self.poll_write(cx, queue).map_err(|_| {
            self.broken = true;
            LinkError::Broken
        })
    }

    fn path_stats(&self) -> Option<PathStats> {
        sys::tcp_path_stats(self.socket.get_ref().stream.socket()).ok()
    }

    fn delivery(&mut self, _: &mut Context) -> Delivery {
        self.socket.get_ref().stream.delivery()
    }

    fn move_to_current_thread(&mut self) {
        // If no descriptor is free, the stream keeps working through the other worker's runtime.
        let _ = self.socket.get_mut().stream.reregister();
    }

    fn save<'a>(&'a self, sockets: &mut Vec<BorrowedFd<'a>>) -> Option<SavedLink> {
        let FramedStream { stream, position, .. } = self.socket.get_ref();
        let holds_input = !position.is_drained();
        let holds_output = self.unflushed || !self.unsent.is_empty();
        sockets
            .push(stream.plain_socket().filter(|_| !holds_input && !holds_output && !self.broken)?);
        Some(SavedLink::Ws { is_server: self.role == Role::Server, max_packet: self.max_packet })
    }

    fn ping(&mut self) {
        self.ping_due = true;
    }

    fn poll_close(
        &mut self,
        cx: &mut Context,
        reason: &Reason,
        relayed: Option<&CloseFrame>,
    ) -> Poll<()> {
        // Errors are ignored: they mean that the peer has closed first or is gone.
        if !self.close_sent {
            self.close_sent = true;
            let mut frame = close_frame(reason, relayed);
            frame.code = self.violation.unwrap_or(frame.code);
            let _ = self.socket.start_send_unpin(Message::Close(Some(frame)));
            self.unflushed = true;
        }
        if self.unflushed {
            let _ = ready!(self.socket.poll_flush_unpin(cx));
            self.unflushed = false;
        }
        self.closer.poll_end(&mut self.socket.get_mut().stream, cx)
    }
}

fn message(packet: Packet) -> Message {
    // A script may have replaced text with bytes that are not UTF-8.
    match packet.text.then(|| Utf8Bytes::try_from(packet.data.clone())) {
        Some(Ok(text)) => Message::Text(text),
        _ => Message::Binary(packet.data),
    }
}

/// The close frame that the session's other side sent, or else one for `reason`.
pub(super) fn close_frame(reason: &Reason, relayed: Option<&CloseFrame>) -> CloseFrame {
    let ours = || CloseFrame { code: close_code(reason), reason: reason.label().into() };
    relayed.cloned().unwrap_or_else(ours)
}

fn close_code(reason: &Reason) -> CloseCode {
    match reason {
        Reason::ClientClosed | Reason::ServerClosed => CloseCode::Normal,
        Reason::Shutdown
        | Reason::Superseded
        | Reason::Idle
        | Reason::Evicted
        | Reason::RouteChanged => CloseCode::Away,
        Reason::Oversized => CloseCode::Size,
        Reason::ClientError
        | Reason::ServerError
        | Reason::ProtocolError
        | Reason::ScriptError
        | Reason::InternalError => CloseCode::Error,
        _ => CloseCode::Policy,
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use tokio::net::{TcpListener, TcpStream};

    use super::*;

    /// A link that has been sent `count` messages with this data.
    async fn link_with(count: usize, data: &[u8]) -> (WsLink, TcpListener) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let socket = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let frame = [&b"\x82\x7f"[..], &(data.len() as u64).to_be_bytes(), data].concat();
        let (stream, frames) = (Stream::Plain(socket), frame.repeat(count));
        (WsLink::new(stream, &frames, Role::Client, data.len()).await, listener)
    }

    #[tokio::test]
    async fn a_backlog_leaves_its_task_the_budget_to_write() {
        for size in [100, 1_200, 60_000] {
            let (mut link, _server) = link_with(200, &vec![7; size]).await;
            tokio::task::yield_now().await;
            let status = poll_fn(|cx| Poll::Ready(link.receive(cx, &mut Vec::new()))).await;
            assert_eq!(status, Ok(ReadStatus::More), "{size}");
            assert!(coop::has_budget_remaining(), "{size}");
        }
    }

    #[tokio::test]
    async fn a_long_message_that_came_before_a_write_failed_is_still_read() {
        let data = vec![7; 1 << 20];
        let (mut link, _server) = link_with(1, &data).await;
        link.broken = true;
        let mut batch = Vec::new();
        let ended = poll_fn(|cx| match link.receive(cx, &mut batch) {
            Ok(ReadStatus::Waiting) => Poll::Pending,
            other => Poll::Ready(other),
        });
        assert_eq!(ended.await, Ok(ReadStatus::More));
        assert!(batch == [Arrival::Packet(Packet::new(data))]);
    }
}
