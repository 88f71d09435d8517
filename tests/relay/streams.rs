//! Streams: slow readers, and endings.

use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use crate::support::Transport::{Tcp, Udp, Ws};
use crate::support::*;

/// Far more than the default `queue` and the buffers around it, and far less than is sent.
const MEMORY_ALLOWANCE: usize = 8 << 20;

#[test]
fn datagrams_for_a_reader_that_has_stopped_give_way_to_fresh_ones() {
    const SIZE: usize = 32_000;
    const COUNT: usize = 200_000_000 / SIZE;
    each([(Ws, Udp), (Tcp, Udp), (Udp, Ws), (Udp, Tcp)], |(listen, upstream)| {
        let server = Server::manual(upstream);
        let proxy = Proxy::between(listen, &server, "limits: {packets_per_second: off}");
        let (client, far) = proxy.session(&server);
        let (mut stalled, mut flooder) = if listen == Udp { (far, client) } else { (client, far) };
        let memory = proxy.peak_memory();
        for _ in 0..COUNT / 2 {
            flooder.send([0; SIZE]);
            flooder.send([0; SIZE]);
            // The other direction still works, and keeps the flood from being lost on the way in.
            stalled.send("tick");
            flooder.expect("tick");
        }
        flooder.send("fresh");
        let stale = (0..).take_while(|_| stalled.receive() != b"fresh").count();
        assert!(stale * SIZE < 2 << 20, "{stale} stale packets came first");
        assert!(proxy.peak_memory() < memory + MEMORY_ALLOWANCE);
        assert!(proxy.metric("dropped_packets_total reason=queue_full") as usize > COUNT * 9 / 10);
    });
}

#[test]
fn a_slow_reader_slows_the_sender_and_loses_nothing() {
    const COUNT: usize = 1000;
    let block = noise(0, 50_000);
    let packet = |number: usize| [&number.to_be_bytes()[..], &block].concat();
    let cases = [
        (Ws, Tcp, "", "server"),
        (Ws, Tcp, "", "client"),
        (Ws, Ws, "", "client"),
        (Ws, Ws, "", "server"),
        (Tcp, Tcp, "framing: raw", "server"),
        (Tcp, Tcp, "framing: raw", "client"),
    ];
    each(cases, |(listen, upstream, framing, from)| {
        let server = Server::manual(upstream);
        let proxy = Proxy::between(listen, &server, framing);
        let (client, far) = proxy.session(&server);
        let (mut sender, mut reader) = if from == "client" { (client, far) } else { (far, client) };
        let (memory, sent) = (proxy.peak_memory(), AtomicUsize::new(0));
        thread::scope(|scope| {
            scope
                .spawn(|| (0..COUNT).for_each(|_| sender.send(packet(sent.fetch_add(1, Relaxed)))));
            eventually("the sender is held up", || {
                let before = sent.load(Relaxed);
                thread::sleep(Duration::from_millis(300));
                before > 0 && sent.load(Relaxed) == before
            });
            assert!(sent.load(Relaxed) < COUNT / 2);
            (0..COUNT).for_each(|number| reader.expect(packet(number)));
        });
        assert!(proxy.peak_memory() < memory + MEMORY_ALLOWANCE);
        assert_eq!(proxy.metric("dropped_packets_total"), 0);
    });
}

#[test]
fn a_tcp_client_that_has_finished_sending_still_gets_the_answer() {
    each(Transport::ALL, |upstream| {
        let server = Server::manual(upstream);
        let proxy = Proxy::between(Tcp, &server, "");
        let (mut client, mut far) = proxy.session(&server);
        client.send("question");
        client.stream().shutdown(Shutdown::Write).unwrap();
        far.expect("question");
        if upstream == Tcp {
            far.expect_end(0);
        }
        for part in 0..20 {
            far.send(noise(part, 30_000));
            client.expect(noise(part, 30_000));
        }
        drop(far);
        client.expect_end(0);
        proxy.await_metric("sessions_active", 0);
    });
}

#[test]
fn a_tcp_server_that_has_finished_sending_still_hears_a_tcp_client() {
    let server = Server::manual(Tcp);
    let proxy = Proxy::between(Tcp, &server, "framing: raw");
    let (mut client, mut far) = proxy.session(&server);
    far.stream().shutdown(Shutdown::Write).unwrap();
    client.expect_end(0);
    client.stream().write_all(b"parting words").unwrap();
    drop(client);
    let mut rest = String::new();
    far.stream().read_to_string(&mut rest).unwrap();
    assert_eq!(rest, "parting words");
    proxy.await_metric("sessions_active", 0);
}

#[test]
fn a_servers_end_gives_a_websocket_all_its_data_and_then_1000() {
    let server = Server::manual(Tcp);
    let proxy = Proxy::between(Ws, &server, "framing: raw");
    let (mut client, mut far, data) = (proxy.client(), server.accept(), noise(0, 3 << 20));
    thread::scope(|scope| {
        let data = &data;
        scope.spawn(move || far.stream().write_all(data).unwrap());
        let mut received = Vec::new();
        while received.len() < data.len() {
            received.extend(client.receive());
        }
        assert!(received == *data);
    });
    assert_eq!(client.close_frame(), (1000, "server_closed".into()));
}

