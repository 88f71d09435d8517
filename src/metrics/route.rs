//! The series of one route, shared by all workers.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use prometheus::{IntCounter, IntGauge};
use tracing::warn;

use super::{CustomMetrics, Families, ScriptMetrics};
use crate::model::{Direction, Moment, Rate, Reason, SessionInfo, Throttle};

/// How many of the reasons that a route's scripts give become labels. The rest count as `other`.
const SCRIPT_REASONS: usize = 64;

pub struct RouteMetrics {
    pub(super) name: Arc<str>,
    /// For the lines that say a session has opened or closed.
    pub(super) session_lines: Throttle,
    /// The counters and gauges that scripts define.
    pub custom: Arc<CustomMetrics>,
    withheld_ban_lines: Throttle,
    families: Families,
    traffic: Mutex<Vec<Arc<Traffic>>>,
    script_reasons: Mutex<HashSet<Arc<str>>>,
    /// `script_reasons` once it is full, so that a flood of new ones takes no lock.
    all_script_reasons: OnceLock<HashSet<Arc<str>>>,
    series: Mutex<HashMap<(Event, Reason), Arc<Series>>>,
    scripts: Mutex<HashMap<Arc<str>, Arc<ScriptMetrics>>>,
}

/// What is counted by reason.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Event {
    Dropped(Direction),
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
        Self {
            name,
            session_lines: Throttle::new(Rate::new(5.0, 50.0)),
            custom: families.custom.new_route(),
            withheld_ban_lines: Throttle::for_trouble(),
            families,
            traffic: Mutex::default(),
            script_reasons: Mutex::default(),
            all_script_reasons: OnceLock::new(),
            series: Mutex::default(),
            scripts: Mutex::default(),
        }
    }

    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub fn script(&self, script: &str) -> Arc<ScriptMetrics> {
        let labels = [&*self.name, script];
        let new = || {
            Arc::new(ScriptMetrics::new(
                self.families.script_errors.with_label_values(&labels),
                self.families.script_duration.with_label_values(&labels),
            ))
        };
        let mut scripts = self.scripts.lock().expect("no panic under this lock");
        scripts.entry(script.into()).or_insert_with(new).clone()
    }

    pub fn banned(&self, session: &SessionInfo, duration: Duration, reason: &Reason, now: Moment) {
        self.families.bans.with_label_values(&[&*self.name]).inc();
        if let Some(suppressed) = self.session_lines.admit(now) {
            let (route, ip, seconds) = (&*self.name, session.client.ip(), duration.as_secs_f64());
            warn!(route, session = session.id, %ip, seconds, reason = reason.label(), suppressed, "banned");
        }
    }

    pub fn ban_withheld(&self, session: &SessionInfo, why: &str, now: Moment) {
        if let Some(suppressed) = self.withheld_ban_lines.admit(now) {
            let (route, ip) = (&*self.name, session.client.ip());
            warn!(route, session = session.id, %ip, suppressed, "closed a session without banning its address: {why}");
        }
    }

    pub(super) fn sessions(&self) -> (IntCounter, IntGauge) {
        let (families, labels) = (&self.families, [&*self.name]);
        (families.sessions.with_label_values(&labels), families.active.with_label_values(&labels))
    }

    pub(super) fn new_traffic(&self) -> Arc<Traffic> {
        self.collect_traffic();
        let traffic = Arc::<Traffic>::default();
        self.traffic.lock().expect("no panic under this lock").push(traffic.clone());
        traffic
    }

    /// Moves what the workers have counted into the exported counters, and forgets the tallies
    /// that reloads have left behind.
    pub(super) fn collect_traffic(&self) {
        self.traffic.lock().expect("no panic under this lock").retain_mut(|traffic| {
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
        let Reason::Script(word) = reason else { return true };
        if let Some(all) = self.all_script_reasons.get() {
            return all.contains(word);
        }
        let mut known = self.script_reasons.lock().expect("no panic under this lock");
        if known.len() < SCRIPT_REASONS {
            known.insert(word.clone());
            return true;
        }
        self.all_script_reasons.get_or_init(|| known.clone()).contains(word)
    }

    pub(super) fn series(&self, event: Event, reason: &Reason) -> Arc<Series> {
        let (families, route, label) = (&self.families, &*self.name, reason.label());
        let counter = match event {
            Event::Dropped(from) => {
                families.dropped.with_label_values(&[route, from.sender(), label])
            }
            Event::Refused => families.refused.with_label_values(&[route, label]),
            Event::Closed => families.closed.with_label_values(&[route, label]),
            Event::UpstreamError => families.upstream_errors.with_label_values(&[route, label]),
        };
        let new = || Arc::new(Series { counter, lines: Throttle::for_trouble() });
        let mut series = self.series.lock().expect("no panic under this lock");
        series.entry((event, reason.clone())).or_insert_with(new).clone()
    }
}
