//! Clients that name their server, by `prefix` or by `path`, and what Emscripten sends first.

use std::net::Ipv6Addr;

use super::prefixed;
use crate::support::Transport::{Tcp, Udp, Ws};
use crate::support::*;

const PORT_MESSAGE: &[u8] = b"\xff\xff\xff\xffport\x1e\x61";

fn allowing(servers: &[&Server]) -> String {
    format!("allow: {:?}", servers.iter().map(|server| &server.url).collect::<Vec<_>>())
}

#[test]
fn a_prefix_names_each_packets_server_and_each_replys_source() {
    each([Ws, Tcp], |listen| {
        let (one, two) = (Server::echo(Udp), Server::echo_at(Udp, ([127, 0, 0, 2], 0)));
        let proxy = Proxy::route(&format!("{listen}://:0"), "prefix", &allowing(&[&one, &two]));
        let mut client = proxy.client();
        let port = two.address.port();
        client.echo([127, 0, 0, 2, (port >> 8) as u8, port as u8, b'!']);
        client.echo(prefixed(one.address, ""));
        client.echo(prefixed(one.address, [b'x'; 65_507]));
        assert_eq!(two.transcript(), ["!"]);
        assert_eq!(one.transcript(), [String::new(), "x".repeat(65_507)]);
        assert_eq!(one.heard()[0].0.port(), two.heard()[0].0.port(), "a session has one socket");
        proxy.await_metric("bytes_total from=server", 1 + 65_507);
        assert_eq!(proxy.metric("bytes_total from=client"), 1 + 65_507);
    });
}

#[test]
fn a_short_prefix_costs_that_packet_alone() {
    each([Ws, Tcp], |listen| {
        let server = Server::echo(Udp);
        let proxy = Proxy::route(&format!("{listen}://:0"), "prefix", &allowing(&[&server]));
        let (mut client, whole) = (proxy.client(), prefixed(server.address, "whole"));
        (0..6).for_each(|length| client.send(&whole[..length]));
        client.echo(whole);
        assert_eq!(proxy.metric("dropped_packets_total from=client reason=short_prefix"), 6);
    });
}

#[test]
fn a_prefix_does_not_count_toward_the_packet_size() {
    each([Ws, Tcp], |listen| {
        let server = Server::echo(Udp);
        let more = allowing(&[&server]) + "\nlimits: {packet_size: 100}";
        let proxy = Proxy::route(&format!("{listen}://:0"), "prefix", &more);
        let mut client = proxy.client();
        client.send(prefixed(server.address, [0; 101]));
        client.echo(prefixed(server.address, [0; 100]));
        assert_eq!(proxy.metric("dropped_packets_total reason=oversized"), 1);
    });
}

#[test]
fn scripts_see_the_payload_and_the_server_but_not_the_prefix() {
    let script =
        "function on_packet(p) p:replace(p.data .. ' ' .. p.server_ip .. ':' .. p.server_port) end";
    let server = Server::echo(Udp);
    let config = Proxy::config("ws://:0", "prefix", &(allowing(&[&server]) + "\nscripts: s.lua"));
    let proxy = Proxy::run(&config, &[("s.lua", script)]);
    let (mut client, address) = (proxy.client(), server.address);
    client.send(prefixed(address, "to"));
    client.expect(prefixed(address, format!("to {address} {address}")));
}

#[test]
fn a_path_names_the_server_with_or_without_its_protocol() {
    each(["", "/play/eu"], |base| {
        let servers =
            [Server::echo(Udp), Server::echo(Tcp), Server::echo_at(Udp, (Ipv6Addr::LOCALHOST, 0))];
        let proxy = Proxy::route(&format!("ws://:0{base}"), "path", &allowing(&servers.each_ref()));
        for server in &servers {
            let place = format!("{}/{}", server.address.ip(), server.address.port());
            let paths = [
                format!("{}/{place}", server.transport),
                format!("{place}/"),
                format!("{place}?name=a"),
            ];
            for path in &paths {
                Peer::connect(&format!("ws://{}{base}/{path}", proxy.address())).echo(path);
            }
            assert_eq!(server.transcript(), paths);
        }
    });
}

#[test]
fn a_path_may_give_a_name() {
    let server = Server::echo(Udp);
    let port = server.address.port();
    let proxy = Proxy::route("ws://:0", "path", &format!("allow: udp://localhost:{port}"));
    Peer::connect(&format!("ws://{}/udp/localhost/{port}", proxy.address())).echo("hello");
}

#[test]
fn a_path_that_names_nothing_is_refused() {
    let server = Server::echo(Udp);
    let proxy = Proxy::route("ws://:0", "path", &allowing(&[&server]));
    let whole = format!("udp/127.0.0.1/{}/more", server.address.port());
    for path in ["", "udp", "udp/127.0.0.1/0", "udp/127.0.0.1/65536", "udp/%ff/1", &whole] {
        assert_eq!(
            refusal(Dial::to(&format!("ws://{}/{path}", proxy.address()))),
            "403 bad_destination",
            "{path}"
        );
    }
}

#[test]
fn emscriptens_port_message_is_dropped_in_every_mode() {
    let fixed = Transport::ALL.map(|upstream| ("fixed", upstream));
    each(
        [&fixed[..], &[("path", Udp), ("path", Tcp), ("prefix", Udp)]].concat(),
        |(mode, upstream)| {
            let server = Server::echo(upstream);
            let proxy = match mode {
                "fixed" => Proxy::between(Ws, &server, ""),
                _ => Proxy::route("ws://:0", mode, &allowing(&[&server])),
            };
            let url = format!("ws://{}/127.0.0.1/{}", proxy.address(), server.address.port());
            let mut client = Dial::to(&url).header("Sec-WebSocket-Protocol", "binary").connect();
            client.send(PORT_MESSAGE);
            client.echo(if mode == "prefix" {
                prefixed(server.address, "game")
            } else {
                b"game".into()
            });
            assert_eq!(server.transcript(), ["game"]);
            assert_eq!(proxy.metric("dropped_packets_total from=client reason=port_message"), 1);
        },
    );
}

#[test]
fn the_port_message_does_not_end_a_raw_stream() {
    let server = Server::echo(Tcp);
    let proxy = Proxy::between(Ws, &server, "framing: raw");
    let mut client = proxy.client();
    client.send(PORT_MESSAGE);
    client.echo(b"\0\0\0\x01!");
}

#[test]
fn only_a_websockets_first_message_can_be_the_port_message() {
    each(Transport::ALL, |listen| {
        let server = Server::echo(Udp);
        let proxy = Proxy::between(listen, &server, "");
        let mut client = proxy.client();
        if listen == Ws {
            client.echo([PORT_MESSAGE, b"and more"].concat());
        }
        client.echo(PORT_MESSAGE);
    });
}
