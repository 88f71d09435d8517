//! Live sessions go on, and neither of their peers notices.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::thread;

use super::{COUNTING, while_playing};
use crate::support::Transport::{Tcp, Udp, Ws};
use crate::support::*;

const UNLIMITED: &str = "limits: {packets_per_second: off, packets_per_second_per_ip: off}";

#[test]
fn every_pairing_goes_through_ten_upgrades_with_its_packets_port_and_state() {
    let servers = Transport::ALL.map(Server::echo);
    let route = |server: &Server| {
        let more = format!("scripts: count.lua\n{UNLIMITED}");
        let route = Proxy::config("[ws://:0, udp://:0, tcp://:0]", &server.url, &more);
        route.replace("routes:\n  game", &format!("  {}", server.transport))
    };
    let config = format!("routes:\n{}", String::from_iter(servers.iter().map(route)));
    let proxy = Proxy::run(&config, &[("count.lua", COUNTING)]);
    let urls = Transport::ALL.map(|route| proxy.urls(&route.to_string())).concat();
    let clients = urls.iter().flat_map(|url| [url; 2]).map(|url| Peer::connect(url)).collect();
    while_playing(clients, |play_on| {
        let ids = HashSet::<u64>::from_iter(proxy.api().ids(""));
        for _ in 0..10 {
            let upgraded = proxy.upgrade();
            assert_eq!([&upgraded["sessions"], &upgraded["closed"]], [18, 0]);
            play_on();
        }
        assert_eq!(HashSet::from_iter(proxy.api().ids("")), ids);
        assert_eq!(proxy.metric("sessions_active"), 18);
        assert!(proxy.logged("session closed").is_empty());
    });
    for server in servers {
        let sources = HashSet::<_>::from_iter(server.heard().into_iter().map(|(source, _)| source));
        assert_eq!(sources.len(), 6, "{}", server.url);
    }
}

#[test]
fn clients_that_connect_throughout_are_all_served() {
    each(Transport::ALL, |listen| {
        let server = Server::echo(Udp);
        let more = "limits: {connects_per_second: off, sessions_per_ip: off}";
        let proxy = Proxy::scripted(listen, &server, COUNTING, more);
        let (url, mut clients) = (proxy.url(), Vec::new());
        thread::scope(|scope| {
            let upgrades = scope.spawn(|| (0..3).for_each(|_| drop(proxy.upgrade())));
            while !upgrades.is_finished() && clients.len() < 1000 {
                let mut client = Peer::connect(&url);
                client.send("first");
                client.expect("first is 1");
                clients.push(client);
            }
        });
        for client in &mut clients {
            client.send("second");
            client.expect("second is 2");
        }
        proxy.await_metric("sessions_active", clients.len() as u64);
    });
}

#[test]
fn a_stream_that_is_held_back_loses_nothing_and_keeps_its_order() {
    each([(Tcp, Tcp), (Ws, Tcp), (Tcp, Ws), (Ws, Ws)], |(listen, upstream)| {
        let server = Server::manual(upstream);
        let proxy = Proxy::between(listen, &server, "");
        let (mut client, mut far) = proxy.session(&server);
        thread::scope(|scope| {
            scope.spawn(|| (0..400).for_each(|number| far.send(noise(number, 60_001))));
            for number in 0..400 {
                (number % 150 == 10).then(|| proxy.upgrade());
                client.expect(noise(number, 60_001));
            }
        });
        client.send("thanks");
        far.expect("thanks");
    });
}

#[test]
fn a_packet_that_has_half_arrived_is_completed() {
    let websocket = [&[0x82, 0x85, 0, 0, 0, 0][..], b"whole"].concat();
    let fragments =
        [&[0x02, 0x82, 0, 0, 0, 0][..], b"wh", &[0x80, 0x83, 0, 0, 0, 0], b"ole"].concat();
    let frame = b"\0\0\0\x05whole".to_vec();
    let cases = [
        (Ws, &websocket, 1),
        (Ws, &websocket, 8),
        (Ws, &fragments, 8),
        (Tcp, &frame, 2),
        (Tcp, &frame, 6),
    ];
    each(cases, |(listen, bytes, cut)| {
        let server = Server::echo(Udp);
        let proxy = Proxy::between(listen, &server, "");
        let mut client = proxy.client();
        client.echo("hello");
        client.stream().write_all(&bytes[..cut]).unwrap();
        proxy.upgrade();
        proxy.upgrade();
        client.stream().write_all(&bytes[cut..]).unwrap();
        client.expect("whole");
        client.echo("more");
    });
}

#[test]
fn a_half_closed_connection_stays_so() {
    let server = Server::manual(Tcp);
    let proxy = Proxy::between(Tcp, &server, "");
    let (mut client, mut far) = proxy.session(&server);
    client.stream().shutdown(Shutdown::Write).unwrap();
    assert_eq!(far.stream().read(&mut [0]).unwrap(), 0);
    proxy.upgrade();
    far.send("the answer");
    drop(far);
    client.expect("the answer");
    client.expect_end(0);
    proxy.await_metric("sessions_active", 0);
}

#[test]
fn a_delayed_packet_is_sent_by_the_new_process() {
    let server = Server::echo(Udp);
    let script = "function on_packet(p) if p.from == 'client' and p.data == 'slow' then p:delay(3000) end end";
    let proxy = Proxy::scripted(Udp, &server, script, "");
    let mut client = proxy.client();
    client.send("slow");
    client.echo("fast");
    proxy.upgrade();
    client.expect("slow");
    assert_eq!(server.transcript(), ["fast", "slow"]);
}

#[test]
fn a_client_that_has_yet_to_send_its_request_is_served_by_the_new_process() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "limits: {handshake: 60s}");
    let stream = std::net::TcpStream::connect(proxy.address()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    proxy.upgrade();
    proxy.upgrade();
    let (mut client, _) = tungstenite::client(proxy.url(), stream).unwrap();
    client.send(b"late"[..].into()).unwrap();
    assert_eq!(client.read().unwrap().into_data(), &b"late"[..]);
    proxy.await_metric("sessions_active", 1);
}

#[test]
fn a_session_that_waits_for_its_server_keeps_its_packets() {
    let ports = Ports::reserve();
    let script = "function on_connect(session) session:wait_for_server(60) end";
    let more = "scripts: wait.lua";
    let config = Proxy::config("tcp://:0", &format!("tcp://{}", ports.address(0)), more);
    let proxy = Proxy::run(&config, &[("wait.lua", script)]);
    let mut client = proxy.client();
    client.send("early");
    proxy.await_metric("sessions_active", 1);
    proxy.upgrade();
    let _server = Server::echo_at(Tcp, ports.address(0));
    client.expect("early");
}

#[test]
fn a_moved_session_can_be_kicked_and_its_hooks_have_each_run_once() {
    let script = r#"
        function on_connect(session) session:tag("name", "ada") log.info("connected") end
        function on_close(session, reason) log.info("gone: " .. session.tags.name .. " " .. reason) end"#;
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Ws, &server, script, "");
    let mut client = proxy.client();
    client.echo("before");
    proxy.upgrade();
    client.echo("after");
    assert!(proxy.api().ask("DELETE sessions/1").status < 300);
    assert_eq!(client.close_frame().1, "kicked");
    proxy.await_log("gone: ada kicked");
    assert_eq!([proxy.logged("connected").len(), proxy.logged("gone").len()], [1, 1]);
    let closed = proxy.api().until("sessions/1", |it| !it["closed"].is_null());
    assert_eq!(closed["packets"]["client"], 2, "{closed:#}");
}
