//! One script's globals: its own copy of the library, its `params`, and the hooks that it defines.

use std::cell::Cell;
use std::rc::Rc;

use mlua::{Error, Function, IntoLua, Lua, Result, Table, Value};

use super::arguments::{suggest, wrong_type};
use super::error::key_text;
use super::log::Logger;
use super::sandbox::Sandbox;
use crate::config::Param;

pub const HOOKS: &[&str] = &[
    "on_connect",
    "on_packet",
    "on_message",
    "on_tick",
    "on_resume",
    "on_warn",
    "on_kick",
    "on_close",
    "on_command",
    "on_timer",
];

pub struct Globals {
    pub table: Table,
    /// Kept apart from the other globals, so that every assignment to one is seen.
    pub hooks: Table,
    sealed: Rc<Cell<bool>>,
}

impl Globals {
    pub fn new(sandbox: &Sandbox, params: &[(String, Param)], logger: Logger) -> Result<Self> {
        let lua = &sandbox.lua;
        let (table, log) = (copy(lua, &sandbox.library)?, logger.into_module(lua)?);
        table.set("_G", &table)?;
        table.set("params", map(lua, params)?)?;
        table.set("print", log.get::<Function>("info")?)?;
        table.set("log", log)?;

        let globals = Self { table, hooks: lua.create_table()?, sealed: Rc::default() };
        let meta = lua.create_table()?;
        meta.set("__index", &globals.hooks)?;
        meta.set("__newindex", globals.definer(lua)?)?;
        meta.set("__metatable", false)?;
        globals.table.set_metatable(Some(meta))?;
        sandbox.roots.borrow_mut().extend([globals.table.clone(), globals.hooks.clone()]);
        Ok(globals)
    }

    /// Forbids further changes to the hooks, and returns them.
    pub fn seal(self) -> Table {
        self.sealed.set(true);
        self.hooks
    }

    /// Checks each new global as it is assigned, when the line is known.
    fn definer(&self, lua: &Lua) -> Result<Function> {
        let (hooks, sealed) = (self.hooks.clone(), self.sealed.clone());
        lua.create_function(move |_, (globals, key, value): (Table, Value, Value)| {
            let name = key_text(&key);
            if !name.starts_with("on_") {
                return globals.raw_set(key, value);
            }
            if !HOOKS.contains(&&*name) {
                let advice = suggest(&name, HOOKS);
                return Err(Error::runtime(format!("`{name}` is not a hook; {advice}")));
            }
            if sealed.get() {
                return Err(Error::runtime(format!(
                    "`{name}` can only be set as the script loads"
                )));
            }
            if !value.is_function() {
                return Err(wrong_type(&format!("`{name}`"), "a function", &value));
            }
            hooks.raw_set(key, value)
        })
    }
}

fn copy(lua: &Lua, original: &Table) -> Result<Table> {
    let table = lua.create_table()?;
    original.for_each(|key: Value, value| match value {
        Value::Table(inner) => table.set(key, copy(lua, &inner)?),
        value => table.set(key, value),
    })?;
    table.set_metatable(original.metatable())?;
    Ok(table)
}

fn map(lua: &Lua, entries: &[(String, Param)]) -> Result<Table> {
    lua.create_table_from(entries.iter().map(|(key, value)| (&**key, value)))
}

impl IntoLua for &Param {
    fn into_lua(self, lua: &Lua) -> Result<Value> {
        match self {
            Param::Boolean(value) => value.into_lua(lua),
            Param::Integer(value) => value.into_lua(lua),
            Param::Number(value) => value.into_lua(lua),
            Param::Text(value) => value.as_str().into_lua(lua),
            Param::List(items) => lua.create_sequence_from(items).map(Value::Table),
            Param::Map(entries) => map(lua, entries).map(Value::Table),
        }
    }
}
