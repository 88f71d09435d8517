//! The loop that every packet goes through, whatever its transports and direction: off one link,
//! through the pipeline, into a queue, onto the other link.

use std::cell::RefCell;
use std::task::{Context, Poll};
use std::time::Duration;

use super::{CLIENT, Input, SERVER, Session, Stop};
use crate::metrics::contain_panic;
use crate::model::{Direction, Moment, Reason, Stage, Transport};
use crate::relay::timers::Due;
use crate::relay::{clock, coalesce};
use crate::sys::prefetch;
use crate::transport::{Arrival, Inflow, LinkError};

/// Only TCP can tell a server that the client has finished. Any other gets this long, after each
/// packet, to go on answering.
const LAST_ANSWER: Duration = Duration::from_secs(5);

thread_local! {
    /// Empty between uses, so sessions can share it.
    static BATCH: RefCell<Vec<Arrival>> = const { RefCell::new(Vec::new()) };
}

impl Session {
    /// Moves one batch each way. If there is more, it waits behind the worker's other sessions.
    pub(super) fn poll_forward(&mut self, cx: &mut Context) -> Poll<Stop> {
        self.prefetch();
        coalesce::note_turn();
        match contain_panic(|| self.take_turn(cx, clock::now())) {
            Some(Ok(())) => Poll::Pending,
            Some(Err(stop)) => Poll::Ready(stop),
            None => {
                BATCH.with_borrow_mut(Vec::clear);
                Poll::Ready(Stop::End(Reason::InternalError))
            }
        }
    }

    /// Between two of its packets a session drops out of the cache. Asked for together, its parts
    /// arrive together, and not one by one as the turn comes to them.
    fn prefetch(&self) {
        prefetch(self);
        for side in &self.sides {
            side.link.as_deref().inspect(|link| prefetch(*link));
        }
        self.pipeline.prefetch();
        self.entry.prefetch();
        self.timers.prefetch();
    }

    fn take_turn(&mut self, cx: &mut Context, now: Moment) -> Result<(), Stop> {
        if let Poll::Ready(reason) = self.poll_orders(cx) {
            return Err(Stop::End(reason));
        }
        if self.route.is_replaced() {
            self.catch_up(now).map_err(Stop::End)?;
        }
        if self.resumable.is_some() {
            self.poll_return(cx, now).map_err(Stop::End)?;
        }
        if now >= self.sample_at {
            self.sample_links(now);
            self.age_capture(now);
        }
        self.queue_held(now).map_err(Stop::End)?;
        // Both sides are read before either is written: a script may answer a packet's sender.
        let mut held_back = [false; 2];
        for from in Direction::BOTH {
            held_back[from as usize] = self.is_backed_up(from);
            if !held_back[from as usize] {
                BATCH.with_borrow_mut(|batch| self.take_in(from, batch, cx, now))?;
            }
        }
        if self.pipeline.due().is_some() {
            self.end_waits(now, now).map_err(Stop::End)?;
            self.timers.wake_at(self.pipeline.due(), cx);
        }
        self.poll_server(cx, now).map_err(Stop::End)?;
        for from in Direction::BOTH {
            self.pass_on(from, cx, now)?;
            if held_back[from as usize] && !self.is_backed_up(from) {
                cx.waker().wake_by_ref();
            }
        }
        let server_waits = held_back[SERVER] || self.is_backed_up(Direction::FromServer);
        self.timers.remind(self.report_by());
        match self.timers.poll(cx, server_waits, now) {
            None => {}
            Some(Due::Idle) if self.sides[CLIENT].input == Input::Open => {
                return Err(Stop::End(Reason::Idle));
            }
            Some(Due::Idle) => return Err(Stop::End(Reason::ClientClosed)),
            Some(Due::Tick) => {
                let outcome = self.pipeline.tick(now);
                self.follow_trigger(now);
                self.report();
                outcome.and(self.queue_held(now)).map_err(Stop::End)?;
                cx.waker().wake_by_ref();
            }
            Some(Due::Ping) => {
                self.sides.iter_mut().flat_map(|side| &mut side.link).for_each(|link| link.ping());
                cx.waker().wake_by_ref();
            }
        }
        Ok(())
    }

