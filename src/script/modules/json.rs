//! `json`: for the bodies of HTTP requests and responses.

use std::rc::Rc;

use mlua::{IntoLuaMulti, Lua, MultiValue, Result, Table, Value};

use crate::script::arguments::string;
use crate::script::call::CallContext;
use crate::script::json::{JsonReader, empty_array, to_lua};

pub fn module(lua: &Lua, call: &Rc<CallContext>) -> Result<Table> {
    lua.create_table_from([
        ("encode", call.function(lua, encode)?),
        ("decode", call.function(lua, decode)?),
        ("array", call.function(lua, |lua, _, ()| empty_array(lua))?),
    ])
}

/// A string may come from a packet, so it is no error if it is not UTF-8.
fn encode(_: &Lua, call: &Rc<CallContext>, value: Value) -> Result<String> {
    let reader = JsonReader { what: "what is encoded", budget: &call.budget, is_strict: false };
    Ok(reader.read(&value)?.to_string())
}

/// The text may be a client's or a service's, so it is no error if it is not JSON.
fn decode(lua: &Lua, call: &Rc<CallContext>, text: Value) -> Result<MultiValue> {
    let text = string("the text", &text)?;
    // Every two bytes may be a value.
    call.budget.charge(text.len())?;
    match serde_json::from_slice(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text)) {
        Ok(json) => to_lua(lua, &json)?.into_lua_multi(lua),
        Err(error) => (Value::Nil, error.to_string()).into_lua_multi(lua),
    }
}
