//! Compares Lua values deeply, and formats them in Lua syntax.

use std::collections::HashSet;
use std::ffi::c_void;

use mlua::{Error, Result, Table, Value};

use crate::script::arguments::type_name;

const MAX_DEPTH: usize = 100;
const SHOWN_DEPTH: usize = 4;
/// A table's further entries are left out once it has taken this many bytes to write.
const SHOWN_TABLE: usize = 400;
const SHOWN_STRING: usize = 200;

type Pairs = HashSet<[*const c_void; 2]>;

pub fn equal(found: &Value, expected: &Value) -> Result<()> {
    let Some(place) = difference(found, expected, 0, &mut Pairs::new())? else { return Ok(()) };
    let place = if place.is_empty() { place } else { format!(" at {}", place.trim_start()) };
    let (expected, found) = (show(expected, 0), show(found, 0));
    Err(Error::runtime(format!("not equal{place}\nexpected: {expected}\nfound:    {found}")))
}

/// Returns the path to the first difference, such as `.tags[2] byte 7`.
fn difference(a: &Value, b: &Value, depth: usize, seen: &mut Pairs) -> Result<Option<String>> {
    match (a, b) {
        _ if a == b => Ok(None),
        (Value::String(a), Value::String(b)) => {
            let same = a.as_bytes().iter().zip(&b.as_bytes()).take_while(|(a, b)| a == b).count();
            Ok(Some(format!(" byte {}", same + 1)))
        }
        (Value::Table(_), Value::Table(_)) if depth == MAX_DEPTH => {
            Err(Error::runtime(format!("the tables are more than {MAX_DEPTH} deep")))
        }
        // Tables may contain themselves, so each pair is compared only once.
        (Value::Table(_), Value::Table(_)) if !seen.insert([a, b].map(Value::to_pointer)) => {
            Ok(None)
        }
        (Value::Table(a), Value::Table(b)) => {
            for (key, _) in entries(a).into_iter().chain(entries(b)) {
                let (a, b) = (a.raw_get(&key)?, b.raw_get(&key)?);
                if let Some(rest) = difference(&a, &b, depth + 1, seen)? {
                    let step = word(&key).map(|word| format!(".{word}"));
                    let step = step.unwrap_or_else(|| format!("[{}]", show(&key, SHOWN_DEPTH)));
                    return Ok(Some(step + &rest));
                }
            }
            Ok(None)
        }
        _ => Ok(Some(String::new())),
    }
}

fn show(value: &Value, depth: usize) -> String {
    match value {
        Value::Nil => "nil".into(),
        Value::Boolean(truth) => truth.to_string(),
        Value::Integer(number) => number.to_string(),
        Value::Number(number) => format!("{number:?}"),
        Value::String(text) => quote(&text.as_bytes()),
        Value::Table(_) if depth == SHOWN_DEPTH => "{...}".into(),
        Value::Table(table) => format!("{{{}}}", show_entries(table, depth + 1).join(", ")),
        other => format!("<{}>", type_name(other)),
    }
}

fn show_entries(table: &Table, depth: usize) -> Vec<String> {
    let mut shown = Vec::<String>::new();
    for (position, (key, value)) in (1..).zip(entries(table)) {
        if shown.iter().map(String::len).sum::<usize>() > SHOWN_TABLE {
            shown.push("...".into());
            break;
        }
        let value = show(&value, depth);
        shown.push(match word(&key) {
            _ if key == Value::Integer(position) => value,
            Some(word) => format!("{word} = {value}"),
            None => format!("[{}] = {value}", show(&key, SHOWN_DEPTH)),
        });
    }
    shown
}

pub fn quote(bytes: &[u8]) -> String {
    let shown = bytes[..bytes.len().min(SHOWN_STRING)].escape_ascii().to_string();
    let rest = (bytes.len() > SHOWN_STRING).then(|| format!("... ({} bytes)", bytes.len()));
    format!("\"{}\"{}", shown.replace("\\'", "'"), rest.unwrap_or_default())
}

/// Sorts the entries, integer keys first, so that the order is the same on every run.
fn entries(table: &Table) -> Vec<(Value, Value)> {
    let mut entries: Vec<(Value, Value)> = table.pairs().flatten().collect();
    entries.sort_by_cached_key(|(key, _)| key.as_integer().ok_or_else(|| show(key, SHOWN_DEPTH)));
    entries
}

/// Returns the key if it can be written without brackets.
fn word(key: &Value) -> Option<String> {
    let word = key.as_string()?.to_string_lossy();
    let is_plain = word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let starts_well = word.starts_with(|first: char| !first.is_ascii_digit());
    (is_plain && starts_well && word.len() <= SHOWN_STRING).then_some(word)
}
