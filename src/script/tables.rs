//! Decoded packets as Lua tables, and tables as decoded values.

use bytes::Bytes;
use mlua::{Error, IntoLua, Lua, Result, Table, Value};

use super::arguments::{list, optional, options, wrong_type, wrong_value};
use super::budget::{BYTES_PER_STEP, StepBudget};
use crate::model::{self, DecodeError, Decoded, Fields, Message, Name};

/// What one value costs to make, either way.
const STEPS_PER_VALUE: usize = 4;
/// These limits are for everything that one [`TableReader`] reads.
const MAX_DEPTH: usize = 16;
const MAX_VALUES: usize = 16_384;
const MAX_BYTES: usize = 1 << 20;

/// Makes `packet.decoded`: the keys that all decoders have, and the decoder's own beside them.
pub fn outline(lua: &Lua, decoded: &Decoded) -> Result<Table> {
    let messages = lua.create_table_with_capacity(decoded.messages.len(), 0)?;
    for message in &decoded.messages {
        let table = lua.create_table_with_capacity(0, 2)?;
        table.raw_set("name", &*message.name)?;
        table.raw_set("fields", fields(lua, &message.fields)?)?;
        messages.raw_push(table)?;
    }
    let table = fields(lua, &decoded.extra)?;
    table.raw_set("protocol", &*decoded.protocol)?;
    table.raw_set("kind", &*decoded.kind)?;
    table.raw_set("seq", decoded.seq.map(u64::cast_signed))?;
    table.raw_set("acks", lua.create_sequence_from(decoded.acks.iter().map(|&it| it as i64))?)?;
    table.raw_set("messages", messages)?;
    Ok(table)
}

/// `None` if the numbers wrap beyond Lua's integers.
pub fn seq_modulus(decoded: &Decoded) -> Option<i64> {
    i64::try_from(decoded.signals.sequence?.modulus).ok().filter(|&it| it > 0)
}

pub fn fields(lua: &Lua, fields: &Fields) -> Result<Table> {
    lua.create_table_from(fields.0.iter().map(|(name, value)| (&**name, FieldValue(value))))
}

pub fn error(lua: &Lua, error: &DecodeError) -> Result<Table> {
    let table = lua.create_table_from([("field", &*error.field), ("problem", &*error.problem)])?;
    table.raw_set("offset", error.offset)?;
    Ok(table)
}

/// A decoded value on its way into Lua.
pub struct FieldValue<'a>(pub &'a model::Value);

impl IntoLua for FieldValue<'_> {
    fn into_lua(self, lua: &Lua) -> Result<Value> {
        match self.0 {
            model::Value::Null => Ok(Value::Nil),
            model::Value::Bool(truth) => Ok(Value::Boolean(*truth)),
            model::Value::Signed(number) => Ok(Value::Integer(*number)),
            model::Value::Unsigned(number) => Ok(Value::Integer(number.cast_signed())),
            model::Value::Float(number) => Ok(Value::Number(*number)),
            model::Value::Text(text) => text.as_str().into_lua(lua),
            model::Value::Bytes(bytes) => lua.create_string(bytes).map(Value::String),
            model::Value::List(items) => {
                lua.create_sequence_from(items.iter().map(FieldValue)).map(Value::Table)
            }
            model::Value::Map(map) => fields(lua, map).map(Value::Table),
        }
    }
}

/// The steps that it takes to make all of a packet's values.
pub fn outline_cost(decoded: &Decoded) -> usize {
    let messages = decoded.messages.iter().map(|it| STEPS_PER_VALUE + fields_cost(&it.fields));
    fields_cost(&decoded.extra) + decoded.acks.len() + messages.sum::<usize>()
}

pub fn fields_cost(fields: &Fields) -> usize {
    let entries = fields.0.iter().map(|(name, value)| name.len() / BYTES_PER_STEP + cost(value));
    STEPS_PER_VALUE + entries.sum::<usize>()
}

fn cost(value: &model::Value) -> usize {
    STEPS_PER_VALUE
        + match value {
            model::Value::Text(text) => text.len() / BYTES_PER_STEP,
            model::Value::Bytes(bytes) => bytes.len() / BYTES_PER_STEP,
            model::Value::List(items) => items.iter().map(cost).sum(),
            model::Value::Map(fields) => fields_cost(fields),
            _ => 0,
        }
}

