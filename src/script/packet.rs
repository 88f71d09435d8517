//! The parts of `packet` that need Rust. `dispatch.lua` adds those that every packet uses.

use std::rc::Rc;

use bytes::Bytes;
use mlua::{IntoLua, Lua, Result, Table, Value};

use super::budget::Budget;
use super::call::{Call, check_receiver, unknown_field, wrong_type};
use super::failure::key_text;
use crate::model::Verdict;

const NAMES: &[&str] =
    &["from", "len", "data", "server_ip", "server_port", "byte", "unpack", "drop", "replace"];

pub fn fields(lua: &Lua, call: &Rc<Call>, budget: &Rc<Budget>) -> Result<Table> {
    let fields = lua.create_table()?;

    let this = call.clone();
    let drop = move |_: &Lua, (packet, reason): (Value, Value)| {
        check_receiver(&packet, "packet", "drop")?;
        this.decide(Verdict::Drop, &reason)
    };
    fields.set("drop", lua.create_function(drop)?)?;

    let (this, budget, shown) = (call.clone(), budget.clone(), fields.clone());
    let replace = move |_: &Lua, (packet, data): (Value, Value)| {
        check_receiver(&packet, "packet", "replace")?;
        let Value::String(data) = data else {
            return Err(wrong_type("a packet's data", "a string", &data));
        };
        let bytes = data.as_bytes();
        budget.charge_crossing(bytes.len())?;
        this.actions.borrow_mut().replacement = Some(Bytes::copy_from_slice(&bytes));
        shown.raw_set("len", bytes.len())?;
        shown.raw_set("data", &data)
    };
    fields.set("replace", lua.create_function(replace)?)?;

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
