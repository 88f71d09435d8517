//! Many sockets on one connection.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::net::{TcpListener, UdpSocket};

use super::page::Heard::*;
use super::page::*;
use crate::support::Transport::{Tcp, Udp, Ws};
use crate::support::*;

#[test]
fn hundreds_of_servers_share_one_session_and_one_source_port() {
    let proxy = Proxy::run(&path_route("limits: {sessions_per_ip: 1}"), &[]);
    let servers: Vec<_> = (0..300).map(|_| UdpSocket::bind("127.0.0.1:0").unwrap()).collect();
    let mut page = Page::admitted(&proxy, "");
    for (socket, server) in (1..).zip(&servers) {
        page.open(socket, UDP, 0, "127.0.0.1", server.local_addr().unwrap().port());
        page.send(socket, socket.to_string());
    }
    (1..=300).for_each(|socket| assert_eq!(page.hear(), Opened { socket, is_stream: false }));
    let mut sources = HashSet::new();
    for (socket, server) in (1..).zip(&servers) {
        server.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut query = [0; 8];
        let (length, source) = server.recv_from(&mut query).unwrap();
        server.send_to(&query[..length], source).unwrap();
        page.expect(socket, socket.to_string());
        sources.insert(source);
    }
    assert_eq!((sources.len(), proxy.metric("sessions_total")), (1, 1));
}

#[test]
fn a_name_is_judged_as_a_name_and_what_is_sent_meanwhile_arrives() {
    let server = Server::echo(Udp);
    let port = server.address.port();
    let config = Proxy::config("ws://:0", "path", &format!("allow: udp://localhost:{port}"));
    let proxy = Proxy::run(&config, &[]);
    let mut page = Page::admitted(&proxy, "");
    page.open(1, UDP, 0, "LocalHost", port);
    page.send(1, "early");
    assert_eq!(page.hear(), Opened { socket: 1, is_stream: false });
    page.expect(1, "early");

    page.open(2, UDP, 0, "127.0.0.1", port);
    assert_eq!(page.hear(), Close(2, "destination_denied".into()));
    proxy.signal(Signal::HUP);
    proxy.await_metric("reloads_total result=success", 1);
    page.echo(1, "");

    proxy.folder.write("config.yaml", &config.replace("localhost", "127.0.0.2"));
    proxy.await_metric("reloads_total result=success", 2);
    page.send(1, "no longer");
    proxy.await_metric("dropped_packets_total reason=destination_denied", 1);
}

#[test]
fn a_refused_socket_says_why_and_costs_only_itself() {
    let (server, dead) = (Server::echo(Udp), DeadPort::new(Tcp));
    let proxy = Proxy::run(&path_route(""), &[]);
    let mut page = Page::admitted(&proxy, "");
    page.open_to(1, UDP, 0, server.address);
    for (protocol, lane, host, port, reason) in [
        (UDP, 0, "127.0.0.2", 7, "destination_denied"),
        (TCP, 0, "127.0.0.2", 7, "destination_denied"),
        (UDP, 0, "localhost", 7, "destination_denied"),
        (TCP, 0, "127.0.0.1", proxy.admin().port(), "own_address"),
        (
            TCP,
            0,
            "127.0.0.1",
            dead.url.rsplit(':').next().unwrap().parse().unwrap(),
            "upstream_refused",
        ),
        (UDP, 0, "127.1", 7, "bad_destination"),
        (UDP, 0, "127.0.0.1", 0, "bad_destination"),
        (UDP, 8, "127.0.0.1", 7, "socket_limit"),
    ] {
        page.open(2, protocol, lane, host, port);
        page.send(2, "unheard");
        assert_eq!(page.hear(), Close(2, reason.into()), "{host}:{port}");
    }
    page.frame(0x63, 0, b"of a later version");
    page.frame(7, 0, b"");
    assert_eq!(page.hear(), Ping);
    page.echo(1, "still here");
    let line = proxy.await_log("refused a client");
    assert_eq!(line["destination"], "udp://127.0.0.2:7");
    assert_eq!(line["suggestion"], "allow: [udp://127.0.0.2:7]");
}

