//! The binary messages of the control channel, and what any login says of its player.

use ControlField::*;
use tollbridge_model::{Decoded, Direction, Fields, Message, Name, Value};

use super::wire::Count;
use crate::reader::{Reader, Result};

pub const MAX_MESSAGES: usize = 64;

/// Each message's number, name and fields.
pub type MessageTable = &'static [(u8, &'static str, &'static [(&'static str, ControlField)])];

#[derive(Clone, Copy)]
pub enum ControlField {
    U8,
    I32,
    U32,
    U64,
    Packed,
    Text,
    Guid,
    PlayerId,
    /// Sixteen bits that only newer releases send.
    Features,
    /// Of unknown layout, and so up to the end of the bunch.
    Rest,
}

pub const MODERN: MessageTable = &[
    (
        0,
        "Hello",
        &[
            ("little_endian", U8),
            ("network_version", U32),
            ("encryption_token", Text),
            ("features", Features),
        ],
    ),
    (1, "Welcome", &[("map", Text), ("game_mode", Text), ("redirect_url", Text)]),
    (2, "Upgrade", &[("network_version", U32), ("features", Features)]),
    (3, "Challenge", &[("challenge", Text)]),
    (4, "Netspeed", &[("rate", I32)]),
    (5, "Login", &[("response", Text), ("url", Text), ("player_id", PlayerId), ("platform", Text)]),
    (6, "Failure", &[("text", Text)]),
    (9, "Join", &[]),
    (10, "JoinSplit", &[("url", Text), ("player_id", PlayerId)]),
    (12, "Skip", &[("guid", Guid)]),
    (13, "Abort", &[("guid", Guid)]),
    (15, "PCSwap", &[("index", I32)]),
    (16, "ActorChannelFailure", &[("channel", I32)]),
    (17, "DebugText", &[("text", Text)]),
    (18, "NetGUIDAssign", &[("id", Packed), ("path", Text)]),
    (19, "SecurityViolation", &[("text", Text)]),
    (20, "GameSpecific", &[("type", U8), ("text", Text)]),
    (21, "EncryptionAck", &[]),
    (22, "DestructionInfo", &[("data", Rest)]),
    (23, "CloseReason", &[("text", Text)]),
    (24, "NetPing", &[("data", Rest)]),
    (25, "BeaconWelcome", &[]),
    (26, "BeaconJoin", &[("beacon", Text), ("player_id", PlayerId)]),
    (27, "BeaconAssignGUID", &[("id", Packed)]),
    (28, "BeaconNetGUIDAck", &[("beacon", Text)]),
];

pub const RISING_STORM_2: MessageTable = &[
    (0, "Hello", &[("data", Rest)]),
    (1, "Welcome", &[("data", Rest)]),
    (2, "Upgrade", &[("min_version", I32), ("version", I32)]),
    (3, "Challenge", &[("version", I32), ("challenge", Text)]),
    (4, "Netspeed", &[("rate", I32)]),
    (5, "Login", &[("response", Text), ("url", Text), ("player_id", U64)]),
    (6, "Failure", &[("text", Text)]),
    (29, "HandshakeStart", &[("data", Rest)]),
    (30, "HandshakeChallenge", &[("data", Rest)]),
    (31, "HandshakeResponse", &[("data", Rest)]),
    (32, "HandshakeComplete", &[("data", Rest)]),
];

/// What a message is called if its number is not in the table.
pub const UNLISTED: &str = "Control";

/// Reads the messages of one bunch. They have no lengths, so an unlisted one takes all the rest.
pub fn read(
    table: MessageTable,
    from: Direction,
    mut reader: Reader,
    out: &mut Decoded,
) -> Result<()> {
    while !reader.is_empty() {
        reader.check_limit("messages", out.messages.len(), MAX_MESSAGES)?;
        let number = reader.u8("message.type")?;
        let Some(&(_, name, layout)) = table.iter().find(|(known, ..)| *known == number) else {
            let fields = Fields::with_capacity(2).with("type", number).with("data", reader.rest());
            out.messages.push(Message::new(UNLISTED, fields));
            break;
        };
        let mut fields = Fields::with_capacity(layout.len());
        for &(key, field) in layout {
            let value: Value = match field {
                U8 => reader.u8(key)?.into(),
                I32 => reader.i32(key)?.into(),
                U32 => reader.u32_le(key)?.into(),
                U64 => reader.u64_le(key)?.into(),
                Packed => reader.packed(key)?.into(),
                Text => reader.string(key, Count::Fixed)?.into(),
                Guid => reader.bytes(key, 16)?.into(),
                Features if reader.bits_left() != 16 => continue,
                Features => reader.u16_le(key)?.into(),
                Rest => reader.rest().into(),
                PlayerId => match player_id(&mut reader)? {
                    Some(id) => id.into(),
                    None => {
                        fields.put("data", reader.rest());
                        break;
                    }
                },
            };
            fields.put(key, value);
        }
        if name == "Login" && from == Direction::FromClient {
            out.signals.player = player(fields.get("url"));
        }
        out.messages.push(Message::new(name, fields));
    }
    Ok(())
}

/// The `Name` option of a URL such as `map?Name=Anon?team=1`.
pub fn player(url: Option<&Value>) -> Option<Name> {
    let Some(Value::Text(url)) = url else { return None };
    let mut options = url.split('?').skip(1).filter_map(|option| option.split_once('='));
    let (_, name) = options.find(|(key, _)| key.eq_ignore_ascii_case("name"))?;
    (!name.is_empty()).then(|| name.into())
}

/// Returns `None`, and reads nothing, for the one form whose layout is unknown.
fn player_id(reader: &mut Reader) -> Result<Option<Fields>> {
    const FIELD: &str = "player_id";
    const UNKNOWN_FORM: u8 = 30;
    const NAMED_PLATFORM: u8 = 31;

    let platform = reader.clone().u8(FIELD)? >> 3;
    if platform == UNKNOWN_FORM {
        return Ok(None);
    }
    let flags = reader.u8(FIELD)?;
    let (hex, empty, padded) = (flags & 1 != 0, flags & 2 != 0, flags & 4 != 0);
    let mut fields = Fields::with_capacity(3).with("platform", platform);
    if hex && empty {
        return Ok(Some(fields.with("id", "")));
    }
    if platform == NAMED_PLATFORM {
        fields.put("platform_name", reader.string(FIELD, Count::Fixed)?);
    }
    if !hex {
        return Ok(Some(fields.with("id", reader.string(FIELD, Count::Fixed)?)));
    }
    let size = reader.u8(FIELD)?;
    let digits = format!("{:x}", reader.bytes(FIELD, size.into())?);
    Ok(Some(fields.with("id", digits.get(usize::from(padded)..).unwrap_or_default())))
}
