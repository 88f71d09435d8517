//! A session's deadlines. A packet only notes the time. The session is woken at the earliest moment
//! that a deadline could fall, and works out the real one then.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::Moment;
use crate::pipeline::Pipeline;

/// How often `on_tick` runs.
pub const TICK: Duration = Duration::from_secs(1);
/// Well inside the 60 seconds after which the usual front ends cut a quiet connection.
const PING_INTERVAL: Duration = Duration::from_secs(20);
/// The least time between finding a session idle late and closing it, in which input is read.
const LEAST_GRACE: Duration = Duration::from_millis(50);
/// Only TCP can tell a server that the client has finished. Any other server gets this long, after
/// each packet, to go on answering.
const LAST_ANSWER: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Timers {
    /// Nothing is due before this.
    next: Moment,
    idle: Duration,
    heard: Moment,
    /// Every ping is taken to be answered at once, so none is sent.
    assumes_pongs: bool,
    client_has_pings: bool,
    /// Only if a side has pings.
    pinged: Option<Moment>,
    /// Only if a script has `on_tick`.
    tick_at: Option<Moment>,
    /// Since when the server has been free to give its last answers.
    last_answers: Option<Moment>,
    /// When a session that has been found idle closes, unless it is heard from before.
    grace_ends: Option<Moment>,
    /// For a client to resume, or for a closing session to make progress.
    deadline: Moment,
}

/// The times that a session cannot work out again.
#[derive(Serialize, Deserialize)]
pub struct SavedTimers {
    heard: Moment,
    last_answers: Option<Moment>,
    deadline: Moment,
}

pub enum Due {
    Tick,
    Ping,
    Idle,
    Deadline,
}

impl Timers {
    pub fn new(pipeline: &Pipeline, now: Moment) -> Self {
        let client_has_pings = pipeline.info().transport.is_web();
        let (heard, idle, deadline) = (now, Duration::MAX, Moment::NEVER);
        let mut timers = Self { heard, idle, deadline, client_has_pings, ..Self::default() };
        timers.configure(pipeline, now);
        timers
    }

    pub fn configure(&mut self, pipeline: &Pipeline, now: Moment) {
        let idle = pipeline.idle_timeout().unwrap_or(Duration::MAX);
        if idle < self.idle {
            // Pings were paced for the longer limit, so the silence so far proves nothing.
            self.heard(now);
        }
        let has_pings = self.client_has_pings || pipeline.target().transport().is_web();
        self.pinged = has_pings.then(|| self.pinged.unwrap_or(now));
        self.tick_at = pipeline.has_on_tick().then(|| self.tick_at.unwrap_or(now + TICK));
        self.idle = idle;
        self.next = self.earliest();
    }

    pub fn save(&self) -> SavedTimers {
        SavedTimers { heard: self.heard, last_answers: self.last_answers, deadline: self.deadline }
    }

    pub fn restore(&mut self, saved: SavedTimers) {
        (self.heard, self.last_answers) = (saved.heard, saved.last_answers);
        // Otherwise upgrades in quick succession would keep a quiet client from being pinged.
        self.pinged = self.pinged.map(|_| saved.heard);
        self.set_deadline(saved.deadline);
    }

    pub fn assume_pongs(&mut self) {
        self.assumes_pongs = true;
        self.next = self.earliest();
    }

    pub fn heard(&mut self, now: Moment) {
        self.heard = now;
    }

    pub fn await_last_answers(&mut self, now: Moment) {
        (self.heard, self.last_answers) = (now, Some(now));
        self.next = self.earliest();
    }

    pub fn set_deadline(&mut self, deadline: Moment) {
        self.deadline = deadline;
        self.next = self.earliest();
    }

    /// Cancels everything but one deadline.
    pub fn stop(&mut self, deadline: Moment) {
        (self.pinged, self.tick_at, self.last_answers, self.grace_ends) = Default::default();
        self.idle = Duration::MAX;
        self.set_deadline(deadline);
    }

    pub fn next(&self) -> Moment {
        self.next
    }

    /// The next thing that is due. While the server `is_backed_up`, it is not read, so its silence
    /// does not count against its last answers.
    pub fn poll(&mut self, is_backed_up: bool, now: Moment) -> Option<Due> {
        if now < self.next {
            return None;
        }
        self.last_answers.iter_mut().filter(|_| is_backed_up).for_each(|since| *since = now);
        let idle_at = self.idle_at();
        self.grace_ends.take_if(|_| now < idle_at);
        if now > idle_at && self.grace_ends.is_none() {
            // If the process has stalled, the peer's packets are unread and it has had no ping.
            self.grace_ends = Some(now + (now - idle_at).min(self.idle / 3).max(LEAST_GRACE));
        }
        if now >= self.deadline {
            Some(Due::Deadline)
        } else if now >= self.grace_ends.unwrap_or(idle_at) {
            Some(Due::Idle)
        } else if let Some(due) = self.tick_at.filter(|&due| now >= due) {
            // Ticks keep their rhythm, but those that a stall has missed are not made up for.
            self.tick_at = Some(if now < due + TICK { due } else { now } + TICK);
            Some(Due::Tick)
        } else if self.ping_at().is_some_and(|due| now >= due) {
            self.pinged = Some(now);
            Some(Due::Ping)
        } else {
            self.next = self.earliest();
            None
        }
    }

    fn idle_at(&self) -> Moment {
        if self.client_has_pings && self.assumes_pongs {
            return Moment::NEVER;
        }
        let last_answer = self.last_answers.map(|since| since.max(self.heard) + LAST_ANSWER);
        last_answer.into_iter().fold(self.heard + self.idle, Moment::min)
    }

    fn ping_at(&self) -> Option<Moment> {
        let pinged = self.pinged.filter(|_| !self.assumes_pongs)?;
        Some(self.heard.max(pinged) + PING_INTERVAL.min(self.idle / 3))
    }

    fn earliest(&self) -> Moment {
        let idle_at = self.grace_ends.unwrap_or(self.idle_at());
        [self.tick_at, self.ping_at()]
            .into_iter()
            .flatten()
            .fold(idle_at.min(self.deadline), Moment::min)
    }
}
