//! Looks at a packet's control channel under a layout that may not be the game's.

use tollbridge_model::Direction::{self, FromClient};
use tollbridge_model::{Decoded, Value};

use super::framing::ModernLayout;
use crate::reader::Reader;
use crate::unreal::bunch::Bunch;
use crate::unreal::control;
use crate::unreal::records::HeaderLayout;

/// The control channel's type in older versions, and the number of its name in newer ones.
const CONTROL_TYPE: u64 = 1;
const CONTROL_NAME: u64 = 255;

/// Whether a client's packet fits this layout, and then has a `Hello`.
pub fn has_hello(framing: ModernLayout, reader: &Reader) -> bool {
    let is_hello = |bunch: Bunch| {
        let mut out = Decoded::default();
        bunch.sequence.is_some()
            && control::read(control::MODERN, FromClient, bunch.body, &mut out).is_ok()
            && out.messages.first().is_some_and(|message| message.name == "Hello")
    };
    let (fits, bunches) = framing.probe(FromClient, reader);
    fits && bunches.into_iter().any(is_hello)
}

/// Whether, before any error, a bunch has both the number and the name of the control channel.
/// Encrypted data hardly ever does.
pub fn names_control_channel(framing: ModernLayout, from: Direction, reader: &Reader) -> bool {
    let is_named = |bunch: &Bunch| match (bunch.fields.get("name"), bunch.fields.get("type")) {
        (Some(Value::Text(name)), _) => name.eq_ignore_ascii_case("control"),
        (Some(Value::Unsigned(CONTROL_NAME)), _) | (_, Some(Value::Unsigned(CONTROL_TYPE))) => true,
        _ => false,
    };
    framing.probe(from, reader).1.iter().any(is_named)
}

/// Whether a client's packet fits `other` too, and there has control data that `chosen` lacks.
pub fn hides_control_data(chosen: ModernLayout, other: ModernLayout, reader: &Reader) -> bool {
    let (fits, found) = other.probe(FromClient, reader);
    if !fits || found.is_empty() {
        return false;
    }
    let (_, read) = chosen.probe(FromClient, reader);
    let is_read =
        |it: &Bunch| read.iter().any(|ours| (&ours.data, ours.flags) == (&it.data, it.flags));
    found.iter().any(|bunch| !bunch.data.is_empty() && !is_read(bunch))
}
