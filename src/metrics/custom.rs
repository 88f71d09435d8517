//! The counters and gauges that scripts define.
//!
//! A name that ends in `_total` is a counter's and any other a gauge's, so no two routes or versions
//! of a script can disagree about a name's type.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{Counter, Gauge, Opts};
use serde::{Deserialize, Serialize};

/// The limit for one metric on one route. Further series are merged, with every label `other`.
const MAX_SERIES: usize = 256;
/// Once a route has more metrics than this, those that no script uses any longer are removed.
const METRICS_KEPT: usize = 256;

/// One route's script-defined metrics. Each is added at first use and survives reloads.
#[derive(Default)]
pub struct CustomMetrics(Mutex<HashMap<MetricKey, Arc<CustomMetric>>>);

/// A metric's name, and its labels' names in alphabetical order.
type MetricKey = (String, Vec<String>);

/// The names must be valid in Prometheus, and the labels distinct and other than `route`.
#[derive(Clone)]
pub struct MetricDefinition {
    pub name: String,
    pub help: String,
    pub labels: Vec<String>,
}

pub struct CustomMetric {
    options: Opts,
    /// Keyed by label names and values, in alphabetical order.
    series: Mutex<HashMap<Vec<(String, String)>, CustomSeries>>,
}

#[derive(Clone)]
pub enum CustomSeries {
    Counter(Counter),
    Gauge(Gauge),
}

/// Exports the script-defined metrics of every route.
#[derive(Clone, Default)]
pub(super) struct CustomCollector(Arc<Mutex<Vec<Arc<CustomMetrics>>>>);

/// One series of a gauge. A counter may start again from zero, but a gauge that a script adds to as
/// sessions open and close would be wrong from then on.
#[derive(Serialize, Deserialize)]
pub struct SavedGauge {
    name: String,
    help: String,
    labels: Vec<(String, String)>,
    value: f64,
}

/// The values of gauges, by their names and labels.
pub type SentGauges = HashMap<(String, Vec<(String, String)>), f64>;

impl MetricDefinition {
    pub fn is_counter(name: &str) -> bool {
        name.ends_with("_total")
    }
}

impl CustomMetrics {
    /// Gives by how much each gauge differs from what has been `sent`, and notes that there.
    pub fn save_gauges(&self, sent: &mut SentGauges) -> Vec<SavedGauge> {
        let mut saved = Vec::new();
        for CustomMetric { options, series } in self.0.lock().values().map(|it| &**it) {
            for (labels, series) in &*series.lock() {
                let CustomSeries::Gauge(gauge) = series else { continue };
                let (name, help, now) = (options.name.clone(), options.help.clone(), gauge.get());
                let before = sent.insert((name.clone(), labels.clone()), now);
                let value = now - before.unwrap_or(0.0);
                // JSON has no other numbers.
                saved.extend((value.is_finite() && before != Some(now)).then(|| SavedGauge {
                    name,
                    help,
                    labels: labels.clone(),
                    value,
                }));
            }
        }
        saved
    }

    pub fn restore_gauges(&self, route: &str, saved: Vec<SavedGauge>) {
        for SavedGauge { name, help, labels, value } in saved {
            let names = labels.iter().map(|(name, _)| name.clone()).collect();
            let (Ok(series) | Err(series)) =
                self.open(route, &MetricDefinition { name, help, labels: names }).series(labels);
            series.add(value);
        }
    }

    pub fn open(&self, route: &str, definition: &MetricDefinition) -> Arc<CustomMetric> {
        let MetricDefinition { name, help, mut labels } = definition.clone();
        labels.sort();
        let options =
            Opts::new(&name, help).namespace("tollbridge_lua").const_label("route", route);
        let mut metrics = self.0.lock();
        let new = || Arc::new(CustomMetric { options, series: Mutex::default() });
        let metric = metrics.entry((name, labels)).or_insert_with(new).clone();
        if metrics.len() > METRICS_KEPT {
            metrics.retain(|_, metric| Arc::strong_count(metric) > 1);
        }
        metric
    }
}

impl CustomMetric {
    /// Returns the series with those labels. Past `MAX_SERIES`, returns the overflow series as
    /// `Err`.
    pub fn series(&self, mut labels: Vec<(String, String)>) -> Result<CustomSeries, CustomSeries> {
        labels.sort();
        let mut all = self.series.lock();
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
        let series = if MetricDefinition::is_counter(&options.name) {
            Counter::with_opts(options).map(CustomSeries::Counter)
        } else {
            Gauge::with_opts(options).map(CustomSeries::Gauge)
        };
        series.expect("a definition's names are valid")
    }
}

impl CustomSeries {
    /// `amount` must not be negative for a counter.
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

impl CustomCollector {
    pub fn new_route(&self) -> Arc<CustomMetrics> {
        let metrics = Arc::<CustomMetrics>::default();
        self.0.lock().push(metrics.clone());
        metrics
    }
}

impl Collector for CustomCollector {
    /// Scripts define their metrics at run time, so there is nothing to describe in advance.
    fn desc(&self) -> Vec<&Desc> {
        Vec::new()
    }

    /// The registry merges families of the same name. Locks are held only while handles are cloned.
    fn collect(&self) -> Vec<MetricFamily> {
        let mut all = Vec::new();
        for route in self.0.lock().iter() {
            for metric in route.0.lock().values() {
                all.extend(metric.series.lock().values().cloned());
            }
        }
        let collect = |series| match series {
            CustomSeries::Counter(counter) => counter.collect(),
            CustomSeries::Gauge(gauge) => gauge.collect(),
        };
        all.into_iter().flat_map(collect).collect()
    }
}
