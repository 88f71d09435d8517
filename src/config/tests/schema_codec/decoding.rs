//! Literal bytes, and what they mean.

use super::*;
use crate::model::Sequence;

#[test]
fn every_type_has_its_value() {
    for (fields, bytes, expected) in [
        ("a: u1, b: i7, c: u64", "ff ffffffffffffffff", json!({"a": 1, "b": -1, "c": u64::MAX})),
        (
            "a: i64, b: {type: u16, endian: big}",
            "0000000000000080 0102",
            json!({"a": i64::MIN, "b": 258}),
        ),
        ("a: varint, b: zigzag, c: zigzag", "ac02 03 04", json!({"a": 300, "b": -2, "c": 2})),
        (
            "a: {type: f32, max: 0.1}, b: f64",
            "cdcccc3d 00000000000004c0",
            json!({"a": f64::from(0.1_f32), "b": -2.5}),
        ),
        (
            "a: {type: string, length: 4}, b: {type: bytes, length: 2}",
            "68690000 2100",
            json!({"a": "hi", "b": "2100"}),
        ),
        (
            "a: {type: string, length: nul}, b: {type: string, length: rest}",
            "6800 69",
            json!({"a": "h", "b": "i"}),
        ),
        ("n: u4, a: {type: string, length: n}", "82 96 06", json!({"n": 2, "a": "hi"})),
        (
            "a: {type: u4, enum: [x, y]}, b: {type: i4, enum: {z: -1}}",
            "f1",
            json!({"a": "y", "b": "z"}),
        ),
        (
            "m: {type: string, length: 2, const: TB}, v: {type: u8, const: 0x10}",
            "5442 10",
            json!({}),
        ),
        (
            "a: bool, _: pad2, b: bool, _: align, c: u8",
            "09 07",
            json!({"a": true, "b": true, "c": 7}),
        ),
        (
            "a: {type: u4, count: 2}, b: {type: pair, count: rest}",
            "21 43",
            json!({"a": [1, 2], "b": [{"a": 3, "b": 4}]}),
        ),
        (
            "a: u8, b: {type: u8, if: a > 1}, c: {type: u8, if: not b}",
            "01 05",
            json!({"a": 1, "c": 5}),
        ),
        (
            "a: {type: u8, enum: [x, y]}, b: {type: u8, if: a == y}",
            "01 05",
            json!({"a": "y", "b": 5}),
        ),
        (
            "a: {type: i8, enum: [x, y]}, b: {type: u8, if: a <= 1}, c: {type: u8, if: a < -2}",
            "01 05",
            json!({"a": "y", "b": 5}),
        ),
        (
            "a: bool, b: {type: u7, if: a == 1}, c: {type: u8, if: a == 0}",
            "ff",
            json!({"a": true, "b": 127}),
        ),
    ] {
        assert_eq!(
            messages(&of_fields(fields), FromClient, &hex(bytes)),
            json!([{"M": expected}]),
            "{fields}"
        );
    }
}

/// This is the table in docs/reference/schemas.md.
#[test]
fn unaligned_fields_follow_both_orders() {
    for (orders, a, b) in [
        ("endian: little", 0x2, 0x341),
        ("endian: big", 0x1, 0x234),
        ("endian: little, bit_order: msb", 0x1, 0x423),
        ("endian: big, bit_order: lsb", 0x2, 0x413),
    ] {
        let schema = schema(&format!("{{protocol: p, {orders}, header: [a: u4, b: u12]}}"));
        let found = decode(&schema, FromClient, &[0x12, 0x34]).extra;
        assert_eq!(json!(found), json!({"a": a, "b": b, "body": ""}), "{orders}");
    }
}

#[test]
fn a_malformed_packet_gives_its_field_and_offset() {
    for (fields, bytes, expected) in [
        ("a: u8, b: u16", "01 02", "`M.b` at byte 1: the data ends too soon"),
        ("a: u8", "01 02", "`M` at byte 1: 1 byte is left over"),
        ("a: u4", "10", "`M` at byte 0: the bits that fill up its last byte are not zero"),
        ("a: u4, gap: align", "10", "`M.gap` at byte 0: the padding is not zero"),
        ("a: {type: u8, const: 7}", "08", "`M.a` at byte 0: it is 8, not 7"),
        ("a: {type: i8, min: -1}", "fe", "`M.a` at byte 0: -2 is below the minimum of -1"),
        ("a: {type: f32, min: 0}", "0000c07f", "`M.a` at byte 0: NaN is out of range"),
        ("a: {type: pair, count: 2}", "00 a0", "`M.a.b` at byte 1: 10 is above the maximum of 9"),
        ("a: {type: u8, enum: [x]}", "01", "`M.a` at byte 0: 1 is not in the enum"),
        ("a: varint", "8000", "`M.a` at byte 0: the varint is longer than its value needs"),
        ("a: varint", "ffffffffffffffffff02", "`M.a` at byte 0: the varint has more than 64 bits"),
        ("a: {type: string, length: u8}", "01 ff", "`M.a` at byte 0: it is not UTF-8"),
        ("a: {type: string, length: nul}", "68", "`M.a` at byte 0: no zero byte ends it"),
        (
            "a: {type: bytes, length: rest, max: 1}",
            "0000",
            "`M.a` at byte 0: 2 bytes is above the maximum of 1",
        ),
        (
            "a: {type: bytes, length: u64}",
            "ffffffffffffffff",
            "`M.a` at byte 0: the data ends too soon",
        ),
        (
            "a: {type: u8, count: u64}",
            "ffffffffffffffff 00",
            "`M.a` at byte 9: the data ends too soon",
        ),
    ] {
        assert_eq!(error(&of_fields(fields), FromClient, &hex(bytes)), expected);
    }
}

