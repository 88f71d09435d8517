//! Who gets a session: paths, origins, caps and rates, and what the refused are told.

use std::net::Ipv4Addr;
use std::time::Instant;

use super::{DOORMAN, assert_rationed};
use crate::support::Transport::{Tcp, Udp, Ws};
use crate::support::*;

/// A client that is in, and on UDP no longer provisional.
fn join(dial: Dial) -> Peer {
    let mut client = dial.connect();
    client.echo("join");
    client
}

/// A WebSocket client is told `why`, a TCP one is hung up on, and a UDP one hears nothing.
#[track_caller]
fn be_refused(listen: Transport, dial: Dial, why: &str) -> Option<Peer> {
    if listen == Ws {
        assert_eq!(refusal(dial), why);
        return None;
    }
    let mut client = dial.connect();
    if listen == Udp {
        client.send("join")
    } else {
        client.expect_end(0)
    }
    Some(client)
}

#[test]
fn a_path_that_no_route_has_is_404_with_the_reason_as_plain_text() {
    let server = Server::manual(Tcp);
    let proxy = Proxy::route("ws://:0/game", &server.url, "");
    let Err(answer) = Dial::to(&format!("ws://{}/games", proxy.address())).attempt() else {
        panic!("the client was let in")
    };
    assert_eq!(
        (answer.status, &*answer.body),
        (404, "no_route: no route's `listen` has this path\n")
    );
    assert_eq!(answer.header("Content-Type"), Some("text/plain; charset=utf-8"));
    assert_eq!(proxy.await_log("no_route")["path"], "/games");
    assert!(!server.was_contacted());
}

#[test]
fn origins_decide_which_pages_may_connect() {
    let list = "origins: ['https://Example.org:443/', 'https://*.games.example']";
    let cases: [(&str, &str, &[&str], &[&str]); 5] = [
        (
            "127.0.0.1",
            "",
            &["none", "http://localhost:3000", "http://[::1]"],
            &["https://example.org", "http://localhost.example.org", "null"],
        ),
        ("0.0.0.0", "", &["none", "https://example.org", "null"], &[]),
        ("127.0.0.1", "origins: '*'", &["none", "https://example.org"], &[]),
        ("127.0.0.1", "origins: [none, 'null']", &["none", "null"], &["http://localhost"]),
        (
            "127.0.0.1",
            list,
            &["https://example.org", "https://eu.games.example"],
            &[
                "none",
                "http://example.org",
                "https://example.org:444",
                "https://example.org.example",
                "https://mygames.example",
            ],
        ),
    ];
    for (host, origins, admitted, refused) in cases {
        let server = Server::echo(Udp);
        let proxy = Proxy::route(&format!("ws://{host}:0"), &server.url, origins);
        let dial = |origin: &str| {
            let dial = Dial::to(&format!("ws://127.0.0.1:{}", proxy.address().port()));
            if origin == "none" { dial } else { dial.header("Origin", origin) }
        };
        admitted.iter().for_each(|origin| dial(origin).connect().echo(origin));
        refused.iter().for_each(|origin| assert_eq!(refusal(dial(origin)), "403 origin_denied"));
        for origin in refused.iter().take(3) {
            proxy.await_log(&format!("origins: [{origin}]"));
        }
    }
}

#[test]
fn a_cap_of_100_serves_100_of_300_and_leaves_nothing_behind() {
    each(Transport::ALL, |listen| {
        let server = Server::echo(Udp);
        let proxy = Proxy::scripted(listen, &server, DOORMAN, "limits: {sessions: 100}");
        let (descriptors, url) = (proxy.descriptors().len(), proxy.url());
        let mut players: Vec<_> = (0..100).map(|_| join(Dial::to(&url))).collect();
        // They are kept, so that no two have the same port and pass for one.
        let _refused: Vec<_> =
            (0..200).map(|_| be_refused(listen, Dial::to(&url), "503 session_limit")).collect();
        proxy.await_metric("sessions_refused_total reason=session_limit", 200);
        players.iter_mut().for_each(|player| player.echo("still in"));
        assert_eq!(proxy.metric("sessions_active"), 100);

        if listen == Udp {
            players.iter_mut().for_each(|player| player.send("leave"));
        } else if listen == Tcp {
            // An orderly end would leave the server time for a last answer.
            let abort = |it: &mut Peer| {
                socket2::SockRef::from(&*it.stream()).set_linger(Some(Default::default()))
            };
            players.iter_mut().try_for_each(abort).unwrap();
        }
        drop(players);
        proxy.await_metric("sessions_active", 0);
        eventually("the descriptors are back", || proxy.descriptors().len() == descriptors);
        join(Dial::to(&url));
    });
}

