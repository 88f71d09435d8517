//! The series of one route, shared by all workers.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::{IntCounter, IntCounterVec, IntGauge};
use tracing::warn;

use super::labels::LabelLimiter;
use super::{CustomMetrics, LinkMetrics, Scope, ScriptMetrics};
use crate::framing::FrameError;
use crate::model::{
    DecodeError, Direction, Moment, Rate, Reason, SessionInfo, Tags, Throttle, Transport,
};

/// For each kind of line about what happens to sessions.
const EVENT_LOG_RATE: Rate = Rate::new(5.0, 50.0);

pub struct RouteMetrics {
    pub(super) name: Arc<str>,
    pub(super) scope: Scope,
    /// Rate-limits the log lines for sessions opening and closing.
    pub(super) session_log: Throttle,
    /// A separate limit for `session moved` lines. A page can change its transport without
    /// connecting again.
    pub(super) move_log: Throttle,
    /// Bans and warnings each have their own, so that no other kind of line can crowd them out.
    ban_log: Throttle,
    warning_log: Throttle,
    /// The counters and gauges that scripts define.
    pub custom: Arc<CustomMetrics>,
    pub(super) sessions: IntCounter,
    pub(super) active: IntGauge,
    pub(super) resumed: IntCounter,
    pub(super) players: IntGauge,
    /// What has been forwarded, by sender.
    packets: [IntCounter; 2],
    bytes: [IntCounter; 2],
    dropped_messages: IntCounterVec,
    bans: IntCounter,
    withheld_ban_log: Throttle,
    flood_log: Throttle,
    ignored_tag_log: Throttle,
    malformed_log: Throttle,
    traffic: Mutex<Vec<Arc<WorkerTraffic>>>,
    script_reasons: LabelLimiter,
    pub(super) message_names: LabelLimiter,
    /// Indexed by direction. Each describes the link to that direction's sender.
    pub links: [LinkMetrics; 2],
    series: Mutex<HashMap<(CountedEvent, Reason), Arc<Series>>>,
    scripts: Mutex<HashMap<Arc<str>, Arc<ScriptMetrics>>>,
}

/// A snapshot of a route's counters. Pairs are by sender, and lists have the most frequent first.
#[derive(Default)]
pub struct RouteStats {
    pub sessions: i64,
    pub players: i64,
    pub packets: [u64; 2],
    pub bytes: [u64; 2],
    pub drops: Vec<(Direction, Reason, u64)>,
    pub answers: Vec<(Direction, Reason, u64)>,
    pub refusals: Vec<(Reason, u64)>,
    /// Only the scripts that have had errors.
    pub scripts: Vec<(Arc<str>, Arc<ScriptMetrics>)>,
}

/// The events that are counted by reason.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum CountedEvent {
    Dropped(Direction),
    Answered(Direction),
    Refused,
    Closed,
    UpstreamError,
}

pub(super) struct Series {
    pub counter: IntCounter,
    pub log: Throttle,
}

/// What one worker has forwarded since the last scrape, on cache lines that no other writes.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct WorkerTraffic {
    pub packets: [AtomicU64; 2],
    pub bytes: [AtomicU64; 2],
}

