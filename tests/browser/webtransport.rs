//! WebTransport, as a listener and as an upstream. The client is `wtransport`'s.

pub mod client;
mod duplicates;
mod limits;
mod path;
mod tunnel;

use std::collections::HashSet;

use client::{Way, Wt};

use super::page::{Heard, Page, SECRET, UDP, ticket};
use crate::support::Transport::{Tcp, Udp, Ws};
use crate::support::*;

const SIZES: [usize; 8] = [0, 1, 1000, 1200, 1400, 1500, 20_000, 65_507];

fn proxy(server: &Server, more: &str) -> Proxy {
    Proxy::route("wt://:0", &server.url, more)
}

#[test]
fn packets_of_every_size_arrive_whole_by_every_way() {
    let server = Server::echo(Udp);
    let proxy = proxy(&server, "");
    let mut client = Wt::connect(&proxy, "/");
    for size in SIZES {
        for way in [Way::Datagram, Way::Single, Way::Ordered] {
            if way == Way::Datagram && size > 1000 {
                continue;
            }
            client.send(way, noise(size, size));
            let (back, packet) = client.receive();
            assert!(packet == noise(size, size), "{size} bytes as {way:?}");
            assert!(server.heard().last().unwrap().1 == packet);
            match size {
                ..=1000 => assert_eq!(back, Way::Datagram),
                1500.. => assert_eq!(back, Way::Single),
                _ => assert_ne!(back, Way::Ordered),
            }
        }
    }
    assert_eq!(proxy.await_log("session opened")["transport"], "wt");
}

#[test]
fn more_large_packets_pass_than_streams_may_be_open() {
    let server = Server::echo(Udp);
    let proxy = proxy(&server, "");
    let mut client = Wt::connect(&proxy, "/");
    for number in 0..300 {
        client.send(Way::Single, noise(number, 2000));
        assert_eq!(client.receive(), (Way::Single, noise(number, 2000)));
    }
}

#[test]
fn ten_megabytes_from_a_stream_arrive_in_order_before_the_close() {
    each([Tcp, Ws], |transport| {
        let server = Server::manual(transport);
        let proxy = proxy(&server, "");
        let mut client = Wt::connect(&proxy, "/");
        let (mut game, packets) = (server.accept(), || (0..200).map(|it| noise(it, 50_000)));
        std::thread::scope(|scope| {
            scope.spawn(move || {
                packets().for_each(|packet| assert!(game.receive() == packet));
                packets().for_each(|packet| game.send(packet));
                if transport == Ws {
                    game.websocket().close(None).unwrap();
                    while game.try_receive().is_ok() {}
                }
            });
            packets().for_each(|packet| client.send(Way::Ordered, packet));
            packets().for_each(|packet| assert!(client.receive() == (Way::Ordered, packet)));
        });
        assert_eq!(client.closed(), (1000, "server_closed".into()));
    });
}

#[test]
fn a_server_that_speaks_first_is_heard_once_the_stream_is_open() {
    let server = Server::manual(Ws);
    let proxy = proxy(&server, "");
    let mut client = Wt::attempt(&proxy, "/", &[]).unwrap();
    let mut game = server.accept();
    game.send("welcome");
    client.open_ordered();
    assert_eq!(client.receive(), (Way::Ordered, b"welcome".into()));
    client.close(4001, "rage quit");
    assert_eq!(game.close_frame(), (4001, "rage quit".into()));
    proxy.await_metric("sessions_closed_total reason=client_closed", 1);
}

#[test]
fn a_stream_that_a_script_chooses_late_is_reliable() {
    let server = Server::echo(Tcp);
    let more = "allow: [udp://127.0.0.1:1-65535, tcp://127.0.0.1:1-65535]\nscripts: [late.lua]";
    let script = format!(
        "function on_packet(packet, session)
           if not session.state.chosen then session:connect_to('{}') end
           session.state.chosen = true
         end",
        server.url
    );
    let proxy = Proxy::run(&Proxy::config("wt://:0", "script", more), &[("late.lua", &script)]);
    let mut client = Wt::connect(&proxy, "/");
    client.send(Way::Ordered, "hello");
    assert_eq!(client.receive(), (Way::Ordered, b"hello".into()));
}

#[test]
fn a_vanished_client_is_noticed() {
    let server = Server::echo(Udp);
    let (far, near) = tunnel::pair(&server);
    near.client().echo("hello");
    near.signal(Signal::KILL);
    far.await_metric("sessions_closed_total reason=client_error", 1);
}

fn open(socket: u8, protocol: u8, server: &Server) -> Vec<u8> {
    [&[1, 0, socket, protocol, 0][..], &server.address.port().to_be_bytes(), b"127.0.0.1"].concat()
}

