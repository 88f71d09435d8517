//! A client that loses its connection, and comes back.

use std::collections::HashSet;
use std::net::Ipv4Addr;

use super::page::Heard::*;
use super::page::*;
use crate::support::Transport::{Tcp, Udp, Ws};
use crate::support::*;

const KEY: &str = "resume=8d1f0c6b2a9e4d37";

fn dial(proxy: &Proxy, query: &str) -> Dial {
    Dial::to(&format!("{}/?{query}", proxy.url()))
}

fn sources(server: &Server) -> usize {
    server.heard().iter().map(|(source, _)| *source).collect::<HashSet<_>>().len()
}

#[test]
fn the_server_sees_one_port_through_cuts_on_four_workers() {
    let server = Server::echo(Udp);
    let proxy =
        Proxy::run(&format!("workers: 4\n{}", Proxy::config("ws://:0", &server.url, "")), &[]);
    let mut unnoticed = Vec::new();
    for cut in 0..40 {
        let mut client = dial(&proxy, KEY).connect();
        client.send(b"\xff\xff\xff\xffport\0\0");
        client.echo(cut.to_string());
        // Every other time, the proxy has not seen the old connection break.
        unnoticed.extend((cut % 2 == 0).then_some(client));
    }
    assert_eq!((sources(&server), server.heard().len()), (1, 40));
    assert_eq!((proxy.metric("sessions_total"), proxy.metric("sessions_resumed_total")), (1, 39));
    assert!(unnoticed[0].try_receive().is_err());
}

#[test]
fn a_page_gets_each_of_its_lanes_back_and_its_ticket_is_not_spent_again() {
    let (game, master) = (Server::echo(Udp), Server::echo(Tcp));
    let config = path_route(&format!("tickets: {{secret: '{SECRET}'}}"));
    let proxy = Proxy::run(&format!("workers: 4\n{config}"), &[]);
    let (query, mut unnoticed) = (format!("{}&{KEY}", ticket(&proxy)), Vec::new());
    for cut in 0..20 {
        let mut page = Page::connect(&proxy, &query);
        assert_eq!(page.hear(), Hello { resumed: cut > 0, resume_timeout: 10_000 });
        for (socket, lane) in [(1, 0), (2, 1)] {
            page.open_to(socket, UDP, lane, game.address);
            page.echo(socket, "playing");
        }
        page.open_to(3, TCP, 0, master.address);
        unnoticed.extend((cut % 2 == 0).then_some(page));
    }
    assert_eq!(sources(&game), 2);
    assert_eq!(unnoticed[0].hear(), Bye("superseded".into()));
    proxy.await_metric("sessions_active", 2);
}

#[test]
fn a_socket_that_is_opened_again_hears_its_server_before_it_has_sent() {
    let server = Server::manual(Udp);
    let proxy = Proxy::run(&path_route(""), &[]);
    let mut page = Page::admitted(&proxy, &format!("&{KEY}"));
    page.open_to(1, UDP, 0, server.address);
    page.send(1, "watching");
    let mut far = server.accept();

    let mut page = Page::connect(&proxy, &format!("&{KEY}"));
    assert!(matches!(page.hear(), Hello { resumed: true, .. }));
    page.open_to(2, UDP, 0, server.address);
    far.send("news");
    page.expect(2, "news");
}

#[test]
fn a_page_on_a_fixed_route_resumes_too_unless_it_has_said_goodbye() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "");
    for (resumed, says_bye) in [(false, false), (true, true), (false, false)] {
        let mut page = Page::connect(&proxy, &format!("&{KEY}"));
        page.open(1, UDP, 0, "localhost", 1);
        assert_eq!(page.hear(), Hello { resumed, resume_timeout: 10_000 });
        if says_bye {
            page.frame(6, 0, b"");
            proxy.await_metric("sessions_closed_total reason=client_closed", 1);
        }
    }
}

#[test]
fn a_guessed_or_expired_key_starts_a_new_session() {
    let server = Server::manual(Udp);
    let proxy = Proxy::between(Ws, &server, "resume: 2s");
    let mut bob = dial(&proxy, KEY).connect();
    bob.send("bob");
    let mut far = server.accept();
    let mut guesser = dial(&proxy, "resume=8d1f0c6b2a9e4d38").connect();
    guesser.send("guess");
    assert_ne!(server.accept().remote, far.remote);
    let names = |peer: &Peer| peer.headers.keys().map(ToString::to_string).collect::<Vec<_>>();
    assert_eq!(names(&guesser), names(&bob));

    drop(bob);
    eventually("a packet finds the client away", || {
        far.send("anyone?");
        proxy.metric("dropped_packets_total reason=client_away") > 0
    });
    proxy.await_metric("sessions_closed_total reason=client_error", 1);
    dial(&proxy, KEY).connect().send("again");
    proxy.await_metric("sessions_total", 3);
    assert_eq!(proxy.metric("sessions_resumed_total"), 0);
}