#[test]
fn a_socket_follows_its_name_once_the_old_address_refuses_or_is_silent() {
    each([("127.0.0.2", false), ("127.0.0.1 127.0.0.2", true)], |(hosts, refuses)| {
        let ports = Ports::reserve();
        let _silent = (!refuses).then(|| Server::manual_at(Udp, ports.address(0)));
        let new = Server::echo_at(Udp, ([127, 0, 0, 2], ports.first));
        let allow = format!("allow: udp://game.test:{}", ports.first);
        let (proxy, dns) = with_resolver(Transport::Ws, "path", &allow, "127.0.0.1");
        let mut page = Page::admitted(&proxy, "");
        page.open(1, UDP, 0, "game.test", ports.first);
        assert_eq!(page.hear(), Opened { socket: 1, is_stream: false });
        dns.answer(hosts);
        eventually("the new address hears the page", || {
            page.send(1, "retry");
            !new.heard().is_empty()
        });
        let answer = std::iter::repeat_with(|| page.hear()).find(|it| !matches!(it, Error(1, _)));
        assert_eq!(answer, Some(Data(1, "retry".into())));
    });
}

#[test]
fn a_second_socket_to_one_server_has_a_source_port_of_its_own() {
    let server = Server::echo(Udp);
    let proxy = Proxy::run(&path_route(""), &[]);
    let mut page = Page::admitted(&proxy, "");
    page.open_to(1, UDP, 0, server.address);
    page.open_to(2, UDP, 1, server.address);
    page.echo(2, "query");
    page.echo(1, "game");
    assert_ne!(server.heard()[0].0, server.heard()[1].0);
}

#[test]
fn a_stream_keeps_to_its_window_and_never_holds_up_the_datagrams() {
    let (game, files) = (Server::echo(Udp), Server::manual(Tcp));
    let proxy = Proxy::run(&path_route(""), &[]);
    let mut page = Page::admitted(&proxy, "");
    page.open_to(1, UDP, 0, game.address);
    page.open_to(2, TCP, 0, files.address);
    let (mut far, upload) = (files.accept(), noise(1, 20 << 20));

    // The server reads nothing until the window has stayed shut over a round trip of the game.
    let (stalled, may_read) = std::sync::mpsc::channel();
    let reader = std::thread::spawn(move || {
        may_read.recv().unwrap();
        let mut got = vec![0; 20 << 20];
        far.stream().read_exact(&mut got).unwrap();
        far.stream().write_all(&got[..1 << 20]).unwrap();
        got
    });
    let mut window = 262_144i64;
    for chunk in upload.chunks(16 << 10) {
        while window <= 0 {
            page.send(1, "alive?");
            while let Credit(2, more) = page.hear() {
                window += i64::from(more);
            }
            if window <= 0 {
                let _ = stalled.send(());
            }
        }
        page.send(2, chunk);
        window -= chunk.len() as i64 + 128;
    }
    let mut download = Vec::new();
    loop {
        match page.hear() {
            Data(2, bytes) => download.extend(bytes),
            Credit(2, _) => {}
            last => break assert_eq!(last, Close(2, "server_closed".into())),
        }
    }
    assert!(reader.join().unwrap() == upload && download == upload[..1 << 20]);
    page.echo(1, "still here");
}

#[test]
fn a_stream_that_overruns_its_window_is_closed() {
    let files = Server::manual(Tcp);
    let proxy = Proxy::run(&path_route("impair: {client: {delay: 2s}}"), &[]);
    let mut page = Page::admitted(&proxy, "");
    page.open_to(1, TCP, 0, files.address);
    (0..64).for_each(|_| page.send(1, [0; 16 << 10]));
    let last = std::iter::repeat_with(|| page.hear()).find(|it| !matches!(it, Credit(..)));
    assert_eq!(last, Some(Close(1, "protocol_error".into())));
}

#[test]
fn on_other_routes_every_socket_is_a_session_with_the_routes_server() {
    each([Udp, Tcp, Ws], |upstream| {
        let server = Server::echo(upstream);
        let proxy = Proxy::between(Ws, &server, "");
        let mut page = Page::connect(&proxy, "");
        page.open(1, UDP, 0, "localhost", 1);
        page.send(1, "early");
        assert_eq!(page.hear(), Hello { resumed: false, resume_timeout: 10_000 });
        assert_eq!(page.hear(), Opened { socket: 1, is_stream: upstream != Udp });
        page.expect(1, "early");
        page.open(2, TCP, 0, "localhost", 2);
        assert_eq!(page.hear(), Opened { socket: 2, is_stream: upstream != Udp });
        page.frame(3, 1, b"");
        proxy.await_metric("sessions_closed_total reason=client_closed", 1);
        page.echo(2, "second");
        page.frame(3, 2, b"");
        assert_eq!(page.hear(), Bye("client_closed".into()));
    });
}

