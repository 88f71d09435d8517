//! `proxy_protocol`, against headers that are written here from the protocol's text.

use std::io::{Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr};

use serde_json::json;

use super::forwarded::{STRANGER, WHO, assert_refused, who};
use super::page::*;
use super::secure;
use crate::support::Transport::{Tcp, Udp, Ws};
use crate::support::*;

const ACCEPT: &str = "trusted_proxies: 127.0.0.1\nproxy_protocol: {accept: true}";
const ONCE: &str = "trusted_proxies: 127.0.0.1\nproxy_protocol: {accept: once}";
const SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
const V1: &[u8] = b"PROXY TCP4 127.7.0.1 127.0.0.1 4711 80\r\n";
const UNSPECIFIED: u8 = 0;
const STREAM: u8 = 1;
const DATAGRAM: u8 = 2;

fn v2(kind: u8, from: SocketAddr, to: SocketAddr, more: &[u8]) -> Vec<u8> {
    let octets = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let ports = [from.port().to_be_bytes(), to.port().to_be_bytes()].concat();
    let body = [&octets(from), &octets(to), &ports, more].concat();
    let family = if from.is_ipv4() { 0x10 } else { 0x20 };
    [SIGNATURE, &[0x21, family | kind], &(body.len() as u16).to_be_bytes(), &body].concat()
}

/// With a TLV that holds `padding` bytes.
fn naming(kind: u8, client: &str, padding: u16) -> Vec<u8> {
    let tlv = [&[4][..], &padding.to_be_bytes(), &vec![0; padding.into()]].concat();
    v2(kind, client.parse().unwrap(), client.parse().unwrap(), &tlv)
}

fn before(header: &[u8], payload: impl AsRef<[u8]>) -> Vec<u8> {
    [header, payload.as_ref()].concat()
}

fn own_name(client: &Peer) -> String {
    client.local().to_string().replace(':', " ")
}

#[test]
fn a_stream_from_a_trusted_peer_is_of_the_client_that_its_header_names() {
    each([(Ws, ACCEPT), (Tcp, ACCEPT), (Ws, ONCE), (Tcp, ONCE)], |(listen, accept)| {
        let server = Server::echo(Udp);
        let proxy = Proxy::scripted(listen, &server, WHO, accept);
        let mut local = naming(STREAM, "192.0.2.66:1", 0);
        local[12] = 0x20;
        let cases = [
            (V1.to_vec(), Some("127.7.0.1 4711")),
            (b"PROXY TCP6 2001:db8::1 ::1 1 2\r\n".to_vec(), Some("2001:db8::1 1")),
            (b"PROXY TCP6 2001:db8::1 127.0.0.1 1 2\r\n".to_vec(), Some("2001:db8::1 1")),
            (b"PROXY TCP4 127.7.0.1 ::1 0 2\r\n".to_vec(), Some("127.7.0.1 0")),
            (b"PROXY UNKNOWN\r\n".to_vec(), None),
            (naming(STREAM, "192.0.2.1:2", 0), Some("192.0.2.1 2")),
            (naming(STREAM, "192.0.2.1:3", 4096 - 31), Some("192.0.2.1 3")),
            (naming(STREAM, "[2001:db8::2]:4", 9), Some("2001:db8::2 4")),
            (naming(STREAM, "[::ffff:192.0.2.2]:5", 0), Some("192.0.2.2 5")),
            (before(SIGNATURE, b"\x20\0\0\0"), None),
            (local, None),
            (b"PROXY UNKNOWN a b c d e +f \xff\r\n".to_vec(), None),
            (before(SIGNATURE, b"\x20\x11\0\0"), None),
            (before(SIGNATURE, b"\x20\xff\0\x02ab"), None),
            (naming(UNSPECIFIED, "192.0.2.66:1", 0), None),
        ];
        for (header, wanted) in cases {
            let mut client = Dial::to(&proxy.url()).preamble(header).connect();
            assert_eq!(who(&mut client), wanted.map_or(own_name(&client), String::from));
        }
    });
}

#[test]
fn a_header_may_be_split_anywhere_and_what_follows_it_is_kept() {
    let server = Server::echo(Udp);
    let config = format!("workers: 1\n{}", Proxy::config("tcp://:0", &server.url, ACCEPT));
    let proxy = Proxy::run(
        &config.replace("    framing", "    scripts: a.lua\n    framing"),
        &[("a.lua", WHO)],
    );
    let dial = |bytes: &[u8]| Dial::to(&proxy.url()).preamble(bytes).connect();
    for header in [V1, &naming(STREAM, "127.7.0.1:4711", 5)] {
        let whole = before(header, b"\0\0\0\x03who");
        for (start, rest) in (0..=whole.len()).map(|offset| whole.split_at(offset)) {
            let mut client = dial(start);
            // The only worker has read the start by the time that it has served a later client.
            dial(header).echo("later");
            client.stream().write_all(rest).unwrap();
            client.expect("127.7.0.1 4711");
        }
    }
}

