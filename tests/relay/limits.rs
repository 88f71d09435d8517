//! The keys under `limits` that bound a live session. `admission` has the rest.

use std::io::Write;
use std::time::{Duration, Instant};

use super::{assert_rationed, forwarded, prefixed};
use crate::support::Transport::{Tcp, Udp, Ws};
use crate::support::*;

#[test]
fn a_sessions_rates_hold_its_client_and_not_its_server_or_its_neighbour() {
    let limits = [("packets_per_second: 5", "packet_rate"), ("bytes_per_second: 500", "byte_rate")];
    each(Transport::ALL, |listen| {
        for (limit, reason) in limits {
            let server = Server::manual(Udp);
            let proxy = Proxy::between(listen, &server, &format!("limits: {{{limit}}}"));
            let (mut client, started) = (proxy.client(), Instant::now());
            (0..100).for_each(|_| client.send([0; 100]));
            assert_rationed(forwarded(&proxy, "client", 100, reason), 5, 5, started);

            let mut far = server.accept();
            (0..100).for_each(|_| far.send([1; 100]));
            (0..100).for_each(|_| client.expect([1; 100]));
            proxy.session(&server);
        }
    });
}

#[test]
fn rates_drop_nothing_on_the_way_to_a_stream_server() {
    each([Ws, Tcp], |upstream| {
        let server = Server::echo(upstream);
        let proxy = Proxy::between(Ws, &server, "");
        let mut client = proxy.client();
        (0..3000).for_each(|_| client.websocket().write(b"x"[..].into()).unwrap());
        client.websocket().flush().unwrap();
        (0..3000).for_each(|_| client.expect("x"));
    });
}

#[test]
fn an_addresss_packet_rate_is_not_renewed_by_a_new_source_port() {
    each(Transport::ALL, |listen| {
        let server = Server::echo(Udp);
        let proxy = Proxy::between(listen, &server, "limits: {packets_per_second_per_ip: 5}");
        let (started, mut clients) = (Instant::now(), Vec::new());
        for round in 1..=10 {
            let client = clients.push_mut(proxy.client());
            (0..10).for_each(|_| client.send("x"));
            assert_rationed(
                forwarded(&proxy, "client", round * 10, "ip_packet_rate"),
                5,
                5,
                started,
            );
        }
        Dial::to(&proxy.url()).from([127, 0, 0, 2]).connect().echo("neighbour");
    });
}

#[test]
fn packet_size_holds_both_ways_to_the_byte() {
    each_pairing(|listen, upstream| {
        if listen != Udp && upstream != Udp {
            return;
        }
        let server = Server::manual(upstream);
        let proxy = Proxy::between(listen, &server, "limits: {packet_size: 100}");
        let (mut client, mut far) = proxy.session(&server);
        for size in [101, 60_000, 100] {
            client.send(noise(0, size));
            far.send(noise(1, size));
        }
        far.expect(noise(0, 100));
        client.expect(noise(1, 100));
        proxy.await_metric("dropped_packets_total from=client reason=oversized", 2);
        proxy.await_metric("dropped_packets_total from=server reason=oversized", 2);
    });
}

#[test]
fn toward_raw_tcp_a_message_may_have_a_mebibyte() {
    let server = Server::manual(Tcp);
    let proxy = Proxy::between(Ws, &server, "framing: raw");
    let (mut client, mut far) = (proxy.client(), server.accept());
    let payload = noise(0, (1 << 20) - 4);
    client.send([&(payload.len() as u32).to_be_bytes()[..], &payload].concat());
    far.expect(payload);
    client.send(vec![0; (1 << 20) + 1]);
    client.expect_end(1009);
    far.expect_end(0);
}

