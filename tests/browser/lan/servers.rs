//! Native servers that appear in every room.

use std::net::SocketAddrV4;

use super::member::*;
use crate::browser::page::Heard;
use crate::support::Transport::{Tcp, Udp};
use crate::support::*;

#[test]
fn a_search_finds_a_native_server_and_each_port_has_its_own_source() {
    each(["127.0.0.1", "localhost"], |host| {
        let (server, unlisted) = (Server::echo(Udp), Server::echo(Udp));
        let port = server.address.port();
        let proxy = start(&format!("lan: {{servers: ['udp://{host}:{port}']}}"));
        let mut member = Member::join(&proxy, "a");
        let in_room = member.neighbour(201, port);
        eventually("the server's name has been looked up", || {
            member.send(PORT, SocketAddrV4::new(EVERYONE, port), "search");
            let sent = proxy.metric("packets_total from=client");
            sent > 0 && !server.heard().is_empty()
        });
        member.expect(PORT, in_room, "search");

        let mut member = Member::join(&proxy, "a");
        member.send(1, member.neighbour(201, unlisted.address.port()), "not listed");
        member.send(1, SocketAddrV4::new(EVERYONE, unlisted.address.port()), "not listed");
        for from in [1, 2, 1, 2] {
            member.send(from, in_room, [from as u8]);
            member.expect(from, in_room, [from as u8]);
        }
        let sources: Vec<_> =
            server.heard().into_iter().filter(|it| it.1.len() == 1).map(|it| it.0).collect();
        assert!(sources[0] != sources[1] && sources[..2] == sources[2..], "{sources:?}");
        assert!(unlisted.heard().is_empty());

        let before = proxy.descriptors().len();
        for from in 3..40 {
            member.send(from, in_room, "more");
            member.expect(from, in_room, "more");
        }
        assert!(proxy.descriptors().len() <= before + 6);
    });
}

#[test]
fn only_a_listed_server_is_heard() {
    let (server, stranger) =
        (Server::manual(Udp), std::net::UdpSocket::bind("127.0.0.1:0").unwrap());
    let proxy = start(&format!("lan: {{servers: ['{}']}}", server.url));
    let mut member = Member::join(&proxy, "a");
    let in_room = member.neighbour(201, server.address.port());
    member.send(PORT, in_room, "hello");
    let mut far = server.accept();
    stranger.send_to(b"forged", far.remote).unwrap();
    proxy.await_metric("dropped_packets_total reason=unsolicited", 1);
    far.send("welcome");
    member.expect(PORT, in_room, "welcome");

    proxy.folder.write(
        "config.yaml",
        &(Proxy::config("ws://:0", "lan", "") + "workers: 2\nadmin: {listen: 127.0.0.1:0}"),
    );
    proxy.await_log("reloaded");
    member.send(PORT, in_room, "after it was taken off the list");
    proxy.await_metric("dropped_packets_total reason=no_member", 1);
}

#[test]
fn a_listed_tcp_server_is_reached_at_its_hosts_address() {
    let (server, unlisted) = (Server::manual(Tcp), Server::manual(Tcp));
    let config = format!(
        "routes: {{game: {{listen: 'ws://:0', upstream: lan, lan: {{servers: '{}'}}}}}}",
        server.url
    );
    let proxy = Proxy::run(&config, &[]);
    let mut member = Member::join(&proxy, "a");
    let refused = member.connect(2, 50_000, member.neighbour(201, unlisted.address.port()));
    assert_eq!(refused, Heard::Close(2, "no_member".into()));
    let opened = member.connect(3, 50_000, member.neighbour(201, server.address.port()));
    assert_eq!(opened, Heard::Opened { socket: 3, is_stream: true });
    server.accept().send("hi");
    assert_eq!(member.hear(), Heard::Data(3, b"\0\0\0\x02hi".into()));
    assert!(!unlisted.was_contacted());
}

#[test]
fn keys_that_cannot_work_in_a_room_are_refused() {
    for (listen, upstream, more, cause) in [
        ("udp://:1", "lan", "", "needs a WebSocket listener"),
        ("ws://:1", "lan", "allow: udp://127.0.0.1:2", "lan.servers"),
        ("ws://:1", "lan", "framing: u16be", "no effect on a `lan` route"),
        ("ws://:1", "lan", "lan: {members: 201}", "from 1 to 200"),
        ("ws://:1", "lan", "lan: {servers: ws://127.0.0.1:2}", "plain UDP or TCP"),
        ("ws://:1", "udp://127.0.0.1:2", "lan: {members: 2}", "upstream: lan"),
    ] {
        let folder = Folder::with(&[("c.yaml", &Proxy::config(listen, upstream, more))]);
        let check = finish(&mut tollbridge(&folder, &["check", "c.yaml"]));
        assert!(check.code == 1 && check.stderr.contains(cause), "{check:?}");
    }
}
