//! What scripts and routes would have done.

use super::*;

const NEIGHBOUR: &str = "192.0.2.1:50001";
const UDP_ROUTE: &str = "listen: 'udp://0.0.0.0:7777', upstream: 'udp://game.invalid:1'";

fn with_script(script: &str, packets: impl IntoIterator<Item = (u64, Vec<u8>)>) -> Exit {
    inspect(&timed(RAW, packets), &[("a.lua", script)], &["--json", "--script", "a.lua"])
}

fn on_route(keys: &str, script: &str, packets: impl IntoIterator<Item = (u64, Vec<u8>)>) -> Exit {
    let config = format!("routes: {{game: {{{keys}, scripts: [a.lua]}}}}");
    let files = [("a.yaml", &*config), ("a.lua", script), ("tokens", "red: 127.0.0.1:1")];
    inspect(&timed(RAW, packets), &files, &["--json", "--config", "a.yaml"])
}

#[track_caller]
fn verdicts(exit: &Exit) -> Vec<String> {
    columns(exit, &["verdict", "reason"])
}

#[test]
fn limits_apply_only_where_there_is_a_filter() {
    let flood = || (0..1_100).map(|_| (0, up("a")));
    assert_eq!(verdicts(&inspect(&timed(RAW, flood()), &[], &["--json"])), ["pass"; 1_100]);
    let filtered = verdicts(&with_script("function on_packet() end", flood()));
    assert_eq!(filtered, [vec!["pass"; 1_000], vec!["drop packet_rate"; 100]].concat());

    let crowd = (1..17_000).map(|port| (0, datagram(&format!("192.0.2.1:{port}"), SERVER, b"")));
    let file = timed(RAW, crowd.chain([(200_000, down("late")), (9_000_000, down("later"))]));
    assert_eq!(verdicts(&inspect(&file, &[], &["--json"])), vec!["pass"; 17_001]);
}

#[test]
fn scripts_run_in_order_with_their_values_and_the_flow_s_addresses() {
    let first = "function on_packet(p) if p.len > params.max then p:drop('long') end end";
    let second = "function on_packet(p, s)
      p:drop(table.concat({p.from, s.ip, s.port, p.server_ip, p.server_port, s.transport}, ' '))
    end";
    let flags = ["--json", "--script", "1.lua", "--script", "2.lua", "--with", "max=2"];
    let exit =
        inspect(&capture([up("abc"), down("ab")]), &[("1.lua", first), ("2.lua", second)], &flags);
    assert_eq!(verdicts(&exit), ["drop long", "drop server 192.0.2.1 50000 198.51.100.1 7777 udp"]);
}

#[test]
fn after_a_close_the_client_gets_a_new_session_once_it_has_been_quiet() {
    let script = "function on_packet(p, s)
      if p.data == 'bye' then s:close('rude') elseif p.data ~= 'in' then p:drop('session ' .. s.id) end
    end
    function on_close(s) log.info('closed ' .. s.id) end";
    let packets = [up("in"), up("bye"), down("a"), up("a"), up("a"), down("a")];
    let exit = with_script(script, [0, 1, 2, 3, 6_000, 6_001].into_iter().zip(packets));
    assert_eq!(
        verdicts(&exit),
        [
            "pass",
            "close rude",
            "drop session_closed",
            "drop still_kicked",
            "drop session 3",
            "drop session 3"
        ]
    );
    assert!(exit.stderr.contains("closed 1") && exit.stderr.contains("closed 3"), "{exit:?}");
}

#[test]
fn ticks_and_idle_time_outs_follow_the_capture_s_clock() {
    let script = "function on_tick(s) s.state.ticks = (s.state.ticks or 0) + 1 end
    function on_packet(p, s) p:drop(s.id .. ':' .. (s.state.ticks or 0)) end";
    let packets = [
        (0, up("")),
        (3_500, up("")),
        (13_400, down("")),
        (13_600, down("")),
        (14_000, up("")),
        (15_000, up("")),
    ];
    let exit = on_route(&format!("{UDP_ROUTE}, limits: {{idle: 10s}}"), script, packets);
    assert_eq!(columns(&exit, &["reason"]), ["1:0", "1:3", "1:13", "session_closed", "2:0", "2:1"]);

    let years = [(0, up("")), (3_599_000, up("")), (1_000_000_000_000, up(""))];
    let exit = on_route(&format!("{UDP_ROUTE}, limits: {{idle: off}}"), script, years);
    assert_eq!(columns(&exit, &["reason"]), ["1:0", "1:3599", "2:0"]);
}

#[test]
fn time_that_steps_back_neither_refills_nor_freezes_a_limit() {
    let times = [60_000, 59_500, 60_400, 61_000, 1_000, 2_000];
    let route = format!("{UDP_ROUTE}, limits: {{packets_per_second: 1}}");
    let exit = on_route(&route, "function on_packet() end", times.map(|millis| (millis, up(""))));
    let over = "drop packet_rate";
    assert_eq!(verdicts(&exit), ["pass", over, over, "pass", over, "pass"]);
}

#[test]
fn scripts_see_the_capture_s_date() {
    let script = "function on_packet(p) p:drop(tostring(math.floor(clock.unix()))) end";
    let exit = with_script(script, [(60_000, up("")), (5_000, up(""))]);
    assert_eq!(columns(&exit, &["reason"]), [60, 5].map(|it| (START.as_secs() + it).to_string()));
}

