//! One entry of a list of fields, and the keys that any type may have beside it.

use std::collections::BTreeMap;

use super::scope::{FieldScope, List, Scope, ValueShape};
use super::{codings, conditions, kinds, values};
use crate::config::field::{Field, keyword};
use crate::config::problems::{ValueError, invalid};
use crate::config::tree::Value;
use crate::decode::schema::{self, BODY, Kind, Length, Role, SEQ, Source, Switch};
use crate::model::Name;

const ROLES: [(&str, Role); 5] = [
    ("seq", Role::Seq),
    ("ack", Role::Ack),
    ("ping", Role::Ping),
    ("pong", Role::Pong),
    ("channel", Role::Channel),
];
const OPTIONAL_KEYS: [&str; 13] = [
    "length", "count", "if", "min", "max", "enum", "const", "endian", "role", "message",
    "checksum", "over", "skip",
];
/// The most types, and the most fields in one list.
const MAX_ENTRIES: usize = 1024;
/// The fields that every decoded packet has. A header's fields are placed beside them.
const RESERVED_HEADER_NAMES: [&str; 6] = ["protocol", "kind", "acks", "messages", "error", BODY];

/// A name, and what is written after it.
type Entry<'a> = (&'a str, Field<'a>);

/// A field's keys as written. Any key that is left after reading has no effect, and is reported.
pub type Keys<'a> = BTreeMap<&'static str, Field<'a>>;

/// The names in a list of fields, each with what is written after it.
pub fn entries(list: Field<'_>) -> Vec<Entry<'_>> {
    let help =
        "write a list with one `- NAME: TYPE` for each field, in the order that they are sent";
    if !matches!(list.value(), Value::List(_) | Value::Null { .. }) {
        list.refuse_key(format!("found {}", list.value().kind()), help);
        return Vec::new();
    }
    let mut entries = Vec::new();
    for item in list.items() {
        match item.entries("- x: u8").as_deref() {
            Some(&[entry]) => entries.push(entry),
            Some([]) => item.refuse("this entry is empty", help),
            Some([_, (_, second), ..]) => second.refuse_key(
                "an entry has one name",
                "start each field with `-`, and put its keys under its name, as in `- x: {type: u8, max: 9}`",
            ),
            None => {}
        }
    }
    limited(entries, "fields")
}

/// Refuses and drops the entries that are over the limit.
pub fn limited<'a>(mut entries: Vec<Entry<'a>>, what: &str) -> Vec<Entry<'a>> {
    if let Some(&(_, field)) = entries.get(MAX_ENTRIES) {
        field.refuse_key(format!("there are too many {what}"), format!("keep to {MAX_ENTRIES}"));
        entries.truncate(MAX_ENTRIES);
    }
    entries
}

/// Returns a field's type name without reporting errors.
pub fn type_name(field: Field<'_>) -> Option<String> {
    match field.value() {
        Value::Map(keys) => keys.iter().find(|(key, _)| key.name == "type")?.1.value.scalar(),
        value => value.scalar(),
    }
}

pub fn add<'a>(scope: &mut Scope<'a>, list: &mut List<'a>, (name, at): Entry<'a>) {
    let is_header = list.place == FieldScope::Header;
    let checked = values::key(name, at, if is_header { &RESERVED_HEADER_NAMES } else { &[] });
    let Some((field, shape)) = read(scope, list, checked.unwrap_or_default(), at) else {
        return list.wrong.push(name);
    };
    let has_same_name =
        |other: &schema::Field| other.name == name && (other.is_shown() || field.is_shown());
    let is_number =
        field.count.is_none() && matches!(field.kind, Kind::Integer(it, _) if !it.is_signed());
    if list.fields.iter().any(has_same_name) {
        at.refuse_key("an earlier field has this name", "give each its own");
    } else if list.shape.is_open {
        at.refuse_key(
            "the field before this one takes the rest",
            "give that one a size, or put it last",
        );
    } else if is_header && shape.is_open {
        at.refuse_key(
            "a header cannot take the rest",
            "remove it: with no `messages`, the rest is `body`",
        );
    } else if is_header && name == SEQ && !is_number {
        at.refuse_key(
            "in the header, `seq` is the packet's number",
            "make it unsigned, or rename it",
        );
    } else if field.role.is_some() && list.fields.iter().any(|other| conflicts(other, &field)) {
        at.refuse_key("an earlier field has this role", "give it to one of them");
    }
    let least_bits = if field.condition.is_some() { 0 } else { shape.least_bits };
    list.shape = ValueShape {
        least_bits: list.shape.least_bits.saturating_add(least_bits),
        is_open: shape.is_open && !is_header,
        depth: list.shape.depth.max(shape.depth),
    };
    scope.field_names.insert(field.name.clone());
    list.fields.push(field);
}

