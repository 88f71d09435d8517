//! The series of one route, shared by all workers.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::{IntCounter, IntCounterVec, IntGauge};
use tracing::warn;

use super::labels::Labels;
use super::{CaptureMetrics, CustomMetrics, Families, LinkMetrics, ScriptMetrics};
use crate::model::{Direction, Malformed, Moment, Rate, Reason, SessionInfo, Throttle, Transport};

pub struct RouteMetrics {
    pub(super) name: Arc<str>,
    /// For the lines that say a session has opened or closed.
    pub(super) session_lines: Throttle,
    /// Apart, since a client can cause these without connecting.
    pub(super) move_lines: Throttle,
    /// The counters and gauges that scripts define.
    pub custom: Arc<CustomMetrics>,
    pub(super) resumed: IntCounter,
    pub(super) players: IntGauge,
    withheld_ban_lines: Throttle,
    ignored_tag_lines: Throttle,
    malformed_lines: Throttle,
    families: Families,
    traffic: Mutex<Vec<Arc<Traffic>>>,
    script_reasons: Labels,
    pub(super) message_names: Labels,
    /// By direction, for the path to its sender.
    pub links: [LinkMetrics; 2],
    series: Mutex<HashMap<(Event, Reason), Arc<Series>>>,
    scripts: Mutex<HashMap<Arc<str>, Arc<ScriptMetrics>>>,
}

/// A route's counters at one moment. Pairs are by sender, and lists have the most frequent first.
#[derive(Default)]
pub struct RouteFigures {
    pub sessions: i64,
    pub players: i64,
    pub packets: [u64; 2],
    pub bytes: [u64; 2],
    pub drops: Vec<(Direction, Reason, u64)>,
    pub answers: Vec<(Direction, Reason, u64)>,
    pub refusals: Vec<(Reason, u64)>,
    /// Those that have failed.
    pub scripts: Vec<(Arc<str>, Arc<ScriptMetrics>)>,
}

/// What is counted by reason.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Event {
    Dropped(Direction),
    Answered(Direction),
    Refused,
    Closed,
    UpstreamError,
}

pub(super) struct Series {
    pub counter: IntCounter,
    pub lines: Throttle,
}

/// What one worker has forwarded since the last scrape, on cache lines that no other writes.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Traffic {
    pub packets: [AtomicU64; 2],
    pub bytes: [AtomicU64; 2],
}

impl RouteMetrics {
    pub(super) fn new(name: Arc<str>, families: Families) -> Self {
        // Prometheus sees no rise in a series that starts at 1, and these are rare and worth an alert.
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
            session_lines: Throttle::new(Rate::new(5.0, 50.0)),
            move_lines: Throttle::new(Rate::new(5.0, 50.0)),
            custom: families.custom.new_route(),
            withheld_ban_lines: Throttle::for_trouble(),
            ignored_tag_lines: Throttle::for_trouble(),
            malformed_lines: Throttle::for_trouble(),
            families,
            traffic: Mutex::default(),
            script_reasons: Labels::default(),
            message_names: Labels::default(),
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

    pub fn figures(&self) -> RouteFigures {
        self.collect_traffic();
        let pair = |family: &IntCounterVec| {
            Direction::BOTH
                .map(|from| family.with_label_values(&[&*self.name, from.sender()]).get())
        };
        let mut figures = RouteFigures {
            sessions: self.sessions().1.get(),
            players: self.players.get(),
            packets: pair(&self.families.packets),
            bytes: pair(&self.families.bytes),
            ..RouteFigures::default()
        };
        let mut counts: Vec<_> = (self.series.lock().iter())
            .map(|((event, reason), series)| (*event, reason.clone(), series.counter.get()))
            .collect();
        counts.sort_by_key(|&(.., count)| Reverse(count));
        for (event, reason, count) in counts {
            match event {
                Event::Dropped(from) => figures.drops.push((from, reason, count)),
                Event::Answered(from) => figures.answers.push((from, reason, count)),
                Event::Refused => figures.refusals.push((reason, count)),
                Event::Closed | Event::UpstreamError => {}
            }
        }
        figures.scripts.extend(self.scripts.lock().clone());
        figures.scripts.retain(|(_, script)| script.errors.get() > 0);
        figures.scripts.sort_by_cached_key(|(_, script)| Reverse(script.errors.get()));
        figures
    }

    /// Says what is wrong with a packet, which the line about its drop cannot.
    pub fn malformed(
        &self,
        session: &SessionInfo,
        from: Direction,
        protocol: &str,
        error: &Malformed,
        help: Option<&str>,
        now: Moment,
    ) {
        if let Some(suppressed) = self.malformed_lines.admit(now) {
            let (route, session, from) = (&*self.name, session.id, from.sender());
            let error = error.to_string();
            warn!(
                route,
                session, from, protocol, error, help, suppressed, "cannot decode a packet"
            );
        }
    }

    pub fn dropped_message(&self, from: Direction, reason: &Reason) {
        let reason = if self.labels(reason) { reason.label() } else { "other" };
        self.families
            .dropped_messages
            .with_label_values(&[&*self.name, from.sender(), reason])
            .inc();
    }

    pub fn banned(&self, session: &SessionInfo, duration: Duration, reason: &Reason, now: Moment) {
        self.families.bans.with_label_values(&[&*self.name]).inc();
        if let Some(suppressed) = self.session_lines.admit(now) {
            let (route, ip, seconds) = (&*self.name, session.client.ip(), duration.as_secs_f64());
            warn!(route, session = session.id, %ip, seconds, reason = reason.label(), suppressed, "banned");
        }
    }

    pub fn tag_ignored(&self, session: &SessionInfo, key: &str, most: usize, now: Moment) {
        if let Some(suppressed) = self.ignored_tag_lines.admit(now) {
            let (route, session) = (&*self.name, session.id);
            warn!(route, session, key, suppressed, "left out a tag: a session has at most {most}");
        }
    }

    pub fn ban_withheld(&self, session: &SessionInfo, why: &str, now: Moment) {
        if let Some(suppressed) = self.withheld_ban_lines.admit(now) {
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

    pub(super) fn new_traffic(&self) -> Arc<Traffic> {
        self.collect_traffic();
        let traffic = Arc::<Traffic>::default();
        self.traffic.lock().push(traffic.clone());
        traffic
    }

    /// Moves what the workers have counted into the exported counters, and forgets the tallies
    /// that reloads have left behind.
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
    pub(super) fn labels(&self, reason: &Reason) -> bool {
        !matches!(reason, Reason::Script(word) if !self.script_reasons.admit(word))
    }

    pub(super) fn messages(&self, from: Direction, protocol: &str, message: &str) -> IntCounter {
        self.families.messages.with_label_values(&[&*self.name, from.sender(), protocol, message])
    }

    pub(super) fn series(&self, event: Event, reason: &Reason) -> Arc<Series> {
        let (families, route, label) = (&self.families, &*self.name, reason.label());
        let counter = match event {
            Event::Dropped(from) => {
                families.dropped.with_label_values(&[route, from.sender(), label])
            }
            Event::Answered(from) => {
                families.answered.with_label_values(&[route, from.sender(), label])
            }
            Event::Refused => families.refused.with_label_values(&[route, label]),
            Event::Closed => families.closed.with_label_values(&[route, label]),
            Event::UpstreamError => families.upstream_errors.with_label_values(&[route, label]),
        };
        let new = || Arc::new(Series { counter, lines: Throttle::for_trouble() });
        let mut series = self.series.lock();
        series.entry((event, reason.clone())).or_insert_with(new).clone()
    }
}