    /// Streams push back: while the receiver's queue is full, the sender is not read.
    fn is_backed_up(&self, from: Direction) -> bool {
        let size =
            || self.sides[from.reverse() as usize].outgoing.size() + self.pipeline.waiting(from);
        !self.pipeline.shape().lossy
            && self.route.plan.rules.limits.queue.is_some_and(|limit| size() >= limit)
    }

    fn take_in(
        &mut self,
        from: Direction,
        batch: &mut Vec<Arrival>,
        cx: &mut Context,
        now: Moment,
    ) -> Result<(), Stop> {
        let side = &mut self.sides[from as usize];
        let Some(link) = side.link.as_mut().filter(|_| side.input == Input::Open) else {
            return Ok(());
        };
        let flow = link.receive(cx, batch);
        if from == Direction::FromServer && !batch.is_empty() {
            self.screen_replies(batch, now);
        }
        let closed = self.take_batch(from, batch, now);
        let followed = self.follow(from, flow, cx, now);
        closed.map_or(followed, |reason| Err(Stop::End(reason)))
    }

    /// Gives the reason why the session has to close, if there is one.
    pub(super) fn take_batch(
        &mut self,
        from: Direction,
        batch: &mut Vec<Arrival>,
        now: Moment,
    ) -> Option<Reason> {
        // A server that goes on sending says nothing of a WebSocket or UDP client that has vanished.
        // Its packets do keep a TCP client's session, but its answers to our own pings do not.
        let keeps_session = |arrival: &Arrival| {
            from == Direction::FromClient
                || (self.pipeline.info().transport == Transport::Tcp
                    && *arrival != Arrival::SignOfLife)
        };
        if batch.iter().any(keeps_session) {
            self.timers.heard(now);
        }
        let mut closed = None;
        for arrival in batch.drain(..) {
            match arrival {
                Arrival::Packet(packet) if closed.is_none() => {
                    closed = self.arrive(from, packet, now).err()
                }
                Arrival::Skipped(Reason::Oversized) if !self.shape().lossy => {
                    self.count_drop(from, None, &Reason::Oversized, now);
                    closed.get_or_insert(Reason::Oversized);
                }
                other => self.discard(from, other, now),
            }
        }
        closed
    }

    /// For what is no packet, and for a packet that comes too late.
    pub(super) fn discard(&mut self, from: Direction, arrival: Arrival, now: Moment) {
        match arrival {
            Arrival::Packet(packet) => {
                self.lose(from, packet, Stage::Link, Reason::SessionClosed, now)
            }
            Arrival::Skipped(reason) => self.count_drop(from, None, &reason, now),
            Arrival::SignOfLife => {}
        }
    }

    /// Acts on what a link said after its batch.
    pub(super) fn follow(
        &mut self,
        from: Direction,
        flow: Result<Inflow, LinkError>,
        cx: &mut Context,
        now: Moment,
    ) -> Result<(), Stop> {
        if (from, &flow) == (Direction::FromClient, &Err(LinkError::Broken))
            && self.await_client(cx, now)
        {
            return Ok(());
        }
        let side = &mut self.sides[from as usize];
        let reason = match flow {
            Ok(Inflow::Waiting) => return Ok(()),
            Ok(Inflow::More) => {
                cx.waker().wake_by_ref();
                return Ok(());
            }
            Ok(Inflow::Moved(transport)) => {
                cx.waker().wake_by_ref();
                return self.change_transport(transport, now).map_err(Stop::End);
            }
            Ok(Inflow::HalfClosed) if !side.deaf => {
                side.input = Input::Ended;
                return Ok(());
            }
            Ok(Inflow::Closed(frame)) => {
                (side.deaf, self.last_words) = (true, frame.map(Box::new));
                closed_by(from)
            }
            Ok(Inflow::HalfClosed) | Err(LinkError::Broken) => {
                side.deaf = true;
                broken_by(from)
            }
            Err(LinkError::Violation(reason)) => reason,
            Err(LinkError::Bounced(reason, server)) => {
                self.bounced(&reason, server, cx, now);
                return Ok(());
            }
        };
        side.input = Input::Ended;
        Err(Stop::End(reason))
    }

