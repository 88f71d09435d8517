//! What tshark reads in the captures, as a second opinion. It has no ENet or A2S.

use std::process::Command;

use serde_json::{Value, json};

use super::captures::{inspect, messages, path};
use crate::support::{Folder, finish, tollbridge};

/// Picks a field's values out of a line of `inspect`.
type Ours<'a> = &'a dyn Fn(&Value) -> Vec<Value>;

/// Compares each of tshark's fields with ours in the packets that pass `filter`. Some must have it.
fn agree(captures: &[&str], filter: &str, fields: &[(&str, Ours)]) {
    let mut seen = vec![false; fields.len()];
    for capture in captures {
        let output = Command::new("tshark")
            .args(["-n", "-Y", filter, "-T", "fields", "-e", "frame.number"])
            .args(fields.iter().flat_map(|(field, _)| ["-e", field]))
            .arg("-r")
            .arg(path(capture))
            .output()
            .expect("tshark is missing");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let lines = inspect(capture, "auto", &[]);
        for row in String::from_utf8(output.stdout).unwrap().lines() {
            let mut cells = row.split('\t');
            let frame: u64 = cells.next().unwrap().parse().unwrap();
            let line = lines.iter().find(|line| line["index"] == frame).unwrap();
            for (((field, ours), cell), seen) in fields.iter().zip(cells).zip(&mut seen) {
                let theirs: Vec<_> = cell.split_terminator(',').map(decimal).collect();
                let ours = ours(line).into_iter().filter(|value| !value.is_null());
                let ours = ours.map(|it| it.as_str().map_or_else(|| it.to_string(), String::from));
                assert_eq!(ours.collect::<Vec<_>>(), theirs, "{capture}, frame {frame}: {field}");
                *seen |= !theirs.is_empty();
            }
        }
    }
    for ((field, _), seen) in fields.iter().zip(seen) {
        assert!(seen, "no packet has {field}");
    }
}

fn decimal(cell: &str) -> String {
    match cell {
        "True" | "False" => u8::from(cell == "True").to_string(),
        _ => (cell.strip_prefix("0x"))
            .map_or(cell.into(), |hex| u64::from_str_radix(hex, 16).unwrap().to_string()),
    }
}

fn key(key: &str) -> impl Fn(&Value) -> Vec<Value> {
    move |line| vec![line["decoded"][key].clone()]
}

/// Of each message that is in the packet itself, and not joined from several.
fn field(key: &str) -> impl Fn(&Value) -> Vec<Value> {
    move |line| {
        let fields = messages(line).iter().map(|message| &message["fields"]);
        fields.filter(|it| it["pieces"].is_null()).map(|it| it[key].clone()).collect()
    }
}

/// The address (0) or the port (1) in those fields.
fn part(keys: &[&str], index: usize) -> impl Fn(&Value) -> Vec<Value> {
    move |line| {
        let values = keys.iter().flat_map(|key| field(key)(line));
        let addresses = values.filter_map(|it| it.as_str()?.parse::<std::net::SocketAddr>().ok());
        addresses.map(|it| json!([it.ip(), it.port()])[index].clone()).collect()
    }
}

