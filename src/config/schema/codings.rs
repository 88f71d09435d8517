//! The keys that say how bytes are compressed, XORed and checked.

use data_encoding::HEXLOWER_PERMISSIVE;

use super::fields::Keys;
use super::scope::{List, Scope};
use super::values;
use crate::config::field::{Field, Section, keyword};
use crate::config::problems::{ValueError, invalid};
use crate::config::tree::Value;
use crate::decode::schema::{
    ALGORITHMS, COMPRESSIONS, Checksum, Coding, Compressed, Coverage, Integer, Kind, Length,
    MAX_VALUES,
};

pub const KEYS: [&str; 4] = ["xor", "compression", "compressed_if", "plain_size"];
const COVERAGES: [(&str, Coverage); 3] =
    [("before", Coverage::Before), ("after", Coverage::After), ("all", Coverage::All)];

/// For a whole packet, or for a group's messages.
pub fn of_section<'a>(
    scope: &mut Scope<'a>,
    list: &mut List<'a>,
    table: &mut Section<'a>,
) -> Coding {
    let mut keys: Keys = KEYS.iter().filter_map(|&key| Some((key, table.get(key)?))).collect();
    let coding = read(scope, list, &mut keys);
    for (key, unused) in keys {
        unused.refuse_key(format!("`{key}` has no effect without `compression`"), "remove it");
    }
    coding
}

/// Removes from `keys` those that it uses.
pub fn read<'a>(scope: &mut Scope<'a>, list: &mut List<'a>, keys: &mut Keys<'a>) -> Coding {
    let key = keys.remove("xor").and_then(xor_key).unwrap_or_default();
    let compressed = keys.remove("compression").and_then(|field| {
        let format = field.parse(|text| keyword("compression", text, &COMPRESSIONS));
        let condition = keys.remove("compressed_if").and_then(|it| scope.condition(list, it));
        let size = keys.remove("plain_size").and_then(|field| {
            let size = scope.length(list, field, &["u16", "u32", "varint"]);
            if size == Some(Length::Rest) {
                field.refuse(
                    "this is no size",
                    "name an earlier field, or write a type such as `u32`",
                );
            }
            size
        });
        Some(Compressed { format: format?, condition, size })
    });
    Coding { key, compressed }
}

fn xor_key(field: Field<'_>) -> Option<Vec<u8>> {
    let help = "write one byte, as in `0x5a`, or several in quotes, as in `\"5a 01 ff\"`";
    field.parse(|text| match field.value() {
        Value::Text(_) if !text.starts_with("0x") => {
            let key = HEXLOWER_PERMISSIVE.decode(text.replace(' ', "").as_bytes()).ok();
            key.filter(|it| !it.is_empty())
                .ok_or_else(|| ValueError::new("these are not bytes in hexadecimal", help))
        }
        _ => values::number(text, &(0..=255))
            .map(|byte| vec![byte as u8])
            .or(invalid("this is not one byte", help)),
    })
}

/// Reads `checksum` and the keys that go with it.
pub fn checksum(field: Field<'_>, kind: &Kind, keys: &mut Keys<'_>) -> Option<Checksum> {
    let algorithm = field.parse(|text| keyword("checksum", text, &ALGORITHMS));
    let skip =
        keys.remove("skip").map_or(Some(0), |it| values::integer(it, &(0..=MAX_VALUES as i128)));
    let Some(over) = keys.remove("over") else {
        field.refuse_key("a checksum needs `over`", "add `over: before`, `after` or `all`");
        return None;
    };
    let coverage = over.parse(|text| keyword("part of the packet", text, &COVERAGES));
    let size = match kind {
        Kind::Integer(it @ Integer::Unsigned(width, _), range)
            if width % 8 == 0 && *range == it.range() =>
        {
            width / 8
        }
        _ => {
            field.refuse_key(
                "this field cannot hold a checksum",
                "make it a plain `u8`, `u16` or `u32`",
            );
            return None;
        }
    };
    Some(Checksum {
        algorithm: algorithm?,
        coverage: coverage?,
        skip: skip? as usize,
        size: size as usize,
    })
}