#[test]
fn a_missing_or_bad_header_is_refused_and_a_stalled_one_ends_at_handshake() {
    each([Ws, Tcp], |listen| {
        let server = Server::manual(Tcp);
        let proxy = Proxy::between(listen, &server, ACCEPT);
        let dial = |proxy: &Proxy, bytes: &[u8]| {
            Dial::to(&format!("tcp://{}", proxy.address())).preamble(bytes).connect()
        };
        drop(dial(&proxy, b""));
        let mut bad: Vec<_> = (0..20).map(|seed| noise(seed, 200)).collect();
        bad.extend([
            b"GET / HTTP/1.1\r\n\r\n".to_vec(),
            b"PUT".to_vec(),
            b"PROXY TCP4 127.7.0.1 127.0.0.1 1 2\n".to_vec(),
            b"PROXY TCP4 127.7.0.1 127.0.0.1 1 2 \n".to_vec(),
            b"PROXY UNKNOWN \n".to_vec(),
            b"PROXY TCP4 127.7.0.1 127.0.0.1 +1 2\r\n".to_vec(),
            b"PROXY TCP4 ::1 ::1 1 2\r\n".to_vec(),
            b"PROXY TCP4 127.7.0.1 127.0.0.1 65536 2\r\n".to_vec(),
            b"PROXY UNKNOWN\r\xc3\xa9\r\n".to_vec(),
            before(b"PROXY ", [b'x'; 101]),
            before(SIGNATURE, b"\x31\x11\0\0"),
            before(SIGNATURE, b"\x21\x11\0\x02ab"),
            naming(STREAM, "127.7.0.1:1", 4096 - 30),
        ]);
        bad.iter().for_each(|bytes| dial(&proxy, bytes).expect_end(0));
        dial(&proxy, &V1[..20]).stream().shutdown(Shutdown::Write).unwrap();
        proxy.await_metric("sessions_refused_total reason=proxy_header", bad.len() as u64 + 1);
        assert_eq!(proxy.metric("sessions_refused_total"), bad.len() as u64 + 1);

        let proxy =
            Proxy::between(listen, &server, &format!("{ACCEPT}\nlimits: {{handshake: 100ms}}"));
        for start in [b"", &V1[..20], SIGNATURE] {
            dial(&proxy, start).expect_end(0);
        }
        proxy.await_metric("sessions_refused_total reason=handshake_timeout", 3);
        assert!(!server.was_contacted());
    });
}

#[test]
fn a_stranger_is_served_as_itself_and_its_header_is_only_data() {
    each(Transport::ALL, |listen| {
        let server = Server::echo(Udp);
        let proxy = Proxy::scripted(listen, &server, WHO, ACCEPT);
        let mut client = Dial::to(&proxy.url()).from(STRANGER).connect();
        client.echo(before(&naming(DATAGRAM, "127.7.0.1:1", 0), "who"));
        assert_eq!(who(&mut client), own_name(&client));
    });
    let server = Server::manual(Tcp);
    let proxy = Proxy::between(Tcp, &server, &format!("{ACCEPT}\nframing: raw"));
    let _client = Dial::to(&proxy.url()).from(STRANGER).preamble(V1).connect();
    assert_starts_with(&mut server.accept(), V1);
}

#[test]
fn one_udp_socket_carries_many_clients_with_a_header_on_each_datagram() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Udp, &server, WHO, ACCEPT);
    let [ann, bob] = ["127.7.0.1:1", "127.7.0.2:2"].map(|client| naming(DATAGRAM, client, 3));
    let mut front = proxy.client();
    front.send("");
    front.send(&ann[..20]);
    front.send(before(SIGNATURE, b"\x20\0\0\x09short"));
    for _ in 0..2 {
        for (header, name) in [(&ann, "127.7.0.1 1"), (&bob, "127.7.0.2 2")] {
            front.send("bare");
            front.send(before(header, "who"));
            front.expect(name);
        }
    }
    front.send(before(&ann, before(&bob, "who")));
    front.expect(before(&bob, "who"));
    front.send(&ann);
    front.expect("");
    assert_eq!(proxy.metric("sessions_total"), 2);
    assert_eq!(proxy.metric("sessions_refused_total reason=proxy_header"), 7);

    proxy.api().send("POST bans", json!({"address": "127.7.0.1"}));
    proxy.await_metric("sessions_active", 1);
    front.send(before(&ann, "banned"));
    front.send(before(&bob, "unharmed"));
    front.expect("unharmed");
    assert_eq!(proxy.metric("sessions_refused_total reason=banned"), 1);
}

