//! The vectors of RakNet, ENet, Quake 3, A2S and STUN. Each decoded packet is put into the shape
//! of its vector, and must have every value that the vector has.

use serde_json::{Value, json};
use tollbridge::decode::{built_in, decode};

use super::{Vector, vectors};

type Reshape = fn(&Vector, &Value) -> Value;

pub const PROTOCOLS: [(&str, Reshape); 5] =
    [("raknet", raknet), ("enet", enet), ("quake3", quake3), ("a2s", a2s), ("stun", stun)];

#[test]
#[ignore = "needs outside captures: run interop/wire FOLDER"]
fn every_vector_has_its_expected_values() {
    for (name, reshape) in PROTOCOLS {
        let vectors: Vec<_> = vectors().into_iter().filter(|it| it.protocol == name).collect();
        assert!(!vectors.is_empty(), "{name} has no vectors");
        for vector in &vectors {
            // The checksum may be stated or found; a split's form is always found.
            let stated = vector.params.get("checksum").map(|it| vec![("checksum", it.to_string())]);
            for settings in stated.into_iter().chain([Vec::new()]) {
                let protocol = built_in(name, &mut &settings[..]).unwrap();
                let decoded = decode(&*protocol, &mut *protocol.open(), vector.from, &vector.data);
                assert_eq!(decoded.error, None, "{}", vector.name);
                compare(&vector.name, &reshape(vector, &json!(decoded)), &vector.expected);
            }
        }
    }
}

fn compare(path: &str, found: &Value, expected: &Value) {
    match (found, expected) {
        (_, Value::Object(expected)) => {
            for (key, expected) in expected {
                compare(&format!("{path}.{key}"), &found[key], expected);
            }
        }
        (Value::Array(found), Value::Array(expected)) if found.len() == expected.len() => {
            for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
                compare(&format!("{path}[{index}]"), found, expected);
            }
        }
        // The vectors have flags as 0 and 1, 64-bit ids as text, and 32-bit floats written out.
        (Value::Bool(found), Value::Number(_)) => {
            assert_eq!(&json!(*found as u8), expected, "{path}")
        }
        (Value::Number(found), Value::String(text)) => {
            assert_eq!(&found.to_string(), text, "{path}")
        }
        (Value::Number(found), Value::Number(expected)) if expected.is_f64() => {
            let [found, expected] = [found, expected].map(|it| it.as_f64().unwrap() as f32);
            assert_eq!(found, expected, "{path}");
        }
        _ => assert_eq!(found, expected, "{path}"),
    }
}

/// A copy that also has each of our keys under the vectors' name for it.
fn aliased(fields: &Value, names: &[(&str, &str)]) -> Value {
    let mut copy = fields.clone();
    for &(theirs, ours) in names {
        copy[theirs] = fields[ours].clone();
    }
    copy
}

fn each(list: &Value, reshape: impl Fn(&Value) -> Value) -> Value {
    list.as_array().unwrap().iter().map(reshape).collect()
}

fn raknet(_: &Vector, decoded: &Value) -> Value {
    let message = |message: &Value| {
        let fields = &message["fields"];
        let mut found = aliased(
            fields,
            &[
                ("session", "attempt"),
                ("internal", "addresses"),
                ("is_requester", "requester"),
                ("pong_time", "time"),
                ("inner_id", "id"),
            ],
        );
        found["times"] = json!([fields["ping_time"], fields["time"]]);
        if message["name"] == "unconnected_pong" {
            found["time"] = fields["ping_time"].clone();
        }
        if fields.get("timestamp").is_some() {
            found["id"] = json!(0x1b);
        }
        found
    };
    if decoded["kind"] == "offline" {
        return message(&decoded["messages"][0]);
    }
    let mut found = aliased(decoded, &[("datagram", "seq")]);
    found["frames"] = each(&decoded["messages"], |frame| {
        let names =
            [("ordering_channel", "channel"), ("split_count", "count"), ("split_index", "index")];
        let mut found = aliased(&frame["fields"], &names);
        found["message"] = message(frame);
        found
    });
    found
}

fn enet(_: &Vector, decoded: &Value) -> Value {
    let commands = "- acknowledge connect verify_connect disconnect ping reliable unreliable \
        fragment unsequenced bandwidth_limit throttle unreliable_fragment";
    let names = [
        ("reliable_sequence", "sequence"),
        ("outgoing_peer_id", "peer_id"),
        ("in_bandwidth", "incoming_bandwidth"),
        ("out_bandwidth", "outgoing_bandwidth"),
        ("throttle_interval", "interval"),
        ("throttle_accel", "acceleration"),
        ("throttle_decel", "deceleration"),
        ("accel", "acceleration"),
        ("decel", "deceleration"),
        ("data", "user_data"),
        ("start_sequence", "start"),
        ("fragment_count", "count"),
        ("fragment_number", "index"),
    ];
    let mut found = decoded.clone();
    found["compressed"] = json!(decoded["kind"] == "opaque");
    found["commands"] = each(&decoded["messages"], |message| {
        let mut found = aliased(&message["fields"], &names);
        found["command"] = json!(commands.split(' ').position(|name| message["name"] == name));
        found
    });
    found
}

fn quake3(vector: &Vector, decoded: &Value) -> Value {
    let message = &decoded["messages"][0];
    let (info, pairs) = (&message["fields"]["info"], &vector.expected["pairs"]);
    assert_eq!(info.as_object().unwrap().len(), pairs.as_array().unwrap().len());
    json!({
        "command": message["name"],
        "pairs": each(pairs, |pair| json!([pair[0], info[pair[0].as_str().unwrap()]])),
        "players": each(&message["fields"]["players"], |player| {
            json!(format!("{} {} {}", player["score"], player["ping"], player["name"]))
        }),
    })
}

fn a2s(_: &Vector, decoded: &Value) -> Value {
    let (name, fields) = (&decoded["messages"][0]["name"], &decoded["messages"][0]["fields"]);
    let mut found =
        aliased(fields, &[("total", "count"), ("number", "index"), ("payload_bytes", "length")]);
    match name.as_str().unwrap() {
        "fragment" => found["split"] = json!(true),
        "players" => found["type"] = json!("D"),
        // The decoder gives this name to no other text.
        "info_request" => {
            (found["type"], found["text"]) = (json!("T"), json!("Source Engine Query"))
        }
        "info" => {
            let flags = [
                ("port", 0x80),
                ("spectator_port", 0x40),
                ("keywords", 0x20),
                ("steam_id", 0x10),
                ("game_id", 1),
            ];
            let present = flags.iter().filter(|(key, _)| fields.get(key).is_some());
            found["extra_flags"] = json!(present.map(|(_, flag)| flag).sum::<u8>());
            found["type"] = json!("I");
        }
        _ => {}
    }
    found
}

fn stun(_: &Vector, decoded: &Value) -> Value {
    decoded["messages"][0]["fields"].clone()
}
