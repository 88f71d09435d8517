//! `inspect --survey` on every capture, against what is known of their protocols.

use std::process::Command;

use serde_json::Value;

use crate::support::Folder;

const ENET: &str = "own/enet-1.3.18.generated.pcap";

type OffsetAndType = (u64, &'static str);

/// Each capture with its server's port, and its client's sequence number.
const KNOWN: [(&str, u16, Option<OffsetAndType>); 9] = [
    ("own/quake3-game.pcap", 27960, Some((0, "u16le"))),
    (ENET, 17091, Some((6, "u16be"))),
    (ENET, 17092, Some((10, "u16be"))),
    ("own/raknet-natpunch.generated.pcap", 61111, Some((1, "u16le"))),
    ("own/quake3-connectionless.pcap", 27960, None),
    ("own/teeworlds07-game.pcap", 8303, None),
    ("public/a2s-info-requests.pcap", 27015, None),
    ("public/stun-binding.pcap", 3478, None),
    ("public/ue5-epicgames.pcapng", 15011, None),
];

fn inspect(folder: &Folder, capture: &str, port: u16, flags: &[&str]) -> Vec<Value> {
    let output = Command::new(env!("CARGO_BIN_EXE_tollbridge"))
        .current_dir(folder.path())
        .args(["inspect", "--json", &format!("--port={port}")])
        .args(flags)
        .arg(super::folder().join("captures").join(capture))
        .output()
        .unwrap();
    assert!(output.status.success(), "{capture}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect()
}

fn sequence_number(layout: &Value) -> Option<(u64, &str)> {
    let own = layout["fields"].as_array()?.iter().find(|field| field["role"] == "seq");
    let own = own.and_then(|field| field["offset"].as_u64().zip(field["type"].as_str()));
    own.or_else(|| layout["kinds"].as_array()?.iter().find_map(|it| sequence_number(&it["layout"])))
}

#[test]
#[ignore = "needs outside captures: run interop/wire FOLDER"]
fn sequence_numbers_are_found_where_they_are_and_the_schema_reads_every_packet() {
    for (capture, port, known) in KNOWN {
        let folder = Folder::with(&[]);
        let survey = inspect(&folder, capture, port, &["--survey", "--write-schema=game.yaml"]);
        assert_eq!(sequence_number(&survey[0]["client"]["layout"]), known, "{capture}");
        for packet in inspect(&folder, capture, port, &["--decoder=game.yaml"]) {
            assert!(packet["error"].is_null(), "{capture}: {packet}");
        }
    }
}