#[test]
fn with_once_only_the_first_datagram_of_a_flow_is_read_for_a_header() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Udp, &server, WHO, ONCE);
    let headers = [V1.to_vec(), naming(DATAGRAM, "127.7.0.1:4711", 3)];
    for header in &headers {
        let mut flow = proxy.client();
        flow.send("nameless");
        flow.send(before(header, "who"));
        flow.expect("127.7.0.1 4711");
        flow.echo(before(&naming(DATAGRAM, "127.7.0.2:2", 0), "who"));
        flow.echo("PROXY TCP4 127.7.0.2 127.0.0.1 2 80\r\nwho");
        flow.echo(SIGNATURE);
        assert_eq!(who(&mut flow), "127.7.0.1 4711");
    }
    assert_eq!(proxy.metric("sessions_total"), 2);
    assert_eq!(proxy.metric("sessions_refused_total reason=proxy_header"), 2);
}

#[test]
fn with_once_a_flow_keeps_its_client_when_its_session_ends_or_is_refused() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Udp, &server, WHO, ONCE);
    let forged = before(&naming(DATAGRAM, "127.7.0.2:2", 0), "who");
    let (mut ended, mut refused) = (proxy.client(), proxy.client());
    ended.send(before(V1, "who"));
    ended.expect("127.7.0.1 4711");
    proxy.api().send("POST bans", json!({"address": "127.7.0.1"}));
    proxy.await_metric("sessions_active", 0);
    let mut refusals = 0;
    let mut assert_banned = |flow: &mut Peer, datagram: &[u8]| {
        flow.send(datagram);
        refusals += 1;
        proxy.await_metric("sessions_refused_total reason=banned", refusals);
    };
    assert_banned(&mut refused, V1);
    assert_banned(&mut refused, &forged);
    assert_banned(&mut ended, &forged);

    assert_eq!(proxy.api().ask("DELETE bans/127.7.0.1").status, 204);
    for flow in [&mut ended, &mut refused] {
        flow.echo(&forged);
        assert_eq!(who(flow), "127.7.0.1 4711");
    }
}

#[test]
fn with_once_a_port_that_has_been_quiet_for_idle_can_start_another_flow() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Udp, &server, WHO, &format!("{ONCE}\nlimits: {{idle: 300ms}}"));
    let mut flow = proxy.client();
    flow.send(before(V1, "who"));
    flow.expect("127.7.0.1 4711");
    eventually("the flow is forgotten", || {
        proxy.await_metric("sessions_active", 0);
        // Nothing tells of it, and asking starts the wait again.
        std::thread::sleep(std::time::Duration::from_millis(400));
        flow.send(before(&naming(DATAGRAM, "127.7.0.2:2", 0), "who"));
        flow.receive() == b"127.7.0.2 2"
    });
}

#[track_caller]
fn assert_starts_with(far: &mut Peer, wanted: &[u8]) {
    let mut found = vec![0; wanted.len()];
    far.stream().read_exact(&mut found).unwrap();
    assert_eq!(found.escape_ascii().to_string(), wanted.escape_ascii().to_string());
}

#[test]
fn a_tcp_server_is_told_who_the_client_is_before_anything_else() {
    each(Transport::ALL, |listen| {
        for version in ["v1", "v2", "true"] {
            let server = Server::manual(Tcp);
            let proxy =
                Proxy::between(listen, &server, &format!("proxy_protocol: {{send: {version}}}"));
            let mut client = Dial::to(&proxy.url()).from(STRANGER).connect();
            client.send("hello");
            let (mut far, from, to) = (server.accept(), client.local(), client.remote);
            let v1 = format!("PROXY TCP4 127.0.0.9 127.0.0.1 {} {}\r\n", from.port(), to.port());
            let header = if version == "v1" { v1.into() } else { v2(STREAM, from, to, &[]) };
            assert_starts_with(&mut far, &header);
            far.expect("hello");
            proxy.await_metric("bytes_total from=client", 5);
        }
    });
}

#[test]
fn version_1_has_an_ipv4_address_in_hex_beside_an_ipv6_one() {
    let server = Server::manual(Tcp);
    let more = "trusted_proxies: 127.0.0.1\nproxy_protocol: {send: v1}";
    let proxy = Proxy::between(Ws, &server, more);
    let client = Dial::to(&proxy.url()).header("X-Forwarded-For", "[::1]:2").connect();
    let header = format!("PROXY TCP6 ::1 ::ffff:7f00:1 2 {}\r\n", client.remote.port());
    assert_starts_with(&mut server.accept(), header.as_bytes());
}

