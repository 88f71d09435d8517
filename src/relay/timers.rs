//! A session's deadlines, on one timer that packets never touch: it is set for the earliest that
//! a deadline could fall, and only when it fires is the real one worked out.

use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use tokio::time::Sleep;

use super::clock;
use crate::model::Moment;
use crate::pipeline::TICK;

/// Well inside the 60 seconds after which the usual front ends cut a quiet connection.
const PING_INTERVAL: Duration = Duration::from_secs(20);
/// The least time between finding a session idle and closing it, in which waiting input is read.
const LEAST_GRACE: Duration = Duration::from_millis(50);

pub struct Timers {
    idle: Duration,
    /// Stands in for `idle` when it is shorter.
    haste: Duration,
    heard: Moment,
    pinged: Moment,
    /// When a session that has been found idle closes, unless it is heard from before.
    grace_ends: Option<Moment>,
    /// Only if a script has `on_tick`.
    tick_at: Option<Moment>,
    reminder: Option<Moment>,
    alarm: Pin<Box<Sleep>>,
    armed: bool,
    /// For packets that are being delayed, in the few sessions that have any.
    delay: Option<Pin<Box<Sleep>>>,
}

#[derive(Debug, PartialEq)]
pub enum Due {
    Tick,
    Ping,
    Idle,
}

impl Timers {
    /// With no deadlines until it is [`set`](Self::set).
    pub fn new(now: Moment) -> Self {
        let (never, alarm) = (Duration::MAX, Box::pin(tokio::time::sleep(Duration::ZERO)));
        Self {
            idle: never,
            haste: never,
            heard: now,
            pinged: now,
            grace_ends: None,
            tick_at: None,
            reminder: None,
            alarm,
            armed: false,
            delay: None,
        }
    }

    pub fn set(&mut self, idle: Option<Duration>, ticks: bool, now: Moment) {
        let idle = idle.unwrap_or(Duration::MAX);
        if idle < self.idle {
            // Pings were paced for the longer limit, so the silence so far proves nothing.
            self.heard = now;
        }
        self.tick_at = ticks.then(|| self.tick_at.unwrap_or(now + TICK));
        (self.idle, self.armed) = (idle, false);
    }

    pub fn prefetch(&self) {
        crate::sys::prefetch(&*self.alarm);
    }

    pub fn heard(&mut self, now: Moment) {
        self.heard = now;
    }

    /// From now on, waits no longer than `idle`.
    pub fn hurry(&mut self, idle: Duration, now: Moment) {
        (self.haste, self.heard, self.armed) = (idle, now, false);
    }

    /// Has the session woken by then, with nothing due.
    pub fn remind(&mut self, at: Option<Moment>) {
        self.armed &= std::mem::replace(&mut self.reminder, at) == at;
    }

    pub fn wake_at(&mut self, due: Option<Moment>, cx: &mut Context) {
        let Some(due) = due.map(clock::instant) else { return };
        let delay = self.delay.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(due)));
        if delay.deadline() != due {
            delay.as_mut().reset(due);
        }
        if delay.as_mut().poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
    }

    /// To be called by one task only, and again soon if anything is due. There is no hurry
    /// while the `server_waits` for the client to read, since its silence is then our own doing.
    pub fn poll(&mut self, cx: &mut Context, server_waits: bool, now: Moment) -> Option<Due> {
        if self.armed && !self.alarm.is_elapsed() {
            return None;
        }
        let idle = if server_waits { self.idle } else { self.idle.min(self.haste) };
        let mut idle_at = self.heard + idle;
        let ping_at = self.heard.max(self.pinged) + PING_INTERVAL.min(self.idle / 3);
        self.grace_ends.take_if(|ends| *ends < idle_at);
        if now >= idle_at {
            // If the process has stalled, the peer's packets are unread and it has had no ping.
            let grace = (now - idle_at).min(idle / 3).max(LEAST_GRACE);
            idle_at = *self.grace_ends.get_or_insert(now + grace);
        }
        if now >= idle_at {
            return Some(Due::Idle);
        }
        if let Some(due) = self.tick_at.filter(|&due| now >= due) {
            // Ticks keep their rhythm, but those that a stall has missed are not made up for.
            (self.tick_at, self.armed) =
                (Some(if now < due + TICK { due } else { now } + TICK), false);
            return Some(Due::Tick);
        }
        if now >= ping_at {
            (self.pinged, self.armed) = (now, false);
            return Some(Due::Ping);
        }
        let others = self.tick_at.into_iter().chain(self.reminder);
        self.alarm.as_mut().reset(clock::instant(others.fold(idle_at.min(ping_at), Moment::min)));
        self.armed = self.alarm.as_mut().poll(cx).is_pending();
        if !self.armed {
            cx.waker().wake_by_ref();
        }
        None
    }
}
