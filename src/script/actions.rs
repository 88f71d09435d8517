//! The methods of `session`. All but `tag` only record a request, which the pipeline carries out.

use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use mlua::{Error, Lua, Result, Table, Value};

use super::arguments::{optional, plain, reason, seconds, string, wrong_type};
use super::call::{CallContext, ServerChoice, check_receiver};
use super::error::key_text;
use crate::config::{Param, impair_from};
use crate::model::{Direction, Verdict};

/// These two limits are for one call of one hook.
const MAX_SENDS: usize = 64;
const MAX_TAGS: usize = 64;

/// More keys than `impair` has at any level.
const MAX_SETTINGS: usize = 16;
const STEPS_PER_SETTING: usize = 100;
/// For the lock and the update of the route's index.
const STEPS_PER_TAG: usize = 100;

type Action = fn(&CallContext, &Value, &Value) -> Result<()>;

pub const ACTIONS: [(&str, Action); 11] = [
    ("close", close),
    ("ban", ban),
    ("warn", warn),
    ("verify", verify),
    ("connect_to", connect_to),
    ("wait_for_server", wait_for_server),
    ("send_to_client", |call, data, _| send(call, Direction::FromServer, data)),
    ("send_to_server", |call, data, _| send(call, Direction::FromClient, data)),
    ("tag", tag),
    ("capture", capture),
    ("impair", impair),
];

pub fn methods(lua: &Lua, call: &Rc<CallContext>) -> Result<Table> {
    let methods = lua.create_table()?;
    for (name, action) in ACTIONS {
        let method = call.function(lua, move |_, call, values: (Value, Value, Value)| {
            check_receiver(&values.0, "session", name)?;
            action(call, &values.1, &values.2)
        })?;
        methods.set(name, method)?;
    }
    Ok(methods)
}

fn close(call: &CallContext, why: &Value, _: &Value) -> Result<()> {
    call.decide(Verdict::Close(reason(why)?));
    Ok(())
}

fn ban(call: &CallContext, span: &Value, why: &Value) -> Result<()> {
    let (span, reason) = (seconds("a ban's length", span)?, reason(why)?);
    let mut actions = call.actions();
    // It outranks a `drop`, which would leave the banned client connected.
    if !matches!(actions.verdict, Some(Verdict::Close(_))) {
        actions.verdict = Some(Verdict::Close(reason.clone()));
    }
    actions.effects.ban.get_or_insert((span, reason));
    Ok(())
}

fn warn(call: &CallContext, why: &Value, _: &Value) -> Result<()> {
    if call.is_reacting.get() {
        return Err(Error::runtime("session:warn cannot be called in `on_warn` or `on_kick`"));
    }
    let (reason, mut actions) = (reason(why)?, call.actions());
    if actions.effects.warnings.is_empty() {
        actions.effects.warnings.push(reason);
    }
    Ok(())
}

fn verify(call: &CallContext, _: &Value, _: &Value) -> Result<()> {
    call.actions().effects.verified = true;
    Ok(())
}

fn connect_to(call: &CallContext, url: &Value, _: &Value) -> Result<()> {
    let refuse = |why: &str| Error::runtime(format!("session:connect_to: {why}"));
    match call.choice.get() {
        ServerChoice::NotAllowed => return Err(refuse("the route needs `upstream: script`")),
        ServerChoice::Made => return Err(refuse("the server is already chosen")),
        ServerChoice::Open => {}
    }
    let url = string("a server's URL", url)?;
    call.budget.charge(url.len())?;
    let server = String::from_utf8_lossy(&url).parse().map_err(|why: String| refuse(&why))?;
    call.actions().effects.connect_to = Some(server);
    call.choice.set(ServerChoice::Made);
    Ok(())
}

fn wait_for_server(call: &CallContext, span: &Value, _: &Value) -> Result<()> {
    call.actions().effects.wait_for_server = Some(seconds("the time to wait", span)?);
    Ok(())
}

pub fn send(call: &CallContext, from: Direction, data: &Value) -> Result<()> {
    let data = string("the data to send", data)?;
    call.budget.charge_bytes(data.len())?;
    let sends = &mut call.actions().effects.sends;
    if sends.len() == MAX_SENDS {
        return Err(Error::runtime(format!("a hook may send {MAX_SENDS} packets in one call")));
    }
    sends.push((from, Bytes::copy_from_slice(&data)));
    Ok(())
}

fn tag(call: &CallContext, key: &Value, value: &Value) -> Result<()> {
    let (value, key) = (plain("a tag's value", value)?, plain("a tag's key", key)?);
    call.budget.charge(STEPS_PER_TAG)?;
    let (mut actions, session) = (call.actions(), call.session.borrow());
    let session = session.as_ref().expect("methods are reachable only during a hook");
    if actions.tags_set == MAX_TAGS {
        return Err(Error::runtime(format!("a hook may set {MAX_TAGS} tags in one call")));
    }
    actions.tags_set += 1;
    actions.tags_before.get_or_insert_with(|| session.tags.borrow().clone());
    if !call.shared.sessions.set_tag(session, &key, &value) {
        actions.effects.ignored_tags.push(key);
    }
    Ok(())
}

fn capture(call: &CallContext, why: &Value, _: &Value) -> Result<()> {
    let why = reason(why)?;
    call.actions().effects.capture.get_or_insert(why);
    Ok(())
}

fn impair(call: &CallContext, given: &Value, _: &Value) -> Result<()> {
    let read = |given: &Value| {
        let impair = impair_from(&setting(call, given, 2)?);
        impair.map(Arc::new).map_err(|why| Error::runtime(format!("session:{why}")))
    };
    let settings = optional(given, read)?;
    call.actions().effects.impair = Some(settings);
    Ok(())
}

/// Converts a value of `impair`. Tables may be nested `depth` deep.
fn setting(call: &CallContext, value: &Value, depth: usize) -> Result<Param> {
    call.budget.charge(STEPS_PER_SETTING)?;
    match value {
        Value::Table(table) if depth > 0 => {
            let entry = |pair: Result<(Value, Value)>| {
                let (key, value) = pair?;
                Ok((key_text(&key), setting(call, &value, depth - 1)?))
            };
            table.pairs().take(MAX_SETTINGS).map(entry).collect::<Result<_>>().map(Param::Map)
        }
        Value::Integer(number) => Ok(Param::Integer(*number)),
        Value::Number(number) => Ok(Param::Number(*number)),
        Value::Boolean(flag) => Ok(Param::Boolean(*flag)),
        Value::String(_) => plain("a setting of impair", value).map(Param::Text),
        other => Err(wrong_type("a setting of impair", "a string, a number or a boolean", other)),
    }
}
