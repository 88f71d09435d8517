//! From the values of fields to bits.

use tollbridge_model::{Fields, Value};

use super::{EncodeError, Result, Walk, no_such, within};
use crate::schema::bits::{narrow, widen};
use crate::schema::{Endian, Field, Float, Integer, Kind, Length, Part, Slot, Source, Text};
use crate::schema::{check_range, holds};

/// The largest packet that a route can carry.
const MAX_SIZE: usize = 16 << 20;
static NO_FIELDS: Fields = Fields(Vec::new());

impl Walk<'_> {
    pub(super) fn record(&mut self, fields: &[Field], values: &Fields) -> Result<()> {
        self.with_sizes(fields, &mut |walk, sizes| walk.fields(fields, values, sizes))
    }

    pub(super) fn fields(
        &mut self,
        fields: &[Field],
        values: &Fields,
        sizes: &[(Slot, u64)],
    ) -> Result<()> {
        self.spend(fields.len())?;
        check_names(values, fields.iter().filter(|it| it.is_shown()).map(|it| &*it.name))?;
        for field in fields {
            let corrected = sizes.iter().find(|(slot, _)| field.slot == Some(*slot));
            let measured = (corrected.map(|&(_, size)| size.into()))
                .or_else(|| measure(Length::Field(field.slot?), fields, values));
            let value = field.constant.as_ref().or(measured.as_ref()).or(values.get(&field.name));
            self.field(field, value).map_err(within(&field.name))?;
        }
        Ok(())
    }

    fn field(&mut self, field: &Field, value: Option<&Value>) -> Result<()> {
        if !holds(&field.condition, &self.slots) {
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
                if let Source::Checksum(checksum) = field.source {
                    self.checksums.push((
                        checksum,
                        *format,
                        checksum.place(self.output.position())?,
                    ));
                }
                if !matches!(field.source, Source::Channel) {
                    self.output.integer(*format, number);
                }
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
            (Kind::Utf16(text, endian), _) => self.utf16(text, *endian, value)?,
            (Kind::Part(part), _) => self.part(part, value)?,
            (Kind::Document(document), _) => {
                self.bytes(&document.write(value.unwrap_or(&Value::Null))?)?
            }
            (Kind::Switch(switch), _) => {
                if let Some(case) = switch.choose(&self.slots)? {
                    self.field(case, case.constant.as_ref().or(value))?;
                }
            }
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
        self.bytes(bytes)?;
        self.bytes(&vec![0; filling])
    }

    fn utf16(&mut self, text: &Text, endian: Endian, value: Option<&Value>) -> Result<()> {
        let given = str::from_utf8(string(value)?).map_err(|_| "it is not UTF-8")?;
        let mut units: Vec<_> = given.encode_utf16().collect();
        check_range(units.len() as i128, &text.sizes, " units")?;
        match text.length {
            None if units.contains(&0) => return Err("a zero in it would end it".into()),
            None => units.push(0),
            Some(Length::Fixed(size)) => units.resize(size, 0),
            Some(length) => self.length(length, units.len(), " units")?,
        }
        let bytes = if endian == Endian::Little { u16::to_le_bytes } else { u16::to_be_bytes };
        self.bytes(&Vec::from_iter(units.into_iter().flat_map(bytes)))
    }

    fn part(
        &mut self,
        Part { length, coding, content }: &Part,
        value: Option<&Value>,
    ) -> Result<()> {
        let bytes = self.apart(|walk| walk.coded(coding, |walk| walk.item(content, value)))?;
        self.size(*length, bytes.len())?;
        self.bytes(&bytes)
    }

    pub(super) fn bytes(&mut self, bytes: &[u8]) -> Result<()> {
        if self.output.bytes.len() + bytes.len() > MAX_SIZE {
            return Err(format!("the packet is larger than {}MiB", MAX_SIZE >> 20).into());
        }
        self.output.bytes(bytes);
        Ok(())
    }

    pub(super) fn length(&mut self, length: Length, actual: usize, unit: &str) -> Result<()> {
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

    pub(super) fn prefix(&mut self, integer: Integer, number: i128, unit: &str) -> Result<()> {
        check_range(number, &integer.range(), unit)?;
        self.output.integer(integer, number);
        Ok(())
    }
}

/// The size of the first value whose length or count is `length`.
fn measure(length: Length, fields: &[Field], values: &Fields) -> Option<Value> {
    let size = |field: &Field| match (field.count, &field.kind, values.get(&field.name)?) {
        (Some(count), _, Value::List(items)) if count == length => Some(items.len()),
        (Some(count), ..) if count == length => Some(0),
        (None, Kind::String(text), value) if text.length == Some(length) => {
            Some(string(Some(value)).map_or(0, <[u8]>::len))
        }
        (None, Kind::Utf16(text, _), Value::Text(given)) if text.length == Some(length) => {
            Some(given.encode_utf16().count())
        }
        _ => None,
    };
    fields.iter().find_map(size).map(|size| Value::Unsigned(size as u64))
}

pub(super) fn integer(value: Option<&Value>) -> Result<i128> {
    match value {
        None => Ok(0),
        Some(&Value::Unsigned(number)) => Ok(number.into()),
        Some(&Value::Signed(number)) => Ok(number.into()),
        Some(&Value::Float(number)) if number.fract() == 0.0 => Ok(number as i128),
        Some(other) => Err(mismatch("a whole number", other)),
    }
}

pub(super) fn string(value: Option<&Value>) -> Result<&[u8]> {
    match value {
        None => Ok(&[]),
        Some(Value::Text(text)) => Ok(text.as_bytes()),
        Some(Value::Bytes(bytes)) => Ok(bytes),
        Some(other) => Err(mismatch("a string", other)),
    }
}

pub(super) fn check_names<'a>(
    values: &Fields,
    known: impl Iterator<Item = &'a str> + Clone,
) -> Result<()> {
    match values.0.iter().find(|(name, _)| !known.clone().any(|known| known == name)) {
        Some((name, _)) => Err(within(name)(no_such("field", known))),
        None => Ok(()),
    }
}

fn mismatch(wanted: &str, found: &Value) -> EncodeError {
    let found = match found {
        Value::Null => "null".into(),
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
