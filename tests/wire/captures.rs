//! Every capture, through `tollbridge inspect`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;

use data_encoding::HEXLOWER;
use serde_json::{Value, json};

const ENET: &str = "own/enet-1.3.18.generated.pcap";
const NAT_PUNCH: &str = "own/raknet-natpunch.generated.pcap";
const REPLIES: &str = "public/server-query-replies.rewrapped.pcap";

/// Each capture with its decoder, its server ports, its number of packets and its messages.
#[rustfmt::skip]
const KNOWN: [(&str, &str, &[u16], usize, &str); 15] = [
    ("public/ue5-epicgames.pcapng", "{name: unreal5, magic_bits: 4}", &[15011, 9011], 81,
        "HandshakeInitial HandshakeChallenge HandshakeResponse HandshakeAck"),
    ("public/ut99-hello.rewrapped.pcap", "unreal1", &[7777], 2, "HELLO NETSPEED LOGIN"),
    ("public/raknet-connect.pcap", "raknet", &[60030, 60028, 60021], 45,
        "open_request_1 open_reply_1 open_request_2 open_reply_2 connection_request \
         connection_accepted new_connection ping pong"),
    (NAT_PUNCH, "raknet", &[61111], 65,
        "unconnected_ping unconnected_pong open_request_1 open_reply_1 open_request_2 open_reply_2 \
         connection_request connection_accepted new_connection ping pong nat_addresses_request \
         nat_addresses nat_request nat_recent_port nat_connect_at nat_ready \
         nat_target_not_connected user fragment disconnect"),
    (ENET, "enet", &[17091, 17092], 42,
        "connect verify_connect acknowledge ping reliable unreliable unsequenced fragment \
         unreliable_fragment throttle disconnect"),
    (ENET, "enet", &[17093], 17, "acknowledge ping reliable disconnect"),
    ("own/quake3-connectionless.pcap", "quake3", &[27960], 14,
        "getinfo infoResponse getstatus statusResponse getchallenge challengeResponse"),
    ("own/quake3-game.pcap", "quake3", &[27960], 258,
        "getinfo infoResponse getstatus statusResponse getchallenge challengeResponse connect \
         connectResponse"),
    ("public/a2s-info-requests.pcap", "a2s", &[27015], 8, "info_request"),
    ("public/stun-binding.pcap", "stun", &[3478], 4, "binding_request binding_success"),
    ("public/stun-classic.pcap", "stun", &[13958], 2, "binding_request binding_success"),
    (REPLIES, "a2s", &[27015], 7, "info players fragment rules"),
    (REPLIES, "quake3", &[27960], 2, "statusResponse"),
    (REPLIES, "unreal2-query", &[7708], 3, "info_reply rules_reply players_reply"),
    (REPLIES, "[gamespy, unreal2-query]", &[7778], 7, "reply info_reply rules_reply players_reply"),
];

/// Each with the decoder that it could be mistaken by.
const STRANGERS: [(&str, &str); 3] = [
    ("public/raknet-roblox-variant.pcapng", "raknet"),
    ("public/photon-not-enet.pcap", "enet"),
    ("own/teeworlds07-game.pcap", "a2s"),
];

pub fn path(capture: &str) -> PathBuf {
    super::folder().join("captures").join(capture)
}

pub fn inspect(capture: &str, decoder: &str, ports: &[u16]) -> Vec<Value> {
    inspect_with(capture, decoder, ports, &[])
}

fn inspect_with(capture: &str, decoder: &str, ports: &[u16], flags: &[&str]) -> Vec<Value> {
    let output = Command::new(env!("CARGO_BIN_EXE_tollbridge"))
        .args(["inspect", "--json", "--decoder", decoder])
        .args(ports.iter().map(|port| format!("--port={port}")))
        .args(flags)
        .arg(path(capture))
        .output()
        .unwrap();
    assert!(output.status.success(), "{capture}: {}", String::from_utf8_lossy(&output.stderr));
    let lines = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    let lines: Vec<_> = lines.map(Result::unwrap).collect();
    assert!(!lines.is_empty(), "{capture} has no packets on {ports:?}");
    lines
}

pub fn messages(line: &Value) -> &[Value] {
    line["decoded"]["messages"].as_array().unwrap()
}

fn names(lines: &[Value]) -> BTreeSet<&str> {
    lines.iter().flat_map(messages).map(|message| message["name"].as_str().unwrap()).collect()
}

#[test]
#[ignore = "needs outside captures: run interop/wire FOLDER"]
fn no_capture_is_left_without_a_check() {
    let checked = KNOWN.iter().map(|it| it.0).chain(STRANGERS.map(|it| it.0));
    let files = ["own", "public"].into_iter().flat_map(|folder| path(folder).read_dir().unwrap());
    assert_eq!(
        files.map(|file| file.unwrap().path()).collect::<BTreeSet<_>>(),
        checked.map(path).collect()
    );
}

