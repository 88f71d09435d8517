//! Messages of Protocol Buffers as values, and back.
//!
//! A field that was not sent has its default, as it does for the receiver, unless the `.proto` lets
//! the receiver tell. A map is a list of entries, each with `key` and `value`.

use bytes::Bytes;
use prost_reflect::prost::Message;
use prost_reflect::prost::encoding::{
    DecodeContext, WireType, decode_key, decode_varint, skip_field,
};
use prost_reflect::{
    DynamicMessage, Kind, MapKey, MessageDescriptor, ReflectMessage, Value as Proto,
};
use tollbridge_model::{Fields, Value};

use super::document::Bounds;

/// Has the fields that the `.proto` does not declare, and extensions, as they were sent.
const UNKNOWN: &str = "$unknown";

type Result<T> = std::result::Result<T, String>;

pub fn read(kind: &MessageDescriptor, bytes: &[u8], bounds: &mut Bounds) -> Result<Value> {
    count(kind, bytes, &mut Bounds { values_left: &mut bounds.values_left.clone(), depth: 0 })?;
    let message = DynamicMessage::decode(kind.clone(), bytes);
    fields(message.map_err(|error| format!("it is no `{}`: {error}", kind.name()))?, bounds)
}

pub fn write(kind: &MessageDescriptor, value: &Value) -> Result<Vec<u8>> {
    message(kind, value).map(|message| message.encode_to_vec())
}

/// Applies the bounds before the library builds a message. The library reports all other errors.
fn count(kind: &MessageDescriptor, mut bytes: &[u8], bounds: &mut Bounds) -> Result<()> {
    while let Ok((number, wire)) = decode_key(&mut bytes) {
        let mut value = bytes;
        if skip_field(wire, number, &mut bytes, DecodeContext::default()).is_err() {
            break;
        }
        let (mut inner, field) = (bounds.inner()?, kind.get_field(number));
        if wire == WireType::LengthDelimited {
            let _ = decode_varint(&mut value);
        }
        let value = &value[..value.len() - bytes.len()];
        match field.map(|field| field.kind()) {
            Some(Kind::Message(kind)) => count(&kind, value, &mut inner)?,
            None | Some(Kind::String | Kind::Bytes) => {}
            // No packed number takes more than ten bytes.
            Some(_) => (0..value.len() / 10).try_for_each(|_| bounds.inner().map(drop))?,
        }
    }
    Ok(())
}

fn fields(mut message: DynamicMessage, bounds: &mut Bounds) -> Result<Value> {
    let mut fields = Fields::default();
    for field in message.descriptor().fields() {
        let default =
            || (!field.supports_presence()).then(|| Proto::default_value_for_field(&field));
        if let Some(sent) = message.take_field(&field).or_else(default) {
            fields.0.push((field.name().into(), value(sent, &field.kind(), bounds)?));
        }
    }
    let rest = message.encode_to_vec();
    if !rest.is_empty() {
        fields.put(UNKNOWN, Bytes::from(rest));
    }
    Ok(fields.into())
}

fn value(sent: Proto, kind: &Kind, bounds: &mut Bounds) -> Result<Value> {
    let bounds = &mut bounds.inner()?;
    Ok(match (sent, kind) {
        (Proto::Bool(truth), _) => truth.into(),
        (Proto::I32(number), _) => number.into(),
        (Proto::I64(number), _) => number.into(),
        (Proto::U32(number), _) => number.into(),
        (Proto::U64(number), _) => number.into(),
        (Proto::F32(number), _) => number.into(),
        (Proto::F64(number), _) => number.into(),
        (Proto::String(text), _) => text.into(),
        (Proto::Bytes(bytes), _) => bytes.into(),
        (Proto::EnumNumber(number), kind) => {
            let named = kind.as_enum().and_then(|it| it.get_value(number));
            named.map_or(number.into(), |it| it.name().into())
        }
        (Proto::Message(message), _) => fields(message, bounds)?,
        (Proto::List(items), kind) => {
            Value::List(items.into_iter().map(|it| value(it, kind, bounds)).collect::<Result<_>>()?)
        }
        (Proto::Map(entries), kind) => {
            let of_values =
                kind.as_message().map_or(Kind::Bytes, |it| it.map_entry_value_field().kind());
            let mut entries = Vec::from_iter(entries);
            entries.sort_by(|(one, _), (other, _)| one.cmp(other));
            let entry = |(key, it): (MapKey, Proto)| {
                let (key, it) = (value(key.into(), kind, bounds)?, value(it, &of_values, bounds)?);
                Ok(Fields::default().with("key", key).with("value", it).into())
            };
            Value::List(entries.into_iter().map(entry).collect::<Result<_>>()?)
        }
    })
}

