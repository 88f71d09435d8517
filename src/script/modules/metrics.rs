//! `metrics`: a script's own counters and gauges.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use mlua::{Error, Lua, Result, Table, UserData, UserDataMethods, Value, Variadic};

use crate::metrics::{CustomMetric, CustomSeries, MetricDefinition};
use crate::script::arguments::{
    list, name, number, optional, options, plain, receiver, string, wrong_value,
};
use crate::script::call::CallContext;
use crate::script::error::escape;

/// For one route.
const MAX_METRICS: usize = 64;
const MAX_LABELS: usize = 4;
/// The proxy sets the first, and Prometheus sets or reserves the rest.
const TAKEN_LABELS: [&str; 5] = ["route", "job", "instance", "le", "quantile"];
const STEPS_PER_VALUE: usize = 20;

struct Counter(Metric);
struct Gauge(Metric);

struct Metric {
    call: Rc<CallContext>,
    definition: MetricDefinition,
    /// Opened at first use, so that loading a script exports nothing.
    shared: OnceCell<Arc<CustomMetric>>,
    /// The series that this worker has used, so that most updates take no lock.
    known: RefCell<HashMap<Vec<String>, CustomSeries>>,
}

type Update = (Value, Value, Variadic<Value>);

pub fn module(lua: &Lua, call: &Rc<CallContext>) -> Result<Table> {
    let declared = Rc::new(Declared::default());
    let counters = declared.clone();
    let counter = call.function(lua, move |_, call, settings: Value| {
        counters.declare(call, "counter", &settings).map(Counter)
    })?;
    let gauge = call.function(lua, move |_, call, settings: Value| {
        declared.declare(call, "gauge", &settings).map(Gauge)
    })?;
    lua.create_table_from([("counter", counter), ("gauge", gauge)])
}

/// The labels of each metric that the route's scripts have defined.
#[derive(Default)]
struct Declared(RefCell<HashMap<String, Vec<String>>>);

impl Declared {
    fn declare(&self, call: &Rc<CallContext>, kind: &str, settings: &Value) -> Result<Metric> {
        call.check_loading(&format!("metrics.{kind}"))?;
        let (definition, mut declared) = (define(call, kind, settings)?, self.0.borrow_mut());
        let MetricDefinition { name, labels, .. } = &definition;
        if declared.len() == MAX_METRICS && !declared.contains_key(name) {
            return Err(Error::runtime(format!("a route may have {MAX_METRICS} metrics")));
        }
        if declared.entry(name.clone()).or_insert_with(|| labels.clone()) != labels {
            let clash = format!("the route already has a {kind} `{name}`, with other labels");
            return Err(Error::runtime(clash));
        }
        let (shared, known) = Default::default();
        Ok(Metric { call: call.clone(), definition, shared, known })
    }
}

fn define(call: &CallContext, kind: &str, settings: &Value) -> Result<MetricDefinition> {
    let [name, help, labels] = options(kind, settings, ["name", "help", "labels"])?;
    let name = identifier("a metric's `name`", &name)?;
    if (kind == "counter") != MetricDefinition::is_counter(&name) {
        return Err(Error::runtime(match kind {
            "counter" => format!("a counter's name ends in `_total`; write `{name}_total`"),
            _ => "only a counter's name ends in `_total`".into(),
        }));
    }

    let help = optional(&help, |help| string("`help`", help))?.filter(|help| !help.is_empty());
    let help = help.map_or("Defined by a script.".into(), |help| escape(&help));
    // Lua's limit does not cover the handle's memory, so this charge bounds it.
    call.budget.charge(1_000 + help.len())?;

    let mut seen = Vec::new();
    let mut label = |label: &Value| {
        let label = identifier("a label", label)?;
        if seen.len() == MAX_LABELS {
            return Err(Error::runtime(format!("a metric may have {MAX_LABELS} labels")));
        }
        if TAKEN_LABELS.contains(&&*label) || seen.contains(&label) {
            return Err(Error::runtime(format!("the label `{label}` is taken")));
        }
        seen.push(label);
        Ok(())
    };
    optional(&labels, |labels| list("`labels`", labels, &mut label))?;
    Ok(MetricDefinition { name, help, labels: seen })
}

fn identifier(what: &str, value: &Value) -> Result<String> {
    let name = name(what, value)?;
    let allowed = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    if name.starts_with(|first: char| first.is_ascii_alphabetic()) && name.chars().all(allowed) {
        return Ok(name);
    }
    Err(wrong_value(what, "a letter and then letters, digits and `_`", format_args!("`{name}`")))
}

impl Metric {
    fn series(&self, values: &[Value]) -> Result<CustomSeries> {
        let Self { call, definition, shared, known } = self;
        let MetricDefinition { name, labels, .. } = definition;
        call.now_in_hook("a metric's method")?;
        call.budget.charge(STEPS_PER_VALUE * (1 + values.len()))?;
        if values.len() != labels.len() {
            let (wanted, found) = (labels.len(), values.len());
            let wrong = format!("`{name}` takes a number and {wanted} label values, not {found}");
            return Err(Error::runtime(wrong));
        }
        let values = values.iter().map(|value| plain("a label's value", value));
        let values = values.collect::<Result<Vec<_>>>()?;
        if let Some(series) = known.borrow().get(&values) {
            return Ok(series.clone());
        }
        let shared = shared.get_or_init(|| call.custom_metrics.open(&call.route, definition));
        Ok(match shared.series(labels.iter().cloned().zip(values.clone()).collect()) {
            Ok(own) => known.borrow_mut().entry(values).or_insert(own).clone(),
            Err(other) => other,
        })
    }
}

impl UserData for Counter {
    fn add_methods<M: UserDataMethods<Self>>(methods: &mut M) {
        methods.add_function("add", |_, (this, amount, labels): Update| {
            let this = receiver::<Self>(&this, "counter", "add")?;
            match number("an amount", &amount)? {
                amount if amount < 0.0 => Err(wrong_value("an amount", "at least 0", amount)),
                amount => this.0.series(&labels).map(|series| series.add(amount)),
            }
        });
    }
}

impl UserData for Gauge {
    fn add_methods<M: UserDataMethods<Self>>(methods: &mut M) {
        methods.add_function("add", |_, (this, amount, labels): Update| {
            let this = receiver::<Self>(&this, "gauge", "add")?;
            let amount = number("an amount", &amount)?;
            this.0.series(&labels).map(|series| series.add(amount))
        });
        methods.add_function("set", |_, (this, value, labels): Update| {
            let this = receiver::<Self>(&this, "gauge", "set")?;
            let value = number("a gauge's value", &value)?;
            this.0.series(&labels).map(|series| series.set(value))
        });
    }
}
