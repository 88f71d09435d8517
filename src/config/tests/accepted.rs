use std::time::Duration;

use super::*;
use crate::model::Setting::{Chosen, Off};
use crate::model::Transport;

fn shown<T: ToString>(items: &[T]) -> Vec<String> {
    items.iter().map(T::to_string).collect()
}

#[test]
fn defaults() {
    let config = parse(MINIMAL).unwrap();
    assert_eq!((config.workers, config.admin), (None, Setting::Default));
    assert_eq!((config.drain, config.drain_delay), (Duration::from_secs(5), Duration::ZERO));
    let route = &config.routes[0];
    assert_eq!((route.framing, &route.origins, route.limits), (None, &None, Limits::default()));
    let shared =
        "127.0.0.0/8 10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 ::1/128 fc00::/7";
    assert_eq!(route.clients.shared, shared.split(' ').map(|it| it.parse().unwrap()).collect());
}

#[test]
fn listeners() {
    let route = route(
        "listen: [WS://LocalHost:1/A/b/, 'tcp://[::ffff:127.0.0.2]:0', 'udp://[::]:5-6'] \
         | upstream: udp://game:7",
    );
    let urls = ["ws://127.0.0.1:1/A/b", "tcp://127.0.0.2:0", "udp://[::]:5", "udp://[::]:6"];
    assert_eq!(shown(&route.listeners), urls);
    assert_eq!(route.listeners.iter().map(|it| it.offset).collect::<Vec<_>>(), [0, 0, 0, 1]);
}

#[test]
fn servers() {
    let route = route("listen: tcp://:1-2 | upstream: ['ws://Game.?k=v', 'ws://[::1]:5-6/a/']");
    let Upstream::Fixed(crate::config::ServerList { servers, .. }) = route.upstream else {
        panic!()
    };
    assert_eq!(shown(&servers), ["ws://game:80/", "ws://[::1]:5-6/a/"]);
    assert_eq!(servers[0].target, "/?k=v");
}

#[test]
fn allow_entries() {
    let range = |text: &str| HostPattern::Range(text.parse().unwrap());
    for (upstream, entry, transport, hosts) in [
        ("PREFIX", "10.1.0.0/16:5-6", Transport::Udp, range("10.1.0.0/16")),
        ("prefix", "[::ffff:10.0.0.0/104]:5-6", Transport::Udp, range("10.0.0.0/8")),
        ("prefix", "*:5-6", Transport::Udp, HostPattern::Any),
        ("path", "TCP://[2001:db8::/32]:5-6", Transport::Tcp, range("2001:db8::/32")),
        ("path", "udp://[::1]:5-6", Transport::Udp, range("::1/128")),
        ("path", "udp://Game:5-6", Transport::Udp, HostPattern::Name("game".into())),
        (
            "path",
            "udp://*.Example.org:5-6",
            Transport::Udp,
            HostPattern::Suffix(".example.org".into()),
        ),
    ] {
        let route = route(&format!("listen: ws://:1 | upstream: {upstream} | allow: '{entry}'"));
        assert_eq!(route.allow, [AllowEntry { transport, hosts, ports: 5..=6 }]);
    }
}

#[test]
fn origins() {
    let route = route(
        "listen: ws://:1 | upstream: udp://game:7 | origins: ['*', NONE, null, \
         HTTPS://Example.org:443/, 'http://[::1]:443', 'https://*.example.org:8443']",
    );
    let exact = |text: &str| Origin::Exact(text.into());
    let expected = [
        Origin::Any,
        Origin::Absent,
        exact("null"),
        exact("https://example.org"),
        exact("http://[::1]:443"),
        Origin::Subdomains { scheme: "https://".into(), suffix: ".example.org:8443".into() },
    ];
    assert_eq!(route.origins.unwrap(), expected);
}

#[test]
fn limits() {
    let route = route(
        "listen: ws://:1 | upstream: udp://game:7 | limits: {sessions: '${PORT}', \
         sessions_per_ip: OFF, connects_per_second: 3, packets_per_second: 4, \
         bytes_per_second: 5kB, packets_per_second_per_ip: 6, packet_size: 16MiB, queue: 1.5 kib, \
         destinations: 9, idle: '${EMPTY:-2m}', handshake: 250ms, provisional_bytes_per_second: 12}",
    );
    let expected = Limits {
        sessions: Chosen(7777),
        sessions_per_ip: Off,
        connects_per_second: Chosen(3),
        packets_per_second: Chosen(4),
        bytes_per_second: Chosen(5000),
        packets_per_second_per_ip: Chosen(6),
        packet_size: Chosen(16 << 20),
        queue: Chosen(1536),
        destinations: Chosen(9),
        idle: Chosen(Duration::from_secs(120)),
        handshake: Chosen(Duration::from_millis(250)),
        provisional_bytes_per_second: Chosen(12),
    };
    assert_eq!(route.limits, expected);
}

