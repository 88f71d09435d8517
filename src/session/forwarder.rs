//! A packet's way from the link that it came off to the queue of the other side.
//!
//! ```text
//! from the client:  impairment → pipeline → a script's delay →              the server's queue
//! from the server:               pipeline → a script's delay → impairment → the client's queue
//! ```
//!
//! Throughout this file, an error is the reason why the session has to close.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

use super::delays::{DelayOutcome, Delays};
use super::{CLIENT, Observer, SERVER, Written};
use crate::model::{Direction, Moment, Packet, PacketEvent, PathStats, Reason, Stage, Verdict};
use crate::pipeline::{Action, Pipeline, Target};
use crate::policy::Admitted;
use crate::transport::Queue;

pub struct Forwarder<O> {
    pub pipeline: Pipeline,
    pub observer: O,
    /// By receiver.
    pub queues: [Queue; 2],
    /// Whether impairments and scripts' delays take effect.
    pub holds_packets: bool,
    /// The server has been chosen, and the driver has not been asked to dial it yet.
    pub needs_dial: bool,
    pub(super) delays: Delays,
    /// Packets for the server that wait for its address, which the destination policy needs.
    pub(super) unaddressed: VecDeque<(Packet, Stage)>,
    /// The memory that those hold.
    pub(super) unaddressed_size: usize,
}

impl<O: Observer> Forwarder<O> {
    pub fn new(pipeline: Pipeline, observer: O) -> Self {
        let (queues, delays, unaddressed, unaddressed_size) = Default::default();
        let needs_dial = !matches!(pipeline.target(), Target::Undecided(_));
        Self {
            pipeline,
            observer,
            queues,
            holds_packets: true,
            needs_dial,
            delays,
            unaddressed,
            unaddressed_size,
        }
    }

    pub fn receive(&mut self, from: Direction, packet: Packet, now: Moment) -> Result<(), Reason> {
        if from == SERVER || self.delays.is_unused() || self.pipeline.is_port_message(from, &packet)
        {
            return self.process(from, packet, now);
        }
        match self.delays.impair(from, packet, &self.pipeline, now) {
            DelayOutcome::Now(packet) => return self.process(from, packet, now),
            DelayOutcome::Later => {}
            DelayOutcome::Lost(packet, reason) => {
                self.discard(from, packet, Stage::Link, reason, now)
            }
        }
        Ok(())
    }

    fn process(&mut self, from: Direction, mut packet: Packet, now: Moment) -> Result<(), Reason> {
        let size = packet.data.len();
        let arrived = self.observer.wants_packets().then(|| packet.data.clone());
        let evaluation = self.pipeline.process(from, &mut packet, now);
        let (verdict, delay) = (evaluation.verdict.clone(), evaluation.delay);
        if let Some(data) = &arrived {
            let is_changed = *data != packet.data;
            let replaced = verdict == Verdict::Pass && is_changed;
            // The decoded form has followed the scripts' changes, and would not fit these bytes.
            let decoded = evaluation.reading.decoded.as_ref().filter(|_| !is_changed);
            let decoded = decoded.map(|(_, decoded)| &**decoded);
            let event = self.event(from, &packet, Stage::Pipeline, &verdict, now);
            self.show(PacketEvent { data, replaced, decoded, ..event });
        }
        self.observer.processed(&self.pipeline, from, size, &packet, evaluation, now);
        // What scripts have sent goes ahead of the packet that they were called for.
        let ran = self.run_actions(now);
        match verdict {
            Verdict::Pass => return ran.and(self.delay(from, packet, delay, now)),
            Verdict::Answer(reason) => self.observer.answered(from, &reason),
            Verdict::Drop(reason) => {
                self.observer.dropped(&self.pipeline, from, packet.server, &reason, now)
            }
            Verdict::Close(reason) => {
                self.observer.dropped(&self.pipeline, from, packet.server, &reason, now);
                return Err(reason);
            }
        }
        ran
    }

    fn delay(
        &mut self,
        from: Direction,
        packet: Packet,
        delay: Option<Duration>,
        now: Moment,
    ) -> Result<(), Reason> {
        let delay = delay.filter(|_| self.holds_packets);
        match self.delays.delay(from, packet, delay, &self.pipeline, now) {
            DelayOutcome::Now(packet) => return self.enqueue(from, packet, now),
            DelayOutcome::Later => {}
            DelayOutcome::Lost(packet, reason) => {
                self.discard(from, packet, Stage::Queue, reason, now)
            }
        }
        Ok(())
    }

