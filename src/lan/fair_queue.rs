//! A member's receive queue. Each sender has its own share, so a flood from one cannot crowd out
//! the others.

use std::collections::VecDeque;
use std::net::IpAddr;

use crate::model::Packet;

/// How many bytes a sender may have sent in one turn. This is deficit round robin.
const QUANTUM: isize = 1_500;

#[derive(Default)]
pub struct FairQueue {
    /// The senders that have something waiting, in the order of their turns.
    senders: VecDeque<SenderQueue>,
    size: usize,
    /// The storage of the last queue that ran empty. Most hold one packet for a moment.
    spare: VecDeque<Packet>,
}

struct SenderQueue {
    sender: Option<IpAddr>,
    packets: VecDeque<Packet>,
    size: usize,
    deficit: isize,
}

impl FairQueue {
    /// A sender may hold no more than is still free of `limit`, so there is always room left for
    /// another. One packet of a usual size is taken from each sender in any case. Returns false if
    /// the packet has to be dropped.
    pub fn push(&mut self, packet: Packet, limit: usize) -> bool {
        let (sender, free) = (packet.server.map(|it| it.ip()), limit.saturating_sub(self.size));
        let is_large = packet.data.len() > QUANTUM as usize;
        let queue = match self.senders.iter().position(|it| it.sender == sender) {
            Some(index) if self.senders[index].size + 2 * packet.weight() > free => return false,
            Some(index) => &mut self.senders[index],
            None if is_large && self.size > 0 && 2 * packet.weight() > free => return false,
            None => {
                let packets = std::mem::take(&mut self.spare);
                self.senders.push_back_mut(SenderQueue {
                    sender,
                    packets,
                    size: 0,
                    deficit: QUANTUM,
                })
            }
        };
        queue.size += packet.weight();
        self.size += packet.weight();
        queue.packets.push_back(packet);
        true
    }

    pub fn count(&self) -> u64 {
        self.senders.iter().map(|queue| queue.packets.len() as u64).sum()
    }

    pub fn pop(&mut self) -> Option<Packet> {
        while self.senders.front()?.deficit <= 0 {
            self.senders[0].deficit += QUANTUM;
            self.senders.rotate_left(1);
        }
        let queue = &mut self.senders[0];
        let packet = queue.packets.pop_front()?;
        queue.deficit -= packet.weight() as isize;
        queue.size -= packet.weight();
        self.size -= packet.weight();
        if let Some(emptied) = self.senders.pop_front_if(|it| it.packets.is_empty()) {
            self.spare = emptied.packets;
            self.spare.shrink_to(4);
        }
        Some(packet)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: usize = 256 << 10;

    fn packet(sender: u8, size: usize) -> Packet {
        Packet { server: Some(([10, 0, 0, sender], 1).into()), ..Packet::new(vec![sender; size]) }
    }

    #[test]
    fn floods_leave_a_player_room_and_hardly_delay_it() {
        for (flooders, size) in [(1, 1), (1, 1_200), (1, 65_507), (20, 65_507), (20, 1_200)] {
            let mut queue = FairQueue::default();
            for _ in 0..2_000 {
                (1..=flooders).for_each(|sender| _ = queue.push(packet(sender, size), LIMIT));
            }
            assert!(queue.size <= LIMIT);
            assert!((0..8).all(|_| queue.push(packet(99, 100), LIMIT)), "{flooders} of {size}");
            let ahead = std::iter::from_fn(|| queue.pop()).take_while(|it| it.data[0] != 99);
            let ahead: usize = ahead.map(|it| it.weight()).sum();
            assert!(ahead <= usize::from(flooders) * (1_628 + size), "{ahead} bytes of {size}");
        }
    }

    #[test]
    fn each_senders_packets_keep_their_order() {
        let mut queue = FairQueue::default();
        let mut sent: Vec<_> =
            (0..90).map(|number| packet(number % 3, 1 + 20 * usize::from(number))).collect();
        assert!(sent.iter().all(|packet| queue.push(packet.clone(), LIMIT)));
        let mut received: Vec<_> = std::iter::from_fn(|| queue.pop()).collect();
        sent.sort_by_key(|it| it.server);
        received.sort_by_key(|it| it.server);
        assert_eq!((received, queue.size), (sent, 0));
    }
}