    fn pass_on(&mut self, from: Direction, cx: &mut Context, now: Moment) -> Result<(), Stop> {
        let to = from.reverse();
        let receiver = &self.sides[to as usize];
        if receiver.link.is_none() && (!receiver.outgoing.is_empty() || self.pipeline.needs_aim()) {
            return Err(Stop::NeedServer);
        }
        match self.send(from, cx, now) {
            Poll::Pending => Ok(()),
            Poll::Ready(Ok(()))
                if self.sides[from as usize].input == Input::Ended
                    && self.pipeline.waiting(from) == 0 =>
            {
                // For the turn in which a secure link sends the news.
                cx.waker().wake_by_ref();
                self.pass_on_end(from, now)
            }
            Poll::Ready(Ok(())) => Ok(()),
            Poll::Ready(Err(LinkError::Bounced(reason, server))) => {
                self.bounced(&reason, server, cx, now);
                Ok(())
            }
            // It may have had a last word, so the session ends only once that has been read.
            Poll::Ready(Err(_)) if self.sides[to as usize].input == Input::Open => {
                cx.waker().wake_by_ref();
                Ok(())
            }
            Poll::Ready(Err(_)) => Err(Stop::End(closed_by(to))),
        }
    }

    /// Sends what is queued from one side to the other, and counts all that leaves the queue.
    pub(super) fn send(
        &mut self,
        from: Direction,
        cx: &mut Context,
        now: Moment,
    ) -> Poll<Result<(), LinkError>> {
        let receiver = &mut self.sides[from.reverse() as usize];
        let result = match &mut receiver.link {
            Some(link) if !receiver.deaf => {
                // It can change as a script chooses the server.
                link.allow_loss(self.pipeline.shape().lossy);
                link.poll_send(cx, &mut receiver.outgoing)
            }
            _ => {
                receiver.outgoing.trim(0, &Reason::SessionClosed);
                Poll::Ready(Ok(()))
            }
        };
        receiver.deaf |= result == Poll::Ready(Err(LinkError::Broken));
        if self.pipeline.shape().lossy
            && let Some(limit) = self.route.plan.rules.limits.queue
        {
            receiver.outgoing.trim(limit, &Reason::QueueFull);
        }
        self.settle(from, now);
        result
    }

    pub(super) fn settle(&mut self, from: Direction, now: Moment) {
        let outcome = self.sides[from.reverse() as usize].outgoing.settle();
        if outcome.sent_packets > 0 {
            let prefix = if from == Direction::FromServer { self.shape().prefix as u64 } else { 0 };
            let payload = outcome.sent_bytes.saturating_sub(outcome.sent_packets * prefix);
            self.route.meter.forwarded(from, outcome.sent_packets, payload);
        }
        for (packet, reason) in outcome.dropped {
            self.lose(from, packet, Stage::Queue, reason, now);
        }
    }

    /// A TCP peer has finished sending, and all that it sent is on its way.
    fn pass_on_end(&mut self, from: Direction, now: Moment) -> Result<(), Stop> {
        self.sides[from as usize].input = Input::Delivered;
        let (to, can_half_close) =
            (from.reverse(), self.transport(from.reverse()) == Transport::Tcp);
        let receiver = &mut self.sides[to as usize];
        match from {
            _ if receiver.input == Input::Delivered => return Err(Stop::End(closed_by(to))),
            _ if can_half_close && receiver.link.is_some() => {
                receiver.link.iter_mut().for_each(|link| link.half_close())
            }
            Direction::FromClient => self.timers.hurry(LAST_ANSWER, now),
            Direction::FromServer => return Err(Stop::End(Reason::ServerClosed)),
        }
        Ok(())
    }
}

fn closed_by(sender: Direction) -> Reason {
    match sender {
        Direction::FromClient => Reason::ClientClosed,
        Direction::FromServer => Reason::ServerClosed,
    }
}

fn broken_by(sender: Direction) -> Reason {
    match sender {
        Direction::FromClient => Reason::ClientError,
        Direction::FromServer => Reason::ServerError,
    }
}
