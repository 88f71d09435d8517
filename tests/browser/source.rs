//! `source`: each player reaches the server from an address of its own.

use std::collections::HashSet;
use std::fs;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use serde_json::json;
use tollbridge::model;
use tollbridge::policy::OwnAddresses;

use super::forwarded::assert_refused;
use super::page::*;
use crate::support::Transport::{Tcp, Udp, Ws};
use crate::support::*;

const SOURCE: &str = "trusted_proxies: 127.0.0.1\nsource: 127.0.0.0/8";
/// Servers keep bans by these, so they may never change.
const HOMES: [(&str, &str); 3] = [
    ("192.0.2.1", "127.207.165.25"),
    ("2001:db8::1", "127.182.196.234"),
    ("2001:db8::2:1", "127.182.196.234"),
];

fn player(proxy: &Proxy, address: &str, query: &str) -> Peer {
    Dial::to(&format!("{}/{query}", proxy.url())).header("X-Forwarded-For", address).connect()
}

fn last_sender(server: &Server) -> SocketAddr {
    server.heard().last().unwrap().0
}

fn seen(client: &mut Peer, server: &Server) -> IpAddr {
    client.echo("hello");
    last_sender(server).ip()
}

#[test]
fn the_server_tells_two_players_apart_and_banning_one_leaves_the_other() {
    each_pairing(|listen, upstream| {
        let server = Server::echo(upstream);
        let proxy = Proxy::between(listen, &server, "source: 127.9.0.0/16");
        let mut clients = [7, 7, 8].map(|n| Dial::to(&proxy.url()).from([127, 0, 0, n]).connect());
        let [cheat, twin, other] = clients.each_mut().map(|client| seen(client, &server));
        assert!(cheat == twin && cheat != other);
        assert!([cheat, other].iter().all(|ip| ip.to_string().starts_with("127.9.")));
        proxy.api().send("POST bans", json!({"address": "127.0.0.7"}));
        proxy.await_metric("sessions_active", 1);
        assert_eq!(seen(&mut clients[2], &server), other);
    });
}

#[test]
fn an_address_depends_on_the_client_alone() {
    each(Transport::ALL, |upstream| {
        let server = Server::echo(upstream);
        let proxy = Proxy::between(Ws, &server, SOURCE);
        for (client, home) in HOMES {
            assert_eq!(seen(&mut player(&proxy, client, ""), &server).to_string(), home);
        }
    });
}

#[test]
fn nobody_shares_until_the_range_is_full_and_a_leaver_makes_room() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, &SOURCE.replace("/8", "/28"));
    let join = |n: u8| {
        let mut client = player(&proxy, &format!("192.0.2.{n}"), "");
        (seen(&mut client, &server), client)
    };
    let mut players: Vec<_> = (1..=13).map(join).collect();
    let usable: HashSet<IpAddr> = (2..=14).map(|n| [127, 0, 0, n].into()).collect();
    assert_eq!(players.iter().map(|it| it.0).collect::<HashSet<_>>(), usable);

    for newcomer in 14..18 {
        let (freed, _) = players.remove(0);
        proxy.await_metric("sessions_active", 12);
        players.push(join(newcomer));
        assert_eq!(players[12].0, freed);
    }
    assert!(usable.contains(&join(99).0));
}

#[test]
fn a_session_keeps_its_address_through_a_resume_and_a_reload() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, &SOURCE.replace("0.0.0/8", "9.0.0/31"));
    let key = "?resume=8d1f0c6b2a9e4d37";
    let mut client = player(&proxy, "192.0.2.1", key);
    let (address, socket) = (seen(&mut client, &server), last_sender(&server));

    let config = fs::read_to_string(proxy.folder.path().join("config.yaml")).unwrap();
    proxy.folder.write("next", &format!("{config}\ndrain: 1s"));
    fs::rename(proxy.folder.path().join("next"), proxy.folder.path().join("config.yaml")).unwrap();
    proxy.await_metric("reloads_total result=success", 1);
    let mut moved = player(&proxy, "192.0.2.2", key);
    moved.echo("back");
    assert_eq!(last_sender(&server), socket);
    for n in 3..10 {
        assert_ne!(seen(&mut player(&proxy, &format!("192.0.2.{n}"), ""), &server), address);
        proxy.await_metric("sessions_active", 1);
    }
}

#[test]
fn every_socket_of_a_page_has_the_address() {
    let (game, master) = (Server::echo(Udp), Server::echo(Tcp));
    let proxy = Proxy::run(&path_route(SOURCE), &[]);
    let (client, home) = HOMES[0];
    let mut page = Page(Page::dial(&proxy, "").header("X-Forwarded-For", client).connect());
    page.hear();
    for (socket, protocol, server) in [(1, UDP, &game), (2, TCP, &master)] {
        page.open_to(socket, protocol, 0, server.address);
        page.echo(socket, b"\0\0\0\x01!");
        assert_eq!(last_sender(server).ip().to_string(), home);
    }
}

