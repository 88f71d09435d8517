//! Checks what scripts pass to the host's functions. Nothing is coerced, so a slip is an error.

use std::ops::RangeInclusive;
use std::time::Duration;

use mlua::{BorrowedBytes, Error, Result, Value};

use crate::model::Reason;

/// The longest span of time that a script may name: ten years.
const MAX_SECONDS: f64 = 3650.0 * 86_400.0;

pub fn string(what: &str, value: &Value) -> Result<BorrowedBytes> {
    value.as_string().map(|text| text.as_bytes()).ok_or_else(|| wrong_type(what, "a string", value))
}

/// Any number but NaN and the infinities.
pub fn number(what: &str, value: &Value) -> Result<f64> {
    match *value {
        Value::Integer(number) => Ok(number as f64),
        Value::Number(number) if number.is_finite() => Ok(number),
        Value::Number(number) => Err(wrong_value(what, "finite", number)),
        _ => Err(wrong_type(what, "a number", value)),
    }
}

/// As in Lua's own library, a float will do if it is whole.
pub fn integer(what: &str, value: &Value, range: RangeInclusive<i64>) -> Result<i64> {
    let whole = match *value {
        Value::Integer(whole) => whole,
        Value::Number(float) if float == float as i64 as f64 => float as i64,
        Value::Number(float) => return Err(wrong_value(what, "a whole number", float)),
        _ => return Err(wrong_type(what, "a whole number", value)),
    };
    match range.into_inner() {
        (least, _) if whole < least => Err(wrong_value(what, &format!("at least {least}"), whole)),
        (_, most) if whole > most => Err(wrong_value(what, &format!("at most {most}"), whole)),
        _ => Ok(whole),
    }
}

pub fn seconds(what: &str, value: &Value) -> Result<Duration> {
    match number(what, value)? {
        seconds if seconds > 0.0 && seconds <= MAX_SECONDS => Ok(Duration::from_secs_f64(seconds)),
        other => Err(wrong_value(what, "above 0 seconds and at most ten years", other)),
    }
}

pub fn reason(value: &Value) -> Result<Reason> {
    let word = optional(value, |word| string("a reason", word))?;
    Ok(Reason::from_script(word.as_deref().unwrap_or_default()))
}

/// A string, number or boolean as text that is as short and harmless as a reason.
pub fn plain(what: &str, value: &Value) -> Result<String> {
    match value {
        Value::String(text) if text.as_bytes().is_empty() => Ok(String::new()),
        Value::String(text) => Ok(Reason::from_script(&text.as_bytes()).label().into()),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Number(number) => Ok(format!("{number:?}").trim_end_matches(".0").into()),
        Value::Boolean(truth) => Ok(truth.to_string()),
        other => Err(wrong_type(what, "a string, a number or a boolean", other)),
    }
}

pub fn optional<T>(value: &Value, read: impl FnOnce(&Value) -> Result<T>) -> Result<Option<T>> {
    (!value.is_nil()).then(|| read(value)).transpose()
}

pub fn wrong_type(what: &str, wanted: &str, found: &Value) -> Error {
    wrong_value(what, wanted, type_name(found))
}

pub fn wrong_value(what: &str, wanted: &str, found: impl std::fmt::Display) -> Error {
    Error::runtime(format!("{what} must be {wanted}, not {found}"))
}

/// As Lua's `type` says it.
pub fn type_name(value: &Value) -> &'static str {
    if value.is_integer() { "number" } else { value.type_name() }
}

/// "did you mean ...?" if one of `known` is close to `name`, and otherwise all of them.
pub fn suggest(name: &str, known: &[&str]) -> String {
    let distance = |known: &str| strsim::damerau_levenshtein(name, known);
    match known.iter().min_by_key(|known| distance(known)) {
        Some(nearest) if distance(nearest) <= 3.min(name.len() / 2) => {
            format!("did you mean `{nearest}`?")
        }
        _ => format!("there are `{}`", known.join("`, `")),
    }
}

/// A mistyped field would otherwise read as nil, and a filter would quietly pass everything.
pub fn unknown_field(object: &str, key: &str, known: &[&str]) -> Error {
    Error::runtime(format!("a {object} has no `{key}`; {}", suggest(key, known)))
}