#[test]
fn one_ticket_covers_a_connection_and_a_stranger_learns_nothing_of_allow() {
    let (game, master) = (Server::echo(Udp), Server::manual(Tcp));
    let proxy = Proxy::run(&path_route(&format!("tickets: {{secret: '{SECRET}'}}")), &[]);
    let ticket = ticket(&proxy);
    let mut page = Page::admitted(&proxy, &ticket);
    page.open_to(1, TCP, 0, master.address);
    drop(master.accept());
    assert_eq!(page.hear(), Close(1, "server_closed".into()));
    page.open_to(2, UDP, 1, game.address);
    page.echo(2, "in");

    for (query, reason) in [("", "ticket_missing"), (&*ticket, "ticket_used")] {
        let mut stranger = Page::connect(&proxy, query);
        stranger.open(1, UDP, 0, "127.0.0.1", game.address.port());
        assert_eq!(stranger.hear(), Bye(reason.into()));
    }
    let mut foreign =
        Page(Page::dial(&proxy, "").header("Origin", "https://example.org").connect());
    assert_eq!(foreign.hear(), Bye("origin_denied".into()));
}

#[test]
fn a_ticket_that_was_given_back_is_spent_by_the_next_socket() {
    let (dead, server) = (DeadPort::new(Tcp), Server::echo(Tcp));
    let script = format!(
        "function on_connect(session) session:connect_to(session.id % 100 == 1 and '{}' or '{}') end",
        dead.url, server.url
    );
    let more =
        format!("allow: tcp://127.0.0.1:1-65535\nscripts: s.lua\ntickets: {{secret: '{SECRET}'}}");
    let proxy = Proxy::run(&Proxy::config("ws://:0", "script", &more), &[("s.lua", &script)]);
    let ticket = ticket(&proxy);
    let mut page = Page::connect(&proxy, &ticket);
    // In one write, or the first refusal would end the connection.
    for socket in [1, 2] {
        page.0.websocket().write(vec![1, 0, socket, TCP, 0, 0, socket, b'a'].into()).unwrap();
    }
    page.0.websocket().flush().unwrap();
    let heard = [(); 3].map(|()| page.hear());
    assert!(heard.contains(&Close(1, "upstream_refused".into())), "{heard:?}");
    assert!(heard.contains(&Opened { socket: 2, is_stream: true }), "{heard:?}");

    let mut second = Page::connect(&proxy, &ticket);
    second.open(1, TCP, 0, "a", 1);
    assert_eq!([second.hear(), second.hear()][1], Bye("ticket_used".into()));
}

#[test]
fn a_page_is_bounded_in_sockets_sessions_and_time() {
    let master = Server::echo(Tcp);
    let proxy = Proxy::run(&path_route(""), &[]);
    let mut page = Page::admitted(&proxy, "");
    (1..32).for_each(|socket| page.open_to(socket, TCP, 0, master.address));
    page.open(32, TCP, 0, "127.0.0.1", master.address.port());
    assert_eq!(page.hear(), Close(32, "socket_limit".into()));
    (32..=4096).for_each(|socket| page.open_to(socket, UDP, 0, ([127, 0, 0, 1], socket).into()));
    page.open(4097, UDP, 0, "127.0.0.1", 4097);
    assert_eq!(page.hear(), Close(4097, "socket_limit".into()));
    page.0.send([0]);
    assert_eq!(page.hear(), Bye("protocol_error".into()));
    proxy.await_metric("sessions_active", 0);

    let proxy = Proxy::between(Ws, &master, "limits: {handshake: 200ms}");
    assert_eq!(Page::connect(&proxy, "").hear(), Bye("handshake_timeout".into()));
}

