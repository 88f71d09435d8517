//! The decoders of protocols whose fields are whole bytes, and what they share.

pub mod a2s;
pub mod enet;
pub mod kcp;
pub mod minecraft;
pub mod quake3;
pub mod raknet;
pub mod stun;
#[cfg(test)]
mod testing;

use tollbridge_model::{DecodeError, Value};

use super::reader::Reader;

/// The most parts in a list. A part may take four bytes in the packet and hundreds once decoded. No
/// datagram of 1,500 bytes has room for this many.
const MAX_PARTS: usize = 512;

/// Attributes an error in a reassembled message to the piece in this packet that completed it.
fn at_piece(piece: &Reader, error: DecodeError) -> DecodeError {
    let problem = format!("{}, at byte {} of the joined message", error.problem, error.offset);
    piece.error(&error.field, problem)
}

fn text(bytes: &[u8]) -> Value {
    (&*String::from_utf8_lossy(bytes)).into()
}