    fn enqueue(&mut self, from: Direction, packet: Packet, now: Moment) -> Result<(), Reason> {
        match from {
            CLIENT if packet.server.is_none() => {
                return self.submit(from, packet, Stage::Queue, now);
            }
            CLIENT => self.queue(SERVER).push(packet),
            SERVER => match self.delays.impair(from, packet, &self.pipeline, now) {
                DelayOutcome::Now(packet) => self.queue(CLIENT).push(packet),
                DelayOutcome::Later => {}
                DelayOutcome::Lost(packet, why) => {
                    self.discard(from, packet, Stage::Queue, why, now)
                }
            },
        }
        Ok(())
    }

    /// Takes a packet that a script has sent, or that passed before its server had an address.
    /// Neither has met the checks that follow the scripts.
    fn submit(
        &mut self,
        from: Direction,
        mut packet: Packet,
        stage: Stage,
        now: Moment,
    ) -> Result<(), Reason> {
        if from == CLIENT && (self.pipeline.needs_address() || self.pipeline.awaits_choice()) {
            return self.hold(packet, stage, now);
        }
        packet.server = self.pipeline.server().or(packet.server);
        match self.pipeline.authorize(from, &packet, now) {
            Err(reason) => self.discard(from, packet, stage, reason, now),
            Ok(()) if self.is_overfull(from) => {
                self.discard(from, packet, stage, Reason::QueueFull, now);
                return Err(Reason::QueueFull);
            }
            Ok(()) if stage == Stage::Script => {
                self.show(self.event(from, &packet, stage, &Verdict::Pass, now));
                return self.delay(from, packet, None, now);
            }
            Ok(()) => self.queue(from.reverse()).push(packet),
        }
        Ok(())
    }

    /// Keeps a packet until its server has an address.
    fn hold(&mut self, mut packet: Packet, stage: Stage, now: Moment) -> Result<(), Reason> {
        if self.is_overfull(CLIENT) {
            self.discard(CLIENT, packet, stage, Reason::QueueFull, now);
            return Err(Reason::QueueFull);
        }
        // It may be a slice of a far larger read buffer.
        packet.data = Bytes::copy_from_slice(&packet.data);
        self.unaddressed_size += packet.weight();
        self.unaddressed.push_back((packet, stage));
        let limit = self.pipeline.datagram_queue_limit();
        self.drop_held(limit.unwrap_or(usize::MAX), &Reason::QueueFull, now);
        Ok(())
    }

    /// Drops the oldest of the packets that wait for an address, until the rest fit in `size`.
    fn drop_held(&mut self, size: usize, reason: &Reason, now: Moment) {
        while let Some((packet, stage)) =
            self.unaddressed.pop_front_if(|_| self.unaddressed_size > size)
        {
            self.unaddressed_size -= packet.weight();
            self.discard(CLIENT, packet, stage, reason.clone(), now);
        }
    }

    /// Carries out what the pipeline has left for the session to do.
    pub fn run_actions(&mut self, now: Moment) -> Result<(), Reason> {
        let mut outcome = Ok(());
        while let Some(action) = self.pipeline.next_action() {
            match action {
                Action::Send(from, packet) => {
                    outcome = outcome.and(self.submit(from, packet, Stage::Script, now))
                }
                Action::Capture(reason) => self.observer.triggered(&self.pipeline, reason, now),
                Action::Dial => self.needs_dial = true,
                Action::Impair if self.holds_packets => {
                    self.delays.set_impairment(self.pipeline.impairment())
                }
                Action::Impair => {}
                Action::Close(reason) => outcome = outcome.and(Err(reason)),
            }
        }
        outcome
    }

    pub fn set_server(&mut self, server: Admitted, now: Moment) -> Result<(), Reason> {
        self.pipeline.set_server(server);
        let waiting = std::mem::take(&mut self.unaddressed);
        self.unaddressed_size = 0;
        let submit = |(packet, stage)| self.submit(CLIENT, packet, stage, now);
        waiting.into_iter().map(submit).fold(Ok(()), Result::and)
    }

    pub fn tick(&mut self, now: Moment) -> Result<(), Reason> {
        let outcome = self.pipeline.tick(now).and(self.run_actions(now));
        self.observer.changed(&self.pipeline);
        outcome
    }

    pub fn next_release(&self) -> Moment {
        self.delays.next_due()
    }

    /// Releases the delayed packets that are due at or before `by`.
    pub fn release_delayed(&mut self, by: Moment, now: Moment) -> Result<(), Reason> {
        while let Some(packet) = self.delays.pop_impaired(CLIENT, by) {
            self.process(CLIENT, packet, now)?;
        }
        self.release_passed(by, now)
    }

    fn release_passed(&mut self, by: Moment, now: Moment) -> Result<(), Reason> {
        let mut outcome = Ok(());
        for from in Direction::BOTH {
            while let Some(packet) = self.delays.pop_delayed(from, by) {
                outcome = outcome.and(self.enqueue(from, packet, now));
            }
        }
        while let Some(packet) = self.delays.pop_impaired(SERVER, by) {
            self.queue(CLIENT).push(packet);
        }
        outcome
    }

