//! Decoders that are written in Lua.

use serde_json::json;

use super::*;
use crate::decode::{self, Protocol};
use crate::model::{DecodeError, Decoded, Sequence, Signals};

fn protocol(source: &str, metrics: &Metrics) -> Result<LuaProtocol, String> {
    let file = script("games/chess.lua", source.as_bytes());
    LuaProtocol::load(&file, &metrics.route("game")).map_err(|error| error.to_string())
}

/// `body` is on line 2.
fn decode_with(body: &str, metrics: &Metrics) -> Decoded {
    let source = format!("function decode(data, from, state)\n{body}\nend");
    let protocol = protocol(&source, metrics).unwrap();
    *decode::decode(&protocol, &mut *protocol.open(), Direction::FromServer, &"\u{1}hi".into())
}

#[test]
fn the_table_becomes_the_outline_and_the_signals() {
    let decoded = decode_with(
        "return { kind = from, seq = bits.read(data, 0, 8), acks = { 4, 5 }, own = { -1, 0.5, '\\255' },
          messages = { { name = 'Say', fields = { text = data:sub(2) } }, { name = 'End' } },
          signals = { modulus = 256, ping = 6, pong = 7, verified = true, disconnect = true, player = 'Ada' } }",
        &Metrics::default(),
    );
    let expected = json!({
        "protocol": "chess", "kind": "server", "seq": 1, "acks": [4, 5], "own": [-1, 0.5, "ff"],
        "messages": [{"name": "Say", "fields": {"text": "hi"}}, {"name": "End", "fields": {}}],
    });
    assert_eq!(json!(decoded), expected);
    assert!(!decoded.messages[0].known);
    let signals = Signals {
        channel: 0,
        unread_fields: None,
        sequence: Some(Sequence { number: 1, modulus: 256 }),
        ack: Some(5),
        ping: Some(6),
        pong: Some(7),
        verified: true,
        resumed: false,
        disconnect: true,
        player: Some("Ada".into()),
        unchecked: None,
    };
    assert_eq!(decoded.signals, signals);
}

#[test]
fn each_conversation_has_its_own_state() {
    let source = "protocol, handshake = 'counting', true
        function decode(_, _, state) state.n = (state.n or 0) + 1 return { seq = state.n } end";
    let protocol = protocol(source, &Metrics::default()).unwrap();
    assert!(protocol.name() == "counting" && protocol.knows_handshake() && protocol.is_strict());
    let mut open = [protocol.open(), protocol.open()];
    let next = |it: usize| {
        decode::decode(&protocol, &mut *open[it], Direction::FromClient, &Bytes::new()).seq.unwrap()
    };
    assert_eq!([0, 0, 1, 0].map(next), [1, 2, 1, 3]);
}

#[test]
fn a_refusal_is_the_packets_fault() {
    let metrics = Metrics::default();
    let error = |body| decode_with(body, &metrics).error.unwrap();
    assert_eq!(error("return nil, 'short', 'seq', 2"), DecodeError::new("seq", 2, "short"));
    assert_eq!(error("return nil, 'a\\nb'"), DecodeError::new("packet", 0, "a\\nb"));
    assert!(metrics.render().contains(r#"errors_total{route="game",script="games/chess.lua"} 0"#));
}

#[test]
fn a_failure_is_the_decoders_fault() {
    for (body, expected) in [
        ("error('no')", "2: no"),
        ("while true do end", "2: over the budget of 250000 steps"),
        ("require 'late'", "2: require can only be called as the script loads"),
        ("", "1: what `decode` returns must be a table, or nil and a problem, not nil"),
        ("return { seq = 'x' }", "1: `seq` must be a whole number, not string"),
        ("return { messages = { 'x' } }", "1: a message must be a table"),
        ("return { signals = { pnig = 1 } }", "1: a `signals` table has no `pnig`"),
        ("return { seq = 4, signals = { modulus = 4 } }", "1: `seq` must be below 4, not 4"),
        ("local t = {} t.t = t return t", "1: tables are nested over 16 deep"),
        (
            "local t = {} for _ = 1, 15 do t = { t, t } end return { t = t }",
            "1: a table must be at most 16384 values",
        ),
        (
            "local s = ('x'):rep(600000) return { a = s, b = s }",
            "1: a table's strings must be at most 1 MiB",
        ),
    ] {
        let (log, metrics) = (log::Log::default(), Metrics::default());
        let _logging = log.collect();
        let error = decode_with(body, &metrics).error;
        assert_eq!(error, Some(DecodeError::new("packet", 0, "the decoder failed")), "{body}");
        assert!(log.text().contains(&format!("games/chess.lua:{expected}")), "{}", log.text());
        assert!(
            metrics.render().contains(r#"errors_total{route="game",script="games/chess.lua"} 1"#)
        );
    }
}

#[test]
fn a_wrong_file_does_not_load() {
    for (source, expected) in [
        ("local function decode() end", "1: define `decode(data, from, state)`"),
        ("decode, protocol = print, 1", "1: `protocol` must be a string"),
        ("\nerror('no')", "2: no"),
        ("\n\nend", "3: "),
    ] {
        let error = protocol(source, &Metrics::default()).err().unwrap();
        assert!(error.starts_with(&format!("games/chess.lua:{expected}")), "{error}");
    }
}
