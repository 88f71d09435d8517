//! How packets are marked off on a TCP side, against literal bytes.

use std::io::{Read, Write};
use std::net::Shutdown;

use crate::support::Transport::{Tcp, Udp, Ws};
use crate::support::*;

/// A session with TCP on one side: the peer there, and the peer on the other side.
fn tcp_and_other(
    listen: Transport,
    upstream: Transport,
    more: &str,
) -> (Peer, Peer, Proxy, Server) {
    let server = Server::manual(upstream);
    let proxy = Proxy::between(listen, &server, more);
    let mut client = proxy.client();
    match (listen, upstream) {
        (Udp, _) => client.send(""),
        // An empty packet, in every framing that this is used with.
        (_, Udp) => client.stream().write_all(&[0, 0]).unwrap(),
        _ => {}
    }
    let mut far = server.accept();
    match (listen, upstream) {
        (Udp, _) => expect_bytes(&mut far, &[0, 0]),
        (_, Udp) => far.expect(""),
        _ => {}
    }
    if listen == Tcp { (client, far, proxy, server) } else { (far, client, proxy, server) }
}

#[track_caller]
fn expect_bytes(peer: &mut Peer, wanted: &[u8]) {
    let mut found = vec![0; wanted.len()];
    peer.stream().read_exact(&mut found).unwrap();
    assert_eq!(found.escape_ascii().to_string(), wanted.escape_ascii().to_string());
}

/// What precedes a payload of 300 bytes, and what follows it.
const FRAMINGS: [(&str, &[u8], &[u8]); 8] = [
    ("u16be", b"\x01\x2c", b""),
    ("u16le", b"\x2c\x01", b""),
    ("u32be", b"\0\0\x01\x2c", b""),
    ("u32le", b"\x2c\x01\0\0", b""),
    ("varint", b"\xac\x02", b""),
    ("u24be", b"\0\x01\x2c", b""),
    ("{length: u16le, adjust: -2}", b"\x2e\x01", b""),
    ("line", b"", b"\n"),
];

#[test]
fn every_framing_is_written_and_read_as_documented() {
    each(FRAMINGS, |(framing, head, tail)| {
        for (listen, upstream) in [(Tcp, Ws), (Ws, Tcp)] {
            let (mut tcp, mut other, _proxy, _server) =
                tcp_and_other(listen, upstream, &format!("framing: {framing}"));
            let payload = [b'x'; 300];
            let wire = [head, &payload, tail].concat();
            other.send(payload);
            expect_bytes(&mut tcp, &wire);

            // Two in one write, and then one a byte at a time.
            tcp.stream().write_all(&wire.repeat(2)).unwrap();
            wire.iter().for_each(|&byte| tcp.stream().write_all(&[byte]).unwrap());
            (0..3).for_each(|_| other.expect(payload));
        }
    });
}

#[test]
fn across_from_udp_the_default_is_u16be() {
    each([(Tcp, Udp), (Udp, Tcp)], |(listen, upstream)| {
        let (mut tcp, mut udp, _proxy, _server) = tcp_and_other(listen, upstream, "# no framing");
        udp.send("abc");
        expect_bytes(&mut tcp, b"\0\x03abc");
        tcp.stream().write_all(b"\0\x02de\0\x01f").unwrap();
        udp.expect("de");
        udp.expect("f");
    });
}

#[test]
fn between_streams_the_default_is_raw() {
    each([(Tcp, Ws), (Ws, Tcp)], |(listen, upstream)| {
        let (mut tcp, mut ws, _proxy, _server) = tcp_and_other(listen, upstream, "# no framing");
        ["ab", "", "\ncd"].iter().for_each(|chunk| ws.send(chunk));
        expect_bytes(&mut tcp, b"ab\ncd");
        tcp.stream().write_all(b"\0\x09e").unwrap();
        ws.expect(b"\0\x09e");
    });
}

