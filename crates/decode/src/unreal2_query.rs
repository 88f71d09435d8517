//! The server queries of Unreal Engine 2 games, such as UT2004 and Killing Floor.

use bytes::Bytes;
use tollbridge_model::Direction::{self, FromClient};
use tollbridge_model::{Decoded, Fields, Message, Name, Value};

use super::reader::{Reader, Result};
use super::unreal::wire::Count;
use super::{Decoder, Protocol, decode};

/// Each type's query and reply.
const NAMES: [[&str; 2]; 3] =
    [["info", "info_reply"], ["rules", "rules_reply"], ["players", "players_reply"]];
/// The type of the query for everything, which is answered with replies of the other types.
const ALL: u8 = 3;
const MAX_ENTRIES: usize = 256;
/// What follows the player counts is shorter than this without the two numbers of the waves.
const TAIL_WITH_WAVES: usize = 19;

#[derive(Clone, Copy)]
pub struct Unreal2Query {
    /// If this is `None`, the reply's length decides.
    pub waves: Option<bool>,
}

impl Unreal2Query {
    fn info(self, reader: &mut Reader) -> Result<Fields> {
        let mut fields = Fields::with_capacity(15);
        numbers(reader, &["server_id"], &mut fields)?;
        strings(reader, &["address"], &mut fields)?;
        numbers(reader, &["game_port", "query_port"], &mut fields)?;
        strings(reader, &["name", "map", "game_type"], &mut fields)?;
        numbers(reader, &["players", "max_players"], &mut fields)?;
        if self.waves.unwrap_or(reader.bytes_left() >= TAIL_WITH_WAVES) {
            numbers(reader, &["wave", "final_wave"], &mut fields)?;
        }
        numbers(reader, &["ping"], &mut fields)?;
        // Older games stop here.
        if !reader.is_empty() {
            numbers(reader, &["flags"], &mut fields)?;
            strings(reader, &["skill"], &mut fields)?;
            fields.put("trailing", reader.rest());
        }
        Ok(fields)
    }
}

impl Protocol for Unreal2Query {
    fn name(&self) -> Name {
        Name::new_static("unreal2-query")
    }

    fn open(&self) -> Box<dyn Decoder> {
        Box::new(*self)
    }

    fn is_foreign(&self, data: &[u8]) -> bool {
        !matches!(data, [_, 0, 0, 0, ..])
    }

    fn recognises(&self, from: Direction, data: &Bytes) -> bool {
        let is_marked = match data[..] {
            // The first byte is the sender's version. An empty list of rules or players is as
            // short as a query, so those two are told only by the versions that query tools send.
            [0x78 | 0x79, 0, 0, 0, _] | [0x7a..=0x80, 0, 0, 0, 0 | ALL] => from == FromClient,
            // The header of RTP starts so too, and zeros would pass for a list of empty rules.
            [_, 0, 0, 0, 1, 0, ..] => false,
            [0x78..=0x80, 0, 0, 0, _, _, ..] => from != FromClient,
            _ => false,
        };
        is_marked && decode(self, &mut { *self }, from, data).error.is_none()
    }
}

impl Decoder for Unreal2Query {
    fn decode(&mut self, from: Direction, data: &Bytes, out: &mut Decoded) -> Result<()> {
        out.kind = Name::new_static(if from == FromClient { "query" } else { "reply" });
        let reader = &mut Reader::new(data);
        out.extra.put("version", reader.u32_le("version")?);
        let start = reader.clone();
        let number = reader.u8("type")?;
        let name = match NAMES.get(usize::from(number)) {
            Some(names) => names[from as usize],
            None if (number, from) == (ALL, FromClient) => "all",
            None => return Err(start.error("type", "it is not 0, 1 or 2, or in a query 3")),
        };
        let fields = match number {
            _ if from == FromClient => Fields::default(),
            0 => self.info(reader)?,
            1 => list(reader, "rules", rule)?,
            _ => list(reader, "players", player)?,
        };
        if !reader.is_empty() {
            return Err(reader.error("query", "more bytes follow it"));
        }
        out.messages.push(Message::new(name, fields));
        Ok(())
    }
}

fn list(
    reader: &mut Reader,
    name: &'static str,
    entry: fn(&mut Reader) -> Result<Value>,
) -> Result<Fields> {
    let mut entries = Vec::new();
    while !reader.is_empty() {
        reader.check_limit(name, entries.len(), MAX_ENTRIES)?;
        entries.push(entry(reader)?);
    }
    Ok(Fields::with_capacity(1).with(name, entries))
}

/// Returns a pair and not a map entry, since keys repeat.
fn rule(reader: &mut Reader) -> Result<Value> {
    let key = reader.string("rule.key", Count::Compact)?;
    Ok(vec![key.into(), reader.string("rule.value", Count::Compact)?.into()].into())
}

fn player(reader: &mut Reader) -> Result<Value> {
    let mut fields = Fields::with_capacity(5);
    numbers(reader, &["id"], &mut fields)?;
    strings(reader, &["name"], &mut fields)?;
    numbers(reader, &["ping", "score"], &mut fields)?;
    Ok(fields.with("stats_id", reader.u32_le("stats_id")?).into())
}

fn numbers(reader: &mut Reader, keys: &[&'static str], fields: &mut Fields) -> Result<()> {
    keys.iter().try_for_each(|key| reader.i32(key).map(|number| fields.put(key, number)))
}

fn strings(reader: &mut Reader, keys: &[&'static str], fields: &mut Fields) -> Result<()> {
    keys.iter()
        .try_for_each(|key| reader.string(key, Count::Compact).map(|text| fields.put(key, text)))
}
