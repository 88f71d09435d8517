use super::*;

/// Each case is a value for `template`'s `_`, then ` => ` and a part of the message.
#[track_caller]
fn assert_cases(template: &str, place: &str, cases: &[&str]) {
    for case in cases {
        let (value, says) = case.split_once(" => ").unwrap();
        assert_problem(parse(&with_route(&template.replace('_', value))), place, says);
    }
}

#[test]
fn a_message_shows_the_place_and_the_fix() {
    let expected = "\
error: a duration needs a unit
 --> t.yaml:1:8
  |
1 | drain: 30
  |        ^^
  |
  = help: write `30s`

error: unknown key `upstraem`
 --> t.yaml:5:5
  |
5 |     upstraem: udp://game:7777
  |     ^^^^^^^^
  |
  = help: did you mean `upstream`?";
    let text = format!("drain: 30\n{}", MINIMAL.replace("upstream", "upstraem"));
    assert_eq!(parse(&text).unwrap_err().to_string(), expected);
}

#[test]
fn top_level_keys() {
    for (line, place, says) in [
        ("workers: 0", "1:10", "1 to 1024"),
        ("workers: 1025", "1:10", "1 to 1024"),
        ("workers: [1]", "1:10", "found a list"),
        ("drain:", "1:1", "found no value"),
        ("drain: -1s", "1:8", "as in `90s`"),
        ("drain: 366d", "1:8", "at most `365d`"),
        ("colour: x", "1:1", "the choices are `workers`, `coalesce`"),
        ("admin: 127.0.0.1:1", "1:8", "admin: {listen:"),
        ("admin: {listen: '0.0.0.0:8080'}", "4:13", "collides with the admin port"),
    ] {
        assert_problem(parse(&format!("{line}\n{MINIMAL}")), place, says);
    }
    assert_problem(parse(""), "1:1", "`routes` is missing");
    assert_problem(parse("# é\n"), "1:", "`routes` is missing");
    assert_problem(parse("routes:"), "1:1", "there are no routes");
    assert_problem(parse(&MINIMAL.replace("a:", "a b:")), "2:3", "route's name");
    assert_problem(parse(&with_route("listen: ws://:1")), "2:3", "`upstream` is missing");
}

#[test]
fn listeners() {
    let cases = [
        ":8080 => start it with `ws://`",
        "wss://:1 => a secure listener needs a certificate",
        "quic://:1 => the choices are `ws`, `wss`, `udp`, `tcp`, `tls`",
        "ws://game:1 => cannot listen on a name",
        "ws://127.1:1 => four numbers",
        "ws://::1:1 => in brackets",
        "ws://[::1] => needs a port",
        "ws://:65536 => 1 to 65535",
        "ws://:0-5 => 1 to 65535",
        "ws://:9-5 => write `5-9`",
        "ws://:1-1025 => 1024 ports",
        "udp://:1/a => this kind of URL has no path",
        "ws://:1/a b => percent-encode",
        "ws://:1/a?b => cannot have a query",
    ];
    assert_cases("listen: '_' | upstream: udp://game:7", "3:13", &cases);
}

#[test]
fn collisions() {
    let cases = [
        "udp://:1-5 | - udp://:5 => the route `a`",
        "ws://:1/a | - tcp://:1 => `ws` and `tcp` use the same",
        "ws://:1/a | - ws://localhost:1/a/ => a path of its own",
        "ws://0.0.0.0:1/a | - ws://:1/b => every IPv4 address",
        "udp://:1 | - udp://[::]:1 => `[::]` on all",
    ];
    assert_cases("listen: | - _ | upstream: udp://game:7", "5:7", &cases);
}

#[test]
fn upstreams() {
    let cases = [
        "prefx => did you mean `prefix`?",
        "anywhere => `prefix`, `path`, `token`",
        "game:7 => as in `udp://127.0.0.1:7777`",
        "udp://game => needs a port",
        "udp://game:0 => 1 to 65535",
        "udp://:7 => the host is missing",
        "udp://0x7f.1:7 => four numbers",
        "ws://me:pw@game => user name",
        "udp://game:7-9 => has 3 ports, but a listener has 2",
        "[udp://a:1, tcp://b:1] => same scheme",
        "[udp://a:1, prefix] => only hold servers",
        "prefix => allow: [udp://127.0.0.1:7777]",
        "path | allow: [] => open relay",
    ];
    assert_cases("listen: ws://:1-2 | upstream: _", "4:", &cases);
}

