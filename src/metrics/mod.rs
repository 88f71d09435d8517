//! The Prometheus metrics. No client can create a series: every label comes from the config, from
//! [`Reason`](crate::model::Reason), or from a bounded set of the words that scripts give.

mod acme;
mod capture;
mod custom;
mod decoding;
mod labels;
mod panics;
mod rendezvous;
mod reporter;
mod rooms;
mod route;
mod scope;
mod scrapers;
mod script;
mod store;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus::process_collector::ProcessCollector;
use prometheus::{GaugeVec, IntCounter, IntGauge, IntGaugeVec, Registry, TextEncoder};

pub(crate) use acme::AcmeMetrics;
pub(crate) use capture::CaptureMetrics;
pub(crate) use custom::{
    CustomMetric, CustomMetrics, CustomSeries, MetricDefinition, SavedGauge, SentGauges,
};
pub(crate) use decoding::{LinkMetrics, MessageCounter};
pub(crate) use panics::{contain_panic, count_panics};
pub(crate) use rendezvous::RendezvousMetrics;
pub(crate) use reporter::{GaugeGuard, RouteReporter};
pub use rooms::RoomMetrics;
pub use route::RouteMetrics;
use scope::Scope;
pub(crate) use scrapers::Scrapers;
pub(crate) use script::{ScriptError, ScriptMetrics};
pub(crate) use store::StoreMetrics;

pub struct Metrics {
    scope: Scope,
    /// The collectors that are not declared through `scope`.
    collectors: Registry,
    custom: custom::CustomCollector,
    routes: Mutex<HashMap<Arc<str>, Arc<RouteMetrics>>>,
    operator_bans: IntCounter,
    /// The failures and the successes.
    reloads: [IntCounter; 2],
    reload_failed: IntGauge,
    workers: IntGauge,
}

impl Default for Metrics {
    fn default() -> Self {
        let (scope, custom) = (Scope::default(), custom::CustomCollector::default());
        let collectors = Registry::new();
        let register = |collector| collectors.register(collector).expect("our names are unique");
        register(Box::new(custom.clone()));
        register(Box::new(panics::PANICS.clone()));
        register(Box::new(ProcessCollector::for_self()));
        let build = scope.with("version", env!("CARGO_PKG_VERSION"));
        build.gauge("build_info", "The running version, as a label.").set(1);
        Self {
            operator_bans: scope.counter("operator_bans_total", "Bans through the API."),
            reloads: ["failure", "success"].map(|result| {
                scope
                    .with("result", result)
                    .counter("reloads_total", "Attempts to reload the config.")
            }),
            reload_failed: scope.gauge("last_reload_failed", "1 until a reload succeeds again."),
            workers: scope.gauge("workers", "Threads that relay."),
            scope,
            collectors,
            custom,
            routes: Mutex::default(),
        }
    }
}

impl Metrics {
    pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

    /// Returns the named route's metrics, creating them at first use.
    pub fn route(&self, name: &str) -> Arc<RouteMetrics> {
        let mut routes = self.routes.lock();
        let new = || Arc::new(RouteMetrics::new(name, &self.scope, self.custom.new_route()));
        routes.entry(name.into()).or_insert_with(new).clone()
    }

    pub fn find_route(&self, name: &str) -> Option<Arc<RouteMetrics>> {
        self.routes.lock().get(name).cloned()
    }

    /// Exports a newly applied config's worker count, and each route's session limit from `caps`.
    /// The limits on the routes' log lines start afresh.
    pub fn reconfigure<'a>(
        &self,
        workers: usize,
        caps: impl Iterator<Item = (&'a str, Option<u64>)>,
    ) {
        self.routes.lock().values().for_each(|route| route.reset_log_throttles());
        self.workers.set(workers as i64);
        let caps = caps.filter_map(|(route, cap)| Some((route, cap? as i64)));
        self.replace_series("sessions_max", "The cap on open sessions.", caps);
    }

    pub fn count_http_request(&self, origin: &str, result: &str) {
        let scope = self.scope.with("origin", origin).with("result", result);
        scope.counter("http_requests_total", "HTTP requests that scripts have made.").inc();
    }

    pub fn access_log_lost(&self) -> IntCounter {
        self.scope.counter("access_log_lost_total", "Closed sessions that the access log lacks.")
    }

    pub fn banned_by_operator(&self) {
        self.operator_bans.inc();
    }

    pub fn reloaded(&self, succeeded: bool) {
        self.reload_failed.set((!succeeded).into());
        self.count_reload(succeeded);
    }

    /// Counts a reload without changing `last_reload_failed`.
    pub fn count_reload(&self, succeeded: bool) {
        self.reloads[usize::from(succeeded)].inc();
    }

    pub fn set_token_errors<'a>(&self, by_route: impl Iterator<Item = (&'a str, usize)>) {
        let help = "Lines and files of tokens that are left out.";
        self.replace_series(
            "token_file_errors",
            help,
            by_route.map(|(route, n)| (route, n as i64)),
        );
    }

    /// Exports how many entries and how many errors a list has. `None` removes it.
    pub fn set_list(&self, name: &str, counts: Option<(usize, usize)>) {
        let set = |metric, help, count: Option<usize>| {
            let family = self.scope.family(metric, help, &["list"], IntGaugeVec::new);
            match count {
                Some(count) => family.with_label_values(&[name]).set(count as i64),
                None => drop(family.remove_label_values(&[name])),
            }
        };
        let (entries, errors) = counts.unzip();
        set("list_entries", "Names, addresses and ranges in a list's file.", entries);
        set("list_errors", "A list's skipped lines, plus 1 while it is unreadable.", errors);
    }

    pub fn set_certificate_expiries<'a>(&self, by_route: impl Iterator<Item = (&'a str, i64)>) {
        let help = "When the certificate in force expires, in Unix time.";
        self.replace_series("certificate_expiry_timestamp_seconds", help, by_route);
    }

    pub fn set_server_list_failed(&self, route: &str, has_failed: bool) {
        let help = "1 while a route's server file is unusable, or its SRV name has no record.";
        self.scope.with("route", route).gauge("server_list_failed", help).set(has_failed.into());
    }

    /// Returns a family without any of its series, for the caller to fill anew. The calling thread
    /// must be the one that serves scrapes, so that no scrape sees the family half filled.
    pub fn cleared_gauges(&self, name: &'static str, help: &str, labels: &[&str]) -> GaugeVec {
        let family = self.scope.family(name, help, labels, GaugeVec::new);
        family.reset();
        family
    }

    /// Returns every metric in Prometheus' text format.
    pub fn render(&self) -> String {
        for route in self.routes.lock().values() {
            route.collect_traffic();
        }
        let mut families = self.collectors.gather();
        families.extend(self.scope.registries().iter().flat_map(Registry::gather));
        families.sort_by(|one, other| one.name().cmp(other.name()));
        TextEncoder::new().encode_to_string(&families).expect("families are named")
    }

    /// Replaces all series of a gauge that is labelled by route.
    fn replace_series<'a>(
        &self,
        name: &'static str,
        help: &str,
        by_route: impl Iterator<Item = (&'a str, i64)>,
    ) {
        let family = self.cleared_gauges(name, help, &["route"]);
        by_route.for_each(|(route, value)| family.with_label_values(&[route]).set(value as f64));
    }
}
