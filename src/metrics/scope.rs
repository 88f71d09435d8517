//! Creates and registers series, so that each metric is declared once, where it is used.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts,
    Registry,
};

/// Each family by name, with a registry of its own. A scrape holds a registry's lock throughout, so
/// with a shared one, a worker that adds a family would wait for the scrape.
type Families = HashMap<&'static str, (Box<dyn Any + Send>, Registry)>;

/// A set of metrics, and the labels that every series created through this scope gets.
///
/// Asking again for the same name and labels returns the same series. That takes a shared lock, so
/// code that runs for each packet keeps the handle.
#[derive(Clone, Default)]
pub(super) struct Scope {
    families: Arc<Mutex<Families>>,
    labels: Vec<&'static str>,
    values: Vec<String>,
}

impl Scope {
    /// Returns a scope with one more label.
    pub fn with(&self, label: &'static str, value: &str) -> Self {
        let mut scope = self.clone();
        scope.labels.push(label);
        scope.values.push(value.into());
        scope
    }

    pub fn counter(&self, name: &'static str, help: &str) -> IntCounter {
        self.family(name, help, &self.labels, IntCounterVec::new).with_label_values(&self.values)
    }

    pub fn gauge(&self, name: &'static str, help: &str) -> IntGauge {
        self.family(name, help, &self.labels, IntGaugeVec::new).with_label_values(&self.values)
    }

    pub fn histogram(&self, name: &'static str, help: &str, buckets: &[f64]) -> Histogram {
        let family = self.family(name, help, &self.labels, |options, labels| {
            HistogramVec::new(HistogramOpts::from(options).buckets(buckets.into()), labels)
        });
        family.with_label_values(&self.values)
    }

    /// Returns a whole family, which `new` creates at first use. The scope's labels are not added.
    pub fn family<F: Collector + Clone + 'static>(
        &self,
        name: &'static str,
        help: &str,
        labels: &[&str],
        new: impl FnOnce(Opts, &[&str]) -> prometheus::Result<F>,
    ) -> F {
        let mut families = self.families.lock();
        let (family, _) = families.entry(name).or_insert_with(|| {
            let options = Opts::new(name, help).namespace("tollbridge");
            let family = new(options, labels).expect("our names and labels are valid");
            let registry = Registry::new();
            registry.register(Box::new(family.clone())).expect("the registry is empty");
            (Box::new(family), registry)
        });
        family.downcast_ref::<F>().expect("each name has one type").clone()
    }

    /// Moves all of the families of `other` into this set.
    pub fn adopt(&self, other: &Self) {
        self.families.lock().extend(other.families.lock().drain());
    }

    pub fn registries(&self) -> Vec<Registry> {
        self.families.lock().values().map(|(_, registry)| registry.clone()).collect()
    }
}
