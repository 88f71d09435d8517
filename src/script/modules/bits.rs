//! `bits`: fields that do not start or end on a byte.

use std::rc::Rc;

use mlua::{Error, Lua, Result, Table, Value};

use crate::script::arguments::{integer, optional, string};
use crate::script::call::CallContext;

pub fn module(lua: &Lua, call: &Rc<CallContext>) -> Result<Table> {
    lua.create_table_from([("read", call.function(lua, read)?)])
}

fn read(_: &Lua, _: &Rc<CallContext>, values: (Value, Value, Value, Value)) -> Result<Option<i64>> {
    let data = string("the data", &values.0)?;
    let offset = integer("the offset", &values.1, 0..=i64::MAX)? as usize;
    let width = integer("the width", &values.2, 0..=64)? as usize;
    let msb_first = match optional(&values.3, |order| string("the order", order))?.as_deref() {
        None | Some(b"msb") => true,
        Some(b"lsb") => false,
        Some(_) => return Err(Error::runtime(r#"the order must be "msb" or "lsb""#)),
    };
    let Some(bytes) = data.get(offset / 8..(offset + width).div_ceil(8)) else { return Ok(None) };

    // A field of 64 bits touches up to nine bytes.
    let append = |all: u128, &byte: &u8| all << 8 | u128::from(byte);
    let field = if msb_first {
        bytes.iter().fold(0, append) >> (8 * bytes.len() - offset % 8 - width)
    } else {
        bytes.iter().rev().fold(0, append) >> (offset % 8)
    };
    Ok(Some((field & ((1 << width) - 1)) as i64))
}
