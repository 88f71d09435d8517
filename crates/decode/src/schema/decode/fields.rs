//! From bits to the values of fields.

use tollbridge_model::{Fields, Sequence, Value};

use super::{Result, Walk, at, within};
use crate::schema::bits::widen;
use crate::schema::{
    Checksum, Endian, Field, Float, Integer, Kind, Length, Part, Role, Source, Text,
};
use crate::schema::{check_range, holds};

/// The most items that are allocated in advance. Larger counts come from the peer and are not
/// trusted.
const TRUSTED_COUNT: usize = 32;

impl Walk<'_, '_> {
    pub(super) fn record(&mut self, fields: &[Field]) -> Result<Fields> {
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
    pub(super) fn field(&mut self, field: &Field) -> Result<Option<Value>> {
        if !holds(&field.condition, &self.packet.slots) {
            field.keep(0, &mut self.packet.slots);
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
            _ => Ok((field.is_shown() && !matches!(value, Value::Null)).then_some(value)),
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
                field.keep(bit.into(), &mut self.packet.slots);
                Value::Bool(bit == 1)
            }
            Kind::Integer(integer, range) => {
                let number = match &field.source {
                    Source::Wire => self.integer(*integer)?,
                    Source::Checksum(checksum) => self.checksum(*integer, checksum)?,
                    Source::Channel => self.packet.out.signals.channel.into(),
                };
                check_range(number, range, "").map_err(at(offset))?;
                field.keep(number, &mut self.packet.slots);
                integer.value(number)
            }
            Kind::Enum(integer, names) => {
                let number = self.integer(*integer)?;
                let found = names.binary_search_by_key(&number, |&(number, _)| number);
                let index =
                    found.map_err(|_| at(offset)(format!("{number} is not in the enum")))?;
                field.keep(number, &mut self.packet.slots);
                Value::Text(names[index].1.clone())
            }
            Kind::Float(float) => Value::Float(self.float(float)?),
            Kind::String(text) => self.string(text)?,
            Kind::Utf16(text, endian) => self.utf16(text, *endian)?,
            Kind::Part(part) => self.part(part)?,
            Kind::Document(document) => {
                let bytes = self.rest()?;
                document.read(&bytes, &mut self.packet.budget.values).map_err(at(offset))?
            }
            Kind::Switch(switch) => match switch.choose(&self.packet.slots).map_err(at(offset))? {
                Some(case) => self.field(case)?.unwrap_or(Value::Null),
                None => Value::Null,
            },
            Kind::Record(fields) => Value::Map(self.record(fields)?),
            Kind::Align if self.input.align() == 0 => Value::Unsigned(0),
            Kind::Align => return Err(at(offset)("the padding is not zero")),
        })
    }

    #[inline]
    pub(super) fn integer(&mut self, integer: Integer) -> Result<i128> {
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
            None => self.input.find_zero(1).ok_or("no zero byte ends it").map_err(at(offset))?,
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

    fn utf16(&mut self, text: &Text, endian: Endian) -> Result<Value> {
        let offset = self.input.offset();
        let count = match text.length {
            Some(Length::Rest) => self.length(Length::Rest)? / 2,
            Some(length) => self.length(length)?,
            None => self.input.find_zero(2).ok_or("no zero ends it").map_err(at(offset))? + 1,
        };
        let units = (0..count).map(|_| self.input.bits(16, endian).map(|unit| unit as u16));
        let mut units = units.collect::<std::result::Result<Vec<_>, _>>().map_err(at(offset))?;
        if matches!(text.length, None | Some(Length::Fixed(_))) {
            units.truncate(units.iter().rposition(|&unit| unit != 0).map_or(0, |last| last + 1));
        }
        check_range(units.len() as i128, &text.sizes, " units").map_err(at(offset))?;
        String::from_utf16(&units).map(Value::from).map_err(|_| at(offset)("it is not UTF-16"))
    }

    fn part(&mut self, Part { length, coding, content }: &Part) -> Result<Value> {
        let outer = self.enter(*length)?;
        let value = self.coded(coding, |walk| {
            let value = walk.item(content)?;
            walk.finish().map(|()| value)
        })?;
        (self.input, self.is_closed) = outer;
        Ok(value)
    }

    fn checksum(&mut self, integer: Integer, checksum: &Checksum) -> Result<i128> {
        let offset = self.input.offset();
        let place = checksum.place(self.input.position()).map_err(at(offset))?;
        let (sent, whole) = (self.integer(integer)?, self.input.whole());
        let left = self.packet.budget.bytes.checked_sub(whole.len());
        self.packet.budget.bytes =
            left.ok_or("the packet has too many checksums").map_err(at(offset))?;
        match checksum.of(&whole, place) {
            right if sent == right.into() => Ok(sent),
            right => Err(at(offset)(format!("it is {sent:#x}, and the checksum is {right:#x}"))),
        }
    }

    pub(super) fn length(&mut self, length: Length) -> Result<usize> {
        Ok(match length {
            Length::Fixed(length) => length,
            Length::Prefix(integer) => size(self.integer(integer)?),
            Length::Field(slot) => size(self.packet.slots[slot]),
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
                self.packet.out.seq.get_or_insert(number);
                self.packet.out.signals.sequence.get_or_insert(Sequence { number, modulus });
            }
            (Role::Seq, _) => {}
            (Role::Ack, _) => {
                self.packet.out.acks.push(number);
                self.packet.out.signals.ack = Some(number);
            }
            (Role::Channel, _) => self.packet.out.signals.channel = number as u8,
            (Role::Ping, _) => self.packet.out.signals.ping = Some(number),
            (Role::Pong, _) => self.packet.out.signals.pong = Some(number),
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
