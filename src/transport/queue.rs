//! The packets that wait to be sent on a link, with a record of which were sent and which were
//! dropped.

use std::collections::VecDeque;
use std::mem::take;

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};

use super::prefix;
use crate::model::{Packet, Reason};

/// Room for more packets than this is given back when the queue runs empty.
const SPARE_ROOM: usize = 64;

#[derive(Default, derive_more::Deref)]
pub struct Queue {
    #[deref]
    packets: VecDeque<Packet>,
    bytes: usize,
    /// How much of `size` is that of reliable packets.
    reliable: usize,
    /// How many packets, from the front, have been given a [`prefix`].
    prefixed: usize,
    /// The link left packets behind when it last sent.
    stalled: bool,
    outcome: SendOutcome,
}

/// Every packet that leaves a queue appears in exactly one outcome.
#[derive(Debug, Default, PartialEq)]
pub struct SendOutcome {
    pub sent_packets: u64,
    pub sent_bytes: u64,
    pub dropped: Vec<(Packet, Reason)>,
}

#[derive(Serialize, Deserialize)]
pub struct SavedQueue {
    packets: VecDeque<Packet>,
    prefixed: usize,
}

impl Queue {
    pub fn save(&self) -> SavedQueue {
        SavedQueue { packets: self.packets.clone(), prefixed: self.prefixed }
    }

    pub fn restore(SavedQueue { packets, prefixed }: SavedQueue) -> Self {
        let mut queue = Self { prefixed, ..Self::default() };
        packets.into_iter().for_each(|packet| queue.push(packet));
        queue
    }

    /// The memory that the packets hold.
    pub fn size(&self) -> usize {
        self.bytes + self.packets.len() * Packet::OVERHEAD
    }

    /// The memory that the reliable packets hold, or that the unreliable ones do.
    pub fn size_of(&self, reliable: bool) -> usize {
        if reliable { self.reliable } else { self.size() - self.reliable }
    }

    pub fn push(&mut self, mut packet: Packet) {
        if self.stalled {
            // A packet may be a slice of a far larger read buffer, which `size` cannot see.
            packet.data = Bytes::copy_from_slice(&packet.data);
        }
        if self.packets.capacity() == 0 {
            // `VecDeque` would start at four, and most queues never hold more than one.
            self.packets.reserve_exact(1);
        }
        self.bytes += packet.data.len();
        self.reliable += reliable_size(&packet);
        self.packets.push_back(packet);
    }

    /// Readies the packets for a `prefix` client's link. The outcome is as if they had none.
    pub fn add_prefixes(&mut self) {
        for packet in self.packets.range_mut(self.prefixed..) {
            prefix::add(packet);
            self.bytes += prefix::LENGTH;
            self.reliable += if packet.reliable { prefix::LENGTH } else { 0 };
        }
        self.prefixed = self.packets.len();
    }

    /// Removes the oldest packet, and counts it as sent.
    pub fn pop_sent(&mut self) -> Option<Packet> {
        self.pop_first_sent(|_| true)
    }

    /// Removes the oldest packet that `can_go` accepts, and counts it as sent.
    pub fn pop_first_sent(&mut self, can_go: impl Fn(&Packet) -> bool) -> Option<Packet> {
        let (packet, prefix) = self.remove(self.packets.iter().position(can_go)?)?;
        self.outcome.sent_packets += 1;
        self.outcome.sent_bytes += (packet.data.len() - prefix) as u64;
        Some(packet)
    }

    pub fn drop_oldest(&mut self, reason: Reason) {
        if let Some((mut packet, prefix)) = self.remove(0) {
            packet.data.advance(prefix);
            self.outcome.dropped.push((packet, reason));
        }
    }

    /// Drops the oldest packets until the rest fit in `size`.
    pub fn trim(&mut self, size: usize, reason: &Reason) {
        while self.size() > size {
            self.drop_oldest(reason.clone());
        }
    }

    /// Returns what was sent and dropped since the last call. Call it after each attempt to send.
    pub fn settle(&mut self) -> SendOutcome {
        self.stalled = !self.is_empty();
        if !self.stalled && self.packets.capacity() > SPARE_ROOM {
            self.packets = VecDeque::new();
        }
        take(&mut self.outcome)
    }

    /// Also gives the length of its prefix.
    fn remove(&mut self, index: usize) -> Option<(Packet, usize)> {
        let packet = self.packets.remove(index)?;
        self.bytes -= packet.data.len();
        self.reliable -= reliable_size(&packet);
        let is_prefixed = index < self.prefixed;
        self.prefixed -= usize::from(is_prefixed);
        Some((packet, if is_prefixed { prefix::LENGTH } else { 0 }))
    }
}

fn reliable_size(packet: &Packet) -> usize {
    if packet.reliable { packet.weight() } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_go_first_and_each_is_accounted_for() {
        let mut queue = Queue::default();
        for n in 0..5 {
            queue.push(Packet::new(vec![n; 100]));
        }
        queue.trim(2 * (100 + Packet::OVERHEAD), &Reason::QueueFull);
        assert_eq!(queue.pop_sent().unwrap().data[0], 3);
        let dropped = (0..3).map(|n| (Packet::new(vec![n; 100]), Reason::QueueFull)).collect();
        assert_eq!(queue.settle(), SendOutcome { sent_packets: 1, sent_bytes: 100, dropped });
        assert_eq!(queue.settle(), SendOutcome::default());
    }

    #[test]
    fn empty_packets_take_room() {
        let mut queue = Queue::default();
        (0..100).for_each(|_| queue.push(Packet::default()));
        queue.trim(10 * Packet::OVERHEAD, &Reason::QueueFull);
        assert_eq!(queue.iter().count(), 10);
    }

    #[test]
    fn a_stalled_queue_does_not_pin_read_buffers() {
        let (mut queue, buffer) = (Queue::default(), Bytes::from(vec![0; 4096]));
        queue.push(Packet::default());
        queue.settle();
        queue.push(Packet::new(buffer.slice(..1)));
        assert!(buffer.is_unique());
    }
}
