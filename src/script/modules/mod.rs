//! What scripts have beside Lua's own library, one global table for each file.

mod bits;
mod clock;
mod crypto;
mod limit;
mod metrics;
mod net;
mod store;

use std::rc::Rc;

use mlua::{Lua, Result, Table};

use super::call::CallContext;

pub fn install(lua: &Lua, call: &Rc<CallContext>, library: &Table) -> Result<()> {
    library.set("bits", bits::module(lua, call)?)?;
    library.set("clock", clock::module(lua, call)?)?;
    library.set("crypto", crypto::module(lua, call)?)?;
    library.set("limit", limit::module(lua, call)?)?;
    library.set("metrics", metrics::module(lua, call)?)?;
    library.set("net", net::module(lua, call)?)?;
    library.set("store", store::module(lua, call)?)
}
