//! Converts between Lua values and JSON.

use mlua::{Error, IntoLua, Lua, Result, Table, Value};
use serde_json::{Map, Number, Value as Json};

use super::arguments::{list, wrong_type, wrong_value};
use super::budget::StepBudget;

const MAX_DEPTH: usize = 32;
const STEPS_PER_VALUE: usize = 8;
/// Where the registry has the metatable that marks an empty table as an array.
const ARRAY: &str = "json array";

/// `null` becomes nil. The parser has already bounded how deep this goes.
pub fn to_lua(lua: &Lua, json: &Json) -> Result<Value> {
    let table = match json {
        Json::Null => return Ok(Value::Nil),
        Json::Bool(truth) => return truth.into_lua(lua),
        Json::Number(number) if number.is_i64() => return number.as_i64().into_lua(lua),
        Json::Number(number) => return number.as_f64().into_lua(lua),
        Json::String(text) => return text.as_str().into_lua(lua),
        Json::Array(items) if items.is_empty() => empty_array(lua)?,
        Json::Array(_) | Json::Object(_) => lua.create_table()?,
    };
    for (index, item) in json.as_array().into_iter().flatten().enumerate() {
        table.raw_set(index + 1, to_lua(lua, item)?)?;
    }
    for (name, item) in json.as_object().into_iter().flatten() {
        table.raw_set(name.as_str(), to_lua(lua, item)?)?;
    }
    Ok(Value::Table(table))
}

/// Makes a table that is written as `[]` while it is empty, where another would be `{}`.
pub fn empty_array(lua: &Lua) -> Result<Table> {
    if lua.named_registry_value::<Value>(ARRAY)?.is_nil() {
        lua.set_named_registry_value(ARRAY, lua.create_table_from([("__metatable", ARRAY)])?)?;
    }
    let table = lua.create_table()?;
    table.set_metatable(lua.named_registry_value(ARRAY)?)?;
    Ok(table)
}

/// Reads Lua values as JSON, within a budget. It runs none of the script's code.
pub struct JsonReader<'a> {
    /// What the value is, for error messages.
    pub what: &'a str,
    pub budget: &'a StepBudget,
    /// Whether bytes that are not UTF-8 are an error. Otherwise they are replaced.
    pub is_strict: bool,
}

impl JsonReader<'_> {
    pub fn read(&self, value: &Value) -> Result<Json> {
        self.read_at(value, 0)
    }

    fn read_at(&self, value: &Value, depth: usize) -> Result<Json> {
        self.budget.charge(STEPS_PER_VALUE)?;
        let what = || format!("each part of {}", self.what);
        Ok(match value {
            Value::Nil => Json::Null,
            Value::Boolean(truth) => (*truth).into(),
            Value::Integer(number) => (*number).into(),
            Value::Number(number) => Number::from_f64(*number)
                .ok_or_else(|| wrong_value(&what(), "finite", number))?
                .into(),
            Value::String(_) => self.text(value)?.into(),
            Value::Table(_) if depth == MAX_DEPTH => {
                return Err(Error::runtime("the table is too deep; does it hold itself?"));
            }
            Value::Table(table) if table.raw_len() > 0 || is_empty_array(table) => {
                list("a table with items", value, |item| self.read_at(item, depth + 1))?.into()
            }
            Value::Table(table) => {
                let entry = |pair: Result<(Value, Value)>| {
                    let (key, item) = pair?;
                    Ok((self.text(&key)?, self.read_at(&item, depth + 1)?))
                };
                table.pairs().map(entry).collect::<Result<Map<_, _>>>()?.into()
            }
            _ => {
                return Err(wrong_type(&what(), "a string, a number, a boolean or a table", value));
            }
        })
    }

    fn text(&self, value: &Value) -> Result<String> {
        let bytes = value.as_string().ok_or_else(|| wrong_type("a key", "a string", value))?;
        let bytes = bytes.as_bytes();
        self.budget.charge_slow_bytes(bytes.len())?;
        if self.is_strict && str::from_utf8(&bytes).is_err() {
            return Err(wrong_value(
                &format!("each part of {}", self.what),
                "UTF-8 text",
                "other bytes",
            ));
        }
        Ok(String::from_utf8_lossy(&bytes).into())
    }
}

fn is_empty_array(table: &Table) -> bool {
    let name = table.metatable().and_then(|meta| meta.raw_get::<String>("__metatable").ok());
    table.is_empty() && name.is_some_and(|name| name == ARRAY)
}
