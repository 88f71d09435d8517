//! `on_kick`, and packets that a filter refuses by rewriting them.

use std::io::Write;

use rustix::process::Signal;
use serde_json::json;

use crate::support::Transport::{Tcp, Udp, Ws};
use crate::support::*;

const SCRIPT: &str = r#"
    function on_packet(packet, session)
      if packet.data == "misbehave" then session:close("rude") end
      if packet.data == "cheat" then session:ban(600, "cheating") end
      if packet.data == "spam" then packet:replace("noop", "chat_flood") end
    end
    function on_kick(session, reason)
      session:send_to_client("goodbye: " .. reason)
      session:send_to_server("left: " .. reason)
    end"#;

#[test]
fn both_sides_get_the_goodbye_whoever_ends_the_session() {
    each_pairing(|listen, upstream| {
        let server = Server::manual(upstream);
        let config = Proxy::config(&format!("{listen}://:0"), &server.url, "scripts: a.lua");
        let mut proxy = Proxy::run(&(config + "drain: 0s"), &[("a.lua", SCRIPT)]);
        for (nth, reason) in (1..).zip(["rude", "cheating", "kicked", "banned", "shutdown"]) {
            let mut client = Dial::to(&proxy.url()).from([127, 0, 0, 1 + nth]).connect();
            client.send("hello");
            let mut far = server.accept();
            far.expect("hello");
            match reason {
                "rude" => client.send("misbehave"),
                "cheating" => client.send("cheat"),
                "kicked" => drop(proxy.api().ask(&format!("DELETE sessions/{nth}"))),
                "banned" => drop(proxy.api().send("POST bans", json!({"address": "127.0.0.5"}))),
                _ => proxy.signal(Signal::TERM),
            }
            client.expect(format!("goodbye: {reason}"));
            far.expect(format!("left: {reason}"));
        }
        assert_eq!(proxy.wait(), 0);
    });
}

#[test]
fn a_player_who_leaves_is_not_kicked() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Ws, &server, SCRIPT, "");
    let mut client = proxy.client();
    client.echo("hello");
    drop(client);
    proxy.await_metric("sessions_closed_total", 1);
    proxy.client().echo("next");
    assert_eq!(server.transcript(), ["hello", "next"]);
}

#[test]
fn a_rewritten_packet_counts_as_a_drop_and_even_a_raw_stream_goes_on() {
    each([(Udp, Udp, ""), (Tcp, Ws, "framing: raw")], |(listen, upstream, more)| {
        let server = Server::manual(upstream);
        let proxy = Proxy::scripted(listen, &server, SCRIPT, more);
        let mut client = proxy.client();
        let mut send = |text: &str| match listen {
            Tcp => client.stream().write_all(text.as_bytes()).unwrap(),
            _ => client.send(text),
        };
        send("spam");
        let mut far = server.accept();
        far.expect("noop");
        send("hello");
        far.expect("hello");
        proxy.await_metric("dropped_packets_total reason=chat_flood", 1);
        assert_eq!(proxy.metric("sessions_closed_total"), 0);
    });
}
