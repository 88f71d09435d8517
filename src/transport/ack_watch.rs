//! Checks that a client was still connected when the response to its handshake arrived.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Sleep, sleep};

use super::Link;
use crate::model::Delivery;

/// Neither the kernel nor QUIC signals an acknowledgement, so the link is polled this often.
const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// The interval for a peer that has not acknowledged within `QUICK_POLLS` polls.
const SLOW_POLL_INTERVAL: Duration = Duration::from_millis(50);
const QUICK_POLLS: u32 = 128;

pub struct AckWatch {
    before: Delivery,
    polls: u32,
    timer: Pin<Box<Sleep>>,
}

impl AckWatch {
    /// `before` is taken just before the answer is sent.
    pub fn new(before: Delivery) -> Self {
        Self { before, polls: 0, timer: Box::pin(sleep(Duration::ZERO)) }
    }

    /// Ready with true once the peer has acknowledged the answer, and with false if it left first.
    pub fn poll(&mut self, cx: &mut Context, link: &mut dyn Link) -> Poll<bool> {
        while !self.before.has_left {
            ready!(self.timer.as_mut().poll(cx));
            match link.delivery(cx) {
                now if now.acknowledged > self.before.acknowledged => return Poll::Ready(true),
                now if now.has_left || !now.is_pending => return Poll::Ready(!now.has_left),
                _ => self.polls += 1,
            }
            let pause = if self.polls < QUICK_POLLS { POLL_INTERVAL } else { SLOW_POLL_INTERVAL };
            self.timer.set(sleep(pause));
        }
        Poll::Ready(false)
    }
}
