//! A live session's observer. It feeds the metrics and the log, the session's record in the
//! registry, the route's capture and the live captures.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::report_refusal;
use crate::capture::{CaptureBuffer, Layout, LiveCaptures, LiveTap, SessionComment, Tap};
use crate::framing;
use crate::metrics::GaugeGuard;
use crate::model::{Direction, Framing, Moment, Packet, PacketEvent, Reason, Transport};
use crate::pipeline::{Evaluation, Pipeline, Refusal, Target};
use crate::registry::{Registration, SavedRecord, SessionFacts};
use crate::relay::route::Route;
use crate::session::{CLIENT, Observer};

pub const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
/// How long a sample that is due waits for a packet to wake the session, before a timer does.
const SAMPLE_SLACK: Duration = Duration::from_millis(170);
/// All sessions' timers for that fall on multiples of this, so that many share one wake-up.
const TIMER_GRID: Duration = Duration::from_millis(32);
/// How long a client counts as flooding after it has gone over a limit on rate or size.
const FLOOD_MEMORY: Duration = Duration::from_secs(5);

thread_local! {
    static FRAMED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

pub struct Reporter {
    route: Rc<Route>,
    pub registration: Registration,
    /// Made for the first packet that is captured.
    tap: Option<Box<Tap>>,
    live_tap: LiveTap,
    /// These count the session in `sessions_active` once it has started, and in `players_active`.
    active: Option<GaugeGuard>,
    player: Option<GaugeGuard>,
    sample_at: Moment,
    /// By sender.
    last_packets: [Moment; 2],
    floods_until: Moment,
    /// The client or a script chooses the server, and the log has yet to name it.
    owes_server_line: bool,
}

#[derive(Serialize, Deserialize)]
pub struct SavedReporter {
    record: SavedRecord,
    /// Those of the capture's TCP stream.
    sequences: Option<[u32; 2]>,
}

impl Reporter {
    pub fn new(route: &Rc<Route>, pipeline: &Pipeline, now: Moment) -> Self {
        let (registry, mailbox) = (&pipeline.rules().shared.registry, pipeline.mailbox().clone());
        let registration =
            Registration::new(registry.clone(), &facts(pipeline), mailbox, date(pipeline, now));
        Self::with_registration(route, registration, now)
    }

    pub fn save(&mut self, pipeline: &Pipeline) -> SavedReporter {
        self.changed(pipeline);
        SavedReporter {
            record: self.registration.save(),
            sequences: self.tap.as_ref().map(|it| it.sequences),
        }
    }

    pub fn restore(
        route: &Rc<Route>,
        pipeline: &Pipeline,
        saved: SavedReporter,
        now: Moment,
    ) -> Self {
        let (registry, mailbox) = (&pipeline.rules().shared.registry, pipeline.mailbox().clone());
        let registration =
            Registration::restore(registry.clone(), &facts(pipeline), mailbox, saved.record);
        let mut reporter = Self::with_registration(route, registration, now);
        (reporter.active, reporter.sample_at) =
            (Some(route.reporter.adopted()), now + SAMPLE_INTERVAL);
        reporter.count_new_player(pipeline);
        if let Some(sequences) = saved.sequences
            && let Some((tap, _)) = reporter.tap(pipeline)
        {
            tap.sequences = sequences;
        }
        reporter
    }

    fn with_registration(route: &Rc<Route>, registration: Registration, now: Moment) -> Self {
        Self {
            route: route.clone(),
            registration,
            tap: None,
            live_tap: LiveTap::default(),
            active: None,
            player: None,
            sample_at: now,
            last_packets: [Moment::NEVER; 2],
            floods_until: Moment::START,
            owes_server_line: false,
        }
    }

    pub fn opened(&mut self, pipeline: &Pipeline, now: Moment) {
        let server = pipeline.server();
        self.active = Some(self.route.reporter.opened(pipeline.info(), server, now));
        self.owes_server_line =
            server.is_none() && !matches!(pipeline.target(), Target::Fixed(_) | Target::Room);
    }

    pub fn resumed(&mut self, pipeline: &Pipeline, now: Moment) {
        self.describe_again(pipeline);
        self.route.reporter.resumed(pipeline.info(), pipeline.latest_server(), now);
    }

    pub fn reload(&mut self, route: &Rc<Route>, pipeline: &Pipeline) {
        self.route = route.clone();
        self.describe_again(pipeline);
    }

    pub fn is_flooding(&self, now: Moment) -> bool {
        now < self.floods_until
    }

    pub fn is_sample_due(&self, now: Moment) -> bool {
        now >= self.sample_at
    }

    /// When the session has to wake, so that its last packets are reported even if no more come.
    pub fn report_by(&self) -> Moment {
        if self.registration.has_unreported() {
            (self.sample_at + SAMPLE_SLACK).round_up(TIMER_GRID)
        } else {
            Moment::NEVER
        }
    }

    pub fn sample(&mut self, pipeline: &Pipeline, now: Moment) {
        if let Some(server) = pipeline.latest_server().filter(|_| self.owes_server_line) {
            self.owes_server_line = false;
            self.route.reporter.chose_server(pipeline.info(), server, now);
        }
        if let (Some(tap), Some(buffer)) = (&mut self.tap, &self.route.capture_buffer) {
            tap.forget_old(buffer, now);
        }
        let span = SAMPLE_INTERVAL + (now - self.sample_at);
        self.registration.sample(pipeline.info(), span, now, date(pipeline, now));
        self.count_new_player(pipeline);
        self.sample_at = now + SAMPLE_INTERVAL;
        self.changed(pipeline);
    }

    /// True once, when the session has become a player's.
    fn count_new_player(&mut self, pipeline: &Pipeline) -> bool {
        let is_new = self.player.is_none() && pipeline.is_player();
        if is_new {
            self.player = Some(self.route.reporter.new_player());
        }
        is_new
    }

    /// The client has a new connection, or a reload may have changed what is secret in its request.
    fn describe_again(&mut self, pipeline: &Pipeline) {
        let comment = self.session_comment(pipeline);
        if self.live_tap.is_captured() {
            self.update_live_tap(pipeline);
        }
        match (&mut self.tap, &self.route.capture_buffer) {
            (Some(tap), Some(buffer)) => tap.carry_over(buffer, pipeline.info(), comment),
            _ => self.tap = None,
        }
        self.registration.report_request(&facts(pipeline));
        self.changed(pipeline);
    }

    fn tap(&mut self, pipeline: &Pipeline) -> Option<(&mut Tap, &CaptureBuffer)> {
        let buffer = self.route.capture_buffer.as_ref()?;
        if self.tap.is_none() {
            self.tap = Some(Box::new(Tap::new(pipeline.info(), self.session_comment(pipeline))));
        }
        Some((self.tap.as_mut()?, buffer))
    }

    fn live_captures(&self) -> &LiveCaptures {
        &self.route.plan.rules.shared.live_captures
    }

    #[cold]
    fn update_live_tap(&mut self, pipeline: &Pipeline) {
        let (captures, comment) =
            (&pipeline.rules().shared.live_captures, self.session_comment(pipeline));
        self.live_tap.update(captures, pipeline.info(), &comment);
    }

    fn is_captured(&self) -> bool {
        self.route.capture_buffer.is_some() || self.live_tap.is_captured()
    }

    fn capture(&mut self, pipeline: &Pipeline, event: &PacketEvent, layout: Layout) {
        let time = date(pipeline, event.now);
        self.live_tap.record(pipeline.info(), event, layout, time);
        if let Some((tap, buffer)) = self.tap(pipeline) {
            tap.record(buffer, event, layout, time);
        }
    }

    fn session_comment(&self, pipeline: &Pipeline) -> SessionComment {
        let (to_websocket, redact) =
            (pipeline.target().transport().is_web(), &pipeline.rules().redact);
        let opened = self.registration.opened().as_nanos() as u64;
        let comment = SessionComment::of(pipeline.info(), to_websocket, opened, redact);
        SessionComment { generation: self.route.plan.generation, ..comment }
    }
}

impl Observer for Reporter {
    fn wants_packets(&self) -> bool {
        self.is_captured()
            || self.registration.is_watched()
            || self.live_tap.is_stale(self.live_captures())
    }

    fn packet(&mut self, pipeline: &Pipeline, event: &PacketEvent) {
        self.registration.show(event, &pipeline.rules().redact);
        if self.live_tap.is_stale(self.live_captures()) {
            self.update_live_tap(pipeline);
        }
        if !self.is_captured() {
            return;
        }
        if pipeline.target().transport() == Transport::Udp {
            return self.capture(pipeline, event, Layout::Datagram);
        }
        let has_stream = Direction::BOTH.into_iter().any(|side| pipeline.is_tcp(side));
        let framing = if has_stream { pipeline.transports().framing } else { Framing::Raw };
        FRAMED.with_borrow_mut(|framed| {
            self.capture(pipeline, event, in_stream(framing, event.data, framed));
        });
    }

    fn processed(
        &mut self,
        pipeline: &Pipeline,
        from: Direction,
        size: usize,
        _: &Packet,
        _: Evaluation,
        now: Moment,
    ) {
        self.registration.note_arrival(from, size);
        // The end of a silence is reported at once, so that none is shown as longer than it was.
        let last = std::mem::replace(&mut self.last_packets[from as usize], now);
        if self.count_new_player(pipeline) || now > last + SAMPLE_INTERVAL {
            self.changed(pipeline);
        }
    }

    fn sent(&mut self, from: Direction, packets: u64, bytes: u64) {
        self.route.reporter.forwarded(from, packets, bytes);
    }

    fn dropped(
        &mut self,
        pipeline: &Pipeline,
        from: Direction,
        server: Option<SocketAddr>,
        reason: &Reason,
        now: Moment,
    ) {
        self.route.reporter.dropped(pipeline.info(), from, server, reason, now);
        self.registration.note_drop(from, reason);
        use Reason::{ByteRate, IpPacketRate, Oversized, PacketRate, QueueFull};
        if from == CLIENT
            && matches!(reason, PacketRate | ByteRate | IpPacketRate | Oversized | QueueFull)
        {
            self.floods_until = now + FLOOD_MEMORY;
        }
    }

    fn answered(&mut self, from: Direction, reason: &Reason) {
        self.route.reporter.answered(from, reason);
    }

    fn triggered(&mut self, pipeline: &Pipeline, reason: Reason, now: Moment) {
        if let Some((tap, buffer)) = self.tap(pipeline) {
            tap.trigger(buffer, reason, now);
        }
    }

    fn changed(&mut self, pipeline: &Pipeline) {
        self.registration.report(&facts(pipeline));
    }

    fn moved(&mut self, pipeline: &Pipeline, now: Moment) {
        self.describe_again(pipeline);
        self.route.reporter.moved(pipeline.info(), pipeline.latest_server(), now);
    }

    /// A session that closes before it has started counts as a refusal.
    fn closed(&mut self, pipeline: &Pipeline, reason: &Reason, now: Moment) {
        self.sample(pipeline, now);
        (self.player, self.sample_at) = (None, Moment::NEVER);
        self.registration.close(reason, date(pipeline, now));
        let (info, redact) = (pipeline.info(), &pipeline.rules().redact);
        if self.active.is_some() {
            let server = pipeline.latest_server();
            return self.route.reporter.closed(info, server, reason, redact, now);
        }
        let wanted = match pipeline.target() {
            Target::Named { destination, .. } => Some(destination.clone()),
            _ => None,
        };
        report_refusal(&self.route, info, Refusal { reason: reason.clone(), wanted });
    }
}

fn facts(pipeline: &Pipeline) -> SessionFacts<'_> {
    SessionFacts {
        info: pipeline.info(),
        server: pipeline.latest_server(),
        provisional: pipeline.is_provisional(),
        player: pipeline.is_player(),
        is_stream: !pipeline.transports().lossy,
        impair: pipeline.impairment().filter(|settings| !settings.is_harmless()),
        redact: &pipeline.rules().redact,
    }
}

fn date(pipeline: &Pipeline, now: Moment) -> Duration {
    pipeline.rules().shared.store.calendar.unix(now)
}

/// A packet that its framing cannot carry is recorded without it.
fn in_stream<'a>(framing: Framing, payload: &'a [u8], framed: &'a mut Vec<u8>) -> Layout<'a> {
    framed.clear();
    match (!framing.is_raw()).then(|| framing::encode_with_margins(framing, payload, framed)) {
        Some(Ok(margins)) => Layout::Stream(framed, margins),
        _ => Layout::Stream(payload, Default::default()),
    }
}
