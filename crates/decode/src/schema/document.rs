//! Bodies that describe themselves: JSON and MessagePack, and with a `.proto`, Protocol Buffers.

use std::collections::HashSet;
use std::fmt;

use bytes::Bytes;
use prost_reflect::MessageDescriptor;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer, ser};
use tollbridge_model::{Fields, Name, Value};

use super::{MAX_NESTING, protobuf, too_deep, too_many_values};

/// Has those of a map's entries whose keys cannot be names, as a list of pairs. The others keep their
/// names, so that adding such an entry hides nothing from a filter.
const PAIRS: &str = "$pairs";
/// The one key of a map that stands for a MessagePack extension, as its type and its bytes.
const EXTENSION: &str = "$ext";

pub enum Document {
    Json,
    MessagePack,
    Protobuf(MessageDescriptor),
}

/// Counts a document's values against the packet's, and its depth.
pub(super) struct Bounds<'a> {
    pub values_left: &'a mut usize,
    pub depth: usize,
}

/// A value on its way out. Unlike [`Value`]'s own serialization, this can be read back.
struct Written<'a, const IS_JSON: bool>(&'a Value);

impl Document {
    pub(super) fn read(&self, mut bytes: &[u8], values_left: &mut usize) -> Result<Value, String> {
        let mut bounds = Bounds { values_left, depth: 0 };
        match self {
            Self::Json => {
                let mut json = serde_json::Deserializer::from_slice(bytes);
                let value = bounds.deserialize(&mut json).and_then(|it| json.end().map(|()| it));
                value.map_err(|error| format!("it is not JSON: {error}"))
            }
            Self::MessagePack => {
                let value = bounds.deserialize(&mut rmp_serde::Deserializer::new(&mut bytes));
                let value = value.map_err(|error| format!("it is not MessagePack: {error}"))?;
                bytes.is_empty().then_some(value).ok_or("more follows its MessagePack value".into())
            }
            Self::Protobuf(message) => protobuf::read(message, bytes, &mut bounds),
        }
    }

    pub(super) fn write(&self, value: &Value) -> Result<Vec<u8>, String> {
        match self {
            Self::Json => serde_json::to_vec(&Written::<true>(value)).map_err(|it| it.to_string()),
            Self::MessagePack => {
                rmp_serde::to_vec(&Written::<false>(value)).map_err(|it| it.to_string())
            }
            Self::Protobuf(message) => protobuf::write(message, value),
        }
    }
}

impl Bounds<'_> {
    /// Counts one more value, and gives the bounds for it.
    pub fn inner(&mut self) -> Result<Bounds<'_>, String> {
        *self.values_left = self.values_left.checked_sub(1).ok_or_else(too_many_values)?;
        let depth = Some(self.depth + 1).filter(|&it| it <= MAX_NESTING).ok_or_else(too_deep)?;
        Ok(Bounds { values_left: self.values_left, depth })
    }
}

impl<'de> DeserializeSeed<'de> for &mut Bounds<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Value, D::Error> {
        input.deserialize_any(self.inner().map_err(de::Error::custom)?)
    }
}

impl<'de> Visitor<'de> for Bounds<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, truth: bool) -> Result<Value, E> {
        Ok(truth.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Value, E> {
        Ok(Bytes::copy_from_slice(bytes).into())
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(mut self, input: D) -> Result<Value, D::Error> {
        Ok(Fields::default().with(EXTENSION, self.deserialize(input)?).into())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut input: A) -> Result<Value, A::Error> {
        let items = std::iter::from_fn(|| input.next_element_seed(&mut self).transpose());
        items.collect::<Result<_, _>>().map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut input: A) -> Result<Value, A::Error> {
        let (mut named, mut pairs, mut keys) = (Vec::new(), Vec::new(), HashSet::new());
        while let Some(key) = input.next_key_seed(&mut self)? {
            // Receivers differ on which of the two they take.
            if !keys.insert(rmp_serde::to_vec(&Written::<false>(&key)).unwrap_or_default()) {
                return Err(de::Error::custom("a key is there twice"));
            }
            match (key, input.next_value_seed(&mut self)?) {
                (Value::Text(name), value) if name != PAIRS && name != EXTENSION => {
                    named.push((name, value))
                }
                (key, value) => pairs.push(Value::List(vec![key, value])),
            }
        }
        let fields = Fields(named);
        Ok(if pairs.is_empty() { fields } else { fields.with(PAIRS, pairs) }.into())
    }
}

impl<const IS_JSON: bool> Serialize for Written<'_, IS_JSON> {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Float(number) if IS_JSON && !number.is_finite() => {
                Err(ser::Error::custom("JSON has only finite numbers"))
            }
            Value::Bytes(_) if IS_JSON => Err(ser::Error::custom("JSON has only UTF-8 strings")),
            // A receiver that wants 64 bits takes 32, but not the other way round.
            &Value::Float(number) if !IS_JSON && f64::from(number as f32) == number => {
                output.serialize_f32(number as f32)
            }
            Value::Bytes(bytes) => output.serialize_bytes(bytes),
            Value::List(items) => output.collect_seq(items.iter().map(Self)),
            Value::Map(Fields(fields)) => match &fields[..] {
                [(name, value)] if name == EXTENSION => match pair(value)? {
                    [Value::Signed(kind), bytes] => output.serialize_newtype_struct(
                        rmp_serde::MSGPACK_EXT_STRUCT_NAME,
                        &(*kind as i8, Self(bytes)),
                    ),
                    _ => Err(ser::Error::custom("an extension cannot be replaced")),
                },
                _ => {
                    let pairs = fields.iter().find_map(pairs_in).unwrap_or_default();
                    let named = Vec::from_iter(fields.iter().filter(|it| pairs_in(it).is_none()));
                    let mut map = output.serialize_map(Some(named.len() + pairs.len()))?;
                    for (name, value) in named {
                        map.serialize_entry(&**name, &Self(value))?;
                    }
                    for entry in pairs {
                        let [key, value] = pair(entry)?;
                        map.serialize_entry(&Self(key), &Self(value))?;
                    }
                    map.end()
                }
            },
            plain => plain.serialize(output),
        }
    }
}

fn pairs_in((name, value): &(Name, Value)) -> Option<&[Value]> {
    match value {
        Value::List(pairs) if name == PAIRS => Some(pairs),
        _ => None,
    }
}

fn pair<E: ser::Error>(value: &Value) -> Result<&[Value; 2], E> {
    let items = if let Value::List(items) = value { &items[..] } else { &[] };
    items.try_into().map_err(|_| E::custom("it needs a list of two values"))
}