fn message(kind: &MessageDescriptor, given: &Value) -> Result<DynamicMessage> {
    let mut message = DynamicMessage::new(kind.clone());
    let fields = match given {
        Value::Map(fields) => &fields.0[..],
        Value::Null => &[],
        Value::List(items) if items.is_empty() => &[],
        _ => return Err("it needs named fields".into()),
    };
    for (name, given) in fields {
        if let (UNKNOWN, Some(rest)) = (&**name, bytes(given)) {
            message.merge(rest).map_err(|error| error.to_string())?;
            continue;
        }
        let field = kind.get_field_by_name(name);
        let field = field.ok_or_else(|| format!("`{}` has no field `{name:.64}`", kind.name()))?;
        let each = |items: &[Value]| -> Result<Vec<_>> {
            items.iter().map(|it| item(&field.kind(), it)).collect()
        };
        let value = match given {
            Value::List(entries) if field.is_map() => each(entries).map(map),
            Value::List(items) if field.is_list() => each(items).map(Proto::List),
            _ if field.is_map() || field.is_list() => Err("it needs a list".into()),
            single => item(&field.kind(), single),
        };
        message.set_field(&field, value.map_err(|why| format!("`{name}`: {why}"))?);
    }
    Ok(message)
}

/// On the wire too, a map is a list of messages whose fields 1 and 2 are a key and its value.
fn map(entries: Vec<Proto>) -> Proto {
    let pair = |entry: &Proto| {
        let field = |number| Some(entry.as_message()?.get_field_by_number(number)?.into_owned());
        Some((field(1)?.into_map_key()?, field(2)?))
    };
    Proto::Map(entries.iter().filter_map(pair).collect())
}

fn item(kind: &Kind, given: &Value) -> Result<Proto> {
    let (whole, number) = match *given {
        Value::Signed(number) => (Some(i128::from(number)), Some(number as f64)),
        Value::Unsigned(number) => (Some(number.into()), Some(number as f64)),
        Value::Float(number) => ((number.fract() == 0.0).then_some(number as i128), Some(number)),
        _ => (None, None),
    };
    let text = bytes(given).and_then(|bytes| str::from_utf8(bytes).ok());
    let value = match (kind, given) {
        (Kind::Message(kind), _) => return message(kind, given).map(Proto::Message),
        (Kind::Bool, &Value::Bool(truth)) => Some(Proto::Bool(truth)),
        (Kind::Bool, _) => None,
        (Kind::Int32 | Kind::Sint32 | Kind::Sfixed32, _) => fitted(whole).map(Proto::I32),
        (Kind::Int64 | Kind::Sint64 | Kind::Sfixed64, _) => fitted(whole).map(Proto::I64),
        (Kind::Uint32 | Kind::Fixed32, _) => fitted(whole).map(Proto::U32),
        // Lua holds the upper half of a `uint64` as a negative integer.
        (Kind::Uint64 | Kind::Fixed64, &Value::Signed(bits)) => {
            Some(Proto::U64(bits.cast_unsigned()))
        }
        (Kind::Uint64 | Kind::Fixed64, _) => fitted(whole).map(Proto::U64),
        (Kind::Float, _) => number.map(|it| Proto::F32(it as f32)),
        (Kind::Double, _) => number.map(Proto::F64),
        (Kind::String, _) => text.map(|it| Proto::String(it.into())),
        (Kind::Bytes, _) => bytes(given).map(|it| Proto::Bytes(Bytes::copy_from_slice(it))),
        (Kind::Enum(names), _) => {
            let named = text.and_then(|name| names.get_value_by_name(name));
            named.map(|it| it.number()).or(fitted(whole)).map(Proto::EnumNumber)
        }
    };
    value.ok_or_else(|| format!("this value is no `{kind:?}`"))
}

fn fitted<T: TryFrom<i128>>(number: Option<i128>) -> Option<T> {
    number?.try_into().ok()
}

fn bytes(value: &Value) -> Option<&[u8]> {
    match value {
        Value::Text(text) => Some(text.as_bytes()),
        Value::Bytes(bytes) => Some(bytes),
        _ => None,
    }
}
