//! Carries a link that cannot leave its process to a session in another.
//!
//! TLS and QUIC state cannot be handed over in an upgrade. Such a link stays in the old process,
//! whose [`pump`] joins it to a Unix socket. The session has the other end, as a [`BridgeLink`]. So
//! scripts, limits and bans apply in one place, and the old process only encrypts and decrypts.

mod pump;
mod wire;

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::task::{Context, Poll, ready};

pub use pump::pump;
use serde::{Deserialize, Serialize};
use wire::{Frame, Wire};

use super::saved::SavedLink;
use super::{Arrival, BATCH_PACKETS, CloseFrame, Link, LinkError, Queue, ReadResult, ReadStatus};
use crate::model::{PathStats, Reason};

pub struct BridgeLink {
    wire: Wire,
    stats: Option<PathStats>,
    allows_loss: Option<bool>,
    is_closing: bool,
}

/// The default is that of a new bridge.
#[derive(Default, Serialize, Deserialize)]
pub struct SavedBridge {
    #[serde(with = "crate::model::base64")]
    unread: Vec<u8>,
    #[serde(with = "crate::model::base64")]
    unsent: Vec<u8>,
}

impl BridgeLink {
    pub(super) fn restore(
        SavedBridge { unread, unsent }: SavedBridge,
        socket: UnixStream,
    ) -> io::Result<Self> {
        let wire =
            Wire { unread: unread[..].into(), unsent: unsent[..].into(), ..Wire::new(socket)? };
        Ok(Self { wire, stats: None, allows_loss: None, is_closing: false })
    }
}

impl Link for BridgeLink {
    fn receive(&mut self, cx: &mut Context, batch: &mut Vec<Arrival>) -> ReadResult {
        while batch.len() < BATCH_PACKETS {
            let Poll::Ready(frame) = self.wire.poll_frame(cx) else {
                return Ok(ReadStatus::Waiting);
            };
            match frame.ok_or(LinkError::Broken)? {
                Frame::Arrival(arrival) => batch.push(arrival),
                Frame::Figures(stats) => self.stats = stats,
                Frame::Moved(transport) => return Ok(ReadStatus::TransportChanged(transport)),
                Frame::HalfClosed => return Ok(ReadStatus::HalfClosed),
                Frame::Closed(_, frame) => {
                    return Ok(ReadStatus::Closed(frame.map(wire::close_frame)));
                }
                Frame::Failed(error) => return Err(error),
                Frame::AllowLoss(_) | Frame::Ping | Frame::Bounce(..) => {
                    return Err(LinkError::Broken);
                }
            }
        }
        Ok(ReadStatus::More)
    }

    fn poll_send(&mut self, cx: &mut Context, queue: &mut Queue) -> Poll<Result<(), LinkError>> {
        loop {
            ready!(self.wire.poll_flush(cx)).map_err(|_| LinkError::Broken)?;
            if queue.is_empty() {
                return Poll::Ready(Ok(()));
            }
            while self.wire.has_room()
                && let Some(packet) = queue.pop_sent()
            {
                self.wire.push(&Frame::Arrival(Arrival::Packet(packet)));
            }
        }
    }

    fn allow_loss(&mut self, allowed: bool) {
        if self.allows_loss.replace(allowed) != Some(allowed) {
            self.wire.push(&Frame::AllowLoss(allowed));
        }
    }

    fn ping(&mut self) {
        if self.wire.has_room() {
            self.wire.push(&Frame::Ping);
        }
    }

    fn path_stats(&self) -> Option<PathStats> {
        self.stats
    }

    fn report_bounce(&mut self, server: SocketAddr, reason: &Reason) {
        if self.wire.has_room() {
            self.wire.push(&Frame::Bounce(server, reason.clone()));
        }
    }

    fn save<'a>(&'a self, sockets: &mut Vec<BorrowedFd<'a>>) -> Option<SavedLink> {
        let Wire { socket, unread, unsent } = &self.wire;
        sockets.push(socket.as_fd());
        Some(SavedLink::Bridge(SavedBridge { unread: unread.to_vec(), unsent: unsent.to_vec() }))
    }

    fn half_close(&mut self) {
        self.wire.push(&Frame::HalfClosed);
    }

    fn poll_close(
        &mut self,
        cx: &mut Context,
        reason: &Reason,
        relayed: Option<&CloseFrame>,
    ) -> Poll<()> {
        if !std::mem::replace(&mut self.is_closing, true) {
            self.wire.push(&Frame::closed(Some(reason.clone()), relayed));
        }
        self.wire.poll_flush(cx).map(drop)
    }
}