#[test]
#[ignore = "needs outside captures: run interop/wire FOLDER"]
fn raknet_agrees() {
    let captures = ["public/raknet-connect.pcap", "own/raknet-natpunch.generated.pcap"];
    agree(
        &captures,
        "raknet.packet_number",
        &[
            ("raknet.packet_number", &key("seq")),
            ("raknet.message.reliability", &field("reliability")),
            ("raknet.payload.length", &field("bits")),
            ("raknet.reliable.number", &field("reliable_number")),
            ("raknet.sequencing.index", &field("sequencing_index")),
            ("raknet.ordering.index", &field("ordering_index")),
            ("raknet.ordering.channel", &field("channel")),
            ("raknet.split.id", &field("split_id")),
            ("raknet.split.index", &field("index")),
        ],
    );
    agree(&captures, "raknet.split.count", &[("raknet.split.count", &field("count"))]);
    agree(&captures, "raknet.system.message.id", &[("raknet.system.message.id", &field("id"))]);
    agree(&captures, "raknet.offline.message.id", &[("raknet.offline.message.id", &field("id"))]);
    agree(
        &captures,
        "raknet.offline.message.id >= 6 && raknet.offline.message.id <= 8",
        &[
            ("raknet.MTU", &field("mtu")),
            ("raknet.ip.v4_address", &part(&["address"], 0)),
            ("raknet.port", &part(&["address"], 1)),
        ],
    );
    agree(
        &captures,
        "raknet.client.guid && !(raknet.offline.message.id == 13)",
        &[("raknet.client.guid", &field("guid"))],
    );
    let bound = |index: usize| {
        move |line: &Value| {
            let ranges = line["decoded"]["ranges"].as_array().unwrap();
            ranges.iter().map(|range| range[index].clone()).collect()
        }
    };
    agree(
        &captures,
        "raknet.range.max_equals_to_min == 1",
        &[("raknet.range.packet_number.min", &bound(1))],
    );
    agree(
        &captures,
        "raknet.range.packet_number.max",
        &[
            ("raknet.range.packet_number.min", &bound(0)),
            ("raknet.range.packet_number.max", &bound(1)),
        ],
    );
}

#[test]
#[ignore = "needs outside captures: run interop/wire FOLDER"]
fn quake3_agrees() {
    let is_fragment =
        |line: &Value| vec![json!(u8::from(line["decoded"]["fragment_offset"].is_number()))];
    agree(
        &["own/quake3-game.pcap"],
        "quake3.game.seq1",
        // tshark reads the sequence as two halves, so the fragment bit is the second's top one.
        &[
            ("quake3.game.seq1", &key("seq")),
            ("quake3.game.rel2", &is_fragment),
            ("quake3.game.qport", &key("qport")),
        ],
    );
}

#[test]
#[ignore = "needs outside captures: run interop/wire FOLDER"]
fn stun_agrees() {
    let addresses = ["mapped_address", "xor_mapped_address"];
    let types = |line: &Value| field("attributes")(line)[0].as_array().unwrap().clone();
    for (capture, name) in [("binding", "stun"), ("classic", "classicstun")] {
        let capture = format!("public/stun-{capture}.pcap");
        let [kind, length, id, attribute, port, ipv4] =
            ["type", "length", "id", "att.type", "att.port", "att.ipv4"]
                .map(|it| format!("{name}.{it}"));
        agree(
            &[&capture],
            name,
            &[
                (&kind, &field("type")),
                (&length, &field("length")),
                (&id, &field("transaction_id")),
                (&attribute, &types),
                (&port, &part(&addresses, 1)),
            ],
        );
        agree(&[&capture], &ipv4, &[(&ipv4, &part(&addresses, 0))]);
    }
    agree(
        &["public/stun-binding.pcap"],
        "stun.att.ipv6",
        &[("stun.att.ipv6", &part(&addresses, 0))],
    );
}

#[test]
#[ignore = "needs outside captures: run interop/wire FOLDER"]
fn the_plugin_selects_the_login_of_unreal_tournament() {
    let home = Folder::with(&[]);
    let succeed = |command: &mut Command| {
        command.current_dir(home.path()).env("HOME", home.path()).env_remove("XDG_CONFIG_HOME");
        let exit = finish(command.env_remove("WIRESHARK_CONFIG_DIR"));
        assert_eq!(exit.code, 0, "{}", exit.stderr);
        exit.stdout
    };
    succeed(&mut tollbridge(&home, &["wireshark", "install"]));
    let capture = path("public/ut99-hello.rewrapped.pcap");
    succeed(tollbridge(&home, &["inspect", "--write", "decoded.pcapng"]).arg(capture));
    let mut tshark = Command::new("tshark");
    tshark.args(["-r", "decoded.pcapng", "-Y", r#"tollbridge.message == "LOGIN""#, "-T", "fields"]);
    tshark.args(["-e", "frame.number", "-e", "tollbridge.protocol", "-e", "tollbridge.name"]);
    assert_eq!(succeed(&mut tshark), "2\tunreal1\tAnon\n");
}