#[test]
fn a_message_fills_its_length_and_a_lone_one_its_packet() {
    let schema = schema(
        "{protocol: p, message: {id: u8, length: u8}, messages: {M: {id: 1, fields: [a: u8]}}}",
    );
    for (bytes, expected) in [
        ("01 02 07", "`message.length` at byte 1: the data ends too soon"),
        ("01 00 07", "`M.a` at byte 2: the data ends too soon"),
        ("01 02 0708", "`M` at byte 3: 1 byte is left over"),
        ("01 01 07 08", "`M` at byte 3: 1 byte is left over"),
    ] {
        assert_eq!(error(&schema, FromClient, &hex(bytes)), expected);
    }
}

#[test]
fn the_values_of_a_packet_are_bounded() {
    let bits = of_fields("a: {type: bool, count: u32}");
    let packet = |count: usize| [&(count as u32).to_le_bytes()[..], &[0; MAX_VALUES / 8]].concat();
    assert_eq!(decode(&bits, FromClient, &packet(MAX_VALUES - 2)).error, None);
    assert!(error(&bits, FromClient, &packet(MAX_VALUES - 1)).ends_with("more than 65536 values"));

    // These would be 4¹⁵ empty records, in no bytes at all.
    let level = |n| format!("t{n}: [a: t{0}, b: t{0}, c: t{0}, d: t{0}], ", n + 1);
    let types: String = (0..15).map(level).collect();
    let tree = schema(&format!("{{protocol: p, types: {{{types}t15: []}}, header: [root: t0]}}"));
    assert!(error(&tree, FromClient, &[]).ends_with("more than 65536 values"));
    assert!(tree.encode(FromClient, &Decoded::default()).unwrap_err().ends_with("65536 values"));
}

#[test]
fn the_header_may_hold_the_id_and_decide_the_fields() {
    let schema = schema(
        "protocol: p
header: [command: u7, long: bool, number: {type: u16, max: 1023, role: seq}]
types: {size: [low: u8, high: {type: u8, if: long}]}
message: {id: command}
messages:
  Ask: {id: 1, from: client, fields: [size: size]}
  Tell: {id: 1, from: server}",
    );
    let long = hex("81 0500 0102");
    assert_eq!(
        messages(&schema, FromClient, &long),
        json!([{"Ask": {"size": {"low": 1, "high": 2}}}])
    );
    assert_eq!(messages(&schema, FromServer, &hex("01 0500")), json!([{"Tell": {}}]));
    let sequence = decode(&schema, FromClient, &long).signals.sequence;
    assert_eq!(sequence, Some(Sequence { number: 5, modulus: 1024 }));
}

#[test]
fn messages_follow_each_other_bit_by_bit() {
    let schema = schema(
        "protocol: arena
endian: little
bit_order: lsb
header:
  - seq: {type: u16, role: seq}
types: {vec2: [{x: f32}, {y: f32}]}
message: {id: u8, repeat: true}
messages:
  Move:
    id: 1
    from: client
    fields:
      - aiming: bool
      - speed: {type: u7, max: 127}
      - aim: {type: vec2, if: aiming}
  Chat: {id: 2, from: client, fields: [{text: {type: string, length: varint, max: 200}}]}
  Possess: {id: 3, from: server, fields: [{ids: {type: u8, count: u8}}]}",
    );
    let moved = json!({"aiming": true, "speed": 5, "aim": {"x": 1.0, "y": 2.0}});
    let bytes = hex("0100  01 0b 0000803f 00000040  02 02 6869");
    assert_eq!(
        messages(&schema, FromClient, &bytes),
        json!([{"Move": moved}, {"Chat": {"text": "hi"}}])
    );
    assert_eq!(messages(&schema, FromClient, &hex("0100")), json!([]));
    assert_eq!(
        error(&schema, FromClient, &hex("0100 0100 03 00")),
        "`Possess` at byte 4: only the server may send it"
    );
}

#[test]
fn every_bit_of_a_nan_is_kept() {
    let floats = of_fields("a: f32, b: f64");
    assert_eq!(decode(&floats, FromClient, &hex("010080ff 010000000000f07f")).error, None);
}
