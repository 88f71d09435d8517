//! Packets cross whole, in order and unchanged, between every pair of transports.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::support::Transport::{Tcp, Udp, Ws};
use crate::support::tungstenite::Message;
use crate::support::tungstenite::protocol::frame::Frame;
use crate::support::tungstenite::protocol::frame::coding::{Data, OpCode};
use crate::support::*;

#[test]
fn every_pairing_relays_within_and_between_ipv4_and_ipv6() {
    let hosts =
        [("127.0.0.1", IpAddr::from(Ipv4Addr::LOCALHOST)), ("[::1]", Ipv6Addr::LOCALHOST.into())];
    each_pairing(|listen, upstream| {
        for (near, _) in hosts {
            for (_, far) in hosts {
                let server = Server::manual_at(upstream, (far, 0));
                let proxy = Proxy::route(&format!("{listen}://{near}:0"), &server.url, "");
                let (mut client, mut far) = proxy.session(&server);
                far.send("welcome");
                client.expect("welcome");
            }
        }
    });
}

#[test]
fn a_thousand_packets_each_way_arrive_as_they_were_sent() {
    let packet = |number: usize| noise(number, 1 + number * 1399 / 999);
    each_pairing(|listen, upstream| {
        let server = Server::manual(upstream);
        let proxy = Proxy::between(listen, &server, "limits: {packets_per_second: off}");
        let (mut client, mut far) = proxy.session(&server);
        // Bursts are batched, and these are small enough for any socket's buffer.
        for burst in (0..1000).step_by(20).map(|first| first..first + 20) {
            burst.clone().for_each(|n| client.send(packet(n)));
            burst.clone().for_each(|n| far.send(packet(999 - n)));
            burst.clone().for_each(|n| far.expect(packet(n)));
            burst.for_each(|n| client.expect(packet(999 - n)));
        }
        proxy.await_metric("packets_total from=server", 1000);
        let bytes = (0..1000).map(|n| packet(n).len() as u64).sum();
        proxy.await_metric("bytes_total from=server", bytes);
        assert_eq!(proxy.metric("dropped_packets_total"), 0);
    });
}

#[test]
fn a_message_in_three_fragments_is_one_packet() {
    each(Transport::ALL, |upstream| {
        let server = Server::echo(upstream);
        let proxy = Proxy::between(Ws, &server, "");
        let mut client = proxy.client();
        let fragment =
            |text, kind, last| Message::Frame(Frame::message(text, OpCode::Data(kind), last));
        for message in [
            fragment("one ", Data::Binary, false),
            Message::Ping("between fragments".into()),
            fragment("two ", Data::Continue, false),
            fragment("three", Data::Continue, true),
        ] {
            client.websocket().send(message).unwrap();
        }
        client.expect("one two three");
        assert_eq!(server.transcript(), ["one two three"]);
    });
}

#[test]
fn an_empty_packet_is_a_packet_and_no_ending() {
    each_pairing(|listen, upstream| {
        let server = Server::echo(upstream);
        let proxy = Proxy::between(listen, &server, "");
        let (mut client, packets) = (proxy.client(), ["", "A", "", "B"]);
        packets.iter().for_each(|packet| client.send(packet));
        packets.iter().for_each(|packet| client.expect(packet));
        assert_eq!(server.transcript(), packets);
        assert_eq!((proxy.metric("sessions_total"), proxy.metric("sessions_active")), (1, 1));
    });
}

#[test]
fn packets_up_to_the_largest_datagram_arrive_whole() {
    each_pairing(|listen, upstream| {
        let server = Server::echo(upstream);
        let proxy = Proxy::between(listen, &server, "");
        let mut client = proxy.client();
        for size in [1472, 1501, 9000, 65_507] {
            client.echo(noise(size, size));
        }
    });
}

#[test]
fn a_packet_too_large_for_a_datagram_is_dropped_and_never_cut() {
    each([(Ws, Udp), (Tcp, Udp), (Udp, Ws), (Udp, Tcp)], |(listen, upstream)| {
        let server = Server::manual(upstream);
        let proxy = Proxy::between(listen, &server, "");
        let (client, far) = proxy.session(&server);
        let (mut stream, mut datagrams, from) =
            if listen == Udp { (far, client, "server") } else { (client, far, "client") };
        stream.send(noise(0, 65_508));
        stream.send("next");
        datagrams.expect("next");
        proxy.await_metric(&format!("dropped_packets_total from={from} reason=oversized"), 1);
    });
}

#[test]
fn sessions_do_not_hear_each_other() {
    each_pairing(|listen, upstream| {
        let server = Server::echo(upstream);
        let proxy = Proxy::between(listen, &server, "");
        let mut clients: Vec<_> = (0..20).map(|_| proxy.client()).collect();
        for round in 0..3 {
            clients.iter_mut().enumerate().for_each(|(n, it)| it.send(format!("{round} {n}")));
            clients.iter_mut().enumerate().for_each(|(n, it)| it.expect(format!("{round} {n}")));
        }
        let senders: std::collections::HashSet<_> =
            server.heard().into_iter().map(|it| it.0).collect();
        assert_eq!(senders.len(), 20);
    });
}
