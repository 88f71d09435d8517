//! The Prometheus metrics. No client can create a series: every label comes from the config, from
//! [`Reason`](crate::model::Reason), or from a bounded set of the words that scripts give.

mod capture;
mod custom;
mod decoding;
mod labels;
mod panics;
mod rendezvous;
mod reporter;
mod route;
mod scrapers;
mod script;
mod store;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::process_collector::ProcessCollector;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder,
};

pub(crate) use capture::CaptureMetrics;
pub(crate) use custom::{CustomMetric, CustomMetrics, CustomSeries, MetricDefinition};
pub(crate) use decoding::{LinkMetrics, MessageCounter};
pub(crate) use panics::{contain_panic, count_panics};
pub(crate) use rendezvous::RendezvousMetrics;
pub(crate) use reporter::{GaugeGuard, RouteReporter};
pub use route::RouteMetrics;
pub(crate) use scrapers::Scrapers;
pub(crate) use script::{ScriptError, ScriptMetrics};
pub(crate) use store::StoreMetrics;

pub struct Metrics {
    registry: Registry,
    families: MetricFamilies,
    routes: Mutex<HashMap<Arc<str>, Arc<RouteMetrics>>>,
    rendezvous: OnceLock<RendezvousMetrics>,
}

#[derive(Clone)]
struct MetricFamilies {
    packets: IntCounterVec,
    bytes: IntCounterVec,
    dropped: IntCounterVec,
    dropped_messages: IntCounterVec,
    answered: IntCounterVec,
    active: IntGaugeVec,
    players: IntGaugeVec,
    max_sessions: IntGaugeVec,
    sessions: IntCounterVec,
    refused: IntCounterVec,
    closed: IntCounterVec,
    upstream_errors: IntCounterVec,
    messages: IntCounterVec,
    link_rtt: HistogramVec,
    link_lost: IntCounterVec,
    link_reordered: IntCounterVec,
    link_duplicates: IntCounterVec,
    captured: IntCounterVec,
    capture_lost: IntCounterVec,
    resumed: IntCounterVec,
    bans: IntCounterVec,
    operator_bans: IntCounter,
    reloads: IntCounterVec,
    reload_failed: IntGauge,
    token_errors: IntGaugeVec,
    certificate_expiry: IntGaugeVec,
    workers: IntGauge,
    script_errors: IntCounterVec,
    script_duration: HistogramVec,
    custom: custom::CustomCollector,
}

impl Default for Metrics {
    fn default() -> Self {
        let registry = Registry::new();
        let options = |name: &str, help: &str| Opts::new(name, help).namespace("tollbridge");
        let counter = |name, help, labels: &[&str]| {
            register(&registry, IntCounterVec::new(options(name, help), labels))
        };
        let gauge = |name, help, labels: &[&str]| {
            register(&registry, IntGaugeVec::new(options(name, help), labels))
        };
        let unlabelled_gauge =
            |name, help| register(&registry, IntGauge::with_opts(options(name, help)));
        let script_duration = HistogramOpts {
            common_opts: options("script_duration_seconds", "Time in a sample of script calls."),
            buckets: vec![5e-7, 1e-6, 2.5e-6, 5e-6, 1e-5, 2.5e-5, 1e-4, 2.5e-4, 1e-3, 2.5e-3, 1e-2],
        };
        let (by_sender, by_reason) = (["route", "from"], ["route", "reason"]);
        let (by_script, by_side) = (["route", "script"], ["route", "side"]);
        let link_rtt = HistogramOpts {
            common_opts: options(
                "link_rtt_seconds",
                "Round trips between the proxy and each side.",
            ),
            buckets: vec![0.001, 0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1.0],
        };
        let families = MetricFamilies {
            packets: counter("packets_total", "Packets forwarded.", &by_sender),
            bytes: counter("bytes_total", "Payload bytes forwarded.", &by_sender),
            dropped: counter(
                "dropped_packets_total",
                "Packets that were neither forwarded nor answered.",
                &["route", "from", "reason"],
            ),
            dropped_messages: counter(
                "dropped_messages_total",
                "Messages that scripts took out of their packets.",
                &["route", "from", "reason"],
            ),
            answered: counter(
                "answered_packets_total",
                "Packets that scripts answered instead of forwarding.",
                &["route", "from", "reason"],
            ),
            players: gauge("players_active", "Open sessions that are players.", &["route"]),
            active: gauge("sessions_active", "Sessions that are open.", &["route"]),
            max_sessions: gauge("sessions_max", "The cap on open sessions.", &["route"]),
            sessions: counter("sessions_total", "Sessions opened.", &["route"]),
            refused: counter("sessions_refused_total", "Clients turned away.", &by_reason),
            closed: counter("sessions_closed_total", "Sessions ended.", &by_reason),
            upstream_errors: counter("upstream_errors_total", "Failures of servers.", &by_reason),
            messages: counter(
                "messages_total",
                "Messages decoded.",
                &["route", "from", "protocol", "message"],
            ),
            link_rtt: register(&registry, HistogramVec::new(link_rtt, &by_side)),
            link_lost: counter(
                "link_lost_packets_total",
                "Packets lost between the proxy and each side.",
                &by_side,
            ),
            link_reordered: counter(
                "link_reordered_packets_total",
                "Packets that came late.",
                &by_side,
            ),
            link_duplicates: counter(
                "link_duplicate_packets_total",
                "Packets that came again.",
                &by_side,
            ),
            captured: counter("capture_packets_total", "Packets written to captures.", &["route"]),
            capture_lost: counter(
                "capture_lost_packets_total",
                "Packets that the disk did not take.",
                &by_reason,
            ),
            resumed: counter(
                "sessions_resumed_total",
                "Times that a client has come back to its session.",
                &["route"],
            ),
            bans: counter("script_bans_total", "Addresses that scripts have banned.", &["route"]),
            operator_bans: register(
                &registry,
                IntCounter::with_opts(options("operator_bans_total", "Bans through the API.")),
            ),
            reloads: counter("reloads_total", "Attempts to reload the config.", &["result"]),
            reload_failed: unlabelled_gauge(
                "last_reload_failed",
                "1 until a reload succeeds again.",
            ),
            token_errors: gauge(
                "token_file_errors",
                "Lines and files of tokens that are left out.",
                &["route"],
            ),
            certificate_expiry: gauge(
                "certificate_expiry_timestamp_seconds",
                "When the certificate in force expires, in Unix time.",
                &["route"],
            ),
            workers: unlabelled_gauge("workers", "Threads that relay."),
            script_errors: counter("script_errors_total", "Script calls that failed.", &by_script),
            script_duration: register(&registry, HistogramVec::new(script_duration, &by_script)),
            custom: register(&registry, Ok(custom::CustomCollector::default())),
        };
        gauge("build_info", "The running version, as a label.", &["version"])
            .with_label_values(&[env!("CARGO_PKG_VERSION")])
            .set(1);
        // An alert on an increase needs the series to exist beforehand.
        for result in ["success", "failure"] {
            families.reloads.with_label_values(&[result]);
        }
        register(&registry, Ok(panics::PANICS.clone()));
        registry.register(Box::new(ProcessCollector::for_self())).expect("its names are unique");
        Self { registry, families, routes: Mutex::default(), rendezvous: OnceLock::new() }
    }
}

