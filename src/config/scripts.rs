//! The entries of `scripts`: their files, and the values under `with`.

use std::path::Path;

use super::field::Field;
use super::problems::{Fault, Source};
use super::tree::Value;
use super::{Param, Script, file};

pub fn read(field: Field<'_>) -> Option<Script> {
    if !matches!(field.value(), Value::Map(_)) {
        return load(field);
    }
    field.table("{file: filter.lua}", |table| {
        let script = table.require("file", "filter.lua").and_then(load);
        let params = table.get("with").map_or(Some(Vec::new()), params);
        Some(Script { params: params?, ..script? })
    })
}

fn load(field: Field<'_>) -> Option<Script> {
    let (folder, anchor) = match field.reader.source {
        Source::File { path, .. } => (path.parent(), "the config file"),
        Source::Flags(_) => (None, "the current directory"),
    };
    field.parse(|name| {
        let path = folder.unwrap_or(Path::new("")).join(name);
        let source = file::read(&path).map_err(|fault| {
            if path.exists() {
                return fault;
            }
            let path = path.display().to_string();
            fault.quoting(format!("there is no `{path:.200}`; paths are relative to {anchor}"))
        })?;
        Ok(Script { folder: path.parent().map(Into::into), ..Script::built_in(name, &source) })
    })
}

fn params(field: Field<'_>) -> Option<Vec<(String, Param)>> {
    let entries = field.entries("with: {max: 1400}")?.into_iter();
    let params: Vec<_> = entries.map(|(name, field)| Some((name.into(), param(field)?))).collect();
    params.into_iter().collect()
}

fn param(field: Field<'_>) -> Option<Param> {
    match *field.value() {
        Value::Boolean(value) => Some(Param::Boolean(value)),
        Value::Integer(value) => Some(Param::Integer(value)),
        Value::Number(value) => Some(Param::Number(value)),
        Value::Text(_) if field.has_variable() => field.parse(|text| Ok(typed(text))),
        Value::Text(_) => field.parse(|text| Ok(Param::Text(text.into()))),
        Value::List(_) => field.list(param).map(Param::List),
        Value::Map(_) => params(field).map(Param::Map),
        Value::Null { .. } => {
            field.refuse(Fault::new("found no value", "give it one, or leave it out"));
            None
        }
    }
}

/// A variable holds only text. It counts as a number or a boolean when nothing is lost by that,
/// so `007` and a long run of digits stay as they are.
fn typed(text: &str) -> Param {
    let is_short_decimal = text.contains('.') && text.len() <= f64::DIGITS as usize;
    match (text.parse(), text.parse::<i64>(), text.parse::<f64>()) {
        (Ok(value), ..) => Param::Boolean(value),
        (_, Ok(value), _) if value.to_string() == text => Param::Integer(value),
        (.., Ok(value)) if is_short_decimal => Param::Number(value),
        _ => Param::Text(text.into()),
    }
}
