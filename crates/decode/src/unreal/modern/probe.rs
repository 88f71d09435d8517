//! Looks at a packet's control channel under a layout that may not be the game's.

use bytes::Bytes;
use tollbridge_model::Direction::{self, FromClient};
use tollbridge_model::{Decoded, Value};

use super::framing::{BunchFlags, ModernLayout};
use crate::reader::Reader;
use crate::unreal::bunch::{Bunch, CONTROL_CHANNEL};
use crate::unreal::control;

/// The control channel's type in older versions, and the number of its name in newer ones.
const CONTROL_TYPE: u64 = 1;
const CONTROL_NAME: u64 = 255;

/// Whether a client's packet fits this layout, and then has a `Hello`.
pub fn has_hello(framing: ModernLayout, reader: Reader) -> bool {
    let mut found = false;
    let fits = framing.fits(FromClient, reader, |bunch, _| {
        if bunch.channel == CONTROL_CHANNEL && bunch.sequence.is_some() {
            let mut out = Decoded::default();
            found |= control::read(control::MODERN, FromClient, bunch.body, &mut out).is_ok()
                && out.messages.first().is_some_and(|message| message.name == "Hello");
        }
    });
    fits && found
}

/// Whether, before any error, a bunch has both the number and the name of the control channel.
/// Encrypted data hardly ever does.
pub fn names_control_channel(framing: ModernLayout, from: Direction, reader: Reader) -> bool {
    let is_named = |bunch: &Bunch| match (bunch.fields.get("name"), bunch.fields.get("type")) {
        (Some(Value::Text(name)), _) => name.eq_ignore_ascii_case("control"),
        (Some(Value::Unsigned(CONTROL_NAME)), _) | (_, Some(Value::Unsigned(CONTROL_TYPE))) => true,
        _ => false,
    };
    let mut found = false;
    framing.fits(from, reader, |bunch, _| {
        found |= bunch.channel == CONTROL_CHANNEL && is_named(&bunch);
    });
    found
}

/// Whether a client's packet fits `other` too, and there has control data that `chosen` lacks.
pub fn hides_control_data(chosen: ModernLayout, other: ModernLayout, reader: &Reader) -> bool {
    control_data(other, reader).is_some_and(|found| {
        !found.is_empty() && {
            let read = control_data(chosen, reader).unwrap_or_default();
            found.iter().any(|bunch| !read.contains(bunch))
        }
    })
}

/// Returns `None` if the packet does not fit.
fn control_data(framing: ModernLayout, reader: &Reader) -> Option<Vec<(Bytes, BunchFlags)>> {
    let mut found = Vec::new();
    let fits = framing.fits(FromClient, reader.clone(), |bunch, contents| {
        if bunch.channel == CONTROL_CHANNEL && !bunch.data.is_empty() {
            found.push((bunch.data, contents));
        }
    });
    fits.then_some(found)
}
