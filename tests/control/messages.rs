//! Scripts and decoders together, on live sessions and under `tollbridge test`.

use crate::support::Transport::Udp;
use crate::support::*;

const ARENA: &str = "
protocol: arena
endian: little
bit_order: lsb
header:
  - seq: {type: u16, role: seq}
types: {vec2: [{x: f32}, {y: f32}]}
message: {id: u8, repeat: true}
messages:
  Move:
    id: 1
    from: client
    fields:
      - aiming: bool
      - speed: {type: u7, max: 127}
      - aim: {type: vec2, if: aiming}
  Chat: {id: 2, from: client, fields: [{text: {type: string, length: varint, max: 200}}]}
  Possess: {id: 3, from: server, fields: [{ids: {type: u8, count: u8}}]}
  Spawn: {id: 4, fields: [{guid: u64}, {key: {type: bytes, length: u8}}]}
";

const RULES: &str = r#"function on_message(message)
  local fields = message.fields
  if message.name == "Chat" and fields.text == "spam" then return message:drop("spam") end
  if message.name == "Move" and fields.speed > 100 then message:set("speed", 100) end
  if message.name == "Move" and fields.aiming then message:set("aim.x", 0) end
  if message.name == "Possess" and #fields.ids > 1 then message:set("ids.2", 9) end
  if message.name == "Spawn" then message:set("guid", fields.guid - 1) end
end"#;

/// A packet is a number, and from the server also the echo of that number.
const ECHO: &str = r#"function decode(data, from)
  if data == "boom" then error("no") end
  local n = tonumber(data)
  if not n then return nil, "no number" end
  return { seq = n, signals = { modulus = 256, [from == "client" and "ping" or "pong"] = n } }
end"#;

#[track_caller]
fn assert_passes(test: &str, files: &[(&str, &str)]) {
    let folder = Folder::with(files);
    folder.write("a_test.lua", &format!("test('it', function(t)\n{test}\nend)"));
    let exit = finish(&mut tollbridge(&folder, &["test", "."]));
    assert_eq!(exit.code, 0, "{}{}", exit.stdout, exit.stderr);
}

#[test]
fn the_server_gets_the_messages_as_scripts_left_them() {
    let server = Server::manual(Udp);
    let config = Proxy::config("udp://:0", &server.url, "decoder: arena.yaml\nscripts: rules.lua");
    let proxy = Proxy::run(&config, &[("arena.yaml", ARENA), ("rules.lua", RULES)]);
    let mut client = proxy.client();
    client.send(b"\x01\x00\x02\x04spam");
    client.send(b"\x02\x00\x02\x04spam\x01\xfe\x02\x02hi");
    server.accept().expect(b"\x02\x00\x01\xc8\x02\x02hi");
    proxy.await_metric("dropped_messages_total from=client reason=spam", 2);
    proxy.await_metric("dropped_packets_total reason=spam", 1);
}

#[test]
fn a_test_writes_packets_as_messages() {
    let test = r#"
        local bob = t:route { decoder = "arena.yaml", scripts = { "rules.lua" } }:connect()
        local out = bob:send("\255")
        t:equal({ out.verdict, out.error.field, out.error.offset }, { "drop", "seq", 0 })
        out = bob:send { { name = "Chat", fields = { text = "hi" } }, { name = "Move", fields = { speed = 127 } } }
        t:equal(out.decoded.messages[2].fields.speed, 100)
        out = bob:send { { name = "Move", fields = { speed = 1, aiming = true, aim = { x = 2, y = 0.5 } } } }
        t:equal(out.decoded.messages[1].fields.aim, { x = 0, y = 0.5 })
        t:equal(bob:receive { seq = 5, { name = "Possess", fields = { ids = { 1, 2 } } } }.data, "\5\0\3\2\1\9")
        t:equal(bob:receive { seq = 6, { name = "Possess", fields = { ids = {} } } }.data, "\6\0\3\0")
        out = bob:send(string.pack("<I2 B i8 s1", 7, 4, -1, "abc"))
        t:equal(out.decoded.messages[1].fields, { guid = -2, key = "abc" })
        t:equal(bob:send { { name = "Possess", fields = { ids = { 1 } } } }.reason, "wrong_direction")
        t:fails(function() bob:send { { name = "Jump" } } end, "Jump")
        t:fails(function() bob:send { { name = "Move", fields = { speed = 128 } } } end, "speed")
        t:fails(function() t:route {}:connect():send {} end, "is a schema")"#;
    assert_passes(test, &[("arena.yaml", ARENA), ("rules.lua", RULES)]);
}

#[test]
fn link_figures_follow_a_tests_clock() {
    let script = "function on_packet(packet, session)
        session:tag('order', packet.duplicate and 'again' or packet.late and 'late' or 'next')
        for name, value in pairs(session.link.client) do session:tag(name, value) end
        session:tag('rtt', session.link.server.rtt or 'none')
    end";
    let test = r#"
        local bob = t:route { decoder = "echo.lua", scripts = "link.lua" }:connect()
        bob:send("1") t:advance("40ms") bob:receive("1") bob:send("4") bob:send("2")
        t:equal(bob.tags.order, "late")
        bob:send("2")
        t:equal(bob.tags, {
          order = "again", rtt = "0.04", longest_gap = "0.04", loss = "0.25", reordered = "1", duplicates = "1",
          silence = "0",
        })"#;
    assert_passes(test, &[("echo.lua", ECHO), ("link.lua", script)]);
}

#[test]
fn a_lua_decoders_failure_costs_one_packet() {
    let server = Server::echo(Udp);
    let config = Proxy::config("udp://:0", &server.url, "decoder: echo.lua");
    let proxy = Proxy::run(&config, &[("echo.lua", ECHO)]);
    let mut client = proxy.client();
    ["boom", "word"].into_iter().for_each(|packet| client.send(packet));
    client.echo("1");
    proxy.await_log("echo.lua:2: no");
    proxy.await_metric("script_errors_total script=echo.lua", 1);
    proxy.await_metric("dropped_packets_total reason=malformed", 2);
}

#[test]
fn on_message_needs_a_decoder() {
    let config = Proxy::config("udp://:0", "udp://127.0.0.1:9", "scripts: rules.lua");
    let folder = Folder::with(&[("config.yaml", &config), ("rules.lua", RULES)]);
    let exit = finish(&mut tollbridge(&folder, &["check", "config.yaml"]));
    assert_ne!(exit.code, 0);
    assert!(exit.stderr.contains("rules.lua:1: `on_message` would never run"), "{}", exit.stderr);
}
