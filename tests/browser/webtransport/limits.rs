//! Clients that are refused, that stall, or that send too much.

use std::time::Duration;

use wtransport::proto::frame::Frame;
use wtransport::proto::headers::Headers;

use super::client::{self, Way, Wt, wait};
use super::proxy;
use crate::support::Transport::{Udp, Ws};
use crate::support::*;

/// A connection on which nothing has been asked.
fn quic(proxy: &Proxy) -> quinn::Connection {
    let (config, address) = (client::config(proxy).quic_config().clone(), client::address(proxy));
    wait(async {
        let endpoint = quinn::Endpoint::client(([127, 0, 0, 1], 0).into()).unwrap();
        endpoint.connect_with(config, address, "localhost").unwrap().await.unwrap()
    })
}

fn status(proxy: &Proxy, changes: &[(&str, &str)]) -> String {
    let usual = [(":method", "CONNECT"), (":protocol", "webtransport"), (":path", "/game")];
    let (mut request, quic) = (Vec::new(), quic(proxy));
    let headers: Headers = usual.iter().chain(changes).copied().collect();
    headers.generate_frame().write(&mut request).unwrap();
    let answer = wait(async {
        let (mut send, mut receive) = quic.open_bi().await.unwrap();
        send.write_all(&request).await.unwrap();
        receive.read_to_end(1000).await.unwrap()
    });
    let frame = Frame::read(&mut &answer[..]).unwrap().unwrap();
    Headers::with_frame(&frame).unwrap().get(":status").unwrap().into()
}

#[test]
fn a_refusal_has_its_status_and_is_counted() {
    let server = Server::echo(Udp);
    let more = "origins: [https://game.test]\nlimits: {sessions_per_ip: 1}";
    let proxy = Proxy::route("wt://:0/game", &server.url, more);
    let origin = ("origin", "https://game.test");
    let mut admitted = Wt::attempt(&proxy, "/game", &[origin]).unwrap();
    for (change, wanted, reason, count) in [
        ((":path", "/other"), "404", "no_route", 1),
        (("origin", "https://other.test"), "403", "origin_denied", 1),
        (origin, "429", "ip_session_limit", 1),
        ((":method", "GET"), "400", "bad_request", 1),
        (("x", "y\norigin:https://game.test"), "400", "bad_request", 2),
    ] {
        assert_eq!(status(&proxy, &[change]), wanted);
        proxy.await_metric(&format!("sessions_refused_total reason={reason}"), count);
    }
    admitted.echo("unharmed");
}

#[test]
fn a_stalled_request_ends_at_the_handshake_limit() {
    let server = Server::echo(Udp);
    let proxy = proxy(&server, "limits: {handshake: 2s}");
    let stalled = quic(&proxy);
    assert!(matches!(wait(stalled.closed()), quinn::ConnectionError::ApplicationClosed(_)));
    proxy.await_metric("sessions_refused_total reason=handshake_timeout", 1);
}

#[test]
fn an_oversized_packet_costs_only_itself() {
    let server = Server::echo(Udp);
    let proxy = proxy(&server, "limits: {packet_size: 500}");
    let mut client = Wt::connect(&proxy, "/");
    for way in [Way::Datagram, Way::Single, Way::Ordered] {
        client.send(way, [0; 501]);
    }
    proxy.await_metric("dropped_packets_total reason=oversized", 3);
    client.send(Way::Ordered, "unharmed");
    assert_eq!(client.receive().1, b"unharmed");
}

#[test]
fn unfinished_streams_are_bounded_and_given_up() {
    let server = Server::echo(Udp);
    let proxy = proxy(&server, "");
    let mut client = Wt::connect(&proxy, "/");
    let mut unfinished = Vec::new();
    let open =
        async || tokio::time::timeout(Duration::from_millis(50), client.session.open_uni()).await;
    while let Ok(stream) = wait(open()) {
        unfinished.push(wait(stream.unwrap()).unwrap());
        assert!(unfinished.len() < 64);
    }
    client.echo("unharmed");
    unfinished.iter_mut().for_each(|stream| _ = wait(stream.stopped()));
    drop(unfinished);
    client.send(Way::Single, "whole");
    assert_eq!(client.receive().1, b"whole");
    assert_eq!(server.transcript(), ["unharmed", "whole"]);
}

#[test]
fn a_client_that_does_not_read_holds_its_server_up() {
    let server = Server::manual(Ws);
    let proxy = proxy(&server, "");
    let (_client, mut game) = (Wt::connect(&proxy, "/"), server.accept());
    game.stream().set_write_timeout(Some(Duration::from_millis(500))).unwrap();
    let sent = (0..2000).take_while(|_| game.try_send(&[0; 50_000]).is_ok()).count();
    assert!(sent < 2000);
    assert_eq!(proxy.metric("dropped_packets_total"), 0);
}

#[test]
fn a_quiet_client_is_not_idle() {
    let server = Server::echo(Udp);
    let proxy = Proxy::route("[udp://:0, wt://:0]", &server.url, "limits: {idle: 1s}");
    let mut quiet = Wt::connect(&proxy, "/");
    for count in 1..=2 {
        proxy.client().echo("a UDP client tells the time");
        proxy.await_metric("sessions_closed_total reason=idle", count);
    }
    quiet.echo("still here");
}

#[test]
fn a_port_is_for_udp_or_for_webtransport() {
    let folder = Folder::with(&[]);
    folder
        .write("config.yaml", &Proxy::config("[udp://:4433, wt://:4433]", "udp://127.0.0.1:1", ""));
    let checked = finish(&mut tollbridge(&folder, &["check", "config.yaml"]));
    assert!(checked.stderr.contains("`wt`, `rtc` and `udp` use the same ones"), "{checked:?}");
}
