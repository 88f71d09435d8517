//! Valve's server queries, with the three forms of a split reply.

use bytes::Bytes;
use tollbridge_model::Direction::{FromClient, FromServer};
use tollbridge_model::{Decoded, Direction, Fields, Message, Name, Value};

use super::{MAX_PARTS, at_piece, text};
use crate::pieces::Pieces;
use crate::reader::{Reader, Result};
use crate::{Decoder, Protocol};

const WHOLE: &[u8] = b"\xff\xff\xff\xff";
const SPLIT: &[u8] = b"\xfe\xff\xff\xff";
const QUERY: &[u8] = b"Source Engine Query\0";
/// A server with many plug-ins lists about a thousand.
const MAX_RULES: usize = 4096;

pub struct A2s;

#[derive(Default)]
struct Replies {
    /// The form seen in a first piece. A server uses only one, and later pieces are ambiguous.
    form: Option<Form>,
    pieces: Pieces<u32>,
}

/// The layout of the header after the id in a split reply.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// Count and index in one byte.
    GoldSrc,
    /// One byte each for the count and the index.
    OldSource,
    /// As `OldSource`, followed by the size of a full piece.
    Source,
}

impl Protocol for A2s {
    fn name(&self) -> Name {
        Name::new_static("a2s")
    }

    fn open(&self) -> Box<dyn Decoder> {
        Box::<Replies>::default()
    }

    /// The games connect with the same header and other types, and then play without it.
    fn is_foreign(&self, data: &[u8]) -> bool {
        let kind = data.strip_prefix(WHOLE).and_then(<[u8]>::first);
        !data.starts_with(SPLIT) && !kind.is_some_and(|kind| b"TUVAImDE".contains(kind))
    }

    fn recognises(&self, from: Direction, data: &Bytes) -> bool {
        if data.starts_with(SPLIT) {
            return from == FromServer && Form::of_first(data).is_some();
        }
        let Some([kind, ..]) = data.strip_prefix(WHOLE) else { return false };
        let mut reader = Reader::new(data);
        b"TUV".contains(kind) == (from == FromClient)
            && message(&mut reader).is_ok()
            && (reader.is_empty() || b"ImT".contains(kind))
    }
}

impl Decoder for Replies {
    fn decode(&mut self, from: Direction, data: &Bytes, out: &mut Decoded) -> Result<()> {
        self.pieces.begin_packet();
        out.kind = Name::new_static("query");
        if from == FromServer && data.starts_with(SPLIT) {
            return self.piece(data, out).inspect_err(|_| self.pieces.retract());
        }
        out.messages.push(message(&mut Reader::new(data))?);
        Ok(())
    }

    fn retract(&mut self, _: Direction) {
        self.pieces.retract();
    }
}

impl Replies {
    fn piece(&mut self, data: &Bytes, out: &mut Decoded) -> Result<()> {
        self.form = self.form.or_else(|| Form::of_first(data));
        let form = self.form.unwrap_or_else(|| Form::of_later(data));
        let mut reader = Reader::new(data);
        reader.take("header", SPLIT.len())?;
        let id = reader.u32_le("id")?;
        let at = reader.clone();
        let (count, index) = match (form, reader.u8("count")?) {
            (Form::GoldSrc, both) => (both & 15, both >> 4),
            (_, count) => (count, reader.u8("index")?),
        };
        if index >= count {
            return Err(at.error("count", format!("there is no piece {index} among {count}")));
        }
        let mut fields = Fields::default().with("id", id).with("count", count).with("index", index);
        if form == Form::Source {
            fields.put("size", reader.u16_le("size")?);
        }
        let piece = reader.clone().rest();
        out.messages.push(Message::new("fragment", fields.with("length", piece.len() as u64)));

        let is_bzip2 = form != Form::GoldSrc && id >> 31 == 1;
        if is_bzip2 {
            out.kind = Name::new_static("opaque");
        } else if let Some(whole) = self.pieces.add(id, index.into(), Some(count.into()), &piece) {
            let joined = message(&mut Reader::new(&whole));
            out.messages.push(joined.map_err(|error| at_piece(&reader, error))?);
        }
        Ok(())
    }
}

impl Form {
    /// In a first piece, a second header or bzip2's magic number shows where the header ends.
    fn of_first(data: &[u8]) -> Option<Self> {
        let has = |at, mark| data.get(at..).is_some_and(|rest: &[u8]| rest.starts_with(mark));
        let starts_at = |at| has(at, WHOLE) || (data[7] >= 0x80 && has(at + 8, b"BZh"));
        match data.get(8..10)? {
            [1..16, _] if has(9, WHOLE) => Some(Self::GoldSrc),
            [1..=255, 0] if starts_at(10) => Some(Self::OldSource),
            [1..=255, 0] if starts_at(12) => Some(Self::Source),
            _ => None,
        }
    }

