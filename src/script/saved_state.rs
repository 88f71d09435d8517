//! A `session.state` as plain data, for the process that takes over in an upgrade. It keeps what
//! [`copy_state`](super::state_copy::copy_state) does.

use std::collections::HashMap;

use mlua::{Lua, Result, Table, Value};
use serde::{Deserialize, Serialize};

use super::state_copy::is_data;

/// The first table is the state itself. Values name tables and strings by their index, so shared
/// ones stay shared, and cycles need no care.
#[derive(Default, Serialize, Deserialize)]
pub struct SavedState {
    tables: Vec<Vec<[SavedValue; 2]>>,
    strings: Vec<SavedString>,
}

#[derive(Serialize, Deserialize)]
struct SavedString(#[serde(with = "crate::model::base64")] Vec<u8>);

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum SavedValue {
    Boolean(bool),
    Integer(i64),
    /// Its bits, since JSON has no infinity.
    Float(u64),
    String(usize),
    Table(usize),
}

struct StateSaver {
    saved: SavedState,
    /// The tables that have been found. Rust can refer to only a limited number of Lua values.
    found: Table,
    /// By the original's address.
    known: HashMap<usize, SavedValue>,
}

impl SavedState {
    pub fn of(lua: &Lua, state: Table) -> Result<Self> {
        // The state may be full, and the list of tables needs a little room in it.
        let ceiling = lua.set_memory_limit(0)?;
        let saver = lua.create_table().map(|found| StateSaver {
            saved: Self::default(),
            found,
            known: HashMap::new(),
        });
        let saved = saver.and_then(|saver| saver.run(state));
        lua.set_memory_limit(ceiling)?;
        saved
    }

    pub fn restore(&self, lua: &Lua, state: Table) -> Result<()> {
        let (tables, strings) = (lua.create_sequence_from([state])?, lua.create_table()?);
        (1..self.tables.len()).try_for_each(|_| tables.raw_push(lua.create_table()?))?;
        self.strings.iter().try_for_each(|text| strings.raw_push(lua.create_string(&text.0)?))?;
        let value = |saved| match saved {
            SavedValue::Boolean(flag) => Ok(Value::Boolean(flag)),
            SavedValue::Integer(number) => Ok(Value::Integer(number)),
            SavedValue::Float(bits) => Ok(Value::Number(f64::from_bits(bits))),
            SavedValue::String(index) => strings.raw_get(index + 1),
            SavedValue::Table(index) => tables.raw_get(index + 1),
        };
        for (entries, number) in self.tables.iter().zip(1..) {
            let table: Table = tables.raw_get(number)?;
            entries.iter().try_for_each(|&[key, it]| table.raw_set(value(key)?, value(it)?))?;
        }
        Ok(())
    }
}

impl StateSaver {
    fn run(mut self, state: Table) -> Result<SavedState> {
        self.save(Value::Table(state))?;
        while let Some(table) = self.found.raw_get::<Option<Table>>(self.saved.tables.len() + 1)? {
            let mut entries = Vec::new();
            table.for_each(|key: Value, value: Value| {
                if is_data(&key) && is_data(&value) {
                    entries.push([self.save(key)?, self.save(value)?]);
                }
                Ok(())
            })?;
            self.saved.tables.push(entries);
        }
        Ok(self.saved)
    }

    fn save(&mut self, value: Value) -> Result<SavedValue> {
        let address = value.to_pointer().addr();
        let saved = match value {
            Value::Boolean(flag) => return Ok(SavedValue::Boolean(flag)),
            Value::Integer(number) => return Ok(SavedValue::Integer(number)),
            Value::Number(number) => return Ok(SavedValue::Float(number.to_bits())),
            _ if self.known.contains_key(&address) => return Ok(self.known[&address]),
            Value::String(text) => {
                self.saved.strings.push(SavedString(text.as_bytes().to_vec()));
                SavedValue::String(self.saved.strings.len() - 1)
            }
            table => {
                self.found.raw_push(table)?;
                SavedValue::Table(self.found.raw_len() - 1)
            }
        };
        self.known.insert(address, saved);
        Ok(saved)
    }
}
