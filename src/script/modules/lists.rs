//! `lists`: the config's lists, by name.

use std::rc::Rc;
use std::sync::Arc;

use mlua::{Error, Lua, Result, Table, UserData, UserDataMethods, Value};

use crate::lists::List;
use crate::script::arguments::{optional, receiver, string, suggest};
use crate::script::call::CallContext;
use crate::script::error::key_text;

struct LuaList {
    call: Rc<CallContext>,
    list: Arc<List>,
}

pub fn module(lua: &Lua, call: &Rc<CallContext>) -> Result<Table> {
    let lists = call.shared.lists.iter();
    let module = lua.create_table_from(
        lists.map(|list| (&*list.file.name, LuaList { call: call.clone(), list: list.clone() })),
    )?;
    let unknown = call.function(lua, |_, call, (_, name): (Value, Value)| {
        let known = Vec::from_iter(call.shared.lists.iter().map(|list| &*list.file.name));
        let name = key_text(&name);
        let advice = match known.is_empty() {
            true => "name its file under the config's top-level key `lists`".into(),
            false => suggest(&name, &known),
        };
        Err::<(), _>(Error::runtime(format!("there is no list `{name}`; {advice}")))
    })?;
    let metatable = lua.create_table_from([("__index", unknown)])?;
    metatable.set("__metatable", "lists")?;
    module.set_metatable(Some(metatable))?;
    Ok(module)
}

impl UserData for LuaList {
    fn add_methods<M: UserDataMethods<Self>>(methods: &mut M) {
        // The text may be a client's, so it is no error if it is missing or is not UTF-8.
        methods.add_function("has", |_, (this, text): (Value, Value)| {
            let this = receiver::<Self>(&this, "list", "has")?;
            let text = optional(&text, |text| string("a name or an address", text))?;
            this.call.budget.charge_crossing(text.as_ref().map_or(0, |text| text.len()))?;
            Ok(text.is_some_and(|text| str::from_utf8(&text).is_ok_and(|it| this.list.has(it))))
        });
    }
}
