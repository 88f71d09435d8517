//! ENet 1.3: the header, every command, and fragments.

use std::sync::Arc;

use bytes::Bytes;

use super::recent::Recent;
use super::{MOST_PARTS, room};
use crate::decode::pieces::Pieces;
use crate::decode::reader::{Reader, Result};
use crate::decode::{Decoder, Protocol, Settings, SharedProtocol};
use crate::model::Direction::{FromClient, FromServer};
use crate::model::{Decoded, Direction, Fields, Message, Name};

const HAS_SENT_TIME: u16 = 0x8000;
const COMPRESSED: u16 = 0x4000;
/// The peer id of a client that has not been given one.
const NO_PEER: u16 = 0x0fff;
const WANTS_ACK: u8 = 0x80;
const UNSEQUENCED: u8 = 0x40;

/// Fields with their sizes in bytes. A `length` says how much data follows the last of them.
type Layout = &'static [(&'static str, usize)];

#[rustfmt::skip]
const CONNECT: Layout = &[
    ("peer_id", 2), ("incoming_session", 1), ("outgoing_session", 1), ("mtu", 4), ("window", 4),
    ("channels", 4), ("incoming_bandwidth", 4), ("outgoing_bandwidth", 4), ("interval", 4),
    ("acceleration", 4), ("deceleration", 4), ("connect_id", 4), ("user_data", 4),
];
const FRAGMENT: Layout =
    &[("start", 2), ("length", 2), ("count", 4), ("index", 4), ("total_length", 4), ("offset", 4)];

/// From number 1 up.
const COMMANDS: [(&str, Layout); 12] = [
    ("acknowledge", &[("acked_sequence", 2), ("acked_time", 2)]),
    ("connect", CONNECT),
    ("verify_connect", CONNECT.split_at(CONNECT.len() - 1).0),
    ("disconnect", &[("user_data", 4)]),
    ("ping", &[]),
    ("reliable", &[("length", 2)]),
    ("unreliable", &[("unreliable_sequence", 2), ("length", 2)]),
    ("fragment", FRAGMENT),
    ("unsequenced", &[("group", 2), ("length", 2)]),
    ("bandwidth_limit", &[("incoming_bandwidth", 4), ("outgoing_bandwidth", 4)]),
    ("throttle", &[("interval", 4), ("acceleration", 4), ("deceleration", 4)]),
    ("unreliable_fragment", FRAGMENT),
];

struct Enet {
    checksum: Option<bool>,
}

#[derive(Default)]
struct Peers {
    /// The setting, or else what the server's packets have shown.
    checksum: Option<bool>,
    recent: [Recent; 2],
    /// By sender, channel, first sequence and, if unreliable, the reliable sequence it follows.
    pieces: Pieces<(Direction, u8, u32, Option<u16>)>,
}

/// A command as it lies in the packet.
struct Command<'a> {
    name: &'static str,
    layout: Layout,
    flags: u8,
    channel: u8,
    sequence: u16,
    /// In the order of `layout`.
    values: [u32; CONNECT.len()],
    data: Option<Reader<'a>>,
}

pub fn protocol(settings: &mut dyn Settings) -> SharedProtocol {
    Arc::new(Enet { checksum: settings.flag("checksum") })
}

impl Protocol for Enet {
    fn name(&self) -> Name {
        Name::new_static("enet")
    }

    fn open(&self) -> Box<dyn Decoder> {
        Box::new(Peers { checksum: self.checksum, ..Peers::default() })
    }

    fn starts_handshake(&self, data: &Bytes) -> bool {
        self.recognises(FromClient, data)
    }

    fn recognises(&self, from: Direction, data: &Bytes) -> bool {
        let opens = |start: usize| match (from, &data[..], data.get(start..).unwrap_or_default()) {
            (FromClient, [0x8f | 0xbf, 0xff, ..], body @ [0x82, 0xff, 0, 1, ..]) => {
                body.len() == 48
            }
            // What ENet's own compressor makes of a connect's first bytes.
            (FromClient, [0xcf, 0xff, ..], [0x83, 0x7b, 0x88, ..]) => data.len() < 56,
            (FromServer, [0x80..0xc0, ..], body @ [0x83, 0xff, 0, 1, ..]) => body.len() == 44,
            _ => false,
        };
        opens(4) || opens(8)
    }
}

impl Decoder for Peers {
    fn decode(&mut self, from: Direction, data: &Bytes, out: &mut Decoded) -> Result<()> {
        self.recent[from as usize].begin_packet();
        self.pieces.begin_packet();
        self.packet(from, data, out).inspect_err(|_| self.retract(from))
    }

    fn retract(&mut self, from: Direction) {
        self.recent[from as usize].retract();
        self.pieces.retract();
    }
}