#[test]
fn a_server_needs_a_range_of_its_own_family() {
    let six = Server::echo_at(Udp, (Ipv6Addr::LOCALHOST, 0));
    let four = Server::echo(Udp);
    let start = |source: &str| {
        let more = format!("allow: ['{}', '{}']\nsource: {source}", six.url, four.url);
        let proxy = Proxy::route("ws://:0", "path", &more);
        let mut page = Page::admitted(&proxy, "");
        page.open_to(6, UDP, 0, six.address);
        page.open_to(4, UDP, 0, four.address);
        (Dial::to(&format!("{}/udp/%3A%3A1/{}", proxy.url(), six.address.port())), page, proxy)
    };
    let (dial, mut page, _proxy) = start("[127.0.0.5, '::1']");
    dial.connect().echo("alone");
    [6, 4].into_iter().for_each(|socket| page.echo(socket, "both"));
    assert_eq!(last_sender(&four).ip().to_string(), "127.0.0.5");

    let (dial, mut page, proxy) = start("127.0.0.5");
    assert_eq!(refusal(dial), "503 upstream_source");
    assert_eq!(proxy.metric("upstream_errors_total reason=upstream_source"), 1);
    proxy.await_log("`source` has no range");
    page.send(6, "lost");
    page.echo(4, "passes");
    proxy.await_metric("dropped_packets_total reason=upstream_source", 1);
}

#[test]
fn what_can_be_seen_before_any_client_comes_is_said_then() {
    let refused = |upstream, source, says| {
        assert_refused("ws://:1", upstream, &format!("source: {source}"), says)
    };
    refused("udp://[::1]:2", "127.0.0.0/8", "`source` has no IPv6 range");
    refused("udp://game:2", "[127.1.0.0/16, 127.2.0.0/16]", "a second range");
    refused("udp://game:2", "0.0.0.0/0", "cannot be sent from");
    refused("udp://game:2", "224.0.0.0/8", "cannot be sent from");

    for range in ["203.0.113.0/24", "2001:db8:5::/64"] {
        let config = Proxy::config("ws://:0", "udp://localhost:2", &format!("source: '{range}'"));
        let exit =
            finish(&mut tollbridge(&Folder::with(&[("c.yaml", &config)]), &["run", "c.yaml"]));
        let advice = format!("ip route add local {range} dev lo");
        assert!(exit.code != 0 && exit.stderr.contains(&advice), "{exit:?}");
    }
}

#[test]
fn check_warns_of_a_range_that_games_trust_and_not_of_the_manuals() {
    let check = |source: &str| {
        let config = Proxy::config("ws://:1", "udp://game:2", &format!("source: {source}"));
        let folder = Folder::with(&[("c.yaml", &config)]);
        let exit = finish(&mut tollbridge(&folder, &["check", "c.yaml"]));
        assert_eq!(exit.code, 0, "{exit:?}");
        exit.stderr
    };
    for range in ["127.0.0.0/8", "10.77.0.0/16", "172.20.0.0/16", "192.0.0.0/8", "fd77::/64"] {
        let said = check(&format!("'{range}'"));
        assert!(said.contains("trust as loopback or LAN") && said.contains(range), "{said}");
    }
    let manual = include_str!("../../docs/guides/source-addresses.md");
    let advised: Vec<_> = manual.lines().filter_map(|it| it.strip_prefix("    source: ")).collect();
    assert!(!advised.is_empty());
    for source in advised.into_iter().chain(["'2001:2::/64'"]) {
        assert_eq!(check(source), "");
    }
    Proxy::between(Ws, &Server::echo(Udp), SOURCE).await_log("trust as loopback or LAN");
}

#[test]
fn a_wildcard_port_is_the_proxys_own_all_over_a_range() {
    let own = OwnAddresses::default();
    own.set_listeners([(model::Transport::Ws, "[::]:80".parse().unwrap())]);
    own.set_admin("0.0.0.0:81".parse().unwrap());
    let is_own = |to: &str| own.contains(model::Transport::Tcp, to.parse().unwrap());
    let ours = ["10.77.3.4:80", "10.77.3.4:81", "[::ffff:10.77.3.4]:81", "[fd77::9]:80"];
    assert_eq!(ours.map(is_own), [false; 4]);
    for range in ["10.77.0.0/16", "fd77::/64"] {
        own.add_sources([range.parse().unwrap()]);
    }
    assert_eq!(ours.map(is_own), [true; 4]);
    assert_eq!(["10.78.3.4:80", "10.77.3.4:82", "[fd77::9]:81"].map(is_own), [false; 3]);
}
