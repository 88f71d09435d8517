//! The parts of `packet` that need Rust. `dispatch.lua` adds those that every packet uses.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use mlua::{Function, IntoLua, Lua, Result, Table, Value};

use super::actions::send;
use super::arguments::{number, optional, reason, string, unknown_field, wrong_value};
use super::call::{CallContext, check_receiver};
use super::error::{HOST_CHUNK, key_text};
use super::tables;
use crate::model::{Direction, LONGEST_DELAY, Verdict};

#[rustfmt::skip]
pub const NAMES: &[&str] = &[
    "from", "len", "data", "server_ip", "server_port", "decoded", "error", "duplicate", "late",
    "seq_modulus", "byte", "unpack", "drop", "answer", "replace", "delay",
];

/// Described in `nil_if_short.lua`.
pub fn nil_if_short(lua: &Lua) -> Result<Function> {
    lua.load(include_str!("nil_if_short.lua")).set_name(HOST_CHUNK).call(())
}

pub fn fields(lua: &Lua, call: &Rc<CallContext>) -> Result<Table> {
    let fields = lua.create_table()?;

    let drop = call.function(lua, |_, call, (packet, why): (Value, Value)| {
        check_receiver(&packet, "packet", "drop")?;
        call.decide(Verdict::Drop(reason(&why)?));
        Ok(())
    })?;
    fields.set("drop", drop)?;

    let answer = call.function(lua, |_, call, (packet, data, why): (Value, Value, Value)| {
        check_receiver(&packet, "packet", "answer")?;
        let why = reason(&why)?;
        let sender = packet.as_table().map(|it| it.get::<String>("from")).transpose()?;
        let is_clients = sender.as_deref() == Some(Direction::FromClient.sender());
        send(call, if is_clients { Direction::FromServer } else { Direction::FromClient }, &data)?;
        call.decide(Verdict::Answer(why));
        Ok(())
    })?;
    fields.set("answer", answer)?;

    let delay = call.function(lua, |_, call, (packet, span): (Value, Value)| {
        check_receiver(&packet, "packet", "delay")?;
        let (ms, most) = (number("a delay", &span)?, LONGEST_DELAY.as_secs_f64() * 1e3);
        if !(0.0..=most).contains(&ms) {
            return Err(wrong_value("a delay", &format!("from 0 to {most} milliseconds"), ms));
        }
        let asked = &mut call.actions().effects.packet.delay;
        *asked = (*asked).max(Some(Duration::from_secs_f64(ms / 1e3)));
        Ok(())
    })?;
    fields.set("delay", delay)?;

    let shown = fields.clone();
    let replace =
        call.function(lua, move |_, call, (packet, data, why): (Value, Value, Value)| {
            check_receiver(&packet, "packet", "replace")?;
            let bytes = string("a packet's data", &data)?;
            call.budget.charge_bytes(bytes.len())?;
            let (refusal, mut actions) = (optional(&why, reason)?, call.actions());
            actions.replacement = Some(Bytes::copy_from_slice(&bytes));
            actions.effects.packet.refusal = actions.effects.packet.refusal.take().or(refusal);
            if let Some(contents) = &mut *call.contents.borrow_mut() {
                contents.edits.replaced = true;
                contents.edits.is_refusal |= !why.is_nil();
            }
            shown.raw_set("len", bytes.len())?;
            shown.raw_set("data", &data)
        })?;
    fields.set("replace", replace)?;

    let lazy = call.function(lua, |lua, call, (_, key): (Value, Value)| {
        let (server, mut contents) = (call.server.get(), call.contents.borrow_mut());
        let contents = contents.as_mut();
        match &*key_text(&key) {
            "server_ip" => server.map(|server| server.ip().to_string()).into_lua(lua),
            "server_port" => server.map(|server| server.port()).into_lua(lua),
            "decoded" => contents.map(|it| it.table(lua, &call.budget)).transpose()?.into_lua(lua),
            "error" => {
                let error = contents.and_then(|it| it.decoded.error.as_ref());
                error.map(|error| tables::error(lua, error)).transpose()?.into_lua(lua)
            }
            "duplicate" => contents.is_some_and(|it| it.duplicate).into_lua(lua),
            "late" => contents.is_some_and(|it| it.late).into_lua(lua),
            "seq_modulus" => contents.and_then(|it| tables::seq_modulus(&it.decoded)).into_lua(lua),
            unknown => Err(unknown_field("packet", unknown, NAMES)),
        }
    })?;
    fields.set_metatable(Some(lua.create_table_from([("__index", lazy)])?))?;
    Ok(fields)
}

/// Gives the packet the bytes that its edited messages encode to. `fields` is the script's.
pub fn change_data(call: &CallContext, fields: &Table, data: Bytes) -> Result<()> {
    call.actions().replacement = Some(data.clone());
    fields.raw_set("len", data.len())?;
    fields.raw_set("data", bstr::BStr::new(&data))
}
