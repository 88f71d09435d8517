//! Reads a schema file into a checked [`Schema`]. This file handles the top-level keys and
//! messages.
//!
//! `fields` and `kinds` read one field, `scope` resolves the names in it, and `values` has the
//! parsers.

mod fields;
mod kinds;
mod scope;
mod values;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use scope::{List, Scope};

use super::field::{Field, keyword, read_yaml};
use super::problems::ConfigError;
use super::variables::{Env, process_env};
use super::{Files, file, scripts, units};
use crate::decode::schema::{BitOrder, Endian, Id, Layout, Messages, Schema, UNKNOWN};
use crate::model::Direction;

const MESSAGES: &str = "{Chat: {id: 1, fields: [{text: {type: string, length: u8}}]}}";
const BIT_ORDERS: [(&str, BitOrder); 2] = [("lsb", BitOrder::Lsb), ("msb", BitOrder::Msb)];

/// `path` names the file in messages.
pub fn parse_schema(text: &str, path: &Path) -> Result<Schema, ConfigError> {
    parse(text, path, &process_env)
}

pub fn load(path: &Path, env: Env<'_>, files: &Files) -> Result<Schema, ConfigError> {
    parse(&file::read_config(files, path)?, path, env)
}

fn parse(text: &str, path: &Path, env: Env<'_>) -> Result<Schema, ConfigError> {
    // Nothing is masked, because in a schema `token` or `password` is only a field's name.
    read_yaml(text, path, str::to_owned, env, &Arc::default(), read)
}

fn read(root: Field<'_>) -> Option<Schema> {
    root.table("protocol: arena", |table| {
        let name = table.require("protocol", "arena").and_then(|it| it.parse(values::protocol));
        let endian = table.parse("endian", values::endian).unwrap_or(Endian::Little);
        let bit_order = table.parse("bit_order", |text| keyword("bit order", text, &BIT_ORDERS));
        let natural = if endian == Endian::Little { BitOrder::Lsb } else { BitOrder::Msb };
        let (header, types) = (table.get("header"), table.get("types"));
        let mut scope = Scope::new(endian, types);
        scope.read_header(header);
        let messages = match (table.get("message"), table.get("messages")) {
            (envelope, Some(listed)) => messages(&mut scope, envelope, listed),
            (Some(envelope), None) if !table.has_typo_of("messages") => {
                let help = format!("remove it, or add `messages: {MESSAGES}`");
                envelope.refuse_key("`message` has no effect without `messages`", help);
                None
            }
            (_, None) => None,
        };
        let (header, slots) = scope.finish();
        let bit_order = bit_order.unwrap_or(natural);
        Some(Schema { name: name?, bit_order, header, messages, slots })
    })
}

fn messages<'a>(
    scope: &mut Scope<'a>,
    envelope: Option<Field<'a>>,
    listed: Field<'a>,
) -> Option<Messages> {
    let envelope = envelope.map_or(Some(Messages::default()), |it| read_envelope(scope, it));
    let entries = listed.entries(&format!("messages: {MESSAGES}"))?;
    if entries.is_empty() {
        let help = "add one, or remove `messages` to leave the body opaque";
        listed.refuse_key("there are no messages", help);
    }
    let (id, mut taken) = (envelope.as_ref().map(|it| it.id), HashMap::new());
    let mut layouts = Vec::new();
    for (name, field) in entries {
        let Some(layout) = layout(scope, id, name, field) else { continue };
        let senders = Direction::BOTH.into_iter().filter(|it| layout.from != Some(it.reverse()));
        let rivals: Vec<_> =
            senders.filter_map(|it| taken.insert((layout.id, it.sender()), name)).collect();
        if let Some(rival) = rivals.first() {
            let help = match id {
                Some(Id::Implied) => "add `message: {id: u8}`, and give each an `id`",
                _ => "give each its own `id`, or a different `from`",
            };
            field.refuse_key(format!("this cannot be told from `{rival}`"), help);
        }
        layouts.push(layout);
    }
    layouts.sort_by_key(|layout| layout.id);
    Some(Messages { layouts, ..envelope? })
}

/// Reads the key `message`, which describes the id and length around every message's fields.
fn read_envelope<'a>(scope: &mut Scope<'a>, field: Field<'a>) -> Option<Messages> {
    field.table("message: {id: u8}", |table| {
        let id = table.require("id", "u8").and_then(|field| scope.id(field));
        let endian = scope.endian;
        let length = table.parse("length", |text| values::unsigned(text, endian));
        let repeat = table.get("repeat").filter(|it| it.parse(units::boolean) == Some(true));
        if let (Some(repeat), Some(Id::Header(_))) = (repeat, id) {
            let help = "give `id` a type, such as `u8`, so that each message has its own";
            repeat.refuse_key("the header has the id of only one message", help);
        }
        let condition = table.get("if").and_then(|it| scope.condition(&mut List::default(), it));
        Some(Messages { id: id?, length, repeat: repeat.is_some(), condition, layouts: Vec::new() })
    })
}

/// `format` is `None` if `message` is invalid.
fn layout<'a>(
    scope: &mut Scope<'a>,
    format: Option<Id>,
    name: &str,
    field: Field<'a>,
) -> Option<Layout> {
    let name = values::key(name, field, &[UNKNOWN]);
    field.table("{id: 1, fields: [{x: u8}]}", |table| {
        let id = match format.map(|format| scope.ids(format)) {
            Some(Some(ids)) => table.require("id", "1").and_then(|it| values::integer(it, &ids)),
            Some(None) => match table.get("id") {
                Some(id) => {
                    let help = "say how it is sent, as in `message: {id: u8}`";
                    id.refuse_key("an `id` has no place in the packet", help);
                    None
                }
                None => Some(0),
            },
            None => table.get("id").and(None),
        };
        let from = table.get("from").map_or(Some(None), |it| it.parse(scripts::sender).map(Some));
        let fields = scope.message(table.get("fields"));
        Some(Layout { name: name?, id: id? as u64, from: from?, fields })
    })
}
