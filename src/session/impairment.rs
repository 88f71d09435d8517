//! Simulates a bad link. Packets go in as they arrive, and come out later or not at all.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;

use crate::model::{Conditions, Direction, Impair, Moment, Packet};

/// How long a packet that is to be overtaken waits for the one that overtakes it.
const REORDER_WAIT: Duration = Duration::from_millis(250);
/// What TCP waits, beyond a round trip, before it sends a segment again. This is Linux's minimum.
const RETRANSMISSION_WAIT: Duration = Duration::from_millis(200);
/// A stream's packet is lost at most so many times in a row. Each doubles the wait.
const RETRANSMISSIONS: u32 = 5;

/// Packets that wait until they are due. Those that are due at the same time keep their order.
#[derive(Default)]
pub struct DelayLine {
    packets: BTreeMap<Position, Packet>,
    entered: u64,
    size: usize,
}

type Position = (Moment, u64);

impl ImpairedLink {
    /// Takes a packet that was impaired in an earlier process. A stream's next ones wait behind it.
    pub fn keep(&mut self, packet: Packet, due: Moment) {
        self.last_due = self.last_due.max(due);
        self.line.push(packet, due);
    }
}

impl DelayLine {
    /// The memory that the packets hold.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Each packet with when it is due, the earliest first.
    pub fn save(&self) -> Vec<(Moment, Packet)> {
        self.packets.iter().map(|(&(due, _), packet)| (due, packet.clone())).collect()
    }

    pub fn due(&self) -> Option<Moment> {
        self.packets.keys().next().map(|&(due, _)| due)
    }

    pub fn last_due(&self) -> Option<Moment> {
        self.packets.keys().next_back().map(|&(due, _)| due)
    }

    pub fn push(&mut self, mut packet: Packet, due: Moment) -> Position {
        // It may be a slice of a far larger read buffer, which `size` cannot see.
        packet.data = Bytes::copy_from_slice(&packet.data);
        self.size += packet.weight();
        self.entered += 1;
        self.packets.insert((due, self.entered), packet);
        (due, self.entered)
    }

    pub fn pop(&mut self, now: Moment) -> Option<Packet> {
        self.remove(*self.packets.keys().next().filter(|(due, _)| *due <= now)?)
    }

    fn remove(&mut self, position: Position) -> Option<Packet> {
        self.packets.remove(&position).inspect(|packet| self.size -= packet.weight())
    }
}

pub struct Impairment {
    settings: Arc<Impair>,
    /// When the first packet met these settings, which is where a trace starts.
    began: Option<Moment>,
    /// By sender.
    pub directions: [ImpairedLink; 2],
}

pub struct ImpairedLink {
    pub line: DelayLine,
    /// How many packets have been lost. On a stream, each arrived late instead.
    pub lost: u64,
    random: Rng,
    lost_last: bool,
    /// When the last packet has left a link of limited rate.
    busy_until: Moment,
    /// When the last packet arrives. Jitter alone lets none arrive before it.
    last_due: Moment,
    /// A packet that waits to be overtaken.
    lagging: Option<Position>,
}

impl Impairment {
    pub fn new(settings: Arc<Impair>) -> Box<Self> {
        let directions = random(&settings).map(|random| ImpairedLink {
            line: DelayLine::default(),
            lost: 0,
            random,
            lost_last: false,
            busy_until: Moment::START,
            last_due: Moment::START,
            lagging: None,
        });
        Box::new(Self { settings, began: None, directions })
    }

    /// Changes the settings. Packets in flight keep their due times, and an endless outage ends.
    pub fn change(&mut self, settings: Arc<Impair>) {
        if settings != self.settings {
            self.directions
                .iter_mut()
                .zip(random(&settings))
                .for_each(|(lane, random)| lane.random = random);
            self.directions.iter_mut().for_each(ImpairedLink::end_outage);
            (self.settings, self.began) = (settings, None);
        }
    }

    /// What the link adds to a round trip that starts now: on average, and as its mean deviation.
    pub fn round_trip(&self, now: Moment) -> (Duration, Duration) {
        let [up, down] = self.conditions(now);
        let backlog: Duration = self.directions.iter().map(|lane| lane.busy_until - now).sum();
        (up.delay + down.delay + backlog, (up.jitter + down.jitter) / 2)
    }

    fn conditions(&self, now: Moment) -> [Conditions; 2] {
        Direction::BOTH.map(|from| self.settings.at(from, now - self.began.unwrap_or(now)).0)
    }

