//! Decodes game packets into named messages ([`Decoded`]). Nothing here uses a socket or a clock.

mod built_in;
mod gamespy;
mod pieces;
mod plain;
mod reader;
mod recent;
pub mod schema;
mod selection;
mod settings;
mod splits;
#[cfg(test)]
mod tests;
mod unreal;
mod unreal2_query;

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

pub use built_in::{BUILT_IN, automatic, built_in};
use bytes::Bytes;
pub use plain::stun::COOKIE as STUN_COOKIE;
pub use selection::{Conversation, SavedConversation, Selection};
pub use settings::{Defaults, Settings};
use tollbridge_model::{DecodeError, Decoded, Direction, Name};

/// A protocol with its settings.
pub trait Protocol {
    /// What `decoded.protocol` says.
    fn name(&self) -> Name;

    /// Creates the decoder for one client talking to one server.
    fn open(&self) -> Box<dyn Decoder>;

    /// Whether this packet is almost certainly of this protocol. `auto` relies on this alone, so
    /// return false when in doubt.
    fn recognises(&self, _from: Direction, _data: &Bytes) -> bool {
        false
    }

    /// Whether the packet lacks a marker that all packets of this protocol have. If so, it belongs
    /// to another protocol and is not merely malformed. Return false when in doubt.
    fn is_foreign(&self, data: &[u8]) -> bool {
        is_dtls(data)
    }

    /// Whether a client's packet is the first of a new connection. A query is not.
    fn starts_handshake(&self, _data: &Bytes) -> bool {
        false
    }

    /// Whether its decoder signals `verified`, so that a UDP session stays provisional until then.
    fn knows_handshake(&self) -> bool {
        false
    }

    /// Whether the operator defined this protocol. If so, malformed packets are dropped by default.
    fn is_strict(&self) -> bool {
        false
    }

    /// Builds the packet that decodes to `decoded`. Only a schema can do this.
    fn encode(&self, _from: Direction, _decoded: &Decoded) -> Result<Vec<u8>, String> {
        Err(format!("`{}` cannot encode packets; only a schema can", self.name()))
    }

    /// Builds the packet that a script has made of another, and gives what a receiver reads in it.
    fn edit(&self, from: Direction, edit: Edit) -> Result<(Bytes, Box<Decoded>), String> {
        self.encode(from, edit.after).map(|data| read_back(self, from, data))
    }

    /// Which of a packet's messages go if the one at `index` is removed.
    fn removal(&self, _decoded: &Decoded, index: usize) -> Range<usize> {
        index..index + 1
    }
}

/// A change to the message at `index`, or its [removal](Protocol::removal).
pub struct Edit<'a> {
    pub data: &'a Bytes,
    /// What `data` decodes to.
    pub before: &'a Decoded,
    pub after: &'a Decoded,
    pub index: usize,
}

pub trait Decoder {
    /// Fills in `out`, all but `protocol` and `error`, as far as the packet allows. Work and
    /// memory are bounded by the packet's size, never by what it claims.
    fn decode(
        &mut self,
        from: Direction,
        data: &Bytes,
        out: &mut Decoded,
    ) -> Result<(), DecodeError>;

    /// Undoes the last packet, which decoded but was not forwarded. If its contents are sent again
    /// they are new to the receiver, and must not be skipped as a retransmission.
    fn retract(&mut self, _from: Direction) {}

    /// Whether the server may hold fragments of a client's message that only this decoder is
    /// tracking.
    fn awaits_pieces(&self) -> bool {
        false
    }

    /// What it has learnt from the handshake, and could not learn again in mid-game. A later
    /// release may [`restore`](Self::restore) it, so new numbers go at the end.
    fn save(&self) -> Vec<Option<u64>> {
        Vec::new()
    }

    fn restore(&mut self, _saved: &[Option<u64>]) {}
}

/// A protocol that all workers share.
pub type SharedProtocol = Arc<dyn Protocol + Send + Sync>;

/// The result of decoding a packet and checking its sequence number.
#[derive(Default)]
pub struct Reading {
    /// `None` if the route has no decoder, or if none recognises the packet.
    pub decoded: Option<(Rc<Handle>, Box<Decoded>)>,
    /// Its sequence number has been seen before.
    pub duplicate: bool,
    /// It arrived after a packet that was sent later.
    pub late: bool,
    /// It is from a member of a room who hosts the game, and was read as a server's.
    pub is_reversed: bool,
}

/// A protocol as one worker holds it.
pub enum Handle {
    Shared(SharedProtocol),
    /// A protocol that is written in Lua.
    Local(Box<dyn Protocol>),
}

impl std::ops::Deref for Handle {
    type Target = dyn Protocol;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Shared(protocol) => &**protocol,
            Self::Local(protocol) => &**protocol,
        }
    }
}

/// Whether the packet starts with a whole DTLS record (RFC 6347), which may share any game's port.
fn is_dtls(data: &[u8]) -> bool {
    let Some(([20..=25, 0xfe, 0xfd | 0xff, .., high, low], body)) = data.split_first_chunk::<13>()
    else {
        return false;
    };
    usize::from(u16::from_be_bytes([*high, *low])) <= body.len()
}

/// Uses a new decoder, because a session's own has seen the packet that this one replaces.
fn read_back(
    protocol: &(impl Protocol + ?Sized),
    from: Direction,
    data: Vec<u8>,
) -> (Bytes, Box<Decoded>) {
    let data = data.into();
    let decoded = decode(protocol, &mut *protocol.open(), from, &data);
    (data, decoded)
}

/// Runs `decoder`, which `protocol` opened, on one packet. The result is large and often moved, so
/// boxing it is cheaper than copying it.
pub fn decode(
    protocol: &(impl Protocol + ?Sized),
    decoder: &mut dyn Decoder,
    from: Direction,
    data: &Bytes,
) -> Box<Decoded> {
    let mut decoded = Box::new(Decoded {
        protocol: protocol.name(),
        kind: Name::new_static("data"),
        ..Decoded::default()
    });
    decoded.error = decoder.decode(from, data, &mut decoded).err();
    decoded
}
