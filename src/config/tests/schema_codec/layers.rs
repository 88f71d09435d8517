//! Switches, UTF-16, catch-alls, and messages inside messages.

use super::*;

/// The first example of `docs/reference/schema-layers.md`.
fn crafts() -> Arc<Schema> {
    let page = include_str!("../../../../docs/reference/schema-layers.md");
    schema(page.split("```").nth(1).unwrap().strip_prefix("yaml").unwrap())
}

#[test]
fn and_binds_more_tightly_than_or() {
    let schema = of_fields("a: u8, b: u8, c: {type: u8, if: a == 1 or a == 2 and b}");
    for (start, has_c) in [("01 00", true), ("02 00", false), ("02 01", true), ("03 01", false)] {
        let bytes = hex(&format!("{start} {}", if has_c { "09" } else { "" }));
        assert_eq!(messages(&schema, FromClient, &bytes)[0]["M"]["c"] == 9, has_c, "{start}");
    }
}

#[test]
fn a_switch_takes_the_type_that_its_tag_chooses() {
    let cases = "{a: i8, b: {type: string, length: u8}, 2: pair, d: nothing}";
    let schema = of_fields(&format!(
        "tag: {{type: u8, enum: [a, b, c, d, e]}}, it: {{switch: tag, cases: {cases}}}"
    ));
    let values = [
        ("00 ff", json!(-1)),
        ("01 02 6869", json!("hi")),
        ("02 21", json!({"a": 1, "b": 2})),
        ("03", json!(null)),
    ];
    for (bytes, value) in values {
        assert_eq!(messages(&schema, FromClient, &hex(bytes))[0]["M"]["it"], value);
    }
    assert_eq!(error(&schema, FromClient, &hex("04")), "`M.it` at byte 1: it has no case for 4");
    assert_eq!(
        error(&schema, FromClient, &hex("02 f1")),
        "`M.it.b` at byte 1: 15 is above the maximum of 9"
    );
    let schema = of_fields("tag: u8, it: {switch: tag, cases: {1: pad8, other: u16}}");
    assert_eq!(messages(&schema, FromClient, &hex("07 0100")), json!([{"M": {"tag": 7, "it": 1}}]));
    assert_eq!(messages(&schema, FromClient, &hex("01 00")), json!([{"M": {"tag": 1}}]));
}

#[test]
fn utf16_counts_units_and_joins_surrogates() {
    let layouts = [
        ("t: {type: utf16, length: u8}", "03 e900 3dd8 00de"),
        ("t: {type: utf16, length: u8, endian: big}", "03 00e9 d83d de00"),
        ("t: {type: utf16, length: nul}", "e900 3dd8 00de 0000"),
        ("t: {type: utf16, length: 5}", "e900 3dd8 00de 0000 0000"),
        ("t: {type: utf16, length: rest}", "e900 3dd8 00de"),
        ("n: u8, t: {type: utf16, length: n}", "03 e900 3dd8 00de"),
    ];
    for (layout, bytes) in layouts {
        let schema = of_fields(layout);
        assert_eq!(messages(&schema, FromClient, &hex(bytes))[0]["M"]["t"], "é😀", "{layout}");
        let shorter = edited(&schema, &hex(bytes), 0, Some(("t", "ü".into()))).unwrap();
        assert_eq!(messages(&schema, FromClient, &shorter)[0]["M"]["t"], "ü", "{layout}");
    }
    assert!(error(&of_fields(layouts[0].0), FromClient, &hex("01 3dd8")).ends_with("not UTF-16"));
    assert!(error(&of_fields(layouts[4].0), FromClient, &hex("e900 01")).ends_with("left over"));
}

#[test]
fn a_catch_all_of_one_side_gives_it_ids_of_its_own() {
    let with = |from| {
        schema(&format!(
            "protocol: p\nmessage: {{id: u8}}\nmessages: {{S: {{id: 1, from: server}}, Any: {{id: other{from}}}}}"
        ))
    };
    let unlisted = json!([{"Any": {"id": 2, "body": "ff"}}]);
    assert_eq!(messages(&with(""), FromServer, &hex("02 ff")), unlisted);
    assert!(decode(&with(""), FromClient, &hex("01")).error.unwrap().wrong_direction);
    assert_eq!(messages(&with(", from: client"), FromClient, &hex("01"))[0]["Any"]["id"], 1);
    assert!(
        error(&with(", from: client"), FromServer, &hex("02")).ends_with("no message has the id 2")
    );
}

