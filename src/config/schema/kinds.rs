//! The built-in types, and the keys that only some of them take.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use super::fields::Keys;
use super::scope::{List, Scope, ValueShape};
use super::{codings, proto, values};
use crate::config::field::Field;
use crate::config::problems::invalid;
use crate::config::tree;
use crate::decode::schema::{self, Document, Endian, Float, Integer, Kind, Length, Part, Text};
use crate::model::{Name, Value};

/// Every built-in type that has no width in its name, and the usual ones of those that have.
pub const COMMON: [&str; 17] = [
    "u8", "u16", "u32", "u64", "i8", "i16", "i32", "i64", "f32", "f64", "varint", "zigzag", "bool",
    "string", "bytes", "pad8", "align",
];

/// The built-in types whose names a schema's own types may take.
pub const RARE: [&str; 5] = ["utf16", "json", "msgpack", "protobuf", "channel"];

/// A type, the constant that it must be, and its shape.
type Typed = (Kind, Option<Value>, ValueShape);

pub fn is_built_in(name: &str) -> bool {
    let name = &*name.to_ascii_lowercase();
    COMMON.contains(&name) || ["u", "i", "pad"].iter().any(|it| values::width(name, it).is_some())
}

/// The name of a built-in type in lower case, or `None` for any other.
pub fn built_in(scope: &Scope<'_>, name: &str) -> Option<String> {
    let lower = name.to_ascii_lowercase();
    (is_built_in(name) || (RARE.contains(&&*lower) && !scope.has_type(name))).then_some(lower)
}

/// Removes from `keys` those that apply to the type `written`.
pub fn read<'a>(
    scope: &mut Scope<'a>,
    list: &mut List<'a>,
    written: Field<'a>,
    keys: &mut Keys<'a>,
) -> Option<Typed> {
    let name = written.parse(|text| Ok(text.to_owned()))?;
    let is_part = match built_in(scope, &name).as_deref() {
        Some("json" | "msgpack" | "protobuf") => true,
        None if keys.contains_key("length") => true,
        _ => keys.contains_key("xor") || keys.contains_key("compression"),
    };
    if !is_part {
        return plain(scope, list, (&name, written), keys, false);
    }
    let coding = codings::read(scope, list, keys);
    let Some(length) = keys.remove("length") else {
        written.refuse(
            "this field needs a `length`",
            "give its size in bytes: a type such as `u16`, an earlier field, or `rest`",
        );
        return None;
    };
    let length = scope.length(list, length, &["rest", "u8", "u16", "varint"]);
    let constant = keys.remove_entry("const");
    let content = plain(scope, list, (&name, written), keys, true);
    keys.extend(constant);
    let (length, (kind, _, shape)) = (length?, content?);
    let part = Part { length, coding, content: schema::Field::new(Name::default(), kind) };
    Some((Kind::Part(part.into()), None, ValueShape { depth: shape.depth, ..repeated(length, 8) }))
}

/// A string that `fills` a part needs no length of its own.
fn plain<'a>(
    scope: &mut Scope<'a>,
    list: &mut List<'a>,
    (name, written): (&str, Field<'a>),
    keys: &mut Keys<'a>,
    fills: bool,
) -> Option<Typed> {
    let Some(name) = &built_in(scope, name) else {
        return scope.record(name, written).map(|(kind, shape)| (kind, None, shape));
    };
    let document = |document| Some((Kind::Document(document), None, sized(0)));
    let mut endian = scope.endian;
    if name.starts_with(['u', 'i', 'f'])
        && let Some(field) = keys.remove("endian")
    {
        endian = field.parse(values::endian)?;
    }
    match &**name {
        "json" => document(Document::Json),
        "msgpack" => document(Document::MessagePack),
        "protobuf" => match keys.remove("message") {
            Some(field) => document(Document::Protobuf(proto::message(scope, field)?)),
            None => {
                written.refuse("this type needs a `message`", "name one of the `.proto` file's");
                None
            }
        },
        "channel" if scope.has_carrier && !fills => {
            let format = Integer::Unsigned(8, endian);
            Some((Kind::Integer(format, bounds(keys, format.range())?), None, sized(0)))
        }
        "channel" => {
            written.refuse(
                "only a `carrier` has a channel",
                "for one in the packet, write `{type: u8, role: channel}`",
            );
            None
        }
        "string" | "bytes" | "utf16" if fills => text(name, Some(Length::Rest), endian, keys),
        "bool" => Some((Kind::Bool, None, sized(1))),
        "align" => Some((Kind::Align, None, sized(0))),
        "f32" | "f64" => float(name == "f64", endian, keys),
        "string" | "bytes" | "utf16" => {
            let Some(length) = keys.remove("length") else {
                let help = format!(
                    "write `{{type: {name}, length: u8}}`, or give a number, an earlier field, `nul` or `rest`"
                );
                written.refuse("this type needs a `length`", help);
                return None;
            };
            let length = match length.value() {
                tree::Value::Text(word) if word.eq_ignore_ascii_case("nul") => None,
                tree::Value::Null { spelled: true } => None,
                _ => Some(scope.length(list, length, &["nul", "rest", "u8", "u16", "varint"])?),
            };
            text(name, length, endian, keys)
        }
        _ => match values::width(name, "pad") {
            Some(width) => {
                let padding = Integer::Unsigned(written.parse(|_| width)?, endian);
                let kind = Kind::Integer(padding, padding.range());
                Some((kind, Some(Value::Unsigned(0)), sized(least_bits(padding))))
            }
            None => {
                let format = values::integer_type(name, endian)?;
                integer(written.parse(|_| format)?, keys)
            }
        },
    }
}