#[test]
fn nothing_waits_for_a_stream_or_a_client_that_closed_or_with_resume_off() {
    each(
        [(Tcp, "", false), (Udp, "", true), (Udp, "resume: off", false)],
        |(upstream, more, closes)| {
            let server = Server::echo(upstream);
            let more = if more.is_empty() { "resume: 1h" } else { more };
            let proxy = Proxy::between(Ws, &server, more);
            let mut client = dial(&proxy, KEY).connect();
            client.echo("hello");
            if closes {
                client.websocket().close(None).unwrap();
            }
            drop(client);
            proxy.await_metric("sessions_closed_total", 1);
        },
    );
}

#[test]
fn bans_limits_and_origins_are_checked_again_and_a_refusal_leaves_the_session() {
    let script = "function on_packet(packet, session)
        if packet.data == 'cheat' then session:ban(60) end
    end";
    let server = Server::echo(Udp);
    let more = "clients: {shared: [], deny: 127.0.0.4}\nlimits: {sessions_per_ip: 1}";
    let proxy = Proxy::scripted(Ws, &server, script, more);
    let from = |last| dial(&proxy, KEY).from(Ipv4Addr::new(127, 0, 0, last));
    let stranger = |last| Dial::to(&proxy.url()).from(Ipv4Addr::new(127, 0, 0, last));
    let (mut bob, _neighbour) = (from(1).connect(), stranger(3).connect());
    stranger(2).connect().send("cheat");
    proxy.await_metric("script_bans_total", 1);

    assert!(refusal(from(2)).contains("banned"));
    assert!(refusal(from(3)).contains("ip_session_limit"));
    assert!(refusal(from(4)).contains("client_denied"));
    assert!(refusal(from(1).header("Origin", "https://example.org")).contains("origin_denied"));
    bob.echo("undisturbed");

    from(1).connect().echo("its own seat does not count");
    let mut moved = from(5).connect();
    stranger(1).connect().echo("the old address is free");
    assert!(refusal(stranger(5)).contains("ip_session_limit"));
    moved.send("cheat");
    proxy.await_metric("script_bans_total", 2);
    assert!(refusal(stranger(5)).contains("banned"));
}

#[test]
fn on_resume_sees_the_new_address_with_the_old_state_and_may_refuse() {
    let script = r#"function on_connect(session) session.state.first = session.ip .. session.query.n end
    function on_resume(session)
        if session.query.n == "3" then return session:close("not_again") end
        session:send_to_server(session.id .. " " .. session.state.first .. " " .. session.ip .. session.query.n)
    end"#;
    let server = Server::manual(Udp);
    let proxy = Proxy::scripted(Ws, &server, script, "");
    let visit = |n| dial(&proxy, &format!("{KEY}&n={n}")).from(Ipv4Addr::new(127, 0, 0, n));
    drop(visit(1).connect());
    let _back = visit(2).connect();
    server.accept().expect(format!("{} 127.0.0.11 127.0.0.22", proxy.id(1)));
    assert!(refusal(visit(3)).contains("not_again"));
    proxy.await_metric("sessions_closed_total reason=not_again", 1);
}

#[test]
fn a_page_that_is_back_hears_its_server_without_speaking_first() {
    each(["127.0.0.1", "localhost"], |host| {
        let server = Server::manual(Udp);
        let port = server.address.port();
        let config = Proxy::config("ws://:0", "path", &format!("allow: udp://{host}:{port}"));
        let proxy = Proxy::run(&config, &[]);
        let visit = |resumed| {
            let mut page = Page::connect(&proxy, &format!("&{KEY}"));
            assert_eq!(page.hear(), Hello { resumed, resume_timeout: 10_000 });
            page.open(1, UDP, 0, host, port);
            assert_eq!(page.hear(), Opened { socket: 1, is_stream: false });
            page
        };
        let mut first = visit(false);
        first.send(1, "watching");
        let mut far = server.accept();
        let mut back = visit(true);
        assert_eq!(first.hear(), Bye("superseded".into()));
        far.send("goal");
        back.expect(1, "goal");
    });
}

