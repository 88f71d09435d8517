//! Decoders and schemas, with one input turned into settings and a conversation.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use tollbridge::decode::schema::Schema;
use tollbridge::decode::{self, Conversation, Handle, Protocol, Selection, Settings};
use tollbridge::model::{Decoded, Direction, Fields, Redact, Value};

/// Two bytes of the input for each setting, of which zero leaves the default.
struct Drawn<'a>(&'a [u8]);

impl Settings for Drawn<'_> {
    fn get(&mut self, _: &'static str, parse: &dyn Fn(&str) -> Result<u64, String>) -> Option<u64> {
        let (&[kind @ 1..=u8::MAX, value], _) = self.0.split_off(..2)?.split_first_chunk()? else {
            return None;
        };
        // A refusal names what would work: the words, or the ends of the range.
        let help = parse("").err()?;
        let named: Vec<_> = help.split([' ', '`']).filter_map(|word| parse(word).ok()).collect();
        let number = u64::from(value) << (kind % 32);
        parse(&number.to_string())
            .ok()
            .or(named.get(usize::from(value) % named.len().max(1)).copied())
    }
}

/// Runs a built-in decoder, or `auto`. The input is a byte for the length of the settings, those,
/// and then packets. An empty packet also retracts its sender's last.
pub fn built_in(name: &str, input: &[u8]) {
    let Some((&length, input)) = input.split_first() else { return };
    let Some((settings, input)) = input.split_at_checked(length.into()) else { return };
    let named = decode::built_in(name, &mut Drawn(settings)).map(Handle::Shared);
    assert!(named.is_some() != (name == "auto"), "no decoder is named {name}");
    let selection = Selection::new(named.into_iter().collect(), name == "auto");
    let (mut conversation, redact) = (Conversation::new(selection.clone()), Redact::default());
    for (from, data) in packets(input) {
        selection.recognises(from, &data);
        if data.is_empty() {
            conversation.retract(from);
        }
        if let Some((_, mut decoded)) = conversation.decode(from, &data) {
            check_outline(&decoded);
            redact.decoded(&mut decoded);
        }
    }
}

/// The input is a schema and, after a zero byte, packets for it.
pub fn schema_files(input: &[u8]) {
    let (text, packets) = input.split_at(input.iter().take_while(|&&byte| byte != 0).count());
    if let Ok(text) = str::from_utf8(text)
        && let Some(schema) = schema(text)
    {
        // These have more than one spelling for a value, or no way back to one packet.
        let inexact = ["compression", "json", "msgpack", "proto", "split", "carrier"];
        let text = text.to_ascii_lowercase().replace("protocol", "");
        let check =
            if inexact.iter().any(|word| text.contains(word)) { edit_each } else { round_trip };
        check(&schema, packets.get(1..).unwrap_or_default());
    }
}

/// The input is packets, for each of the example schemas.
pub fn schema_packets(input: &[u8]) {
    static SCHEMAS: LazyLock<[Arc<Schema>; 4]> = LazyLock::new(|| {
        let examples = [
            include_str!("../../config/schemas/arena.yaml"),
            include_str!("../../config/schemas/esenthel.yaml"),
            include_str!("../../config/schemas/rpc.yaml"),
            include_str!("../../config/schemas/teeworlds.yaml"),
        ];
        examples.map(|text| schema(text).expect("the examples load"))
    });
    SCHEMAS.iter().for_each(|schema| round_trip(schema, input));
}

/// The input is packets, for a schema with every layer and encoding, by itself and on each carrier.
pub fn schema_encodings(input: &[u8]) {
    static SCHEMAS: LazyLock<[Arc<Schema>; 4]> = LazyLock::new(|| {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/encodings.yaml").as_ref();
        ["", "carrier: enet", "carrier: raknet", "carrier: kcp"].map(|carrier| {
            let text = [include_str!("../encodings.yaml"), carrier].concat();
            Arc::new(tollbridge::config::parse_schema(&text, path).expect("the schema loads"))
        })
    });
    SCHEMAS.iter().for_each(|schema| edit_each(schema, input));
}

/// A packet can be written again without any one of its messages, or else that is refused.
fn edit_each(schema: &Arc<Schema>, input: &[u8]) {
    let mut decoder = schema.open();
    for (from, data) in packets(input) {
        let before = decode::decode(schema, &mut *decoder, from, &data);
        check_outline(&before);
        for index in (0..before.messages.len().min(4)).filter(|_| before.error.is_none()) {
            let mut after = before.clone();
            assert!(schema.removal(&before, index).contains(&index));
            after.messages.drain(schema.removal(&before, index));
            for after in [&before, &after] {
                let _ =
                    schema.edit(from, decode::Edit { data: &data, before: &before, after, index });
            }
        }
    }
}

fn schema(text: &str) -> Option<Arc<Schema>> {
    tollbridge::config::parse_schema(text, "schema.yaml".as_ref()).ok().map(Arc::new)
}

/// A packet that decodes encodes to the same bytes.
fn round_trip(schema: &Arc<Schema>, input: &[u8]) {
    for (from, data) in packets(input) {
        let decoded = decode::decode(schema, &mut *schema.open(), from, &data);
        check_outline(&decoded);
        if decoded.error.is_none() {
            assert_eq!(schema.encode(from, &decoded).as_deref(), Ok(&data[..]));
        }
    }
}

/// Each starts with 16 bits, lowest first: its sender in the lowest, and its length in the rest.
pub fn packets(mut input: &[u8]) -> impl Iterator<Item = (Direction, Bytes)> {
    std::iter::from_fn(move || {
        let head = usize::from(u16::from_le_bytes(*input.split_off(..2)?.first_chunk()?));
        let data = input.split_off(..input.len().min(head >> 1))?;
        Some((Direction::BOTH[head & 1], Bytes::copy_from_slice(data)))
    })
}

/// Checks the invariants that scripts, `inspect` and the link statistics rely on.
fn check_outline(decoded: &Decoded) {
    for key in ["protocol", "kind", "seq", "acks", "messages"] {
        assert!(decoded.extra.get(key).is_none(), "`{key}` is there twice");
    }
    decoded
        .messages
        .iter()
        .map(|message| &message.fields)
        .chain([&decoded.extra])
        .for_each(check_fields);
    assert!(decoded.signals.sequence.is_none_or(|sequence| sequence.modulus != 1));
}

fn check_fields(fields: &Fields) {
    let mut names = HashSet::new();
    for (name, value) in &fields.0 {
        assert!(names.insert(name), "`{name}` is there twice");
        check_value(value);
    }
}

fn check_value(value: &Value) {
    match value {
        Value::Map(fields) => check_fields(fields),
        Value::List(items) => items.iter().for_each(check_value),
        _ => {}
    }
}
