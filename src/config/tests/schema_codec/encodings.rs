//! Checksums, compression, XOR and documents. `interop/tests/encodings.test.js` has real peers.

use super::*;

#[test]
fn each_checksum_has_its_catalogues_check_value() {
    let values = [
        ("crc32", "cbf43926"),
        ("crc32c", "e3069283"),
        ("crc16_arc", "bb3d"),
        ("crc16_ccitt_false", "29b1"),
        ("crc16_kermit", "2189"),
        ("crc16_modbus", "4b37"),
        ("crc16_xmodem", "31c3"),
        ("crc8", "f4"),
        ("adler32", "091e01de"),
        ("sum", "dd"),
        ("xor", "31"),
    ];
    assert_eq!(values.len(), ALGORITHMS.len());
    for (name, value) in values {
        let sum = format!(
            "type: u{}, endian: big, checksum: {name}, over: before, skip: 1",
            value.len() * 4
        );
        let schema = of_fields(&format!("t: {{type: string, length: u8}}, sum: {{{sum}}}"));
        let mut bytes = [&b"\x09123456789"[..], &hex(value)].concat();
        assert_eq!(
            messages(&schema, FromClient, &bytes),
            json!([{"M": {"t": "123456789"}}]),
            "{name}"
        );
        bytes[3] ^= 1;
        assert!(
            error(&schema, FromClient, &bytes).starts_with("`M.sum` at byte 10: it is 0x"),
            "{name}"
        );
    }
}

#[test]
fn checksums_that_cover_one_another_are_made_right_after_an_edit() {
    let schema = schema(
        "protocol: p\nheader: [all: {type: u8, checksum: sum, over: after}]\nmessage: {id: u8, length: u8}
messages: {M: {id: 1, fields: [x: u8, own: {type: u8, checksum: xor, over: all}, y: u8]}}",
    );
    assert_eq!(
        edited(&schema, &hex("0a 01 03 01 03 02"), 0, Some(("x", 6_u8.into()))),
        Ok(hex("10 01 03 06 04 02"))
    );
}

#[test]
fn sizes_follow_what_is_compressed_wherever_they_are_sent() {
    let text = Value::from("la ".repeat(100));
    for (format, _) in COMPRESSIONS {
        let part = format!("type: string, compression: {format}, xor: \"01 ff\"");
        let layouts = [
            format!(
                "messages: {{M: {{fields: [t: {{{part}, length: u16, plain_size: u32}}, z: u8]}}}}"
            ),
            format!(
                "messages: {{M: {{fields: [b: u3, n: varint, m: u13, t: {{{part}, length: n, plain_size: m}}]}}}}"
            ),
            format!(
                "header: [m: u16]\nmessage: {{compression: {format}, plain_size: m}}\nmessages: {{M: {{fields: [t: {{type: string, length: rest}}]}}}}"
            ),
            format!(
                "compression: {format}\nxor: 0x5a\nheader: [h: u8]\nmessages: {{M: {{fields: [t: {{type: string, length: u16}}]}}}}"
            ),
        ];
        for layout in layouts {
            let schema = schema(&format!("protocol: p\n{layout}"));
            let message = Message::new("M", crate::model::Fields::default().with("t", "short"));
            let short = schema
                .encode(FromClient, &Decoded { messages: vec![message], ..Decoded::default() })
                .unwrap();
            let long = edited(&schema, &short, 0, Some(("t", text.clone()))).unwrap();
            assert_eq!(
                decode(&schema, FromClient, &long).messages[0].fields.get("t"),
                Some(&text),
                "{layout}"
            );
            assert!(long.len() < 100, "{layout}");
            assert!(read(&schema, FromClient, &long[..long.len() / 2]).error.is_some(), "{layout}");
        }
    }
}

#[test]
fn a_client_cannot_send_a_bomb_or_hide_bytes_behind_compressed_ones() {
    for (format, _) in COMPRESSIONS {
        let schema = of_fields(&format!("t: {{type: bytes, length: rest, compression: {format}}}"));
        let packet = |size| {
            let message = Message::new(
                "M",
                crate::model::Fields::default().with("t", Bytes::from(vec![0; size])),
            );
            schema
                .encode(FromClient, &Decoded { messages: vec![message], ..Decoded::default() })
                .unwrap()
        };
        let (bomb, small) = (packet(300_000), packet(100));
        assert!(
            error(&schema, FromClient, &bomb).ends_with("that this packet has left"),
            "{format}"
        );
        assert_eq!(read(&schema, FromServer, &bomb).error, None, "{format}");
        let twice = read(&schema, FromClient, &small.repeat(2));
        assert!(
            twice.error.is_some() || twice.messages != read(&schema, FromClient, &small).messages,
            "{format}"
        );
    }
}

