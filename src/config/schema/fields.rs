//! One entry of a list of fields, and the keys that any type may have beside it.

use super::scope::{FieldScope, List, MAX_ENTRIES, Scope, ValueShape};
use super::{kinds, values};
use crate::config::field::{Field, keyword};
use crate::config::problems::ValueError;
use crate::config::tree::Value;
use crate::decode::schema::{self, BODY, Kind, Length, Role, SEQ};
use crate::model::Name;

const ROLES: [(&str, Role); 4] =
    [("seq", Role::Seq), ("ack", Role::Ack), ("ping", Role::Ping), ("pong", Role::Pong)];
/// The fields that every decoded packet has. A header's fields are placed beside them.
const OUTLINE: [&str; 6] = ["protocol", "kind", "acks", "messages", "error", BODY];

/// A field's keys as written. Any key that is left after reading has no effect, and is reported.
#[derive(Default)]
pub struct Keys<'a>(Vec<(&'static str, Field<'a>)>);

impl<'a> Keys<'a> {
    const OPTIONAL: [&'static str; 9] =
        ["length", "count", "if", "min", "max", "enum", "const", "endian", "role"];

    pub fn has(&self, key: &str) -> bool {
        self.0.iter().any(|&(known, _)| known == key)
    }

    pub fn take(&mut self, key: &str) -> Option<Field<'a>> {
        let index = self.0.iter().position(|&(known, _)| known == key)?;
        Some(self.0.remove(index).1)
    }
}

/// The names in a list of fields, each with what is written after it.
pub fn entries(list: Field<'_>) -> Vec<(&str, Field<'_>)> {
    let help =
        "write a list with one `- NAME: TYPE` for each field, in the order that they are sent";
    if !matches!(list.value(), Value::List(_) | Value::Null { .. }) {
        list.refuse_key(ValueError::new(format!("found {}", list.value().kind()), help));
        return Vec::new();
    }
    let mut entries = Vec::new();
    for item in list.items() {
        match item.entries("- x: u8").as_deref() {
            Some(&[entry]) => entries.push(entry),
            Some([]) => item.refuse(ValueError::new("this entry is empty", help)),
            Some([_, (_, second), ..]) => second.refuse_key(ValueError::new(
                "an entry has one name",
                "start each field with `-`, and put its keys under its name, as in `- x: {type: u8, max: 9}`",
            )),
            None => {}
        }
    }
    if let Some(&(_, field)) = entries.get(MAX_ENTRIES) {
        field.refuse_key(ValueError::new(
            "there are too many fields",
            format!("keep to {MAX_ENTRIES}"),
        ));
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

pub fn add<'a>(
    scope: &mut Scope<'a>,
    list: &mut List<'a>,
    place: FieldScope,
    name: &'a str,
    at: Field<'a>,
) {
    let checked = values::key(name, at, if place == FieldScope::Header { &OUTLINE } else { &[] });
    let Some((field, shape)) = read(scope, list, place, checked.unwrap_or_default(), at) else {
        return list.wrong.push(name);
    };
    let is_twin =
        |other: &schema::Field| other.name == name && (other.is_shown() || field.is_shown());
    let is_number =
        field.count.is_none() && matches!(field.kind, Kind::Integer(it, _) if !it.is_signed());
    let refuse = |found: &str, help: &str| at.refuse_key(ValueError::new(found, help));
    if list.fields.iter().any(is_twin) {
        refuse("an earlier field has this name", "give each its own");
    } else if list.shape.is_open {
        refuse("the field before this one takes the rest", "give that one a size, or put it last");
    } else if place == FieldScope::Header && shape.is_open {
        refuse(
            "a header cannot take the rest",
            "remove it: with no `messages`, the rest is `body`",
        );
    } else if place == FieldScope::Header && name == SEQ && !is_number {
        refuse("in the header, `seq` is the packet's number", "make it unsigned, or rename it");
    } else if field.role.is_some() && list.fields.iter().any(|other| conflicts(other, &field)) {
        refuse("an earlier field has this role", "give it to one of them");
    }
    let least_bits = if field.condition.is_some() { 0 } else { shape.least_bits };
    list.shape = ValueShape {
        least_bits: list.shape.least_bits.saturating_add(least_bits),
        is_open: shape.is_open && place != FieldScope::Header,
        depth: list.shape.depth.max(shape.depth),
    };
    list.fields.push(field);
}

/// Two fields may share a role if conditions choose between them.
fn conflicts(one: &schema::Field, other: &schema::Field) -> bool {
    one.role == other.role && (one.condition.is_none() || other.condition.is_none())
}

fn read<'a>(
    scope: &mut Scope<'a>,
    list: &mut List<'a>,
    place: FieldScope,
    name: Name,
    at: Field<'a>,
) -> Option<(schema::Field, ValueShape)> {
    let (written, mut keys) = match at.value() {
        Value::Map(_) => at.table("{type: u8}", |table| {
            let written = table.require("type", "u8");
            let keys = Keys::OPTIONAL.iter().filter_map(|&key| Some((key, table.get(key)?)));
            let keys = Keys(keys.collect());
            Some((written?, keys))
        })?,
        Value::List(_) | Value::Null { .. } => {
            let help = "write a type, as in `x: u8`; an array is `{type: u8, count: 4}`";
            at.refuse(ValueError::new(format!("found {}", at.value().kind()), help));
            return None;
        }
        _ => (at, Keys::default()),
    };
    let condition = keys.take("if").and_then(|field| scope.condition(list, field));
    let (kind, constant, mut shape) = kinds::read(scope, list, written, &mut keys)?;
    let mut field =
        schema::Field { name, kind, count: None, condition, constant, role: None, slot: None };
    if field.is_shown() {
        if let Some(count) = keys.take("count") {
            let length = scope.length(list, count, &["rest", "u8", "u16", "varint"])?;
            shape = array(&field.kind, shape, length).map_err(|it| count.refuse_key(it)).ok()?;
            field.count = Some(length);
        }
        field.role = keys.take("role").and_then(|it| it.parse(|text| role(text, &field, place)));
    }
    for (key, unused) in keys.0 {
        let found = format!("`{key}` has no effect on this field");
        let help = match (key, &field.kind) {
            ("length", Kind::Integer(..) | Kind::Float(_) | Kind::Record(_)) => {
                "for an array, write `count`"
            }
            _ => "remove it",
        };
        unused.refuse_key(ValueError::new(found, help));
    }
    Some((field, shape))
}

