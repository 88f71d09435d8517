//! From a packet's bytes to its header and messages.

use std::borrow::Cow;

use bytes::Bytes;
use tollbridge_model::{DecodeError, Decoded, Direction, Fields, Message, Name, Sequence, Value};

use super::bits::{BitReader, widen};
use super::{BODY, MAX_VALUES, SEQ, UNKNOWN, check_range, holds, path, too_many_values};
use super::{Endian, Field, Float, Id, Integer, Kind, Length, Messages, Role, Schema, Text};

/// Boxed, so that success is cheap to return. The field's name is filled in on the way out.
type Result<T> = std::result::Result<T, Box<DecodeError>>;

/// The most items that are allocated in advance. Larger counts come from the peer and are not
/// trusted.
const TRUSTED_COUNT: usize = 32;

struct Walk<'a> {
    data: &'a Bytes,
    input: BitReader<'a>,
    slots: Vec<i128>,
    values_left: usize,
    /// A field has consumed the rest of the input, so the remaining bits do not start a message.
    is_closed: bool,
    out: &'a mut Decoded,
}

pub fn packet(schema: &Schema, from: Direction, data: &Bytes, out: &mut Decoded) -> Result<()> {
    let (input, slots) = (BitReader::new(data, schema.bit_order), vec![0; schema.slots]);
    let mut walk = Walk { data, input, slots, values_left: MAX_VALUES, is_closed: false, out };
    walk.header(&schema.header)?;
    match schema.messages_after(&walk.slots) {
        Some(messages) if messages.repeat => {
            while !walk.input.is_finished() {
                walk.message(messages, from)?;
            }
            Ok(())
        }
        Some(messages) => walk.message(messages, from),
        None => {
            let body = walk.body()?;
            walk.out.kind = Name::new_static("opaque");
            walk.out.extra.put(BODY, body);
            Ok(())
        }
    }
}

impl<'a> Walk<'a> {
    fn header(&mut self, header: &[Field]) -> Result<()> {
        self.spend(header.len()).map_err(within("header"))?;
        for field in header {
            match self.field(field).map_err(within(&field.name))? {
                Some(Value::Unsigned(seq)) if field.name == SEQ => self.out.seq = Some(seq),
                Some(value) => self.out.extra.0.push((field.name.clone(), value)),
                None => {}
            }
        }
        Ok(())
    }

    fn message(&mut self, messages: &Messages, from: Direction) -> Result<()> {
        let offset = self.input.offset();
        let id = self.id(messages.id).map_err(within("message.id"))?;
        let layout = messages.find(id, from);
        let name = layout.map_or(UNKNOWN, |layout| &layout.name);
        let outer = messages.length.map(|length| self.enter(length));
        let outer = outer.transpose().map_err(within("message.length"))?;
        let message = match layout {
            Some(layout) => {
                let fields = self.record(&layout.fields).map_err(within(name))?;
                Message { name: layout.name.clone(), fields, known: true }
            }
            None if outer.is_some() => {
                Message::new(UNKNOWN, Fields::default().with("id", id).with(BODY, self.body()?))
            }
            None => {
                let problem = format!("no message has the id {id}");
                return Err(DecodeError::new("message.id", offset, problem).into());
            }
        };
        if let Some(outer) = outer {
            self.finish().map_err(within(name))?;
            (self.input, self.is_closed) = (outer, false);
        }
        if !messages.repeat || self.is_closed {
            self.finish().map_err(within(name))?;
        }
        self.out.messages.push(message);
        if layout.is_some_and(|layout| layout.from == Some(from.reverse())) {
            let problem = format!("only the {} may send it", from.reverse().sender());
            let malformed = DecodeError::new(name, offset, problem);
            return Err(DecodeError { wrong_direction: true, ..malformed }.into());
        }
        Ok(())
    }

    fn id(&mut self, id: Id) -> Result<u64> {
        self.spend(1)?;
        Ok(match id {
            Id::Prefix(integer) => self.integer(integer)? as u64,
            Id::Header(slot) => self.slots[slot] as u64,
            Id::Implied => 0,
        })
    }

