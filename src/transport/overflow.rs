//! Counts the datagrams that the kernel drops because a socket's receive buffer is full.

use std::net::UdpSocket;

use crate::sys;

/// About what the kernel charges for a datagram beyond its payload.
const OVERHEAD: usize = 1 << 10;
/// A full buffer is always read in batches of at least this size, overhead included. So the
/// kernel's counter is read only after such a batch, and ordinary play costs no system call.
const BURST: usize = sys::BATCH * OVERHEAD;

#[derive(Default)]
pub struct OverflowCounter {
    batch: usize,
    /// The kernel's drop counter, and how much of it has been reported. Both wrap.
    dropped: u32,
    taken: u32,
}

impl OverflowCounter {
    /// For a socket whose earlier drops another process has reported.
    pub fn from_now(socket: &UdpSocket) -> Self {
        let dropped = sys::dropped_datagrams(socket).unwrap_or(0);
        Self { batch: 0, dropped, taken: dropped }
    }

    pub fn note_datagram(&mut self, size: usize) {
        self.batch += OVERHEAD + size;
    }

    /// For a batch that was cut short, and so does not show how full the buffer is.
    pub fn note_backlog(&mut self) {
        self.batch += BURST;
    }

    /// Call this after each batch. Returns whether the batch was a burst.
    pub fn end_batch(&mut self, socket: &UdpSocket) -> bool {
        let is_burst = std::mem::take(&mut self.batch) >= BURST;
        if is_burst {
            self.dropped = sys::dropped_datagrams(socket).unwrap_or(self.dropped);
        }
        is_burst
    }

    /// Returns how many more datagrams have been dropped, up to `most`.
    pub fn take(&mut self, most: u32) -> u32 {
        let count = self.dropped.wrapping_sub(self.taken).min(most);
        self.taken = self.taken.wrapping_add(count);
        count
    }
}
