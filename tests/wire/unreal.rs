//! Unreal's packets and server queries. Each is put into the file's own terms and compared whole.

use std::collections::HashMap;
use std::process::Command;

use bytes::Bytes;
use data_encoding::HEXLOWER;
use serde_json::{Map, Value, json};
use tollbridge::decode::{Conversation, Selection, automatic, built_in, decode};
use tollbridge::model::Direction;

use super::{Vector, folder, vectors};

fn decoder_of(vector: &Vector) -> Option<&'static str> {
    match &*vector.protocol {
        "ue1" => Some("unreal1"),
        "ue4" => Some("unreal4"),
        "ue5" => Some("unreal5"),
        "gamespy1" => Some("gamespy"),
        "unreal2_query" => Some("unreal2-query"),
        _ => None,
    }
}

fn settings(vector: &Vector) -> Vec<(&str, String)> {
    let mut settings = Vec::new();
    for (key, value) in vector.params.as_object().into_iter().flatten() {
        let (key, value) = match &**key {
            "max_packet_bytes" => ("max_packet", value.clone()),
            "killing_floor_wave_fields" => ("waves", value.clone()),
            "session_and_client_id" => {
                ("handshake_version", json!(if value == true { 4 } else { 0 }))
            }
            "partial_flag_bits" => ("net_version", json!(if value == 3 { 36 } else { 30 })),
            // The decoder's name settles the first, and the packets show the others.
            "control" | "versioned_handshake" | "hello_has_features" => continue,
            same => (same, value.clone()),
        };
        settings.push((key, value.to_string()));
    }
    settings
}

/// Keys that are there under the same name, or under the one after the colon.
fn pick(ours: &Value, keys: &[&str]) -> Value {
    let pair = |key: &&str| {
        let (theirs, key) = key.split_once(':').unwrap_or((key, key));
        Some((theirs.to_owned(), ours.get(key)?.clone()))
    };
    keys.iter().filter_map(pair).collect::<Map<_, _>>().into()
}

fn merged(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().unwrap().iter()
}

fn bunch(ours: &Value) -> Value {
    let keys = ["channel", "sequence", "channel_type:type", "name", "data_bits:bits", "data"];
    let flags = json!({"open": false, "close": false, "reliable": false});
    merged(merged(flags, pick(ours, &["open", "close", "reliable"])), pick(ours, &keys))
}

fn check_classic(vector: &Vector, ours: &Value) {
    let mut theirs = vector.expected.clone();
    let mut commands = Vec::new();
    for item in theirs["items"].as_array_mut().unwrap() {
        let Some(bunch) = item.get_mut("bunch").and_then(Value::as_object_mut) else { continue };
        // Offsets are not given out. That they are right shows in the data that starts there.
        bunch.remove("data_bit_offset").unwrap();
        for line in list(&bunch.remove("text").unwrap()) {
            let mut words = line.as_str().unwrap().split(' ');
            let name = words.next();
            let pairs = words.map(|word| word.split_once('=').unwrap_or(("text", word)));
            commands.push(json!({"name": name, "fields": pairs.collect::<HashMap<_, _>>()}));
        }
    }
    let acks = list(&ours["acks"]).map(|ack| json!({"ack": ack}));
    let bunches = list(&ours["bunches"]).map(|it| json!({"bunch": bunch(it)}));
    let items: Vec<_> = acks.chain(bunches).collect();
    assert_eq!(json!({"packet_id": ours["seq"], "items": items}), theirs, "{}", vector.name);
    assert_eq!(ours["messages"], json!(commands), "{}", vector.name);
}

fn control_message(ours: &Value) -> Value {
    let names = ["Hello", "Welcome", "Upgrade", "Challenge", "Netspeed", "Login"];
    let number = names.iter().position(|name| ours["name"] == *name);
    let mut message = merged(json!({"type": number, "name": ours["name"]}), ours["fields"].clone());
    if let Some(id) = message.as_object_mut().unwrap().remove("player_id") {
        // The flags say how the id is written, and 0 is as text.
        message["unique_id"] = json!({"flags": 0, "type": id["platform"], "id": id["id"]});
    }
    message
}

fn modern(ours: &Value) -> Value {
    let mut packet = pick(ours, &["magic", "session_id", "client_id"]);
    packet["handshake"] = json!(ours["kind"] == "handshake");
    if ours["kind"] == "opaque" {
        return packet;
    }
    if ours["kind"] == "handshake" {
        let steps = ["HandshakeInitial", "HandshakeChallenge", "HandshakeResponse", "HandshakeAck"];
        let mut message = ours["messages"][0].clone();
        packet["type"] = json!(steps.iter().position(|step| message["name"] == *step));
        let features = message["fields"].as_object_mut().unwrap().remove("features");
        packet["runtime_features"] = json!(features);
        return merged(packet, message["fields"].take());
    }
    let bunches = list(&ours["bunches"]).map(|it| {
        let more = json!({
            "paused": it["paused"] == true,
            "exports": it["has_exports"] == true,
            "must_be_mapped": it["must_be_mapped"] == true,
            "partial": it["partial"] == true,
            "messages": list(&ours["messages"]).map(control_message).collect::<Vec<_>>(),
        });
        merged(bunch(it), more)
    });
    packet["bunches"] = bunches.collect();
    packet["has_frame_time"] = json!(ours.get("frame_time").is_some());
    merged(packet, pick(ours, &["seq", "acked_seq:acked", "history", "jitter_ms:jitter_clock"]))
}

