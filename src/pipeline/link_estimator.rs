//! Measures the links to a client and one server by what their decoded packets say.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::sequence_window::{SequenceOrder, SequenceWindow};
use crate::model::{Decoded, Direction, Moment, Quality};

/// How many packets, and how many pings, may await their answer. Enough for a second of a game.
const AWAITED: usize = 64;

#[derive(Default)]
pub struct LinkEstimator {
    /// By direction.
    senders: [Sender; 2],
}

#[derive(Default)]
struct Sender {
    window: SequenceWindow,
    /// Those of the channels other than 0, where it counts for each.
    channels: BTreeMap<u8, SequenceWindow>,
    unacknowledged: PendingEchoes,
    pings: PendingEchoes,
    /// The other side sends acknowledgements, so this side's packets are worth remembering.
    is_acknowledged: bool,
}

/// Values that the other side should answer, each with when it passed, oldest first.
#[derive(Default)]
struct PendingEchoes(VecDeque<(u64, Moment)>);

impl LinkEstimator {
    /// `quality` is the sender's.
    pub fn measure(
        &mut self,
        from: Direction,
        decoded: &Decoded,
        quality: &mut Quality,
        now: Moment,
    ) -> Option<SequenceOrder> {
        if decoded.error.is_some() || (decoded.seq.is_none() && decoded.kind == "opaque") {
            self.note_unread(from);
        }
        let signals = decoded.error.is_none().then_some(&decoded.signals)?;
        let on_channel = |number: u64| number ^ u64::from(signals.channel) << 56;
        let other = &mut self.senders[from.reverse() as usize];
        other.is_acknowledged |= signals.ack.is_some();
        let acknowledged =
            signals.ack.and_then(|number| other.unacknowledged.answer(on_channel(number), now));
        let echoed = signals.pong.and_then(|value| other.pings.answer(value, now));
        // An echo is sent at once, where an acknowledgement may wait for the next tick.
        echoed.or(acknowledged).inspect(|&round_trip| quality.note_round_trip(round_trip));

        let sender = &mut self.senders[from as usize];
        signals.ping.inspect(|&value| sender.pings.add(value, now));
        let sequence = signals.sequence?;
        let window = match signals.channel {
            0 => &mut sender.window,
            channel => sender.channels.entry(channel).or_default(),
        };
        let order = window.note(sequence, quality.counted.get_or_insert_default());
        if sender.is_acknowledged && matches!(order, SequenceOrder::Newest { .. }) {
            sender.unacknowledged.add(on_channel(sequence.number), now);
        }
        Some(order)
    }

    /// Notes a packet that did not parse. Its number will be missing, although it was not lost.
    pub fn note_unread(&mut self, from: Direction) {
        let Sender { window, channels, .. } = &mut self.senders[from as usize];
        channels.values_mut().chain([window]).for_each(SequenceWindow::note_unread);
    }

    /// By direction, the packets that are missing and could still come.
    pub fn holes(&self) -> [u64; 2] {
        let holes =
            |it: &Sender| it.channels.values().chain([&it.window]).map(SequenceWindow::holes).sum();
        self.senders.each_ref().map(holes)
    }
}

impl PendingEchoes {
    fn add(&mut self, value: u64, now: Moment) {
        if self.0.len() == AWAITED {
            self.0.pop_front();
        }
        self.0.push_back((value, now));
    }

    /// The time since `value` was sent. `None` if it was sent twice, since either copy may be answered.
    fn answer(&mut self, value: u64, now: Moment) -> Option<Duration> {
        let last = self.0.iter().rposition(|&(awaited, _)| awaited == value)?;
        let mut copies = self.0.drain(..=last).filter(|&(awaited, _)| awaited == value);
        let (_, sent) = copies.next()?;
        copies.next().is_none().then(|| now - sent)
    }
}
