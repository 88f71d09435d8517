//! The ports between the proxy and a UDP server: which one a client gets, and who may answer to it.

use std::collections::HashSet;
use std::net::{SocketAddr, UdpSocket};

use super::prefixed;
use crate::support::Transport::{Udp, Ws};
use crate::support::*;

fn socket_at(address: impl Into<SocketAddr>) -> UdpSocket {
    let socket = UdpSocket::bind(address.into()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

fn client_socket() -> UdpSocket {
    socket_at(([127, 0, 0, 1], 0))
}

/// The echo comes back from the port that was sent to.
fn echo(socket: &UdpSocket, to: SocketAddr) {
    let (text, mut buffer) = (to.to_string(), [0; 64]);
    socket.send_to(text.as_bytes(), to).unwrap();
    let (size, sender) = socket.recv_from(&mut buffer).unwrap();
    assert_eq!((&buffer[..size], sender), (text.as_bytes(), to));
}

fn senders<'a>(servers: impl IntoIterator<Item = &'a Server>) -> HashSet<SocketAddr> {
    servers.into_iter().flat_map(Server::heard).map(|it| it.0).collect()
}

fn servers_on(host: u8, ports: &Ports) -> Vec<Server> {
    (0..Ports::COUNT).map(|n| Server::echo_at(Udp, ([127, 0, 0, host], ports.first + n))).collect()
}

#[test]
fn one_client_socket_is_one_source_port_across_a_range() {
    each(["", "source: 127.9.0.0/16"], |more| {
        let (near, far) = (Ports::reserve(), Ports::reserve());
        let (servers, [listen, upstream]) =
            (servers_on(1, &far), [&near, &far].map(|it| format!("udp://{}", it.range())));
        let _proxy = Proxy::route(&listen, &upstream, more);
        let clients = [(); 8].map(|()| client_socket());
        for (earlier, client) in clients.iter().enumerate() {
            // Long enough for every session to have connected its socket.
            for offset in (0..Ports::COUNT).cycle().take(300) {
                echo(client, near.address(offset));
            }
            assert_eq!(senders(&servers).len(), earlier + 1);
        }
    });
}

#[test]
fn the_source_port_is_the_same_across_routes_and_outlives_the_first_session() {
    let servers = [Udp; 3].map(Server::echo);
    let route = |n: usize| format!("r{n}: {{listen: 'udp://:0', upstream: '{}'}}", servers[n].url);
    let proxy = Proxy::run(&format!("routes: {{{}}}", [0, 1, 2].map(route).join(", ")), &[]);
    let port = |route| proxy.urls(route)[0].strip_prefix("udp://").unwrap().parse().unwrap();
    let client = client_socket();
    ["r0", "r1"].into_iter().for_each(|route| echo(&client, port(route)));
    let first = proxy.await_log("session opened")["session"].to_string();
    proxy
        .api()
        .send(&format!("DELETE sessions/{}", first.trim_matches('"')), serde_json::json!({}));
    proxy.await_metric("sessions_active", 1);
    ["r2", "r1"].into_iter().for_each(|route| echo(&client, port(route)));
    assert_eq!(senders(&servers).len(), 1);
}

#[test]
fn a_client_stays_with_one_host_of_a_list_across_a_range() {
    let (near, far) = (Ports::reserve(), Ports::reserve());
    let hosts = [1, 2].map(|host| servers_on(host, &far));
    let upstream =
        format!("['udp://{}', 'udp://{}']", far.range(), far.range().replace(".1:", ".2:"));
    let _proxy = Proxy::route(&format!("udp://{}", near.range()), &upstream, "");
    let (first, second) = (client_socket(), client_socket());
    echo(&first, near.address(0));
    (0..Ports::COUNT).for_each(|offset| echo(&second, near.address(offset)));
    assert_eq!(hosts.each_ref().map(|it| senders(it).len()), [1, 1]);
    assert!(hosts[1].iter().all(|server| server.heard().len() == 1));
}

#[test]
fn two_listening_ports_for_one_server_port_stay_apart() {
    let (near, server) = (Ports::reserve(), Server::echo(Udp));
    let _proxy = Proxy::route(&format!("udp://{}", near.range()), &server.url, "");
    let client = client_socket();
    [0, 1, 0, 1].into_iter().for_each(|offset| echo(&client, near.address(offset)));
    assert_eq!(senders([&server]).len(), 2);
}

/// Another port of the server's address, and its own port on another address.
fn other_senders(server: &Server) -> [UdpSocket; 2] {
    [([127, 0, 0, 1], 0), ([127, 0, 0, 2], server.address.port())].map(socket_at)
}

#[test]
fn a_reply_from_elsewhere_is_counted_and_logged_with_the_key_that_lets_it_through() {
    each(Transport::ALL.map(|listen| [(listen, 0), (listen, 1)]).concat(), |(listen, which)| {
        let server = Server::manual(Udp);
        let (proxy, sender) = (Proxy::between(listen, &server, ""), &other_senders(&server)[which]);
        let (mut client, mut far) = proxy.session(&server);
        sender.send_to(b"stray", far.remote).unwrap();
        far.send("answer");
        client.expect("answer");
        proxy.await_metric("dropped_packets_total from=server reason=unsolicited", 1);
        let line = proxy.await_log("unsolicited");
        assert_eq!(line["server"], sender.local_addr().unwrap().to_string());

        // The suggestion works as it stands, and for the session that is already there.
        let path = proxy.folder.path();
        let key = format!("    {}\n    upstream:", line["suggestion"].as_str().unwrap());
        let config = std::fs::read_to_string(path.join("config.yaml")).unwrap();
        proxy.folder.write("next", &config.replace("    upstream:", &key));
        std::fs::rename(path.join("next"), path.join("config.yaml")).unwrap();
        proxy.await_metric("reloads_total result=success", 1);
        for _ in 0..100 {
            sender.send_to(b"wanted", far.remote).unwrap();
            client.expect("wanted");
        }
        client.send("next");
        far.expect("next");
    });
}

#[test]
fn the_word_server_admits_its_other_ports_and_no_other_address() {
    each(["fixed", "path", "prefix"], |mode| {
        let server = Server::manual(Udp);
        let proxy = match mode {
            "fixed" => Proxy::between(Ws, &server, "reply_from: server"),
            _ => {
                Proxy::route("ws://:0", mode, &format!("reply_from: server\nallow: {}", server.url))
            }
        };
        let wrap = |server, text: &str| match mode {
            "prefix" => prefixed(server, text),
            _ => text.into(),
        };
        let path = format!("/udp/127.0.0.1/{}", server.address.port());
        let mut client = Peer::connect(&(proxy.url() + &path));
        client.send(wrap(server.address, "hello"));
        let (far, [other_port, other_host]) = (server.accept(), other_senders(&server));
        other_host.send_to(b"stray", far.remote).unwrap();
        other_port.send_to(b"answer", far.remote).unwrap();
        client.expect(wrap(other_port.local_addr().unwrap(), "answer"));
        proxy.await_metric("dropped_packets_total reason=unsolicited", 1);
    });
}

#[test]
fn a_dead_server_is_noticed_with_reply_from_too() {
    let (dead, live) = (DeadPort::new(Udp), Server::echo(Udp));
    let urls = format!("{:?}", [&dead.url, &live.url]);
    let proxy = Proxy::route("udp://:0", &urls, "reply_from: server");
    let mut client = proxy.client();
    client.send("lost");
    proxy.await_metric("upstream_errors_total reason=upstream_refused", 1);
    client.echo("again");
}
