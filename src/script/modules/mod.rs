//! What scripts have beside Lua's own library, one global table for each file.

mod store;

use std::rc::Rc;

use mlua::{Lua, Result, Table};

use super::call::Call;

pub fn install(lua: &Lua, call: &Rc<Call>, library: &Table) -> Result<()> {
    library.set("store", store::module(lua, call)?)
}
