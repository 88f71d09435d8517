//! Reads `impair` from a config, a script or a request to the admin API.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use super::field::{ConfigReader, Field};
use super::problems::{ConfigError, ConfigSource, ValueError};
use super::tree::{MapKey, Node, Position, Value};
use super::{Param, file, trace, units, variables};
use crate::model::{Conditions, Direction, Impair, LONGEST_DELAY};

const EXAMPLE: &str = "impair: {client: {delay: 50ms, loss: 5%}}";
const LONGEST_BURST: u64 = 1000;

/// `has_datagrams` is whether any session of the route can have a side on UDP.
pub fn read(field: Field<'_>, has_datagrams: bool) -> Option<Impair> {
    let impair = settings(field, true)?;
    if impair.duplicates() && !has_datagrams {
        let help = "remove it: neither side of this route is on UDP";
        field.refuse_key(ValueError::new("`duplicate` cannot apply to a stream", help));
    }
    Some(impair)
}

/// Reads what a script or a request gave. Neither may name a file.
pub fn impair_from(settings_given: &Param) -> Result<Impair, String> {
    let (names, files) = (["impair".to_owned()], Arc::default());
    let (source, problems) = (ConfigSource::Flags(&names), RefCell::default());
    let (reader, tree) =
        (ConfigReader { source, env: &|_| None, files: &files, problems }, tree(settings_given));
    match (settings(reader.root(&tree), false), reader.problems.take()) {
        (Some(impair), problems) if problems.is_empty() => Ok(impair),
        (_, problems) => Err(ConfigError::new(source, problems).one_line()),
    }
}

fn tree(param: &Param) -> Node {
    let at = Position::default();
    let entry = |(name, value): &(String, _)| (MapKey { at, name: name.into() }, tree(value));
    let value = match param {
        Param::Boolean(value) => Value::Boolean(*value),
        Param::Integer(value) => Value::Integer(*value),
        Param::Number(value) => Value::Number(*value),
        Param::Text(text) => Value::Text(variables::escape(text)),
        Param::List(items) => Value::List(items.iter().map(tree).collect()),
        Param::Map(entries) => Value::Map(entries.iter().map(entry).collect()),
    };
    Node { at, value }
}

fn settings(field: Field<'_>, may_name_a_file: bool) -> Option<Impair> {
    field.table(EXAMPLE, |table| {
        let senders = Direction::BOTH.map(|from| table.get(from.sender()));
        let seed = table.parse("seed", units::count);
        let Some(trace) = may_name_a_file.then(|| table.get("trace")).flatten() else {
            let conditions = senders.map(|it| it.and_then(conditions).unwrap_or_default());
            return Some(Impair::steady(conditions, seed));
        };
        for sender in senders.into_iter().flatten() {
            let help = "remove it, or remove `trace`";
            sender.refuse_key(ValueError::new("a trace has the conditions of both senders", help));
        }
        let steps = trace.parse(|name| {
            let (reader, path) = (field.reader, field.reader.path(name)?);
            let bytes = file::read(reader.files, &path, trace::MAX_SIZE);
            trace::read(&bytes.map_err(|error| reader.explain_missing(error, &path))?)
        })?;
        Some(Impair { steps, seed })
    })
}

fn conditions(field: Field<'_>) -> Option<Conditions> {
    field.table("{delay: 50ms, loss: 5%}", |table| {
        let [delay, jitter] = ["delay", "jitter"].map(|key| table.parse(key, delay));
        let (loss, burst) = (table.get("loss"), table.get("burst"));
        Some(Conditions {
            delay: delay.unwrap_or_default(),
            jitter: jitter.unwrap_or_default(),
            loss: loss.and_then(|it| it.parse(units::share)).unwrap_or_default(),
            burst: burst.and_then(|it| read_burst(it, loss.is_some())).unwrap_or_default(),
            duplicate: table.parse("duplicate", units::share).unwrap_or_default(),
            reorder: table.parse("reorder", units::share).unwrap_or_default(),
            rate: table.parse("rate", units::rate),
            stalled: false,
        })
    })
}

fn read_burst(field: Field<'_>, has_loss: bool) -> Option<f64> {
    let length = field.parse(burst)?;
    if !has_loss {
        field.refuse_key(ValueError::new("`burst` does nothing without `loss`", "add `loss: 5%`"));
    }
    Some(length)
}

fn delay(text: &str) -> Result<Duration, ValueError> {
    if text.parse::<f64>().is_ok_and(|number| number > 0.0) {
        let error = ValueError::new("a delay needs a unit", "write `ms` or `s` after it");
        return Err(error.write(format!("{text:.32}ms")));
    }
    let help = format!("write at most `{}s`", LONGEST_DELAY.as_secs());
    let delay = if text == "0" { Duration::ZERO } else { units::duration(text)? };
    (delay <= LONGEST_DELAY)
        .then_some(delay)
        .ok_or_else(|| ValueError::new("this is too long", help))
}

fn burst(text: &str) -> Result<f64, ValueError> {
    let help = format!("write how many packets are lost in a row, from 1 to {LONGEST_BURST}");
    let length = text.parse().ok().filter(|it| (1.0..=LONGEST_BURST as f64).contains(it));
    length.ok_or_else(|| ValueError::new("this is not the length of a burst", help))
}