    /// Narrows the input to one message's fields, and gives what follows them.
    fn enter(&mut self, length: Integer) -> Result<BitReader<'a>> {
        let offset = self.input.offset();
        let length = size(self.integer(length)?);
        let inner = self.input.take(length).map_err(at(offset))?;
        Ok(std::mem::replace(&mut self.input, inner))
    }

    fn body(&mut self) -> Result<Bytes> {
        let offset = self.input.offset();
        let bytes = self.input.bytes(self.input.bytes_left()).map_err(at(offset))?;
        self.finish().map_err(within(BODY))?;
        Ok(self.share(bytes))
    }

    fn finish(&self) -> Result<()> {
        let problem = match self.input.bytes_left() {
            _ if self.input.is_finished() => return Ok(()),
            0 => "the bits that fill up its last byte are not zero".into(),
            1 => "1 byte is left over".into(),
            bytes => format!("{bytes} bytes are left over"),
        };
        Err(at(self.input.offset())(problem))
    }

    fn record(&mut self, fields: &[Field]) -> Result<Fields> {
        self.spend(fields.len())?;
        let mut values = Fields::with_capacity(fields.len());
        for field in fields {
            if let Some(value) = self.field(field).map_err(within(&field.name))? {
                values.0.push((field.name.clone(), value));
            }
        }
        Ok(values)
    }

    /// Returns `None` if the field is absent or not shown.
    #[inline]
    fn field(&mut self, field: &Field) -> Result<Option<Value>> {
        if !holds(field.condition, &self.slots) {
            field.keep(0, &mut self.slots);
            return Ok(None);
        }
        let offset = self.input.offset();
        let value = match field.count {
            Some(count) => self.array(field, count)?,
            None => self.item(field)?,
        };
        if let Some(role) = field.role {
            self.signal(role, &field.kind, &value);
        }
        match &field.constant {
            Some(constant) if *constant != value => Err(at(offset)(unexpected(&value, constant))),
            _ => Ok(field.is_shown().then_some(value)),
        }
    }

    fn array(&mut self, field: &Field, count: Length) -> Result<Value> {
        let count = Some(self.length(count)?).filter(|_| count != Length::Rest);
        let mut items = Vec::with_capacity(count.unwrap_or(0).min(TRUSTED_COUNT));
        while count.map_or(self.input.bytes_left() > 0, |count| items.len() < count) {
            self.spend(1)?;
            items.push(self.item(field)?);
        }
        Ok(Value::List(items))
    }

    #[inline]
    fn item(&mut self, field: &Field) -> Result<Value> {
        let offset = self.input.offset();
        Ok(match &field.kind {
            Kind::Bool => {
                let bit = self.input.bits(1, Endian::Little).map_err(at(offset))?;
                field.keep(bit.into(), &mut self.slots);
                Value::Bool(bit == 1)
            }
            Kind::Integer(integer, range) => {
                let number = self.integer(*integer)?;
                check_range(number, range, "").map_err(at(offset))?;
                field.keep(number, &mut self.slots);
                integer.value(number)
            }
            Kind::Enum(integer, names) => {
                let number = self.integer(*integer)?;
                let found = names.binary_search_by_key(&number, |&(number, _)| number);
                let index =
                    found.map_err(|_| at(offset)(format!("{number} is not in the enum")))?;
                field.keep(number, &mut self.slots);
                Value::Text(names[index].1.clone())
            }
            Kind::Float(float) => Value::Float(self.float(float)?),
            Kind::String(text) => self.string(text)?,
            Kind::Record(fields) => Value::Map(self.record(fields)?),
            Kind::Align if self.input.align() == 0 => Value::Unsigned(0),
            Kind::Align => return Err(at(offset)("the padding is not zero")),
        })
    }

    #[inline]
    fn integer(&mut self, integer: Integer) -> Result<i128> {
        let offset = self.input.offset();
        self.input.integer(integer).map_err(at(offset))
    }

    #[inline]
    fn float(&mut self, float: &Float) -> Result<f64> {
        let (offset, width) = (self.input.offset(), if float.is_double { 64 } else { 32 });
        let bits = self.input.bits(width, float.endian).map_err(at(offset))?;
        let number = if float.is_double { f64::from_bits(bits) } else { widen(bits as u32) };
        if let Some(range) = &float.range {
            check_range(number, range, "").map_err(at(offset))?;
        }
        Ok(number)
    }

    fn string(&mut self, text: &Text) -> Result<Value> {
        let offset = self.input.offset();
        let length = match text.length {
            Some(length) => self.length(length)?,
            None => self.input.find_zero().ok_or("no zero byte ends it").map_err(at(offset))?,
        };
        let bytes = self.input.bytes(length).map_err(at(offset))?;
        self.input.take(text.length.is_none().into()).map_err(at(offset))?;
        let filling = match text.length {
            Some(Length::Fixed(_)) if text.is_utf8 => {
                bytes.iter().rev().take_while(|&&it| it == 0).count()
            }
            _ => 0,
        };
        let length = length - filling;
        check_range(length as i128, &text.sizes, " bytes").map_err(at(offset))?;
        if !text.is_utf8 {
            return Ok(self.share(bytes).into());
        }
        str::from_utf8(&bytes[..length]).map(Value::from).map_err(|_| at(offset)("it is not UTF-8"))
    }

    fn length(&mut self, length: Length) -> Result<usize> {
        Ok(match length {
            Length::Fixed(length) => length,
            Length::Prefix(integer) => size(self.integer(integer)?),
            Length::Field(slot) => size(self.slots[slot]),
            Length::Rest => {
                self.is_closed = true;
                self.input.bytes_left()
            }
        })
    }

    fn signal(&mut self, role: Role, kind: &Kind, value: &Value) {
        let number = match *value {
            Value::Unsigned(number) => number,
            Value::Signed(number) => number.cast_unsigned(),
            Value::Float(number) => number.to_bits(),
            _ => return,
        };
        match (role, kind) {
            (Role::Seq, Kind::Integer(_, range)) => {
                let modulus = (range.end() + 1) as u64;
                self.out.seq.get_or_insert(number);
                self.out.signals.sequence.get_or_insert(Sequence { number, modulus });
            }
            (Role::Seq, _) => {}
            (Role::Ack, _) => {
                self.out.acks.push(number);
                self.out.signals.ack = Some(number);
            }
            (Role::Ping, _) => self.out.signals.ping = Some(number),
            (Role::Pong, _) => self.out.signals.pong = Some(number),
        }
    }

    fn spend(&mut self, values: usize) -> Result<()> {
        let left = self.values_left.checked_sub(values);
        self.values_left = left.ok_or_else(too_many_values).map_err(at(self.input.offset()))?;
        Ok(())
    }

    fn share(&self, bytes: Cow<'_, [u8]>) -> Bytes {
        match bytes {
            Cow::Borrowed(part) => self.data.slice_ref(part),
            Cow::Owned(copy) => copy.into(),
        }
    }
}

fn size(number: i128) -> usize {
    number.try_into().unwrap_or(usize::MAX)
}

#[cold]
fn unexpected(found: &Value, constant: &Value) -> String {
    match (found, constant) {
        (Value::Unsigned(found), Value::Unsigned(wanted)) => format!("it is {found}, not {wanted}"),
        (Value::Signed(found), Value::Signed(wanted)) => format!("it is {found}, not {wanted}"),
        _ => "it is not the constant".into(),
    }
}

fn at<P: Into<Name>>(offset: usize) -> impl FnOnce(P) -> Box<DecodeError> {
    move |problem| DecodeError::new("", offset, problem).into()
}

fn within(name: &str) -> impl FnOnce(Box<DecodeError>) -> Box<DecodeError> {
    move |mut malformed| {
        malformed.field = path(name, &malformed.field);
        malformed
    }
}
