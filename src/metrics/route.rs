//! The series of one route, shared by all workers.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use prometheus::{IntCounter, IntGauge};

use super::{CustomMetrics, Families, ScriptMetrics};
use crate::model::{Direction, Rate, Reason, Throttle};

/// How many of the reasons that a route's scripts give become labels. The rest count as `other`.
const SCRIPT_REASONS: usize = 64;

pub struct RouteMetrics {
    pub(super) name: Arc<str>,
    /// For the lines that say a session has opened or closed.
    pub(super) session_lines: Throttle,
    /// The counters and gauges that scripts define.
    pub custom: Arc<CustomMetrics>,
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
        Self {
            name,
            session_lines: Throttle::new(Rate::new(5.0, 50.0)),
            custom: families.custom.new_route(),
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

    pub(super) fn sessions(&self) -> (IntCounter, IntGauge) {
        let (families, labels) = (&self.families, [&*self.name]);
        (families.sessions.with_label_values(&labels), families.active.with_label_values(&labels))
    }

    pub(super) fn new_traffic(&self) -> Arc<Traffic> {
        let traffic = Arc::<Traffic>::default();
        self.traffic.lock().expect("no panic under this lock").push(traffic.clone());
        traffic
    }

    /// Moves what the workers have counted into the exported counters.
    pub(super) fn collect_traffic(&self) {
        for traffic in self.traffic.lock().expect("no panic under this lock").iter() {
            for from in Direction::BOTH {
                let labels = [&*self.name, from.sender()];
                let packets = traffic.packets[from as usize].swap(0, Relaxed);
                let bytes = traffic.bytes[from as usize].swap(0, Relaxed);
                self.families.packets.with_label_values(&labels).inc_by(packets);
                self.families.bytes.with_label_values(&labels).inc_by(bytes);
            }
        }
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