#[test]
fn a_ban_frees_the_address_s_seats_and_keeps_it_out_until_it_ends() {
    let script = "function on_connect(s) s:verify() end
    function on_packet(p, s) if p.data == 'cheat' then s:ban(60, 'cheat') end end";
    let from = |client| datagram(client, SERVER, b"");
    let packets = [
        (0, from(NEIGHBOUR)),
        (1, up("")),
        (2, from("192.0.2.2:1")),
        (3, up("cheat")),
        (4, from("192.0.2.2:1")),
        (5, from("192.0.2.3:1")),
        (6, from(NEIGHBOUR)),
        (59_000, up("")),
        (61_000, up("")),
    ];
    assert_eq!(
        verdicts(&on_route(
            &format!("{UDP_ROUTE}, limits: {{sessions: 2, idle: 30s}}"),
            script,
            packets
        )),
        [
            "pass",
            "pass",
            "drop session_limit",
            "close cheat",
            "pass",
            "pass",
            "drop banned",
            "drop banned",
            "pass"
        ]
    );
}

#[test]
fn a_refused_client_s_packets_are_dropped_for_that_reason() {
    let script = "function on_connect(s) if s.port == 50001 then s:close('odd') end end";
    let packets = [up(""), datagram(NEIGHBOUR, SERVER, b""), datagram("192.0.2.9:1", SERVER, b"")];
    let route = format!("{UDP_ROUTE}, clients: {{deny: [192.0.2.9]}}");
    let exit = on_route(&route, script, (0..).zip(packets));
    assert_eq!(verdicts(&exit), ["pass", "drop odd", "drop client_denied"]);
}

#[test]
fn websocket_routes_take_the_client_as_admitted_to_the_server_that_is_seen() {
    let script = "function on_packet(p, s)
      if p.len > 1 then p:drop(table.concat({s.transport, s.path, p.server_ip, p.data}, ' ')) end
    end";
    let tickets = "tickets: {secret: 0123456789abcdef0123456789abcdef}";
    for upstream in [
        "'udp://game.invalid:1', origins: ['https://example.org']",
        "prefix, allow: ['udp://127.0.0.1:1']",
        "path, allow: ['udp://game.invalid:1']",
        "token, tokens: tokens",
        &format!("ticket, {tickets}"),
    ] {
        let route = format!("listen: 'ws://0.0.0.0:80/play', upstream: {upstream}");
        let packets = [up("a"), down("b"), datagram(CLIENT_6, SERVER_6, b"hi")];
        let exit = on_route(&route, script, (0..).zip(packets));
        assert_eq!(
            verdicts(&exit),
            ["pass", "pass", "drop ws /play 2001:db8:1::1 hi"],
            "{upstream}"
        );
    }
}

#[test]
fn a_script_s_choice_of_server_is_judged_by_allow() {
    let route = "listen: 'udp://:7777', upstream: script, allow: ['udp://game.invalid:1']";
    let script = "function on_packet(p, s)
      if p.len > 1 then s:connect_to('udp://' .. p.data .. '.invalid:1') end
    end";
    let packets = [up("a"), down("a"), up("other"), up("game"), down("a")];
    assert_eq!(
        verdicts(&on_route(route, script, (0..).zip(packets))),
        ["drop no_destination", "drop unsolicited", "close destination_denied", "pass", "pass"]
    );
}

#[test]
fn a_script_s_error_names_its_file_and_line() {
    let exit = with_script("function on_packet(p)\n  p.data:nothing()\nend", [(0, up(""))]);
    assert_eq!(verdicts(&exit), ["drop script_error"]);
    assert!(exit.stderr.contains("a.lua:2:"), "{}", exit.stderr);

    let exit = with_script("\n\nfunction (", [(0, up(""))]);
    assert!(
        exit.code == 1 && exit.stdout.is_empty() && exit.stderr.contains("a.lua:3:"),
        "{exit:?}"
    );
}

#[test]
fn one_route_of_several_has_to_be_named_and_the_store_is_left_alone() {
    let config = "store: file://state
routes:
  a: {listen: 'udp://:1', upstream: 'udp://game.invalid:1'}
  b: {listen: 'udp://:2', upstream: 'udp://game.invalid:1', limits: {packet_size: 2}}";
    let folder = Folder::with(&[("a.yaml", config)]);
    std::fs::write(folder.path().join("a.pcap"), capture([up("abc")])).unwrap();
    let run =
        |flags: &[&str]| finish(tollbridge(&folder, &["inspect", "a.pcap", "--json"]).args(flags));
    assert_eq!(verdicts(&run(&["--config", "a.yaml", "--route", "a"])), ["pass"]);
    assert_eq!(verdicts(&run(&["--config", "a.yaml", "--route", "b"])), ["drop oversized"]);
    assert!(!folder.path().join("state").exists());
    for (flags, code, error) in [
        (&["--config", "a.yaml"][..], 1, "has several routes; give --route `a` or `b`"),
        (&["--config", "a.yaml", "--route", "c"], 1, "has no route \"c\""),
        (&["--config", "a.yaml", "--script", "a.lua"], 2, "cannot be used with"),
        (&["--route", "a"], 2, "--config"),
        (&["--with", "a=1"], 2, "--script"),
        (&["--decoder", "quack3"], 1, "quack3"),
    ] {
        let exit = run(flags);
        assert!(exit.code == code && exit.stderr.contains(error), "{exit:?}");
    }
}