impl RouteMetrics {
    pub(super) fn new(name: &str, proxy: &Scope, custom: Arc<CustomMetrics>) -> Self {
        let scope = proxy.with("route", name);
        // Prometheus sees no increase in a series that starts at 1, so rare alerting series start
        // at 0.
        for reason in &Reason::UPSTREAM {
            CountedEvent::UpstreamError.counter(&scope, reason);
        }
        for reason in &[Reason::SessionLimit, Reason::TableFull] {
            CountedEvent::Refused.counter(&scope, reason);
        }
        let by_sender = |name, help| {
            Direction::BOTH.map(|from| scope.with("from", from.sender()).counter(name, help))
        };
        Self {
            name: name.into(),
            sessions: scope.counter("sessions_total", "Sessions opened."),
            active: scope.gauge("sessions_active", "Sessions that are open."),
            resumed: scope.counter(
                "sessions_resumed_total",
                "Times that a client has come back to its session.",
            ),
            players: scope.gauge("players_active", "Open sessions that are players."),
            packets: by_sender("packets_total", "Packets forwarded."),
            bytes: by_sender("bytes_total", "Payload bytes forwarded."),
            dropped_messages: scope.family(
                "dropped_messages_total",
                "Messages that scripts took out of their packets.",
                &["route", "from", "reason"],
                IntCounterVec::new,
            ),
            bans: scope.counter("script_bans_total", "Addresses that scripts have banned."),
            links: Direction::BOTH.map(|from| LinkMetrics::new(&scope.with("side", from.sender()))),
            scope,
            session_log: Throttle::new(EVENT_LOG_RATE),
            move_log: Throttle::new(EVENT_LOG_RATE),
            ban_log: Throttle::new(EVENT_LOG_RATE),
            warning_log: Throttle::new(EVENT_LOG_RATE),
            custom,
            withheld_ban_log: Throttle::for_warnings(),
            flood_log: Throttle::for_warnings(),
            ignored_tag_log: Throttle::for_warnings(),
            malformed_log: Throttle::for_warnings(),
            traffic: Mutex::default(),
            script_reasons: LabelLimiter::default(),
            message_names: LabelLimiter::default(),
            series: Mutex::default(),
            scripts: Mutex::default(),
        }
    }

    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub fn script(&self, script: &str) -> Arc<ScriptMetrics> {
        let new = || Arc::new(ScriptMetrics::new(&self.scope.with("script", script)));
        self.scripts.lock().entry(script.into()).or_insert_with(new).clone()
    }

    /// A reload may have changed a script, a decoder or a limit. Whoever made the change has to see
    /// its first warnings, however many the earlier config caused.
    pub(super) fn reset_log_throttles(&self) {
        let own =
            [&self.withheld_ban_log, &self.flood_log, &self.ignored_tag_log, &self.malformed_log];
        own.into_iter().for_each(Throttle::reset);
        self.series.lock().values().for_each(|series| series.log.reset());
        for script in self.scripts.lock().values() {
            script.error_lines.reset();
            script.log_lines.reset();
        }
    }

    pub fn stats(&self) -> RouteStats {
        self.collect_traffic();
        let mut stats = RouteStats {
            sessions: self.active.get(),
            players: self.players.get(),
            packets: self.packets.each_ref().map(IntCounter::get),
            bytes: self.bytes.each_ref().map(IntCounter::get),
            ..RouteStats::default()
        };
        let mut counts: Vec<_> = (self.series.lock().iter())
            .map(|((event, reason), series)| (*event, reason.clone(), series.counter.get()))
            .collect();
        counts.sort_by_key(|&(.., count)| Reverse(count));
        for (event, reason, count) in counts {
            match event {
                CountedEvent::Dropped(from) => stats.drops.push((from, reason, count)),
                CountedEvent::Answered(from) => stats.answers.push((from, reason, count)),
                CountedEvent::Refused => stats.refusals.push((reason, count)),
                CountedEvent::Closed | CountedEvent::UpstreamError => {}
            }
        }
        stats.scripts.extend(self.scripts.lock().clone());
        stats.scripts.retain(|(_, script)| script.errors.get() > 0);
        stats.scripts.sort_by_cached_key(|(_, script)| Reverse(script.errors.get()));
        stats
    }

    /// Logs why a packet did not decode, which the log line for its drop does not say.
    pub fn malformed(
        &self,
        session: &SessionInfo,
        from: Direction,
        protocol: &str,
        error: &DecodeError,
        help: Option<&str>,
        now: Moment,
    ) {
        if let Some(suppressed) = self.malformed_log.admit(now) {
            let (route, session, from) = (&*self.name, session.id, from.sender());
            let error = error.to_string();
            warn!(
                route,
                session, from, protocol, error, help, suppressed, "cannot decode a packet"
            );
        }
    }

    pub fn broken_frame(
        &self,
        session: &SessionInfo,
        from: Direction,
        error: FrameError,
        now: Moment,
    ) {
        if let Some(suppressed) = self.malformed_log.admit(now) {
            let (route, session, from) = (&*self.name, session.id, from.sender());
            let (error, help) = (error.to_string(), "check the route's `framing`");
            warn!(route, session, from, error, help, suppressed, "cannot read a frame");
        }
    }

    pub fn dropped_message(&self, from: Direction, reason: &Reason) {
        let reason = if self.admit_reason(reason) { reason.label() } else { "other" };
        self.dropped_messages.with_label_values(&[&*self.name, from.sender(), reason]).inc();
    }