#[test]
fn a_message_that_the_framing_cannot_carry_closes_the_session() {
    let cases: [(_, &[u8], _, &[u8]); 2] = [
        ("line", b"two\nlines", "unframeable", b"last\n"),
        ("u16le", &[0; 65_536], "oversized", b"\x04\0last"),
    ];
    for (framing, packet, reason, last) in cases {
        let (mut tcp, mut ws, proxy, _server) =
            tcp_and_other(Ws, Tcp, &format!("framing: {framing}"));
        ws.send("last");
        ws.send(packet);
        expect_bytes(&mut tcp, last);
        tcp.expect_end(0);
        assert_eq!(ws.close_frame().1, reason);
        proxy.await_metric(&format!("dropped_packets_total from=client reason={reason}"), 1);
    }
}

#[test]
fn a_datagram_that_the_framing_cannot_carry_costs_only_itself() {
    let server = Server::manual(Tcp);
    let proxy = Proxy::between(Udp, &server, "framing: line");
    let mut udp = proxy.client();
    udp.send("two\nlines");
    udp.send("next");
    expect_bytes(&mut server.accept(), b"next\n");
    proxy.await_metric("dropped_packets_total from=client reason=unframeable", 1);
}

#[test]
fn a_length_that_never_ends_closes_the_session() {
    let (mut tcp, mut ws, proxy, _server) = tcp_and_other(Tcp, Ws, "framing: varint");
    tcp.stream().write_all(b"\x02ok\xff\xff\xff\xff\xff\xff").unwrap();
    ws.expect("ok");
    ws.expect_end(1011);
    proxy.await_metric("sessions_closed_total reason=protocol_error", 1);
}

#[test]
fn a_packet_that_the_streams_end_cuts_short_is_not_delivered() {
    let (mut tcp, mut ws, proxy, _server) = tcp_and_other(Ws, Tcp, "framing: u16be");
    tcp.stream().write_all(b"\0\x02ok\0\x09cut").unwrap();
    tcp.stream().shutdown(Shutdown::Write).unwrap();
    ws.expect("ok");
    ws.expect_end(1000);
    proxy.await_metric("dropped_packets_total from=server reason=protocol_error", 1);
}

#[test]
fn relay_takes_a_framing_and_a_decoders_settings_from_flags() {
    let server = Server::manual(Tcp);
    let script = "function on_packet(packet) packet:replace('sum ' .. packet.decoded.checksum) end";
    let folder = Folder::with(&[("a.lua", script)]);
    let mut command = tollbridge(&folder, &["relay", "ws://:0", &server.url, "--script", "a.lua"]);
    command.args(["--framing", "line", "--decoder", "{name: quake3, checksum: true}"]);
    let proxy = Proxy::start(&mut command, folder);
    let mut client = proxy.client();
    client.send(b"\x01\0\0\0qp\x09\0\0\0body");
    expect_bytes(&mut server.accept(), b"sum 9\n");
}

#[test]
fn a_length_in_mid_frame_follows_an_edit_and_survives_a_capture() {
    let (server, folder) = (Server::manual(Tcp), Folder::with(&[]));
    let script = "function on_packet(packet) packet:replace(packet.data .. '!') end";
    let dir = folder.path().join("captures");
    let more = format!(
        "framing: {{length: u16le, offset: 1, adjust: -3}}\ncapture: {{dir: {}}}",
        dir.display()
    );
    let mut proxy = Proxy::scripted(Tcp, &server, script, &more);
    let mut client = proxy.client();
    client.stream().write_all(b"a\x05\0bc").unwrap();
    let mut far = server.accept();
    expect_bytes(&mut far, b"a\x06\0bc!");

    client.stream().write_all(b"a\x02\0").unwrap();
    let line = proxy.await_log("cannot read a frame").to_string();
    assert!(line.contains("says 2, and the least that `adjust` allows is 3"), "{line}");
    drop((client, far));
    proxy.signal(Signal::INT);
    proxy.wait();

    let shown = finish(&mut tollbridge(&folder, &["inspect", "captures", "--json"]));
    assert!(shown.stdout.contains(r#""len":3,"#), "{shown:?}");
    let server = Server::manual(Tcp);
    std::thread::scope(|scope| {
        scope.spawn(|| expect_bytes(&mut server.accept(), b"a\x05\0bc"));
        finish(&mut tollbridge(&folder, &["replay", "captures", "--to", &server.url]));
    });
}
