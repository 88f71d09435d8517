//! From a header and messages back to a packet's bytes.

use std::mem;

use tollbridge_model::{Decoded, Direction, Fields, Message, Name, Value};

use super::bits::{BitWriter, narrow, widen};
use super::{BODY, MAX_VALUES, SEQ, UNKNOWN, check_range, holds, path, too_many_values};
use super::{Endian, Field, Float, Id, Integer, Kind, Length, Messages, Role, Schema, Text};

type Result<T, E = EncodeError> = std::result::Result<T, E>;

/// The largest packet that a route can carry.
const MAX_SIZE: usize = 16 << 20;
static NO_FIELDS: Fields = Fields(Vec::new());

/// The field's name is filled in as the error propagates.
struct EncodeError {
    field: Name,
    problem: String,
}

struct Walk<'a> {
    schema: &'a Schema,
    from: Direction,
    output: BitWriter,
    slots: Vec<i128>,
    values_left: usize,
    /// A field extends to the end of the output, so nothing may be written after it.
    is_closed: bool,
}

pub fn packet(schema: &Schema, from: Direction, decoded: &Decoded) -> Result<Vec<u8>, String> {
    let (output, slots) = (BitWriter::new(schema.bit_order), vec![0; schema.slots]);
    let mut walk = Walk { schema, from, output, slots, values_left: MAX_VALUES, is_closed: false };
    match walk.packet(decoded) {
        Ok(()) => Ok(walk.output.bytes),
        Err(EncodeError { field, problem }) => Err(format!("`{field:.200}`: {problem}")),
    }
}

impl<'a> Walk<'a> {
    fn packet(&mut self, decoded: &Decoded) -> Result<()> {
        let header = self.header(decoded)?;
        self.record(&self.schema.header, &header)?;
        let body = decoded.extra.get(BODY);
        let Some(messages) = self.schema.messages_after(&self.slots) else {
            if let Some(message) = decoded.messages.first() {
                return Err(refusal(&message.name, "with this header, a packet has no messages"));
            }
            self.output.bytes(string(body).map_err(within(BODY))?);
            return Ok(());
        };
        if body.is_some() {
            return Err(refusal(BODY, "with this header, a packet has messages instead"));
        }
        if !messages.repeat && decoded.messages.len() != 1 {
            let problem = format!("a packet has exactly one, not {}", decoded.messages.len());
            return Err(refusal("messages", problem));
        }
        let mut start = 0;
        for message in &decoded.messages {
            start = self.output.position();
            self.message(messages, message).map_err(within(&message.name))?;
        }
        match decoded.messages.last() {
            Some(last) if messages.repeat && self.output.since(start).is_finished() => {
                Err(refusal(&last.name, "at the end of the packet it would be taken for padding"))
            }
            _ => Ok(()),
        }
    }

    /// Returns the header's values, including those implied by the packet's standard fields and its
    /// message.
    fn header(&self, decoded: &Decoded) -> Result<Fields> {
        let mut values = decoded.extra.clone();
        values.0.retain(|(name, _)| name != BODY);
        for field in &self.schema.header {
            let implied = match field.role {
                _ if values.get(&field.name).is_some() => None,
                _ if field.name == SEQ => decoded.seq,
                Some(Role::Seq) => decoded.seq,
                Some(Role::Ack) => decoded.acks.first().copied(),
                _ => None,
            };
            values.0.extend(implied.map(|number| (field.name.clone(), number.into())));
        }
        if let Some(messages @ Messages { id: Id::Header(slot), .. }) = &self.schema.messages
            && let Some(field) = self.schema.header.iter().find(|it| it.slot == Some(*slot))
            && let Some(message) = decoded.messages.first()
        {
            let (id, _) = self.identify(messages, message).map_err(within(&message.name))?;
            values.0.retain(|(name, _)| *name != field.name);
            values.0.push((field.name.clone(), id.into()));
        }
        Ok(values)
    }

    /// A message's id, and its fields unless it is an unknown one.
    fn identify(&self, all: &'a Messages, message: &Message) -> Result<(u64, Option<&'a [Field]>)> {
        let (id, fields) = match all.layouts.iter().find(|layout| layout.name == message.name) {
            Some(layout) => (layout.id, Some(&*layout.fields)),
            None if message.name == UNKNOWN && all.length.is_some() => {
                check_names(&message.fields, ["id", BODY].into_iter())?;
                let id = integer(message.fields.get("id")).map_err(within("id"))?;
                check_range(id, &Integer::Varint.range(), "").map_err(|it| refusal("id", it))?;
                (id as u64, None)
            }
            None => return Err(no_such("message", self.schema.message_names())),
        };
        match all.find(id, self.from).filter(|layout| layout.name != message.name) {
            Some(other) => {
                let sender = self.from.sender();
                Err(format!("from the {sender}, the id {id} means `{}`", other.name).into())
            }
            None => Ok((id, fields)),
        }
    }