#[test]
fn cloudflares_simple_header_names_the_client_and_comes_back_on_replies() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Udp, &server, WHO, ACCEPT);
    let mut front = proxy.client();
    for (client, name) in
        [("::ffff:127.7.0.1", "127.7.0.1 4711"), ("2001:db8::1", "2001:db8::1 4711")]
    {
        let client = client.parse::<std::net::Ipv6Addr>().unwrap().octets();
        let header =
            [&[0x56, 0xec][..], &client, &[7; 16], &4711_u16.to_be_bytes(), &[0, 80]].concat();
        front.send(before(&header, "who"));
        front.expect(before(&header, name));
    }
    front.send([0x56, 0xec, 0]);
    proxy.await_metric("sessions_refused_total reason=proxy_header", 1);
}

#[test]
fn a_client_keeps_its_name_through_two_proxies_whatever_its_family() {
    each(Transport::ALL, |between| {
        let server = Server::echo(Udp);
        let far = Proxy::scripted(between, &server, WHO, ACCEPT);
        let version = if between == Ws { "v1" } else { "v2" };
        let more = format!("trusted_proxies: 127.0.0.1\nproxy_protocol: {{send: {version}}}");
        let near = Proxy::route("ws://:0", &far.url(), &more);
        for (client, name) in [("127.7.0.1:1", "127.7.0.1 1"), ("[::1]:2", "::1 2")] {
            let dial = Dial::to(&near.url()).header("X-Forwarded-For", client);
            assert_eq!(who(&mut dial.connect()), name);
        }
    });
}

#[test]
fn every_datagram_has_a_header_which_no_resume_changes_and_no_metric_counts() {
    let server = Server::manual(Udp);
    let proxy = Proxy::between(Ws, &server, "proxy_protocol: {send: v2}");
    let dial = || Dial::to(&format!("{}/?resume=8d1f0c6b2a9e4d37", proxy.url()));
    let mut client = dial().connect();
    let header = v2(DATAGRAM, client.local(), client.remote, &[]);
    let fits = 65_507 - header.len();
    let packets = [noise(1, 10), Vec::new(), noise(2, fits + 1), noise(3, fits)];
    packets.iter().for_each(|packet| client.send(packet));
    let mut far = server.accept();
    [0, 1, 3].into_iter().for_each(|index| far.expect(before(&header, &packets[index])));
    proxy.await_metric("dropped_packets_total reason=oversized", 1);
    proxy.await_metric("bytes_total from=client", 10 + fits as u64);

    let mut moved = dial().from(STRANGER).connect();
    moved.send("back");
    far.expect(before(&header, "back"));
    far.send("bare");
    moved.expect("bare");
}

#[test]
fn a_header_that_is_sent_once_is_repeated_until_the_server_answers() {
    let server = Server::manual(Udp);
    let proxy = Proxy::between(Udp, &server, "proxy_protocol: {send: once}");
    let mut client = proxy.client();
    let header = v2(DATAGRAM, client.local(), client.remote, &[]);
    client.send("lost");
    let mut far = server.accept();
    far.expect(before(&header, "lost"));
    eventually("the header comes again", || {
        client.send("retry");
        let datagram = far.receive();
        assert!(datagram == b"retry" || datagram == before(&header, "retry"));
        datagram != b"retry"
    });
    far.send("welcome");
    client.expect("welcome");
    let forged = naming(DATAGRAM, "127.7.0.1:1", 0);
    [b"one", &forged[..], V1, b"two"].iter().for_each(|packet| client.send(packet));
    for packet in [b"one".into(), before(&header, forged), before(&header, V1), b"two".into()] {
        far.expect(packet);
    }
}

#[test]
fn each_server_of_a_session_is_sent_the_header_once() {
    let servers = [Server::manual(Udp), Server::manual(Udp)];
    let proxy = Proxy::run(&path_route("proxy_protocol: {send: once}"), &[]);
    let mut page = Page::admitted(&proxy, "");
    let header = v2(DATAGRAM, page.0.local(), page.0.remote, &[]);
    for (socket, server) in (1..).zip(&servers) {
        page.open_to(socket, UDP, 0, server.address);
        page.send(socket, "hello");
        let mut far = server.accept();
        far.expect(before(&header, "hello"));
        far.send("welcome");
        page.expect(socket, "welcome");
        page.send(socket, "bare");
        far.expect("bare");
    }
}

