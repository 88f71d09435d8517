//! Reads `impair` from a config, a script or a request to the admin API.

use std::sync::Arc;
use std::time::Duration;

use super::field::{ConfigReader, Field};
use super::problems::{ConfigSource, ValueError, invalid};
use super::tree::{Node, Position, Value};
use super::{Param, trace, units};
use crate::model::{Conditions, Direction, Impair, LONGEST_DELAY};

const EXAMPLE: &str = "impair: {client: {delay: 50ms, loss: 5%}}";
const LONGEST_BURST: u64 = 1000;

/// `has_datagrams` is whether any session of the route can have a side on UDP.
pub fn read(field: Field<'_>, has_datagrams: bool) -> Option<Impair> {
    let impair = settings(field, true)?;
    if impair.duplicates() && !has_datagrams {
        let help = "remove it: neither side of this route is on UDP";
        field.refuse_key("`duplicate` cannot apply to a stream", help);
    }
    Some(impair)
}

/// Reads what a script or a request gave. Neither may name a file.
pub fn impair_from(given: &Param) -> Result<Impair, String> {
    let (mut tree, mut paths) = (Node::of(given, Position::default()), Vec::new());
    name_fields(&mut tree, "impair".into(), &mut paths);
    let (source, files) = (ConfigSource::Flags(&paths), &Arc::default());
    let reader = ConfigReader { source, env: &|_| None, files, problems: Default::default() };
    reader.read(&tree, |root| settings(root, false)).map_err(|error| error.one_line())
}

/// Gives each value a position of its own, whose name in errors is its path in `paths`.
fn name_fields(node: &mut Node, path: String, paths: &mut Vec<String>) {
    node.at.index = paths.len();
    paths.push(path.clone());
    // A setting is at most two keys deep.
    if let (Value::Map(entries), 0 | 1) = (&mut node.value, path.matches('.').count()) {
        for (key, value) in entries {
            key.at = node.at;
            name_fields(value, format!("{path}.{:.64}", key.name), paths);
        }
    }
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
            sender.refuse_key("a trace has the conditions of both senders", help);
        }
        let steps = trace.parse(|name| trace::read(&field.reader.file(name, trace::MAX_SIZE)?))?;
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
            retransmit: table.parse("retransmit", units::boolean).unwrap_or_default(),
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
        field.refuse_key("`burst` does nothing without `loss`", "add `loss: 5%`");
    }
    Some(length)
}

fn delay(text: &str) -> Result<Duration, ValueError> {
    if text.parse::<f64>().is_ok_and(|number| number > 0.0) {
        let error = ValueError::new("a delay needs a unit", "write `ms` or `s` after it");
        return Err(error.write(format!("{text:.32}ms")));
    }
    match if text == "0" { Duration::ZERO } else { units::duration(text)? } {
        delay if delay <= LONGEST_DELAY => Ok(delay),
        _ => invalid("this is too long", format!("write at most `{LONGEST_DELAY:?}`")),
    }
}

fn burst(text: &str) -> Result<f64, ValueError> {
    let help = format!("write how many packets are lost in a row, from 1 to {LONGEST_BURST}");
    let length = text.parse().ok().filter(|it| (1.0..=LONGEST_BURST as f64).contains(it));
    length.ok_or_else(|| ValueError::new("this is not the length of a burst", help))
}
