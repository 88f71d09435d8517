//! GameSpy's server queries: the text of version 1, as in UT99, and the binary form of UT3.

use bytes::Bytes;
use tollbridge_model::Direction::{self, FromClient, FromServer};
use tollbridge_model::{DecodeError, Decoded, Fields, Message, Name, Value};

use super::reader::{Reader, Result};
use super::unreal::wire::latin1;
use super::{Decoder, Protocol, decode};

const QUERIES: [&str; 6] = ["status", "basic", "info", "rules", "players", "echo"];
const MAX_QUERIES: usize = 16;
const MAX_STRINGS: usize = 1_024;

const MAGIC: u16 = 0xfefd;
const STATUS: u8 = 0;
const CHALLENGE: u8 = 9;

pub struct GameSpy;

impl Protocol for GameSpy {
    fn name(&self) -> Name {
        Name::new_static("gamespy")
    }

    fn open(&self) -> Box<dyn Decoder> {
        Box::new(Self)
    }

    fn is_foreign(&self, data: &[u8]) -> bool {
        let is_status = data.get(5..).is_some_and(|rest| rest.starts_with(b"splitnum"));
        !is_status && !matches!(data, [b'\\', ..] | [0xfe, 0xfd, ..])
    }

    fn recognises(&self, from: Direction, data: &Bytes) -> bool {
        let decoded = decode(self, &mut Self, from, data);
        let is_marked = match from {
            FromClient => decoded.messages.iter().all(|message| message.known),
            FromServer => decoded.extra.get("query_id").is_some(),
        };
        is_marked && decoded.error.is_none()
    }
}

impl Decoder for GameSpy {
    fn decode(&mut self, from: Direction, data: &Bytes, out: &mut Decoded) -> Result<()> {
        out.kind = Name::new_static(if from == FromClient { "query" } else { "reply" });
        let mut reader = Reader::new(data);
        match (from, reader.clone().u8("type")?) {
            (FromClient, b'\\') => text_query(&mut reader, out),
            (FromServer, b'\\') => text_reply(&mut reader, out),
            (FromClient, _) => binary_query(&mut reader, out),
            (FromServer, _) => binary_reply(&mut reader, out),
        }
    }
}

fn strings(reader: &mut Reader, separator: u8, most: usize) -> Result<Vec<Name>> {
    let (start, mut strings) = (reader.clone(), Vec::new());
    for string in reader.rest().split(|&byte| byte == separator) {
        start.check_limit("strings", strings.len(), most)?;
        strings.push(latin1(string));
    }
    Ok(strings)
}

/// Reads `\key\value\key\value`. A last key needs no value.
fn pairs(reader: &mut Reader, most: usize) -> Result<Vec<(Name, Name)>> {
    reader.u8("type")?;
    let strings = strings(reader, b'\\', most)?;
    let pair = |pair: &[Name]| (pair[0].clone(), pair.get(1).cloned().unwrap_or_default());
    let pairs: Vec<_> = strings.chunks(2).map(pair).filter(|(key, _)| !key.is_empty()).collect();
    if pairs.is_empty() {
        return Err(DecodeError::new("key", 0, "there is none"));
    }
    Ok(pairs)
}

fn text_query(reader: &mut Reader, out: &mut Decoded) -> Result<()> {
    for (key, value) in pairs(reader, 2 * MAX_QUERIES)? {
        let fields = Fields::from_iter((!value.is_empty()).then_some(("value", value)));
        out.messages.push(match QUERIES.iter().find(|query| query.eq_ignore_ascii_case(&key)) {
            Some(query) => Message::new(query, fields),
            None => Message::unknown(key, fields),
        });
    }
    Ok(())
}

fn text_reply(reader: &mut Reader, out: &mut Decoded) -> Result<()> {
    let pairs = pairs(reader, MAX_STRINGS)?;
    let fields = Fields::from_iter(pairs.iter().cloned());
    if let Some(Value::Text(id)) = fields.get("queryid") {
        let mut numbers = id.split('.').map(str::parse::<u64>);
        for key in ["query_id", "part"] {
            let Some(Ok(number)) = numbers.next() else { break };
            out.extra.put(key, number);
        }
    }
    out.extra.put("final", fields.get("final").is_some());
    let list = pairs.into_iter().map(|(key, value)| Value::List(vec![key.into(), value.into()]));
    out.extra.put("pairs", list.collect::<Vec<_>>());
    out.messages.push(Message::new("reply", fields));
    Ok(())
}

/// Returns whether the packet is a challenge and not a status.
fn binary_header(reader: &mut Reader, out: &mut Decoded) -> Result<bool> {
    let start = reader.clone();
    let number = reader.u8("type")?;
    if number != STATUS && number != CHALLENGE {
        return Err(start.error("type", "it is not 0 or 9"));
    }
    out.extra.put("query_id", reader.u32_be("query_id")?);
    Ok(number == CHALLENGE)
}

fn binary_query(reader: &mut Reader, out: &mut Decoded) -> Result<()> {
    if reader.u16_be("magic")? != MAGIC {
        return Err(DecodeError::new("magic", 0, "it is not \\ or fe fd"));
    }
    let (is_challenge, mut fields) = (binary_header(reader, out)?, Fields::default());
    if !is_challenge {
        // Games before UT3 ask without a challenge.
        if reader.bytes_left() != 4 {
            fields.put("challenge", reader.u32_be("challenge")?.cast_signed());
        }
        fields.put("wanted", reader.bytes("wanted", 4)?);
    }
    if !reader.is_empty() {
        return Err(reader.error("query", "more bytes follow it"));
    }
    out.messages.push(Message::new(if is_challenge { "challenge" } else { "status" }, fields));
    Ok(())
}

fn binary_reply(reader: &mut Reader, out: &mut Decoded) -> Result<()> {
    let is_challenge = binary_header(reader, out)?;
    let start = reader.clone();
    if is_challenge {
        let text = reader.rest().strip_suffix(b"\0").map(latin1);
        let challenge = text.and_then(|text| text.parse::<i64>().ok());
        let challenge = challenge.ok_or_else(|| start.error("challenge", "it is not a number"))?;
        let fields = Fields::default().with("challenge", challenge);
        out.messages.push(Message::new("challenge_reply", fields));
        return Ok(());
    }
    if reader.bytes("splitnum", 9)? != b"splitnum\0"[..] {
        return Err(start.error("splitnum", "it is missing"));
    }
    let part = reader.u8("part")?;
    out.extra.put("part", (part & 0x7f) + 1);
    out.extra.put("final", part & 0x80 != 0);
    let section = reader.u8("section")?;
    let strings = strings(reader, 0, MAX_STRINGS)?;
    // The server's own keys come first, up to an empty one. Tables of players and teams follow.
    let pairs = strings.as_chunks().0.iter().take_while(|[key, _]| section == 0 && !key.is_empty());
    let fields = pairs.map(|[key, value]| (key.clone(), value.clone())).collect();
    out.messages.push(Message::new("reply", fields));
    out.extra.put("strings", strings.into_iter().map(Value::from).collect::<Vec<_>>());
    Ok(())
}
