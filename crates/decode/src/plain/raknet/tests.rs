//! RakNet, on packets that are built here.

use serde_json::json;

use crate::plain::testing::*;

const MAGIC: &str = "00ffff00fefefefefdfdfdfd12345678";
const GUID: &str = "0102030405060708";
const TIME: &str = "0000000000000009";
const IPV4: &str = "04 80fffffe 0050";
const IPV6: &str = "06 0a00 0050 00000000 00000000000000000000000000000001 00000000";

fn unreliable(body: &str) -> Vec<u8> {
    hex(&format!("84 050000 00 {:04x} {body}", hex(body).len() * 8))
}

fn piece(index: u8, body: &str) -> Vec<u8> {
    let bits = hex(body).len() * 8;
    hex(&format!(
        "84 000000 70 {bits:04x} {index:02x}0000 000000 02 00000002 0007 {index:08x} {body}"
    ))
}

fn open_reply_2(security: &str) -> Vec<u8> {
    hex(&format!("08 {MAGIC} {GUID} {IPV4} 0240 {security}"))
}

fn connect_at() -> Vec<u8> {
    unreliable(&format!("1b {TIME} 3b 0001 {IPV4} {IPV6} {IPV4} {GUID} 80"))
}

#[test]
fn the_second_request_is_read_with_and_without_a_cookie() {
    let challenge = format!("00000007 01 {}", "00".repeat(64));
    for (security, cookie) in [("", None), ("00000007 00", Some(7)), (&challenge, Some(7))] {
        for (address, text) in [(IPV4, "127.0.0.1:80"), (IPV6, "[::1]:80")] {
            let packet = hex(&format!("07 {MAGIC} {security} {address} 0240 {GUID}"));
            let request = Talk::new("raknet", &[]).last(FromClient, &packet);
            let found = ["cookie", "address", "mtu", "guid"].map(|key| &request[key]);
            assert_eq!(json!(found), json!([cookie, text, 576, GUID]));
        }
    }
}

#[test]
fn only_the_server_can_make_a_connection_opaque() {
    let mut talk = Talk::new("raknet", &[]);
    for (from, security, kind) in
        [(FromClient, "01", "data"), (FromServer, "01", "opaque"), (FromServer, "00", "data")]
    {
        assert_eq!(talk.read(from, &open_reply_2(security)).kind, "offline");
        assert_eq!(talk.read(FromClient, &unreliable("86")).kind, kind);
    }
}

#[test]
fn datagrams_are_counted_and_pings_are_echoed() {
    let mut talk = Talk::new("raknet", &[]);
    let ping = talk.read(FromClient, &unreliable(&format!("00 {TIME}"))).signals;
    assert_eq!((ping.sequence.unwrap().number, ping.ping), (5, Some(9)));
    let pong = talk.read(FromServer, &unreliable(&format!("03 {TIME} {GUID}"))).signals;
    assert_eq!((pong.ping, pong.pong), (None, Some(9)));
}

#[test]
fn acks_are_bounded_and_the_newest_is_found_across_the_wrap() {
    let mut talk = Talk::new("raknet", &[]);
    let wrap = talk.read(FromClient, &hex("c0 0002 00 000000 010000 01 ffffff"));
    assert_eq!((wrap.acks, wrap.signals.ack), (vec![0, 1, 0xff_ffff], Some(1)));
    let all = talk.read(FromClient, &hex("e0 3fc00000 0001 00 000000 ffffff"));
    assert_eq!(
        json!(all.extra),
        json!({"flags": 224, "arrival_rate": 1.5, "ranges": [[0, 0xff_ffff]]})
    );
    assert_eq!(all.acks.len(), 256);
    let nak = talk.read(FromClient, &hex("a0 0001 01 030000"));
    assert_eq!((&*nak.kind, nak.acks.len(), nak.signals.ack), ("nak", 0, None));
    let error = talk.error(FromClient, &hex("c0 0001 00 020000 010000"));
    assert_eq!(error, "`range` at byte 3: it runs from 2 back to 1");
}

#[test]
fn a_split_message_is_joined_once() {
    let mut talk = Talk::new("raknet", &[]);
    assert_eq!(talk.last(FromClient, &piece(1, "bb"))["is"], "fragment");
    assert_eq!(
        talk.last(FromClient, &piece(0, "86aa")),
        json!({"is": "user", "id": 134, "data": "aabb", "pieces": 2, "reliability": 3,
            "ordering_index": 0, "channel": 2})
    );
    for again in [piece(1, "bb"), piece(0, "86aa")] {
        let again = talk.last(FromClient, &again);
        assert_eq!(json!([again["is"], again["resent"]]), json!(["fragment", true]));
    }
    let error = talk.error(FromClient, &piece(2, "cc"));
    assert_eq!(error, "`index` at byte 20: there is no piece 2 among 2");
}

#[test]
fn a_timestamp_wraps_the_time_to_punch() {
    assert_eq!(
        Talk::new("raknet", &[]).last(FromServer, &connect_at()),
        json!({"is": "nat_connect_at", "id": 0x3b, "timestamp": 9, "attempt": 1, "guid": GUID,
            "address": "127.0.0.1:80", "addresses": ["[::1]:80", "127.0.0.1:80"],
            "requester": true, "reliability": 0, "bits": 512})
    );
}

#[test]
fn a_flood_of_frames_is_refused() {
    let flood = hex(&format!("84 000000 {}", "00000886".repeat(16_000)));
    let error = Talk::new("raknet", &[]).error(FromClient, &flood);
    assert_eq!(error, "`frames` at byte 2052: there are more than 512");
}

#[test]
fn auto_knows_the_sender_and_not_the_magic_alone() {
    assert_eq!(taken_for(&hex(&format!("05 {MAGIC} 06 0000"))), "raknet client");
    assert_eq!(taken_for(&open_reply_2("00")), "raknet server");
    for other in [hex(&format!("7b {MAGIC} 05 0000")), hex("0001"), unreliable("86")] {
        assert_eq!(taken_for(&other), "");
    }
}

#[test]
fn damage_is_survived() {
    let written = [
        format!("06 {MAGIC} {GUID} 01 00000007 aabb 0240"),
        format!("07 {MAGIC} 00000007 00 {IPV6} 0240 {GUID}"),
        format!("0d {GUID} {MAGIC} 01 0001 0050"),
        "c0 0002 00 000000 010000 01 ffffff".into(),
    ];
    let accepted = unreliable(&format!("10 {IPV4} 0001 {IPV4} {TIME} {TIME}"));
    let built = [accepted, connect_at(), piece(0, "00"), piece(1, TIME)];
    survives_damage("raknet", &[written.map(|text| hex(&text)), built].concat());
}