    /// Guesses the form of a piece that arrived before the first. Text is unlikely to look like a
    /// size.
    fn of_later(data: &[u8]) -> Self {
        match data.get(8..12) {
            Some(&[count, index, _, 2..=5]) if index < count => Self::Source,
            Some([16..=255, ..]) => Self::GoldSrc,
            _ => Self::OldSource,
        }
    }
}

fn message(reader: &mut Reader) -> Result<Message> {
    expect(reader, "header", WHOLE)?;
    let at = reader.clone();
    let (name, fields) = match reader.u8("type")? {
        b'T' => {
            expect(reader, "query", QUERY)?;
            let has_challenge = reader.bytes_left() >= 4;
            ("info_request", if has_challenge { challenge(reader)? } else { Fields::default() })
        }
        b'U' => ("players_request", challenge(reader)?),
        b'V' => ("rules_request", challenge(reader)?),
        b'A' => ("challenge", challenge(reader)?),
        b'I' => ("info", info(reader)?),
        b'm' => ("info", goldsrc_info(reader)?),
        b'D' => ("players", players(reader)?),
        b'E' => ("rules", rules(reader)?),
        other => return Err(at.error("type", format!("{other:#04x} is no A2S message"))),
    };
    Ok(Message::new(name, fields))
}

fn expect(reader: &mut Reader, field: &str, mark: &[u8]) -> Result<()> {
    let at = reader.clone();
    if reader.bytes(field, mark.len())? != mark {
        return Err(at.error(field, format!("it is not `{}`", mark.escape_ascii())));
    }
    Ok(())
}

fn challenge(reader: &mut Reader) -> Result<Fields> {
    Ok(Fields::default().with("challenge", reader.bytes("challenge", 4)?))
}

fn info(reader: &mut Reader) -> Result<Fields> {
    let mut fields = Fields::with_capacity(20).with("protocol", reader.u8("protocol")?);
    strings(reader, &["name", "map", "folder", "game"], &mut fields)?;
    fields.put("app_id", reader.u16_le("app_id")?);
    numbers(reader, &["players", "max_players", "bots"], &mut fields)?;
    for field in ["server_type", "os"] {
        fields.put(field, text(&[reader.u8(field)?]));
    }
    for field in ["password", "vac"] {
        fields.put(field, reader.u8(field)? != 0);
    }
    strings(reader, &["version"], &mut fields)?;

    let flags = reader.u8("flags").unwrap_or(0);
    if flags & 0x80 != 0 {
        fields.put("port", reader.u16_le("port")?);
    }
    if flags & 0x10 != 0 {
        fields.put("steam_id", reader.u64_le("steam_id")?);
    }
    if flags & 0x40 != 0 {
        fields.put("spectator_port", reader.u16_le("spectator_port")?);
        strings(reader, &["spectator_name"], &mut fields)?;
    }
    if flags & 0x20 != 0 {
        strings(reader, &["keywords"], &mut fields)?;
    }
    if flags & 0x01 != 0 {
        fields.put("game_id", reader.u64_le("game_id")?);
    }
    Ok(fields)
}

fn goldsrc_info(reader: &mut Reader) -> Result<Fields> {
    let mut fields = Fields::default();
    strings(reader, &["address", "name", "map", "folder", "game"], &mut fields)?;
    numbers(reader, &["players", "max_players", "protocol"], &mut fields)?;
    Ok(fields)
}

/// The count that servers state is unreliable, so this and `rules` read to the end.
fn players(reader: &mut Reader) -> Result<Fields> {
    let (count, mut players) = (reader.u8("count")?, Vec::new());
    while !reader.is_empty() {
        reader.check_limit("players", players.len(), MAX_PARTS)?;
        let player = Fields::default()
            .with("index", reader.u8("index")?)
            .with("name", string(reader, "name")?)
            .with("score", reader.u32_le("score")? as i32)
            .with("seconds", f32::from_bits(reader.u32_le("seconds")?));
        players.push(Value::Map(player));
    }
    Ok(Fields::default().with("count", count).with("players", players))
}

fn rules(reader: &mut Reader) -> Result<Fields> {
    let (count, mut rules) = (reader.u16_le("count")?, Vec::new());
    while !reader.is_empty() {
        reader.check_limit("rules", rules.len(), MAX_RULES)?;
        rules.push((string(reader, "rule")?, string(reader, "value")?));
    }
    Ok(Fields::default().with("count", count).with("rules", Fields::from_iter(rules)))
}

