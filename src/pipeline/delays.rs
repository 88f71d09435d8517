//! The two places where a packet can wait: on the client's impaired link, and at a script's word
//! after it has passed. The client's packets cross that link before they are judged, and the
//! server's afterwards.

use std::sync::Arc;
use std::time::Duration;

use super::impairment::{DelayLine, Impairment};
use super::{Pipeline, addressing};
use crate::model::{AddedFaults, Direction, Impair, Moment, Packet, Reason};

/// Few sessions have any, and the others pay nothing for them.
#[derive(Default)]
pub struct Delays {
    link: Option<Box<Impairment>>,
    /// The link's settings are the session's own, and outlast a reload.
    is_own: bool,
    postponed: [DelayLine; 2],
}

/// What becomes of a packet that may have to wait.
pub enum Passage {
    Now(Packet),
    Later,
    Lost(Packet, Reason),
}

impl Pipeline {
    /// Gives the session a link of its own or, with nothing, its route's.
    pub fn impair(&mut self, own: Option<Arc<Impair>>) {
        let is_own = own.is_some();
        let settings = own.or_else(|| self.rules.impair.clone());
        if settings.is_none() && self.delays.is_none() {
            return;
        }
        let delays = self.delays.get_or_insert_default();
        delays.is_own = is_own;
        match &mut delays.link {
            // What is on its way is still delivered, and before whatever follows.
            Some(link) => link.change(settings.unwrap_or_default()),
            none => *none = settings.map(Impairment::new),
        }
    }

    pub fn impairment(&self) -> Option<&Arc<Impair>> {
        let settings = self.delays.as_ref()?.link.as_ref()?.settings();
        (!settings.is_harmless()).then_some(settings)
    }

    pub(super) fn follow_impairment_of_route(&mut self) {
        if !self.delays.as_ref().is_some_and(|delays| delays.is_own) {
            self.impair(None);
        }
    }

    /// Puts what the impairment does, in both directions, down to the client's link.
    pub(super) fn sample_impairment(&self, now: Moment) {
        let Some(link) = self.delays.as_ref().and_then(|it| it.link.as_ref()) else { return };
        let [client, server] = &mut *self.info.links.borrow_mut();
        let ([up, down], lossy) = (link.lanes.each_ref().map(|lane| lane.lost), self.shape.lossy);
        let upward = match (lossy, client.counted) {
            // The decoder sees for itself which datagrams are missing.
            (true, Some(_)) => (0, 0),
            (true, None) => (up, client.packets() + up),
            // What a stream loses still comes.
            (false, _) => (up, client.packets()),
        };
        let (delay, jitter) = link.round_trip(now);
        let losses = [upward, (down, server.packets())];
        let [(up_before, _), (down_before, _)] =
            client.note_impairment(AddedFaults { delay, jitter, losses }).losses;
        let lost = down - down_before + upward.0.saturating_sub(up_before);
        self.rules.metrics.links[Direction::FromClient as usize].lost.inc_by(lost);
    }

    /// Takes a client's packet before it is [processed](Self::process), or a packet for the client
    /// once nothing else holds it back.
    pub fn impede(&mut self, from: Direction, packet: Packet, now: Moment) -> Passage {
        let is_full = self.has_no_room(from);
        let Some(link) = self.delays.as_mut().and_then(|delays| delays.link.as_mut()) else {
            return Passage::Now(packet);
        };
        // It is known only by coming first.
        let is_first = from == Direction::FromClient && !self.seen[from as usize];
        if is_first && addressing::is_port_message(&packet.data) {
            return Passage::Now(packet);
        }
        if is_full {
            return Passage::Lost(packet, Reason::QueueFull);
        }
        match link.admit(from, packet, self.shape.lossy, now) {
            Ok(()) => Passage::Later,
            Err(packet) => Passage::Lost(packet, Reason::Impaired),
        }
    }

    pub fn next_impeded(&mut self, from: Direction, by: Moment) -> Option<Packet> {
        self.delays.as_mut()?.link.as_mut()?.lanes[from as usize].line.pop(by)
    }

    /// Takes a packet that may go. Datagrams overtake one that is delayed; a stream waits for it.
    pub fn postpone(
        &mut self,
        from: Direction,
        packet: Packet,
        delay: Option<Duration>,
        now: Moment,
    ) -> Passage {
        if delay.is_none() && self.delays.is_none() {
            return Passage::Now(packet);
        }
        let is_full = self.has_no_room(from);
        let line = &mut self.delays.get_or_insert_default().postponed[from as usize];
        match delay.map(|delay| now + delay).max(line.last_due().filter(|_| !self.shape.lossy)) {
            None => Passage::Now(packet),
            Some(_) if is_full => Passage::Lost(packet, Reason::QueueFull),
            Some(due) => {
                line.push(packet, due);
                Passage::Later
            }
        }
    }

    pub fn next_postponed(&mut self, from: Direction, by: Moment) -> Option<Packet> {
        self.delays.as_mut()?.postponed[from as usize].pop(by)
    }

    /// When the next packet has waited long enough.
    pub fn due(&self) -> Option<Moment> {
        let delays = self.delays.as_ref()?;
        Direction::BOTH
            .into_iter()
            .flat_map(|from| delays.lines(from))
            .filter_map(DelayLine::due)
            .min()
    }

    /// The memory that a sender's waiting packets hold.
    pub fn waiting(&self, from: Direction) -> usize {
        self.delays.as_ref().map_or(0, |delays| delays.lines(from).map(DelayLine::size).sum())
    }

    /// A stream always has room, since its sender is not read while too much waits.
    fn has_no_room(&self, from: Direction) -> bool {
        let is_over = |limit| self.waiting(from) >= limit;
        self.delays.is_some() && self.shape.lossy && self.rules.limits.queue.is_some_and(is_over)
    }
}

impl Delays {
    fn lines(&self, from: Direction) -> impl Iterator<Item = &DelayLine> {
        let link = self.link.iter().map(move |link| &link.lanes[from as usize].line);
        link.chain([&self.postponed[from as usize]])
    }
}
