//! A custom protocol as its schema describes it, checked and with its names resolved.
//!
//! `config` builds one from YAML. `decode` and `encode` walk it, on top of `bits`. Only one spelling
//! of any value decodes, so a packet that decodes encodes to the very same bytes.

mod bits;
mod decode;
mod encode;

use std::cmp::Ordering;
use std::ops::RangeInclusive;
use std::sync::Arc;

pub use bits::{BitOrder, Endian, Integer};
use bytes::Bytes;
use tollbridge_model::{Decoded, Direction, Name, Value};

use super::{Decoder, Protocol, reader};

/// The most fields and items in one packet, present or not. This bounds decoding time and memory.
pub const MAX_VALUES: usize = 1 << 16;
/// The name of a message whose id the schema does not list.
pub const UNKNOWN: &str = "unknown";
/// The key of bytes that are left as they are: an opaque packet's, or an unknown message's.
pub const BODY: &str = "body";
/// A header field with this name becomes [`Decoded::seq`].
pub const SEQ: &str = "seq";

pub struct Schema {
    pub name: Name,
    pub bit_order: BitOrder,
    pub header: Vec<Field>,
    /// If this is `None`, everything after the header is opaque.
    pub messages: Option<Messages>,
    pub slots: usize,
}

/// Where the value of a field is kept for the later ones that depend on it. It is zero while the
/// field is absent. Types do not recurse, so each field needs only one.
pub type Slot = usize;

#[derive(Default)]
pub struct Messages {
    pub id: Id,
    /// The prefix that gives the length of a message's fields, in bytes.
    pub length: Option<Integer>,
    pub repeat: bool,
    /// Unless it holds, the body is opaque.
    pub condition: Option<Condition>,
    /// In order of id. Two share one only if they come from different sides.
    pub layouts: Vec<Layout>,
}

#[derive(Clone, Copy, Default)]
pub enum Id {
    Prefix(Integer),
    Header(Slot),
    /// Each side has one message, whose id is zero.
    #[default]
    Implied,
}

pub struct Layout {
    pub name: Name,
    pub id: u64,
    pub from: Option<Direction>,
    pub fields: Vec<Field>,
}

pub struct Field {
    pub name: Name,
    pub kind: Kind,
    /// Makes it an array. Its items take at least a bit each, or a byte if they run to the end.
    pub count: Option<Length>,
    pub condition: Option<Condition>,
    pub constant: Option<Value>,
    pub role: Option<Role>,
    pub slot: Option<Slot>,
}

pub enum Kind {
    Bool,
    Integer(Integer, RangeInclusive<i128>),
    /// In order of value.
    Enum(Integer, Vec<(i128, Name)>),
    Float(Float),
    String(Text),
    Record(Arc<[Field]>),
    /// Zero bits, up to a whole byte.
    Align,
}

pub struct Float {
    pub is_double: bool,
    pub endian: Endian,
    pub range: Option<RangeInclusive<f64>>,
}

pub struct Text {
    pub is_utf8: bool,
    /// If this is `None`, the text ends with a zero byte.
    pub length: Option<Length>,
    /// In bytes.
    pub sizes: RangeInclusive<i128>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Length {
    Fixed(usize),
    Prefix(Integer),
    /// An earlier field of the same list.
    Field(Slot),
    Rest,
}

#[derive(Clone, Copy)]
pub struct Condition {
    pub slot: Slot,
    pub test: fn(Ordering) -> bool,
    pub value: i128,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Seq,
    Ack,
    Ping,
    Pong,
}

impl Schema {
    /// Every name that a decoded message may have.
    pub fn message_names(&self) -> impl Iterator<Item = &str> {
        self.messages.iter().flat_map(|messages| {
            let listed = messages.layouts.iter().map(|layout| &*layout.name);
            listed.chain(messages.length.map(|_| UNKNOWN))
        })
    }

    /// Returns the messages that follow a header with these `slots`, or `None` if the body is
    /// opaque.
    pub fn messages_after(&self, slots: &[i128]) -> Option<&Messages> {
        self.messages.as_ref().filter(|messages| holds(messages.condition, slots))
    }
}

impl Messages {
    /// The message that `id` means from this side, or failing that from the other.
    fn find(&self, id: u64, from: Direction) -> Option<&Layout> {
        let first = self.layouts.partition_point(|layout| layout.id < id);
        let found = self.layouts[first..].iter().take_while(|layout| layout.id == id);
        found.min_by_key(|layout| layout.from == Some(from.reverse()))
    }
}

impl Field {
    /// Constants and padding are checked and written, but are no part of what is decoded.
    pub fn is_shown(&self) -> bool {
        self.constant.is_none() && !matches!(self.kind, Kind::Align)
    }

    /// Stores the field's value, if a later field depends on it.
    fn keep(&self, number: i128, slots: &mut [i128]) {
        if let Some(slot) = self.slot {
            slots[slot] = number;
        }
    }
}

pub fn holds(condition: Option<Condition>, slots: &[i128]) -> bool {
    condition.is_none_or(|Condition { slot, test, value }| test(slots[slot].cmp(&value)))
}

/// Joins two field names with a dot.
fn path(outer: &str, inner: &str) -> Name {
    if inner.is_empty() { outer.into() } else { format!("{outer}.{inner}").into() }
}

fn check_range<T: PartialOrd + std::fmt::Debug>(
    value: T,
    range: &RangeInclusive<T>,
    unit: &str,
) -> Result<(), String> {
    if range.contains(&value) {
        return Ok(());
    }
    Err(match (range.start(), range.end()) {
        (min, _) if value < *min => format!("{value:?}{unit} is below the minimum of {min:?}"),
        (_, max) if value > *max => format!("{value:?}{unit} is above the maximum of {max:?}"),
        _ => format!("{value:?} is out of range"),
    })
}

fn too_many_values() -> String {
    format!("the packet has more than {MAX_VALUES} values")
}

impl Protocol for Arc<Schema> {
    fn name(&self) -> Name {
        self.name.clone()
    }

    fn open(&self) -> Box<dyn Decoder> {
        Box::new(self.clone())
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn encode(&self, from: Direction, decoded: &Decoded) -> Result<Vec<u8>, String> {
        encode::packet(self, from, decoded)
    }
}

impl Decoder for Arc<Schema> {
    fn decode(&mut self, from: Direction, data: &Bytes, out: &mut Decoded) -> reader::Result<()> {
        decode::packet(self, from, data, out).map_err(|malformed| {
            // A malformed message does not count as a ping or a pong.
            (out.signals.ping, out.signals.pong) = (None, None);
            *malformed
        })
    }
}
