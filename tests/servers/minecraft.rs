//! Choosing a TCP client's server from its first packets.

use std::io::{Read, Write};

use crate::support::Transport::Tcp;
use crate::support::*;

fn router(a: &Server, b: &Server) -> Proxy {
    let script = format!(
        "{{file: builtin:minecraft_router, with: {{servers: {{a.test: {}}}, default: {}}}}}",
        a.url, b.url
    );
    let route = format!(
        "listen: tcp://:0, upstream: script, decoder: minecraft, allow: [{}, {}], scripts: [{script}]",
        a.url, b.url
    );
    Proxy::run(&format!("routes: {{game: {{{route}}}}}"), &[])
}

fn expect_bytes(peer: &mut Peer, wanted: &[u8]) {
    let mut found = vec![0; wanted.len()];
    peer.stream().read_exact(&mut found).unwrap();
    assert!(found == wanted, "{:.80}", found.escape_ascii().to_string());
}

#[test]
fn the_server_gets_every_byte_however_they_are_cut_and_whatever_follows_the_login() {
    let opening = b"\x0c\0\x2f\x06A.test\x63\xdd\x02\x05\0\x03bob";
    each([1, 7, opening.len()], |piece| {
        let [a, b] = [Tcp; 2].map(Server::manual);
        let proxy = router(&a, &b);
        let mut client = proxy.client();
        opening.chunks(piece).for_each(|bytes| client.stream().write_all(bytes).unwrap());
        let mut far = a.accept();
        expect_bytes(&mut far, opening);
        // A request for encryption and its response, each followed by bytes that are no frames.
        for (from, to, seed) in [(0, 1, 1), (1, 0, 2)] {
            let stream = [&b"\x02\x01k"[..], &noise(seed, 300_000)].concat();
            let [sender, receiver] = [&mut far, &mut client]
                .get_disjoint_mut([from, to])
                .map(|it| it.map(|peer| peer.stream().try_clone().unwrap()))
                .unwrap();
            std::thread::scope(|scope| {
                scope.spawn(|| (&sender).write_all(&stream).unwrap());
                let mut found = vec![0; stream.len()];
                (&receiver).read_exact(&mut found).unwrap();
                assert!(found == stream);
            });
        }
        let session = proxy.api().until("sessions/1", |it| it["tags"]["name"] == "bob");
        assert_eq!(
            (&session["tags"]["host"], proxy.metric("dropped_packets_total")),
            (&"a.test".into(), 0)
        );
    });
}

#[test]
fn the_old_ping_and_its_answer_pass() {
    let [a, b] = [Tcp; 2].map(Server::manual);
    let proxy = router(&a, &b);
    let mut client = proxy.client();
    client.stream().write_all(b"\xfe\x01").unwrap();
    let mut far = b.accept();
    expect_bytes(&mut far, b"\xfe\x01");
    far.stream().write_all(b"\xff\0\x02\0\xa7\x001").unwrap();
    expect_bytes(&mut client, b"\xff\0\x02\0\xa7\x001");
}

/// Chooses the server at the packet `go`.
fn choosing(server: &Server, more: &str) -> Proxy {
    let script = format!(
        "function on_packet(packet, session) if packet.data == 'go' and not packet.server_ip then session:connect_to('{}') end end",
        server.url
    );
    let more = format!("allow: {}\nscripts: script.lua\n{more}", server.url);
    Proxy::run(&Proxy::config("tcp://:0", "script", &more), &[("script.lua", &script)])
}

#[test]
fn packets_that_pass_before_the_choice_reach_the_server_in_order() {
    each([Tcp, Transport::Udp], |transport| {
        let server = Server::echo(transport);
        let proxy = choosing(&server, "");
        let mut client = proxy.client();
        ["one", "two", "go", "three"].iter().for_each(|text| client.send(text));
        ["one", "two", "go", "three"].iter().for_each(|text| client.expect(text));
    });
}

#[test]
fn packets_whose_server_is_never_chosen_are_counted_as_dropped() {
    let server = Server::echo(Tcp);
    let proxy = choosing(&server, "");
    let mut client = proxy.client();
    ["one", "two"].iter().for_each(|text| client.send(text));
    drop(client);
    proxy.await_metric("dropped_packets_total reason=no_destination", 2);
    proxy.await_metric("sessions_active", 0);
}
