//! The fields and actions of `session`. Each is made when a script first reads it, so that a
//! session holds only what is used.

use std::rc::Rc;

use mlua::{IntoLua, Lua, Result, Table, Value};

use super::call::{Call, check_receiver, unknown_field};
use super::failure::key_text;
use crate::model::{Request, SessionInfo, Verdict};

#[rustfmt::skip]
const NAMES: &[&str] = &[
    "id", "route", "transport", "ip", "port", "listen_port", "origin", "path", "query", "headers",
    "state", "close", "verify",
];

/// The metatable of each session's table of fields.
pub fn fields_metatable(lua: &Lua, call: &Rc<Call>) -> Result<Table> {
    let (actions, call) = (actions(lua, call)?, call.clone());
    let lazy = lua.create_function(move |lua, (fields, key): (Table, Value)| {
        let value = match actions.raw_get(&key)? {
            Value::Nil => {
                let session = call.session.borrow();
                let session = session.as_ref().expect("fields are reachable only during a hook");
                field(lua, session, &key_text(&key))?
            }
            action => action,
        };
        fields.raw_set(key, &value)?;
        Ok(value)
    })?;
    lua.create_table_from([("__index", lazy)])
}

fn actions(lua: &Lua, call: &Rc<Call>) -> Result<Table> {
    let this = call.clone();
    let close = lua.create_function(move |_, (session, reason): (Value, Value)| {
        check_receiver(&session, "session", "close")?;
        this.decide(Verdict::Close, &reason)
    })?;
    let this = call.clone();
    let verify = lua.create_function(move |_, session: Value| {
        check_receiver(&session, "session", "verify")?;
        this.actions.borrow_mut().verified = true;
        Ok(())
    })?;
    lua.create_table_from([("close", close), ("verify", verify)])
}

fn field(lua: &Lua, session: &SessionInfo, name: &str) -> Result<Value> {
    let request = session.request.as_ref();
    match name {
        "id" => session.id.into_lua(lua),
        "route" => (*session.route).into_lua(lua),
        "transport" => session.transport.scheme().into_lua(lua),
        "ip" => session.client.ip().to_string().into_lua(lua),
        "port" => session.client.port().into_lua(lua),
        "listen_port" => session.local.port().into_lua(lua),
        "origin" => request.and_then(Request::origin).into_lua(lua),
        "path" => request.map(Request::path).into_lua(lua),
        "query" => first_of_each(lua, request.into_iter().flat_map(Request::query)),
        "headers" => first_of_each(lua, request.into_iter().flat_map(Request::headers)),
        unknown => Err(unknown_field("session", unknown, NAMES)),
    }
}

/// Of a name that repeats, the proxy itself goes by the first value, so scripts see that one.
fn first_of_each<T: AsRef<str>>(lua: &Lua, pairs: impl Iterator<Item = (T, T)>) -> Result<Value> {
    let table = lua.create_table()?;
    for (name, value) in pairs {
        if !table.contains_key(name.as_ref())? {
            table.raw_set(name.as_ref(), value.as_ref())?;
        }
    }
    Ok(Value::Table(table))
}
