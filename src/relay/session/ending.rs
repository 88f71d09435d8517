//! How a session ends: each peer gets what has passed for it, and is then told.

use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::Duration;

use super::{Input, Session, Side};
use crate::model::{Direction, Moment, Packet, Reason, Stage};
use crate::relay::clock;
use crate::transport::{Arrival, CloseFrame};

/// How long a peer gets to take its last packets, and then to hang up.
pub const FAREWELL: Duration = Duration::from_secs(5);
/// How much is read and thrown away from the peers while their last packets are sent.
const MOST_DISCARDED: usize = 16 << 20;

impl Session {
    /// What a peer sent before it left is still judged, and whatever has passed is still sent.
    pub(super) fn cut_waits_short(&mut self, reason: &Reason, now: Moment) {
        use Reason::{ClientClosed, ClientError, ServerClosed, ServerError};
        if matches!(reason, ClientClosed | ClientError | ServerClosed | ServerError) {
            let _ = self.end_waits(Moment::NEVER, now);
        }
        for from in Direction::BOTH {
            let _ = self.queue_postponed(from, Moment::NEVER, now);
        }
        while let Some(packet) = self.pipeline.next_impeded(Direction::FromClient, Moment::NEVER) {
            self.lose(Direction::FromClient, packet, Stage::Link, Reason::SessionClosed, now);
        }
    }

    pub(super) async fn end(&mut self, reason: &Reason) {
        let now = clock::now();
        for (packet, stage) in self.pipeline.close(reason, now) {
            self.lose(Direction::FromClient, packet, stage, Reason::SessionClosed, now);
        }
        self.follow_trigger(now);
        self.report_end(reason, now);
        let (tags, redact) = (self.pipeline.tags(), &self.route.plan.rules.redact);
        self.route.meter.closed(
            self.pipeline.info(),
            self.pipeline.latest_server(),
            reason,
            tags,
            redact,
            now,
        );
        if *reason == Reason::ServerError {
            self.report_server(self.pipeline.server(), reason, now);
        }

        let (stall, farewell) = match reason {
            // The tail of a transfer deserves the same patience as the rest of it.
            Reason::ClientClosed | Reason::ServerClosed if !self.shape().lossy => {
                (self.route.plan.rules.limits.idle(self.pipeline.info().transport), FAREWELL)
            }
            // Nobody is there to wait for, or the session's place is already another's.
            Reason::Idle | Reason::Evicted => (Some(Duration::ZERO), Duration::ZERO),
            _ => (Some(FAREWELL), FAREWELL),
        };
        self.flush(reason, stall).await;
        for from in Direction::BOTH {
            self.sides[from.reverse() as usize].outgoing.trim(0, &Reason::SessionClosed);
            self.settle(from, clock::now());
        }
        self.report();
        clock::within(Some(farewell), poll_fn(|cx| self.poll_close(cx, reason))).await;
    }

    /// Sends what is queued, for as long as some of it leaves within every `stall`.
    async fn flush(&mut self, reason: &Reason, stall: Option<Duration>) {
        let queued =
            |session: &Self| session.sides.iter().map(|it| it.outgoing.size()).sum::<usize>();
        let mut discarded = 0;
        loop {
            let before = queued(self);
            let flush = poll_fn(|cx| {
                // A peer that is stuck writing to us might never get round to reading.
                if discarded < MOST_DISCARDED {
                    discarded += self.discard_input(cx, clock::now());
                }
                self.poll_flush(cx, reason, clock::now())
            });
            let flushed = clock::within(stall, flush).await;
            if flushed.is_some() || queued(self) == before {
                return;
            }
        }
    }

    fn poll_flush(&mut self, cx: &mut Context, reason: &Reason, now: Moment) -> Poll<()> {
        let sent = Direction::BOTH.map(|from| self.send(from, cx, now).is_ready());
        if sent == [true, true] {
            return Poll::Ready(());
        }
        // The peer that has had everything is not kept waiting for the one that is slow.
        for from in Direction::BOTH.into_iter().filter(|&from| sent[from as usize]) {
            let side = &mut self.sides[from.reverse() as usize];
            (side.input, side.deaf) = (Input::Ended, true);
            side.poll_close(cx, reason, self.last_words.as_deref());
        }
        Poll::Pending
    }

    /// Gives how much there was.
    fn discard_input(&mut self, cx: &mut Context, now: Moment) -> usize {
        let mut size = 0;
        for from in Direction::BOTH {
            let side = &mut self.sides[from as usize];
            let Some(link) = side.link.as_mut().filter(|_| side.input == Input::Open) else {
                continue;
            };
            let mut batch = Vec::new();
            let flow = link.receive(cx, &mut batch);
            for arrival in batch {
                size +=
                    if let Arrival::Packet(it) = &arrival { it.weight() } else { Packet::OVERHEAD };
                self.discard(from, arrival, now);
            }
            // The session is ending already, so only the note of the side's state matters.
            let _ = self.follow(from, flow, cx, now);
        }
        size
    }

    fn poll_close(&mut self, cx: &mut Context, reason: &Reason) -> Poll<()> {
        for side in &mut self.sides {
            side.poll_close(cx, reason, self.last_words.as_deref());
        }
        if self.sides.iter().all(|side| side.link.is_none()) {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }
}

impl Side {
    /// Drops the link as soon as it has closed.
    fn poll_close(&mut self, cx: &mut Context, reason: &Reason, relayed: Option<&CloseFrame>) {
        self.link.take_if(|link| link.poll_close(cx, reason, relayed).is_ready());
    }
}