#[test]
fn a_quiet_page_that_answers_pings_stays_and_a_shutdown_tells_it() {
    let script = "local ticks = 0
        function on_tick(session) ticks = ticks + 1 if ticks == 2 then session:send_to_client('late') end end";
    let server = Server::echo(Udp);
    let config = path_route("limits: {idle: 900ms}\nscripts: s.lua");
    let proxy = Proxy::run(&format!("drain: 0s\n{config}"), &[("s.lua", script)]);
    let mut page = Page::admitted(&proxy, "");
    page.open_to(1, UDP, 0, server.address);
    page.echo(1, "hello");
    page.expect(1, "late");
    proxy.signal(Signal::TERM);
    assert_eq!(page.hear(), Bye("shutdown".into()));
}

#[test]
fn a_socket_is_a_stream_if_a_script_may_yet_give_it_a_tcp_server() {
    let script = "function on_packet(packet, session) session:connect_to(packet.data) end";
    for (allow, is_stream) in
        [("udp://127.0.0.1:7", false), ("[udp://127.0.0.1:7, tcp://127.0.0.1:7]", true)]
    {
        let config = Proxy::config("ws://:0", "script", &format!("allow: {allow}\nscripts: s.lua"));
        let proxy = Proxy::run(&config, &[("s.lua", script)]);
        let mut page = Page::connect(&proxy, "");
        page.open(1, UDP, 0, "localhost", 1);
        assert!(matches!(page.hear(), Hello { .. }));
        assert_eq!(page.hear(), Opened { socket: 1, is_stream });
    }
}

#[test]
fn a_server_that_is_down_is_reported_and_costs_the_others_nothing() {
    each(["127.0.0.1", "[::1]"], |host| {
        let (server, dead) = (Server::echo(Udp), DeadPort::new(Udp));
        let port: u16 = dead.url.rsplit(':').next().unwrap().parse().unwrap();
        let allow = format!("allow: ['udp://{host}:{port}', '{}']", server.url);
        let proxy = Proxy::run(&Proxy::config("ws://:0", "path", &allow), &[]);
        let mut page = Page::introduced(&proxy);
        assert!(matches!(page.hear(), Hello { .. }));
        page.open_to(1, UDP, 0, format!("{host}:{port}").parse().unwrap());
        page.open_to(2, UDP, 0, server.address);
        page.send(1, "anyone?");
        assert_eq!(page.hear(), Error(1, "upstream_refused".into()));
        for _ in 0..50 {
            page.send(1, "anyone?");
            page.send(2, "in between");
        }
        let echoes = std::iter::repeat_with(|| page.hear()).filter(|it| !matches!(it, Error(1, _)));
        assert!(echoes.take(50).all(|heard| heard == Data(2, "in between".into())));
        proxy.await_metric("upstream_errors_total reason=upstream_refused", 51);
        assert_eq!(proxy.await_log("upstream failed")["server"], format!("{host}:{port}"));
        assert_eq!(proxy.metric("dropped_packets_total"), 0);
    });
}

#[test]
fn the_api_the_command_and_the_log_name_a_pages_server() {
    let server = Server::echo(Udp);
    let (proxy, address) = (Proxy::run(&path_route(""), &[]), server.address.to_string());
    let mut page = Page::admitted(&proxy, "");
    page.open_to(1, UDP, 0, server.address);
    page.echo(1, "hello");
    proxy.api().until("sessions/1", |session| session["server"] == *address);
    let admin = proxy.admin().to_string();
    let listed = finish(&mut tollbridge(&proxy.folder, &["sessions", "--admin", &admin]));
    assert!(listed.stdout.contains(&address), "{}", listed.stdout);
    assert_eq!(proxy.await_log("session has a server")["server"], *address);
    page.frame(6, 0, b"");
    assert_eq!(proxy.await_log("session closed")["server"], *address);
}

#[test]
fn what_comes_for_a_closed_socket_is_counted_as_that_and_is_no_warning() {
    let server = Server::manual(Udp);
    let proxy = Proxy::run(&path_route(""), &[]);
    let mut page = Page::admitted(&proxy, "");
    page.open_to(1, UDP, 0, server.address);
    page.send(1, "bye");
    page.frame(3, 1, b"");
    page.ping();
    server.accept().send("too late");
    proxy.await_metric("dropped_packets_total reason=socket_closed", 1);
    page.frame(6, 0, b"");
    proxy.await_log("session closed");
    assert!(proxy.log().iter().all(|line| line["reason"] != "socket_closed"));
}

