//! Buffers a session's recent packets in `triggered` mode, until a trigger writes them.

use std::collections::VecDeque;
use std::mem::take;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

use super::record::PacketMetadata;
use crate::model::Moment;

const PER_SESSION: usize = 4 << 20;
/// Sessions borrow memory from the pool in units of this size, so that few packets touch the shared
/// counter. Each session has one unit of its own, so it can record even if the pool is empty.
const SHARE: usize = 16 << 10;

/// The pool of the whole process, with a permit for each share.
static PROCESS: Semaphore = Semaphore::const_new((256 << 20) / SHARE);

pub struct History {
    packets: VecDeque<BufferedPacket>,
    size: usize,
    borrowed: Vec<SemaphorePermit<'static>>,
    pool: &'static Semaphore,
}

/// The payload is copied, because the original would keep a whole read buffer alive.
type BufferedPacket = (Moment, PacketMetadata, Box<[u8]>);

impl Default for History {
    fn default() -> Self {
        Self { packets: VecDeque::new(), size: 0, borrowed: Vec::new(), pool: &PROCESS }
    }
}

impl History {
    /// Evicts the oldest packets to make room. A packet that cannot fit at all is skipped.
    pub fn push(&mut self, now: Moment, metadata: PacketMetadata, payload: &[u8]) {
        let cost = cost(payload);
        while self.room() < PER_SESSION.min(self.size + cost)
            && let Ok(share) = self.pool.try_acquire()
        {
            self.borrowed.push(share);
        }
        if cost > self.room() {
            return;
        }
        while self.size + cost > self.room() {
            self.pop();
        }
        self.size += cost;
        self.packets.push_back((now, metadata, payload.into()));
    }

    pub fn forget_older(&mut self, age: Duration, now: Moment) {
        while self.packets.front().is_some_and(|(seen, ..)| now - *seen > age) {
            self.pop();
        }
        // One spare share is kept, so that a steady session does not keep returning and borrowing
        // it.
        if self.packets.is_empty() || self.room() - self.size > 2 * SHARE {
            self.borrowed.truncate(self.size.div_ceil(SHARE));
            self.packets.shrink_to(2 * self.packets.len());
        }
    }

    /// Oldest first.
    pub fn take(&mut self) -> VecDeque<BufferedPacket> {
        self.size = 0;
        self.borrowed.clear();
        take(&mut self.packets)
    }

    fn room(&self) -> usize {
        (1 + self.borrowed.len()) * SHARE
    }

    fn pop(&mut self) {
        self.size -= self.packets.pop_front().map_or(0, |(.., payload)| cost(&payload));
    }
}

fn cost(payload: &[u8]) -> usize {
    size_of::<BufferedPacket>() + payload.len()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capture::Carrier;
    use crate::model::{Direction, Stage, Verdict};

    /// Having seen `count` packets that each cost 1 KiB, and that have their number as their time.
    fn filled(pool: &'static Semaphore, count: u64) -> History {
        let mut history = History { packets: VecDeque::new(), size: 0, borrowed: Vec::new(), pool };
        for number in 0..count {
            let metadata = PacketMetadata {
                room_port: 0,
                time: Duration::from_secs(number),
                from: Direction::FromClient,
                server: ([127, 0, 0, 1], 1).into(),
                carrier: Carrier::Udp,
                framing: Default::default(),
                stage: Stage::Pipeline,
                verdict: Verdict::Pass,
                replaced: false,
                trigger: None,
            };
            history.push(
                Moment::START + metadata.time,
                metadata,
                &[0; 1024 - size_of::<BufferedPacket>()],
            );
        }
        history
    }

    #[test]
    fn a_session_keeps_its_newest_four_mebibytes() {
        static POOL: Semaphore = Semaphore::const_new(1_000);
        let kept =
            filled(&POOL, 5_000).take().into_iter().map(|(_, metadata, _)| metadata.time.as_secs());
        assert!(kept.eq(5_000 - 4_096..5_000));
        assert_eq!(POOL.available_permits(), 1_000);
    }

    #[test]
    fn sessions_share_a_bound_and_give_back_what_has_aged() {
        static POOL: Semaphore = Semaphore::const_new(3);
        let (mut early, late) = (filled(&POOL, 100), filled(&POOL, 100));
        assert_eq!((early.packets.len(), late.packets.len()), (64, 16));
        early.forget_older(Duration::from_secs(30), Moment::START + Duration::from_secs(200));
        assert_eq!(early.packets.capacity(), 0);
        assert_eq!(filled(&POOL, 100).packets.len(), 64);
        assert_eq!(POOL.available_permits(), 3);
    }
}
