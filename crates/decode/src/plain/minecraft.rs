//! Minecraft Java Edition, from 1.7: the handshake, the status and the start of a login. It also
//! reads the ping of older clients. A packet is one or more frames, each with its length.

use bstr::ByteSlice;
use bytes::Bytes;
use serde_json::Value as Json;
use tollbridge_model::Direction::{self, FromClient, FromServer};
use tollbridge_model::{Decoded, Fields, Message, Name};

use crate::reader::{Reader, Result};
use crate::{Decoder, Protocol};

/// The most frames in one packet that are read. A stream's opening has no more.
const MAX_FRAMES: usize = 3;
/// What a client of 1.6 sends after `fe 01`: a plug-in message on the channel `MC|PingHost`.
const PING_HOST: &[u8] = b"\xfa\0\x0b\0M\0C\0|\0P\0i\0n\0g\0H\0o\0s\0t";

pub struct Minecraft;

const NO_PING: &str = "it follows the start of an old ping, and may be the rest of a handshake";

/// Each sender's state.
struct Connection([State; 2]);

#[derive(Clone, Copy, PartialEq)]
enum State {
    Handshake,
    Status,
    Login,
    LegacyPing,
    /// The rest may be compressed or encrypted.
    Opaque,
    /// The client has sent only `fe`. That starts the old ping, and also a long handshake.
    AfterPingByte,
    /// The same, for `fe 01`.
    AfterShortPing,
}

const STATES: [State; 7] = [
    State::Handshake,
    State::Status,
    State::Login,
    State::LegacyPing,
    State::Opaque,
    State::AfterPingByte,
    State::AfterShortPing,
];

impl Protocol for Minecraft {
    fn name(&self) -> Name {
        Name::new_static("minecraft")
    }

    fn open(&self) -> Box<dyn Decoder> {
        Box::new(Connection([State::Handshake; 2]))
    }
}

impl Decoder for Connection {
    fn decode(&mut self, from: Direction, data: &Bytes, out: &mut Decoded) -> Result<()> {
        out.kind = Name::new_static("opaque");
        let reader = &mut Reader::new(data);
        match (from, self.0[from as usize], &data[..]) {
            (FromClient, State::Handshake, [0xfe] | [0xfe, 1] | [0xfe, 1, 0xfa, ..]) => {
                let client = match data.len() {
                    1 => State::AfterPingByte,
                    2 => State::AfterShortPing,
                    _ => State::Opaque,
                };
                self.0 = [client, State::LegacyPing];
                out.kind = Name::new_static("query");
                out.messages
                    .push(Message::new("legacy_ping", legacy_ping(reader).unwrap_or_default()));
                return Ok(());
            }
            (FromClient, state @ (State::AfterPingByte | State::AfterShortPing), rest) => {
                match (state, rest) {
                    (_, []) => {}
                    (State::AfterPingByte, [1]) => self.0[0] = State::AfterShortPing,
                    (State::AfterPingByte, [1, 0xfa, ..]) | (State::AfterShortPing, [0xfa, ..]) => {
                        self.0[0] = State::Opaque
                    }
                    // A server that reads these bytes along with the first takes them for a handshake.
                    _ => out.signals.unchecked = Some(NO_PING),
                }
                return Ok(());
            }
            (FromServer, State::LegacyPing, _) => {
                self.0 = [State::Opaque; 2];
                out.kind = Name::new_static("reply");
                out.messages.push(Message::new("legacy_status", legacy_status(data)));
            }
            _ => {}
        }
        while !reader.is_empty() && self.0[from as usize] != State::Opaque {
            reader.check_limit("frames", out.messages.len(), MAX_FRAMES)?;
            // Once a frame has been misread, nobody can tell where the next one starts.
            let state = std::mem::replace(&mut self.0[from as usize], State::Opaque);
            let length = varint(reader, "length")?;
            self.frame(from, state, &mut reader.take("frame", length as usize)?, out)?;
        }
        Ok(())
    }

    fn save(&self) -> Vec<Option<u64>> {
        self.0.map(|state| Some(state as u64)).into()
    }

    fn restore(&mut self, saved: &[Option<u64>]) {
        for (state, &number) in self.0.iter_mut().zip(saved.iter().flatten()) {
            *state = STATES.get(number as usize).copied().unwrap_or(State::Opaque);
        }
    }
}

