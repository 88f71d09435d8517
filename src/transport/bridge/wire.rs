//! What the two ends of a bridge say to each other, on a Unix stream socket.
//!
//! A frame is a length in four bytes, a kind in one, and a body. The body of a plain packet is its
//! data, and that of anything else is JSON.

use std::io;
use std::net::SocketAddr;
use std::os::unix::net;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, BytesMut};
use serde::{Deserialize, Serialize};
use tokio::net::UnixStream;

use crate::model::{Arrival, Packet, PathStats, Reason, Transport};
use crate::transport::{BATCH_BYTES, CloseFrame, LinkError, tcp};

const HEADER: usize = 5;
const BINARY: u8 = 0;
const TEXT: u8 = 1;
const JSON: u8 = 2;

/// Each stands for a method of [`Link`](crate::transport::Link), or for a result of one.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Frame {
    /// In both directions, as are the next two.
    Arrival(Arrival),
    HalfClosed,
    /// From the session, it has the reason.
    Closed(Option<Reason>, Option<(u16, String)>),
    // From the link.
    Moved(Transport),
    Failed(LinkError),
    Figures(Option<PathStats>),
    // From the session.
    AllowLoss(bool),
    Ping,
    Bounce(SocketAddr, Reason),
}

pub struct Wire {
    pub socket: UnixStream,
    pub unread: BytesMut,
    pub unsent: BytesMut,
}

impl Frame {
    pub fn closed(reason: Option<Reason>, frame: Option<&CloseFrame>) -> Self {
        Self::Closed(reason, frame.map(|it| (it.code.into(), it.reason.to_string())))
    }
}

pub fn close_frame((code, reason): (u16, String)) -> CloseFrame {
    CloseFrame { code: code.into(), reason: reason.into() }
}

impl Wire {
    pub fn new(socket: net::UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self {
            socket: UnixStream::from_std(socket)?,
            unread: BytesMut::new(),
            unsent: BytesMut::new(),
        })
    }

    pub fn has_room(&self) -> bool {
        self.unsent.len() < BATCH_BYTES
    }

    pub fn push(&mut self, frame: &Frame) {
        let mut put = |kind, body: &[u8]| {
            self.unsent.put_u32(body.len() as u32);
            self.unsent.put_u8(kind);
            self.unsent.put_slice(body);
        };
        match frame {
            Frame::Arrival(Arrival::Packet(Packet {
                data,
                text,
                server: None,
                reliable: false,
                room_port: 0,
                ..
            })) => put(if *text { TEXT } else { BINARY }, data),
            _ => put(JSON, &serde_json::to_vec(frame).expect("a frame has no map")),
        }
    }

    pub fn poll_flush(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            ready!(self.socket.poll_write_ready(cx))?;
            match self.socket.try_write(&self.unsent) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                written => self.unsent.advance(written?),
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Gives `None` once the other end has gone.
    pub fn poll_frame(&mut self, cx: &mut Context) -> Poll<Option<Frame>> {
        loop {
            if let Some(&[a, b, c, d, kind]) = self.unread.first_chunk::<HEADER>()
                && let size = HEADER + u32::from_be_bytes([a, b, c, d]) as usize
                && self.unread.len() >= size
            {
                let body = self.unread.split_to(size).split_off(HEADER).freeze();
                return Poll::Ready(match kind {
                    JSON => serde_json::from_slice(&body).ok(),
                    _ => Some(Frame::Arrival(Arrival::Packet(Packet {
                        text: kind == TEXT,
                        ..Packet::new(body)
                    }))),
                });
            }
            let keep = |bytes: &[u8]| {
                self.unread.extend_from_slice(bytes);
                bytes.len()
            };
            if !matches!(ready!(tcp::poll_read(&mut self.socket, cx, BATCH_BYTES, keep)), Ok(1..)) {
                return Poll::Ready(None);
            }
        }
    }
}
