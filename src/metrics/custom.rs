//! The counters and gauges that scripts define.
//!
//! A name that ends in `_total` is a counter's and any other a gauge's, so no two routes or versions
//! of a script can disagree about a name's type.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{Counter, Gauge, Opts};

/// For one metric on one route. Further sets of label values count as one, with all `other`.
const MAX_SERIES: usize = 256;
/// Beyond this many on a route, those that no script uses any longer are forgotten.
const METRICS_KEPT: usize = 256;

/// Those of one route. A metric is here from its first use, and stays through reloads.
#[derive(Default)]
pub struct CustomMetrics(Mutex<HashMap<Identity, Arc<CustomMetric>>>);

/// A metric's name, and its labels' names in alphabetical order.
type Identity = (String, Vec<String>);

/// Its names are valid in Prometheus, and its labels are distinct and not `route`.
#[derive(Clone)]
pub struct Definition {
    pub name: String,
    pub help: String,
    pub labels: Vec<String>,
}

pub struct CustomMetric {
    options: Opts,
    /// By their labels' names and values, in alphabetical order.
    series: Mutex<HashMap<Vec<(String, String)>, CustomSeries>>,
}

#[derive(Clone)]
pub enum CustomSeries {
    Counter(Counter),
    Gauge(Gauge),
}

/// Exports those of every route.
#[derive(Clone, Default)]
pub(super) struct Exporter(Arc<Mutex<Vec<Arc<CustomMetrics>>>>);

impl Definition {
    pub fn is_counter(name: &str) -> bool {
        name.ends_with("_total")
    }
}

impl CustomMetrics {
    pub fn open(&self, route: &str, definition: &Definition) -> Arc<CustomMetric> {
        let Definition { name, help, mut labels } = definition.clone();
        labels.sort();
        let options =
            Opts::new(&name, help).namespace("tollbridge_lua").const_label("route", route);
        let mut metrics = lock(&self.0);
        let new = || Arc::new(CustomMetric { options, series: Mutex::default() });
        let metric = metrics.entry((name, labels)).or_insert_with(new).clone();
        if metrics.len() > METRICS_KEPT {
            metrics.retain(|_, metric| Arc::strong_count(metric) > 1);
        }
        metric
    }
}

impl CustomMetric {
    /// The series with those labels, or as an error the one for all that do not fit.
    pub fn series(&self, mut labels: Vec<(String, String)>) -> Result<CustomSeries, CustomSeries> {
        labels.sort();
        let mut all = lock(&self.series);
        let fits = all.len() < MAX_SERIES || all.contains_key(&labels);
        if !fits {
            labels.iter_mut().for_each(|(_, value)| "other".clone_into(value));
        }
        let series = all.entry(labels).or_insert_with_key(|labels| self.new_series(labels)).clone();
        if fits { Ok(series) } else { Err(series) }
    }

    fn new_series(&self, labels: &[(String, String)]) -> CustomSeries {
        let mut options = self.options.clone();
        options.const_labels.extend(labels.iter().cloned());
        let series = if Definition::is_counter(&options.name) {
            Counter::with_opts(options).map(CustomSeries::Counter)
        } else {
            Gauge::with_opts(options).map(CustomSeries::Gauge)
        };
        series.expect("a definition's names are valid")
    }
}

impl CustomSeries {
    /// A counter's amount is never negative.
    pub fn add(&self, amount: f64) {
        match self {
            Self::Counter(counter) => counter.inc_by(amount),
            Self::Gauge(gauge) => gauge.add(amount),
        }
    }

    pub fn set(&self, value: f64) {
        match self {
            Self::Counter(_) => unreachable!("scripts can only set a gauge"),
            Self::Gauge(gauge) => gauge.set(value),
        }
    }
}

impl Exporter {
    pub fn new_route(&self) -> Arc<CustomMetrics> {
        let metrics = Arc::<CustomMetrics>::default();
        lock(&self.0).push(metrics.clone());
        metrics
    }
}

impl Collector for Exporter {
    /// None is known in advance.
    fn desc(&self) -> Vec<&Desc> {
        Vec::new()
    }

    /// The registry merges the families that have one name. Workers wait only for the copying.
    fn collect(&self) -> Vec<MetricFamily> {
        let mut all = Vec::new();
        for route in lock(&self.0).iter() {
            for metric in lock(&route.0).values() {
                all.extend(lock(&metric.series).values().cloned());
            }
        }
        let collect = |series| match series {
            CustomSeries::Counter(counter) => counter.collect(),
            CustomSeries::Gauge(gauge) => gauge.collect(),
        };
        all.into_iter().flat_map(collect).collect()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock()
}