impl Connection {
    fn frame(
        &mut self,
        from: Direction,
        state: State,
        frame: &mut Reader,
        out: &mut Decoded,
    ) -> Result<()> {
        let (start, mut fields) = (frame.clone(), Fields::default());
        let (name, next) = match (state, from, varint(frame, "id")?) {
            (State::Handshake, FromClient, 0) => {
                let next = handshake(frame, &mut fields)?;
                self.0 = [next; 2];
                ("handshake", next)
            }
            (State::Status, FromClient, 0) => ("status_request", state),
            (State::Status, FromServer, 0) => {
                status(&string(frame, "json")?, &mut fields);
                ("status_response", state)
            }
            (State::Status, _, 1) => {
                fields.put("time", frame.u64_be("time")?);
                (["ping", "pong"][from as usize], State::Opaque)
            }
            (State::Login, FromClient, 0) => {
                let name = string(frame, "name")?;
                fields.put("name", name.clone());
                out.signals.player = Some(name);
                ("login_start", State::Opaque)
            }
            (State::Login, FromServer, 0) => {
                fields.put("reason", string(frame, "reason")?);
                ("disconnect", State::Opaque)
            }
            (State::Login, FromServer, 1) => ("encryption_request", State::Opaque),
            (State::Login, FromServer, 2) => ("login_success", State::Opaque),
            (State::Login, FromServer, 3) => {
                fields.put("threshold", varint(frame, "threshold")? as i32);
                ("set_compression", State::Opaque)
            }
            (State::Login, FromServer, 4) => ("plugin_request", State::Opaque),
            (State::Login, FromServer, 5) => ("cookie_request", State::Opaque),
            _ => return Err(start.error("id", "no packet with this id can come now")),
        };
        self.0[from as usize] = next;
        out.kind =
            Name::new_static(match (state == State::Status || next == State::Status, from) {
                (true, FromClient) => "query",
                (true, FromServer) => "reply",
                (false, _) => "login",
            });
        out.messages.push(Message::new(name, fields));
        Ok(())
    }
}

/// Returns the state that the client asks for.
fn handshake(frame: &mut Reader, fields: &mut Fields) -> Result<State> {
    fields.put("protocol", varint(frame, "protocol")? as i32);
    let address = string(frame, "address")?;
    fields.put("host", host_of(&address));
    fields.put("address", address);
    fields.put("port", frame.u16_be("port")?);
    let start = frame.clone();
    let (intent, state) = match varint(frame, "intent")? {
        1 => ("status", State::Status),
        2 => ("login", State::Login),
        3 => ("transfer", State::Login),
        _ => return Err(start.error("intent", "it is not 1, 2 or 3")),
    };
    fields.put("intent", intent);
    Ok(state)
}

/// Forge and proxies add their own data after a zero byte, and a name from an SRV record may end
/// in a dot.
fn host_of(address: &str) -> String {
    address.split('\0').next().unwrap_or_default().trim_end_matches('.').to_ascii_lowercase()
}

fn status(json: &str, fields: &mut Fields) {
    let status: Json = serde_json::from_str(json).unwrap_or_default();
    let numbers = [
        ("protocol", "/version/protocol"),
        ("players", "/players/online"),
        ("max_players", "/players/max"),
    ];
    for (name, pointer) in numbers {
        status.pointer(pointer).and_then(Json::as_i64).inspect(|&it| fields.put(name, it));
    }
    status["version"]["name"].as_str().inspect(|&name| fields.put("version", name));
    fields.put("description", chat_text(&status["description"]));
    fields.put("json", json);
}

/// The plain text of a chat component. The JSON parser bounds how deep those are nested.
fn chat_text(component: &Json) -> String {
    match component {
        Json::String(text) => text.clone(),
        Json::Array(parts) => parts.iter().map(chat_text).collect(),
        Json::Object(_) => chat_text(&component["text"]) + &chat_text(&component["extra"]),
        _ => String::new(),
    }
}

/// Only the ping of 1.6 has fields.
fn legacy_ping(reader: &mut Reader) -> Option<Fields> {
    reader.bytes("", 2 + PING_HOST.len()).ok().filter(|start| start.ends_with(PING_HOST))?;
    let (_size, protocol) = (reader.u16_be("").ok()?, reader.u8("").ok()?);
    let length = reader.u16_be("").ok()?;
    let host = host_of(&utf16(&reader.bytes("", 2 * usize::from(length)).ok()?));
    let fields = Fields::default().with("protocol", protocol).with("host", host);
    Some(fields.with("port", reader.u32_be("").ok()?))
}

fn legacy_status(data: &[u8]) -> Fields {
    Fields::default().with("text", utf16(data.get(3..).unwrap_or_default()))
}

