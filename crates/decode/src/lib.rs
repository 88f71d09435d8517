//! Turns packets into named messages. Bytes in, [`Decoded`] out: no sockets, no clock.

mod built_in;
mod gamespy;
pub mod pieces;
mod plain;
pub mod reader;
pub mod schema;
mod selection;
mod settings;
mod splits;
#[cfg(test)]
mod tests;
mod unreal;
mod unreal2_query;

use std::rc::Rc;
use std::sync::Arc;

pub use built_in::{BUILT_IN, automatic, built_in};
use bytes::Bytes;
pub use plain::stun::COOKIE as STUN_COOKIE;
pub use selection::{Conversation, Selection};
pub use settings::{Defaults, Settings};
use tollbridge_model::{DecodeError, Decoded, Direction, Name};

/// A protocol with its settings.
pub trait Protocol {
    /// What `decoded.protocol` says.
    fn name(&self) -> Name;

    /// The state for one client talking to one server.
    fn open(&self) -> Box<dyn Decoder>;

    /// Whether this packet, from this side, could hardly be anything else. `auto` goes by this
    /// alone, so when in doubt the answer is no.
    fn recognises(&self, _from: Direction, _data: &Bytes) -> bool {
        false
    }

    /// Whether the packet lacks a mark that all of this protocol's have, and so is another
    /// protocol's and not a damaged one of these. When in doubt the answer is no.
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

    /// Whether the operator wrote it, so that what it refuses is dropped unless they say otherwise.
    fn is_strict(&self) -> bool {
        false
    }

    /// The packet that decodes to `decoded`, or why there is none. Only a schema can tell.
    fn encode(&self, _from: Direction, _decoded: &Decoded) -> Result<Vec<u8>, String> {
        Err(format!("`{}` cannot encode packets; only a schema can", self.name()))
    }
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

    /// The last packet, which decoded, was not forwarded. So what it carried is news to the
    /// receiver when it is sent again, and must not be passed over as a repeat.
    fn retract(&mut self, _from: Direction) {}

    /// Whether the server may hold pieces of a client's message that only this decoder knows of.
    fn awaits_pieces(&self) -> bool {
        false
    }
}

/// A protocol that all workers share.
pub type SharedProtocol = Arc<dyn Protocol + Send + Sync>;

/// What is known of a packet beyond its bytes.
#[derive(Default)]
pub struct Reading {
    /// Nothing without a decoder, or if none knows the packet.
    pub decoded: Option<(Rc<Handle>, Box<Decoded>)>,
    /// Its sequence number has been seen before.
    pub duplicate: bool,
    /// It comes after a packet that was sent later.
    pub late: bool,
}

/// A protocol as one worker holds it.
pub enum Handle {
    Shared(SharedProtocol),
    /// One that is written in Lua.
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

/// Runs `decoder`, which `protocol` opened, on one packet. The result is large, and is handed on
/// often enough that a box costs less than the copies.
pub fn decode(
    protocol: &dyn Protocol,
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