impl Metrics {
    pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

    /// Returns the named route's metrics, creating them at first use.
    pub fn route(&self, name: &str) -> Arc<RouteMetrics> {
        let mut routes = self.routes.lock();
        let new = || Arc::new(RouteMetrics::new(name.into(), self.families.clone()));
        routes.entry(name.into()).or_insert_with(new).clone()
    }

    /// Exports a newly applied config's worker count, and each route's session limit from `caps`.
    pub fn follow<'a>(&self, workers: usize, caps: impl Iterator<Item = (&'a str, Option<u64>)>) {
        self.families.workers.set(workers as i64);
        let (caps, family) = (caps.collect::<HashMap<_, _>>(), &self.families.max_sessions);
        for route in self.routes.lock().keys() {
            match caps.get(&**route).copied().flatten() {
                Some(cap) => family.with_label_values(&[&**route]).set(cap as i64),
                None => drop(family.remove_label_values(&[&**route])),
            }
        }
    }

    pub fn banned_by_operator(&self) {
        self.families.operator_bans.inc();
    }

    pub fn reloaded(&self, succeeded: bool) {
        self.families.reload_failed.set((!succeeded).into());
        self.count_reload(succeeded);
    }

    /// Counts a reload without changing `last_reload_failed`.
    pub fn count_reload(&self, succeeded: bool) {
        self.families
            .reloads
            .with_label_values(&[if succeeded { "success" } else { "failure" }])
            .inc();
    }

    pub fn set_token_errors<'a>(&self, by_route: impl Iterator<Item = (&'a str, usize)>) {
        replace_series(&self.families.token_errors, by_route.map(|(route, it)| (route, it as i64)));
    }

    pub fn set_certificate_expiries<'a>(&self, by_route: impl Iterator<Item = (&'a str, i64)>) {
        replace_series(&self.families.certificate_expiry, by_route);
    }

    /// Returns every metric in Prometheus' text format.
    pub fn render(&self) -> String {
        for route in self.routes.lock().values() {
            route.collect_traffic();
        }
        TextEncoder::new().encode_to_string(&self.registry.gather()).expect("families are named")
    }
}

/// Replaces all series of a family that is labelled by route. The calling thread also serves
/// scrapes, so no scrape sees the family half filled.
fn replace_series<'a>(family: &IntGaugeVec, by_route: impl Iterator<Item = (&'a str, i64)>) {
    family.reset();
    by_route.for_each(|(route, value)| family.with_label_values(&[route]).set(value));
}

fn register<C: Collector + Clone + 'static>(
    registry: &Registry,
    family: prometheus::Result<C>,
) -> C {
    let family = family.expect("our names and labels are valid");
    registry.register(Box::new(family.clone())).expect("our names are unique");
    family
}
