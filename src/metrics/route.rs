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
use super::{CaptureMetrics, CustomMetrics, LinkMetrics, MetricFamilies, ScriptMetrics};
use crate::model::{
    DecodeError, Direction, Moment, Rate, Reason, SessionInfo, Throttle, Transport,
};

pub struct RouteMetrics {
    pub(super) name: Arc<str>,
    /// Rate-limits the log lines for sessions opening and closing.
    pub(super) session_log: Throttle,
    /// A separate limit for address changes, which a client can cause without connecting.
    pub(super) move_log: Throttle,
    /// The counters and gauges that scripts define.
    pub custom: Arc<CustomMetrics>,
    pub(super) resumed: IntCounter,
    pub(super) players: IntGauge,
    withheld_ban_log: Throttle,
    ignored_tag_log: Throttle,
    malformed_log: Throttle,
    families: MetricFamilies,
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
    pub(super) fn new(name: Arc<str>, families: MetricFamilies) -> Self {
        // Prometheus sees no increase in a series that starts at 1, so rare alerting series start
        // at 0.
        families.bans.with_label_values(&[&*name]);
        for reason in &Reason::UPSTREAM {
            families.upstream_errors.with_label_values(&[&*name, reason.label()]);
        }
        for reason in [Reason::SessionLimit, Reason::TableFull] {
            families.refused.with_label_values(&[&*name, reason.label()]);
        }
        let links = Direction::BOTH.map(|from| {
            let labels = [&*name, from.sender()];
            LinkMetrics {
                rtt: families.link_rtt.with_label_values(&labels),
                lost: families.link_lost.with_label_values(&labels),
                reordered: families.link_reordered.with_label_values(&labels),
                duplicates: families.link_duplicates.with_label_values(&labels),
            }
        });
        Self {
            resumed: families.resumed.with_label_values(&[&*name]),
            players: families.players.with_label_values(&[&*name]),
            name,
            session_log: Throttle::new(Rate::new(5.0, 50.0)),
            move_log: Throttle::new(Rate::new(5.0, 50.0)),
            custom: families.custom.new_route(),
            withheld_ban_log: Throttle::for_warnings(),
            ignored_tag_log: Throttle::for_warnings(),
            malformed_log: Throttle::for_warnings(),
            families,
            traffic: Mutex::default(),
            script_reasons: LabelLimiter::default(),
            message_names: LabelLimiter::default(),
            links,
            series: Mutex::default(),
            scripts: Mutex::default(),
        }
    }

    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub fn capture(&self) -> CaptureMetrics {
        CaptureMetrics::new(self.name.clone(), &self.families)
    }

    pub fn script(&self, script: &str) -> Arc<ScriptMetrics> {
        let labels = [&*self.name, script];
        let new = || {
            Arc::new(ScriptMetrics::new(
                self.families.script_errors.with_label_values(&labels),
                self.families.script_duration.with_label_values(&labels),
            ))
        };
        let mut scripts = self.scripts.lock();
        scripts.entry(script.into()).or_insert_with(new).clone()
    }

    pub fn stats(&self) -> RouteStats {
        self.collect_traffic();
        let pair = |family: &IntCounterVec| {
            Direction::BOTH
                .map(|from| family.with_label_values(&[&*self.name, from.sender()]).get())
        };
        let mut stats = RouteStats {
            sessions: self.sessions().1.get(),
            players: self.players.get(),
            packets: pair(&self.families.packets),
            bytes: pair(&self.families.bytes),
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

    pub fn dropped_message(&self, from: Direction, reason: &Reason) {
        let reason = if self.admit_reason(reason) { reason.label() } else { "other" };
        self.families
            .dropped_messages
            .with_label_values(&[&*self.name, from.sender(), reason])
            .inc();
    }

    pub fn banned(&self, session: &SessionInfo, duration: Duration, reason: &Reason, now: Moment) {
        self.families.bans.with_label_values(&[&*self.name]).inc();
        if let Some(suppressed) = self.session_log.admit(now) {
            let (route, ip, seconds) = (&*self.name, session.client.ip(), duration.as_secs_f64());
            warn!(route, session = session.id, %ip, seconds, reason = reason.label(), suppressed, "banned");
        }
    }

    pub fn tag_ignored(&self, session: &SessionInfo, key: &str, most: usize, now: Moment) {
        if let Some(suppressed) = self.ignored_tag_log.admit(now) {
            let (route, session) = (&*self.name, session.id);
            warn!(route, session, key, suppressed, "left out a tag: a session has at most {most}");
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

    pub(super) fn sessions(&self) -> (IntCounter, IntGauge) {
        let (families, labels) = (&self.families, [&*self.name]);
        (families.sessions.with_label_values(&labels), families.active.with_label_values(&labels))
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
            for from in Direction::BOTH {
                let labels = [&*self.name, from.sender()];
                let packets = traffic.packets[from as usize].swap(0, Relaxed);
                let bytes = traffic.bytes[from as usize].swap(0, Relaxed);
                self.families.packets.with_label_values(&labels).inc_by(packets);
                self.families.bytes.with_label_values(&labels).inc_by(bytes);
            }
            in_use
        });
    }

    /// Whether `reason` has a label of its own, giving it one if any is left.
    pub(super) fn admit_reason(&self, reason: &Reason) -> bool {
        !matches!(reason, Reason::Script(word) if !self.script_reasons.admit(word))
    }

    pub(super) fn messages(&self, from: Direction, protocol: &str, message: &str) -> IntCounter {
        self.families.messages.with_label_values(&[&*self.name, from.sender(), protocol, message])
    }

    pub(super) fn series(&self, event: CountedEvent, reason: &Reason) -> Arc<Series> {
        let (families, route, label) = (&self.families, &*self.name, reason.label());
        let counter = match event {
            CountedEvent::Dropped(from) => {
                families.dropped.with_label_values(&[route, from.sender(), label])
            }
            CountedEvent::Answered(from) => {
                families.answered.with_label_values(&[route, from.sender(), label])
            }
            CountedEvent::Refused => families.refused.with_label_values(&[route, label]),
            CountedEvent::Closed => families.closed.with_label_values(&[route, label]),
            CountedEvent::UpstreamError => {
                families.upstream_errors.with_label_values(&[route, label])
            }
        };
        let new = || Arc::new(Series { counter, log: Throttle::for_warnings() });
        let mut series = self.series.lock();
        series.entry((event, reason.clone())).or_insert_with(new).clone()
    }
}
