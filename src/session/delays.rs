//! The two places where a packet can wait: on the client's impaired link, and in a script's delay.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::impairment::{DelayLine, Impairment};
use crate::model::{Direction, Impair, ImpairmentStats, Moment, Packet, Reason};
use crate::pipeline::Pipeline;

/// Few sessions have any, and the others pay only for the pointer.
#[derive(Default)]
pub struct Delays(Option<Box<Lines>>);

#[derive(Default)]
struct Lines {
    link: Option<Box<Impairment>>,
    /// By sender.
    scripted: [DelayLine; 2],
}

/// The packets that wait, by sender, each with when it is due.
#[derive(Default, Serialize, Deserialize)]
pub struct SavedDelays {
    impaired: [Vec<(Moment, Packet)>; 2],
    scripted: [Vec<(Moment, Packet)>; 2],
}

/// What becomes of a packet that may have to wait.
pub enum DelayOutcome {
    Now(Packet),
    Later,
    Lost(Packet, Reason),
}

impl Delays {
    pub fn is_unused(&self) -> bool {
        self.0.is_none()
    }

    pub fn save(&self) -> SavedDelays {
        let Some(lines) = &self.0 else { return SavedDelays::default() };
        let impaired =
            lines.link.as_ref().map(|link| link.directions.each_ref().map(|it| it.line.save()));
        SavedDelays {
            impaired: impaired.unwrap_or_default(),
            scripted: lines.scripted.each_ref().map(DelayLine::save),
        }
    }

    pub fn restore(saved: SavedDelays, settings: Option<&Arc<Impair>>) -> Self {
        let mut delays = Self::default();
        delays.set_impairment(settings);
        for (from, (impaired, scripted)) in
            saved.impaired.into_iter().zip(saved.scripted).enumerate()
        {
            for (due, packet) in impaired {
                let link = &mut delays.0.get_or_insert_default().link;
                link.get_or_insert_with(|| Impairment::new(Arc::default())).directions[from]
                    .keep(packet, due);
            }
            for (due, packet) in scripted {
                delays.0.get_or_insert_default().scripted[from].push(packet, due);
            }
        }
        delays
    }

    /// Packets that are already delayed are still delivered, ahead of later ones.
    pub fn set_impairment(&mut self, settings: Option<&Arc<Impair>>) {
        match (self.link(), settings.cloned()) {
            (Some(link), settings) => link.change(settings.unwrap_or_default()),
            (None, None) => {}
            (None, settings) => self.0.get_or_insert_default().link = settings.map(Impairment::new),
        }
    }

    pub fn impair(
        &mut self,
        from: Direction,
        packet: Packet,
        pipeline: &Pipeline,
        now: Moment,
    ) -> DelayOutcome {
        let is_full = self.is_full(from, pipeline);
        match self.link() {
            None => DelayOutcome::Now(packet),
            Some(_) if is_full => DelayOutcome::Lost(packet, Reason::QueueFull),
            Some(link) => match link.admit(from, packet, pipeline.transports().lossy, now) {
                Ok(()) => DelayOutcome::Later,
                Err(packet) => DelayOutcome::Lost(packet, Reason::Impaired),
            },
        }
    }

    /// Datagrams overtake one that is delayed. A stream waits for it.
    pub fn delay(
        &mut self,
        from: Direction,
        packet: Packet,
        delay: Option<Duration>,
        pipeline: &Pipeline,
        now: Moment,
    ) -> DelayOutcome {
        if delay.is_none() && self.is_unused() {
            return DelayOutcome::Now(packet);
        }
        let is_full = self.is_full(from, pipeline);
        let line = &mut self.0.get_or_insert_default().scripted[from as usize];
        match delay
            .map(|delay| now + delay)
            .max(line.last_due().filter(|_| !pipeline.transports().lossy))
        {
            None => DelayOutcome::Now(packet),
            Some(_) if is_full => DelayOutcome::Lost(packet, Reason::QueueFull),
            Some(due) => {
                line.push(packet, due);
                DelayOutcome::Later
            }
        }
    }

    pub fn pop_impaired(&mut self, from: Direction, by: Moment) -> Option<Packet> {
        self.link()?.directions[from as usize].line.pop(by)
    }

    pub fn pop_delayed(&mut self, from: Direction, by: Moment) -> Option<Packet> {
        self.0.as_mut()?.scripted[from as usize].pop(by)
    }

    pub fn next_due(&self) -> Moment {
        let Some(lines) = &self.0 else { return Moment::NEVER };
        let lines = Direction::BOTH.into_iter().flat_map(|from| lines.of(from));
        lines.filter_map(DelayLine::due).fold(Moment::NEVER, Moment::min)
    }

    /// The memory that a sender's waiting packets hold.
    pub fn size(&self, from: Direction) -> usize {
        self.0.as_ref().map_or(0, |lines| lines.of(from).map(DelayLine::size).sum())
    }

    /// Shows what the impairment does, in both directions, as figures of the client's link.
    pub fn add_to_link_figures(&mut self, pipeline: &Pipeline, now: Moment) {
        let Some(link) = self.link() else { return };
        let [client, server] = &mut *pipeline.info().links.borrow_mut();
        let [up, down] = link.directions.each_ref().map(|lane| lane.lost);
        let upward = match (pipeline.transports().lossy, client.counted) {
            // The decoder sees for itself which datagrams are missing.
            (true, Some(_)) => (0, 0),
            (true, None) => (up, client.packets() + up),
            // What a stream loses still arrives.
            (false, _) => (up, client.packets()),
        };
        let (delay, jitter) = link.round_trip(now);
        let losses = [upward, (down, server.packets())];
        let [(up_before, _), (down_before, _)] =
            client.note_impairment(ImpairmentStats { delay, jitter, losses }).losses;
        let lost = down - down_before + upward.0.saturating_sub(up_before);
        pipeline.rules().metrics.links[Direction::FromClient as usize].lost.inc_by(lost);
    }

    fn link(&mut self) -> Option<&mut Impairment> {
        self.0.as_mut()?.link.as_deref_mut()
    }

    /// A stream always has room, since its sender is not read while too much waits.
    fn is_full(&self, from: Direction, pipeline: &Pipeline) -> bool {
        let is_over = |limit| self.size(from) >= limit;
        !self.is_unused() && pipeline.datagram_queue_limit().is_some_and(is_over)
    }
}

impl Lines {
    fn of(&self, from: Direction) -> impl Iterator<Item = &DelayLine> {
        let link = self.link.iter().map(move |link| &link.directions[from as usize].line);
        link.chain([&self.scripted[from as usize]])
    }
}
