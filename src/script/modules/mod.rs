//! What scripts have beside Lua's own library, one global table for each file.

mod bans;
mod bits;
mod clock;
mod crypto;
pub mod http;
mod json;
mod limit;
mod lists;
mod metrics;
mod net;
mod servers;
pub(super) mod sessions;
pub mod store;

use std::rc::Rc;

use mlua::{Lua, Result, Table};

use super::call::CallContext;

pub(super) fn install(lua: &Lua, call: &Rc<CallContext>, library: &Table) -> Result<()> {
    library.set("bans", bans::module(lua, call)?)?;
    library.set("bits", bits::module(lua, call)?)?;
    library.set("clock", clock::module(lua, call)?)?;
    library.set("crypto", crypto::module(lua, call)?)?;
    library.set("http", http::module(lua, call)?)?;
    library.set("json", json::module(lua, call)?)?;
    library.set("limit", limit::module(lua, call)?)?;
    library.set("lists", lists::module(lua, call)?)?;
    library.set("metrics", metrics::module(lua, call)?)?;
    library.set("net", net::module(lua, call)?)?;
    library.set("servers", servers::module(lua, call)?)?;
    library.set("sessions", sessions::module(lua, call)?)?;
    library.set("store", store::module(lua, call)?)
}
