//! `servers`: the route's servers, and what their probes have found.

use std::rc::Rc;

use mlua::{Lua, Result, Table};

use crate::script::call::CallContext;
use crate::servers::ServerStatus;

const STEPS_PER_SERVER: usize = 100;
const STEPS_PER_DETAIL: usize = 10;

pub fn module(lua: &Lua, call: &Rc<CallContext>) -> Result<Table> {
    let list = call.function(lua, |lua, call, ()| {
        let statuses = call.shared.servers.statuses(call.now_in_hook("servers.list")?);
        statuses.iter().map(|status| describe(lua, call, status)).collect::<Result<Vec<_>>>()
    })?;
    let module = lua.create_table_from([("list", list)])?;
    module.set("are_probed", call.shared.servers.has_probes)?;
    Ok(module)
}

fn describe(lua: &Lua, call: &CallContext, status: &ServerStatus) -> Result<Table> {
    let details = status.probes.report.iter().flat_map(|report| &report.details);
    call.budget.charge(STEPS_PER_SERVER + STEPS_PER_DETAIL * details.clone().count())?;
    let server = lua.create_table_from([("url", status.url())])?;
    server.raw_set("up", status.probes.is_up())?;
    server.raw_set("fallback", status.is_fallback)?;
    server.raw_set("drained", status.is_drained)?;
    server.raw_set("sessions", status.sessions)?;
    server.raw_set("details", lua.create_table_from(details.map(|(key, it)| (&**key, &**it)))?)?;
    if let Some(report) = status.current_report() {
        server.raw_set("name", report.name.as_deref())?;
        server.raw_set("map", report.map.as_deref())?;
        server.raw_set("players", report.players)?;
        server.raw_set("max_players", report.max_players)?;
    }
    Ok(server)
}