fn array(kind: &Kind, item: ValueShape, count: Length) -> Result<ValueShape, ValueError> {
    if item.is_open
        || matches!(kind, Kind::String(it) if matches!(it.length, Some(Length::Field(_))))
    {
        let help = "give each a fixed length, or one of its own such as `length: u8`";
        return Err(ValueError::new("the items of an array need sizes of their own", help));
    }
    if item.least_bits == 0 {
        let help = "give their type a field that is always there";
        return Err(ValueError::new("the items of this array could take no room", help));
    }
    if count == Length::Rest && item.least_bits < 8 {
        let found =
            "items of less than a byte cannot be told from the bits that fill up the last one";
        return Err(ValueError::new(found, "count them, as in `count: u8`"));
    }
    Ok(ValueShape { depth: item.depth, ..kinds::repeated(count, item.least_bits) })
}

fn role(text: &str, field: &schema::Field, place: FieldScope) -> Result<Role, ValueError> {
    let role = keyword("role", text, &ROLES)?;
    if place == FieldScope::Type || field.count.is_some() {
        let help = "give it to a single value of the header or of a message";
        return Err(ValueError::new("a role cannot be in a type or an array", help));
    }
    match (role, &field.kind) {
        (Role::Ping | Role::Pong, Kind::Integer(..) | Kind::Float(_)) => Ok(role),
        (Role::Ping | Role::Pong, _) => Err(ValueError::new(
            "this field cannot have that role",
            "make it an integer or a float",
        )),
        (_, Kind::Integer(integer, range)) if !integer.is_signed() && *range.end() > 0 => Ok(role),
        _ => {
            Err(ValueError::new("this field cannot have that role", "make it an unsigned integer"))
        }
    }
}
