//! `clock`: the time that the hook was handed, so that a script runs the same on a fake clock.

use std::rc::Rc;

use mlua::{Lua, Result, Table};

use crate::model::Moment;
use crate::script::call::CallContext;

pub fn module(lua: &Lua, call: &Rc<CallContext>) -> Result<Table> {
    lua.create_table_from([("now", call.function(lua, now)?), ("unix", call.function(lua, unix)?)])
}

fn now(_: &Lua, call: &Rc<CallContext>, (): ()) -> Result<f64> {
    Ok((call.now_in_hook("clock.now")? - Moment::START).as_secs_f64())
}

fn unix(_: &Lua, call: &Rc<CallContext>, (): ()) -> Result<f64> {
    Ok(call.shared.store.calendar.unix(call.now_in_hook("clock.unix")?).as_secs_f64())
}
