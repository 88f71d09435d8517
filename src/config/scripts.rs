//! The entries of `scripts`: their files, and the values under `with`.

use super::decoders::RouteDecoding;
use super::field::{Field, keyword};
use super::problems::ValueError;
use super::tree::Value;
use super::{Param, Script, file, library};
use crate::model::Direction;

pub fn read(field: Field<'_>, decoding: &RouteDecoding) -> Option<Script> {
    if !matches!(field.value(), Value::Map(_)) {
        return load(field);
    }
    field.table("{file: filter.lua}", |table| {
        let script = table.require("file", "filter.lua").and_then(load);
        let params = table.get("with").map_or(Some(Vec::new()), params);
        let from = table.parse("from", sender);
        let messages = table.get("messages").and_then(|field| decoding.messages(field));
        Some(Script { params: params?, from, messages, ..script? })
    })
}

pub fn sender(text: &str) -> Result<Direction, ValueError> {
    keyword("sender", text, &Direction::BOTH.map(|direction| (direction.sender(), direction)))
}

pub fn load(field: Field<'_>) -> Option<Script> {
    let reader = field.reader;
    field.parse(|name| {
        if let Some(built_in) = library::find(name) {
            return built_in;
        }
        let source = reader.file(name, file::MAX_SIZE)?;
        let (folder, files) = (reader.path(name)?.parent().map(Into::into), reader.files.clone());
        Ok(Script { folder, files, ..Script::built_in(name, &source) })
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
        Value::Text(_) if field.has_variable() => field.parse(|text| Ok(Param::typed(text))),
        Value::Text(_) => field.parse(|text| Ok(Param::Text(text.into()))),
        Value::List(_) => field.list(param).map(Param::List),
        Value::Map(_) => params(field).map(Param::Map),
        Value::Null { .. } => {
            field.refuse("found no value", "give it one, or leave it out");
            None
        }
    }
}

impl Param {
    /// Infers the type of a variable or an argument, which is always text. A boolean, a whole
    /// number or a short decimal becomes one. `007` and a long run of digits stay text.
    pub fn typed(text: &str) -> Self {
        let is_short_decimal = text.contains('.') && text.len() <= f64::DIGITS as usize;
        match (text.parse(), text.parse::<i64>(), text.parse::<f64>()) {
            (Ok(value), ..) => Self::Boolean(value),
            (_, Ok(value), _) if value.to_string() == text => Self::Integer(value),
            (.., Ok(value)) if is_short_decimal && value.is_finite() => Self::Number(value),
            _ => Self::Text(text.into()),
        }
    }
}
