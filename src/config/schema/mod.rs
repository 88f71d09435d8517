//! Reads a schema file into a checked [`Schema`]. This file handles the top-level keys.
//!
//! `messages` reads the groups of messages. `fields`, `kinds` and `codings` read one field, `scope`
//! and `conditions` resolve the names in it, and `values` has the parsers.

mod codings;
mod conditions;
mod fields;
mod kinds;
mod messages;
mod proto;
mod scope;
mod values;

use std::path::Path;
use std::sync::Arc;

use scope::{List, Scope};

use super::field::{Field, keyword, read_yaml};
use super::problems::ConfigError;
use super::variables::{Env, process_env};
use super::{Files, file};
use crate::decode::schema::{BitOrder, CARRIERS, Carrier, Endian, Schema};

const BIT_ORDERS: [(&str, BitOrder); 2] = [("lsb", BitOrder::Lsb), ("msb", BitOrder::Msb)];

/// `path` names the file in messages.
pub fn parse_schema(text: &str, path: &Path) -> Result<Schema, ConfigError> {
    parse(text, path, &process_env, &Arc::default())
}

pub fn load(path: &Path, env: Env<'_>, files: &Arc<Files>) -> Result<Schema, ConfigError> {
    parse(&file::read_config(files, path)?, path, env, files)
}

fn parse(text: &str, path: &Path, env: Env<'_>, files: &Arc<Files>) -> Result<Schema, ConfigError> {
    // Nothing is masked, because in a schema `token` or `password` is only a field's name.
    read_yaml(text, path, str::to_owned, env, files, read)
}

fn read(root: Field<'_>) -> Option<Schema> {
    root.table("protocol: arena", |table| {
        let name = table.require("protocol", "arena").and_then(|it| it.parse(values::protocol));
        let endian = table.parse("endian", values::endian).unwrap_or(Endian::Little);
        let bit_order = table.parse("bit_order", |text| keyword("bit order", text, &BIT_ORDERS));
        let natural = if endian == Endian::Little { BitOrder::Lsb } else { BitOrder::Msb };
        let (header, types, carried) =
            (table.get("header"), table.get("types"), table.get("carrier"));
        let mut scope = Scope::new(endian, types);
        (scope.has_carrier, scope.protos) =
            (carried.is_some(), table.get("proto").map(proto::compile));
        let coding = codings::of_section(&mut scope, &mut List::default(), table);
        scope.read_header(header);
        let groups = messages::read(&mut scope, table);
        let descriptors = scope.protos.iter().flatten().flat_map(|it| it.encode_to_vec()).collect();
        let (header, slots, field_names) = scope.finish();
        let (bit_order, carrier) = (
            bit_order.unwrap_or(natural),
            carried
                .and_then(|it| it.parse(|text| keyword("carrier", text, &CARRIERS)))
                .map(Carrier::new),
        );
        Some(Schema {
            name: name?,
            bit_order,
            carrier,
            coding,
            header,
            groups,
            slots,
            field_names,
            descriptors,
        })
    })
}
