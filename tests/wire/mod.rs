//! The decoders against packets and captures that are kept outside this repository.
//! `interop/wire FOLDER` runs it.

mod captures;
mod plain;
mod survey;
mod tshark;
mod unreal;

use std::path::PathBuf;

use bytes::Bytes;
use data_encoding::HEXLOWER;
use serde_json::Value;
use tollbridge::model::Direction;

/// One packet of `vectors.json`.
pub struct Vector {
    pub name: String,
    pub protocol: String,
    /// A packet between two peers counts as the client's.
    pub from: Direction,
    pub data: Bytes,
    /// The game's settings and the packet's fields, both under the file's own names.
    pub params: Value,
    pub expected: Value,
}

pub fn folder() -> PathBuf {
    let folder = std::env::var_os("TOLLBRIDGE_WIRE");
    folder.expect("TOLLBRIDGE_WIRE names no folder; run `interop/wire FOLDER`").into()
}

/// All of them, in the file's order.
pub fn vectors() -> Vec<Vector> {
    let path = folder().join("vectors.json");
    let file = std::fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let read = |vector: Value| {
        let text = |key: &str| vector[key].as_str().unwrap().to_owned();
        Vector {
            name: text("name"),
            protocol: text("protocol"),
            from: match &*text("direction") {
                "server_to_client" => Direction::FromServer,
                _ => Direction::FromClient,
            },
            data: HEXLOWER.decode(text("hex").as_bytes()).unwrap().into(),
            params: vector["params"].clone(),
            expected: vector["expected"].clone(),
        }
    };
    serde_json::from_slice::<Vec<Value>>(&file).unwrap().into_iter().map(read).collect()
}

#[test]
#[ignore = "needs outside captures: run interop/wire FOLDER"]
fn no_protocol_of_the_vectors_is_left_without_a_check() {
    let unreal = ["ue1", "ue4", "ue5", "gamespy1", "unreal2_query"];
    let checked = [plain::PROTOCOLS.map(|(name, _)| name), unreal].concat();
    for vector in vectors() {
        assert!(checked.contains(&&*vector.protocol), "nothing checks {}", vector.name);
    }
}
