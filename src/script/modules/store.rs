//! `store`: keys that outlive sessions and reloads, and that all routes share.

use std::rc::Rc;

use mlua::{Error, IntoLua, IntoLuaMulti, Lua, MultiValue, Result, Table, Value};

use crate::script::arguments::{integer, optional, seconds, string, wrong_type};
use crate::script::call::CallContext;
use crate::store::{self, WriteError};

/// For the lock, and for copying the largest key and value.
const STEPS: usize = 100;

type Arguments = (Value, Value, Value);

pub(super) fn module(lua: &Lua, call: &Rc<CallContext>) -> Result<Table> {
    lua.create_table_from([
        ("get", call.function(lua, get)?),
        ("set", call.function(lua, set)?),
        ("incr", call.function(lua, incr)?),
        ("list", call.function(lua, list)?),
    ])
}

fn get(_: &Lua, call: &Rc<CallContext>, key: Value) -> Result<Option<store::Value>> {
    let (now, key) = (call.now_in_hook("store.get")?, string("a key", &key)?);
    call.budget.charge(STEPS)?;
    call.budget.charge_bytes(key.len())?;
    Ok(call.shared.store.get(&key, now))
}

fn list(lua: &Lua, call: &Rc<CallContext>, prefix: Value) -> Result<Table> {
    let (now, prefix) = (call.now_in_hook("store.list")?, string("a prefix", &prefix)?);
    call.budget.charge(STEPS)?;
    let found = lua.create_table()?;
    for (key, entry) in call.shared.store.list(&prefix, now) {
        call.budget.charge(STEPS)?;
        found.raw_set(bstr::BStr::new(&key), entry.value)?;
    }
    Ok(found)
}

fn set(lua: &Lua, call: &Rc<CallContext>, (key, value, ttl): Arguments) -> Result<MultiValue> {
    let (now, key) = (call.now_in_hook("store.set")?, string("a key", &key)?);
    let ttl = optional(&ttl, |ttl| seconds("an expiry", ttl))?;
    call.budget.charge(STEPS)?;
    call.budget.charge_bytes(key.len())?;
    call.budget.charge_bytes(value.as_string().map_or(0, |text| text.as_bytes().len()))?;
    let value = optional(&value, stored_value)?;
    answer(lua, call.shared.store.set(&key, value, ttl, now).map(|()| true))
}

fn incr(lua: &Lua, call: &Rc<CallContext>, (key, by, ttl): Arguments) -> Result<MultiValue> {
    let (now, key) = (call.now_in_hook("store.incr")?, string("a key", &key)?);
    let by = optional(&by, |by| integer("an amount", by, i64::MIN..=i64::MAX))?;
    let ttl = optional(&ttl, |ttl| seconds("an expiry", ttl))?;
    call.budget.charge(STEPS)?;
    answer(lua, call.shared.store.incr(&key, by.unwrap_or(1), ttl, now))
}

/// A full store is not the script's mistake, so it does not fail the hook.
fn answer(lua: &Lua, outcome: std::result::Result<impl IntoLua, WriteError>) -> Result<MultiValue> {
    match outcome {
        Ok(value) => value.into_lua_multi(lua),
        Err(WriteError::Full) => (Value::Nil, WriteError::Full.to_string()).into_lua_multi(lua),
        Err(refused) => Err(Error::runtime(refused)),
    }
}

pub fn stored_value(value: &Value) -> Result<store::Value> {
    match value {
        Value::Boolean(truth) => Ok(store::Value::Boolean(*truth)),
        Value::Integer(number) => Ok(store::Value::Integer(*number)),
        Value::Number(number) => Ok(store::Value::Number(*number)),
        Value::String(text) => Ok(store::Value::Bytes((*text.as_bytes()).into())),
        other => Err(wrong_type("a stored value", "a string, a number, a boolean or nil", other)),
    }
}

impl IntoLua for store::Value {
    fn into_lua(self, lua: &Lua) -> Result<Value> {
        match self {
            Self::Boolean(truth) => truth.into_lua(lua),
            Self::Integer(number) => number.into_lua(lua),
            Self::Number(number) => number.into_lua(lua),
            Self::Bytes(bytes) => lua.create_string(&*bytes).map(Value::String),
        }
    }
}