/// Two fields may share a role if conditions choose between them.
fn conflicts(one: &schema::Field, other: &schema::Field) -> bool {
    one.role == other.role && (one.condition.is_none() || other.condition.is_none())
}

fn read<'a>(
    scope: &mut Scope<'a>,
    list: &mut List<'a>,
    name: Name,
    at: Field<'a>,
) -> Option<(schema::Field, ValueShape)> {
    let (written, mut keys) = match at.value() {
        Value::Map(keys) if keys.iter().any(|(key, _)| key.name == "switch") => {
            return switch(scope, list, name, at);
        }
        Value::Map(_) => at.table("{type: u8}", |table| {
            let written = table.require("type", "u8");
            let keys = OPTIONAL_KEYS
                .iter()
                .chain(&codings::KEYS)
                .filter_map(|&key| Some((key, table.get(key)?)))
                .collect();
            Some((written?, keys))
        })?,
        Value::List(_) | Value::Null { .. } => {
            let help = "write a type, as in `x: u8`; an array is `{type: u8, count: 4}`";
            at.refuse(format!("found {}", at.value().kind()), help);
            return None;
        }
        _ => (at, Keys::default()),
    };
    let condition = keys.remove("if").and_then(|field| scope.condition(list, field));
    let (kind, constant, mut shape) = kinds::read(scope, list, written, &mut keys)?;
    let mut field = schema::Field { condition, constant, ..schema::Field::new(name, kind) };
    if kinds::built_in(scope, &written.value().scalar()?).is_some_and(|it| it == "channel") {
        field.source = Source::Channel;
    } else if let Some(key) = field.is_shown().then(|| keys.remove("checksum")).flatten() {
        field.source = Source::Checksum(codings::checksum(key, &field.kind, &mut keys)?);
    } else if field.is_shown() {
        if let Some(count) = keys.remove("count") {
            let length = scope.length(list, count, &["rest", "u8", "u16", "varint"])?;
            shape = array(&field.kind, shape, length).map_err(|it| count.report_key(it)).ok()?;
            field.count = Some(length);
        }
        field.role =
            keys.remove("role").and_then(|it| it.parse(|text| role(text, &field, list.place)));
    }
    for (key, unused) in keys {
        let found = format!("`{key}` has no effect on this field");
        let help = match (key, &field.kind) {
            ("length", Kind::Integer(..) | Kind::Float(_)) => "for an array, write `count`",
            _ => "remove it",
        };
        unused.refuse_key(found, help);
    }
    Some((field, shape))
}

