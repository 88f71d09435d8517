//! The decoders of protocols whose fields are whole bytes, and what they share.

pub mod a2s;
pub mod enet;
pub mod quake3;
pub mod raknet;
mod recent;
pub mod stun;
#[cfg(test)]
mod testing;

use tollbridge_model::{DecodeError, Value};

use super::reader::{Reader, Result};

/// A part may take four bytes in the packet and hundreds once decoded, so their number is bounded.
/// No datagram of 1,500 bytes has room for this many.
const MAX_PARTS: usize = 512;

/// Fails unless a list that has `held` parts may have another.
fn check_limit(reader: &Reader, field: &str, held: usize, most: usize) -> Result<()> {
    if held >= most {
        return Err(reader.error(field, format!("there are more than {most}")));
    }
    Ok(())
}

/// Moves a fault in a joined message to the piece that completed it, which is in this packet.
fn at_piece(piece: &Reader, error: DecodeError) -> DecodeError {
    let problem = format!("{}, at byte {} of the joined message", error.problem, error.offset);
    piece.error(&error.field, problem)
}

fn text(bytes: &[u8]) -> Value {
    (&*String::from_utf8_lossy(bytes)).into()
}