impl Peers {
    fn packet(&mut self, from: Direction, data: &Bytes, out: &mut Decoded) -> Result<()> {
        let mut reader = Reader::new(data);
        let header = reader.u16_be("header")?;
        let (peer_id, session) = (header & NO_PEER, header >> 12 & 3);
        // Photon opens with `ff ff`, and nothing in an opaque body would give it away.
        if header & COMPRESSED != 0 && peer_id == NO_PEER && session != 0 {
            return Err(Reader::new(data).fault("header", "it has a session but no peer"));
        }
        out.extra = Fields::with_capacity(4).with("peer_id", peer_id).with("session", session);
        if header & HAS_SENT_TIME != 0 {
            let time = reader.u16_be("sent_time")?;
            out.extra.put("sent_time", time);
            out.signals.ping = Some(time.into());
        }
        if self.has_checksum(from, header, &reader) {
            out.extra.put("checksum", reader.u32_be("checksum")?);
        }
        if header & COMPRESSED != 0 {
            out.kind = Name::new_static("opaque");
            return Ok(());
        }
        loop {
            room(&reader, "commands", out.messages.len(), MOST_PARTS)?;
            self.note(from, &Command::read(&mut reader)?, out);
            if reader.is_empty() {
                return Ok(());
            }
        }
    }

    /// No flag tells, but commands fill a packet from only one of the two places. The server's
    /// answer is kept, since a client's could be meant to mislead.
    fn has_checksum(&mut self, from: Direction, header: u16, body: &Reader) -> bool {
        if self.checksum.is_some() || header & COMPRESSED != 0 {
            return self.checksum == Some(true);
        }
        let fills = |skip| {
            let mut reader = body.clone();
            reader.take("checksum", skip).is_ok()
                && std::iter::from_fn(|| Command::read(&mut reader).ok().map(|_| reader.is_empty()))
                    .any(|is_last| is_last)
        };
        let (without, with) = (fills(0), fills(4));
        if from == FromServer && without != with {
            self.checksum = Some(with);
        }
        with && !without
    }

    fn note(&mut self, from: Direction, command: &Command, out: &mut Decoded) {
        let Command { name, flags, channel, sequence, values, .. } = *command;
        let mut fields = command.fields();
        let is_resent = match name {
            "connect" | "verify_connect" => {
                out.kind = Name::new_static("handshake");
                // Each connection counts from the same numbers again.
                if from == FromServer {
                    *self = Self { checksum: self.checksum, ..Self::default() };
                }
                false
            }
            "acknowledge" => {
                out.signals.pong = Some(values[1].into());
                false
            }
            _ => {
                flags & WANTS_ACK != 0
                    && self.recent[from as usize].repeats(channel, sequence.into())
            }
        };
        if is_resent {
            fields.put("resent", true);
        }
        out.messages.push(Message::new(name, fields));
        if !is_resent {
            out.messages.extend(self.join(from, command));
        }
    }

    fn join(&mut self, from: Direction, command: &Command) -> Option<Message> {
        let (name, follows) = match command.name {
            "fragment" => ("reliable", None),
            "unreliable_fragment" => ("unreliable", Some(command.sequence)),
            _ => return None,
        };
        let [start, _, count, index, ..] = command.values;
        let (key, piece) = ((from, command.channel, start, follows), command.data.clone()?.rest());
        let data = self.pieces.add(key, index, Some(count), &piece)?;
        let fields = Fields::default().with("channel", command.channel).with("pieces", count);
        Some(Message::new(name, fields.with("length", data.len() as u64).with("data", data)))
    }
}

impl<'a> Command<'a> {
    fn read(reader: &mut Reader<'a>) -> Result<Self> {
        let at = reader.clone();
        let flags = reader.u8("command")?;
        let Some(&(name, layout)) = COMMANDS.get(usize::from(flags & 15).wrapping_sub(1)) else {
            return Err(at.fault("command", format!("{} is no ENet command", flags & 15)));
        };
        let (channel, sequence) = (reader.u8("channel")?, reader.u16_be("sequence")?);
        let (mut values, mut length) = ([0; CONNECT.len()], None);
        for (&(field, size), value) in layout.iter().zip(&mut values) {
            let bits = size as u32 * 8;
            *value = (reader.bits(field, bits)? as u32).swap_bytes() >> (32 - bits);
            if field == "length" {
                length = Some(*value as usize);
            }
        }
        if let (true, [_, _, count, index, ..]) = (layout == FRAGMENT, values)
            && index >= count
        {
            return Err(at.fault("fragment", format!("there is no piece {index} among {count}")));
        }
        let data = length.map(|length| reader.take("data", length)).transpose()?;
        Ok(Self { name, layout, flags, channel, sequence, values, data })
    }

