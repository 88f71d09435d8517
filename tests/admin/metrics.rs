//! Metrics and health.

use std::io::{self, Write};

use crate::support::Transport::{Udp, Ws};
use crate::support::*;

#[test]
fn health_and_readiness_do_not_depend_on_the_upstream() {
    let dead = DeadPort::new(Ws);
    let proxy = Proxy::route("ws://:0", &dead.url, "");
    assert_eq!(refusal(Dial::to(&proxy.url())), "503 upstream_refused");
    let statuses = ["/healthz", "/readyz", "/metrics?x=1", "/other"]
        .map(|path| get(proxy.admin(), path).status);
    assert_eq!(statuses, [200, 200, 200, 404]);
    assert_eq!(http(proxy.admin(), "POST /metrics HTTP/1.1\r\nHost: x\r\n\r\n").status, 405);
}

#[test]
fn metrics_have_their_documented_names_and_labels() {
    let server = Server::manual(Udp);
    let proxy = Proxy::scripted(Ws, &server, "function on_packet() end", "");
    let (mut client, mut far) = proxy.session(&server);
    (0..2).for_each(|_| far.send("abc"));
    (0..2).for_each(|_| client.expect("abc"));
    proxy.await_metric("bytes_total from=server", 6);

    let answer = get(proxy.admin(), "/metrics");
    assert!(answer.header("Content-Type").unwrap().starts_with("text/plain; version=0.0.4"));
    for line in [
        r#"tollbridge_packets_total{from="client",route="game"} 1"#,
        r#"tollbridge_packets_total{from="server",route="game"} 2"#,
        r#"tollbridge_bytes_total{from="client",route="game"} 5"#,
        r#"tollbridge_sessions_active{route="game"} 1"#,
        r#"tollbridge_sessions_total{route="game"} 1"#,
        r#"tollbridge_script_errors_total{route="game",script="script.lua"} 0"#,
        concat!(r#"tollbridge_build_info{version=""#, env!("CARGO_PKG_VERSION"), r#""} 1"#),
        "# TYPE tollbridge_script_duration_seconds histogram",
        "# TYPE process_open_fds gauge",
    ] {
        assert!(answer.body.lines().any(|found| found == line), "no {line} in\n{}", answer.body);
    }
}

#[test]
fn no_number_of_clients_or_invented_reasons_makes_more_series() {
    let script = "function on_packet(p, session) p:drop('reason_' .. session.id) end";
    let (ports, server) = (Ports::reserve(), Server::echo(Udp));
    let proxy = Proxy::scripted(Udp, &server, script, "limits: {sessions: 6000}");
    let series = || proxy.metrics().lines().filter(|line| !line.starts_with('#')).count();
    let mut few = [(); 10].map(|()| proxy.client());
    few.iter_mut().for_each(|client| client.send("hello"));
    proxy.await_metric("dropped_packets_total", 10);
    let with_few = series();

    flood(&proxy, &ports, 5000);
    proxy.await_metric("dropped_packets_total", 5010);
    assert_eq!(series(), with_few + (64 - 10) + 1);
    assert_eq!(proxy.metric("dropped_packets_total reason=other"), 5010 - 64);
    assert!(!proxy.metrics().contains("127.7."));
}

#[test]
fn clients_that_say_nothing_do_not_keep_a_probe_out() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "");
    let url = format!("tcp://{}", proxy.admin());
    let _mute: Vec<_> = (0..200).map(|_| Peer::connect(&url)).collect();
    assert_eq!(get(proxy.admin(), "/healthz").status, 200);
}

#[test]
fn the_cap_that_is_shown_is_the_one_in_force() {
    let server = Server::echo(Udp);
    let config = |more: &str| Proxy::config("ws://:0", &server.url, more);
    let proxy = Proxy::run(&config("limits: {sessions: 7}"), &[]);
    let shows = |line: &str| proxy.metrics().contains(&format!("\ntollbridge_{line}"));
    assert_eq!(proxy.metric("sessions_max"), 7);
    assert!(shows("last_reload_failed 0"));

    proxy.folder.write("config.yaml", &config("limits: {sessions: 8}\nscripts: [missing.lua]"));
    eventually("the reload fails", || shows("last_reload_failed 1"));
    assert_eq!(proxy.metric("sessions_max"), 7);

    proxy.folder.write("config.yaml", &config("limits: {sessions: off}"));
    eventually("the reload succeeds", || shows("last_reload_failed 0"));
    assert!(!shows("sessions_max"));
}

#[test]
fn each_scraper_sees_a_zero_before_the_first_event() {
    let server = Server::echo(Udp);
    let script = r#"local seen = metrics.counter { name = "seen_total", help = "Packets." }
    function on_packet(packet) seen:add(1) packet:drop(packet.data) end"#;
    let proxy = Proxy::scripted(Ws, &server, script, "");
    let scrape = |host: u8| {
        let mut scraper =
            Dial::to(&format!("tcp://{}", proxy.admin())).from([127, 0, 0, host]).connect();
        let head = "GET /metrics HTTP/1.0\r\nX-Prometheus-Scrape-Timeout-Seconds: 10\r\n\r\n";
        scraper.stream().write_all(head.as_bytes()).unwrap();
        let page = io::read_to_string(scraper.stream()).unwrap();
        ["dropped_packets_total{", "lua_seen_total{"].map(|name| {
            let line = page.lines().find(|line| line.starts_with(&format!("tollbridge_{name}")));
            line.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
        })
    };
    assert_eq!([scrape(2)[0], scrape(3)[0]], [None; 2]);
    let mut client = proxy.client();
    client.send("too fast");
    proxy.await_metric("dropped_packets_total", 1);
    for host in [2, 3] {
        assert_eq!([scrape(host), scrape(host)], [[Some(0); 2], [Some(1); 2]]);
    }
}

#[test]
fn what_a_script_answers_is_counted_once_and_not_as_a_drop() {
    let script = r#"function on_packet(packet)
        if packet.data == "ping" then packet:answer("po", "pinged") packet:answer("ng") end
    end"#;
    each_pairing(|listen, upstream| {
        let server = Server::manual(upstream);
        let proxy = Proxy::scripted(listen, &server, script, "");
        let (mut client, mut far) = proxy.session(&server);
        for (peer, from) in [(&mut client, "client"), (&mut far, "server")] {
            peer.send("ping");
            ["po", "ng"].into_iter().for_each(|part| peer.expect(part));
            proxy.await_metric(&format!("answered_packets_total from={from} reason=pinged"), 1);
        }
        proxy.await_metric("packets_total", 1 + 4);
        assert_eq!(proxy.metric("dropped_packets_total"), 0);
    });
}

#[test]
fn what_the_query_cache_answers_is_no_drop() {
    let server = Server::manual(Udp);
    let more = "decoder: quake3\nscripts: [{file: builtin:query_cache, with: {seconds: 3600}}]";
    let proxy = Proxy::between(Udp, &server, more);
    let (query, reply) = (b"\xff\xff\xff\xffgetinfo", b"\xff\xff\xff\xffinfoResponse\n\\a\\b");
    let mut client = proxy.client();
    client.send(query);
    server.accept().send(reply);
    client.expect(reply);
    client.send(query);
    client.expect(reply);
    assert_eq!(proxy.metric("dropped_packets_total"), 0);
    assert_eq!(proxy.metric("answered_packets_total reason=query_cached"), 1);
    assert_eq!(proxy.api().get("routes")["routes"][0]["answers"][0]["count"], 1);
}
