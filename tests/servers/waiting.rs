//! Sessions that wait for a server which is starting, and `builtin:wake`.

use serde_json::json;

use super::await_servers;
use crate::support::Transport::{Tcp, Udp};
use crate::support::*;

/// Reads one HTTP request, answers it, and gives its first line.
fn next_call(service: &Server) -> String {
    use std::io::{BufRead, BufReader, Write};
    let mut caller = service.accept();
    let head: Vec<_> = BufReader::new(caller.stream())
        .lines()
        .map(Result::unwrap)
        .take_while(|it| !it.is_empty())
        .collect();
    caller.stream().write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
    head[0].clone()
}

#[test]
fn a_player_starts_the_server_gets_in_with_no_second_try_and_it_is_stopped_after_they_leave() {
    let cases = [(Udp, Udp), (Tcp, Tcp), (Transport::Ws, Udp), (Transport::Ws, Tcp)];
    each(cases, |(listen, upstream)| {
        let (service, ports) = (Server::manual(Tcp), Ports::reserve());
        let (origin, probe) = (
            format!("http://{}", service.address),
            if upstream == Udp { "{send: ping}" } else { "tcp" },
        );
        let with = format!("{{start: {origin}/start, stop: {origin}/stop, join: ^join, idle: 1}}");
        let more = format!(
            "health: {{probe: {probe}, every: 100ms, timeout: 10s}}\nscripts: [{{file: builtin:wake, with: {with}}}]"
        );
        let route = Proxy::config(
            &format!("{listen}://:0"),
            &format!("{upstream}://{}", ports.address(0)),
            &more,
        );
        let proxy = Proxy::run(&format!("http: {{allow: {origin}}}\n{route}"), &[]);
        await_servers(&proxy, "up", json!([false]));

        let mut scanner = proxy.client();
        scanner.send("scan");
        proxy.api().until("sessions/1", |it| it["packets"]["client"] == 1);
        assert!(!service.was_contacted());

        let mut player = proxy.client();
        ["join", "move"].iter().for_each(|text| player.send(text));
        assert_eq!(next_call(&service), "POST /start HTTP/1.1");
        let _server = Server::echo_at(upstream, ports.address(0));
        ["join", "move"].iter().for_each(|text| player.expect(text));
        assert!(!service.was_contacted());

        assert_eq!(proxy.api().ask("DELETE sessions/2").status, 204);
        assert_eq!(next_call(&service), "POST /stop HTTP/1.1");
    });
}

#[test]
fn a_session_gives_up_on_its_server_when_the_time_that_a_script_gave_has_passed() {
    let (dead, script) =
        (DeadPort::new(Tcp), "function on_connect(session) session:wait_for_server(1) end");
    let proxy =
        Proxy::run(&Proxy::config("ws://:0", &dead.url, "scripts: a.lua"), &[("a.lua", script)]);
    let mut client = proxy.client();
    client.send("hello");
    assert_eq!(client.close_frame().1, "upstream_refused");
    proxy.await_metric("dropped_packets_total", 1);
}