    fn fields(&self) -> Fields {
        let mut fields = Fields::with_capacity(self.layout.len() + 5)
            .with("channel", self.channel)
            .with("sequence", self.sequence)
            .with("wants_ack", self.flags & WANTS_ACK != 0)
            .with("unsequenced", self.flags & UNSEQUENCED != 0);
        self.layout
            .iter()
            .zip(self.values)
            .for_each(|((field, _), value)| fields.put(field, value));
        if let Some(mut data) = self.data.clone() {
            fields.put("data", data.rest());
        }
        fields
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::testing::*;

    const HELLO: &str = "86 00 0001 0002 6869";
    const ACK: &str = "01 00 0001 0001 1234";

    fn connect(header: &str, command: &str, user_data: &str) -> Vec<u8> {
        let settings = "00000570 00010000 00000002 00000000 00000000 00001388 00000002 00000002";
        hex(&format!("{header} {command} ff 0001 0000 ffff {settings} 0a0b0c0d {user_data}"))
    }

    fn fragment(command: &str, sequence: u16, index: u32) -> Vec<u8> {
        let place = format!("00000002 {index:08x} 00000002 {index:08x}");
        hex(&format!("0000 {command} 01 {sequence:04x} 0005 0001 {place} {index:02x}"))
    }

    #[test]
    fn an_ack_echoes_the_sent_time_and_a_second_sending_is_marked() {
        let (mut talk, hello) = (Talk::new("enet", &[]), hex(&format!("9003 1234 {HELLO}")));
        let first = talk.read(FromClient, &hello);
        assert_eq!(json!(first.extra), json!({"peer_id": 3, "session": 1, "sent_time": 0x1234}));
        assert_eq!((first.signals.ping, first.signals.sequence), (Some(0x1234), None));
        assert_eq!(first.messages[0].fields.get("resent"), None);
        assert_eq!(talk.read(FromServer, &hex(&format!("0000 {ACK}"))).signals.pong, Some(0x1234));
        assert_eq!(
            talk.last(FromClient, &hello),
            json!({"is": "reliable", "channel": 0, "sequence": 1, "wants_ack": true,
                "unsequenced": false, "length": 2, "data": "6869", "resent": true})
        );
        let limit = talk.last(FromServer, &hex("0000 8a ff 0002 00000100 00000200"));
        assert_eq!(limit["outgoing_bandwidth"], 512);
    }

    #[test]
    fn the_checksum_is_found_and_only_the_server_settles_it() {
        let mut talk = Talk::new("enet", &[]);
        assert_eq!(talk.last(FromClient, &connect("8fff 0001", "82", "0000002a"))["user_data"], 42);
        let summed = talk.read(FromClient, &connect("8fff 0001 00000009", "82", "0000002a"));
        assert_eq!((&*summed.kind, &json!(summed.extra)["checksum"]), ("handshake", &json!(9)));
        talk.read(FromServer, &connect("8000 0002 00000009", "83", ""));
        for mut talk in [talk, Talk::new("enet", &[("checksum", "true")])] {
            let fault = talk.fault(FromClient, &hex(&format!("0000 {HELLO}")));
            assert_eq!(fault, "`command` at byte 6: 0 is no ENet command");
        }
    }

    #[test]
    fn fragments_are_joined_in_any_order() {
        for (command, step, name) in [("88", 1, "reliable"), ("0c", 0, "unreliable")] {
            let mut talk = Talk::new("enet", &[]);
            assert_eq!(talk.last(FromClient, &fragment(command, 5 + step, 1))["index"], 1);
            assert_eq!(talk.last(FromServer, &fragment(command, 5, 0))["index"], 0);
            assert_eq!(
                talk.last(FromClient, &fragment(command, 5, 0)),
                json!({"is": name, "channel": 1, "pieces": 2, "length": 2, "data": "0001"})
            );
            let fault = talk.fault(FromClient, &fragment(command, 5, 2));
            assert_eq!(fault, "`fragment` at byte 2: there is no piece 2 among 2");
        }
    }

    #[test]
    fn a_new_connection_inherits_no_pieces_or_numbers() {
        let mut talk = Talk::new("enet", &[]);
        talk.read(FromClient, &fragment("88", 6, 1));
        talk.read(FromServer, &connect("8000 0002", "83", ""));
        assert_eq!(talk.last(FromClient, &fragment("88", 5, 0))["is"], "fragment");
        assert_eq!(talk.last(FromClient, &fragment("88", 6, 1))["is"], "reliable");
    }

    #[test]
    fn compressed_is_opaque_and_floods_are_refused() {
        let mut talk = Talk::new("enet", &[("checksum", "false")]);
        assert_eq!(talk.read(FromClient, &hex("c000 0001 ffff")).kind, "opaque");
        assert!(talk.fault(FromClient, &hex("ffff 0001 00000004")).contains("no peer"));
        let flood = hex(&format!("0000 {}", "05ff0001".repeat(16_000)));
        assert_eq!(
            talk.fault(FromClient, &flood),
            "`commands` at byte 2050: there are more than 512"
        );
    }

    #[test]
    fn auto_knows_the_sender() {
        for checksum in ["", "01020304"] {
            let request = connect(&format!("8fff 0001 {checksum}"), "82", "00000000");
            assert_eq!(taken_for(&request), "enet client");
            assert_eq!(
                taken_for(&connect(&format!("8000 0001 {checksum}"), "83", "")),
                "enet server"
            );
        }
        assert_eq!(taken_for(&hex(&format!("8000 0001 {HELLO}"))), "");
    }

    #[test]
    fn damage_is_survived() {
        let (both, request) =
            (format!("8000 0001 {ACK} {HELLO}"), connect("8fff 0001", "82", "00000000"));
        survives_damage("enet", &[hex(&both), fragment("0c", 1, 0), fragment("88", 1, 1), request]);
    }
}