#[test]
fn a_script_that_bans_a_page_tells_it_why_and_until_when() {
    let script = "function on_packet(packet, session) session:ban(3600, 'aimbot') end";
    let proxy = Proxy::scripted(Ws, &Server::echo(Udp), script, "clients: {shared: []}");
    for reason in ["aimbot", "banned"] {
        let mut page = Page::introduced(&proxy);
        page.open(1, UDP, 0, "game", 1);
        page.send(1, "cheat");
        let greeting = |heard: &Heard| matches!(heard, Hello { .. } | Opened { .. });
        let Some(Ban(ban)) = std::iter::repeat_with(|| page.hear()).find(|it| !greeting(it)) else {
            panic!("the page is not told of its ban")
        };
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
        assert!((3000..=3600).contains(&(ban["until"].as_u64().unwrap() / 1000 - now)), "{ban}");
        assert_eq!((&ban["reason"], page.hear()), (&"aimbot".into(), Bye(reason.into())));
    }
}

#[test]
fn a_burst_of_queries_to_dead_servers_costs_a_live_one_no_answer() {
    let (server, dead) = (Server::echo(Udp), DeadPort::new(Udp));
    let proxy = Proxy::run(&path_route("limits: {packets_per_second: off}"), &[]);
    let mut page = Page::admitted(&proxy, "");
    page.open_to(1, UDP, 0, dead.url.trim_start_matches("udp://").parse().unwrap());
    page.open_to(2, UDP, 0, server.address);
    for index in 0..1000 {
        let socket = if index % 20 == 0 { 2 } else { 1 };
        page.0.websocket().write(vec![0, 0, socket, b'?'].into()).unwrap();
    }
    page.0.websocket().flush().unwrap();
    (0..50).for_each(|_| page.expect(2, "?"));
}

#[test]
fn two_names_for_one_server_each_get_their_own_replies() {
    let orders = [["localhost", "127.0.0.1"], ["127.0.0.1", "localhost"]];
    each([(orders[0], 1), (orders[0], 2), (orders[1], 2)], |(hosts, version)| {
        let server = Server::manual(Udp);
        let port = server.address.port();
        let allow = format!("allow: ['udp://localhost:{port}', 'udp://127.0.0.1:{port}']");
        let proxy = Proxy::run(&Proxy::config("ws://:0", "path", &allow), &[]);
        let mut page =
            if version == 1 { Page::connect(&proxy, "") } else { Page::introduced(&proxy) };
        assert!(matches!(page.hear(), Hello { .. }));
        // The third is as a page opens it before it has heard that the second has moved to lane 1.
        let sockets = [(1, hosts[0], 0, &[][..]), (2, hosts[1], 0, &[1]), (3, hosts[1], 1, &[2])];
        let far_ends = sockets.map(|(socket, host, lane, moved_to)| {
            page.open(socket, UDP, lane, host, port);
            let moved_to = if version == 1 { &[] } else { moved_to };
            assert_eq!(page.0.receive(), [&[2, 0, socket as u8, 0], moved_to].concat(), "OPENED");
            page.send(socket, host);
            (socket, host, server.accept())
        });
        for (socket, host, mut far) in far_ends {
            far.expect(host);
            far.send(host);
            page.expect(socket, host);
        }
    });
}

#[test]
fn a_page_is_pinged_while_a_script_takes_long_to_admit_it() {
    let service = TcpListener::bind("127.0.0.1:0").unwrap();
    let origin = format!("http://{}", service.local_addr().unwrap());
    let script =
        format!("function on_connect() http.request {{ url = '{origin}/', timeout = 10 }} end");
    let config = format!("http: {{allow: ['{origin}']}}\n{}", path_route("scripts: slow.lua"));
    let proxy = Proxy::run(&config, &[("slow.lua", &script)]);
    let mut page = Page::introduced(&proxy);
    assert_eq!(page.hear(), Ping);
    drop(service);
    assert!(matches!(
        std::iter::repeat_with(|| page.hear()).find(|it| *it != Ping),
        Some(Hello { .. })
    ));
}
