//! A custom protocol as its schema describes it, checked and with its names resolved.
//!
//! `config` builds one from YAML. `decode` and `encode` walk it, on top of `bits`. Only one spelling
//! of any value decodes, so a packet that decodes encodes to the very same bytes. The exceptions are
//! what libraries read: compressed bytes and documents.

mod bits;
mod carrier;
mod checksum;
mod coding;
mod decode;
mod document;
mod encode;
mod messages;
mod protobuf;
mod protocol;

use std::cmp::Ordering;
use std::ops::RangeInclusive;
use std::sync::Arc;

pub use bits::{BitOrder, Endian, Integer};
pub use carrier::{CARRIERS, Carrier, CarrierKind};
pub use checksum::{ALGORITHMS, Algorithm, Checksum, Coverage};
pub use coding::{COMPRESSIONS, Coding, Compressed, Compression};
pub use document::Document;
pub use messages::{Contents, Group, Id, Layout, Split};
use tollbridge_model::{Name, Value};

/// The most fields and items in one packet, present or not. This bounds decoding time and memory.
pub const MAX_VALUES: usize = 1 << 16;
/// How deep messages may lie in messages, and values in a document.
pub const MAX_NESTING: usize = 32;
/// The name of a message whose id the schema does not list.
pub const UNKNOWN: &str = "unknown";
/// The key of bytes that are left as they are: an opaque packet's, or an unknown message's.
pub const BODY: &str = "body";
/// The field of a catch-all message that has its id.
pub const ID: &str = "id";
/// A header field with this name becomes [`Decoded::seq`].
pub const SEQ: &str = "seq";

pub struct Schema {
    pub name: Name,
    pub bit_order: BitOrder,
    pub carrier: Option<Carrier>,
    /// That of the whole packet.
    pub coding: Coding,
    pub header: Vec<Field>,
    /// The first has the packet's own messages. With none, everything after the header is opaque.
    pub groups: Vec<Group>,
    pub slots: usize,
    /// Those of all fields, with the `.proto` files' own.
    pub field_names: Arc<[Name]>,
    /// The `.proto` files, compiled.
    pub descriptors: Vec<u8>,
}

/// Where the value of a field is kept for the later ones that depend on it. It is zero while the
/// field is absent. Types do not recurse, so each field needs only one.
pub type Slot = usize;

pub struct Field {
    pub name: Name,
    pub kind: Kind,
    /// Makes it an array. Its items take at least a bit each, or a byte if they run to the end.
    pub count: Option<Length>,
    pub condition: Option<Condition>,
    pub constant: Option<Value>,
    pub role: Option<Role>,
    pub slot: Option<Slot>,
    pub source: Source,
}

/// Where an integer's value comes from.
pub enum Source {
    Wire,
    /// It is on the wire too, and has to agree.
    Checksum(Checksum),
    /// It is the carrier's channel, and takes no room.
    Channel,
}

pub enum Kind {
    Bool,
    Integer(Integer, RangeInclusive<i128>),
    /// In order of value.
    Enum(Integer, Vec<(i128, Name)>),
    Float(Float),
    String(Text),
    /// Its sizes count units of two bytes.
    Utf16(Text, Endian),
    Record(Arc<[Field]>),
    Part(Box<Part>),
    /// It takes all of a part.
    Document(Document),
    Switch(Box<Switch>),
    /// Zero bits, up to a whole byte.
    Align,
}

/// Bytes that hold one value, and nothing else.
pub struct Part {
    pub length: Length,
    pub coding: Coding,
    pub content: Field,
}

/// A field whose type an earlier one chooses. A case may have no data.
pub struct Switch {
    pub slot: Slot,
    pub cases: Vec<(i128, Option<Field>)>,
    pub other: Option<Option<Field>>,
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

/// It holds if all the comparisons of any one alternative do.
pub struct Condition(pub Vec<Vec<Comparison>>);

pub struct Comparison {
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
    Channel,
}

impl Switch {
    fn choose(&self, slots: &[i128]) -> Result<Option<&Field>, String> {
        let tag = slots[self.slot];
        let listed = self.cases.iter().find(|(its, _)| *its == tag).map(|(_, case)| case);
        let case = listed.or(self.other.as_ref());
        case.map(Option::as_ref).ok_or_else(|| format!("it has no case for {tag}"))
    }
}

impl Field {
    pub fn new(name: Name, kind: Kind) -> Self {
        let (count, condition, constant, role, slot) = Default::default();
        Self { name, kind, count, condition, constant, role, slot, source: Source::Wire }
    }

    /// Constants, padding and checksums are checked and written, but are no part of what is decoded.
    pub fn is_shown(&self) -> bool {
        self.constant.is_none()
            && !matches!(self.kind, Kind::Align)
            && !matches!(self.source, Source::Checksum(_))
    }

    /// Stores the field's value, if a later field depends on it.
    fn keep(&self, number: i128, slots: &mut [i128]) {
        if let Some(slot) = self.slot {
            slots[slot] = number;
        }
    }
}

#[inline]
pub fn holds(condition: &Option<Condition>, slots: &[i128]) -> bool {
    let is_true = |Comparison { slot, test, value }: &_| test(slots[*slot].cmp(value));
    condition.as_ref().is_none_or(|it| it.0.iter().any(|all| all.iter().all(is_true)))
}

/// Joins two field names with a dot.
fn path(outer: &str, inner: &str) -> Name {
    if inner.is_empty() || outer.is_empty() {
        [outer, inner].concat().into()
    } else {
        format!("{outer}.{inner}").into()
    }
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

fn too_deep() -> String {
    format!("it is nested more than {MAX_NESTING} deep")
}