#[test]
fn the_datagrams_of_a_page_have_a_header_too() {
    let server = Server::manual(Udp);
    let proxy = Proxy::run(&path_route("proxy_protocol: {send: true}"), &[]);
    let mut page = Page::admitted(&proxy, "");
    page.open_to(1, UDP, 0, server.address);
    page.send(1, "hello");
    server.accept().expect(before(&v2(DATAGRAM, page.0.local(), page.0.remote, &[]), "hello"));
}

#[test]
fn every_server_of_a_prefix_route_gets_the_header_from_the_source() {
    each([Ws, Tcp], |listen| {
        let servers = [Server::manual(Udp), Server::manual(Udp)];
        let allow = format!("allow: ['{}', '{}']", servers[0].url, servers[1].url);
        let more = format!("{allow}\nproxy_protocol: {{send: v2}}\nsource: 127.0.7.7");
        let proxy = Proxy::route(&format!("{listen}://:0"), "prefix", &more);
        let mut client = Dial::to(&proxy.url()).from(STRANGER).connect();
        let header = v2(DATAGRAM, client.local(), client.remote, &[]);
        for server in &servers {
            let prefix = before(&[127, 0, 0, 1], server.address.port().to_be_bytes());
            client.send(before(&prefix, "hello"));
            let mut far = server.accept();
            far.expect(before(&header, "hello"));
            assert_eq!(far.remote.ip().to_string(), "127.0.7.7");
            far.send("bare");
            client.expect(before(&prefix, "bare"));
        }
    });
}

#[test]
fn a_header_is_read_before_tls_even_if_one_segment_has_both() {
    for header in [V1, &naming(STREAM, "127.7.0.1:4711", 300)] {
        let server = Server::echo(Udp);
        let proxy = secure::route("tls://:0", &server.url, ACCEPT);
        let mut connection = secure::connection(&rustls::version::TLS13, "127.0.0.1");
        let mut first = header.to_vec();
        connection.write_tls(&mut first).unwrap();
        let mut front = Dial::to(&format!("tcp://{}", proxy.address())).preamble(first).connect();
        let stream = rustls::StreamOwned::new(connection, front.stream().try_clone().unwrap());
        secure::Client::Tls(stream.into()).echo("hello");
        assert_eq!(proxy.await_log("session opened")["client"], "127.7.0.1:4711");

        assert!(secure::handshake(proxy.address(), "127.0.0.1").is_err());
        proxy.await_metric("sessions_refused_total reason=proxy_header", 1);
    }
}

#[test]
fn a_header_is_sent_before_tls_and_names_the_client_to_a_secure_proxy() {
    each([("tls", "v1"), ("tls", "v2"), ("wss", "v1"), ("wss", "v2")], |(scheme, version)| {
        let server = Server::echo(Udp);
        let far = secure::route(&format!("{scheme}://:0"), &server.url, ACCEPT);
        let more = format!("proxy_protocol: {{send: {version}}}");
        let near = secure::route("ws://:0", &far.url(), &more);
        let mut client = Dial::to(&near.url()).from(STRANGER).connect();
        client.echo("hello");
        assert_eq!(far.await_log("session opened")["client"], client.local().to_string());
    });
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let game = "udp://game:1";
    assert_refused("tcp://:1", game, "proxy_protocol: {accept: true}", "trusted_proxies: [");
    assert_refused("udp://:1", game, "proxy_protocol: {accept: once}", "trusted_proxies: [");
    assert_refused("udp://:1", game, &ONCE.replace("once", "onse"), "`once`");
    assert_refused("ws://:1", game, "proxy_protocol: {send: v1}", "write `v2`");
    assert_refused("ws://:1", game, "proxy_protocol: {send: v3}", "unknown version");
    assert_refused("ws://:1", game, "proxy_protocol: true", "{accept: true, send: v2}");
    let named = "allow: [tcp://game:1, udp://game:1]\nproxy_protocol: {send: v1}";
    assert_refused("ws://:1", "path", named, "write `v2`");

    let check = |other: &str| {
        let other = Proxy::config("ws://:1/b", game, other).replace("routes:\n  game", "  other");
        let folder =
            Folder::with(&[("c.yaml", &(Proxy::config("ws://:1/a", game, ACCEPT) + &other))]);
        finish(&mut tollbridge(&folder, &["check", "c.yaml"])).stderr
    };
    assert_eq!(check(ACCEPT), "");
    assert_eq!(check(ONCE), "");
    for other in ["trusted_proxies: 127.0.0.1", &ACCEPT.replace(".1", ".2")] {
        assert!(check(other).contains("the route `game` has this port"));
    }
}