    pub fn banned(&self, session: &SessionInfo, duration: Duration, reason: &Reason, now: Moment) {
        self.bans.inc();
        if let Some(suppressed) = self.ban_log.admit(now) {
            let (route, ip, seconds) = (&*self.name, session.client.ip(), duration.as_secs_f64());
            warn!(route, session = session.id, %ip, seconds, reason = reason.label(), suppressed, "banned");
        }
    }

    pub fn warned(&self, session: &SessionInfo, reason: &Reason, now: Moment) {
        if let Some(suppressed) = self.warning_log.admit(now) {
            let (route, client, reason) = (&*self.name, session.client, reason.label());
            tracing::info!(route, session = session.id, %client, reason, suppressed, "warned a player");
        }
    }

    pub fn tag_ignored(&self, session: &SessionInfo, key: &str, now: Moment) {
        if let Some(suppressed) = self.ignored_tag_log.admit(now) {
            let (route, session) = (&*self.name, session.id);
            warn!(
                route,
                session,
                key,
                suppressed,
                "left out a tag: a session has at most {}",
                Tags::MAX
            );
        }
    }

    pub fn ban_withheld(&self, session: &SessionInfo, why: &str, now: Moment) {
        if let Some(suppressed) = self.withheld_ban_log.admit(now) {
            let (route, ip) = (&*self.name, session.client.ip());
            let port = (session.transport == Transport::Udp).then(|| session.client.port());
            let done = if port.is_some() { "banned one UDP port" } else { "closed a session" };
            warn!(route, session = session.id, %ip, port, suppressed, "{done} without banning its address: {why}");
        }
    }

    /// Counts the datagrams of a flood that the kernel has dropped. Each is one refusal.
    pub fn refused_by_kernel(&self, count: u32, reason: &Reason, now: Moment) {
        let series = self.series(CountedEvent::Refused, reason);
        series.counter.inc_by(count.into());
        if let Some(suppressed) = self.flood_log.admit(now) {
            let (route, reason) = (&*self.name, reason.label());
            warn!(
                route,
                count, reason, suppressed, "the kernel is dropping a flood from refused clients"
            );
        }
    }

    pub(super) fn new_traffic(&self) -> Arc<WorkerTraffic> {
        self.collect_traffic();
        let traffic = Arc::<WorkerTraffic>::default();
        self.traffic.lock().push(traffic.clone());
        traffic
    }

    /// Moves the workers' counts into the exported counters, and frees the counts of reporters that
    /// a reload has dropped.
    pub(super) fn collect_traffic(&self) {
        self.traffic.lock().retain_mut(|traffic| {
            let in_use = Arc::get_mut(traffic).is_none();
            for from in Direction::BOTH.map(|from| from as usize) {
                self.packets[from].inc_by(traffic.packets[from].swap(0, Relaxed));
                self.bytes[from].inc_by(traffic.bytes[from].swap(0, Relaxed));
            }
            in_use
        });
    }

    /// Whether `reason` has a label of its own, giving it one if any is left.
    pub(super) fn admit_reason(&self, reason: &Reason) -> bool {
        !matches!(reason, Reason::Script(word) if !self.script_reasons.admit(word))
    }

    pub(super) fn series(&self, event: CountedEvent, reason: &Reason) -> Arc<Series> {
        let counter = event.counter(&self.scope, reason);
        let new = || Arc::new(Series { counter, log: Throttle::for_warnings() });
        self.series.lock().entry((event, reason.clone())).or_insert_with(new).clone()
    }
}

impl CountedEvent {
    fn counter(self, route: &Scope, reason: &Reason) -> IntCounter {
        let scope = route.with("reason", reason.label());
        match self {
            Self::Dropped(from) => scope.with("from", from.sender()).counter(
                "dropped_packets_total",
                "Packets that were neither forwarded nor answered.",
            ),
            Self::Answered(from) => scope.with("from", from.sender()).counter(
                "answered_packets_total",
                "Packets that scripts answered instead of forwarding.",
            ),
            Self::Refused => scope.counter("sessions_refused_total", "Clients turned away."),
            Self::Closed => scope.counter("sessions_closed_total", "Sessions ended."),
            Self::UpstreamError => scope.counter("upstream_errors_total", "Failures of servers."),
        }
    }
}
