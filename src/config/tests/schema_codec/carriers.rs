//! Schemas for what ENet, RakNet and KCP carry. The interop tests have the real libraries.

use super::*;

fn carried(carrier: &str) -> Arc<Schema> {
    schema(&format!(
        "protocol: p\ncarrier: {carrier}\nheader: [lane: channel]\nmessage: {{id: u8}}
messages: {{Chat: {{id: 0x86, fields: [text: {{type: string, length: rest}}, ]}}, Aim: {{id: 0x87, fields: [x: {{type: u8, if: lane == 1}}]}}}}"
    ))
}

/// Each carrier's packet with two messages, of which the first is this long.
fn packet(carrier: &str, first: &str) -> Vec<u8> {
    let size = hex(first).len();
    let segment = |number| format!("01000000 51 00 8000 00000000 {number:02x}000000 00000000");
    hex(&match carrier {
        "enet" => format!("0000  86 00 0001 {size:04x} {first}  87 01 0001 0001 0002 8709"),
        "raknet" => format!(
            "84 000000  60 {:04x} 000000 000000 00 {first}  20 0010 000000 000000 01 8709",
            size * 8
        ),
        _ => format!("{} {size:02x}000000 {first}  {} 01000000 87", segment(0), segment(1)),
    })
}

#[test]
fn a_payload_is_read_and_changed_in_its_place() {
    for (carrier, _) in CARRIERS {
        let (schema, bytes) = (carried(carrier), packet(carrier, "86 6869"));
        let decoded = read(&schema, FromClient, &bytes);
        assert_eq!(decoded.error, None, "{carrier}");
        assert_eq!([names(&decoded)[1], names(&decoded)[3]], ["Chat", "Aim"]);
        assert_eq!(json!(decoded.messages[1].fields), json!({"text": "hi"}));
        assert_eq!(decoded.messages[3].fields.get("x").is_some(), carrier != "kcp");
        assert_eq!(decoded.messages[0].fields.get("data"), None, "`redact` would miss it");

        assert_eq!(
            edited(&schema, &bytes, 1, Some(("text", "hello".into()))),
            Ok(packet(carrier, "86 68656c6c6f"))
        );
        let removed = edited(&schema, &bytes, 1, None);
        assert_eq!(removed.ok(), (carrier != "raknet").then(|| packet(carrier, "")));
        assert!(edited(&schema, &bytes, 0, None).unwrap_err().contains("itself cannot be changed"));

        let error = read(&schema, FromClient, &packet(carrier, "86 ff")).error.unwrap();
        assert_eq!((&*error.field, packet(carrier, "86 ff")[error.offset]), ("Chat.text", 0xff));
    }
}

#[test]
fn a_message_that_the_carrier_joins_is_read_and_cannot_be_changed() {
    let schema = carried("enet");
    let piece = |index, data| {
        hex(&format!(
            "0000 88 00 000{} 0001 0002 00000002 0000000{index} 00000004 0000000{} {data}",
            index + 1,
            index * 2
        ))
    };
    let mut decoder = schema.open();
    let [_, last] = [piece(0, "8668"), piece(1, "6921")]
        .map(|it| crate::decode::decode(&schema, &mut *decoder, FromClient, &it.into()));
    assert_eq!(names(&last), ["fragment", "reliable", "Chat"]);
    assert_eq!(json!(last.messages[2].fields), json!({"text": "hi!"}));
    let edit = crate::decode::Edit {
        data: &piece(1, "6921").into(),
        before: &last,
        after: &last,
        index: 2,
    };
    assert!(schema.edit(FromClient, edit).unwrap_err().contains("came in pieces"));
}

#[test]
fn a_packet_that_the_carrier_has_compressed_is_unchecked() {
    assert!(read(&carried("enet"), FromClient, &hex("4000 123456")).signals.unchecked.is_some());
}

#[test]
fn a_payload_can_be_changed_beside_one_that_the_packet_completes() {
    let schema = carried("enet");
    let piece = |index| {
        format!(
            "88 00 000{} 0001 0002 00000002 0000000{index} 00000004 0000000{} 8621",
            index + 1,
            index * 2
        )
    };
    let packet = |text| Bytes::from(hex(&format!("0000 86 01 0001 {text} {}", piece(1))));
    let mut decoder = schema.open();
    crate::decode::decode(
        &schema,
        &mut *decoder,
        FromClient,
        &hex(&format!("0000 {}", piece(0).replace("8621", "8668"))).into(),
    );
    let data = Bytes::from(hex(&format!(
        "0000 86 01 0001 0002 8661 {}",
        piece(1).replace("8621", "6921")
    )));
    let before = crate::decode::decode(&schema, &mut *decoder, FromClient, &data);
    let mut after = before.clone();
    after.messages.drain(schema.removal(&before, 1));
    let (bytes, read_back) = schema
        .edit(
            FromClient,
            crate::decode::Edit { data: &data, before: &before, after: &after, index: 1 },
        )
        .unwrap();
    assert_eq!(bytes[..bytes.len() - 2], packet("0000")[..bytes.len() - 2]);
    assert_eq!(names(&read_back), ["reliable", "fragment", "reliable", "Chat"]);
    assert_eq!(schema.removal(&before, 4), 0..5);
}

#[test]
fn a_kcp_segment_is_not_read_until_it_is_known_to_start_a_message() {
    let schema = carried("kcp");
    let segment = |command, left, number, data: &str| {
        Bytes::from(hex(&format!(
            "01000000 {command} 0{left} 8000 00000000 0{number}000000 00000000 0{}000000 {data}",
            data.len() / 2
        )))
    };
    for (earlier, early, texts) in [
        (segment(51, 1, 0, "8668"), "69", vec!["hi"]),
        (segment(51, 0, 0, "8661"), "8662", vec!["a", "b"]),
    ] {
        let mut decoder = schema.open();
        let mut send = |from, data| crate::decode::decode(&schema, &mut *decoder, from, &data);
        send(FromServer, segment(54, 0, 0, ""));
        let early = send(FromClient, segment(51, 0, 1, early));
        assert_eq!(
            (names(&early), &early.error, early.signals.unchecked.is_some()),
            (vec!["fragment"], &None, true)
        );
        let whole = send(FromClient, earlier);
        assert_eq!(
            json!(Vec::from_iter(whole.messages.iter().filter_map(|it| it.fields.get("text")))),
            json!(texts)
        );
    }
}
