//! The engine's ways of writing numbers and text.

use bytes::Bytes;
use tollbridge_model::{DecodeError, Name};

use crate::reader::{Reader, Result};

/// All the bits of a datagram below its terminator, which is the highest bit that is set.
pub fn content(data: &Bytes) -> Result<Reader<'_>> {
    let Some(last) = data.last().filter(|&&last| last != 0) else {
        return Err(DecodeError::new("terminator", data.len().saturating_sub(1), "it is missing"));
    };
    Reader::new(data).take_bits("terminator", (data.len() - 1) * 8 + last.ilog2() as usize)
}

/// How far `number` is past `base`, among numbers that wrap at `modulus`. Both are below it.
pub fn ahead(number: u64, base: u64, modulus: u64) -> u64 {
    (number + modulus - base) % modulus
}

pub fn newest(numbers: &[u64], modulus: u64) -> Option<u64> {
    let later = |best, next| if ahead(next, best, modulus) < modulus / 2 { next } else { best };
    numbers.iter().copied().reduce(later)
}

pub fn latin1(bytes: &[u8]) -> Name {
    match str::from_utf8(bytes) {
        Ok(text) if text.is_ascii() => text.into(),
        _ => bytes.iter().copied().map(char::from).collect(),
    }
}

/// How a string gives its length.
#[derive(Clone, Copy, PartialEq)]
pub enum Count {
    Compact,
    Fixed,
}

impl Reader<'_> {
    pub fn i32(&mut self, field: &str) -> Result<i32> {
        self.u32_le(field).map(u32::cast_signed)
    }

    /// A number below `limit`. Its top bit is left out where a 1 there would reach the limit.
    #[inline]
    pub fn bounded(&mut self, field: &str, limit: u64) -> Result<u64> {
        let low = self.bits(field, limit.ilog2())?;
        let high = low + (1 << limit.ilog2());
        Ok(if high < limit && self.bit(field)? { high } else { low })
    }

    /// A sign and six bits, then seven bits to the byte.
    pub fn compact(&mut self, field: &str) -> Result<i64> {
        let start = self.clone();
        let first = self.u8(field)?;
        let (mut magnitude, mut more, mut shift) = (i64::from(first & 0x3f), first & 0x40 != 0, 6);
        while more {
            if shift > 27 {
                return Err(start.error(field, "the number is too long"));
            }
            let byte = self.u8(field)?;
            magnitude |= i64::from(byte & 0x7f) << shift;
            (more, shift) = (byte & 0x80 != 0, shift + 7);
        }
        Ok(if first & 0x80 == 0 { magnitude } else { -magnitude })
    }

    /// Seven bits to the byte, above a bit that says whether another follows.
    #[inline]
    pub fn packed(&mut self, field: &str) -> Result<u64> {
        let (start, mut value) = (self.clone(), 0);
        for group in 0..10 {
            let byte = self.u8(field)?;
            value |= u64::from(byte >> 1) << (7 * group);
            if byte & 1 == 0 {
                return Ok(value);
            }
        }
        Err(start.error(field, "the number is too long"))
    }

    /// Latin-1, or UTF-16 if the count is negative. As for the engine, it ends at the first NUL.
    pub fn string(&mut self, field: &str, count: Count) -> Result<Name> {
        let start = self.clone();
        let count = match count {
            Count::Compact => self.compact(field)?,
            Count::Fixed => self.i32(field)?.into(),
        };
        let size = if count < 0 { -2 * count } else { count };
        if size > self.bytes_left() as i64 {
            return Err(start.error(field, Name::new_static("the string is longer than its room")));
        }
        let bytes = self.bytes(field, size as usize)?;
        if count >= 0 {
            return Ok(latin1(bytes.split(|&byte| byte == 0).next().unwrap_or_default()));
        }
        let units = bytes.as_chunks().0.iter().map(|&unit| u16::from_le_bytes(unit));
        let characters = char::decode_utf16(units.take_while(|&unit| unit != 0));
        Ok(characters.map(|it| it.unwrap_or(char::REPLACEMENT_CHARACTER)).collect())
    }
}
