//! Clients that are refused before a TLS or QUIC handshake costs a signature.

use std::io::Write;
use std::net::TcpStream;

use rustls::version::TLS13;
use serde_json::json;
use wtransport::error::{ConnectingError, ConnectionError};

use super::secure::{self, Client};
use super::webtransport::client::Wt;
use crate::support::Transport::Udp;
use crate::support::*;

const SCHEMES: [&str; 3] = ["wss", "tls", "wt"];
const NOT_SHARED: &str = "clients: {shared: []}";

fn start(scheme: &str, server: &Server, more: &str) -> Proxy {
    match scheme {
        "wt" => Proxy::route("wt://:0", &server.url, more),
        _ => secure::route(&format!("{scheme}://:0"), &server.url, more),
    }
}

/// Whether the proxy has signed a handshake. No session comes of it.
fn is_signed(proxy: &Proxy) -> bool {
    if !proxy.url().starts_with("wt") {
        return secure::handshake(proxy.address(), "127.0.0.1").is_ok();
    }
    let attempt = Wt::attempt(proxy, "/", &[("origin", "https://elsewhere.test")]);
    !matches!(attempt, Err(ConnectingError::ConnectionError(ConnectionError::ConnectionClosed(_))))
}

#[test]
fn a_denied_address_gets_no_handshake() {
    each(SCHEMES, |scheme| {
        let proxy = start(scheme, &Server::echo(Udp), "clients: {deny: 127.0.0.1}");
        assert!(!is_signed(&proxy));
        proxy.await_metric("sessions_refused_total reason=client_denied", 1);
    });
}

#[test]
fn handshakes_are_held_to_the_connection_rate() {
    each(SCHEMES, |scheme| {
        let more = format!("{NOT_SHARED}\nlimits: {{connects_per_second: 1}}");
        let proxy = start(scheme, &Server::echo(Udp), &more);
        let signed = (0..600).take_while(|_| is_signed(&proxy)).count();
        assert!((256..600).contains(&signed), "{signed}");
        proxy.await_metric("sessions_refused_total reason=connect_rate", 1);
    });
}

#[test]
fn a_banned_address_gets_only_enough_handshakes_to_be_told() {
    each(SCHEMES, |scheme| {
        let proxy = start(scheme, &Server::echo(Udp), NOT_SHARED);
        proxy.api().send("POST bans", json!({"address": "127.0.0.1", "reason": "aimbot"}));
        if scheme == "wss" {
            let mut page = Client::connect(&format!("{}/?tollbridge=2", proxy.url()));
            page.send_all(&[b"\x05\0\0\0\0\0\x01".into(), b"\x01\0\x01\0\0\0\x01game".into()]);
            let ban = std::iter::repeat_with(|| page.receive()).find(|frame| frame[0] == 9);
            assert!(String::from_utf8_lossy(&ban.unwrap()).contains("aimbot"));
        }
        let signed = (0..50).take_while(|_| is_signed(&proxy)).count();
        assert!(if scheme == "tls" { signed == 0 } else { (7..50).contains(&signed) }, "{signed}");
    });
}

#[test]
fn any_route_of_the_port_can_let_an_address_through() {
    let (server, ports) = (Server::echo(Udp), Ports::reserve());
    let route = |name: &str, deny: &str| {
        let ends = format!("listen: 'wss://:{}/{name}', upstream: '{}'", ports.first, server.url);
        format!(
            "  {name}: {{{ends}, tls: {{cert: cert.pem, key: key.pem}}, clients: {{deny: {deny}}}}}\n"
        )
    };
    for (second, is_open) in [("127.0.0.2", true), ("127.0.0.0/8", false)] {
        let _proxy =
            secure::run(&format!("routes:\n{}{}", route("a", "127.0.0.1"), route("b", second)));
        assert_eq!(secure::handshake(ports.address(0), "127.0.0.1").is_ok(), is_open);
    }
}

#[test]
fn a_front_end_is_judged_by_its_client() {
    let (server, more) =
        (Server::echo(Udp), "trusted_proxies: 127.0.0.1\nclients: {allow: 127.7.0.1}");
    assert!(is_signed(&start("wss", &server, more)));
    each(["wss", "tls"], |scheme| {
        let proxy = start(scheme, &server, &format!("{more}\nproxy_protocol: {{accept: true}}"));
        for (client, is_allowed) in [("127.7.0.1", true), ("127.7.0.2", false)] {
            let mut socket = TcpStream::connect(proxy.address()).unwrap();
            write!(socket, "PROXY TCP4 {client} 127.0.0.1 1 2\r\n").unwrap();
            let signed = secure::connection(&TLS13, "127.0.0.1").complete_io(&mut socket);
            assert_eq!(signed.is_ok(), is_allowed);
        }
    });
}