/// A field whose type an earlier one chooses.
fn switch<'a>(
    scope: &mut Scope<'a>,
    list: &mut List<'a>,
    name: Name,
    at: Field<'a>,
) -> Option<(schema::Field, ValueShape)> {
    let example = "{1: u8, other: nothing}";
    let (tag, cases, condition) = at.table("{switch: kind, cases: {1: u8}}", |table| {
        let (tag, cases, condition) =
            (table.get("switch"), table.require("cases", example), table.get("if"));
        Some((tag?, limited(cases?.entries(example)?, "cases"), condition))
    })?;
    let (condition, tag_name) =
        (condition.and_then(|it| scope.condition(list, it)), tag.parse(|it| Ok(it.to_owned()))?);
    let (slot, source) = scope.earlier(list, &tag_name, tag)?;
    let tags =
        cases.iter().map(|&(text, case)| match conditions::number(source, Some(text), case) {
            Err(_) if text == "other" => Some(None),
            number => number.map(Some).map_err(|error| case.report_key(error)).ok(),
        });
    let tags: Vec<_> = tags.collect::<Option<_>>()?;
    let mut switch = Switch { slot, cases: Vec::new(), other: None };
    let mut shape = ValueShape {
        least_bits: if cases.is_empty() { 0 } else { usize::MAX },
        ..ValueShape::default()
    };
    for (tag, (_, at)) in tags.into_iter().zip(cases) {
        let (case, its) = match at.value() {
            Value::Text(word) if word == "nothing" && !scope.has_type(word) => {
                (None, ValueShape::default())
            }
            _ => {
                let alone = &mut List { place: FieldScope::Type, ..List::default() };
                scope
                    .beside(list, |scope| read(scope, alone, Name::default(), at))
                    .map(|(case, shape)| (Some(case), shape))?
            }
        };
        let is_sure = case.as_ref().is_some_and(|it| it.condition.is_none());
        shape.least_bits = shape.least_bits.min(if is_sure { its.least_bits } else { 0 });
        (shape.is_open, shape.depth) = (shape.is_open || its.is_open, shape.depth.max(its.depth));
        match tag {
            Some(tag) if switch.cases.iter().any(|(known, _)| *known == tag) => {
                at.refuse_key("this case is there twice", "remove one")
            }
            Some(tag) => switch.cases.push((tag, case)),
            None => switch.other = Some(case),
        }
    }
    Some((
        schema::Field { condition, ..schema::Field::new(name, Kind::Switch(switch.into())) },
        shape,
    ))
}

fn array(kind: &Kind, item: ValueShape, count: Length) -> Result<ValueShape, ValueError> {
    let length = match kind {
        Kind::String(text) | Kind::Utf16(text, _) => text.length,
        Kind::Part(part) => Some(part.length),
        _ => None,
    };
    if item.is_open || matches!(length, Some(Length::Field(_))) {
        let help = "give each a fixed length, or one of its own such as `length: u8`";
        return invalid("the items of an array need sizes of their own", help);
    }
    if item.least_bits == 0 {
        let help = "give their type a field that is always there";
        return invalid("the items of this array could take no room", help);
    }
    if count == Length::Rest && item.least_bits < 8 {
        let found =
            "items of less than a byte cannot be told from the bits that fill up the last one";
        return invalid(found, "count them, as in `count: u8`");
    }
    Ok(ValueShape { depth: item.depth, ..kinds::repeated(count, item.least_bits) })
}

fn role(text: &str, field: &schema::Field, place: FieldScope) -> Result<Role, ValueError> {
    let role = keyword("role", text, &ROLES)?;
    if place == FieldScope::Type || field.count.is_some() {
        let help = "give it to a single value of the header or of a message";
        return invalid("a role cannot be in a type or an array", help);
    }
    let help = match (role, &field.kind) {
        (Role::Ping | Role::Pong, Kind::Integer(..) | Kind::Float(_)) => return Ok(role),
        (Role::Ping | Role::Pong, _) => "make it an integer or a float",
        (Role::Channel, Kind::Integer(it, range)) if !it.is_signed() && *range.end() <= 255 => {
            return Ok(role);
        }
        (Role::Channel, _) => "make it an unsigned integer of at most 255",
        (_, Kind::Integer(it, range)) if !it.is_signed() && *range.end() > 0 => return Ok(role),
        _ => "make it an unsigned integer",
    };
    invalid("this field cannot have that role", help)
}