#[test]
fn loops() {
    let cases = [
        "udp://:1 | upstream: udp://localhost:1 => loops back",
        "udp://:1 | upstream: udp://0.0.0.0:1 => loops back",
        "udp://[::]:1-3 | upstream: udp://127.0.0.9:3-5 => loops back",
        "tcp://192.0.2.1:1 | upstream: ws://[::ffff:192.0.2.1]:1/a => loops back",
        "ws://:1/a | upstream: tcp://127.0.0.1:1 => loops back",
        "ws://:80/a | upstream: ws://localhost/a/b?c => loops back",
    ];
    assert_cases("listen: _", "4:15", &cases);
}

#[test]
fn keys_that_do_not_go_together() {
    let cases = [
        "udp://:1 | upstream: prefix | allow: udp://127.0.0.1:7 => cannot listen on UDP",
        "tcp://:1 | upstream: path | allow: udp://127.0.0.1:7 => needs a WebSocket listener",
    ];
    assert_cases("listen: _", "3:13", &cases);
    let cases = [
        "ws://:1 | upstream: udp://game:7 | allow: udp://game:7 => no effect with a fixed",
        "ws://:1 | upstream: udp://game:7 | framing: line => without a TCP side",
        "ws://:1 | upstream: path | framing: line | allow: udp://game:7 => without a TCP side",
        "tcp://:1 | upstream: prefix | framing: raw | allow: '*:7' => such as `u16be`",
        "tcp://:1 | upstream: udp://game:7 | framing: u16 => did you mean `u16be`?",
        "tcp://:1 | upstream: udp://game:7 | origins: none => without a WebSocket listener",
    ];
    assert_cases("listen: _", "5:", &cases);
}

#[test]
fn allow_entries() {
    let cases = [
        "game:7 => write `udp://game:7` or `tcp://game:7`",
        "ws://game:7 => the choices are `udp`, `tcp`",
        "udp://game => `:1-65535` for all",
        "udp://game:* => `:1-65535` for all",
        "udp://10.1.2.3/16:7 => write `10.1.0.0/16` for the range, or `10.1.2.3`",
        "udp://10.0.0.0/33:7 => not an address or a range",
        "udp://010.0.0.0/8:7 => no leading zeros",
        "udp://10.1.*:7 => addresses take a range",
        "udp://0.0.0.0:7 => write `*`",
        "udp://224.0.0.0/3:7 => as two entries",
        "udp://[64:ff9b::a00:0/104]:7 => write `10.0.0.0/8`",
        "udp://[2002::/16]:7 => write `0.0.0.0/0`",
    ];
    assert_cases("listen: ws://:1 | upstream: path | allow: '_'", "5:12", &cases);
    let cases = ["game:7 => IPv4", "[::1]:7 => IPv4", "tcp://127.0.0.1:7 => `upstream: path`"];
    assert_cases("listen: ws://:1 | upstream: prefix | allow: '_'", "5:12", &cases);
}

#[test]
fn origins_clients_and_limits() {
    let cases = [
        "origins: example.org => write `https://example.org`",
        "origins: https://example.org/play => end it after the host or port",
        "origins: wss://example.org => the page's address",
        "origins: [] => at least one entry",
        "origins: null => at least one entry",
        "origins: [~] => found no value",
        "clients: {shared: 10.0.0.1/8} => write `10.0.0.0/8`",
        "limits: {session: 1} => did you mean `sessions`?",
        "limits: {sessions: 0} => `off` for no limit",
        "limits: {sessions: -1} => `off` for no limit",
        "limits: {sessions: false} => `off` for no limit",
        "limits: {sessions: 1.5} => whole number",
        "limits: {idle: 0s} => cannot be zero",
        "limits: {idle: 60} => write `60s`",
        "limits: {queue: 1K} => `64KiB`",
        "limits: {queue: 9999GiB} => too large",
        "limits: {packet_size: 17MiB} => at most `16MiB`",
        "scripts: absent.lua => there is no `absent.lua`",
        "scripts: {with: {}} => `file` is missing",
    ];
    assert_cases("listen: ws://:1 | upstream: udp://game:7 | _", "5:", &cases);
}

