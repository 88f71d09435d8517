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
        let error = talk.error(FromClient, &hex(&format!("0000 {HELLO}")));
        assert_eq!(error, "`command` at byte 6: 0 is no ENet command");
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
        let error = talk.error(FromClient, &fragment(command, 5, 2));
        assert_eq!(error, "`fragment` at byte 2: there is no piece 2 among 2");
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
    assert!(talk.error(FromClient, &hex("ffff 0001 00000004")).contains("no peer"));
    let flood = hex(&format!("0000 {}", "05ff0001".repeat(16_000)));
    assert_eq!(talk.error(FromClient, &flood), "`commands` at byte 2050: there are more than 512");
}

#[test]
fn auto_knows_the_sender() {
    for checksum in ["", "01020304"] {
        let request = connect(&format!("8fff 0001 {checksum}"), "82", "00000000");
        assert_eq!(taken_for(&request), "enet client");
        assert_eq!(taken_for(&connect(&format!("8000 0001 {checksum}"), "83", "")), "enet server");
    }
    assert_eq!(taken_for(&hex(&format!("8000 0001 {HELLO}"))), "");
}

#[test]
fn damage_is_survived() {
    let (both, request) =
        (format!("8000 0001 {ACK} {HELLO}"), connect("8fff 0001", "82", "00000000"));
    survives_damage("enet", &[hex(&both), fragment("0c", 1, 0), fragment("88", 1, 1), request]);
}
