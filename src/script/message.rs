//! The parts of `message` that need Rust. `dispatch.lua` adds its name.

use std::rc::Rc;

use mlua::{Lua, Result, Table, Value};

use super::arguments::{name, reason, unknown_field};
use super::call::{CallContext, check_receiver};
use super::error::key_text;
use super::packet::change_data;
use super::tables::{self, TableReader};

pub const NAMES: &[&str] = &["name", "fields", "set", "drop"];

/// Makes the fields of `message`. `packet` is the table of fields of the same script's packet.
pub fn fields(lua: &Lua, call: &Rc<CallContext>, packet: &Table) -> Result<Table> {
    let fields = lua.create_table()?;

    let (own, shown) = (fields.clone(), packet.clone());
    let set =
        call.function(lua, move |_, call, (message, path, value): (Value, Value, Value)| {
            check_receiver(&message, "message", "set")?;
            let (path, value) =
                (name("a field", &path)?, TableReader::new(&call.budget).value(&value)?);
            let data = call.contents().set(&path, value, &call.budget)?;
            own.raw_set("fields", Value::Nil)?;
            change_data(call, &shown, data)
        })?;
    fields.set("set", set)?;

    let shown = packet.clone();
    let drop = call.function(lua, move |_, call, (message, why): (Value, Value)| {
        check_receiver(&message, "message", "drop")?;
        let (reason, mut contents) = (reason(&why)?, call.contents());
        if contents.edits.dropped.is_some() {
            return Ok(());
        }
        match contents.drop_message(&call.budget)? {
            Some(rest) => change_data(call, &shown, rest)?,
            None => call.actions().emptied = Some(reason.clone()),
        }
        call.actions().effects.dropped_messages.push((contents.from, reason));
        Ok(())
    })?;
    fields.set("drop", drop)?;

    let lazy = call.function(lua, |lua, call, (own, key): (Table, Value)| {
        if key.as_string().is_none_or(|key| key != "fields") {
            return Err(unknown_field("message", &key_text(&key), NAMES));
        }
        let contents = call.contents();
        call.budget.charge(tables::fields_cost(&contents.message().fields))?;
        let table = tables::fields(lua, &contents.message().fields)?;
        own.raw_set(key, &table)?;
        Ok(table)
    })?;
    fields.set_metatable(Some(lua.create_table_from([("__index", lazy)])?))?;
    Ok(fields)
}
