//! Sides, decoders, and what a line says.

use super::*;

#[test]
fn a_line_has_the_frame_the_ends_and_the_start_of_what_is_unknown() {
    let file = timed(RAW, [(0, up("ab")), (1_250, datagram(SERVER_6, CLIENT_6, &[0x1b; 100]))]);
    assert_eq!(
        inspect(&file, &[], &["--port", "7777"]).stdout,
        format!(
            "    1 21:14:00.000000 #1 {CLIENT} > {SERVER} client    2  unknown 6162  pass\n    \
                 2 21:14:01.250000 #2 {SERVER_6} > {CLIENT_6} server  100  unknown {}...  pass\n",
            "1b".repeat(24)
        )
    );
}

#[test]
fn ports_pick_flows_and_name_their_servers() {
    let to = |port: u16| datagram(CLIENT, &format!("198.51.100.1:{port}"), b"");
    let file = capture([down(""), to(53), up(""), to(7778)]);
    let sides = |flags: &[&str]| columns(&inspect(&file, &[], flags), &["index", "from"]);
    assert_eq!(sides(&["--json"]), ["1 client", "2 client", "3 server", "4 client"]);
    assert_eq!(
        sides(&["--json", "--port", "7777", "--port", "7778"]),
        ["1 server", "3 client", "4 client"]
    );
}

#[test]
fn a_flow_that_begins_with_a_server_s_reply_has_its_sides_right() {
    let reply = down(b"\xff\xff\xff\xffinfoResponse\n\\mapname\\oa_dm1");
    let exit = inspect(&capture([reply, up(b"\xff\xff\xff\xffgetinfo")]), &[], &["--json"]);
    assert_eq!(
        columns(&exit, &["from", "decoded/messages/0/name"]),
        ["server infoResponse", "client getinfo"]
    );
}

#[test]
fn a_real_game_is_decoded_from_start_to_end() {
    let game = include_bytes!("openarena.pcap");
    let exit = inspect(game, &[], &["--json"]);
    assert_eq!(columns(&exit, &["decoded/protocol", "error", "verdict"]), ["quake3 pass"; 258]);
    let (text, manual) =
        (inspect(game, &[], &[]).stdout, include_str!("../../docs/reference/inspect.md"));
    text.lines().take(6).for_each(|line| assert!(manual.contains(line), "{line}"));
    assert!(manual.contains(exit.stdout.lines().nth(4).unwrap()));
}

#[test]
fn text_from_a_packet_is_escaped_and_kept_short() {
    let name = "\x1b[2J\x07\x7f\u{9b}\u{202e}\r\"";
    let long: String = (0..100).map(|key| format!("\\k{key}\\{}", "v".repeat(200))).collect();
    let reply = format!("infoResponse\n\\\x1bc\\{name}{long}");
    let file = capture([down([&[0xff; 4], reply.as_bytes()].concat())]);
    let [text, json] = [&[][..], &["--json"]].map(|flags| inspect(&file, &[], flags));
    for line in [&text.stdout, &json.stdout] {
        assert!(line.trim_end().bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{line:?}");
    }
    assert!(text.stdout.contains(r#"\u{1b}c="\u{1b}[2J\u{7}\u{7f}"#), "{}", text.stdout);
    assert!(text.stdout.len() < 260, "{}", text.stdout);
    assert_eq!(columns(&json, &["decoded/messages/0/fields/info/\x1bc"]), [name]);
}

#[test]
fn what_a_built_in_decoder_cannot_read_passes_with_its_error() {
    let file = capture([up([1, 0])]);
    let exit = inspect(&file, &[], &["--json", "--decoder", "quake3"]);
    assert_eq!(columns(&exit, &["decoded/protocol", "error/offset", "verdict"]), ["quake3 0 pass"]);
    let [field, problem] =
        ["error/field", "error/problem"].map(|key| columns(&exit, &[key]).remove(0));
    let line = inspect(&file, &[], &["--decoder", "quake3"]).stdout;
    assert!(line.ends_with(&format!("  error: `{field}` at byte 0: {problem}  pass\n")), "{line}");
}

#[test]
fn a_packet_that_the_route_does_not_decode_is_shown_decoded_all_the_same() {
    let file = capture([up(b"\xff\xff\xff\xffgetinfo"), up(b"\xff\xff\xff\xffgetstatus")]);
    for decoder in ["", "decoder: quake3,"] {
        let route =
            "listen: 'udp://:1', upstream: 'udp://game.invalid:1', limits: {packet_size: 11}";
        let config = format!("routes: {{a: {{{decoder} {route}}}}}");
        let exit = inspect(&file, &[("a.yaml", &config)], &["--json", "--config", "a.yaml"]);
        let keys = ["decoded/messages/0/name", "reason"];
        assert_eq!(columns(&exit, &keys), ["getinfo", "getstatus oversized"]);
    }
}

#[test]
fn a_schema_s_malformed_packets_are_dropped_and_its_messages_are_shown() {
    let schema = "protocol: arena
endian: little
message: {id: u8, repeat: true}
messages:
  Move: {id: 1, from: client, fields: [{turn: i8}, {speed: f32}]}
  Jump: {id: 2, from: client}";
    let step = [&[1, 0xff][..], &0.1f32.to_le_bytes()].concat();
    let file = capture([up(&step), up(&step[..3]), down(&step), up([2; 9])]);
    let run = |flags: &[&str]| inspect(&file, &[("arena.yaml", schema)], flags);
    assert_eq!(
        columns(&run(&["--decoder", "arena.yaml", "--json"]), &["verdict", "reason"]),
        ["pass", "drop malformed", "drop wrong_direction", "pass"]
    );
    let text = run(&["--decoder", "arena.yaml"]).stdout;
    for part in ["Move{turn=-1 speed=0.1}  pass", "speed` at byte 2: ", "Jump Jump and 3 more"] {
        assert!(text.contains(part), "{part} is not in {text}");
    }
}
