//! The fields of `session`. Each is made when a script first reads it, so that a
//! session holds only what is used.

use std::rc::Rc;

use mlua::{Error, IntoLua, Lua, Result, Table, Value};

use super::actions::{self, ACTIONS};
use super::arguments::unknown_field;
use super::call::CallContext;
use super::error::key_text;
use super::json;
use crate::model::{Direction, Moment, Quality, Request, SessionInfo, Tags};

#[rustfmt::skip]
pub const FIELDS: &[&str] = &[
    "id", "route", "transport", "ip", "port", "listen_port", "origin", "path", "query", "headers",
    "claims", "state", "link", "tags", "room", "room_ip",
];

/// The cost of making the three tables of `session.link`.
const STEPS_FOR_LINKS: usize = 60;
const STEPS_PER_TAG: usize = 8;

pub fn names() -> Vec<&'static str> {
    [FIELDS, &ACTIONS.map(|(name, _)| name)].concat()
}

/// The metatable of each session's table of fields.
pub fn fields_metatable(lua: &Lua, call: &Rc<CallContext>) -> Result<Table> {
    let (actions, call) = (actions::methods(lua, call)?, call.clone());
    let lazy = lua.create_function(move |lua, (fields, key): (Table, Value)| {
        let value = match actions.raw_get(&key)? {
            Value::Nil => {
                let session = call.session.borrow();
                let session = session.as_ref().expect("fields are reachable only during a hook");
                match &*key_text(&key) {
                    // These change, so they are not kept.
                    "tags" => return tags(lua, &call, &session.tags.borrow()).map(Value::Table),
                    "link" => return links(lua, &call, session),
                    name => field(lua, session, name)?,
                }
            }
            action => action,
        };
        fields.raw_set(key, &value)?;
        Ok(value)
    })?;
    lua.create_table_from([("__index", lazy)])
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
        "room" => session.room.get().map(|it| it.room.to_string()).into_lua(lua),
        "room_ip" => session.room.get().map(|it| it.ip.to_string()).into_lua(lua),
        "origin" => request.and_then(Request::origin).into_lua(lua),
        "path" => request.map(Request::path).into_lua(lua),
        "query" => first_of_each(lua, request.into_iter().flat_map(Request::query)),
        "headers" => first_of_each(lua, request.into_iter().flat_map(Request::headers)),
        "claims" => {
            let claims = session.claims.get().map_or("{}", |claims| claims);
            json::to_lua(lua, &serde_json::from_str(claims).map_err(Error::external)?)
        }
        unknown => Err(unknown_field("session", unknown, &names())),
    }
}

pub fn tags(lua: &Lua, call: &CallContext, tags: &Tags) -> Result<Table> {
    call.budget.charge(STEPS_PER_TAG * (1 + tags.iter().count()))?;
    lua.create_table_from(tags.iter())
}

fn links(lua: &Lua, call: &CallContext, session: &SessionInfo) -> Result<Value> {
    call.budget.charge(STEPS_FOR_LINKS)?;
    let (links, table) = (session.links.borrow(), lua.create_table()?);
    for side in Direction::BOTH {
        table.raw_set(side.sender(), link(lua, &links[side as usize], call.now.get())?)?;
    }
    Ok(Value::Table(table))
}

fn link(lua: &Lua, quality: &Quality, now: Moment) -> Result<Table> {
    let spans = [
        ("rtt", quality.rtt()),
        ("jitter", quality.jitter()),
        ("longest_gap", quality.longest_gap()),
        ("silence", quality.last_packet().map(|last| now - last)),
    ];
    let table =
        lua.create_table_from(spans.map(|(name, span)| (name, span.map(|it| it.as_secs_f64()))))?;
    table.raw_set("loss", quality.loss())?;
    table.raw_set("reordered", quality.reordered())?;
    table.raw_set("duplicates", quality.duplicates())?;
    Ok(table)
}

/// If a name is repeated, scripts see its first value, which is the one that the proxy uses.
fn first_of_each<T: AsRef<str>>(lua: &Lua, pairs: impl Iterator<Item = (T, T)>) -> Result<Value> {
    let table = lua.create_table()?;
    for (name, value) in pairs {
        if !table.contains_key(name.as_ref())? {
            table.raw_set(name.as_ref(), value.as_ref())?;
        }
    }
    Ok(Value::Table(table))
}