/// Reads a script's tables within bounds. It runs none of the script's code.
pub struct TableReader<'a> {
    budget: &'a StepBudget,
    depth: usize,
    values: usize,
    bytes: usize,
}

impl<'a> TableReader<'a> {
    pub fn new(budget: &'a StepBudget) -> Self {
        Self { budget, depth: 0, values: 0, bytes: 0 }
    }

    /// A string is text if it is UTF-8, and an empty table is a list.
    pub fn value(&mut self, value: &Value) -> Result<model::Value> {
        self.admit(value)?;
        Ok(match value {
            Value::Boolean(truth) => (*truth).into(),
            &Value::Integer(number) => u64::try_from(number).map_or(number.into(), Into::into),
            Value::Number(number) => (*number).into(),
            Value::String(text) => match str::from_utf8(&text.as_bytes()) {
                Ok(text) => text.into(),
                Err(_) => Bytes::copy_from_slice(&text.as_bytes()).into(),
            },
            Value::Table(table) if table.raw_len() > 0 || table.is_empty() => {
                self.nested(|this| list("a table with items", value, |it| this.value(it)))?.into()
            }
            Value::Table(_) => self.nested(|this| this.fields("a table", value))?.into(),
            _ => {
                let wanted = "a string, a number, a boolean or a table";
                return Err(wrong_type("a field's value", wanted, value));
            }
        })
    }

    /// Reads fields, and sorts them by name, because a Lua table has no order.
    pub fn fields(&mut self, what: &str, table: &Value) -> Result<Fields> {
        let mut fields = Fields::default();
        let entries = table.as_table().ok_or_else(|| wrong_type(what, "a table", table))?;
        entries.for_each(|key: Value, value: Value| self.entry(&mut fields, &key, &value))?;
        fields.0.sort_by(|(one, _), (other, _)| one.cmp(other));
        Ok(fields)
    }

    pub fn entry(&mut self, fields: &mut Fields, key: &Value, value: &Value) -> Result<()> {
        fields.0.push((self.name("a field's name", key)?, self.value(value)?));
        Ok(())
    }

    /// `{ name = ..., fields = { ... } }`.
    pub fn message(&mut self, message: &Value) -> Result<Message> {
        if !message.is_table() {
            return Err(wrong_type("a message", "a table with `name` and `fields`", message));
        }
        self.admit(message)?;
        let [name, fields] = options("message", message, ["name", "fields"])?;
        let name = self.name("a message's `name`", &name)?;
        let fields = optional(&fields, |fields| self.fields("a message's `fields`", fields))?;
        Ok(Message::unknown(name, fields.unwrap_or_default()))
    }

    /// Bytes that are not UTF-8 are replaced.
    pub fn name(&mut self, what: &str, name: &Value) -> Result<Name> {
        let text = name.as_string().ok_or_else(|| wrong_type(what, "a string", name))?;
        self.admit_bytes(text.as_bytes().len())?;
        Ok(String::from_utf8_lossy(&text.as_bytes()).into())
    }

    /// A negative integer stands for one of 64 bits with its highest bit set.
    pub fn unsigned(&mut self, what: &str, number: &Value) -> Result<u64> {
        self.admit(number)?;
        super::arguments::integer(what, number, i64::MIN..=i64::MAX).map(i64::cast_unsigned)
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH {
            let wrong = format!("tables are nested over {MAX_DEPTH} deep; does one hold itself?");
            return Err(Error::runtime(wrong));
        }
        self.depth += 1;
        let inner = read(self);
        self.depth -= 1;
        inner
    }

    fn admit(&mut self, value: &Value) -> Result<()> {
        self.values += 1;
        if self.values > MAX_VALUES {
            return Err(wrong_value("a table", &format!("at most {MAX_VALUES} values"), "more"));
        }
        self.budget.charge(STEPS_PER_VALUE)?;
        self.admit_bytes(value.as_string().map_or(0, |text| text.as_bytes().len()))
    }

    fn admit_bytes(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        if self.bytes > MAX_BYTES {
            let most = format!("at most {} MiB together", MAX_BYTES >> 20);
            return Err(wrong_value("a table's strings", &most, "more"));
        }
        self.budget.charge_bytes(bytes)
    }
}