#[test]
fn bytes_are_compressed_only_if_the_condition_holds() {
    let schema = schema(
        "protocol: p\nheader: [z: u8]\nmessage: {id: u8, compression: zlib, compressed_if: z}\nmessages: {M: {id: 1, fields: [x: u8]}}",
    );
    for bytes in ["00 0107", "01 789c63640700000b0009"] {
        assert_eq!(
            json!(read(&schema, FromClient, &hex(bytes)).messages[0].fields),
            json!({"x": 7})
        );
    }
}

#[test]
fn documents_keep_what_a_script_does_not_touch() {
    let json = of_fields("x: u8, d: {type: json, length: rest}");
    let packet =
        [&[1], &br#"{"z":null,"a":[1,-2,0.9856906946328695,1.0,null,{}],"\u00e9":18446744073709551615}"#[..]]
            .concat();
    let wanted =
        "\x02{\"z\":null,\"a\":[1,-2,0.9856906946328695,1.0,null,{}],\"é\":18446744073709551615}";
    assert_eq!(edited(&json, &packet, 0, Some(("x", 2_u8.into()))), Ok(wanted.into()));

    let bytes = hex("84 a1 66 ca 3fc00000  a1 65 d4 ff 07  a1 6e c0  01 c4 02 00ff");
    let wanted = json!({"f": 1.5, "e": {"$ext": [-1, "07"]}, "n": null, "$pairs": [[1, "00ff"]]});
    let packed = of_fields("d: {type: msgpack, length: rest}");
    assert_eq!(messages(&packed, FromClient, &bytes)[0]["M"]["d"], wanted);
}

#[test]
fn a_key_that_cannot_be_a_name_hides_no_other() {
    let json = of_fields("d: {type: json, length: rest}");
    let bytes = br#"{"name":"evil","$ext":0}"#;
    assert_eq!(messages(&json, FromClient, bytes)[0]["M"]["d"]["name"], "evil");
}

#[test]
fn a_document_that_is_ambiguous_or_beyond_the_bounds_is_malformed() {
    let cases = [
        ("json", br#"{"a":1,"\u0061":2}"#.to_vec(), "a key is there twice"),
        ("json", b"{} {}".into(), "trailing characters"),
        ("json", b"[".repeat(100), "nested more than 32 deep"),
        ("json", [&b"["[..], &b"0,".repeat(70_000)].concat(), "more than 65536 values"),
        ("msgpack", hex("82 01 01 cc01 02"), "a key is there twice"),
        ("msgpack", hex("01 01"), "more follows"),
        ("msgpack", vec![0x91; 100], "nested more than 32 deep"),
        ("msgpack", hex("dd ffffffff"), "not MessagePack"),
        ("msgpack", hex("c6 ffffffff"), "not MessagePack"),
    ];
    for (format, bytes, words) in cases {
        let found =
            error(&of_fields(&format!("d: {{type: {format}, length: rest}}")), FromClient, &bytes);
        assert!(found.contains(words), "{found}");
    }
}

fn with_proto(proto: &str, message: &str) -> Result<Arc<Schema>, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("game.proto"), proto).unwrap();
    std::fs::write(
        folder.path().join("base.proto"),
        "\u{feff}syntax = \"proto3\";\r\nenum Team { RED = 0; BLUE = 1; }\r\n",
    )
    .unwrap();
    let text = format!(
        "protocol: p\nproto: game.proto\nmessages: {{M: {{fields: [x: u8, d: {{type: protobuf, message: {message}, length: rest}}]}}}}"
    );
    parse_schema(&text, &folder.path().join("s.yaml")).map(Arc::new).map_err(|why| why.one_line())
}

