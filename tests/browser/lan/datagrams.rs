//! Joining a room, and datagrams between its members.

use std::net::{Ipv4Addr, SocketAddrV4};

use rustix::process::Signal;

use super::member::*;
use crate::browser::page::{Heard, Page};
use crate::support::*;

const NOWHERE: Ipv4Addr = Ipv4Addr::UNSPECIFIED;

#[test]
fn a_broadcast_finds_every_member_on_any_worker_and_is_counted_once() {
    let proxy = start("");
    let mut members: Vec<_> = (0..9).map(|_| Member::join(&proxy, "secret")).collect();
    let mut stranger = Member::join(&proxy, "another");
    let (seeker, hosts) = members.split_first_mut().unwrap();
    seeker.await_members(9);
    seeker.send(50_000, SocketAddrV4::new(EVERYONE, PORT + 1), "on a port that nobody has");
    seeker.send(50_000, SocketAddrV4::new(EVERYONE, PORT), "anyone?");
    for host in hosts {
        host.expect(PORT, seeker.at(50_000), "anyone?");
        host.send(PORT, seeker.at(50_000), "");
        seeker.expect(50_000, host.at(PORT), "");
    }
    stranger.sync();
    proxy.await_metric("packets_total from=client", 10);
    let figures =
        ["packets_total from=server", "rooms_active", "room_members", "room_broadcasts_total"];
    assert_eq!(figures.map(|it| proxy.metric(it)), [0, 2, 10, 2]);

    members.truncate(1);
    members[0].await_members(1);
    drop((members, stranger));
    eventually("the rooms end", || {
        proxy.metric("rooms_active") + proxy.metric("room_members") == 0
    });
}

#[test]
fn nothing_reaches_another_room_or_a_real_address() {
    let (proxy, server) = (start(""), Server::echo(Transport::Udp));
    let [mut alice, mut stranger] = ["a", "b"].map(|secret| Member::join(&proxy, secret));
    let real = SocketAddrV4::new(Ipv4Addr::LOCALHOST, server.address.port());
    let targets = [stranger.at(PORT), real, alice.neighbour(2, PORT), alice.neighbour(201, PORT)];
    for (to, socket) in targets.into_iter().zip(2..) {
        alice.send(PORT, to, "psst");
        assert_eq!(alice.connect(socket, 50_000, to), Heard::Close(socket, "no_member".into()));
    }
    alice.page.open(9, 0, 0, "127.0.0.1", real.port());
    assert_eq!(alice.hear(), Heard::Close(9, "room_missing".into()));
    alice.page.send(1, "short");
    proxy.await_metric("dropped_packets_total reason=no_member", 4);
    proxy.await_metric("dropped_packets_total reason=short_prefix", 1);
    stranger.sync();
    assert!(server.heard().is_empty());
    assert_eq!(refusal(Dial::to(&proxy.url())), "403 room_missing");
}

#[test]
fn a_client_has_no_address_until_it_joins_and_cannot_choose_one_that_was_anothers() {
    let proxy = start("");
    let [mut alice, bob] = ["a"; 2].map(|secret| Member::join(&proxy, secret));
    let mut outsider = Page::introduced(&proxy);
    outsider.frame(17, 1, &ends(50_000, alice.at(PORT)));
    assert_eq!(outsider.hear(), Heard::Close(1, "room_missing".into()));

    let taken = [alice.ip, bob.ip];
    drop(bob);
    alice.await_members(1);
    for wanted in taken {
        assert!(!taken.contains(&Member::admitted(knock(&proxy, "a", wanted, (1, ""))).ip));
    }
    let elsewhere = Member::admitted(knock(&proxy, "b", alice.ip, (1, "")));
    assert_ne!(elsewhere.neighbour(1, 1), alice.neighbour(1, 1));
}

#[test]
fn a_full_room_says_so() {
    let proxy = start("lan: {members: 1}");
    let _first = Member::join(&proxy, "a");
    assert_eq!(knock(&proxy, "a", NOWHERE, (1, "")).hear(), Heard::Bye("room_full".into()));
    assert_eq!(proxy.metric("sessions_refused_total reason=room_full"), 1);
}

#[test]
fn a_member_keeps_its_address_over_a_resume_a_reload_and_a_restart() {
    let mut proxy =
        Proxy::run(&(Proxy::config("ws://:0", "lan", "resume: 60s") + "drain: 0s"), &[]);
    let mut alice = Member::join(&proxy, "a");
    let mut bob = Member::admitted(knock(&proxy, "a", NOWHERE, (1, "key")));
    let address = bob.ip;
    for serial in 2..10 {
        // The old connection is still open in half of the rounds.
        let _old = (serial % 2 == 0).then_some(bob);
        bob = Member::admitted(knock(&proxy, "a", NOWHERE, (serial, "key")));
        assert_eq!(proxy.api().ask("POST reload").status, 204);
        alice.send(PORT, SocketAddrV4::new(address, PORT), "still there?");
        bob.expect(PORT, alice.at(PORT), "still there?");
        bob.send(PORT, alice.at(PORT), "yes");
        alice.expect(PORT, SocketAddrV4::new(address, PORT), "yes");
    }
    assert_eq!(proxy.metric("sessions_total"), 2);
    drop((alice, bob));
    proxy.signal(Signal::TERM);
    assert_eq!(proxy.wait(), 0);
    assert_eq!(Member::admitted(knock(&start(""), "a", address, (10, "key"))).ip, address);
}