fn numbers(reader: &mut Reader, names: &[&'static str], fields: &mut Fields) -> Result<()> {
    names.iter().try_for_each(|name| reader.u8(name).map(|value| fields.put(name, value)))
}

fn strings(reader: &mut Reader, names: &[&'static str], fields: &mut Fields) -> Result<()> {
    names.iter().try_for_each(|name| string(reader, name).map(|value| fields.put(name, value)))
}

fn string(reader: &mut Reader, field: &str) -> Result<Name> {
    let rest = reader.clone().rest();
    let length = rest.iter().position(|&byte| byte == 0).unwrap_or(rest.len());
    reader.take(field, length + 1)?;
    Ok(String::from_utf8_lossy(&rest[..length]).into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::testing::*;

    const REQUEST: &[u8] = b"\xff\xff\xff\xffTSource Engine Query\0abcd";
    const INFO: &[u8] =
        b"\xff\xff\xff\xffI\x11n\0m\0f\0g\0\xf0\0\x01\x08\0dl\0\x011.0\0\xe0\x87\x69\x8c\x69tv\0k\0";
    const OLD_INFO: &[u8] = b"\xff\xff\xff\xffma:1\0n\0m\0f\0g\0\x01\x08\x2fdl";
    const PLAYERS: &[u8] = b"\xff\xff\xff\xffD\x02\0bob\0\xff\xff\xff\xff\0\0\xc0\x3f";
    const RULES: &[u8] = b"\xff\xff\xff\xffE\x02\0gravity\0low\0cheats\0no\0";
    const FORMS: [[&str; 2]; 3] = [["02", "12"], ["0200", "0201"], ["0200e004", "0201e004"]];

    fn split(headers: [&str; 2]) -> [Vec<u8>; 2] {
        let piece = |header, part| [&hex("feffffff 07000000")[..], &hex(header), part].concat();
        [piece(headers[0], &RULES[..9]), piece(headers[1], &RULES[9..])]
    }

    #[test]
    fn requests_and_replies_have_their_fields() {
        let mut talk = Talk::new("a2s", &[]);
        let request = json!({"is": "info_request", "challenge": "61626364"});
        assert_eq!(talk.last(FromClient, REQUEST), request);
        assert_eq!(talk.last(FromClient, &REQUEST[..25]), json!({"is": "info_request"}));
        assert_eq!(
            talk.last(FromServer, INFO),
            json!({"is": "info", "protocol": 17, "name": "n", "map": "m", "folder": "f", "game": "g",
                "app_id": 240, "players": 1, "max_players": 8, "bots": 0, "server_type": "d",
                "os": "l", "password": false, "vac": true, "version": "1.0", "port": 27015,
                "spectator_port": 27020, "spectator_name": "tv", "keywords": "k"})
        );
        assert_eq!(talk.last(FromServer, OLD_INFO)["protocol"], 47);
        let players = json!([{"index": 0, "name": "bob", "score": -1, "seconds": 1.5}]);
        assert_eq!(talk.last(FromServer, PLAYERS)["players"], players);
        assert_eq!(talk.error(FromServer, &INFO[..9]), "`map` at byte 8: the packet ends too soon");
    }

    #[test]
    fn every_split_form_is_joined_in_either_order() {
        for [first, second] in FORMS.map(split) {
            for (early, late) in [(&first, &second), (&second, &first)] {
                let mut talk = Talk::new("a2s", &[]);
                assert_eq!(talk.last(FromServer, early)["is"], "fragment");
                let rules = json!({"gravity": "low", "cheats": "no"});
                assert_eq!(talk.last(FromServer, late)["rules"], rules);
            }
        }
    }

    #[test]
    fn a_fault_in_a_joined_reply_is_placed_in_the_last_piece() {
        let (mut talk, [first, second]) = (Talk::new("a2s", &[]), split(FORMS[2]));
        talk.read(FromServer, &first);
        assert_eq!(
            talk.error(FromServer, &second[..second.len() - 1]),
            "`value` at byte 12: the packet ends too soon, at byte 26 of the joined message"
        );
    }

    #[test]
    fn a_later_piece_that_looks_like_a_first_does_not_change_the_form() {
        let (mut talk, (start, rest)) = (Talk::new("a2s", &[]), PLAYERS.split_at(10));
        talk.read(FromServer, &[&hex("feffffff 07000000 02"), start].concat());
        let joined = talk.last(FromServer, &[&hex("feffffff 07000000 12"), rest].concat());
        assert_eq!(joined["players"][0]["score"], -1);
    }

    #[test]
    fn a_compressed_reply_is_opaque() {
        let piece = hex("feffffff 07000080 0100e004 00100000 01020304 425a6839");
        assert_eq!(Talk::new("a2s", &[]).read(FromServer, &piece).kind, "opaque");
        assert_eq!(taken_for(&piece), "a2s server");
    }

    #[test]
    fn auto_knows_the_sender() {
        for request in [REQUEST, b"\xff\xff\xff\xffUabcd"] {
            assert_eq!(taken_for(request), "a2s client");
        }
        for reply in [INFO, OLD_INFO, PLAYERS, RULES, b"\xff\xff\xff\xffAabcd"] {
            assert_eq!(taken_for(reply), "a2s server");
        }
        assert_eq!(taken_for(b"\xff\xff\xff\xffA00000000 1 2\n"), "");
    }

    #[test]
    fn damage_is_survived() {
        let whole = [REQUEST, INFO, OLD_INFO, PLAYERS, RULES].map(Vec::from);
        survives_damage("a2s", &[&whole, FORMS.map(split).as_flattened()].concat());
    }
}