#[test]
fn inner_messages_follow_those_that_contain_them() {
    let (schema, bytes) = (crafts(), hex("02 03 0007 01 0032 0001 0021"));
    let wanted = json!([{"Reliable": {"number": 7}}, {"Whole": {}}, {"Chat": {"text": "!"}}]);
    assert_eq!(messages(&schema, FromClient, &bytes), wanted);
    let signals = decode(&schema, FromClient, &bytes).signals;
    assert_eq!((signals.channel, signals.sequence.unwrap().number), (2, 7));
    assert_eq!(
        edited(&schema, &bytes, 2, Some(("text", "".into()))),
        Ok(hex("02 03 0007 01 0032 0000"))
    );
    assert_eq!(schema.removal(&read(&schema, FromClient, &bytes), 2), 0..3);
    assert!(
        error(&schema, FromClient, &[&bytes[..], &[1]].concat()).ends_with("1 byte is left over")
    );
    let endless = hex(&format!("00 {}", "03 0000".repeat(1000)));
    assert!(error(&schema, FromClient, &endless).ends_with("nested more than 32 deep"));
}

#[test]
fn a_wrong_inner_id_names_the_message_that_contains_it() {
    let errors = [
        ("00 09", "`message.id` at byte 1: no message has the id 9"),
        ("00 03 0007 09", "`Reliable.message.id` at byte 4: no message has the id 9"),
        ("00 03 0007 01 00", "`Whole.message.id` at byte 5: the data ends too soon"),
    ];
    for (bytes, wanted) in errors {
        assert_eq!(error(&crafts(), FromClient, &hex(bytes)), wanted);
    }
}

#[test]
fn a_removal_corrects_the_lengths_around_it() {
    let schema = schema(
        "protocol: p\nmessage: {id: u8, length: u8, repeat: true}
messages: {Bundle: {id: 1, contains: inner}, End: {id: 2}}
groups: {inner: {message: {id: u8, length: u8, repeat: true}, messages: {X: {id: 1, fields: [x: u8]}}}}",
    );
    let bytes = hex("01 08  01 01 0a  09 00  01 01 0b   09 00  02 00");
    let all = ["Bundle", "X", "unknown_inner", "X", "unknown", "End"];
    assert_eq!(names(&decode(&schema, FromClient, &bytes)), all);
    assert_eq!(edited(&schema, &bytes, 1, None), Ok(hex("01 05  09 00  01 01 0b   09 00  02 00")));
    assert_eq!(edited(&schema, &bytes, 0, None), Ok(hex("09 00  02 00")));
}

#[test]
fn pieces_are_joined_for_each_channel_and_again_after_a_drop() {
    let schema = crafts();
    let mut decoder = schema.open();
    let send = |decoder: &mut dyn crate::decode::Decoder, bytes| {
        crate::decode::decode(&schema, decoder, FromClient, &hex(bytes).into())
    };
    let (first, last) = ("00 02 0005 0002 0000 0032 00", "00 02 0005 0002 0001 01 0021");
    assert_eq!(names(&send(&mut *decoder, last)), ["Piece"]);
    assert_eq!(names(&send(&mut *decoder, "01 02 0005 0002 0000 0032 00")), ["Piece"]);
    assert!(decoder.awaits_pieces());
    for _ in 0..2 {
        let whole = send(&mut *decoder, first);
        assert_eq!(json!(whole.messages[1]), json!({"name": "Chat", "fields": {"text": "!"}}));
        assert_eq!(schema.removal(&whole, 1), 0..2);
        assert!(schema.encode(FromClient, &whole).unwrap_err().ends_with("cannot be changed"));
        decoder.retract(FromClient);
    }
    assert!(send(&mut *decoder, "00 02 0005 0002 0001 01 003f").signals.unchecked.is_some());
    assert!(
        error(&schema, FromClient, &hex("00 02 0005 0002 0002")).ends_with("no piece 2 among 2")
    );
}

#[test]
fn a_type_of_the_schemas_own_keeps_its_name() {
    let schema = schema(
        "protocol: p\ntypes: {json: [a: u8], channel: [b: u8]}\nmessages: {M: {fields: [x: json, y: channel]}}",
    );
    assert_eq!(
        messages(&schema, FromClient, &[1, 2]),
        json!([{"M": {"x": {"a": 1}, "y": {"b": 2}}}])
    );
}

