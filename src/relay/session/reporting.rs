//! What a session tells the roster, and the orders that it takes from there.

use std::task::{Context, Poll};
use std::time::Duration;

use super::Session;
use crate::model::{Direction, Moment, Reason};
use crate::pipeline::{Pipeline, Rules};
use crate::registry::{Facts, Order, Registration};
use crate::relay::clock;

pub const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
/// How long a sample that is due waits for a packet to wake the session, before a timer does.
const SAMPLE_SLACK: Duration = Duration::from_millis(200);

pub(super) fn enrol(pipeline: &Pipeline, rules: &Rules, now: Moment) -> Registration {
    let (registry, opened) = (rules.shared.registry.clone(), rules.shared.store.calendar.unix(now));
    Registration::new(registry, &facts(pipeline, rules), pipeline.permit().dismissal(), opened)
}

impl Session {
    /// Obeys what other threads have ordered. Ready once the session has been told to end.
    pub(super) fn poll_orders(&mut self, cx: &mut Context) -> Poll<Reason> {
        let dismissal = self.pipeline.permit().poll_dismissal(cx);
        if dismissal.is_pending() && self.entry.has_orders() {
            self.obey(clock::now());
        }
        dismissal
    }

    #[cold]
    fn obey(&mut self, now: Moment) {
        for (order, receipt) in self.entry.take_orders() {
            match order {
                Order::Kick => {} // It comes as a dismissal too.
                Order::Impair(settings) => self.pipeline.impair(settings),
                Order::Capture => self.trigger_capture(Reason::from_script(b"operator"), now),
                Order::Watch(inbox) => self.entry.watch(inbox),
            }
            self.report();
            let _ = receipt.send(());
        }
    }

    pub(super) fn sample_links(&mut self, now: Moment) {
        for from in Direction::BOTH {
            let kernel = self.sides[from as usize].link.as_ref().and_then(|link| link.figures());
            self.pipeline.sample_link(from, kernel, now);
        }
        self.sample(now);
    }

    /// When the session has to wake, so that its last packets are reported even if no more come.
    pub(super) fn report_by(&self) -> Option<Moment> {
        self.entry.has_news().then(|| self.sample_at + SAMPLE_SLACK)
    }

    /// The packet that ends a silence is reported at once, so that none is shown as longer than it was.
    pub(super) fn is_silent(&self, from: Direction, now: Moment) -> bool {
        let last = self.pipeline.info().links.borrow()[from as usize].last_packet();
        last.is_some_and(|last| now - last > SAMPLE_INTERVAL)
    }

    /// True once, when the session has become a player.
    pub(super) fn count_new_player(&mut self) -> bool {
        let is_new = self.player.is_none() && self.pipeline.is_player();
        if is_new {
            self.player = Some(self.route.meter.new_player());
        }
        is_new
    }

    pub(super) fn report(&self) {
        self.entry.report(&facts(&self.pipeline, &self.route.plan.rules));
    }

    pub(super) fn report_connection(&self) {
        self.entry.report_request(&facts(&self.pipeline, &self.route.plan.rules));
        self.report();
    }

    pub(super) fn report_end(&mut self, reason: &Reason, now: Moment) {
        self.sample(now);
        self.player = None;
        self.entry.close(reason, self.date(now));
    }

    fn sample(&mut self, now: Moment) {
        self.watch.publish();
        if let Some(server) = self.pipeline.latest_server().filter(|_| self.owes_server_line) {
            self.owes_server_line = false;
            self.route.meter.chose_server(self.pipeline.info(), server, now);
        }
        let span = SAMPLE_INTERVAL + (now - self.sample_at);
        self.entry.sample(self.pipeline.info(), span, now, self.date(now));
        self.count_new_player();
        self.sample_at = now + SAMPLE_INTERVAL;
        self.report();
    }

    fn date(&self, now: Moment) -> Duration {
        self.route.plan.rules.shared.store.calendar.unix(now)
    }
}

fn facts<'a>(pipeline: &'a Pipeline, rules: &'a Rules) -> Facts<'a> {
    Facts {
        info: pipeline.info(),
        server: pipeline.latest_server(),
        provisional: pipeline.permit().is_provisional(),
        player: pipeline.is_player(),
        is_stream: !pipeline.shape().lossy,
        tags: pipeline.tags(),
        impair: pipeline.impairment(),
        redact: &rules.redact,
    }
}