    fn message(&mut self, messages: &'a Messages, message: &Message) -> Result<()> {
        if self.is_closed {
            return Err("the message before it takes the rest of the packet".into());
        }
        self.spend(1)?;
        let (id, fields) = self.identify(messages, message)?;
        match messages.id {
            Id::Prefix(integer) => self.prefix(integer, id.into(), "").map_err(within("id"))?,
            Id::Header(slot) if self.slots[slot] != id.into() => {
                return Err("this header has no place for its id".into());
            }
            _ => {}
        }
        let inner = BitWriter::new(self.schema.bit_order);
        let outer = messages.length.map(|length| (length, mem::replace(&mut self.output, inner)));
        match fields {
            Some(fields) => self.record(fields, &message.fields)?,
            None => self.output.bytes(string(message.fields.get(BODY)).map_err(within(BODY))?),
        }
        if let Some((length, outer)) = outer {
            let inner = mem::replace(&mut self.output, outer).bytes;
            self.prefix(length, inner.len() as i128, " bytes")?;
            self.output.bytes(&inner);
            self.is_closed = false;
        }
        Ok(())
    }

    fn record(&mut self, fields: &[Field], values: &Fields) -> Result<()> {
        self.spend(fields.len())?;
        check_names(values, fields.iter().filter(|it| it.is_shown()).map(|it| &*it.name))?;
        for field in fields {
            let measured = field.slot.and_then(|slot| measure(Length::Field(slot), fields, values));
            let value = field.constant.as_ref().or(measured.as_ref()).or(values.get(&field.name));
            self.field(field, value).map_err(within(&field.name))?;
        }
        Ok(())
    }

    fn field(&mut self, field: &Field, value: Option<&Value>) -> Result<()> {
        if !holds(field.condition, &self.slots) {
            field.keep(0, &mut self.slots);
            return Ok(());
        }
        let Some(count) = field.count else { return self.item(field, value) };
        let items = match (value, count) {
            (None, Length::Fixed(count)) => {
                self.spend(count)?;
                return (0..count).try_for_each(|_| self.item(field, None));
            }
            (None, _) => &[][..],
            (Some(Value::List(items)), _) => items,
            // An empty Lua table can be a list as well as a map.
            (Some(Value::Map(fields)), _) if fields.0.is_empty() => &[],
            (Some(other), _) => return Err(mismatch("a list", other)),
        };
        self.spend(items.len())?;
        self.length(count, items.len(), " items")?;
        items.iter().try_for_each(|item| self.item(field, Some(item)))
    }

    fn item(&mut self, field: &Field, value: Option<&Value>) -> Result<()> {
        match (&field.kind, value) {
            (Kind::Bool, None | Some(Value::Bool(_))) => {
                let bit = value == Some(&Value::Bool(true));
                field.keep(bit.into(), &mut self.slots);
                self.output.bits(bit.into(), 1, Endian::Little);
            }
            (Kind::Bool, Some(other)) => return Err(mismatch("true or false", other)),
            (Kind::Integer(format, range), _) => {
                let number = match value {
                    // Lua holds the upper half of a `u64` as a negative integer.
                    Some(&Value::Signed(bits)) if *format.range().end() == i128::from(u64::MAX) => {
                        bits.cast_unsigned().into()
                    }
                    _ => integer(value)?,
                };
                check_range(number, range, "")?;
                field.keep(number, &mut self.slots);
                self.output.integer(*format, number);
            }
            (Kind::Enum(format, names), _) => {
                let (number, name) = (integer(value).ok(), string(value).unwrap_or_default());
                let found = names.iter().find(|it| Some(it.0) == number || it.1.as_bytes() == name);
                let &(number, _) =
                    found.ok_or_else(|| no_such("value", names.iter().map(|(_, name)| &**name)))?;
                field.keep(number, &mut self.slots);
                self.output.integer(*format, number);
            }
            (Kind::Float(float), _) => self.float(float, value)?,
            (Kind::String(text), _) => self.string(text, value)?,
            (Kind::Record(fields), Some(Value::Map(values))) => self.record(fields, values)?,
            (Kind::Record(_), Some(other)) if *other != Value::List(Vec::new()) => {
                return Err(mismatch("named fields", other));
            }
            (Kind::Record(fields), _) => self.record(fields, &NO_FIELDS)?,
            (Kind::Align, _) => self.output.align(),
        }
        Ok(())
    }

    fn float(&mut self, float: &Float, value: Option<&Value>) -> Result<()> {
        let given = match value {
            None => 0.0,
            Some(&Value::Float(number)) => number,
            Some(&Value::Signed(number)) => number as f64,
            Some(&Value::Unsigned(number)) => number as f64,
            Some(other) => return Err(mismatch("a number", other)),
        };
        let (number, bits, width) = match float.is_double {
            true => (given, given.to_bits(), 64),
            false => (widen(narrow(given)), narrow(given).into(), 32),
        };
        if given.is_finite() && !number.is_finite() {
            return Err(format!("{given:?} does not fit in an f32").into());
        }
        if let Some(range) = &float.range {
            check_range(number, range, "")?;
        }
        self.output.bits(bits, width, float.endian);
        Ok(())
    }

