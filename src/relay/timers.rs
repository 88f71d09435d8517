//! A session's deadlines, on one timer that packets never touch: it is set for the earliest that
//! a deadline could fall, and only when it fires is the real one worked out.

use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use tokio::time::Sleep;

use super::clock;
use crate::model::Moment;

/// Well inside the 60 seconds after which the usual front ends cut a quiet connection.
const PING_INTERVAL: Duration = Duration::from_secs(20);

pub struct Timers {
    idle: Duration,
    heard: Moment,
    pinged: Moment,
    alarm: Pin<Box<Sleep>>,
    armed: bool,
}

#[derive(Debug, PartialEq)]
pub enum Due {
    Ping,
    Idle,
}

impl Timers {
    pub fn new(idle: Option<Duration>, now: Moment) -> Self {
        let alarm = Box::pin(tokio::time::sleep(Duration::ZERO));
        Self { idle: idle.unwrap_or(Duration::MAX), heard: now, pinged: now, alarm, armed: false }
    }

    pub fn heard(&mut self, now: Moment) {
        self.heard = now;
    }

    /// From now on, waits no longer than `idle`.
    pub fn hurry(&mut self, idle: Duration, now: Moment) {
        (self.idle, self.heard, self.armed) = (self.idle.min(idle), now, false);
    }

    /// To be called by one task only, and again soon if anything is due.
    pub fn poll(&mut self, cx: &mut Context, now: Moment) -> Option<Due> {
        if self.armed && !self.alarm.is_elapsed() {
            return None;
        }
        let idle_at = self.heard + self.idle;
        let ping_at = self.heard.max(self.pinged) + PING_INTERVAL.min(self.idle / 3);
        if now >= idle_at {
            return Some(Due::Idle);
        }
        if now >= ping_at {
            (self.pinged, self.armed) = (now, false);
            return Some(Due::Ping);
        }
        self.alarm.as_mut().reset(clock::instant(idle_at.min(ping_at)));
        self.armed = self.alarm.as_mut().poll(cx).is_pending();
        if !self.armed {
            cx.waker().wake_by_ref();
        }
        None
    }
}