fn integer(format: Integer, keys: &mut Keys<'_>) -> Option<Typed> {
    let (range, shape) = (format.range(), sized(least_bits(format)));
    if let Some(field) = keys.remove("const") {
        let constant = format.value(values::integer(field, &range)?);
        return Some((Kind::Integer(format, range), Some(constant), shape));
    }
    let kind = match keys.remove("enum") {
        Some(field) => Kind::Enum(format, names(field, &range)?),
        None => Kind::Integer(format, bounds(keys, range)?),
    };
    Some((kind, None, shape))
}

/// An `enum`: names with their values, or a list of names that count from zero.
fn names(field: Field<'_>, range: &RangeInclusive<i128>) -> Option<Vec<(i128, Name)>> {
    let (mut numbers, mut taken) = (HashSet::new(), HashSet::new());
    let mut add = |at: Field<'_>, number: Option<i128>, name: Option<Name>| {
        let (number, name) = (number?, name?);
        if !range.contains(&number) {
            at.refuse("the type has no value left for this name", "use a wider type");
        } else if !numbers.insert(number) || !taken.insert(name.clone()) {
            at.refuse("this is in the enum twice", "give each value one name");
        }
        Some((number, name))
    };
    let names: Vec<_> = match field.value() {
        tree::Value::List(_) => {
            let items = field.items().into_iter().zip(0..);
            items.map(|(item, number)| add(item, Some(number), item.parse(values::name))).collect()
        }
        _ => {
            let entries = field.entries("enum: {red: 1, blue: 2}")?.into_iter();
            entries
                .map(|(name, it)| add(it, values::integer(it, range), values::key(name, it, &[])))
                .collect()
        }
    };
    let mut names: Vec<_> = names.into_iter().collect::<Option<_>>()?;
    if names.is_empty() {
        field.refuse_key("this needs at least one entry", "write `enum: [red, blue]`");
    }
    names.sort();
    Some(names)
}

fn float(is_double: bool, endian: Endian, keys: &mut Keys<'_>) -> Option<Typed> {
    let largest = if is_double { f64::MAX } else { f32::MAX.into() };
    let is_bounded = keys.contains_key("min") || keys.contains_key("max");
    let read = |field: Field<'_>| field.parse(|text| values::float(text, is_double));
    let range = narrowed(keys, -largest..=largest, read)?;
    let float = Float { is_double, endian, range: is_bounded.then_some(range) };
    Some((Kind::Float(float), None, sized(if is_double { 64 } else { 32 })))
}

fn text(name: &str, length: Option<Length>, endian: Endian, keys: &mut Keys<'_>) -> Option<Typed> {
    let (is_utf8, unit) = (name == "string", if name == "utf16" { 16 } else { 8 });
    let shape = length.map_or(sized(unit), |length| repeated(length, unit));
    let mut sizes = match length {
        Some(Length::Fixed(size)) => 0..=size as i128,
        Some(Length::Prefix(integer)) => integer.range(),
        _ => Integer::Varint.range(),
    };
    let is_alone = is_utf8 && !matches!(length, Some(Length::Field(_)));
    let constant = match is_alone.then(|| keys.remove("const")).flatten() {
        Some(field) => Some(field.parse(|text| {
            if text.contains('\0') || !sizes.contains(&(text.len() as i128)) {
                return invalid("this text does not fit", "check `length`, and use no zero byte");
            }
            Ok(text.into())
        })?),
        None => {
            sizes = bounds(keys, sizes)?;
            None
        }
    };
    let text = Text { is_utf8, length, sizes };
    Some((if unit == 16 { Kind::Utf16(text, endian) } else { Kind::String(text) }, constant, shape))
}

fn bounds(keys: &mut Keys<'_>, widest: RangeInclusive<i128>) -> Option<RangeInclusive<i128>> {
    narrowed(keys, widest.clone(), |field| values::integer(field, &widest))
}

/// Narrows the range `widest` to `min` and `max`.
fn narrowed<T: Copy + PartialOrd>(
    keys: &mut Keys<'_>,
    widest: RangeInclusive<T>,
    read: impl Fn(Field<'_>) -> Option<T>,
) -> Option<RangeInclusive<T>> {
    let (min, max) = (keys.remove("min"), keys.remove("max"));
    let (start, end) =
        (min.map_or(Some(*widest.start()), &read), max.map_or(Some(*widest.end()), &read));
    let range = start?..=end?;
    if let Some(min) = min.filter(|_| range.is_empty()) {
        min.refuse("`min` is above `max`", "swap them");
    }
    Some(range)
}

/// The shape of items that take at least `bits` each.
pub fn repeated(length: Length, bits: usize) -> ValueShape {
    match length {
        Length::Fixed(count) => sized(count.saturating_mul(bits)),
        Length::Prefix(integer) => sized(least_bits(integer)),
        Length::Field(_) => sized(0),
        Length::Rest => ValueShape { is_open: true, ..sized(0) },
    }
}

fn least_bits(integer: Integer) -> usize {
    match integer {
        Integer::Unsigned(width, _) | Integer::Signed(width, _) => width as usize,
        Integer::Varint | Integer::Zigzag => 8,
    }
}

fn sized(least_bits: usize) -> ValueShape {
    ValueShape { least_bits, ..ValueShape::default() }
}
