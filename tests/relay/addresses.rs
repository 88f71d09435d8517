//! Where the proxy listens: wildcards, both IP versions, port ranges and shared ports.

use std::net::UdpSocket;

use crate::support::Transport::{Tcp, Udp, Ws};
use crate::support::*;

#[test]
fn a_wildcard_udp_listener_answers_from_the_address_that_was_reached() {
    each(["0.0.0.0", "[::]"], |wildcard| {
        let server = Server::echo(Udp);
        let proxy = Proxy::route(&format!("udp://{wildcard}:0"), &server.url, "");
        let port = proxy.address().port();
        Peer::connect(&format!("udp://127.0.0.2:{port}")).echo("connected");

        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        for address in [([127, 0, 0, 2], port).into(), ([127, 0, 0, 3], port).into()] {
            socket.send_to::<std::net::SocketAddr>(b"x", address).unwrap();
            assert_eq!(socket.recv_from(&mut [0; 8]).unwrap(), (1, address));
        }
        assert_eq!(proxy.metric("sessions_total"), 3);
    });
}

#[test]
fn a_dual_stack_listener_shows_an_ipv4_client_as_ipv4() {
    let script = "function on_packet(packet, session) packet:replace(session.ip) end";
    each(Transport::ALL, |listen| {
        let server = Server::echo(Udp);
        let config = Proxy::config(&format!("{listen}://[::]:0"), &server.url, "scripts: ip.lua");
        let proxy = Proxy::run(&config, &[("ip.lua", script)]);
        for (host, ip) in [("127.0.0.1", "127.0.0.1"), ("[::1]", "::1")] {
            let mut client =
                Peer::connect(&format!("{listen}://{host}:{}", proxy.address().port()));
            client.send("who am I");
            client.expect(ip);
            proxy.await_log(&format!(r#""client":"{}""#, client.local()));
        }
    });
}

#[test]
fn the_two_wildcards_can_belong_to_different_routes() {
    each(Transport::ALL, |listen| {
        let (ports, four, six) = (Ports::reserve(), Server::echo(Udp), Server::echo(Udp));
        let (port, framing) = (ports.first, if listen == Tcp { ", framing: u32be" } else { "" });
        let config = format!(
            "routes:
               six: {{listen: '{listen}://[::]:{port}', upstream: '{}'{framing}}}
               four: {{listen: '{listen}://0.0.0.0:{port}', upstream: '{}'{framing}}}",
            six.url, four.url
        );
        let _proxy = Proxy::run(&config, &[]);
        Peer::connect(&format!("{listen}://127.0.0.1:{port}")).echo("4");
        Peer::connect(&format!("{listen}://[::1]:{port}")).echo("6");
        assert_eq!([four.transcript(), six.transcript()], [["4"], ["6"]]);
    });
}

#[test]
#[cfg(target_env = "gnu")]
fn a_dual_stack_listener_starts_on_a_host_without_ipv6() {
    let no_ipv6 = "
        #include <errno.h>
        #include <sys/socket.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int socket(int family, int type, int protocol) {
            if (family != AF_INET6) return syscall(SYS_socket, family, type, protocol);
            errno = EAFNOSUPPORT;
            return -1;
        }";
    each([Ws, Udp], |listen| {
        let server = Server::echo(Udp);
        let (mut command, folder) =
            under_shim(no_ipv6, &["relay", &format!("{listen}://[::]:0"), &server.url]);
        let proxy = Proxy::start(&mut command, folder);
        assert_eq!(proxy.address().ip().to_string(), "0.0.0.0");
        Peer::connect(&format!("{listen}://127.0.0.1:{}", proxy.address().port())).echo("hello");
    });
}

#[test]
fn port_ranges_map_by_offset() {
    each_pairing(|listen, upstream| {
        let (near, far, offsets) = (Ports::reserve(), Ports::reserve(), 0..Ports::COUNT);
        let servers: Vec<_> =
            offsets.clone().map(|n| Server::echo_at(upstream, far.address(n))).collect();
        let _proxy = Proxy::route(
            &format!("{listen}://{}", near.range()),
            &format!("{upstream}://{}", far.range()),
            "",
        );
        for (offset, server) in offsets.zip(&servers) {
            Peer::connect(&format!("{listen}://{}", near.address(offset))).echo(offset.to_string());
            assert_eq!(server.transcript(), [offset.to_string()]);
        }
    });
}

#[test]
fn one_server_serves_a_whole_range_and_a_list_of_listeners() {
    let (ports, server) = (Ports::reserve(), Server::echo(Udp));
    let proxy = Proxy::route(
        &format!("['udp://{}', 'ws://:0', 'tcp://:0']", ports.range()),
        &server.url,
        "",
    );
    proxy.urls("game").iter().for_each(|url| Peer::connect(url).echo(url));
    assert_eq!(server.transcript().len(), usize::from(Ports::COUNT) + 2);
}

#[test]
fn on_a_shared_websocket_port_the_longest_path_wins() {
    let (ports, servers) = (Ports::reserve(), [Udp; 3].map(Server::echo));
    let (base, [any, lobby, eu]) =
        (format!("ws://{}", ports.address(0)), servers.each_ref().map(|it| &it.url));
    let config = format!(
        "routes:
           any: {{listen: '{base}', upstream: '{any}'}}
           eu: {{listen: '{base}/lobby/eu', upstream: '{eu}'}}
           lobby: {{listen: '{base}/lobby', upstream: '{lobby}'}}"
    );
    let proxy = Proxy::run(&config, &[]);
    let paths =
        [["/", "/lobbyist"], ["/lobby?x=/eu", "/lobby/europe"], ["/lobby/eu", "/lobby/eu/1"]];
    for (server, paths) in servers.iter().zip(paths) {
        paths.iter().for_each(|path| Peer::connect(&format!("{base}{path}")).echo(path));
        assert_eq!(server.transcript(), paths);
    }
    assert_eq!(proxy.metric("sessions_total route=lobby"), 2);
}
