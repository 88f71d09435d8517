//! Encodes the packets that a test gives as tables, and returns decoded packets to it.

use std::rc::Rc;

use mlua::{Error, Lua, Result, Table, Value};

use crate::decode::{Handle, Reading};
use crate::model::{Decoded, Direction};
use crate::script::arguments::wrong_value;
use crate::script::tables::{self, TableReader};
use crate::script::{StepBudget, key_text};

/// `packet` is a list of messages, with the header's fields as named keys.
pub fn encode(
    protocols: &[Rc<Handle>],
    from: Direction,
    packet: &Table,
    budget: &StepBudget,
) -> Result<Vec<u8>> {
    let decoded = read(packet, &mut TableReader::new(budget))?;
    let mut refusal = None;
    for protocol in protocols.iter().filter(|protocol| protocol.is_strict()) {
        match protocol.encode(from, &decoded) {
            Ok(data) => return Ok(data),
            Err(why) => refusal.get_or_insert(why),
        };
    }
    let no_schema = "a packet can be a table only if the route's `decoder` is a schema";
    Err(Error::runtime(refusal.as_deref().unwrap_or(no_schema)))
}

fn read(packet: &Table, reader: &mut TableReader) -> Result<Decoded> {
    let messages = packet.sequence_values().map(|message| reader.message(&message?));
    let mut decoded = Decoded { messages: messages.collect::<Result<_>>()?, ..Decoded::default() };
    let listed = 1..=decoded.messages.len() as i64;
    packet.for_each(|key: Value, value: Value| {
        match key {
            Value::Integer(index) if listed.contains(&index) => {}
            Value::Integer(_) => return Err(wrong_value("messages", "a list", "one with holes")),
            _ if key_text(&key) == "seq" => decoded.seq = Some(reader.unsigned("`seq`", &value)?),
            _ => reader.entry(&mut decoded.extra, &key, &value)?,
        }
        Ok(())
    })?;
    Ok(decoded)
}

/// Adds `decoded` and `error` to the result of a packet.
pub fn describe(lua: &Lua, result: &Table, reading: &Reading, budget: &StepBudget) -> Result<()> {
    let Some((_, decoded)) = &reading.decoded else { return Ok(()) };
    budget.charge(tables::outline_cost(decoded))?;
    result.set("decoded", tables::outline(lua, decoded)?)?;
    result.set("error", decoded.error.as_ref().map(|it| tables::error(lua, it)).transpose()?)
}