#[test]
fn a_socket_never_takes_the_session_of_another_on_its_own_connection() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "");
    let mut page = Page::connect(&proxy, &format!("&{KEY}"));
    page.open(1, TCP, 0, "localhost", 1);
    assert_eq!(page.hear(), Hello { resumed: false, resume_timeout: 10_000 });
    assert_eq!(page.hear(), Opened { socket: 1, is_stream: false });
    page.open(2, TCP, 0, "localhost", 1);
    assert_eq!(page.hear(), Opened { socket: 2, is_stream: false });
    [1, 2].into_iter().for_each(|socket| page.echo(socket, "its own"));
    assert_eq!((sources(&server), proxy.metric("sessions_resumed_total")), (2, 0));
}

#[test]
fn one_key_serves_a_client_for_each_of_its_tokens() {
    let servers = [Server::manual(Udp), Server::manual(Udp)];
    let tokens = format!("0: {}\n1: {}\n", servers[0].url, servers[1].url);
    let proxy =
        Proxy::run(&Proxy::config("ws://:0", "token", "tokens: tokens"), &[("tokens", &tokens)]);
    let mut clients = [0, 1].map(|token| dial(&proxy, &format!("{KEY}&token={token}")).connect());
    for (client, server) in clients.iter_mut().zip(&servers) {
        client.send(&server.url);
        server.accept().expect(&server.url);
    }
}

#[test]
fn a_connection_takes_nothing_before_its_hello_or_with_an_earlier_serial() {
    let server = Server::echo(Udp);
    let proxy = Proxy::run(&path_route(""), &[]);
    let visit = |serial, resumed| {
        let mut page = Page::unintroduced(&proxy, "/");
        page.hello(serial, "8d1f0c6b2a9e4d37");
        assert_eq!(page.hear(), Hello { resumed, resume_timeout: 10_000 });
        page.open_to(1, UDP, 0, server.address);
        page
    };
    let (mut first, mut delayed) = (visit(1, false), Page::unintroduced(&proxy, "/"));
    first.echo(1, "one");
    let mut third = visit(3, true);
    delayed.hello(2, "8d1f0c6b2a9e4d37");
    assert_eq!(delayed.hear(), Bye("superseded".into()));
    third.echo(1, "three");
    assert_eq!((sources(&server), proxy.metric("sessions_resumed_total")), (1, 1));

    let mut rude = Page::unintroduced(&proxy, "/");
    rude.open(1, UDP, 0, "127.0.0.1", server.address.port());
    assert_eq!(rude.hear(), Bye("protocol_error".into()));
}

#[test]
fn what_a_server_sends_before_its_socket_is_open_again_waits_for_it() {
    let server = Server::manual(Udp);
    let script = "function on_resume(session) session:send_to_client('welcome back') end";
    let proxy = Proxy::run(&path_route("scripts: s.lua"), &[("s.lua", script)]);
    let mut first = Page::admitted(&proxy, &format!("&{KEY}"));
    first.open_to(1, UDP, 0, server.address);
    first.send(1, "watching");
    let mut far = server.accept();

    let mut back = Page::connect(&proxy, &format!("&{KEY}"));
    assert_eq!(back.hear(), Hello { resumed: true, resume_timeout: 10_000 });
    far.send("goal");
    back.open_to(1, UDP, 0, server.address);
    ["welcome back", "goal"].into_iter().for_each(|packet| back.expect(1, packet));
    assert_eq!(proxy.metric("dropped_packets_total"), 0);
}

#[test]
fn the_rate_limit_script_charges_the_address_that_a_client_has_resumed_from() {
    let server = Server::echo(Udp);
    let with = "{packets_per_second_per_ip: 1, burst_seconds: 1}";
    let more = format!("scripts: [{{file: 'builtin:rate_limit', with: {with}}}]");
    let proxy = Proxy::run(&Proxy::config("ws://:0", &server.url, &more), &[]);
    let mut earlier = Vec::new();
    for host in 2..5 {
        let mut client = dial(&proxy, KEY).from(Ipv4Addr::new(127, 0, 0, host)).connect();
        client.echo("within the new address's rate");
        earlier.push(client);
    }
    assert_eq!((sources(&server), proxy.metric("dropped_packets_total")), (1, 0));
}
