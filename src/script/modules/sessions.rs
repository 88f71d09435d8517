//! `sessions`: the route's live sessions, on all workers.
//!
//! What `find` gives is a plain table, whose methods look the session up again by its `id`. They take
//! effect at once, through that session's mailbox.

use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use mlua::{Error, Lua, Result, Table, Value};

use crate::model::{Direction, Tags};
use crate::registry::{IndexedSession, Mailbox, TagKey};
use crate::script::arguments::{
    needs_colon, optional, plain, reason, string, unknown_field, wrong_type,
};
use crate::script::call::CallContext;
use crate::script::error::key_text;
use crate::script::session::tags;

pub const FOUND_NAMES: &[&str] =
    &["id", "ip", "port", "age", "tags", "close", "send_to_client", "send_to_server"];

/// For a look-up under the index's lock, and for waking another worker.
const STEPS_PER_LOOK_UP: usize = 10;
const STEPS_PER_RESULT: usize = 30;
const STEPS_PER_MESSAGE: usize = 50;

pub fn module(lua: &Lua, call: &Rc<CallContext>) -> Result<Table> {
    let metatable = found_metatable(lua, call)?;
    let find = call.function(lua, move |lua, call, wanted: Value| {
        let found = lua.create_table()?;
        search(call, &read_tags(call, "sessions.find", &wanted)?, |session| {
            found.raw_push(describe(lua, call, session, &metatable)?)
        })?;
        Ok(found)
    })?;
    let module = lua.create_table_from([("count", call.function(lua, count)?), ("find", find)])?;
    module.set("route", &*call.route)?;
    Ok(module)
}

fn count(_: &Lua, call: &Rc<CallContext>, wanted: Value) -> Result<usize> {
    let (wanted, mut count) = (read_tags(call, "sessions.count", &wanted)?, 0);
    if wanted.len() <= 1 {
        return Ok(call.shared.sessions.count(wanted.first()));
    }
    search(call, &wanted, |_| {
        count += 1;
        Ok(())
    })?;
    Ok(count)
}

fn read_tags(call: &CallContext, function: &str, wanted: &Value) -> Result<Vec<TagKey>> {
    call.now_in_hook(function)?;
    call.budget.charge(STEPS_PER_LOOK_UP)?;
    let read = |wanted: &Value| {
        let wrong =
            || wrong_type("the tags to look for", "a table such as { name = \"bob\" }", wanted);
        let table = wanted.as_table().filter(|table| table.raw_len() == 0).ok_or_else(wrong)?;
        // `{ name = name }` is empty if the name is nil, and must not then match everyone.
        if table.is_empty() {
            return Err(Error::runtime(format!(
                "{function}: no tag is given; write {function}() for all"
            )));
        }
        // No session has more tags, so those that are left out change nothing.
        let pairs = table.pairs().take(Tags::MAX + 1);
        let tag = |pair: Result<(Value, Value)>| {
            let (key, value) = pair?;
            call.budget.charge(STEPS_PER_LOOK_UP)?;
            Ok(TagKey::new(&plain("a tag's key", &key)?, &plain("a tag's value", &value)?))
        };
        pairs.map(tag).collect()
    };
    Ok(optional(wanted, read)?.unwrap_or_default())
}

/// Visits the sessions that have all of the tags, oldest first.
fn search(
    call: &CallContext,
    wanted: &[TagKey],
    mut visit: impl FnMut(&IndexedSession) -> Result<()>,
) -> Result<()> {
    let index = &call.shared.sessions;
    let rarest = wanted.iter().min_by_key(|tag| index.count(Some(tag)));
    for session in index.iter(rarest) {
        call.budget.charge(STEPS_PER_LOOK_UP)?;
        if wanted.iter().all(|tag| tag.is_in(&session.tags)) {
            visit(&session)?;
        }
    }
    Ok(())
}

fn describe(
    lua: &Lua,
    call: &CallContext,
    session: &IndexedSession,
    meta: &Table,
) -> Result<Table> {
    call.budget.charge(STEPS_PER_RESULT)?;
    let table = lua.create_table_with_capacity(0, 5)?;
    table.raw_set("id", session.id)?;
    table.raw_set("ip", session.client.ip().to_string())?;
    table.raw_set("port", session.client.port())?;
    table.raw_set("age", (call.now.get() - session.opened).as_secs_f64())?;
    table.raw_set("tags", tags(lua, call, &session.tags)?)?;
    table.set_metatable(Some(meta.clone()))?;
    Ok(table)
}

fn found_metatable(lua: &Lua, call: &Rc<CallContext>) -> Result<Table> {
    let close = call.function(lua, |_, call, (other, why): (Value, Value)| {
        let (mailbox, reason) = (mailbox_of(call, &other, "close")?, reason(&why)?);
        Ok(mailbox.map(|mailbox| mailbox.kick(reason)).is_some())
    })?;
    let methods = lua.create_table_from([("close", close)])?;
    for (name, from) in
        [("send_to_client", Direction::FromServer), ("send_to_server", Direction::FromClient)]
    {
        let send = call.function(lua, move |_, call, (other, data): (Value, Value)| {
            let (mailbox, data) =
                (mailbox_of(call, &other, name)?, string("the data to send", &data)?);
            call.budget.charge_bytes(data.len())?;
            Ok(mailbox.is_some_and(|it| it.send_packet(from, Bytes::copy_from_slice(&data))))
        })?;
        methods.set(name, send)?;
    }
    let index =
        lua.create_function(move |_, (_, key): (Value, Value)| match methods.raw_get(&key)? {
            Value::Nil => Err(unknown_field("found session", &key_text(&key), FOUND_NAMES)),
            method => Ok(method),
        })?;
    let metatable = lua.create_table_from([("__index", index)])?;
    metatable.set("__metatable", "found session")?;
    Ok(metatable)
}

/// `None` if the session has closed since it was found.
fn mailbox_of(call: &CallContext, other: &Value, method: &str) -> Result<Option<Arc<Mailbox>>> {
    let id = other.as_table().and_then(|table| table.raw_get("id").ok());
    let id = id.ok_or_else(|| needs_colon("other", method))?;
    call.budget.charge(STEPS_PER_MESSAGE)?;
    Ok(call.shared.sessions.mailbox(id))
}
