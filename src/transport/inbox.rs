//! Buffers one link's incoming packets, which the reader of a shared socket or connection pushes.

use std::task::{Context, Waker};

use super::{Arrival, ReadStatus};
use crate::model::{Packet, Reason};

/// The limits on buffered packets. They are normally reached only while the session connects to its
/// server.
const MAX_BYTES: usize = 256 << 10;
pub(super) const MAX_PACKETS: usize = 256;

#[derive(Default)]
pub struct PacketInbox {
    pub(super) packets: Vec<Packet>,
    bytes: usize,
    overflowed: usize,
    waker: Option<Waker>,
}

impl PacketInbox {
    pub fn push(&mut self, data: &[u8]) {
        if self.bytes >= MAX_BYTES || self.packets.len() >= MAX_PACKETS {
            self.overflowed += 1;
            return;
        }
        self.bytes += data.len();
        self.packets.push(Packet::copy_of(data));
        if self.packets.len() == 1 {
            self.waker.iter().for_each(Waker::wake_by_ref);
        }
    }

    pub fn receive(&mut self, cx: &mut Context, batch: &mut Vec<Arrival>) -> ReadStatus {
        if !self.waker.as_ref().is_some_and(|known| known.will_wake(cx.waker())) {
            self.waker = Some(cx.waker().clone());
        }
        batch.extend(self.packets.drain(..).map(Arrival::Packet));
        self.bytes = 0;
        let reported = self.overflowed.min(MAX_PACKETS);
        batch.extend((0..reported).map(|_| Arrival::Skipped(Reason::QueueFull)));
        self.overflowed -= reported;
        if self.overflowed > 0 { ReadStatus::More } else { ReadStatus::Waiting }
    }
}
