//! Encodes the keys and values in Redis, which `docs/reference/redis.md` describes. Anyone may have
//! written what is read, so it is all validated.

use std::str::FromStr;
use std::time::Duration;

use data_encoding::HEXLOWER;
use ipnet::IpNet;

use crate::store::table::{Entry, Key};
use crate::store::{MAX_KEY, MAX_VALUE, Value, ban_key, banned_network};

/// The largest number in a record. Redis' Lua can still represent it exactly.
const NEVER: u64 = 9_000_000_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TableKind {
    Ban,
    Key,
    Ticket,
}

/// Identifies a record by its table and its key in that table.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(pub TableKind, pub Key);

/// An entry or its tombstone, with the metadata needed to merge it with another version.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    /// Orders the writes to one name.
    pub stamp: u64,
    /// The stamp of the latest `unban`, which voids every ban from before it.
    pub lifted: u64,
    pub entry: Option<Entry>,
    /// The date until which the record must be kept.
    pub kept: Duration,
}

impl Name {
    pub fn encode(&self) -> Vec<u8> {
        let Self(kind, key) = self;
        match kind {
            TableKind::Ban => format!("ban:{}", banned_network(key).unwrap_or_default()).into(),
            TableKind::Key => [b"key:", &**key].concat(),
            TableKind::Ticket => format!("ticket:{}", HEXLOWER.encode(key)).into(),
        }
    }

    pub fn decode(text: &[u8]) -> Option<Self> {
        let (kind, rest) = text.split_at(text.iter().position(|&byte| byte == b':')? + 1);
        let name = match kind {
            b"ban:" => Self(TableKind::Ban, ban_key(parse::<IpNet>(rest)?.addr())[..].into()),
            b"key:" if rest.len() <= MAX_KEY => Self(TableKind::Key, rest.into()),
            b"ticket:" if rest.len() == 64 => {
                Self(TableKind::Ticket, HEXLOWER.decode(rest).ok()?.into())
            }
            _ => return None,
        };
        // Another spelling of an address would be a second record for one ban.
        (name.encode() == text).then_some(name)
    }
}

impl Record {
    pub fn of(entry: Entry, stamp: u64) -> Self {
        Self { stamp, lifted: 0, kept: entry.ends, entry: Some(entry) }
    }

    pub fn encode(&self) -> Vec<u8> {
        let Self { stamp, lifted, entry, kept } = self;
        let (ends, value) = match entry {
            Some(Entry { value, ends }) => (millis(*ends), encode_value(value)),
            None => (0, b"-".into()),
        };
        [format!("{stamp} {lifted} {ends} {} ", millis(*kept)).into(), value].concat()
    }

    pub fn decode(text: &[u8]) -> Option<Self> {
        let mut fields = text.splitn(5, |&byte| byte == b' ');
        let mut number = || parse::<u64>(fields.next()?).filter(|&number| number <= NEVER);
        let (stamp, lifted, ends, kept) = (number()?, number()?, number()?, number()?);
        let value = match fields.next()?.split_first()? {
            (b'-', b"") => None,
            (b'b', truth) => Some(Value::Boolean(parse(truth)?)),
            (b'i', digits) => Some(Value::Integer(parse(digits)?)),
            (b'f', digits) => Some(Value::Number(parse(digits)?)),
            (b's', bytes) if bytes.len() <= MAX_VALUE => Some(Value::Bytes(bytes.into())),
            _ => return None,
        };
        let entry = value.map(|value| Entry { value, ends: date(ends) });
        Some(Self { stamp, lifted, entry, kept: date(kept) })
    }
}

pub fn encode_value(value: &Value) -> Vec<u8> {
    match value {
        Value::Boolean(truth) => format!("b{truth}").into(),
        Value::Integer(number) => format!("i{number}").into(),
        Value::Number(number) => format!("f{number:?}").into(),
        Value::Bytes(bytes) => [b"s", &**bytes].concat(),
    }
}

pub fn millis(date: Duration) -> u64 {
    date.as_millis().min(NEVER.into()) as u64
}

fn date(millis: u64) -> Duration {
    if millis == NEVER { Duration::MAX } else { Duration::from_millis(millis) }
}

fn parse<T: FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}
