//! Lists of servers, and servers that are dead or die.

use std::io::Write;

use crate::support::Transport::{Tcp, Udp, Ws};
use crate::support::*;

#[test]
fn a_new_session_takes_the_least_loaded_server() {
    each(Transport::ALL, |upstream| {
        let servers = [upstream; 3].map(Server::echo);
        let urls = servers.each_ref().map(|server| &server.url);
        let proxy = Proxy::route("ws://:0", &format!("{urls:?}"), "");
        let join = |name: &str| {
            let mut client = proxy.client();
            client.echo(name);
            client
        };
        let mut clients = Vec::from(["a", "b", "c", "d", "e", "f"].map(join));
        assert_eq!(servers.each_ref().map(|it| it.heard().len()), [2, 2, 2]);

        let mut leaving = servers[1].transcript().into_iter().map(|name| name.as_bytes()[0] - b'a');
        let leaving = [leaving.next_back().unwrap(), leaving.next_back().unwrap()];
        leaving.iter().for_each(|&index| drop(clients.remove(index.into())));
        proxy.await_metric("sessions_active", 4);
        clients.extend(["g", "h"].map(join));
        assert_eq!(servers[1].transcript()[2..], ["g", "h"]);
    });
}

#[test]
fn a_dead_stream_server_is_passed_over_and_no_packet_is_lost() {
    each(Transport::ALL, |listen| {
        for upstream in [Tcp, Ws] {
            let (dead, live) = (DeadPort::new(upstream), Server::echo(upstream));
            let proxy = Proxy::route(
                &format!("{listen}://:0"),
                &format!("{:?}", [&dead.url, &live.url]),
                "",
            );
            (0..3).for_each(|_| proxy.client().echo("hello"));
            assert_eq!(proxy.metric("upstream_errors_total reason=upstream_refused"), 1);
        }
    });
}

#[test]
fn a_session_moves_on_from_a_dead_udp_server() {
    each(Transport::ALL, |listen| {
        let (dead, live) = (DeadPort::new(Udp), Server::echo(Udp));
        let proxy =
            Proxy::route(&format!("{listen}://:0"), &format!("{:?}", [&dead.url, &live.url]), "");
        let mut client = proxy.client();
        client.send("lost");
        proxy.await_metric("upstream_errors_total reason=upstream_refused", 1);
        client.echo("again");
        proxy.client().echo("newcomer");
        assert_eq!(proxy.metric("sessions_total"), 2);
    });
}

#[test]
fn a_session_waits_for_its_only_udp_server_to_come_back() {
    each(Transport::ALL, |listen| {
        let ports = Ports::reserve();
        let proxy =
            Proxy::route(&format!("{listen}://:0"), &format!("udp://{}", ports.address(0)), "");
        let mut client = proxy.client();
        client.send("anybody there?");
        proxy.await_metric("upstream_errors_total reason=upstream_refused", 1);
        let _server = Server::echo_at(Udp, ports.address(0));
        client.echo("now");
        assert_eq!(proxy.metric("sessions_total"), 1);
    });
}

#[test]
fn a_dead_stream_server_costs_the_session_and_is_named() {
    each([Tcp, Ws], |upstream| {
        let dead = DeadPort::new(upstream);
        let proxy = Proxy::route("['ws://:0', 'tcp://:0', 'udp://:0']", &dead.url, "");
        let [ws, tcp, udp] = proxy.urls("game").try_into().unwrap();
        assert_eq!(refusal(Dial::to(&ws)), "503 upstream_refused");
        Peer::connect(&tcp).expect_end(0);
        Peer::connect(&udp).send("hello");
        proxy.await_metric("upstream_errors_total reason=upstream_refused", 3);
        proxy.await_metric("sessions_active", 0);
        assert!(proxy.await_log("upstream failed").to_string().contains(&dead.url));
    });
}

#[test]
fn a_server_that_is_no_websocket_server_is_told_from_one_that_is_mute() {
    let server = Server::manual(Tcp);
    let proxy =
        Proxy::route("ws://:0", &format!("ws://{}", server.address), "limits: {handshake: 2s}");
    std::thread::scope(|scope| {
        scope.spawn(|| server.accept().stream().write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap());
        assert_eq!(refusal(Dial::to(&proxy.url())), "503 upstream_handshake");
    });
    assert_eq!(refusal(Dial::to(&proxy.url())), "503 upstream_timeout");
}

#[test]
fn a_server_that_resets_one_connection_ends_that_session_alone() {
    each(
        [(Ws, Ws), (Ws, Tcp), (Tcp, Ws), (Tcp, Tcp), (Udp, Ws), (Udp, Tcp)],
        |(listen, upstream)| {
            let server = Server::manual(upstream);
            let proxy = Proxy::between(listen, &server, "");
            let ((mut victim, mut far), (mut other, mut other_far)) =
                (proxy.session(&server), proxy.session(&server));
            socket2::SockRef::from(&*far.stream()).set_linger(Some(Default::default())).unwrap();
            drop(far);
            victim.expect_end(1011);
            proxy.await_metric("sessions_closed_total reason=server_error", 1);
            other_far.send("still here");
            other.expect("still here");
        },
    );
}

#[test]
fn scripts_and_timers_run_while_a_server_is_dialled() {
    let script = "function on_packet(p) if p.data == 'status' then p:answer('loading') end end
        function on_tick(session) if not session.state.ticked then
          session.state.ticked = true
          session:send_to_client('tick')
        end end";
    // It takes the connection, and never answers the upgrade.
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let upstream = format!("ws://{}", server.local_addr().unwrap());
    let config = Proxy::config("udp://:0", &upstream, "scripts: a.lua\nlimits: {handshake: 1h}");
    let proxy = Proxy::run(&config, &[("a.lua", script)]);
    let mut client = proxy.client();
    client.send("join");
    let _dialled = server.accept().unwrap();
    client.expect("tick");
    client.send("status");
    client.expect("loading");
}