    fn string(&mut self, text: &Text, value: Option<&Value>) -> Result<()> {
        let bytes = string(value)?;
        if text.is_utf8 && str::from_utf8(bytes).is_err() {
            return Err("it is not UTF-8".into());
        }
        let filling = match text.length {
            None if bytes.contains(&0) => return Err("a zero byte in it would end it".into()),
            None => 1,
            Some(Length::Fixed(size)) if text.is_utf8 || value.is_none() => {
                size.saturating_sub(bytes.len())
            }
            Some(_) => 0,
        };
        check_range(bytes.len() as i128, &text.sizes, " bytes")?;
        if let Some(length) = text.length {
            self.length(length, bytes.len() + filling, " bytes")?;
        }
        if self.output.bytes.len() + bytes.len() + filling > MAX_SIZE {
            return Err(format!("the packet is larger than {}MiB", MAX_SIZE >> 20).into());
        }
        self.output.bytes(bytes);
        self.output.bytes(&vec![0; filling]);
        Ok(())
    }

    fn length(&mut self, length: Length, actual: usize, unit: &str) -> Result<()> {
        let wanted = match length {
            Length::Fixed(wanted) => wanted as i128,
            Length::Field(slot) => self.slots[slot],
            Length::Prefix(integer) => return self.prefix(integer, actual as i128, unit),
            Length::Rest => {
                self.is_closed = true;
                return Ok(());
            }
        };
        if actual as i128 != wanted {
            return Err(format!("it needs {wanted}{unit}, and has {actual}").into());
        }
        Ok(())
    }

    fn prefix(&mut self, integer: Integer, number: i128, unit: &str) -> Result<()> {
        check_range(number, &integer.range(), unit)?;
        self.output.integer(integer, number);
        Ok(())
    }

    fn spend(&mut self, values: usize) -> Result<()> {
        self.values_left = self.values_left.checked_sub(values).ok_or_else(too_many_values)?;
        Ok(())
    }
}

/// The size of the first value whose length or count is `length`.
fn measure(length: Length, fields: &[Field], values: &Fields) -> Option<Value> {
    let is_measured = |field: &&Field| match (field.count, &field.kind) {
        (None, Kind::String(text)) => text.length == Some(length),
        (count, _) => count == Some(length),
    };
    let mut given = fields.iter().filter(is_measured).filter_map(|field| values.get(&field.name));
    let size = match given.next()? {
        Value::List(items) => items.len(),
        other => string(Some(other)).map_or(0, <[u8]>::len),
    };
    Some(Value::Unsigned(size as u64))
}

fn integer(value: Option<&Value>) -> Result<i128> {
    match value {
        None => Ok(0),
        Some(&Value::Unsigned(number)) => Ok(number.into()),
        Some(&Value::Signed(number)) => Ok(number.into()),
        Some(&Value::Float(number)) if number.fract() == 0.0 => Ok(number as i128),
        Some(other) => Err(mismatch("a whole number", other)),
    }
}

fn string(value: Option<&Value>) -> Result<&[u8]> {
    match value {
        None => Ok(&[]),
        Some(Value::Text(text)) => Ok(text.as_bytes()),
        Some(Value::Bytes(bytes)) => Ok(bytes),
        Some(other) => Err(mismatch("a string", other)),
    }
}

fn check_names<'a>(values: &Fields, known: impl Iterator<Item = &'a str> + Clone) -> Result<()> {
    match values.0.iter().find(|(name, _)| !known.clone().any(|known| known == name)) {
        Some((name, _)) => Err(within(name)(no_such("field", known))),
        None => Ok(()),
    }
}

fn no_such<'a>(what: &str, known: impl Iterator<Item = &'a str>) -> EncodeError {
    let known: Vec<_> = known.map(|name| format!("`{name}`")).collect();
    if known.is_empty() {
        return format!("there is no such {what}").into();
    }
    format!("there is no such {what}; the choices are {}", known.join(", ")).into()
}

fn mismatch(wanted: &str, found: &Value) -> EncodeError {
    let found = match found {
        Value::Bool(value) => value.to_string(),
        Value::Signed(number) => number.to_string(),
        Value::Unsigned(number) => number.to_string(),
        Value::Float(number) => format!("{number:?}"),
        Value::Text(_) | Value::Bytes(_) => "a string".into(),
        Value::List(_) => "a list".into(),
        Value::Map(_) => "named fields".into(),
    };
    format!("it needs {wanted}, not {found}").into()
}

fn refusal(field: &str, problem: impl Into<String>) -> EncodeError {
    EncodeError { field: field.into(), problem: problem.into() }
}

fn within(name: &str) -> impl FnOnce(EncodeError) -> EncodeError {
    move |EncodeError { field, problem }| EncodeError { field: path(name, &field), problem }
}

impl<P: Into<String>> From<P> for EncodeError {
    fn from(problem: P) -> Self {
        refusal("", problem)
    }
}
