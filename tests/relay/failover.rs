//! UDP servers that stop answering, and those that only seem to.

use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use crate::support::Transport::{Udp, Ws};
use crate::support::*;

/// A server that has stopped answering is given up after one second.
const IMPATIENT: &str = "limits: {handshake: 1s}";
/// Longer than a search for another server takes to start and to end.
const SEVERAL_SEARCHES: Duration = Duration::from_secs(6);

/// Takes datagrams, so that none bounces, and answers only when the test does.
struct Sink {
    socket: UdpSocket,
    url: String,
}

impl Sink {
    fn new() -> Self {
        Self::at(([127, 0, 0, 1], 0))
    }

    fn at(address: impl Into<SocketAddr>) -> Self {
        let socket = UdpSocket::bind(address.into()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { url: format!("udp://{}", socket.local_addr().unwrap()), socket }
    }

    /// Waits for `text`, and gives its sender.
    fn await_text(&self, text: &str) -> SocketAddr {
        let mut buffer = [0; 64];
        loop {
            let (size, sender) = self.socket.recv_from(&mut buffer).expect("the text comes");
            if buffer[..size] == *text.as_bytes() {
                return sender;
            }
        }
    }

    /// Echoes `text` for `client`, and gives the source that it came from.
    fn serve(&self, client: &mut Peer, text: &str) -> SocketAddr {
        client.send(text);
        let sender = self.await_text(text);
        self.socket.send_to(text.as_bytes(), sender).unwrap();
        client.expect(text);
        sender
    }
}

fn list(listen: Transport, urls: &[&String], more: &str) -> Proxy {
    Proxy::route(&format!("{listen}://:0"), &format!("{urls:?}"), more)
}

/// Retries as a game does, until `server` has answered and has the session.
fn retry_until_served(client: &mut Peer, server: &Server) {
    eventually("the other server hears the client", || {
        client.send("retry");
        !server.heard().is_empty()
    });
    client.expect("retry");
    client.send("moved");
    while client.receive() != b"moved" {}
    let senders: Vec<_> = server.heard().into_iter().map(|it| it.0).collect();
    assert!(senders.iter().all(|it| *it == senders[0]), "{senders:?}");
}

fn repeat_for(span: Duration, mut step: impl FnMut()) {
    let started = Instant::now();
    eventually("the time is over", || {
        step();
        started.elapsed() >= span
    });
}

#[test]
fn a_session_leaves_a_silent_server_for_one_that_answers() {
    let cases = Transport::ALL.map(|listen| [(listen, false), (listen, true)]).concat();
    each(cases, |(listen, has_answered)| {
        let (silent, dead, live) = (Sink::new(), DeadPort::new(Udp), Server::echo(Udp));
        let more = if has_answered { IMPATIENT } else { "" };
        let proxy = list(listen, &[&silent.url, &dead.url, &live.url], more);
        let mut client = proxy.client();
        if has_answered {
            silent.serve(&mut client, "hello");
        }
        retry_until_served(&mut client, &live);
        assert_eq!(proxy.metric("upstream_errors_total reason=upstream_timeout"), 1);
        assert_eq!(proxy.metric("sessions_total"), 1);
        assert_eq!(proxy.await_log("session has a server")["server"], live.address.to_string());
    });
}

#[test]
fn a_server_that_only_receives_keeps_its_session_and_gets_every_datagram() {
    let (first, second) = (Sink::new(), Sink::new());
    let proxy = list(Udp, &[&first.url, &second.url], IMPATIENT);
    let (mut client, mut senders) = (proxy.client(), Vec::new());
    repeat_for(SEVERAL_SEARCHES, || {
        let text = senders.len().to_string();
        client.send(&text);
        senders.push(first.await_text(&text));
    });
    assert!(senders.iter().all(|it| *it == senders[0]));
    assert_eq!(proxy.metric("upstream_errors_total"), 0);
}

#[test]
fn a_server_that_is_quiet_for_a_while_keeps_its_player() {
    let (loading, other) = (Sink::new(), Server::echo(Udp));
    let proxy = list(Udp, &[&loading.url, &other.url], "limits: {handshake: 60s}");
    let mut client = proxy.client();
    let before = loading.serve(&mut client, "hello");
    repeat_for(SEVERAL_SEARCHES, || {
        client.send("waiting");
        loading.await_text("waiting");
    });
    assert_eq!(loading.serve(&mut client, "loaded"), before);
    assert_eq!(other.heard(), []);
}

#[test]
fn a_server_that_ignores_one_client_and_answers_others_keeps_both() {
    let (strict, other) = (Sink::new(), Server::echo(Udp));
    let proxy = list(Udp, &[&strict.url, &other.url], "");
    let [mut player, mut elsewhere, mut ignored] = [(); 3].map(|()| proxy.client());
    strict.serve(&mut player, "hello");
    elsewhere.echo("hello");
    repeat_for(SEVERAL_SEARCHES, || {
        ignored.send("junk");
        strict.await_text("junk");
        strict.serve(&mut player, "move");
    });
    assert_eq!(other.transcript(), ["hello"]);
}

#[test]
fn a_session_notices_a_server_that_dies_in_mid_game() {
    let (dying, live) = (Sink::new(), Server::echo(Udp));
    let proxy = list(Udp, &[&dying.url, &live.url], "");
    let mut client = proxy.client();
    for _ in 0..100 {
        dying.serve(&mut client, "move");
    }
    // It now hears only itself, and all others get "port unreachable".
    dying.socket.connect(dying.socket.local_addr().unwrap()).unwrap();
    retry_until_served(&mut client, &live);
    assert_eq!(proxy.metric("upstream_errors_total reason=upstream_refused"), 1);
}

#[test]
fn a_session_follows_a_name_once_the_old_address_refuses_or_is_silent() {
    let cases = Transport::ALL.map(|listen| [(listen, false), (listen, true)]).concat();
    each(cases, |(listen, refuses)| {
        let ports = Ports::reserve();
        let (old, port) = (Sink::at(ports.address(0)), ports.first);
        let new = Server::echo_at(Udp, ([127, 0, 0, 2], port));
        let more = if refuses { "" } else { "limits: {handshake: 3s}" };
        let (proxy, dns) =
            with_resolver(listen, &format!("udp://game.test:{port}"), more, "127.0.0.1");
        let mut client = proxy.client();
        old.serve(&mut client, "hello");
        dns.answer("127.0.0.2");
        if refuses {
            old.socket.connect(ports.address(0)).unwrap();
        }
        retry_until_served(&mut client, &new);
        assert_eq!(proxy.metric("sessions_total"), 1);
    });
}

#[test]
fn a_names_other_address_is_tried_and_newcomers_go_straight_to_it() {
    each([false, true], |refuses| {
        let ports = Ports::reserve();
        let _silent = (!refuses).then(|| Sink::at(ports.address(0)));
        let live = Server::echo_at(Udp, ([127, 0, 0, 2], ports.first));
        let upstream = format!("udp://game.test:{}", ports.first);
        let (proxy, _dns) = with_resolver(Udp, &upstream, "", "127.0.0.1 127.0.0.2");
        retry_until_served(&mut proxy.client(), &live);
        proxy.client().echo("the first datagram");
    });
}

#[test]
fn a_server_that_only_receives_is_followed_to_its_new_address_but_not_left_when_dns_fails() {
    let ports = Ports::reserve();
    let [old, new] = [1, 2].map(|host| Sink::at(([127, 0, 0, host], ports.first)));
    let (proxy, dns) =
        with_resolver(Udp, &format!("udp://game.test:{}", ports.first), "", "127.0.0.1");
    let mut client = proxy.client();
    client.send("first");
    let source = old.await_text("first");
    dns.answer("");
    repeat_for(SEVERAL_SEARCHES, || {
        client.send("sample");
        assert_eq!(old.await_text("sample"), source);
    });
    dns.answer("127.0.0.2");
    new.socket.set_nonblocking(true).unwrap();
    eventually("the new address gets the samples", || {
        client.send("sample");
        new.socket.recv(&mut [0; 8]).is_ok()
    });
}

#[test]
fn a_name_that_a_client_chose_is_followed_if_allow_has_it_exactly() {
    let ports = Ports::reserve();
    let (port, new) = (ports.first, Server::echo_at(Udp, ([127, 0, 0, 2], ports.first)));
    let (proxy, dns) =
        with_resolver(Ws, "path", &format!("allow: udp://game.test:{port}"), "127.0.0.1");
    let mut client = Peer::connect(&format!("{}/udp/game.test/{port}", proxy.url()));
    dns.answer("127.0.0.2");
    retry_until_served(&mut client, &new);
}

#[test]
fn a_server_that_only_receives_is_left_only_once_its_name_keeps_leaving_it_out() {
    // What the name gives for most of the time, and for 1.5 s in every 4.
    let many = format!("{}127.0.0.1", "127.0.0.2 ".repeat(8));
    let cases = [("127.0.0.2", "127.0.0.1", 0), (&many, &many, 0), ("127.0.0.2", "127.0.0.2", 1)];
    each(cases, |(mostly, sometimes, moves)| {
        let ports = Ports::reserve();
        let [old, _new] = [1, 2].map(|host| Sink::at(([127, 0, 0, host], ports.first)));
        let upstream = format!("udp://game.test:{}", ports.first);
        let (proxy, dns) = with_resolver(Udp, &upstream, "", "127.0.0.1");
        let mut client = proxy.client();
        client.send("first");
        old.await_text("first");
        let started = Instant::now();
        repeat_for(2 * SEVERAL_SEARCHES, || {
            let is_its_turn = started.elapsed().as_millis() % 4_000 < 1_500;
            dns.answer(if is_its_turn { sometimes } else { mostly });
            client.send("sample");
        });
        proxy.await_metric("upstream_errors_total reason=upstream_timeout", moves);
    });
}
