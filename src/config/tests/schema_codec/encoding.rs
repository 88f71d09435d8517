//! Values that a script has changed or written, and the bytes or the refusal that they give.

use super::*;
use crate::model::Fields;

fn value(json: &Json) -> Value {
    match json {
        Json::Bool(value) => Value::Bool(*value),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => Value::List(items.iter().map(value).collect()),
        Json::Object(_) => Value::Map(fields(json)),
        number => number.as_i64().map_or(Value::Float(number.as_f64().unwrap()), Value::Signed),
    }
}

fn fields(json: &Json) -> Fields {
    json.as_object().unwrap().iter().map(|(name, json)| (name, value(json))).collect()
}

fn packet(messages: &[(&str, Json)]) -> Decoded {
    let messages = messages.iter().map(|(name, json)| Message::unknown(*name, fields(json)));
    Decoded { messages: messages.collect(), ..Decoded::default() }
}

#[test]
fn sizes_are_recomputed_and_what_is_missing_is_zero() {
    for (layout, values, bytes) in [
        ("n: u8, x: u8, a: {type: u8, count: n}", json!({"n": 9, "a": [1, 2.0]}), "02 00 0102"),
        ("a: {type: string, length: u8}, b: f32", json!({"a": "hi", "b": 1}), "02 6869 0000803f"),
        ("a: {type: bytes, length: 2}, b: {type: pair, count: 2}", json!({}), "0000 0000"),
        ("a: {type: u8, count: u8}, b: pair", json!({"a": {}, "b": []}), "00 00"),
        ("a: bool, b: {type: u8, if: a}", json!({"a": false, "b": 1}), "00"),
        ("a: {type: u8, enum: [x, y], count: 2}", json!({"a": ["y", 1]}), "0101"),
    ] {
        assert_eq!(of_fields(layout).encode(FromClient, &packet(&[("M", values)])), Ok(hex(bytes)));
    }
}

#[test]
fn a_wrong_value_is_named() {
    for (layout, values, expected) in [
        ("a: u8", json!({"a": 256}), "`M.a`: 256 is above the maximum of 255"),
        ("a: u8", json!({"a": 1.5}), "`M.a`: it needs a whole number, not 1.5"),
        ("a: u8", json!({"b": 1}), "`M.b`: there is no such field; the choices are `a`"),
        ("a: {type: u8, min: 1}", json!({}), "`M.a`: 0 is below the minimum of 1"),
        ("a: bool", json!({"a": 1}), "`M.a`: it needs true or false, not 1"),
        ("a: f32", json!({"a": 1e39}), "`M.a`: 1e39 does not fit in an f32"),
        ("a: pair", json!({"a": {"b": "x"}}), "`M.a.b`: it needs a whole number, not a string"),
        (
            "a: {type: u8, enum: [x]}",
            json!({"a": "y"}),
            "`M.a`: there is no such value; the choices are `x`",
        ),
        ("a: {type: u8, count: 2}", json!({"a": [1]}), "`M.a`: it needs 2 items, and has 1"),
        (
            "a: {type: u8, count: u1}",
            json!({"a": [1, 2]}),
            "`M.a`: 2 items is above the maximum of 1",
        ),
        (
            "a: {type: string, length: 1}",
            json!({"a": "hi"}),
            "`M.a`: 2 bytes is above the maximum of 1",
        ),
        (
            "a: {type: string, length: nul}",
            json!({"a": "\0"}),
            "`M.a`: a zero byte in it would end it",
        ),
    ] {
        assert_eq!(
            of_fields(layout).encode(FromClient, &packet(&[("M", values)])),
            Err(expected.into())
        );
    }
}

#[test]
fn a_packet_that_would_read_as_another_is_refused() {
    let schema = schema(
        "protocol: p
message: {id: u2, repeat: true}
messages:
  Nothing: {id: 0}
  Rest: {id: 1, fields: [a: {type: bytes, length: rest}]}
  Up: {id: 2, from: client}
  Down: {id: 2, from: server}",
    );
    for (names, says) in [
        (&["Rest", "Up"][..], "`Up`: the message before it takes the rest"),
        (&["Up", "Nothing"], "`Nothing`: at the end of the packet it would be taken for padding"),
        (&["Down"], "`Down`: from the client, the id 2 means `Up`"),
        (&["Left"], "`Left`: there is no such message; the choices are `Nothing`, `Rest`"),
    ] {
        let messages: Vec<_> = names.iter().map(|&name| (name, json!({}))).collect();
        let refusal = schema.encode(FromClient, &packet(&messages)).unwrap_err();
        assert!(refusal.starts_with(says), "{refusal}");
    }
    assert_eq!(
        of_fields("").encode(FromClient, &packet(&[])),
        Err("`messages`: a packet has exactly one, not 0".into())
    );
}

#[test]
fn the_outline_fills_the_header_and_either_side_may_be_played() {
    let schema = schema(
        "protocol: p
header: [command: u8, number: {type: u8, role: seq}, seen: {type: u8, role: ack}, flags: u8]
message: {id: command, length: u8}
messages: {Kick: {id: 9, from: server, fields: [who: u16]}}",
    );
    let decoded = Decoded { seq: Some(5), acks: vec![4], ..packet(&[("Kick", json!({"who": 1}))]) };
    assert_eq!(schema.encode(FromClient, &decoded), Ok(hex("09 05 04 00  02 0100")));
}