#[test]
fn the_datagrams_of_a_mux_do_not_wait_for_its_stream() {
    let (game, master) = (Server::echo(Udp), Server::manual(Tcp));
    let config = super::page::path_route("").replace("ws://", "wt://");
    let proxy = Proxy::run(&config, &[]);
    let mut page = Wt::connect(&proxy, "/?tollbridge=1");
    assert_eq!(page.receive().1[0], 5);
    for (socket, protocol, server) in [(1, UDP, &game), (2, super::page::TCP, &master)] {
        page.send(Way::Ordered, open(socket, protocol, server));
        assert_eq!(page.receive(), (Way::Ordered, vec![2, 0, socket, protocol]));
    }

    // The page reads its stream no more, and the server writes until that holds it up.
    let mut download = master.accept();
    download.stream().set_write_timeout(Some(std::time::Duration::from_millis(500))).unwrap();
    while download.try_send(&[0; 60_000]).is_ok() {}
    for (way, size) in [(Way::Datagram, 100), (Way::Single, 3000)] {
        let frame = [vec![0, 0, 1], noise(0, size)].concat();
        page.send(way, &frame);
        assert_eq!(page.receive_unreliable(), (way, frame));
    }
}

#[test]
fn a_session_resumes_from_one_transport_to_the_other_on_four_workers() {
    let server = Server::echo(Udp);
    let more = format!("tickets: {{secret: '{SECRET}'}}");
    let config = Proxy::config("[ws://:0, wt://:0]", &server.url, &more);
    let proxy = Proxy::run(&format!("workers: 4\n{config}"), &[]);
    let target = format!("/?resume=8d1f0c6b2a9e4d37{}", ticket(&proxy));
    let mut earlier = Vec::new();
    for _ in 0..6 {
        Peer::connect(&format!("{}{target}", proxy.url())).echo("over TCP");
        let mut client = Wt::connect(&proxy, &target);
        client.echo("over QUIC");
        earlier.push(client);
    }
    assert_eq!(server.heard().iter().map(|it| it.0).collect::<HashSet<_>>().len(), 1);
    assert_eq!((proxy.metric("sessions_total"), proxy.metric("sessions_resumed_total")), (1, 11));

    // A broken connection leaves its session waiting, and a closed one does not.
    earlier.pop().unwrap().close(0x102, "");
    let mut client = Wt::connect(&proxy, &target);
    client.echo("again");
    client.close(0, "");
    proxy.await_metric("sessions_closed_total reason=client_closed", 1);
    assert_eq!(proxy.metric("sessions_total"), 1);
}

#[test]
fn routes_share_a_port_by_path_and_with_websocket_and_the_script_knows() {
    let (red, blue, ports) = (Server::echo(Udp), Server::echo(Udp), Ports::reserve());
    let route = |name: &str, server: &Server| {
        let listen = format!("[ws://:{0}/{name}, wt://:{0}/{name}]", ports.first);
        format!("  {name}: {{listen: {listen}, upstream: '{}'}}\n", server.url)
    };
    let proxy =
        Proxy::run(&format!("routes:\n{}{}", route("red", &red), route("blue", &blue)), &[]);
    for name in ["red", "blue"] {
        Wt::connect(&proxy, &format!("/{name}/x?y")).echo(name);
    }
    assert_eq!([red.transcript(), blue.transcript()], [["red"], ["blue"]]);

    let made = proxy.await_log("made a WebTransport certificate");
    let hashes = [&made["sha256"], &made["next"]];
    let expected = serde_json::json!({"port": ports.first, "path": "/blue", "hashes": hashes});
    assert_eq!(served(&proxy, "/blue"), expected);
}

/// What `tollbridge.js` is told of the WebTransport listener.
fn served(proxy: &Proxy, path: &str) -> serde_json::Value {
    let mut page = Page::unintroduced(proxy, path);
    page.hello(1, "key");
    page.open(1, UDP, 0, "game", 1);
    let [Heard::Hello { .. }, Heard::Offer(mut offer)] = [page.hear(), page.hear()] else {
        panic!("no offer follows the greeting")
    };
    offer["webTransport"].take()
}

#[test]
fn a_reload_keeps_the_port_and_its_sessions_and_a_shutdown_tells_them() {
    let server = Server::echo(Udp);
    let mut proxy = proxy(&server, "");
    let mut clients = vec![Wt::connect(&proxy, "/"), Wt::connect(&proxy, "/")];
    reload(&proxy, &Proxy::config("wt://:0", &server.url, "limits: {packet_size: 2000}"));
    clients.push(Wt::connect(&proxy, "/"));
    clients.iter_mut().for_each(|client| client.echo("still here"));

    proxy.signal(Signal::INT);
    for mut client in clients {
        assert_eq!(client.closed(), (1001, "shutdown".into()));
    }
    assert_eq!(proxy.wait(), 0);
}

#[test]
fn a_port_that_a_reload_removes_is_closed_after_its_sessions() {
    let (server, ports) = (Server::echo(Udp), Ports::reserve());
    let proxy = Proxy::route(&format!("wt://:{}", ports.first), &server.url, "");
    let mut client = Wt::connect(&proxy, "/");
    reload(&proxy, &Proxy::config("ws://:0", &server.url, ""));
    assert_eq!(client.closed(), (1001, "route_changed".into()));
    eventually("the port is free", || std::net::UdpSocket::bind(ports.address(0)).is_ok());
}

fn reload(proxy: &Proxy, config: &str) {
    let before = proxy.logged("reloaded").len();
    proxy
        .folder
        .write("config.yaml", &format!("{config}\nworkers: 2\nadmin: {{listen: 127.0.0.1:0}}\n"));
    proxy.signal(Signal::HUP);
    eventually("the reload", || proxy.logged("reloaded").len() > before);
}
