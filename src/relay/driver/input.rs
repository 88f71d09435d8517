//! Hands a session what its links have read, in turns that keep its scripts from taking the worker.
//!
//! Once scripts have spent [`STEPS_PER_TURN`] on a batch, the rest of it waits, and the session pauses
//! for longer than they ran. So it is slowed down as by a slow link, and the other sessions are not.

use std::cell::RefCell;
use std::iter::from_fn;
use std::mem::take;
use std::task::Context;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Driver;
use crate::model::{Direction, Moment};
use crate::script::steps_spent;
use crate::session::{CLIENT, LinkEvent, SERVER};
use crate::transport::{Arrival, LinkError, ReadResult, ReadStatus, prefix};

const STEPS_PER_TURN: u64 = 25_000;
/// A step takes about a fifth of this.
const NANOS_OF_PAUSE_PER_STEP: u64 = 80;

thread_local! {
    /// It is empty between uses, so a worker's sessions can share it.
    pub static BATCH: RefCell<Vec<Arrival>> = const { RefCell::new(Vec::new()) };
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Pause {
    pub until: Moment,
    /// By side. A link is not read while it has any, so each is at most one batch.
    backlogs: [Backlog; 2],
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Backlog {
    arrivals: Vec<Arrival>,
    /// What happened on the link after those.
    event: Option<LinkEvent>,
}

impl Driver {
    /// Reads one batch from each side that the session wants read, and says which those were.
    pub(super) fn receive(&mut self, cx: &mut Context, now: Moment) -> [bool; 2] {
        if let Some(pause) = &self.pause {
            if now < pause.until {
                return [true; 2];
            }
            self.pause.take_if(|it| it.backlogs.iter().all(|it| it.arrivals.is_empty()));
        }
        Direction::BOTH.map(|side| {
            let is_wanted = self.session.wants_read(side);
            if is_wanted {
                BATCH.with_borrow_mut(|batch| self.receive_batch(side, batch, cx, now));
            }
            is_wanted
        })
    }

    fn receive_batch(
        &mut self,
        side: Direction,
        batch: &mut Vec<Arrival>,
        cx: &mut Context,
        now: Moment,
    ) {
        let backlog = self.pause.as_mut().map(|it| take(&mut it.backlogs[side as usize]));
        let event = if let Some(backlog) = backlog.filter(|it| !it.arrivals.is_empty()) {
            batch.extend(backlog.arrivals);
            cx.waker().wake_by_ref();
            backlog.event
        } else {
            let Some(link) = self.link(side) else { return };
            let status = link.receive(cx, batch);
            if status == Ok(ReadStatus::Waiting) && batch.is_empty() {
                return self.report_frame_error(side, now);
            }
            self.interpret(side, status, cx, now)
        };
        let (mut arrivals, start) = (batch.drain(..), steps_spent());
        let has_steps = || steps_spent() - start < STEPS_PER_TURN;
        self.deliver_arrivals(side, from_fn(|| has_steps().then(|| arrivals.next())?), now);
        if !has_steps() {
            let pause = self.pause.get_or_insert_default();
            let length = Duration::from_nanos(NANOS_OF_PAUSE_PER_STEP * (steps_spent() - start));
            pause.until = pause.until.max(now) + length;
            if arrivals.len() > 0 {
                return pause.backlogs[side as usize] =
                    Backlog { arrivals: arrivals.collect(), event };
            }
        }
        event.into_iter().for_each(|event| self.session.handle_link(side, event, now));
    }

    /// Does the driver's own part for a link's status, and returns the session's.
    fn interpret(
        &mut self,
        side: Direction,
        status: ReadResult,
        cx: &mut Context,
        now: Moment,
    ) -> Option<LinkEvent> {
        self.report_frame_error(side, now);
        if status != Ok(ReadStatus::Waiting) {
            cx.waker().wake_by_ref();
        }
        match status {
            Ok(ReadStatus::Waiting | ReadStatus::More) => None,
            Ok(ReadStatus::TransportChanged(transport)) => Some(LinkEvent::TransportChanged(
                transport,
                self.link(side).and_then(|it| it.path_stats()),
            )),
            Ok(ReadStatus::HalfClosed) => Some(LinkEvent::HalfClosed),
            Ok(ReadStatus::Closed(frame)) => {
                self.peer_close_frame = frame.map(Box::new);
                Some(LinkEvent::Closed)
            }
            Err(LinkError::Broken) => Some(LinkEvent::Broken),
            Err(LinkError::Violation(reason)) => Some(LinkEvent::Violation(reason)),
            Err(LinkError::Bounced(reason, server)) => {
                self.upstream.bounced(&self.session, &reason, server, &mut self.client, now);
                None
            }
        }
    }

    fn report_frame_error(&mut self, side: Direction, now: Moment) {
        if let Some(error) = self.link(side).and_then(|link| link.take_frame_error()) {
            let pipeline = self.pipeline();
            pipeline.rules().metrics.broken_frame(pipeline.info(), side, error, now);
        }
    }

    fn deliver_arrivals(
        &mut self,
        side: Direction,
        arrivals: impl Iterator<Item = Arrival>,
        now: Moment,
    ) {
        if side == SERVER {
            return self.upstream.receive(&mut self.session, arrivals, now);
        }
        for mut arrival in arrivals {
            if let Arrival::Packet(packet) = &mut arrival
                && self.pipeline().is_prefixed()
                && !self.pipeline().is_port_message(CLIENT, packet)
            {
                prefix::strip(packet);
            }
            self.session.handle_arrival(CLIENT, arrival, now);
        }
    }

    /// A session that is closing runs no script on a packet, and has to count each.
    pub(super) fn end_pause(&mut self, now: Moment) {
        let Some(pause) = self.pause.take() else { return };
        for (side, Backlog { arrivals, event }) in Direction::BOTH.into_iter().zip(pause.backlogs) {
            self.deliver_arrivals(side, arrivals.into_iter(), now);
            event.into_iter().for_each(|event| self.session.handle_link(side, event, now));
        }
    }

    /// Also discards the old link's pending event, so that it cannot close the resumed link.
    pub(super) fn drop_client_link(&mut self) {
        self.client = None;
        self.pause.iter_mut().for_each(|it| it.backlogs[CLIENT as usize].event = None);
    }
}