fn unreal2_query(ours: &Value) -> Value {
    let (names, message) = (["info_reply", "rules_reply", "players_reply"], &ours["messages"][0]);
    let number = names.iter().position(|name| message["name"] == *name);
    merged(json!({"version": ours["version"], "type": number}), message["fields"].clone())
}

fn check(vector: &Vector, ours: &Value) {
    let mut theirs = vector.expected.clone();
    let mut found = match &*vector.protocol {
        "ue1" => return check_classic(vector, ours),
        "gamespy1" => pick(ours, &["pairs"]),
        "unreal2_query" => unreal2_query(ours),
        _ => modern(ours),
    };
    // Reading a number from JSON may be off in its last bit.
    if let Some(expected) = theirs.get_mut("timestamp").map(Value::take) {
        let error = found["timestamp"].take().as_f64().unwrap() - expected.as_f64().unwrap();
        assert!(error.abs() < 1e-10, "{}", vector.name);
    }
    assert_eq!(found, theirs, "{}", vector.name);
}

#[test]
#[ignore = "needs outside captures: run interop/wire FOLDER"]
fn every_vector_decodes_to_its_values() {
    let mut checked = 0;
    for vector in vectors() {
        let Some(name) = decoder_of(&vector) else { continue };
        let protocol = built_in(name, &mut &settings(&vector)[..]).unwrap();
        let decoded = decode(&*protocol, &mut *protocol.open(), vector.from, &vector.data);
        assert_eq!(decoded.error, None, "{}", vector.name);
        check(&vector, &json!(decoded));
        checked += 1;
    }
    assert!(checked >= 22, "only {checked} vectors");
}

#[test]
#[ignore = "needs outside captures: run interop/wire FOLDER"]
fn auto_knows_openings_and_replies_by_side_and_nothing_of_other_protocols() {
    let ours = |name: &str| name.starts_with("unreal") || name == "gamespy";
    let mid_game = ["ut99-ack-netspeed-login", "ue-2022-login-4", "ue-2022-netspeed-6"];
    for vector in vectors() {
        let mut claims = Vec::new();
        for protocol in automatic().iter().filter(|protocol| ours(&protocol.name())) {
            let sides = Direction::BOTH.into_iter();
            let sure = sides.filter(|&from| protocol.recognises(from, &vector.data));
            claims.extend(sure.map(|from| (protocol.name(), from)));
        }
        let is_marked = !mid_game.contains(&&*vector.name) && vector.name != "epic-frame-44";
        let expected = decoder_of(&vector).filter(|_| is_marked).map(|it| (it.into(), vector.from));
        assert_eq!(claims, Vec::from_iter(expected), "{}", vector.name);
        if !claims.is_empty() {
            let mut conversation = Conversation::new(Selection::new(Vec::new(), true));
            check(&vector, &json!(conversation.decode(vector.from, &vector.data).unwrap().1));
        }
    }
}

#[test]
#[ignore = "needs outside captures: run interop/wire FOLDER"]
fn auto_finds_the_magic_of_the_ue5_capture_and_verifies_each_flow() {
    let output = Command::new("tshark")
        .args("-T fields -e udp.srcport -e udp.dstport -e udp.payload -r".split(' '))
        .arg(folder().join("captures/public/ue5-epicgames.pcapng"))
        .output();
    let (selection, mut flows, mut kinds) =
        (Selection::new(Vec::new(), true), HashMap::new(), vec![]);
    for line in String::from_utf8(output.unwrap().stdout).unwrap().lines() {
        let [source, destination, hex] = line.split('\t').collect::<Vec<_>>()[..] else { panic!() };
        let (from, client) = match source {
            "15011" | "9011" => (Direction::FromServer, destination),
            _ => (Direction::FromClient, source),
        };
        let (conversation, verified) = flows
            .entry(client.to_owned())
            .or_insert_with(|| (Conversation::new(selection.clone()), false));
        let data = Bytes::from(HEXLOWER.decode(hex.as_bytes()).unwrap());
        let (_, decoded) = conversation.decode(from, &data).unwrap();
        assert_eq!((&*decoded.protocol, &decoded.error), ("unreal5", &None), "{line}");
        assert_eq!(decoded.extra.get("magic"), Some(&7_u8.into()), "{line}");
        *verified |= decoded.signals.verified;
        kinds.push(decoded.kind);
    }
    let count = |kind: &str| kinds.iter().filter(|it| *it == kind).count();
    assert_eq!((count("handshake"), count("opaque"), kinds.len()), (32, 49, 81));
    assert_eq!(flows.values().filter(|(_, verified)| *verified).count(), 4);
}
