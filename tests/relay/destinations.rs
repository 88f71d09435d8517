//! Never an open relay: which servers a client may name, and who may answer it.

use std::net::UdpSocket;
use std::time::Instant;

use super::{assert_rationed, forwarded, prefixed};
use crate::support::Transport::{Tcp, Udp, Ws};
use crate::support::*;

fn by_path(proxy: &Proxy, transport: Transport, server: std::net::SocketAddr) -> Dial {
    Dial::to(&format!("ws://{}/{transport}/{}/{}", proxy.address(), server.ip(), server.port()))
}

#[test]
fn without_allow_the_proxy_does_not_start() {
    for mode in ["prefix", "path"] {
        let exit = finish(&mut tollbridge(&Folder::with(&[]), &["relay", "ws://:0", mode]));
        assert!(exit.code == 1 && exit.stderr.contains("allow"), "{exit:?}");
    }
}

#[test]
fn a_packet_for_another_host_or_port_is_dropped_and_the_log_gives_the_rule() {
    each([Ws, Tcp], |listen| {
        let ports = Ports::reserve();
        let [allowed, other_port, other_host] = [(1, 0), (1, 1), (2, 0)]
            .map(|(host, n)| Server::echo_at(Udp, ([127, 0, 0, host], ports.first + n)));
        let proxy = Proxy::route(
            &format!("{listen}://:0"),
            "prefix",
            &format!("allow: {}", allowed.address),
        );
        let mut client = proxy.client();
        for denied in [&other_port, &other_host] {
            client.send(prefixed(denied.address, "denied"));
            client.echo(prefixed(allowed.address, "allowed"));
            assert_eq!(
                proxy.await_log(&format!("allow: [{}]", denied.url))["reason"],
                "destination_denied"
            );
            assert_eq!(denied.heard(), []);
        }
        assert_eq!(proxy.metric("dropped_packets_total reason=destination_denied"), 2);
    });
}

#[test]
fn a_path_to_another_port_or_protocol_is_refused_and_the_log_gives_the_rule() {
    let ports = Ports::reserve();
    let denied =
        [(Tcp, 0), (Udp, 1)].map(|(transport, n)| Server::manual_at(transport, ports.address(n)));
    let proxy = Proxy::route("ws://:0", "path", &format!("allow: udp://{}", ports.address(0)));
    for server in &denied {
        assert_eq!(
            refusal(by_path(&proxy, server.transport, server.address)),
            "403 destination_denied"
        );
        proxy.await_log(&format!("allow: [{}]", server.url));
        assert!(!server.was_contacted());
    }
    assert_eq!(proxy.metric("sessions_refused_total reason=destination_denied"), 2);
}

#[test]
fn a_wildcard_never_admits_loopback() {
    each(["*", "0.0.0.0/0", "126.0.0.0/7"], |hosts| {
        let server = Server::manual(Udp);
        let port = server.address.port();
        let allow = format!("allow: 'udp://{hosts}:{port}'");
        let proxy = Proxy::route("ws://:0", "prefix", &allow);
        let mut client = proxy.client();
        client.send(prefixed(server.address, "hello"));
        proxy.await_metric("dropped_packets_total reason=special_address", 1);

        let proxy = Proxy::route("ws://:0", "path", &allow);
        for host in ["127.0.0.1", "[::ffff:127.0.0.1]"] {
            let dial = Dial::to(&format!("ws://{}/udp/{host}/{port}", proxy.address()));
            assert_eq!(refusal(dial), "403 special_address");
        }
        assert!(!server.was_contacted());
    });
}

