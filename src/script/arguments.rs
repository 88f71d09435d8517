//! Checks what scripts pass to the host's functions. No value is coerced: a wrong type is an error.

use std::ops::RangeInclusive;
use std::time::Duration;

use mlua::{BorrowedBytes, Error, Result, UserDataRef, Value};

use super::error::key_text;
use crate::model::{Reason, SHORT_TEXT, safe_text};

const MAX_NAME: usize = 128;
/// The longest span of time that a script may name: ten years.
const MAX_SECONDS: f64 = 3650.0 * 86_400.0;

pub fn string(what: &str, value: &Value) -> Result<BorrowedBytes> {
    value.as_string().map(|text| text.as_bytes()).ok_or_else(|| wrong_type(what, "a string", value))
}

pub fn boolean(what: &str, value: &Value) -> Result<bool> {
    value.as_boolean().ok_or_else(|| wrong_type(what, "true or false", value))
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
        Value::String(text) => Ok(safe_text(&text.as_bytes(), SHORT_TEXT)),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Number(number) => Ok(format!("{number:?}").trim_end_matches(".0").into()),
        Value::Boolean(truth) => Ok(truth.to_string()),
        other => Err(wrong_type(what, "a string, a number or a boolean", other)),
    }
}

/// The name of a limiter, metric or module.
pub fn name(what: &str, value: &Value) -> Result<String> {
    let name = string(what, value)?;
    if !(1..=MAX_NAME).contains(&name.len()) {
        return Err(wrong_value(what, &format!("1 to {MAX_NAME} bytes long"), name.len()));
    }
    Ok(String::from_utf8_lossy(&name).into())
}

/// The values of the `known` keys in the settings of an `object`, which may have no others.
pub fn options<const N: usize>(
    object: &str,
    settings: &Value,
    known: [&str; N],
) -> Result<[Value; N]> {
    let wrong = || wrong_type(&format!("a {object}'s settings"), "a table", settings);
    let mut values = [const { Value::Nil }; N];
    settings.as_table().ok_or_else(wrong)?.for_each(|key: Value, value| {
        let key = key_text(&key);
        let index = known.iter().position(|known| *known == key);
        values[index.ok_or_else(|| unknown_field(object, &key, &known))?] = value;
        Ok(())
    })?;
    Ok(values)
}

/// Reads each item in order. A table with holes or named keys is no list.
pub fn list<T>(
    what: &str,
    value: &Value,
    mut read: impl FnMut(&Value) -> Result<T>,
) -> Result<Vec<T>> {
    let table = value.as_table().ok_or_else(|| wrong_type(what, "a list", value))?;
    let items = table.sequence_values().map(|item| read(&item?)).collect::<Result<Vec<_>>>()?;
    if table.pairs::<Value, Value>().nth(items.len()).is_some() {
        return Err(wrong_value(what, "a list", "a table with other keys"));
    }
    Ok(items)
}

/// The `object` whose `method` was called.
pub fn receiver<T: 'static>(value: &Value, object: &str, method: &str) -> Result<UserDataRef<T>> {
    let this = value.as_userdata().and_then(|this| this.borrow().ok());
    this.ok_or_else(|| needs_colon(object, method))
}

pub fn needs_colon(object: &str, method: &str) -> Error {
    Error::runtime(format!("write {object}:{method}(...), with a colon"))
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