#[test]
fn a_flood_at_a_slow_member_costs_another_sender_nothing() {
    let proxy = start("");
    let [mut victim, mut flooder, mut friend] = ["a"; 3].map(|secret| Member::join(&proxy, secret));
    let dropped = || proxy.metric("dropped_packets_total reason=queue_full");
    eventually("the victim's connection and its queue are full", || {
        let before = dropped();
        flooder.send(PORT, victim.at(PORT), [0; 30_000]);
        flooder.sync();
        dropped() > before && before > 4
    });
    for number in 0..50_u8 {
        flooder.send(PORT, victim.at(PORT), [0; 30_000]);
        friend.send(PORT, victim.at(PORT), [number]);
    }
    for number in 0..50_u8 {
        let wanted = Heard::Data(1, [&ends(PORT, friend.at(PORT))[..], &[number]].concat());
        let mut small = std::iter::repeat_with(|| victim.hear());
        assert_eq!(
            small.find(|it| !matches!(it, Heard::Data(_, data) if data.len() > 99)),
            Some(wanted)
        );
    }
}

#[test]
fn a_host_that_answers_a_flood_loses_nothing_to_another_member() {
    let proxy = start("");
    let [mut host, flooder, mut friend] = ["a"; 3].map(|secret| Member::join(&proxy, secret));
    eventually("the answers to the flood are over the rate", || {
        (0..500).for_each(|_| host.send(PORT, flooder.at(PORT), "pong"));
        host.sync();
        proxy.metric("dropped_packets_total reason=packet_rate") > 0
    });
    for number in 0..50_u8 {
        (0..20).for_each(|_| host.send(PORT, flooder.at(PORT), "pong"));
        host.send(PORT, friend.at(PORT), [number]);
    }
    (0..50_u8).for_each(|number| friend.expect(PORT, host.at(PORT), [number]));
}

#[test]
fn scripts_see_each_datagram_once_and_the_secret_is_nowhere() {
    const SECRET: &str = "00112233445566778899aabbccddeeff";
    let script = r#"
        function on_packet(packet, session)
          log.info("saw", session.room, session.room_ip, packet.server_ip, packet.data)
          if packet.data == "who?" then packet:answer("the proxy") end
          if packet.data == "rude" then packet:drop("rude") end
        end"#;
    let more = "scripts: a.lua\ncapture: {dir: kept}";
    let mut proxy =
        Proxy::run(&(Proxy::config("ws://:0", "lan", more) + "drain: 0s"), &[("a.lua", script)]);
    let [mut alice, mut bob] = [SECRET; 2].map(|secret| Member::join(&proxy, secret));
    alice.send(5, SocketAddrV4::new(EVERYONE, PORT), "who?");
    alice.expect(5, alice.neighbour(254, PORT), "the proxy");
    alice.send(6, bob.at(PORT), "rude");
    alice.send(6, bob.at(PORT), "kind");
    bob.expect(PORT, alice.at(6), "kind");
    let id = alice.room["id"].as_str().unwrap().to_owned();
    let line = proxy.await_log("kind")["message"].as_str().unwrap().to_owned();
    assert!(line.split_whitespace().eq([
        "saw",
        &id,
        &alice.ip.to_string(),
        &bob.ip.to_string(),
        "kind"
    ]));
    let (metrics, sessions) = (proxy.metrics(), proxy.api().get("sessions").to_string());
    let (from, to) = (alice.at(6).to_string(), bob.at(PORT).to_string());
    drop((alice, bob));
    proxy.signal(Signal::TERM);
    assert_eq!((proxy.wait(), proxy.logged("saw").len()), (0, 3));

    let file = proxy.folder.path().join("kept").read_dir().unwrap().next().unwrap().unwrap().path();
    let capture = String::from_utf8_lossy(&std::fs::read(&file).unwrap()).into_owned();
    assert!(capture.contains(&format!("room={id} client=127.0.0.1:")));
    for text in [format!("{:?} {file:?}", proxy.log()), metrics, sessions, capture] {
        assert!(!text.contains(SECRET), "{text}");
    }
    for flags in [&[][..], &["--config", "config.yaml"]] {
        let shown = finish(tollbridge(&proxy.folder, &["inspect", "kept"]).args(flags));
        let lines: Vec<_> =
            shown.stdout.lines().filter(|it| it.contains(&from) && it.contains(&to)).collect();
        assert!(
            lines.len() == 2 && lines[0].contains("rude") && !lines[1].contains("drop"),
            "{shown:?}"
        );
    }
}

#[test]
fn a_games_goodbye_to_one_player_leaves_its_sender_in_the_room() {
    const ENET_DISCONNECT: [u8; 10] = [0, 0, 0x44, 0xff, 0, 1, 0, 0, 0, 0];
    let proxy = start("decoder: enet");
    let [mut alice, mut bob] = ["a"; 2].map(|secret| Member::join(&proxy, secret));
    for _ in 0..2 {
        alice.send(PORT, bob.at(PORT), ENET_DISCONNECT);
        bob.expect(PORT, alice.at(PORT), ENET_DISCONNECT);
    }
    alice.sync();
}