#[test]
fn protobuf_shows_defaults_and_keeps_fields_that_the_file_lacks() {
    let proto = "syntax = \"proto3\"; package game; import \"base.proto\";
        message Node { sint32 n = 1; Team team = 2; Node next = 3; map<string, uint32> items = 4; optional bool flag = 5; }";
    let schema = with_proto(proto, "Node").unwrap();
    let bytes = hex("01  08 03  1a 02 1001  22 05 0a0161 1002  78 09");
    let next = json!({"n": 0, "team": "BLUE", "items": []});
    let wanted = json!({"n": -2, "team": "RED", "next": next, "items": [{"key": "a", "value": 2}], "$unknown": "7809"});
    assert_eq!(messages(&schema, FromClient, &bytes)[0]["M"]["d"], wanted);
    assert!(error(&schema, FromClient, &hex("01 1a 05")).contains("it is no `Node`"));
    let deep =
        (0..40).fold(Vec::new(), |inner, _| [&[0x1a, inner.len() as u8], &inner[..]].concat());
    assert!(error(&schema, FromClient, &[&[1], &deep[..]].concat()).ends_with("32 deep"));
    let wrong = crate::model::Fields::default().with("n", "many");
    assert!(
        edited(&schema, &bytes, 0, Some(("d", wrong.into())))
            .unwrap_err()
            .ends_with("`n`: this value is no `sint32`")
    );
}

#[test]
fn a_wrong_proto_is_named_with_its_line() {
    let mistakes = [
        ("syntax = \"proto3\";\nmessage A {\n  int32 a = ;\n}", "A", "game.proto:3:"),
        ("syntax = \"proto3\";\n\nmessage A { B b = 1; }", "A", "game.proto:3:"),
        ("syntax = \"proto3\";\nimport \"gone.proto\";", "A", "game.proto:2:"),
        ("syntax = \"proto3\"; message Chat {}", "Chatt", "did you mean `Chat`"),
    ];
    for (proto, message, words) in mistakes {
        let found = with_proto(proto, message).err().unwrap();
        assert!(found.contains(words), "{found}");
    }
}

#[test]
fn mistakes_are_named() {
    let mistakes = [
        ("header: [a: {type: u8, checksum: md5, over: all}]", "unknown checksum"),
        ("header: [a: {type: u8, checksum: sum}]", "needs `over`"),
        ("header: [a: {type: u4, checksum: sum, over: all}]", "cannot hold a checksum"),
        ("header: [a: {type: u8, over: all}]", "`over` has no effect"),
        ("header: [a: {type: bytes, compression: zlib}]", "needs a `length`"),
        ("header: [a: json]", "needs a `length`"),
        ("header: [a: {type: protobuf, length: u8, message: A}]", "names no `.proto`"),
        ("proto: gone.proto", "gone.proto"),
        ("xor: 300", "not one byte"),
        ("xor: secret", "not bytes in hexadecimal"),
        ("plain_size: u8", "without `compression`"),
        ("compression: brotli", "unknown compression"),
    ];
    for (text, words) in mistakes {
        assert!(mistake(text).contains(words), "{text}: {}", mistake(text));
    }
}

#[test]
fn secrets_are_masked_in_the_entries_of_maps_and_in_packets_that_do_not_decode() {
    let is_masked = |schema: &Arc<Schema>, bytes: &[u8]| {
        let mut decoded = read(schema, FromClient, bytes);
        crate::model::Redact::default().decoded(&mut decoded)
            && !json!(decoded).to_string().contains("hunter2")
    };
    assert!(is_masked(
        &of_fields("d: {type: msgpack, length: rest}"),
        b"\x82\x01\x01\xa8password\xa7hunter2"
    ));
    let proto = with_proto("syntax = \"proto3\"; message A { map<string, string> m = 1; }", "A");
    assert!(is_masked(&proto.unwrap(), b"\x01\x0a\x13\x0a\x08password\x12\x07hunter2"));
    assert!(is_masked(&of_fields("password: {type: string, length: u8}"), b"\x07hunter2!"));
    assert!(!is_masked(&of_fields("motto: {type: string, length: u8}"), b"\x07hunter2!"));
}

#[test]
fn work_that_gives_few_bytes_or_values_is_bounded_too() {
    let frames = of_fields("t: {type: bytes, length: u8, count: rest, compression: lz4_frame}");
    let bytes = hex("11 04224d18 607073 02000000 1061 00000000").repeat(77);
    assert!(error(&frames, FromClient, &bytes).ends_with("this packet has left"));
    // The legacy format has blocks of 8 MiB, whatever its sixth byte is.
    assert!(
        error(&frames, FromClient, &hex("0a 02214c18 02000000 1041")).ends_with("no LZ4 frame")
    );
    let nodes = with_proto("syntax = \"proto3\"; message A { repeated A a = 2; }", "A").unwrap();
    // The last byte would be an error of the library's, if that got to read the message.
    let bytes = [&[1], &[0x12, 0].repeat(70_000)[..], &[0x12]].concat();
    assert!(error(&nodes, FromClient, &bytes).ends_with("more than 65536 values"));
}