#[test]
fn the_admin_address_comes_from_the_file_and_then_the_environment() {
    let admin = |key: &str, variable: &str| {
        let env = |name: &str| (name == "TOLLBRIDGE_ADMIN").then(|| variable.to_string());
        Config::parse_in(
            &format!("{key}\n{MINIMAL}"),
            Path::new("t.yaml"),
            &env,
            &Default::default(),
        )
        .map(|it| it.admin)
    };
    assert_eq!(admin("admin: off", ":1").unwrap(), Off);
    assert_eq!(admin("admin: {listen: ':9560'}", "off").unwrap(), Chosen(DEFAULT_ADMIN));
    assert_eq!(admin("", "HTTP://localhost:9560/").unwrap(), Chosen(DEFAULT_ADMIN));
    assert_eq!(admin("admin:", "Off").unwrap(), Off);
    assert_eq!(admin("", "").unwrap(), Setting::Default);
    assert!(admin("", "9560").unwrap_err().to_string().contains("TOLLBRIDGE_ADMIN: this is not"));
    assert_eq!(admin_address("[::1]:0"), Ok(Chosen("[::1]:0".parse().unwrap())));
    assert!(admin_address("https://localhost:1").unwrap_err().contains("127.0.0.1:9560"));
}

#[test]
fn routes_that_only_look_like_collisions_or_loops() {
    for [listen_a, upstream_a, listen_b] in [
        ["udp://:1", "tcp://127.0.0.1:1", "tcp://:1"],
        ["udp://[::]:1", "udp://127.0.0.1:1", "udp://0.0.0.0:1"],
        ["udp://0.0.0.0:1", "udp://[::1]:1", "udp://[::1]:1"],
        ["udp://0.0.0.0:1", "udp://192.0.2.1:1", "udp://:2"],
        ["udp://127.0.0.2:1", "udp://localhost:1", "udp://:1"],
        ["ws://:1", "ws://localhost:1/b/c?d", "ws://:1/b"],
        ["ws://:1/a", "ws://localhost:1/ab", "ws://:1/b"],
        ["ws://:0", "udp://game:1", "ws://:0"],
    ] {
        let text = format!(
            "routes:\n  a: {{listen: '{listen_a}', upstream: '{upstream_a}'}}\n  \
             b: {{listen: '{listen_b}', upstream: 'udp://game:7'}}"
        );
        assert_eq!(parse(&text).unwrap().routes.len(), 2);
    }
}

#[test]
fn anchors_and_merges() {
    let text = "routes:
      007: &base {listen: 'tcp://:1', upstream: 'udp://game:7', framing: VarInt}
      b: {listen: 'tcp://:2', <<: [*base, {framing: line, clients: {shared: []}}]}";
    let routes = parse(text).unwrap().routes;
    assert_eq!((&*routes[0].name, routes[1].listeners[0].address.port()), ("007", 2));
    assert_eq!(
        (routes[1].framing, routes[1].clients.shared.is_empty()),
        (Some(Framing::VARINT), true)
    );
}

#[test]
fn the_manual_opens_with_a_working_example() {
    let manual = include_str!("../../../docs/reference/configuration.md");
    let example = manual.split("```").nth(1).unwrap().strip_prefix("yaml").unwrap();
    assert_eq!(parse(example).unwrap().routes.len(), 2);
}

#[test]
fn flags_make_one_route() {
    let flags = Flags {
        listen: "ws://:1/${PORT}".into(),
        upstream: "prefix".into(),
        allow: vec!["127.0.0.1:7".into()],
        origins: vec!["*".into()],
        admin: Some("off".into()),
        ..Flags::default()
    };
    let Config { admin, routes, .. } =
        Config::from_flags_in(&flags, &env, &Default::default()).unwrap();
    assert_eq!(
        (admin, &*routes[0].name, &*routes[0].listeners[0].path),
        (Off, "default", "/${PORT}")
    );
    assert_eq!((routes[0].allow.len(), &routes[0].origins), (1, &Some(vec![Origin::Any])));
}

#[test]
fn a_flag_sets_the_framing() {
    let routes = |word: &str| {
        let (listen, upstream) = ("ws://:1".into(), "tcp://127.0.0.1:7".into());
        let flags = Flags { listen, upstream, framing: Some(word.into()), ..Flags::default() };
        Config::from_flags(&flags).map(|config| config.routes).map_err(|it| it.to_string())
    };
    assert_eq!(routes("line").unwrap()[0].framing, Some(Framing::Line));
    let error = routes("lines").unwrap_err();
    assert!(error.contains("--framing") && error.contains("`line`"), "{error}");
}

#[test]
fn workers_coalesce_briefly_or_not_at_all() {
    let config = |line: &str| parse(&format!("{line}\n{MINIMAL}"));
    let micros = |line| config(line).unwrap().coalesce.map(|span| span.as_micros());
    assert_eq!(["", "coalesce: 2ms", "coalesce: off"].map(micros), [None, Some(2_000), None]);
    assert_problem(config("coalesce: 3ms"), "1:11", "write at most `2ms`");
}