#[test]
#[ignore = "needs outside captures: run interop/wire FOLDER"]
fn the_named_decoder_reads_every_packet() {
    for (capture, decoder, ports, packets, expected) in KNOWN {
        let lines = inspect(capture, decoder, ports);
        assert_eq!(lines.len(), packets, "{capture}");
        for line in &lines {
            assert!(line["error"].is_null() && line["decoded"].is_object(), "{capture}: {line}");
        }
        assert_eq!(names(&lines), expected.split(' ').collect(), "{capture}");
    }
}

#[test]
#[ignore = "needs outside captures: run interop/wire FOLDER"]
fn a_message_filter_loses_no_packet() {
    let folder = tempfile::tempdir().unwrap();
    let script = folder.path().join("filter.lua");
    std::fs::write(&script, "function on_message() end").unwrap();
    for (capture, decoder, ports, ..) in KNOWN {
        for line in inspect_with(capture, decoder, ports, &["--script", script.to_str().unwrap()]) {
            assert_eq!(line["verdict"], "pass", "{capture}: {line}");
        }
    }
}

#[test]
#[ignore = "needs outside captures: run interop/wire FOLDER"]
fn auto_reads_the_same_without_being_told_the_decoder_or_the_server() {
    for (capture, decoder, ports, ..) in KNOWN {
        let automatic = inspect(capture, "auto", &[]);
        for mut named in inspect(capture, decoder, ports) {
            let found = automatic.iter().find(|line| line["index"] == named["index"]);
            // The flows that `--port` leaves out take no number.
            found.inspect(|found| named["session"] = found["session"].clone());
            assert_eq!(found, Some(&named), "{capture}");
        }
    }
}

#[test]
#[ignore = "needs outside captures: run interop/wire FOLDER"]
fn other_protocols_stay_unknown() {
    for (capture, decoder) in STRANGERS {
        for line in inspect(capture, "auto", &[]) {
            assert!(line["decoded"].is_null() && line["error"].is_null(), "{capture}: {line}");
        }
        for line in inspect(capture, decoder, &[]) {
            assert!(line["error"].is_object(), "{capture}: {line}");
        }
    }
}

#[test]
#[ignore = "needs outside captures: run interop/wire FOLDER"]
fn unreal_5_has_a_readable_handshake_and_opaque_data() {
    let lines = inspect("public/ue5-epicgames.pcapng", "auto", &[]);
    let count = |kind: &str| lines.iter().filter(|line| line["decoded"]["kind"] == kind).count();
    assert_eq!((count("handshake"), count("opaque")), (32, 49));
}

#[test]
#[ignore = "needs outside captures: run interop/wire FOLDER"]
fn peers_punch_through_to_each_other() {
    let mut lines = inspect(NAT_PUNCH, "auto", &[]);
    let is_facilitator = |end: &Value| end.as_str().unwrap().ends_with(":61111");
    lines.retain(|line| !is_facilitator(&line["src"]) && !is_facilitator(&line["dst"]));
    assert_eq!(lines.len(), 7);
    assert!(lines.iter().all(|line| line["error"].is_null()));
    assert_eq!(names(&lines), ["advertise_system", "nat_probe", "nat_probe_reply"].into());
}

fn joined(capture: &str, port: u16) -> Vec<Vec<u8>> {
    let lines = inspect(capture, "auto", &[port]);
    let fields = lines.iter().flat_map(messages).map(|message| &message["fields"]);
    let data = fields.filter(|it| it["pieces"].is_number()).map(|it| it["data"].as_str().unwrap());
    data.map(|hex| HEXLOWER.decode(hex.as_bytes()).unwrap()).collect()
}

#[test]
#[ignore = "needs outside captures: run interop/wire FOLDER"]
fn split_messages_are_joined() {
    let pattern = |length: usize| (0..length).map(|at| (at % 251) as u8).collect::<Vec<_>>();
    for port in [17091, 17092] {
        assert_eq!(joined(ENET, port), [pattern(3_000), pattern(2_000)]);
    }
    assert_eq!(joined(NAT_PUNCH, 61111), [&pattern(4_000)[1..]]);

    let lines = inspect(REPLIES, "auto", &[27015]);
    let rules = lines.iter().flat_map(messages).filter(|message| message["name"] == "rules");
    let counts = rules.map(|it| {
        [it["fields"]["count"].clone(), json!(it["fields"]["rules"].as_object().unwrap().len())]
    });
    assert_eq!(json!(counts.collect::<Vec<_>>()), json!([[101, 101], [98, 98]]));
}