    /// Ends every wait as the session closes. If a peer has left, what it sent before is still
    /// processed. Errors no longer matter.
    pub fn flush_delayed(&mut self, reason: &Reason, now: Moment) {
        use Reason::{ClientClosed, ClientError, ServerClosed, ServerError};
        if matches!(reason, ClientClosed | ClientError | ServerClosed | ServerError) {
            let _ = self.release_delayed(Moment::NEVER, now);
        }
        let _ = self.release_passed(Moment::NEVER, now);
        while let Some(packet) = self.delays.pop_impaired(CLIENT, Moment::NEVER) {
            self.discard(CLIENT, packet, Stage::Link, Reason::SessionClosed, now);
        }
    }

    pub fn close(&mut self, reason: &Reason, now: Moment) {
        if let Some(trigger) = self.pipeline.close(reason, now) {
            self.observer.triggered(&self.pipeline, trigger, now);
        }
        self.observer.closed(&self.pipeline, reason, now);
    }

    pub fn queue(&mut self, to: Direction) -> &mut Queue {
        &mut self.queues[to as usize]
    }

    /// Drops all that waits for a side that cannot be sent to.
    pub fn clear(&mut self, to: Direction, reason: &Reason, now: Moment) -> Written {
        self.queue(to).trim(0, reason);
        if to == SERVER {
            self.drop_held(0, reason, now);
        }
        Written::All
    }

    /// Bounds a queue of datagrams, and counts what has left a queue since the last attempt to
    /// send. Says whether any of that was sent.
    pub fn settle(&mut self, to: Direction, now: Moment) -> bool {
        if let Some(limit) = self.pipeline.datagram_queue_limit() {
            self.queue(to).trim(limit, &Reason::QueueFull);
        }
        let (from, outcome) = (to.reverse(), self.queue(to).settle());
        if outcome.sent_packets > 0 {
            self.observer.sent(from, outcome.sent_packets, outcome.sent_bytes);
        }
        for (packet, reason) in outcome.dropped {
            self.discard(from, packet, Stage::Queue, reason, now);
        }
        outcome.sent_packets > 0
    }

    pub fn has_packets_for_server(&self) -> bool {
        !self.queues[SERVER as usize].is_empty() || !self.unaddressed.is_empty()
    }

    /// The memory that a sender's delayed packets hold.
    pub fn delayed(&self, from: Direction) -> usize {
        self.delays.size(from)
    }

    pub fn is_backed_up(&self, from: Direction) -> bool {
        self.pipeline.stream_queue_limit().is_some_and(|limit| self.backlog(from) >= limit)
    }

    /// A script cannot be slowed down as a sender can, and a stream cannot lose what it sends.
    fn is_overfull(&self, from: Direction) -> bool {
        let Some(limit) = self.pipeline.stream_queue_limit() else { return false };
        let ceiling = 2 * (limit + self.pipeline.transports().packet_size[CLIENT as usize]);
        // One message from a server may be larger than that by itself.
        let queue = &self.queues[from.reverse() as usize];
        let largest = || queue.iter().map(Packet::weight).max().unwrap_or(0);
        self.backlog(from) >= ceiling && self.backlog(from) - largest() >= ceiling
    }

    fn backlog(&self, from: Direction) -> usize {
        let unaddressed = if from == CLIENT { self.unaddressed_size } else { 0 };
        self.queues[from.reverse() as usize].size() + self.delayed(from) + unaddressed
    }

    pub fn sample_link(&mut self, side: Direction, figures: Option<PathStats>, now: Moment) {
        if side == CLIENT {
            self.delays.add_to_link_figures(&self.pipeline, now);
        }
        self.pipeline.sample_link(side, figures);
    }

    /// Drops a packet at any stage but the pipeline.
    pub fn discard(
        &mut self,
        from: Direction,
        packet: Packet,
        stage: Stage,
        reason: Reason,
        now: Moment,
    ) {
        self.observer.dropped(&self.pipeline, from, packet.server, &reason, now);
        self.show(self.event(from, &packet, stage, &Verdict::Drop(reason), now));
    }

    fn event<'a>(
        &self,
        from: Direction,
        packet: &'a Packet,
        stage: Stage,
        verdict: &'a Verdict,
        now: Moment,
    ) -> PacketEvent<'a> {
        let (data, server) = (&packet.data, self.pipeline.server().or(packet.server));
        let (room_port, replaced, decoded) = (packet.room_port, false, None);
        PacketEvent { from, data, server, room_port, stage, verdict, replaced, decoded, now }
    }

    fn show(&mut self, event: PacketEvent) {
        if self.observer.wants_packets() {
            self.observer.packet(&self.pipeline, &event);
        }
    }
}