    /// Puts a packet on its way, or gives it back as lost. On a stream, a packet that is lost or
    /// overtaken arrives late instead, and holds up all that follow it, as it would over TCP.
    pub fn admit(
        &mut self,
        from: Direction,
        packet: Packet,
        lossy: bool,
        now: Moment,
    ) -> Result<(), Packet> {
        let began = *self.began.get_or_insert(now);
        let (mut conditions, mut until) = self.settings.at(from, now - began);
        let (mut sent, lossy) = (now, lossy && !conditions.retransmit);
        // A stream would go on retransmitting until the outage is over.
        while let Some(end) = until
            && (conditions.stalled || (!lossy && conditions.loss >= 1.0))
        {
            sent = began + end;
            (conditions, until) = self.settings.at(from, end);
        }
        if lossy {
            return self.directions[from as usize].send(packet, &conditions, sent);
        }
        let [up, down] = self.conditions(now);
        let timeout = RETRANSMISSION_WAIT + up.delay + down.delay;
        self.directions[from as usize].send_in_order(packet, &conditions, timeout, sent);
        Ok(())
    }
}

impl ImpairedLink {
    fn send(&mut self, packet: Packet, link: &Conditions, now: Moment) -> Result<(), Packet> {
        // Every packet draws the same numbers, so that one setting never changes what another does.
        let [loss, jitter, duplicate, reorder] = std::array::from_fn(|_| self.random.f64());
        self.lost_last = loss < chance_of_loss(link, self.lost_last);
        if self.lost_last {
            self.lost += 1;
            return Err(packet);
        }
        self.last_due = self.last_due.max(self.transmit(&packet, link, jitter, now));

        if duplicate < link.duplicate {
            self.line.push(packet.clone(), self.last_due);
        }
        let overtaken = self.lagging.take().filter(|&(due, _)| due >= self.last_due);
        match overtaken.and_then(|position| self.line.remove(position)) {
            Some(earlier) => [packet, earlier].into_iter().for_each(|packet| {
                self.line.push(packet, self.last_due);
            }),
            None if reorder < link.reorder => {
                self.lagging = Some(self.line.push(packet, self.last_due + REORDER_WAIT));
            }
            None => drop(self.line.push(packet, self.last_due)),
        }
        Ok(())
    }

    fn send_in_order(&mut self, packet: Packet, link: &Conditions, timeout: Duration, now: Moment) {
        let [loss, jitter, again, reorder] = std::array::from_fn(|_| self.random.f64());
        self.lost_last = loss < chance_of_loss(link, self.lost_last);
        let mut due = self.transmit(&packet, link, jitter, now);
        if self.lost_last {
            self.lost += 1;
            let more = (1..RETRANSMISSIONS).filter(|&n| again < link.loss.powi(n as i32)).count();
            due = if link.loss < 1.0 { due + timeout * ((2 << more) - 1) } else { Moment::NEVER };
        }
        // The packet that waits to be overtaken is delivered when this one arrives.
        let overtaken = self
            .lagging
            .take()
            .and_then(|position| Some((position.0, self.line.remove(position)?)));
        self.last_due = self.last_due.max(due);
        match overtaken {
            Some((latest, earlier)) => {
                self.line.push(earlier, latest.min(self.last_due));
                self.line.push(packet, self.last_due);
            }
            None if reorder < link.reorder && self.last_due < Moment::NEVER => {
                self.lagging = Some(self.line.push(packet, self.last_due + REORDER_WAIT));
            }
            None => drop(self.line.push(packet, self.last_due)),
        }
    }

    /// Occupies the link for the packet, and returns its time of arrival. `jitter` is from 0 to 1.
    fn transmit(&mut self, packet: &Packet, link: &Conditions, jitter: f64, now: Moment) -> Moment {
        let on_the_wire = link.rate.map(|rate| packet.data.len() as f64 / rate as f64);
        self.busy_until =
            self.busy_until.max(now) + Duration::from_secs_f64(on_the_wire.unwrap_or(0.0));
        self.busy_until
            + (link.delay + link.jitter.mul_f64(2.0 * jitter)).saturating_sub(link.jitter)
    }

    /// Releases what a stream has held under a loss of 100%.
    fn end_outage(&mut self) {
        if self.last_due == Moment::NEVER {
            let held = self.line.packets.split_off(&(Moment::NEVER, 0));
            let due = self.line.last_due().unwrap_or(Moment::START);
            self.line.packets.extend(held.into_iter().map(|((_, order), it)| ((due, order), it)));
            self.last_due = due;
        }
    }
}

/// Gilbert's model: two states, tuned so that runs of losses have the length and the share asked for.
fn chance_of_loss(&Conditions { loss, burst, .. }: &Conditions, lost_last: bool) -> f64 {
    if burst <= 1.0 || loss == 0.0 || loss >= 1.0 {
        return loss;
    }
    // With most packets lost, runs cannot be as short as that.
    let burst = burst.max(loss / (1.0 - loss));
    if lost_last { 1.0 - 1.0 / burst } else { loss / (burst * (1.0 - loss)) }
}

fn random(settings: &Impair) -> [Rng; 2] {
    let mut source = settings.seed.map_or_else(Rng::new, Rng::with_seed);
    [source.fork(), source.fork()]
}

#[cfg(test)]
mod tests;
