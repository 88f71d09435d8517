//! What a decoder finds in a packet. Scripts and `inspect` see it under the same names.

use std::sync::Arc;

use bytes::Bytes;
use derive_more::{Display, From};
use serde::{Serialize, Serializer};

/// Short names need no allocation, and cloning them touches no reference count.
pub type Name = smol_str::SmolStr;

/// A decoded packet: the fields that all decoders share, and the decoder's own in `extra`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Decoded {
    pub protocol: Name,
    /// What sort of packet it is, such as `data`, `handshake` or `opaque`.
    pub kind: Name,
    pub seq: Option<u64>,
    pub acks: Vec<u64>,
    pub messages: Vec<Message>,
    /// The decoder's own fields. None has the name of a field above.
    #[serde(flatten)]
    pub extra: Fields,
    /// If this is set, the other fields hold what was decoded before the error. Callers show it
    /// separately.
    #[serde(skip)]
    pub error: Option<DecodeError>,
    #[serde(skip)]
    pub signals: Signals,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Message {
    pub name: Name,
    pub fields: Fields,
    /// The name is from a fixed set and not chosen by the peer, so it is safe as a metric label.
    #[serde(skip)]
    pub known: bool,
}

/// Named values, in the packet's order. Names are unique.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fields(pub Vec<(Name, Value)>);

#[derive(Clone, Debug, PartialEq, From, Serialize)]
#[serde(untagged)]
pub enum Value {
    /// As in JSON. It is nil to scripts.
    Null,
    #[from]
    Bool(bool),
    #[from(i8, i16, i32, i64)]
    Signed(i64),
    #[from(u8, u16, u32, u64)]
    Unsigned(u64),
    #[from(f32, f64)]
    Float(f64),
    #[from(&str, String, Name)]
    Text(Name),
    /// A string to scripts, and hexadecimal in JSON.
    #[from]
    Bytes(#[serde(serialize_with = "hexadecimal")] Bytes),
    #[from]
    List(Vec<Value>),
    #[from]
    Map(Fields),
}

/// What the proxy itself uses from a decoded packet.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Signals {
    /// Set only if the sender numbers its packets consecutively, so that a gap means a loss.
    pub sequence: Option<Sequence>,
    /// Where the sender counts for each channel, the one that `sequence` and `ack` are of.
    pub channel: u8,
    /// The newest of the other side's `sequence` numbers that this packet acknowledges.
    pub ack: Option<u64>,
    /// A value that the other side echoes at once, and the echo of one.
    pub ping: Option<u64>,
    pub pong: Option<u64>,
    /// The client has shown that it receives the server's packets, so its address is not forged.
    pub verified: bool,
    /// The server is continuing a connection that was made from another address. There will be no
    /// handshake, so nothing shows that the client receives the server's packets.
    pub resumed: bool,
    /// The sender is ending the connection, so the session closes once this packet has passed.
    pub disconnect: bool,
    /// The name that the player logs in with.
    pub player: Option<Name>,
    /// Set if the receiver may get a message from this packet that the decoder cannot show. It says
    /// why.
    pub unchecked: Option<&'static str>,
    /// Set if some of the packet could not be read as fields. It may have any of these.
    pub unread_fields: Option<Arc<[Name]>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    pub number: u64,
    /// The number at which the sequence wraps: at least 2, or 0 for 2⁶⁴.
    pub modulus: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Display, Serialize)]
#[display("`{field}` at byte {offset}: {problem}")]
pub struct DecodeError {
    pub field: Name,
    /// The offset of the byte in which the field starts.
    pub offset: usize,
    pub problem: Name,
    /// The message is well formed, but only the other side may send it.
    #[serde(skip)]
    pub wrong_direction: bool,
}

impl Decoded {
    /// Whether a client can send this without being in a game, as a server browser does.
    #[inline]
    pub fn is_query(&self) -> bool {
        // A packet that a query protocol cannot decode may belong to the game on the same port.
        self.error.is_none()
            && (matches!(&*self.kind, "query" | "connectionless" | "offline")
                || (&*self.protocol == "stun" && !self.messages.is_empty()))
    }

    /// Sets `seq`, for a sender that numbers its packets consecutively modulo `modulus`.
    #[inline]
    pub fn count(&mut self, number: u64, modulus: u64) {
        (self.seq, self.signals.sequence) = (Some(number), Some(Sequence { number, modulus }));
    }
}

impl Message {
    #[inline]
    pub fn new(name: &'static str, fields: Fields) -> Self {
        Self { name: Name::new_static(name), fields, known: true }
    }

    /// Makes a message whose name comes from the packet.
    pub fn unknown(name: impl Into<Name>, fields: Fields) -> Self {
        Self { name: name.into(), fields, known: false }
    }
}

impl Fields {
    #[inline]
    pub fn with_capacity(fields: usize) -> Self {
        Self(Vec::with_capacity(fields))
    }

    /// Adds a field. The caller ensures that its name is not there yet.
    pub fn put(&mut self, name: &'static str, value: impl Into<Value>) {
        self.0.push((Name::new_static(name), value.into()));
    }

    #[must_use]
    pub fn with(mut self, name: &'static str, value: impl Into<Value>) -> Self {
        self.put(name, value);
        self
    }

    #[inline]
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.iter().find_map(|(key, value)| (key == name).then_some(value))
    }
}

/// Collects fields whose names come from the packet. If a name repeats, the first value is kept.
impl<N: Into<Name>, V: Into<Value>> FromIterator<(N, V)> for Fields {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let mut seen = std::collections::HashSet::new();
        let pairs = pairs.into_iter().map(|(name, value)| (name.into(), value.into()));
        Self(pairs.filter(|(name, _): &(Name, _)| seen.insert(name.clone())).collect())
    }
}

impl DecodeError {
    #[inline]
    pub fn new(field: impl Into<Name>, offset: usize, problem: impl Into<Name>) -> Self {
        Self { field: field.into(), offset, problem: problem.into(), wrong_direction: false }
    }
}

impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (&**name, value)))
    }
}

fn hexadecimal<S: Serializer>(bytes: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{bytes:x}"))
}