fn utf16(bytes: &[u8]) -> String {
    let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(u16::from_be_bytes).collect();
    String::from_utf16_lossy(&units)
}

fn varint(reader: &mut Reader, field: &str) -> Result<u32> {
    let (start, mut value) = (reader.clone(), 0);
    for shift in (0..u32::BITS).step_by(7) {
        let byte = reader.u8(field)?;
        value |= u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(start.error(field, "a varint has at most 5 bytes"))
}

fn string(reader: &mut Reader, field: &str) -> Result<Name> {
    let length = varint(reader, field)?;
    Ok(reader.bytes(field, length as usize)?.to_str_lossy().into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// What each packet decodes to: its kind, and its messages or its error.
    fn read(packets: &[(Direction, &[u8])]) -> Vec<Json> {
        let mut decoder = Minecraft.open();
        let read = |&(from, data): &(Direction, &[u8])| {
            let decoded =
                crate::decode(&Minecraft, &mut *decoder, from, &Bytes::copy_from_slice(data));
            match decoded.error {
                Some(error) => json!(error.to_string()),
                None => json!([decoded.kind, decoded.messages]),
            }
        };
        packets.iter().map(read).collect()
    }

    #[test]
    fn a_forge_login_gives_its_host_and_name_and_the_rest_is_opaque() {
        let handshake = b"\x18\0\xff\x05\x11Mc.Example.\0FML2\0\x63\xdd\x02";
        let found = read(&[
            (FromClient, handshake),
            (FromClient, b"\x05\0\x03bob"),
            (FromServer, b"\x03\x03\x80\x02\xff\xff"),
            (FromClient, b"\xff\xff\xff\xff\xff\xff"),
            (FromServer, b"\x01\0"),
        ]);
        let fields = json!({"protocol": 767, "host": "mc.example", "address": "Mc.Example.\0FML2\0", "port": 25565, "intent": "login"});
        let wanted = [
            json!(["login", [{"name": "handshake", "fields": fields}]]),
            json!(["login", [{"name": "login_start", "fields": {"name": "bob"}}]]),
            json!(["login", [{"name": "set_compression", "fields": {"threshold": 256}}]]),
            json!(["opaque", []]),
            json!(["opaque", []]),
        ];
        assert_eq!(found, wanted);
    }

    #[test]
    fn a_status_is_a_query_even_if_its_frames_come_together() {
        let status =
            br#"{"players":{"online":2,"max":9},"description":{"text":"a","extra":["b"]}}"#;
        let response = [&[status.len() as u8 + 2, 0, status.len() as u8][..], status].concat();
        let found =
            read(&[(FromClient, b"\x07\0\x2f\x01a\0\x01\x01\x01\0"), (FromServer, &response)]);
        assert_eq!(
            (&found[0][0], &found[0][1][1]["name"]),
            (&json!("query"), &json!("status_request"))
        );
        let fields = &found[1][1][0]["fields"];
        assert_eq!(
            json!([fields["players"], fields["max_players"], fields["description"]]),
            json!([2, 9, "ab"])
        );
    }

    #[test]
    fn the_old_ping_has_a_host_only_from_1_6() {
        let full = [b"\xfe\x01", PING_HOST, b"\0\x0b\x4a\0\x02\0M\0c\0\0\x63\xdd"].concat();
        let fields = |ping: &[u8]| read(&[(FromClient, ping)])[0][1][0]["fields"].clone();
        assert_eq!(fields(&full), json!({"protocol": 74, "host": "mc", "port": 25565}));
        assert_eq!([fields(b"\xfe"), fields(b"\xfe\x01")], [json!({}), json!({})]);
    }

    #[test]
    fn a_handshake_that_starts_like_the_old_ping_is_unchecked() {
        let is_unchecked = |packets: &[&'static [u8]]| {
            let mut decoder = Minecraft.open();
            let decode = |&data| {
                crate::decode(&Minecraft, &mut *decoder, FromClient, &Bytes::from_static(data))
            };
            packets.iter().map(decode).any(|it| it.signals.unchecked.is_some())
        };
        assert!(is_unchecked(&[b"\xfe\x01", b"\0\xfb\x05"]));
        assert!(is_unchecked(&[b"\xfe", b"\xfa\0\0"]));
        assert!(!is_unchecked(&[b"\xfe", b"\x01", PING_HOST, b"\0"]));
    }

    #[test]
    fn another_protocol_is_malformed() {
        assert_eq!(
            read(&[(FromClient, b"\x02\x07\0")]),
            ["`id` at byte 1: no packet with this id can come now"]
        );
    }
}