#[test]
fn the_proxys_own_ports_are_no_destination_whatever_allow_says() {
    let server = Server::echo(Udp);
    let config = format!(
        "routes:
           path:
             listen: ws://:0
             upstream: path
             allow: [tcp://127.0.0.0/8:1-65535, udp://127.0.0.0/8:1-65535]
           prefix: {{listen: 'ws://:0', upstream: prefix, allow: '127.0.0.0/8:1-65535'}}
           native: {{listen: 'udp://0.0.0.0:0', upstream: '{}'}}\n\
         rendezvous: {{listen: ':0', token: t}}",
        server.url
    );
    let proxy = Proxy::run(&config, &[]);
    let rendezvous = proxy.logged("rendezvous is open")[0]["address"].as_str().unwrap().parse();
    assert_eq!(refusal(by_path(&proxy, Udp, rendezvous.unwrap())), "403 own_address");
    let native: std::net::SocketAddr = proxy.urls("native")[0]["udp://".len()..].parse().unwrap();
    let native = [1, 9].map(|host| ([127, 0, 0, host], native.port()).into());

    for (transport, own) in
        [(Tcp, proxy.address()), (Tcp, proxy.admin()), (Udp, native[0]), (Udp, native[1])]
    {
        assert_eq!(refusal(by_path(&proxy, transport, own)), "403 own_address", "{own}");
    }

    let mut client = Peer::connect(&proxy.urls("prefix")[0]);
    native.iter().for_each(|&own| client.send(prefixed(own, "loop")));
    client.echo(prefixed(server.address, "fine"));
    assert_eq!(proxy.metric("dropped_packets_total reason=own_address"), 2);
    assert_eq!(proxy.metric("sessions_total route=native"), 0);
}

#[test]
fn a_fixed_upstream_may_be_another_route_but_not_its_own() {
    let (ports, server) = (Ports::reserve(), Server::echo(Udp));
    let config = format!(
        "routes:
           near: {{listen: 'udp://:0', upstream: 'ws://{0}'}}
           far: {{listen: 'ws://{0}', upstream: '{1}'}}",
        ports.address(0),
        server.url
    );
    Proxy::run(&config, &[]).client().echo("there and back");

    let own = format!("udp://{}", ports.address(1));
    let exit = finish(&mut tollbridge(&Folder::with(&[]), &["relay", &own, &own]));
    assert_eq!(exit.code, 1, "{exit:?}");
}

#[test]
fn only_a_server_that_the_session_has_sent_to_reaches_its_client() {
    each(["prefix", "path", "fixed"], |mode| {
        let (server, intruder) = (Server::manual(Udp), UdpSocket::bind("127.0.0.1:0").unwrap());
        let allow = format!("allow: [{}, udp://{}]", server.url, intruder.local_addr().unwrap());
        let proxy = match mode {
            "fixed" => Proxy::between(Ws, &server, ""),
            _ => Proxy::route("ws://:0", mode, &allow),
        };
        let wrap = |text: &str| {
            if mode == "prefix" { prefixed(server.address, text) } else { text.into() }
        };
        let mut client = by_path(&proxy, Udp, server.address).connect();
        client.send(wrap("hello"));
        let mut far = server.accept();
        let twin = UdpSocket::bind(("127.0.0.2", server.address.port())).unwrap();
        for socket in [intruder, twin] {
            socket.send_to(b"intrusion", far.remote).unwrap();
        }
        far.send("answer");
        client.expect(wrap("answer"));
        proxy.await_metric("dropped_packets_total from=server reason=unsolicited", 2);
    });
}

#[test]
fn one_address_gets_only_its_share_of_the_table_of_silent_hosts() {
    let ports = Ports::reserve();
    let more = format!(
        "allow: udp://127.0.0.0/8:{}\nclients: {{shared: []}}
limits: {{destinations: off, packets_per_second: off, packets_per_second_per_ip: off}}",
        ports.first
    );
    let proxy = Proxy::route("ws://:0", "prefix", &more);
    let [mut greedy, mut other] =
        [7, 8].map(|n| Dial::to(&proxy.url()).from([127, 0, 0, n]).connect());
    for [high, low] in (0..4000_u16).map(u16::to_be_bytes) {
        greedy.send(prefixed(([127, 1, high, low], ports.first).into(), "anybody there?"));
    }
    proxy.await_metric("dropped_packets_total reason=ip_host_limit", 4000 - 3971);
    let server = Server::echo_at(Udp, ports.address(0));
    other.echo(prefixed(server.address, "hello"));
}

#[test]
fn a_host_in_a_range_gets_a_trickle_from_all_sessions_until_it_answers() {
    // By the size of a packet: how many are a burst, and how many follow each second.
    each([(1, 20, 10), (1024, 8, 4)], |(size, burst, rate)| {
        let server = Server::manual_at(Udp, ([127, 0, 0, 5], 0));
        let allow = format!("allow: udp://127.0.0.0/24:{}", server.address.port());
        let proxy = Proxy::route("ws://:0", "prefix", &allow);
        let (mut clients, started) = ([(); 4].map(|()| proxy.client()), Instant::now());
        let packet = prefixed(server.address, vec![0; size]);
        clients[0].send(&packet);
        let mut far = server.accept();
        clients.iter_mut().for_each(|client| (0..25).for_each(|_| client.send(&packet)));
        let passed = forwarded(&proxy, "client", 101, "unanswered");
        assert_rationed(passed, burst, rate, started);
        assert_eq!(proxy.await_log("unanswered")["suggestion"], format!("allow: [{}]", server.url));

        far.send("yes?");
        clients[0].expect(prefixed(server.address, "yes?"));
        (0..50).for_each(|_| clients[3].send(&packet));
        proxy.await_metric("packets_total from=client", passed + 50);
    });
}

#[test]
fn a_host_that_allow_names_exactly_need_not_answer() {
    let server = Server::manual(Udp);
    let proxy = Proxy::route("ws://:0", "prefix", &format!("allow: {}", server.url));
    let mut client = proxy.client();
    (0..100).for_each(|_| client.send(prefixed(server.address, "hello")));
    proxy.await_metric("packets_total from=client", 100);
}

#[test]
fn connects_to_a_host_that_never_answers_are_rationed() {
    let dead = DeadPort::new(Tcp);
    let address: std::net::SocketAddr = dead.url["tcp://".len()..].parse().unwrap();
    let proxy =
        Proxy::route("ws://:0", "path", &format!("allow: tcp://127.0.0.0/24:{}", address.port()));
    let (started, mut tried) = (Instant::now(), 0);
    while refusal(by_path(&proxy, Tcp, address)) != "429 unanswered" {
        tried += 1;
        assert!(started.elapsed() < PATIENCE);
    }
    assert_rationed(tried, 20, 10, started);
}
