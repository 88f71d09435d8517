//! `bans`: finds and lifts bans by the name of the player that they were for.

use std::rc::Rc;

use mlua::{Lua, Result, Table, Value};
use tracing::info;

use crate::script::arguments::plain;
use crate::script::call::CallContext;
use crate::store::Ban;

const STEPS_PER_BAN: usize = 100;
/// Anyone can get a port banned under another's name, and must not thereby use up a hook's budget.
const MAX_FOUND: usize = 100;
/// This many fit in a command's budget.
const MAX_LIFTED: usize = 10_000;

pub fn module(lua: &Lua, call: &Rc<CallContext>) -> Result<Table> {
    lua.create_table_from([
        ("find", call.function(lua, find)?),
        ("lift", call.function(lua, lift)?),
    ])
}

fn find(lua: &Lua, call: &Rc<CallContext>, name: Value) -> Result<Vec<Table>> {
    let describe = |ban: Ban| {
        let table =
            lua.create_table_from([("address", ban.address()), ("reason", ban.note.reason)])?;
        table.raw_set("name", ban.note.name)?;
        table.raw_set("port", ban.port)?;
        table.raw_set("ends", ban.ends.as_secs_f64())?;
        Ok(table)
    };
    search(call, "bans.find", &name, MAX_FOUND)?.into_iter().map(describe).collect()
}

fn lift(_: &Lua, call: &Rc<CallContext>, name: Value) -> Result<usize> {
    let found = search(call, "bans.lift", &name, MAX_LIFTED)?;
    for ban in &found {
        call.shared.bans.lift(ban, call.now.get());
        let (route, name) = (&*call.route, ban.note.name.as_deref());
        info!(route, ip = %ban.address(), port = ban.port, name, "a script lifted a ban");
    }
    Ok(found.len())
}

fn search(call: &CallContext, function: &str, name: &Value, most: usize) -> Result<Vec<Ban>> {
    let (now, name) = (call.now_in_hook(function)?, plain("a player's name", name)?);
    let found = call.shared.bans.for_player(&name, most, now);
    call.budget.charge(STEPS_PER_BAN * (1 + found.len()))?;
    Ok(found)
}
