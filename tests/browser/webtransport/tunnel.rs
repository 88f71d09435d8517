//! The operator's own certificate, and a WebTransport server behind the proxy.

use wtransport::Identity;
use wtransport::endpoint::ConnectOptions;

use super::client::{self, Wt};
use super::{SIZES, reload, served};
use crate::support::Transport::{Tcp, Udp, Ws};
use crate::support::*;

const TLS: &str = "tls: {cert: cert.pem, key: key.pem}";

fn identity() -> (Identity, [String; 2]) {
    let identity = Identity::self_signed(["localhost", "127.0.0.1"]).unwrap();
    let cert = identity.certificate_chain().as_slice()[0].to_pem();
    let key = identity.private_key().to_secret_pem();
    (identity, [cert, key])
}

fn far_end(listen: &str, server: &Server, more: &str, [cert, key]: &[String; 2]) -> Proxy {
    let config = Proxy::config(listen, &server.url, &format!("{TLS}\n{more}"));
    Proxy::run(&config, &[("cert.pem", cert), ("key.pem", key)])
}

fn near_end(listen: &str, upstream: &str, more: &str, ca: &str) -> Proxy {
    let config = Proxy::config(listen, upstream, &format!("tls: {{ca: ca.pem}}\n{more}"));
    Proxy::run(&config, &[("ca.pem", ca)])
}

/// The far end and the near end of a tunnel for UDP clients.
pub fn pair(server: &Server) -> (Proxy, Proxy) {
    let (_, pem) = identity();
    let far = far_end("wt://:0/game", server, "", &pem);
    let near = near_end("udp://:0", &format!("{}/x?y=z", far.url()), "source: 127.0.7.7", &pem[0]);
    (far, near)
}

#[test]
fn datagrams_cross_a_tunnel_of_two_proxies() {
    let server = Server::echo(Udp);
    let (mut far, near) = pair(&server);
    let mut client = near.client();
    client.echo("hello");
    SIZES.into_iter().for_each(|size| client.echo(noise(size, size)));
    assert!(far.await_log("session opened")["client"].as_str().unwrap().starts_with("127.0.7.7:"));

    far.signal(Signal::INT);
    near.await_metric("sessions_closed_total reason=server_closed", 1);
    assert_eq!(far.wait(), 0);
}

#[test]
fn a_stream_crosses_a_tunnel_up_to_its_last_byte() {
    let (server, (_, pem)) = (Server::manual(Tcp), identity());
    let far = far_end("wt://:0", &server, "", &pem);
    let near = near_end("tcp://:0", &far.url(), "", &pem[0]);
    let (mut client, mut game) = (near.client(), server.accept());
    let packets = || (0..200).map(|it| noise(it, 50_000));
    std::thread::scope(|scope| {
        scope.spawn(move || packets().for_each(|packet| game.send(packet)));
        packets().for_each(|packet| assert!(client.receive() == packet));
    });
    near.await_metric("sessions_closed_total reason=server_closed", 1);
}

#[test]
fn a_request_crosses_webtransport_in_both_directions() {
    let (server, (_, pem)) = (Server::manual(Ws), identity());
    let far = far_end("wt://:0/game", &server, "origins: ['https://a.test']", &pem);
    let near = near_end("ws://:0", &far.url(), "origins: ['*']", &pem[0]);
    let dial = |origin| {
        let url = format!("{}/rooms/7?name=Bob&ticket=secret", near.url());
        Dial::to(&url).header("Origin", origin).header("Cookie", "id=1")
    };
    let (_client, game) = (dial("https://a.test").connect(), server.accept());
    assert_eq!(game.target, "/rooms/7?name=Bob");
    let names = ["Origin", "Cookie", "X-Forwarded-Proto"];
    assert_eq!(names.map(|name| &game.headers[name]), ["https://a.test", "id=1", "https"]);
    assert_eq!(refusal(dial("https://b.test")), "403 upstream_denied");
}

#[test]
fn a_server_that_is_not_trusted_or_refuses_or_is_silent_has_its_reason() {
    let (server, (_, pem), (_, other)) = (Server::echo(Udp), identity(), identity());
    let (far, silent) = (far_end("wt://:0/game", &server, "", &pem), Server::manual(Udp));
    for (url, ca, reason) in [
        (far.url(), &other[0], "upstream_tls"),
        (far.url().replace("/game", "/other"), &pem[0], "upstream_denied"),
        (format!("wt://{}", silent.address), &pem[0], "upstream_timeout"),
    ] {
        let near = near_end("ws://:0", &url, "limits: {handshake: 3s}", ca);
        assert!(Dial::to(&near.url()).attempt().is_err());
        near.await_metric(&format!("sessions_refused_total reason={reason}"), 1);
    }
    assert_eq!(far.metric("sessions_total"), 0);
}

#[test]
fn the_operators_certificate_is_shown_and_reloads_under_traffic() {
    let (server, (old, pem), (new, [cert, key])) = (Server::echo(Udp), identity(), identity());
    let listen = "[ws://:0, wt://:0]";
    let proxy = far_end(listen, &server, "", &pem);
    let connect = |identity: &Identity| {
        let config = client::trusting(identity.certificate_chain().as_slice()[0].hash());
        let url = format!("https://{}", client::address(&proxy));
        Wt::with(config, ConnectOptions::builder(url).build())
    };
    let mut early = connect(&old).unwrap();
    assert_eq!(served(&proxy, "/")["hashes"], serde_json::json!([]));

    proxy.folder.write("cert.pem", &cert);
    proxy.folder.write("key.pem", &key);
    reload(&proxy, &Proxy::config(listen, &server.url, TLS));
    connect(&new).unwrap().echo("new");
    assert!(connect(&old).is_err());
    proxy.await_metric("sessions_refused_total reason=tls_handshake", 1);
    early.echo("old");
    assert!(proxy.logged("made a WebTransport certificate").is_empty());
}
