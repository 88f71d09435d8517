//! The parts of `packet` that need Rust. `dispatch.lua` adds those that every packet uses.

use std::rc::Rc;

use bytes::Bytes;
use mlua::{IntoLua, Lua, Result, Table, Value};

use super::arguments::{reason, string, unknown_field};
use super::call::{Call, check_receiver};
use super::failure::key_text;
use crate::model::Verdict;

pub const NAMES: &[&str] =
    &["from", "len", "data", "server_ip", "server_port", "byte", "unpack", "drop", "replace"];

pub fn fields(lua: &Lua, call: &Rc<Call>) -> Result<Table> {
    let fields = lua.create_table()?;

    let drop = call.function(lua, |_, call, (packet, why): (Value, Value)| {
        check_receiver(&packet, "packet", "drop")?;
        call.decide(Verdict::Drop(reason(&why)?));
        Ok(())
    })?;
    fields.set("drop", drop)?;

    let shown = fields.clone();
    let replace = call.function(lua, move |_, call, (packet, data): (Value, Value)| {
        check_receiver(&packet, "packet", "replace")?;
        let bytes = string("a packet's data", &data)?;
        call.budget.charge_bytes(bytes.len())?;
        call.actions().replacement = Some(Bytes::copy_from_slice(&bytes));
        shown.raw_set("len", bytes.len())?;
        shown.raw_set("data", &data)
    })?;
    fields.set("replace", replace)?;

    let this = call.clone();
    let lazy = lua.create_function(move |lua, (_, key): (Value, Value)| {
        let server = this.server.get();
        match &*key_text(&key) {
            "server_ip" => server.map(|server| server.ip().to_string()).into_lua(lua),
            "server_port" => server.map(|server| server.port()).into_lua(lua),
            unknown => Err(unknown_field("packet", unknown, NAMES)),
        }
    })?;
    fields.set_metatable(Some(lua.create_table_from([("__index", lazy)])?))?;
    Ok(fields)
}
