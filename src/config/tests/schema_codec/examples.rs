//! The schemas in `config/schemas`.

use super::*;
use crate::demo::protocol::{Input, Item, Message as Game, Point, Round, Ship, Snapshot};
use crate::model::Sequence;

fn example(name: &str) -> Arc<Schema> {
    let path = format!("{}/config/schemas/{name}.yaml", env!("CARGO_MANIFEST_DIR"));
    schema(&std::fs::read_to_string(path).unwrap())
}

#[test]
fn arena_reads_all_that_the_demo_sends() {
    let (arena, at, name) = (example("arena"), Point { x: 300.0, y: 2.0 }, || "Zoë".to_owned());
    let input = Input { speed: 9, heading: 64, aim: 200, thrust: false, fire: true };
    let ships = vec![Ship { id: 1, at, aim: 2, speed: 3, health: 4, score: 5, name: name() }];
    let snapshot =
        Snapshot { you: 1, ships, shots: vec![], gems: vec![Item { id: 513, owner: 255, at }] };
    let at = json!({"x": 300, "y": 2});
    let ship =
        json!({"id": 1, "at": at, "aim": 2, "speed": 3, "health": 4, "score": 5, "name": "Zoë"});
    let gem = json!({"id": 513, "owner": 255, "at": at});
    for (from, message, expected) in [
        (FromClient, Game::Join { name: name() }, json!({"Join": {"name": "Zoë"}})),
        (
            FromClient,
            Game::Input(input),
            json!({"Input": {"speed": 9, "heading": 64, "aim": 200, "thrust": false, "fire": true}}),
        ),
        (FromClient, Game::Say { text: "hi".into() }, json!({"Say": {"text": "hi"}})),
        (FromClient, Game::Ping { token: 70_000 }, json!({"Ping": {"stamp": 70_000}})),
        (
            FromServer,
            Game::Snapshot(snapshot),
            json!({"Snapshot": {"you": 1, "ships": [ship], "shots": [], "gems": [gem]}}),
        ),
        (
            FromServer,
            Game::Chat { author: 1, name: name(), text: "hi".into() },
            json!({"Chat": {"author": 1, "name": "Zoë", "text": "hi"}}),
        ),
        (FromServer, Game::Pong { token: 70_000 }, json!({"Pong": {"stamp": 70_000}})),
        (
            FromClient,
            Game::Hello { key: 70_000, name: name() },
            json!({"Hello": {"key": 70_000, "name": "Zoë"}}),
        ),
        (FromClient, Game::Leave, json!({"Leave": {}})),
        (FromServer, Game::Full, json!({"Full": {}})),
        (
            FromServer,
            Game::Round(Round { goal: 30, countdown: 2, winner: 1 }),
            json!({"Round": {"goal": 30, "countdown": 2, "winner": 1}}),
        ),
        (
            FromServer,
            Game::Notice { rule: "speed".into(), text: "hi".into() },
            json!({"Notice": {"rule": "speed", "text": "hi"}}),
        ),
    ] {
        let bytes = message.encode(258);
        assert_eq!(messages(&arena, from, &bytes), json!([expected]));
        let signals = decode(&arena, from, &bytes).signals;
        assert_eq!(signals.sequence, Some(Sequence { number: 258, modulus: 65_536 }));
        assert_eq!(signals.ping, matches!(message, Game::Ping { .. }).then_some(70_000));
        assert_eq!(signals.pong, matches!(message, Game::Pong { .. }).then_some(70_000));
        assert!(decode(&arena, from.reverse(), &bytes).error.unwrap().wrong_direction);
    }
}

#[test]
fn rpc_has_calls_ownership_and_movement() {
    let rpc = example("rpc");
    let call = json!({"entity": 7, "method": 2, "arguments": "ab"});
    let up = hex(
        "0500 0300  01 0700 07000000 0200 ab  63 0100 ff  06 1400 07000000 e8030000 0000803f 00000040 000040c0",
    );
    let moved = json!({"entity": 7, "time": 1000, "position": {"x": 1.0, "y": 2.0, "z": -3.0}});
    assert_eq!(
        messages(&rpc, FromClient, &up),
        json!([{"RunOnServer": call}, {"unknown": {"id": 99, "body": "ff"}}, {"Move": moved}])
    );
    let decoded = decode(&rpc, FromClient, &up);
    assert_eq!((decoded.seq, decoded.acks, decoded.signals.ack), (Some(5), vec![3], Some(3)));

    let down = hex(
        "0000 0000  04 0400 07000000  02 0700 07000000 0200 ab  03 0700 07000000 0200 ab  05 0400 07000000",
    );
    assert_eq!(
        messages(&rpc, FromServer, &down),
        json!([{"Grant": {"entity": 7}}, {"RunOnClient": call}, {"Multicast": call}, {"Revoke": {"entity": 7}}])
    );
    assert_eq!(error(&rpc, FromClient, &down), "`Grant` at byte 4: only the server may send it");
    let nan = hex("0000 0000  06 1400 07000000 00000000 00000000 0000c07f 00000000");
    assert_eq!(error(&rpc, FromClient, &nan), "`Move.position.y` at byte 19: NaN is out of range");
}

#[test]
fn esenthel_has_five_commands() {
    let esenthel = example("esenthel");
    let (ping, reply) = ("00 0000c03f 0200000000000000", "01 0000c03f 0300000000000000");
    for (from, bytes, expected) in [
        (FromClient, ping, json!({"Ping": {"time": 1.5, "received": 2}})),
        (FromServer, reply, json!({"PingReply": {"time": 1.5, "received": 3}})),
        (FromClient, "02 0200 6869", json!({"Unreliable": {"payload": "6869"}})),
        (
            FromServer,
            "03 0100000000000000 0100 21",
            json!({"Reliable": {"number": 1, "payload": "21"}}),
        ),
        (FromClient, "04 0100000000000000", json!({"ConfirmReliable": {"number": 1}})),
    ] {
        assert_eq!(messages(&esenthel, from, &hex(bytes)), json!([expected]));
    }
    let sent = decode(&esenthel, FromClient, &hex(ping)).signals.ping.unwrap();
    assert_eq!(decode(&esenthel, FromServer, &hex(reply)).signals.pong, Some(sent));
    assert_eq!(
        error(&esenthel, FromClient, &[5]),
        "`message.id` at byte 0: no message has the id 5"
    );
}

/// The packets passed between a Teeworlds 0.7.5 client and server.
#[test]
fn teeworlds_reads_a_real_session() {
    let teeworlds = example("teeworlds");
    let token = json!({"Token": {"response_token": 0x0b34_1cd3, "filler": ""}});
    for (from, bytes, expected) in [
        (FromServer, "040000280473fa050b341cd3", token),
        (FromServer, "040000280473fa02", json!({"Accept": {}})),
        (FromClient, "040a000b341cd304", json!({"Close": {"reason": ""}})),
    ] {
        assert_eq!(messages(&teeworlds, from, &hex(bytes)), json!([expected]));
    }
    assert_eq!(
        json!(decode(&teeworlds, FromClient, &hex("100a010b341cd34de9d0127e14d6f8ef4e7103"))),
        json!({
            "protocol": "teeworlds", "kind": "opaque", "seq": null, "acks": [], "messages": [],
            "connless": false, "compressed": true, "resend": false, "control": false,
            "ack": 10, "chunks": 1, "token": 0x0b34_1cd3, "body": "4de9d0127e14d6f8ef4e7103",
        })
    );
}