#[test]
fn variables_are_named_and_never_shown() {
    let template = "listen: ws://:1 | upstream: udp://game:7 | _";
    let cases = [
        "framing: ${UNSET} => `${UNSET:-default}`",
        "framing: ${PORT => `$$` for a dollar sign",
        "framing: ${A:-${PORT}} => not nested",
    ];
    assert_cases(template, "5:14", &cases);
    let keys = "origins: ${SECRET} | scripts: ${SECRET} | framing: ${SECRET} \
                | clients: {shared: '${NET}'} | limits: {idle: '${PORT}'}";
    let message = parse(&with_route(&template.replace('_', keys))).unwrap_err().to_string();
    assert_eq!(message.matches("error: ").count(), 5, "{message}");
    for value in ["hunter2", "10.9.8.7", "10.0.0.0", "7777"] {
        assert!(!message.contains(value), "{message}");
    }
}

#[test]
fn one_problem_does_not_hide_the_next() {
    let text = with_route(r#"listen: 1 | upstream: pth | allow: [a, 'a:1', b] | "x\n\e": 1"#);
    let message = parse(&text).unwrap_err().to_string();
    let places: Vec<_> = message.lines().filter_map(|line| line.split("t.yaml:").nth(1)).collect();
    assert_eq!(places, ["3:13", "4:15", "5:13", "5:23", "6:5"]);
    assert!(message.contains("unknown key `x\u{fffd}\u{fffd}`"), "{message}");
}

#[test]
fn the_report_is_bounded() {
    let keys: String = (0..500).map(|number| format!("key{number}: 1\n")).collect();
    let message = parse(&format!("{keys}{MINIMAL}")).unwrap_err().to_string();
    assert_eq!(message.matches("error: ").count(), 20);
    assert!(message.ends_with("and 480 more"));
}

#[test]
fn flags_are_named_and_quoted() {
    let flags = Flags {
        listen: "ws://game:1".into(),
        upstream: "prefix".into(),
        origins: vec!["*".into(), "example.org".into()],
        admin: Some("on".into()),
        ..Flags::default()
    };
    let message = Config::from_flags_in(&flags, &env, &Default::default()).unwrap_err().to_string();
    for part in [
        "error: LISTEN \"ws://game:1\": cannot listen on a name",
        "error: UPSTREAM \"prefix\": ",
        "`--allow udp://127.0.0.1:7777`",
        "error: --origin \"example.org\": an origin needs a scheme",
        "error: --admin \"on\": ",
    ] {
        assert!(message.contains(part), "{message}");
    }
}

#[test]
fn a_rate_that_no_packet_would_meet_is_refused() {
    for key in ["packets_per_second", "bytes_per_second", "packets_per_second_per_ip"] {
        let keys =
            |rate| format!("listen: ws://:1 | upstream: tcp://game:7 | limits: {{{key}: {rate}}}");
        assert_problem(parse(&with_route(&keys("10"))), "5:14", "no effect without a UDP server");
        route(&keys("off"));
    }
}

#[test]
fn text_that_yaml_would_rewrite_needs_quotes() {
    for token in ["12345678901234567890", "0x1f3a", "1.10", "True"] {
        let config = |token| parse(&format!("admin: {{token: {token}}}\n{MINIMAL}"));
        assert_problem(config(token.to_owned()), "1:16", "put quotes around it");
        assert_eq!(config(format!("'{token}'")).unwrap().admin_token, Some(Secret(token.into())));
    }
    assert!(parse(&format!("admin: {{token: 1234567}}\n{MINIMAL}")).is_ok());
    assert!(parse(&format!("workers: &n 12\nadmin: {{token: *n}}\n{MINIMAL}")).is_ok());
    let probe = "listen: udp://:1 | upstream: udp://game:7 | health: {probe: {send: _}}";
    assert_cases(probe, "5:", &["0xff => put quotes around it"]);
}

#[test]
fn an_empty_allow_does_not_lift_the_limit_on_what_tickets_name() {
    let route = format!(
        "listen: ws://:1 | upstream: ticket | tickets: {{secret: {}}} | allow: _",
        "x".repeat(32)
    );
    assert_cases(&route, "6:", &["[] => `allow` is empty", " => `allow` is empty"]);
}