#[test]
fn sessions_per_ip_holds_one_address_and_not_its_neighbour() {
    each(Transport::ALL, |listen| {
        let server = Server::echo(Udp);
        let proxy = Proxy::scripted(listen, &server, DOORMAN, "limits: {sessions_per_ip: 2}");
        let from = |host| Dial::to(&proxy.url()).from([127, 0, 0, host]);
        let (mut first, _second) = (join(from(2)), join(from(2)));
        be_refused(listen, from(2), "429 ip_session_limit");
        proxy.await_metric("sessions_refused_total reason=ip_session_limit", 1);
        let _neighbour = join(from(3));

        first.send("leave");
        drop(first);
        proxy.await_metric("sessions_active", 2);
        join(from(2));
    });
}

#[test]
fn connects_per_second_is_not_renewed_by_a_new_source_port() {
    each(Transport::ALL, |listen| {
        let server = Server::echo(Udp);
        let proxy = Proxy::between(listen, &server, "limits: {connects_per_second: 1}");
        let (url, started) = (proxy.url(), Instant::now());
        let counted = || {
            proxy.metric("sessions_total")
                + proxy.metric("sessions_refused_total reason=connect_rate")
        };
        let mut clients = Vec::new();
        for batch in 1..=6 {
            for _ in 0..50 {
                match Dial::to(&url).attempt() {
                    Ok(client) => clients.push_mut(client).try_send(b"hello").unwrap_or_default(),
                    Err(answer) => assert_eq!(answer.status, 429),
                }
            }
            eventually("all are counted", || counted() == batch * 50);
        }
        assert_rationed(proxy.metric("sessions_total"), 256, 1, started);
        Dial::to(&url).from([127, 0, 0, 2]).connect().echo("neighbour");
    });
}

#[test]
fn default_per_ip_limits_skip_shared_addresses_alone() {
    let server = Server::echo(Udp);
    let more = "clients: {shared: [127.0.0.0/8]}\nlimits: {connects_per_second: off}";
    let proxy = Proxy::route("ws://[::]:0", &server.url, more);
    let port = proxy.address().port();
    let [shared, alone] = ["127.0.0.1", "[::1]"].map(|host| format!("ws://{host}:{port}"));
    let _crowd: Vec<_> = (0..257).map(|_| Peer::connect(&shared)).collect();
    let _hoard: Vec<_> = (0..256).map(|_| Peer::connect(&alone)).collect();
    assert_eq!(refusal(Dial::to(&alone)), "429 ip_session_limit");
}

#[test]
fn loopback_is_shared_unless_the_config_says_otherwise() {
    for (more, served) in [("", 257), ("clients: {shared: []}", 256)] {
        let server = Server::echo(Udp);
        let proxy = Proxy::between(Ws, &server, more);
        let url = proxy.url();
        let dial = |_| Dial::to(&url).from(Ipv4Addr::LOCALHOST).attempt();
        assert_eq!((0..257).flat_map(dial).collect::<Vec<_>>().len(), served, "{more}");
    }
}

#[test]
fn a_refused_udp_client_gets_no_reply_no_session_and_few_log_lines() {
    let script = "function on_connect(s) if s.ip == '127.0.0.2' then s:close('unwelcome') end end";
    let server = Server::echo(Udp);
    let mut proxy = Proxy::scripted(Udp, &server, script, "");
    let (descriptors, mut client) =
        (proxy.descriptors().len(), Dial::to(&proxy.url()).from([127, 0, 0, 2]).connect());
    for _ in 0..100 {
        let before = proxy.metric("sessions_refused_total reason=unwelcome");
        (0..100).for_each(|_| client.send("let me in"));
        eventually("it is refused", || {
            proxy.metric("sessions_refused_total reason=unwelcome") > before
        });
    }
    assert_eq!((proxy.metric("sessions_total"), server.heard()), (0, Vec::new()));
    eventually("no socket is kept", || proxy.descriptors().len() == descriptors);

    proxy.signal(Signal::TERM);
    proxy.wait();
    client.expect_nothing();
    assert!((1..10).contains(&proxy.logged("refused a client").len()));
    assert!(proxy.log().len() < 20);
}
