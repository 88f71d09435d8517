//! A packet's way from the link that it came off to the queue of the other.

use std::net::SocketAddr;
use std::time::Duration;

use super::{CLIENT, SERVER, Session};
use crate::model::{Direction, Moment, Packet, Reason, Stage, Verdict};
use crate::pipeline::{Judgement, Passage};

impl Session {
    /// An error, here and below, is why the session has to close.
    pub(super) fn arrive(
        &mut self,
        from: Direction,
        packet: Packet,
        now: Moment,
    ) -> Result<(), Reason> {
        if from == Direction::FromServer {
            return self.judge(from, packet, now);
        }
        match self.pipeline.impede(from, packet, now) {
            Passage::Now(packet) => return self.judge(from, packet, now),
            Passage::Later => {}
            Passage::Lost(packet, reason) => self.lose(from, packet, Stage::Link, reason, now),
        }
        Ok(())
    }

    /// Moves on the packets whose wait is over `by` then.
    pub(super) fn end_waits(&mut self, by: Moment, now: Moment) -> Result<(), Reason> {
        while let Some(packet) = self.pipeline.next_impeded(Direction::FromClient, by) {
            self.judge(Direction::FromClient, packet, now)?;
        }
        for from in Direction::BOTH {
            self.queue_postponed(from, by, now)?;
        }
        self.queue_held(now)
    }

    pub(super) fn queue_postponed(
        &mut self,
        from: Direction,
        by: Moment,
        now: Moment,
    ) -> Result<(), Reason> {
        let mut outcome = Ok(());
        while let Some(packet) = self.pipeline.next_postponed(from, by) {
            match packet.server {
                // It passed before there was a server, and those that passed since come after it.
                None if from == Direction::FromClient => {
                    self.pipeline.hold(packet);
                    outcome = outcome.and(self.queue_held(now));
                }
                _ => self.enqueue(from, packet, now),
            }
        }
        if from == Direction::FromServer {
            while let Some(packet) = self.pipeline.next_impeded(from, by) {
                self.sides[CLIENT].outgoing.push(packet);
            }
        }
        outcome
    }

    /// The last step for a packet that has passed. One for the client still has its link to cross.
    fn enqueue(&mut self, from: Direction, packet: Packet, now: Moment) {
        if from == Direction::FromClient {
            return self.sides[SERVER].outgoing.push(packet);
        }
        match self.pipeline.impede(from, packet, now) {
            Passage::Now(packet) => self.sides[CLIENT].outgoing.push(packet),
            Passage::Later => {}
            Passage::Lost(packet, reason) => self.lose(from, packet, Stage::Queue, reason, now),
        }
    }

    fn judge(&mut self, from: Direction, mut packet: Packet, now: Moment) -> Result<(), Reason> {
        let prefix = if from == Direction::FromClient { self.shape().prefix } else { 0 };
        let size = packet.data.len().saturating_sub(prefix);
        let arrived = self.is_watched().then(|| packet.clone());
        let ends_silence = self.is_silent(from, now);
        let Judgement { verdict, delay, reading } = self.pipeline.process(from, &mut packet, now);
        self.note_arrival(from, size);
        if self.count_new_player() || ends_silence {
            self.report();
        }
        if let Some(arrived) = arrived {
            self.show_judged(from, arrived, &packet, &verdict, &reading, now);
        }
        self.follow_trigger(now);
        let queued = self.queue_held(now);
        match verdict {
            Verdict::Pass => self.queue(from, packet, delay, now),
            Verdict::Drop(reason) => self.count_drop(from, packet.server, &reason, now),
            Verdict::Answer(reason) => self.route.meter.answered(from, &reason),
            Verdict::Close(reason) => {
                self.count_drop(from, packet.server, &reason, now);
                return Err(reason);
            }
        }
        queued
    }

    fn queue(&mut self, from: Direction, packet: Packet, delay: Option<Duration>, now: Moment) {
        match self.pipeline.postpone(from, packet, delay, now) {
            Passage::Now(packet) if from == Direction::FromClient && self.pipeline.needs_aim() => {
                self.pipeline.hold(packet)
            }
            Passage::Now(packet) => self.enqueue(from, packet, now),
            Passage::Later => {}
            Passage::Lost(packet, reason) => self.lose(from, packet, Stage::Queue, reason, now),
        }
    }

    /// Queues what scripts have sent, and what has waited for the server's address.
    pub(super) fn queue_held(&mut self, now: Moment) -> Result<(), Reason> {
        if !self.pipeline.is_holding() {
            return Ok(());
        }
        let shape = self.shape();
        // A script cannot be slowed down as a sender can, and a stream cannot lose what it sends.
        let limit = self.route.plan.rules.limits.queue.filter(|_| !shape.lossy);
        let ceiling = limit.map(|limit| 2 * (limit + shape.largest_from_client()));
        let mut outcome = Ok(());
        for from in Direction::BOTH {
            while let Some((packet, stage, released)) = self.pipeline.next_held(from, now) {
                let queue = &self.sides[from.reverse() as usize].outgoing;
                let size = queue.size() + self.pipeline.waiting(from);
                // One message from a server may be larger than that by itself.
                let largest = || queue.iter().map(Packet::weight).max().unwrap_or(0);
                let is_full = ceiling.is_some_and(|it| size >= it && size - largest() >= it);
                match released {
                    Err(reason) => self.lose(from, packet, stage, reason, now),
                    Ok(()) if is_full => {
                        self.lose(from, packet, stage, Reason::QueueFull, now);
                        outcome = Err(Reason::QueueFull);
                    }
                    Ok(()) if stage == Stage::Script => {
                        self.show(from, &packet, stage, &Verdict::Pass, now);
                        self.queue(from, packet, None, now);
                    }
                    Ok(()) => self.sides[from.reverse() as usize].outgoing.push(packet),
                }
            }
        }
        outcome
    }

    /// For a packet that is dropped anywhere but in the pipeline.
    pub(super) fn lose(
        &mut self,
        from: Direction,
        packet: Packet,
        stage: Stage,
        reason: Reason,
        now: Moment,
    ) {
        self.count_drop(from, packet.server, &reason, now);
        self.show(from, &packet, stage, &Verdict::Drop(reason), now);
    }

    pub(super) fn count_drop(
        &mut self,
        from: Direction,
        server: Option<SocketAddr>,
        reason: &Reason,
        now: Moment,
    ) {
        self.route.meter.dropped(self.pipeline.info(), from, server, reason, now);
        self.note_drop(from, reason);
    }
}
