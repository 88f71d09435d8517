//! Decodes a session's packets, and measures its two links by what they say.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use super::window::{Order, Window};
use crate::decode::{Conversation, Reading, Selection};
use crate::metrics::{LinkMetrics, MessageMeter};
use crate::model::{Direction, Moment, Packet, Quality, Signals};

/// How many of a `prefix` session's servers are decoded for at once.
const FLOWS: usize = 16;
/// How many packets, and how many pings, may await their answer. Enough for a second of a game.
const AWAITED: usize = 64;

/// A route's decoders, as one worker has them.
pub struct Decoding {
    pub selection: Rc<Selection>,
    pub meter: MessageMeter,
    /// Decoders with the same one can take over each other's sessions.
    pub fingerprint: Option<u64>,
}

pub struct Observer {
    decoding: Rc<Decoding>,
    links: [LinkMetrics; 2],
    flows: Vec<Flow>,
    /// The flow of the last packet, if that decoded.
    last: Option<usize>,
}

/// The client and one server.
struct Flow {
    server: Option<SocketAddr>,
    packets: u64,
    conversation: Conversation,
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

impl Observer {
    pub fn new(decoding: Rc<Decoding>, links: [LinkMetrics; 2]) -> Box<Self> {
        Box::new(Self { decoding, links, flows: Vec::new(), last: None })
    }

    pub fn can_go_on_under(&self, decoding: &Decoding) -> bool {
        decoding.fingerprint.is_some() && decoding.fingerprint == self.decoding.fingerprint
    }

    /// Whether a handshake is what verifies this client, so that time alone does not.
    pub fn awaits_handshake(&self) -> bool {
        let in_use = self.flows.iter().filter_map(|flow| flow.conversation.protocol());
        self.decoding
            .selection
            .named()
            .iter()
            .map(|it| &**it)
            .chain(in_use)
            .any(|it| it.knows_handshake())
    }

    /// `server` tells a session's flows apart, where it has several. `quality` is the sender's.
    pub fn observe(
        &mut self,
        from: Direction,
        packet: &Packet,
        server: Option<SocketAddr>,
        quality: &mut Quality,
        now: Moment,
    ) -> Reading {
        let index = self.flow_to(server);
        self.last = None;
        let flow = &mut self.flows[index];
        flow.packets += 1;
        let mut reading =
            Reading { decoded: flow.conversation.decode(from, &packet.data), ..Reading::default() };
        let Some((_, decoded)) = reading.decoded.as_ref().filter(|(_, it)| it.error.is_none())
        else {
            return reading;
        };
        self.last = Some(index);
        self.decoding.meter.count(from, decoded);
        let link = &self.links[from as usize];
        match flow.measure(from, &decoded.signals, quality, now) {
            Some(Order::Newest { lost: lost @ 1.. }) => link.lost.inc_by(lost),
            Some(Order::Late) => {
                reading.late = true;
                link.reordered.inc();
            }
            Some(Order::Duplicate) => {
                reading.duplicate = true;
                link.duplicates.inc();
            }
            _ => {}
        }
        reading
    }

    /// The packet that was last observed is not forwarded.
    pub fn retract(&mut self, from: Direction) {
        self.last.take().inspect(|&index| self.flows[index].conversation.retract(from));
    }

    /// When there are too many, the quietest goes: a server browser's queries never displace a game.
    fn flow_to(&mut self, server: Option<SocketAddr>) -> usize {
        if let Some(known) = self.flows.iter().position(|flow| flow.server == server) {
            return known;
        }
        if self.flows.len() == FLOWS {
            let quietest = (0..FLOWS).min_by_key(|&index| self.flows[index].packets).unwrap_or(0);
            self.flows.remove(quietest).retire(&self.links);
        }
        let conversation = Conversation::new(self.decoding.selection.clone());
        self.flows.reserve_exact(1);
        self.flows.push(Flow { server, packets: 0, conversation, senders: Default::default() });
        self.flows.len() - 1
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.flows.drain(..).for_each(|flow| flow.retire(&self.links));
    }
}

impl Flow {
    fn measure(
        &mut self,
        from: Direction,
        signals: &Signals,
        quality: &mut Quality,
        now: Moment,
    ) -> Option<Order> {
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

    /// What is still missing will not come any more.
    fn retire(self, links: &[LinkMetrics; 2]) {
        self.senders
            .iter()
            .zip(links)
            .for_each(|(sender, link)| link.lost.inc_by(sender.window.holes()));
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
