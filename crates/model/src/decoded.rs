//! What a decoder finds in a packet. Scripts and `inspect` see it under the same names.

use std::fmt;

use bytes::Bytes;
use serde::ser::{Serialize, SerializeMap, Serializer};

/// Short names need no allocation, and cloning them touches no reference count.
pub type Name = smol_str::SmolStr;

/// A decoded packet: the fields that all decoders share, and the decoder's own in `extra`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Decoded {
    pub protocol: Name,
    /// What sort of packet it is, such as `data`, `handshake` or `opaque`.
    pub kind: Name,
    pub seq: Option<u64>,
    pub acks: Vec<u64>,
    pub messages: Vec<Message>,
    /// The decoder's own fields. None has the name of a field above.
    pub extra: Fields,
    /// If this is set, the other fields hold what was decoded before the error.
    pub error: Option<DecodeError>,
    pub signals: Signals,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub name: Name,
    pub fields: Fields,
    /// The name is from a fixed set and not chosen by the peer, so it is safe as a metric label.
    pub known: bool,
}

/// Named values, in the packet's order. Names are unique.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fields(pub Vec<(Name, Value)>);

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Bool(bool),
    Signed(i64),
    Unsigned(u64),
    Float(f64),
    Text(Name),
    /// A string to scripts, and hexadecimal in JSON.
    Bytes(Bytes),
    List(Vec<Value>),
    Map(Fields),
}

/// What the proxy itself uses from a decoded packet.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Signals {
    /// Set only if the sender numbers its packets consecutively, so that a gap means a loss.
    pub sequence: Option<Sequence>,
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
    /// The name that the player logs in with.
    pub player: Option<Name>,
    /// Set if the receiver may get a message from this packet that the decoder cannot show. It says
    /// why.
    pub unchecked: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    pub number: u64,
    /// The number at which the sequence wraps: at least 2, or 0 for 2⁶⁴.
    pub modulus: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DecodeError {
    pub field: Name,
    /// The offset of the byte in which the field starts.
    pub offset: usize,
    pub problem: Name,
    /// The message is well formed, but only the other side may send it.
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

macro_rules! values {
    ($($variant:ident: $($type:ty),+;)+) => {
        $($(impl From<$type> for Value {
            #[inline]
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        })+)+
    };
}

values! {
    Bool: bool;
    Signed: i8, i16, i32, i64;
    Unsigned: u8, u16, u32, u64;
    Float: f32, f64;
    Text: &str, String, Name;
    Bytes: Bytes;
    List: Vec<Value>;
    Map: Fields;
}

impl DecodeError {
    #[inline]
    pub fn new(field: impl Into<Name>, offset: usize, problem: impl Into<Name>) -> Self {
        Self { field: field.into(), offset, problem: problem.into(), wrong_direction: false }
    }
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` at byte {}: {}", self.field, self.offset, self.problem)
    }
}

/// Omits `error`, which callers show separately, and `signals`, which are internal.
impl Serialize for Decoded {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("protocol", &*self.protocol)?;
        map.serialize_entry("kind", &*self.kind)?;
        map.serialize_entry("seq", &self.seq)?;
        map.serialize_entry("acks", &self.acks)?;
        map.serialize_entry("messages", &self.messages)?;
        self.extra.0.iter().try_for_each(|(name, value)| map.serialize_entry(&**name, value))?;
        map.end()
    }
}

impl Serialize for Message {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(2))?;
        map.serialize_entry("name", &*self.name)?;
        map.serialize_entry("fields", &self.fields)?;
        map.end()
    }
}

impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (&**name, value)))
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Bool(value) => value.serialize(serializer),
            Self::Signed(value) => value.serialize(serializer),
            Self::Unsigned(value) => value.serialize(serializer),
            Self::Float(value) => value.serialize(serializer),
            Self::Text(text) => serializer.serialize_str(text),
            Self::Bytes(bytes) => serializer.collect_str(&format_args!("{bytes:x}")),
            Self::List(items) => items.serialize(serializer),
            Self::Map(fields) => fields.serialize(serializer),
        }
    }
}

impl Serialize for DecodeError {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(3))?;
        map.serialize_entry("field", &*self.field)?;
        map.serialize_entry("offset", &self.offset)?;
        map.serialize_entry("problem", &*self.problem)?;
        map.end()
    }
}
