//! Measures the links to a client and one server by what their decoded packets say.

use std::collections::VecDeque;
use std::time::Duration;

use super::window::{Order, Window};
use crate::model::{Decoded, Direction, Moment, Quality};

/// How many packets, and how many pings, may await their answer. Enough for a second of a game.
const AWAITED: usize = 64;

#[derive(Default)]
pub struct Exchange {
    /// By direction.
    senders: [Sender; 2],
}

#[derive(Default)]
struct Sender {
    window: Window,
    unacknowledged: Awaited,
    pings: Awaited,
    /// The other side acknowledges, so this one's packets are worth remembering.
    is_acknowledged: bool,
}

/// Values that the other side should answer, each with when it passed, oldest first.
#[derive(Default)]
struct Awaited(VecDeque<(u64, Moment)>);

impl Exchange {
    /// `quality` is the sender's.
    pub fn measure(
        &mut self,
        from: Direction,
        decoded: &Decoded,
        quality: &mut Quality,
        now: Moment,
    ) -> Option<Order> {
        if decoded.error.is_some() || (decoded.seq.is_none() && decoded.kind == "opaque") {
            self.note_unread(from);
        }
        let signals = decoded.error.is_none().then_some(&decoded.signals)?;
        let other = &mut self.senders[from.reverse() as usize];
        other.is_acknowledged |= signals.ack.is_some();
        let acknowledged = signals.ack.and_then(|number| other.unacknowledged.answer(number, now));
        let echoed = signals.pong.and_then(|value| other.pings.answer(value, now));
        // An echo is sent at once, where an acknowledgement may wait for the next tick.
        echoed.or(acknowledged).inspect(|&round_trip| quality.note_round_trip(round_trip));

        let sender = &mut self.senders[from as usize];
        signals.ping.inspect(|&value| sender.pings.add(value, now));
        let sequence = signals.sequence?;
        let order = sender.window.note(sequence, quality.counted.get_or_insert_default());
        if sender.is_acknowledged && matches!(order, Order::Newest { .. }) {
            sender.unacknowledged.add(sequence.number, now);
        }
        Some(order)
    }

    /// A packet came that did not parse, so its number will be missing though it was not lost.
    pub fn note_unread(&mut self, from: Direction) {
        self.senders[from as usize].window.note_unread();
    }

    /// By direction, the packets that are missing and could still come.
    pub fn holes(&self) -> [u64; 2] {
        self.senders.each_ref().map(|sender| sender.window.holes())
    }
}

impl Awaited {
    fn add(&mut self, value: u64, now: Moment) {
        if self.0.len() == AWAITED {
            self.0.pop_front();
        }
        self.0.push_back((value, now));
    }

    /// The time since `value` passed. Nothing if it passed twice, as either may have been answered.
    fn answer(&mut self, value: u64, now: Moment) -> Option<Duration> {
        let last = self.0.iter().rposition(|&(awaited, _)| awaited == value)?;
        let mut copies = self.0.drain(..=last).filter(|&(awaited, _)| awaited == value);
        let (_, sent) = copies.next()?;
        copies.next().is_none().then(|| now - sent)
    }
}
