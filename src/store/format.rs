//! The store's file format, which `docs/reference/store.md` describes. Every later release must be
//! able to read what this one writes.

use std::time::Duration;

use bytes::Buf;

use super::Value;
use super::table::Entry;

pub const MAGIC: &str = "tollbridge store ";
pub const HEADER: &str = "tollbridge store 1\n";
/// A record's header: the body's length, a checksum of that length, and a checksum of the body.
/// Without the first checksum, a damaged length would look like a truncated record.
const FRAME: usize = 12;
const NEVER: u64 = u64::MAX;

/// The latest state of one key.
#[derive(Debug, PartialEq)]
pub struct Record<'a> {
    pub table: u8,
    pub key: &'a [u8],
    /// `None` if the key was removed.
    pub entry: Option<Entry>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum RecordError {
    Truncated,
    Damaged,
}

impl<'a> Record<'a> {
    pub fn encode(&self) -> Vec<u8> {
        let key_len = u16::try_from(self.key.len()).expect("the store bounds its keys");
        let mut body = [&[self.table][..], &key_len.to_be_bytes(), self.key].concat();
        if let Some(Entry { value, ends }) = &self.entry {
            body.extend(u64::try_from(ends.as_nanos()).unwrap_or(NEVER).to_be_bytes());
            let (kind, bytes): (u8, &[u8]) = match value {
                Value::Boolean(value) => (b'b', &[u8::from(*value)]),
                Value::Integer(value) => (b'i', &value.to_be_bytes()),
                Value::Number(value) => (b'f', &value.to_be_bytes()),
                Value::Bytes(bytes) => (b's', bytes),
            };
            body.push(kind);
            body.extend(bytes);
        }
        let len = u32::try_from(body.len()).expect("the store bounds its values").to_be_bytes();
        let [len_sum, body_sum] = [&len[..], &body].map(|it| crc32fast::hash(it).to_be_bytes());
        [&len[..], &len_sum, &body_sum, &body].concat()
    }

    /// Returns the record at the start of `bytes`, and the bytes after it.
    pub fn decode(bytes: &'a [u8]) -> Result<(Self, &'a [u8]), RecordError> {
        let (mut frame, rest) = bytes.split_at_checked(FRAME).ok_or(RecordError::Truncated)?;
        let (len, len_sum, body_sum) = (frame.get_u32(), frame.get_u32(), frame.get_u32());
        if crc32fast::hash(&len.to_be_bytes()) != len_sum {
            return Err(RecordError::Damaged);
        }
        let (body, rest) = rest.split_at_checked(len as usize).ok_or(RecordError::Truncated)?;
        let record = Self::from_body(body).filter(|_| crc32fast::hash(body) == body_sum);
        Ok((record.ok_or(RecordError::Damaged)?, rest))
    }

    fn from_body(mut body: &'a [u8]) -> Option<Self> {
        let (table, key_len) = (body.try_get_u8().ok()?, body.try_get_u16().ok()?);
        let (key, mut rest) = body.split_at_checked(key_len.into())?;
        if rest.is_empty() {
            return Some(Self { table, key, entry: None });
        }
        let ends = match rest.try_get_u64().ok()? {
            NEVER => Duration::MAX,
            nanos => Duration::from_nanos(nanos),
        };
        let value = match rest.split_first()? {
            (b'b', &[value @ (0 | 1)]) => Value::Boolean(value == 1),
            (b'i', bytes) => Value::Integer(i64::from_be_bytes(bytes.try_into().ok()?)),
            (b'f', bytes) => Value::Number(f64::from_be_bytes(bytes.try_into().ok()?)),
            (b's', bytes) => Value::Bytes(bytes.into()),
            _ => return None,
        };
        Some(Self { table, key, entry: Some(Entry { value, ends }) })
    }
}
