//! The corners of RFC 6455, in literal bytes.

use std::io::{Read, Write};

use crate::support::Transport::{Udp, Ws};
use crate::support::tungstenite::Message;
use crate::support::*;

const FIN: u8 = 0x80;
const CONTINUATION: u8 = 0;
const TEXT: u8 = 1;
const BINARY: u8 = 2;
const CLOSE: u8 = 8;
const PING: u8 = 9;
const PONG: u8 = 10;

/// As a client sends it.
fn frame(first_byte: u8, payload: &[u8]) -> Vec<u8> {
    const MASK: [u8; 4] = [0x37, 0xfa, 0x21, 0x3d];
    let length = match payload.len() {
        short @ ..126 => vec![0x80 | short as u8],
        medium @ ..65_536 => [&[0x80 | 126][..], &(medium as u16).to_be_bytes()].concat(),
        long => [&[0x80 | 127][..], &(long as u64).to_be_bytes()].concat(),
    };
    let masked = payload.iter().zip(MASK.iter().cycle()).map(|(byte, mask)| byte ^ mask);
    [first_byte].into_iter().chain(length).chain(MASK).chain(masked).collect()
}

#[test]
fn fragments_make_one_packet_around_control_frames_and_through_a_character() {
    let server = Server::echo(Ws);
    let proxy = Proxy::between(Ws, &server, "");
    let mut client = proxy.client();
    let frames = [
        frame(TEXT, b"gr\xc3"),
        frame(FIN | PING, &[7; 125]),
        frame(CONTINUATION, b""),
        frame(FIN | PONG, b"unasked"),
        frame(FIN | CONTINUATION, b"\xbcn"),
    ];
    frames.concat().iter().for_each(|&byte| client.stream().write_all(&[byte]).unwrap());
    assert_eq!(client.websocket().read().unwrap(), Message::Pong(vec![7; 125].into()));
    client.expect("grün");
    proxy.await_metric("packets_total from=client", 1);
}

#[test]
fn each_form_of_length_is_read_at_its_edges() {
    let server = Server::echo(Ws);
    let proxy = Proxy::between(Ws, &server, "");
    let mut client = proxy.client();
    for length in [0, 125, 126, 65_535, 65_536] {
        client.stream().write_all(&frame(FIN | BINARY, &noise(length, length))).unwrap();
        client.expect(noise(length, length));
    }
}

#[test]
fn what_came_before_a_violation_is_delivered_and_nothing_after_it() {
    let endless = [frame(BINARY, b""), frame(CONTINUATION, &[0; 60_000]).repeat(3)].concat();
    let cases = [
        ("a long ping", frame(FIN | PING, &[0; 126]), 1002),
        ("a reserved control frame", frame(FIN | 11, b""), 1002),
        ("a message inside another", frame(BINARY, b"a").repeat(2), 1002),
        ("half a close code", frame(FIN | CLOSE, &[3]), 1002),
        ("a code that is not for the wire", frame(FIN | CLOSE, &1005_u16.to_be_bytes()), 1002),
        ("a code below the range", frame(FIN | CLOSE, &999_u16.to_be_bytes()), 1002),
        ("a reason that is not UTF-8", frame(FIN | CLOSE, b"\x03\xe8\xff"), 1007),
        ("half a character", [frame(TEXT, b"\xc3"), frame(FIN, b"")].concat(), 1007),
        ("fragments past the ceiling", endless, 1009),
    ];
    let server = Server::manual(Ws);
    let proxy = Proxy::between(Ws, &server, "limits: {packet_size: 64KiB}");
    for (what, violation, code) in cases {
        let (mut client, mut far) = proxy.session(&server);
        let frames = [frame(FIN | BINARY, b"before"), violation, frame(FIN | BINARY, b"after")];
        client.stream().write_all(&frames.concat()).unwrap();
        assert_eq!(client.close_frame().0, code, "{what}");
        far.expect("before");
        far.close_frame();
    }
}

#[test]
fn a_close_without_a_code_is_answered_in_kind_and_is_a_normal_end() {
    let server = Server::manual(Ws);
    let proxy = Proxy::between(Ws, &server, "");
    let (mut client, mut far) = proxy.session(&server);
    let frames = [frame(FIN | CLOSE, b""), frame(FIN | BINARY, b"too late")];
    client.stream().write_all(&frames.concat()).unwrap();
    assert_eq!(client.websocket().read().unwrap(), Message::Close(None));
    assert_eq!(far.close_frame(), (1000, "client_closed".into()));
}

#[test]
fn a_masked_frame_from_the_server_ends_the_session() {
    let server = Server::manual(Ws);
    let proxy = Proxy::between(Ws, &server, "");
    let (mut client, mut far) = proxy.session(&server);
    far.stream().write_all(&frame(FIN | BINARY, b"masked")).unwrap();
    far.expect_end(1002);
    assert_eq!(client.close_frame(), (1011, "protocol_error".into()));
}

#[test]
fn pongs_for_a_client_that_does_not_read_them_do_not_pile_up() {
    let server = Server::manual(Udp);
    let proxy = Proxy::between(Ws, &server, "");
    let (mut client, mut far) = proxy.session(&server);
    let (memory, pings) = (proxy.peak_memory(), frame(FIN | PING, &[0; 125]).repeat(1000));
    (0..150).for_each(|_| client.stream().write_all(&pings).unwrap());
    client.send("done");
    far.expect("done");
    assert!(proxy.peak_memory() < memory + (8 << 20));
    far.send("still served");
    client.expect("still served");
}

#[test]
fn an_upgrade_that_promises_a_body_does_not_hold_a_seat() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "limits: {sessions: 1, idle: 1s}");
    for promise in ["Content-Length: 100", "Transfer-Encoding: chunked"] {
        let mut client = Peer::connect(&format!("tcp://{}", proxy.address()));
        let request = format!(
            "GET / HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n{promise}\r\n\
             Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
        );
        client.stream().write_all(request.as_bytes()).unwrap();
        let mut answer = Vec::new();
        client.stream().read_to_end(&mut answer).expect(promise);
        assert!(answer.starts_with(b"HTTP/1.1 101"), "{promise}: {}", answer.escape_ascii());
        // The seat is given up just after the hang-up.
        proxy.await_metric("sessions_active", 0);
    }
}