#[test]
fn what_a_websocket_client_sends_before_it_closes_is_delivered() {
    each(Transport::ALL, |upstream| {
        let server = Server::manual(upstream);
        let proxy = Proxy::between(Ws, &server, "");
        let (mut client, mut far) = proxy.session(&server);
        (0..100).for_each(|n| client.websocket().write(noise(n, 100).into()).unwrap());
        client.websocket().close(None).unwrap();
        (0..100).for_each(|n| far.expect(noise(n, 100)));
        far.expect_end(1000);
        proxy.await_metric("sessions_closed_total reason=client_closed", 1);
    });
}

#[test]
fn a_tcp_client_that_has_left_does_not_hold_a_quiet_server() {
    each(Transport::ALL, |upstream| {
        let server = Server::echo(upstream);
        let proxy = Proxy::between(Tcp, &server, "limits: {idle: 2s}");
        proxy.client().echo("hello");
        proxy.await_metric("sessions_active", 0);
        assert_eq!(proxy.metric("sessions_closed_total reason=idle"), 0);
    });
}

#[test]
fn a_finished_tcp_clients_pause_in_reading_is_not_taken_for_the_servers_silence() {
    const COUNT: usize = 400;
    let server = Server::manual(Ws);
    let proxy = Proxy::between(Tcp, &server, "");
    let (mut client, mut far) = proxy.session(&server);
    client.stream().shutdown(Shutdown::Write).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| (0..COUNT).for_each(|n| far.send(noise(n, 50_000))));
        // The pause is the point: it is longer than a server gets to go on answering.
        thread::sleep(Duration::from_secs(7));
        (0..COUNT).for_each(|n| client.expect(noise(n, 50_000)));
    });
    assert_eq!(proxy.metric("dropped_packets_total"), 0);
}

fn reset(mut peer: Peer) {
    socket2::SockRef::from(&*peer.stream()).set_linger(Some(Duration::ZERO)).unwrap();
}

#[test]
fn a_reset_reaches_the_other_peer_as_one_after_all_that_came_before() {
    each([("server", 4), ("client", 4), ("server", 200_000)], |(from, size)| {
        let server = Server::manual(Tcp);
        let proxy = Proxy::between(Tcp, &server, "framing: raw");
        let (client, far) = (proxy.client(), server.accept());
        let (mut sender, mut reader) = if from == "client" { (client, far) } else { (far, client) };
        sender.stream().write_all(&noise(0, size)).unwrap();
        proxy.api().until("sessions/1", |session| session["bytes"][from] == size);
        reset(sender);
        proxy.await_metric(&format!("sessions_closed_total reason={from}_error"), 1);
        let mut half = Vec::new();
        let end = reader.stream().read_to_end(&mut half).map_err(|error| error.kind());
        assert_eq!((half == noise(0, size), end), (true, Err(ErrorKind::ConnectionReset)));
    });
}

#[test]
fn a_server_that_sends_on_after_its_client_has_gone_is_cut_off() {
    each([Tcp, Ws], |listen| {
        let server = Server::manual(Tcp);
        let proxy = Proxy::between(listen, &server, "framing: raw");
        let (mut client, mut far) = (proxy.client(), server.accept());
        match listen {
            Tcp => reset(client),
            _ => client.websocket().close(None).unwrap(),
        }
        proxy.await_metric("sessions_closed_total", 1);
        let mut write = |_: &usize| far.stream().write_all(&[0; 1 << 20]).is_ok();
        let mebibytes = (0..).take_while(&mut write).count();
        assert!(mebibytes < 64, "{mebibytes} MiB were taken");
    });
}

#[test]
fn between_reliable_sides_an_oversized_message_closes_the_session() {
    let pairs = [(Ws, Ws), (Ws, Tcp), (Tcp, Ws), (Tcp, Tcp)];
    each(
        pairs.into_iter().flat_map(|pair| [(pair, "client"), (pair, "server")]),
        |(pair, from)| {
            let server = Server::manual(pair.1);
            let proxy = Proxy::between(pair.0, &server, "limits: {packet_size: 100}");
            let (client, far) = proxy.session(&server);
            let (mut sender, mut reader) =
                if from == "client" { (client, far) } else { (far, client) };
            sender.send(noise(0, 100));
            sender.send(noise(0, 101));
            let _ = sender.try_send(b"after the hole");
            reader.expect(noise(0, 100));
            reader.expect_end(1009);
            proxy.await_metric("sessions_closed_total reason=oversized", 1);
        },
    );
}

#[test]
fn by_default_a_web_game_can_send_its_state_and_get_a_map() {
    let server = Server::manual(Ws);
    let proxy = Proxy::between(Ws, &server, "");
    let (mut client, mut far) = proxy.session(&server);
    for size in [10, 70_000, 1 << 20, 10] {
        client.send(noise(0, size));
        far.expect(noise(0, size));
    }
    let text = "é".repeat(100_001);
    far.websocket().send(text.clone().into()).unwrap();
    assert_eq!(client.websocket().read().unwrap(), text.into());
    for size in [10, 70_000, 12 << 20, 10] {
        far.send(noise(1, size));
        client.expect(noise(1, size));
    }
}
