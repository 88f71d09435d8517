//! How a session ends. Each side is sent what has passed for it, and then has a while to close its
//! connection.

use std::time::Duration;

use super::{CLIENT, Event, Input, Observer, Output, Peer, SERVER, Session, State, Written};
use crate::model::{Direction, Moment, Reason};
use crate::pipeline::Target;

/// How long a peer gets to take its last packets, and then again to close its connection.
pub const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
/// Long enough for one attempt to send.
const ONE_ATTEMPT: Duration = Duration::from_millis(1);

pub struct Closing {
    pub reason: Reason,
    /// How long the queues may go without progress.
    pub stall: Duration,
    /// How long the peers then have to close their connections.
    linger: Duration,
    pub discarded: usize,
    pub is_finished: bool,
}

impl<O: Observer> Session<O> {
    /// The first reason stands. Whatever has passed is still sent, even if the server has yet to
    /// be reached.
    pub(super) fn close(&mut self, reason: Reason, now: Moment) {
        match self.state {
            State::Closing(_) => return,
            State::Starting => self.forwarder.pipeline.refund_ticket(),
            State::Open => {
                if reason.is_kick() {
                    self.forwarder.pipeline.kick(&reason, now);
                    let _ = self.forwarder.run_actions(now);
                }
                self.forwarder.flush_delayed(&reason, now);
            }
        }
        if matches!(self.pipeline().target(), Target::Undecided(_)) {
            self.forwarder.clear(SERVER, &Reason::NoDestination, now);
        }
        self.forwarder.close(&reason, now);
        self.abandon_connect(CLIENT);
        let pipeline = self.pipeline();
        let (stall, linger) = match reason {
            // The tail of a transfer gets as much time as the rest of it.
            Reason::ClientClosed | Reason::ServerClosed if !pipeline.transports().lossy => {
                (pipeline.idle_timeout().unwrap_or(Duration::MAX), CLOSE_TIMEOUT)
            }
            // Nobody is there to wait for, or the session's place is already another's.
            Reason::Idle | Reason::Evicted => (ONE_ATTEMPT, ONE_ATTEMPT),
            _ => (CLOSE_TIMEOUT, CLOSE_TIMEOUT),
        };
        self.timers.stop(now + stall);
        let closing = Closing { reason, stall, linger, discarded: 0, is_finished: false };
        self.state = State::Closing(Box::new(closing));
        self.events.push_back(Event::Closing);
    }

    pub(super) fn abandon_connect(&mut self, side: Direction) {
        let output = &mut self.peers[side as usize].output;
        if *output == Output::Connecting {
            *output = Output::Closed;
        }
    }

    /// A side that has had everything is not kept waiting for one that is slow.
    pub(super) fn finish_side(&mut self, side: Direction, now: Moment) {
        if self.is_done_with(side) {
            return;
        }
        self.peers[side as usize] =
            Peer { input: Input::Ended, output: Output::Closed, is_done: true };
        if let State::Closing(closing) = &self.state
            && self.is_done_with(side.reverse())
        {
            self.timers.set_deadline(now + closing.linger);
            self.forwarder.observer.changed(&self.forwarder.pipeline);
        }
    }

    pub(super) fn expire_closing(&mut self, now: Moment) {
        let is_lingering = Direction::BOTH.into_iter().all(|side| self.is_done_with(side));
        let is_dialling =
            self.peers[SERVER as usize].output == Output::Connecting && self.wants_server();
        match &mut self.state {
            _ if now < self.timers.next() => {}
            // The dial has a time-out of its own.
            State::Closing(closing) if is_dialling && closing.stall > ONE_ATTEMPT => {
                self.timers.set_deadline(now + closing.stall)
            }
            State::Closing(closing) if is_lingering => closing.is_finished = true,
            _ => Direction::BOTH.into_iter().for_each(|side| {
                self.peers[side as usize].output = Output::Closed;
                self.send(side, now, |_| Written::All);
            }),
        }
    }
}