#[test]
fn mistakes_are_named() {
    let mistakes = [
        (
            "messages: {A: {contains: iner}}\ngroups: {inner: {messages: {B: {}}}}",
            "did you mean `inner`",
        ),
        (
            "messages: {A: {contains: g}}\ngroups: {g: {messages: {A: {}}}}",
            "another group has a message",
        ),
        (
            "message: {id: u8, repeat: true}\nmessages: {A: {id: 1, contains: messages}}",
            "inside themselves",
        ),
        (
            "messages: {A: {fields: [a: {type: bytes, length: rest}], contains: messages}}",
            "takes the rest",
        ),
        (
            "messages: {A: {fields: [a: u8], split: {id: a, count: a, index: a}}}",
            "without `contains`",
        ),
        (
            "messages: {A: {fields: [a: u8], split: {id: a, count: a}, contains: messages}}",
            "`index` is missing",
        ),
        (
            "message: {id: u8}\nmessages: {A: {id: other, fields: [id: u8]}}",
            "a field `id` by itself",
        ),
        ("header: [a: u8, b: {switch: a, cases: {300: u8}}]", "out of range"),
        ("header: [a: u8, b: {switch: c, cases: {1: u8}}]", "named `c`"),
        ("header: [a: u8, b: {type: u8, if: a or}]", "not a condition"),
        ("header: [a: {type: u16, role: channel}]", "at most 255"),
        ("header: [a: channel]", "only a `carrier`"),
        ("carrier: steam", "unknown carrier"),
    ];
    for (text, words) in mistakes {
        assert!(mistake(text).contains(words), "{text}: {}", mistake(text));
    }
}

/// Pieces with ids of one byte, which may share a packet with a ping.
fn bundled() -> Arc<Schema> {
    schema(
        "protocol: p\nmessage: {id: u8, length: u8, repeat: true}
messages: {Ping: {id: 0}, Piece: {id: 2, fields: [n: u8, of: u8, at: u8], split: {id: n, count: of, index: at}, contains: whole}}
groups: {whole: {messages: {Chat: {fields: [password: {type: bytes, length: rest}]}}}}",
    )
}

fn send_piece(
    schema: &Arc<Schema>,
    decoder: &mut dyn crate::decode::Decoder,
    [id, index, byte]: [u8; 3],
) -> Decoded {
    let packet = Bytes::from(vec![2, 4, id, 2, index, byte, 0, 0]);
    *crate::decode::decode(schema, decoder, FromClient, &packet)
}

#[test]
fn a_joined_message_goes_with_its_whole_packet_and_its_pieces_keep_secrets() {
    let schema = bundled();
    let mut decoder = schema.open();
    let [mut first, last] =
        [0, 1].map(|index| send_piece(&schema, &mut *decoder, [7, index, b'x']));
    assert_eq!((names(&last), schema.removal(&last, 1)), (vec!["Piece", "Chat", "Ping"], 0..3));
    assert!(crate::model::Redact::default().decoded(&mut first));
    assert!(!json!(first).to_string().contains("78"), "{first:?}");
}

#[test]
fn every_message_is_seen_although_ids_wrap_and_old_pieces_are_forgotten() {
    let schema = bundled();
    let mut decoder = schema.open();
    for number in 0..2_000_u32 {
        let [first, last] = [[1, 0], [0, (number % 3) as u8]]
            .map(|[index, byte]| send_piece(&schema, &mut *decoder, [number as u8, index, byte]));
        assert_eq!(
            (first.signals.unchecked, last.signals.unchecked, names(&last)[1]),
            (None, None, "Chat")
        );
    }
    // Whenever only one piece of an earlier message is still remembered, the new one would go unseen.
    for others in 120..135 {
        let mut decoder = schema.open();
        let mut send = |piece| send_piece(&schema, &mut *decoder, piece);
        [[7, 0, b's'], [7, 1, b'x']]
            .into_iter()
            .chain([[8, 0, 0]].repeat(others))
            .for_each(|it| drop(send(it)));
        let [_, last] = [[7, 1, b'x'], [7, 0, b'b']].map(&mut send);
        assert!(last.signals.unchecked.is_some() || names(&last)[1] == "Chat", "{others}");
    }
}

#[test]
fn a_case_in_the_header_may_refer_to_the_header() {
    let schema =
        schema("protocol: p\nheader: [f: u8, v: {switch: f, cases: {1: {type: u8, if: f}}}]");
    assert_eq!(decode(&schema, FromClient, &[1, 9]).extra.get("v"), Some(&Value::Unsigned(9)));
}
