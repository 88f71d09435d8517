//! One finding about a range of bytes.

use std::fmt;
use std::ops::Range;

use data_encoding::HEXLOWER;

use super::counter::Counter;
use super::evidence::Support;
use super::integer::Integer;

/// Stands for bytes that `redact` hides.
const HIDDEN: &str = "***";

#[derive(Clone, Debug)]
pub struct Field {
    pub bytes: Range<usize>,
    pub meaning: Meaning,
    pub support: Support,
    pub role: Option<Role>,
}

#[derive(Clone, Debug, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Meaning {
    /// The value is `None` if it is secret.
    Constant(Option<Vec<u8>>),
    /// Constant within each session, but not the same in all.
    SessionConstant,
    Counter(Counter),
    /// Goes up in uneven or large steps, as a clock does.
    Rising(Integer),
    /// Repeats what the other side has just sent at the offset `source`.
    Echo {
        source: usize,
        integer: Option<Integer>,
    },
    /// The packet's size is the value plus `overhead`.
    Length {
        integer: Integer,
        overhead: i64,
    },
    Kind,
    /// Says which of several counters a packet continues.
    Channel,
    /// Differs in the packets that have a placeholder for a sequence number.
    Marker,
    /// The example is `None` if it is secret.
    Text(Option<Vec<u8>>),
}

/// A role in a schema.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    Seq,
    Ack,
    Channel,
}

impl Field {
    pub fn new(bytes: Range<usize>, meaning: Meaning, support: Support) -> Self {
        Self { bytes, meaning, support, role: None }
    }

    pub fn integer(&self) -> Option<Integer> {
        match self.meaning {
            Meaning::Counter(Counter { integer, .. })
            | Meaning::Rising(integer)
            | Meaning::Length { integer, .. } => Some(integer),
            Meaning::Echo { integer, .. } => integer,
            _ => None,
        }
    }

    pub fn overlaps(&self, bytes: &Range<usize>) -> bool {
        self.bytes.start < bytes.end && bytes.start < self.bytes.end
    }

    /// A constant in hexadecimal, or an example of a text with its special characters escaped.
    pub fn value(&self) -> Option<String> {
        match &self.meaning {
            Meaning::Constant(Some(value)) => Some(HEXLOWER.encode(value)),
            Meaning::Text(Some(example)) => Some(example.escape_ascii().to_string()),
            Meaning::Constant(None) | Meaning::Text(None) => Some(HIDDEN.into()),
            _ => None,
        }
    }

    /// What `support` counts.
    pub fn unit(&self) -> &'static str {
        match self.meaning {
            Meaning::Counter(_) if self.role == Some(Role::Seq) => "packets",
            Meaning::Counter(_) | Meaning::Rising(_) => "steps",
            Meaning::Echo { .. } => "new values",
            _ => "packets",
        }
    }
}

/// Says what the field is, without any text from a packet.
impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.meaning {
            Meaning::Constant(_) => write!(f, "constant {}", self.value().unwrap_or_default()),
            Meaning::SessionConstant => f.write_str("constant in each session"),
            Meaning::Counter(counter) => {
                let is_sequence = self.role == Some(Role::Seq);
                f.write_str(if is_sequence { "sequence number" } else { "counts up" })?;
                let notes = [
                    (counter.channel.is_some(), " for each channel"),
                    (counter.echoes, ", or an echo of the other side's"),
                    (counter.is_width_guessed, ", width guessed"),
                ];
                notes.iter().filter(|it| it.0).try_for_each(|it| f.write_str(it.1))
            }
            Meaning::Rising(_) => f.write_str("rises, like a clock"),
            Meaning::Echo { .. } if self.role == Some(Role::Ack) => {
                f.write_str("echoes the other side's sequence number")
            }
            Meaning::Echo { source, .. } => write!(f, "echoes the other side's offset {source}"),
            Meaning::Length { overhead: 0, .. } => f.write_str("length: the packet's size"),
            Meaning::Length { overhead, .. } => {
                write!(f, "length: the packet's size less {overhead}")
            }
            Meaning::Kind => f.write_str("picks the kind of packet"),
            Meaning::Channel => f.write_str("picks the channel"),
            Meaning::Marker => f.write_str("differs in packets with no sequence number"),
            Meaning::Text(_) => f.write_str("text"),
        }
    }
}