#[test]
fn queue_sets_how_much_waits_for_a_slow_client() {
    const COUNT: usize = 200;
    for (queue, keeps_all) in [("64KiB", false), ("8MiB", true), ("off", true)] {
        let server = Server::manual(Udp);
        let proxy = Proxy::between(Ws, &server, &format!("limits: {{queue: {queue}}}"));
        let (mut client, mut far) = proxy.session(&server);
        for _ in 0..COUNT {
            far.send([0; 20_000]);
            client.send("tick");
            far.expect("tick");
        }
        far.send("end");
        let kept = (0..).take_while(|_| client.receive() != b"end").count();
        assert_eq!(kept == COUNT, keeps_all, "{queue} kept {kept}");
        proxy.await_metric("dropped_packets_total reason=queue_full", (COUNT - kept) as u64);
    }
}

#[test]
fn past_destinations_the_least_recently_used_is_forgotten() {
    let servers = [Udp; 3].map(Server::manual);
    let allow = servers.each_ref().map(|server| &server.url);
    let proxy = Proxy::route(
        "ws://:0",
        "prefix",
        &format!("allow: {allow:?}\nlimits: {{destinations: 2}}"),
    );
    let mut client = proxy.client();
    for index in [0, 1, 0, 2] {
        client.send(prefixed(servers[index].address, "hello"));
    }
    servers.each_ref().map(Server::accept).iter_mut().for_each(|far| far.send("answer"));
    client.expect(prefixed(servers[0].address, "answer"));
    client.expect(prefixed(servers[2].address, "answer"));
    assert_eq!(proxy.metric("dropped_packets_total reason=unsolicited"), 1);
}

#[test]
fn a_silent_session_ends_after_idle_and_a_busy_one_does_not() {
    each_pairing(|listen, upstream| {
        let server = Server::echo(upstream);
        let proxy = Proxy::between(listen, &server, "limits: {idle: 2s}");
        let (mut busy, mut silent) = (proxy.client(), proxy.client());
        busy.echo("hello");
        let started = Instant::now();
        silent.echo("hello");
        eventually("a session has ended", || {
            busy.echo("busy");
            std::thread::sleep(Duration::from_millis(100));
            proxy.metric("sessions_closed_total reason=idle") > 0
        });
        assert!(started.elapsed() >= Duration::from_secs(2));
        busy.echo("busy");
        assert_eq!(proxy.await_log("session closed")["client"], silent.local().to_string());
        assert_eq!(proxy.metric("sessions_total"), 2);
    });
}

#[test]
fn a_request_that_does_not_finish_is_cut_off_after_handshake() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "limits: {handshake: 1s}");
    let (mut player, started) = (proxy.client(), Instant::now());
    let [mut mute, mut slow] =
        [(); 2].map(|()| Peer::connect(&format!("tcp://{}", proxy.address())));
    slow.stream().write_all(b"GET / HTTP/1.1\r\nHost:").unwrap();
    mute.expect_end(0);
    slow.expect_end(0);
    assert!(started.elapsed() >= Duration::from_secs(1));
    proxy.await_metric("sessions_refused_total reason=handshake_timeout", 2);
    player.echo("unaffected");
}

#[test]
fn a_stall_of_the_process_is_not_taken_for_its_clients_silence() {
    each(Transport::ALL, |listen| {
        let server = Server::echo(Udp);
        let proxy = Proxy::between(listen, &server, "limits: {idle: 2s}");
        let mut clients = Vec::new();
        // On a busy machine, the first would be idle for too long while the rest connect.
        for _ in 0..10 {
            clients.extend((0..10).map(|_| proxy.client()));
            clients.iter_mut().for_each(|client| client.send("before"));
            clients.iter_mut().for_each(|client| client.expect("before"));
        }
        proxy.signal(Signal::STOP);
        // The stall is the point: it is longer than `idle`.
        std::thread::sleep(std::time::Duration::from_secs(3));
        clients.iter_mut().for_each(|client| client.send("meanwhile"));
        proxy.signal(Signal::CONT);
        clients.iter_mut().for_each(|client| client.expect("meanwhile"));
        assert_eq!(proxy.metric("sessions_total"), 100);
    });
}
