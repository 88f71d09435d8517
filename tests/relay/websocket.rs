//! What is special to WebSocket: the handshake, text, close codes, pings and broken frames.

use std::io::Write;
use std::time::{Duration, Instant};

use crate::support::Transport::{Tcp, Udp, Ws};
use crate::support::tungstenite::Message;
use crate::support::tungstenite::protocol::CloseFrame;
use crate::support::*;

const PROTOCOL: &str = "Sec-WebSocket-Protocol";

#[test]
fn binary_is_echoed_if_it_is_offered() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "");
    for (offer, echoed) in [("binary", "binary"), ("base64, binary", "binary"), ("quake", "quake")]
    {
        assert_eq!(
            Dial::to(&proxy.url()).header(PROTOCOL, offer).connect().headers[PROTOCOL],
            echoed
        );
    }
    assert!(!proxy.client().headers.contains_key(PROTOCOL));
}

#[test]
fn a_websocket_server_gets_its_own_path_and_chooses_the_subprotocol() {
    let server = Server::manual(Ws);
    let proxy = Proxy::route("ws://:0", &format!("{}/rooms/1?key=2", server.url), "");
    let client = Dial::to(&proxy.url()).header(PROTOCOL, "binary, v2").connect();
    let far = server.accept();
    assert_eq!(far.target, "/rooms/1?key=2");
    assert_eq!(far.headers["Host"], server.address.to_string());
    assert_eq!(far.headers[PROTOCOL], "binary, v2");
    assert_eq!(client.headers[PROTOCOL], "v2");
}

#[test]
fn text_stays_text_and_binary_stays_binary() {
    let server = Server::manual(Ws);
    let proxy = Proxy::between(Ws, &server, "");
    let (mut client, mut far) = proxy.session(&server);
    for message in [Message::text("grüß"), Message::binary("grüß"), Message::text("")] {
        client.websocket().send(message.clone()).unwrap();
        assert_eq!(far.websocket().read().unwrap(), message);
        far.websocket().send(message.clone()).unwrap();
        assert_eq!(client.websocket().read().unwrap(), message);
    }
}

#[test]
fn text_reaches_other_transports_as_its_bytes() {
    each([Udp, Tcp], |upstream| {
        let server = Server::echo(upstream);
        let proxy = Proxy::between(Ws, &server, "");
        let mut client = proxy.client();
        client.websocket().send(Message::text("grüß")).unwrap();
        assert_eq!(client.websocket().read().unwrap(), Message::binary("grüß"));
    });
}

#[test]
fn a_close_code_crosses_after_the_last_packet_and_is_answered() {
    each(["client", "server"], |closer| {
        let server = Server::manual(Ws);
        let proxy = Proxy::between(Ws, &server, "");
        let (client, far) = proxy.session(&server);
        let (mut leaving, mut staying) =
            if closer == "client" { (client, far) } else { (far, client) };
        leaving.send("last");
        leaving
            .websocket()
            .close(Some(CloseFrame { code: 4321.into(), reason: "gg".into() }))
            .unwrap();
        staying.expect("last");
        assert_eq!(staying.close_frame(), (4321, "gg".into()));
        leaving.expect_end(4321);
        proxy.await_metric(&format!("sessions_closed_total reason={closer}_closed"), 1);
    });
}

#[test]
fn a_ping_is_answered_and_goes_no_further() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "");
    let mut client = proxy.client();
    client.websocket().send(Message::Ping("42".into())).unwrap();
    assert_eq!(client.websocket().read().unwrap(), Message::Pong("42".into()));
    client.echo("packet");
    assert_eq!(server.transcript(), ["packet"]);
}

#[test]
fn pings_keep_a_quiet_client_and_find_out_a_vanished_one() {
    let (server, idle) = (Server::echo(Udp), Duration::from_secs(2));
    let proxy = Proxy::between(Ws, &server, "limits: {idle: 2s}");
    let (mut quiet, started) = (proxy.client(), Instant::now());
    quiet.echo("hello");
    let descriptors = proxy.descriptors().len();
    let _vanished = proxy.client();

    // Reading answers them. A front end would see as much traffic as this client does.
    while started.elapsed() < idle * 3 / 2 {
        assert!(quiet.websocket().read().unwrap().is_ping());
    }
    quiet.echo("still here");
    proxy.await_metric("sessions_closed_total reason=idle", 1);
    eventually("its sockets are freed", || proxy.descriptors().len() == descriptors);
    quiet.echo("and still");
}

#[test]
fn a_broken_frame_costs_its_session_alone() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "");
    let mut bystander = proxy.client();
    let frames: [(&str, &[u8], u16); 7] = [
        ("unmasked", b"\x82\x01x", 1002),
        ("reserved bit", b"\xc2\x80\0\0\0\0", 1002),
        ("unknown opcode", b"\x83\x80\0\0\0\0", 1002),
        ("continuation of nothing", b"\x80\x80\0\0\0\0", 1002),
        ("fragmented ping", b"\x09\x80\0\0\0\0", 1002),
        ("text that is not UTF-8", b"\x81\x81\0\0\0\0\xff", 1007),
        ("endless", b"\x82\xff\x7f\xff\xff\xff\xff\xff\xff\xff\0\0\0\0", 1009),
    ];
    for (what, frame, code) in frames {
        let mut client = proxy.client();
        client.stream().write_all(frame).unwrap();
        assert_eq!(client.close_frame().0, code, "{what}");
        bystander.echo(what);
    }
    assert_eq!(proxy.metric("sessions_closed_total reason=protocol_error"), 6);
    assert_eq!(proxy.metric("sessions_closed_total reason=oversized"), 1);
    assert_eq!(server.transcript(), frames.map(|frame| frame.0));
}

#[test]
fn a_frame_that_comes_with_the_request_is_not_lost() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "");
    let mut eager = Peer::connect(&format!("tcp://{}", proxy.address()));
    let request = b"GET / HTTP/1.1\r\nHost: x\r\nConnection: keep-alive, Upgrade\r\nUpgrade: WebSocket\r\n\
        Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n\x82\x82\0\0\0\0hi";
    eager.stream().write_all(request).unwrap();
    eventually("the server has it", || server.transcript() == ["hi"]);
}

#[test]
fn a_request_that_is_no_upgrade_is_told_so() {
    let server = Server::manual(Tcp);
    let proxy = Proxy::between(Ws, &server, "");
    let answer = get(proxy.address(), "/");
    assert_eq!((answer.status, answer.header("Upgrade")), (426, Some("websocket")));
    assert!(answer.body.starts_with("bad_request: "), "{answer:?}");
    assert_eq!(http(proxy.address(), "\x16\x03\x01 no HTTP\r\n\r\n").status, 400);
    proxy.await_metric("sessions_refused_total reason=bad_request", 2);
    assert!(!server.was_contacted());
}
