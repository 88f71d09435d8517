//! A WebTransport session as the datagram path of a page's WebSocket.

use std::collections::HashSet;
use std::io::Write;

use super::client::{Way, Wt};
use super::reload;
use crate::browser::page::Heard::*;
use crate::browser::page::{Page, TCP, UDP, path_route};
use crate::support::Transport::{Tcp, Udp};
use crate::support::*;

const PING: [u8; 3] = [7, 0, 0];

fn config(more: &str) -> String {
    path_route(more).replacen("ws://:0", "[ws://:0, wt://:0]", 1)
}

/// A page whose socket 1 leads to `server`, and the token of its offer.
fn page(proxy: &Proxy, server: &Server) -> (Page, String) {
    let mut page = Page::unintroduced(proxy, "/");
    page.hello(1, "8d1f0c6b2a9e4d37");
    let [Hello { .. }, Offer(offer)] = [page.hear(), page.hear()] else { panic!("no offer") };
    page.open_to(1, UDP, 0, server.address);
    (page, offer["token"].as_str().unwrap().into())
}

fn attach(proxy: &Proxy, headers: &[(&str, &str)], serial: u32, token: &str) -> Wt {
    let mut path = Wt::attempt(proxy, "/?tollbridge=2", headers).unwrap();
    path.send(Way::Datagram, [&[11, 0, 0], &serial.to_be_bytes()[..], token.as_bytes()].concat());
    path
}

fn attached(proxy: &Proxy, serial: u32, token: &str) -> Wt {
    let mut path = attach(proxy, &[], serial, token);
    assert_eq!(path.receive_unreliable(), (Way::Datagram, PING.into()));
    path
}

fn select(page: &mut Page, serial: u32) {
    page.frame(12, 0, &serial.to_be_bytes());
    page.ping();
}

fn data(payload: &[u8]) -> Vec<u8> {
    [&[0, 0, 1], payload].concat()
}

#[track_caller]
fn await_transport(proxy: &Proxy, transport: &str) {
    proxy.api().until("sessions/1", |session| session["transport"] == transport);
}

#[test]
fn a_page_that_keeps_selecting_is_slowed_and_costs_others_no_log_lines() {
    let server = Server::echo(Udp);
    let proxy = Proxy::run(&config(""), &[]);
    let (mut restless, token) = page(&proxy, &server);
    let _path = attached(&proxy, 1, &token);
    (0..=400).for_each(|turn| select(&mut restless, 1 - turn % 2));
    let _other = Page::admitted(&proxy, "");
    eventually("both are logged", || proxy.logged("session opened").len() == 2);
    assert!(proxy.logged("session moved").len() < 50);
    eventually("the last choice takes effect", || {
        restless.ping();
        proxy.api().get("sessions/1")["transport"] == "wt"
    });
}

#[test]
fn datagrams_take_the_path_only_while_it_is_selected_and_streams_never_do() {
    let script = "function on_packet(packet, session)
        if packet.data == 'how?' then packet:replace(session.transport) end
    end
    function on_resume(session) session:close('a move is no resume') end";
    let (server, master) = (Server::echo(Udp), Server::manual(Tcp));
    let proxy =
        Proxy::run(&format!("workers: 4\n{}", config("scripts: s.lua")), &[("s.lua", script)]);
    let (mut page, token) = page(&proxy, &server);
    page.open_to(2, TCP, 0, master.address);
    let mut far = master.accept();
    for serial in 1..=6 {
        let mut path = attached(&proxy, serial, &token);
        path.send(Way::Datagram, data(b"how?"));
        page.expect(1, "ws");

        select(&mut page, serial);
        page.send(1, "how?");
        assert_eq!(path.receive_unreliable(), (Way::Datagram, data(b"wt")));
        far.stream().write_all(b"how?").unwrap();
        page.expect(2, "ws");
        await_transport(&proxy, "wt");

        if serial % 2 == 0 {
            select(&mut page, 0);
        } else {
            path.close(0x102, "");
        }
        await_transport(&proxy, "ws");
        page.echo(1, "back");
    }
    assert_eq!(server.heard().iter().map(|it| it.0).collect::<HashSet<_>>().len(), 1);
    assert_eq!((proxy.metric("sessions_total"), proxy.metric("dropped_packets_total")), (2, 0));
    assert_eq!(proxy.await_log("session moved")["transport"], "wt");
}

#[test]
fn a_frame_that_is_too_large_for_a_datagram_goes_in_fragments_both_ways() {
    let server = Server::echo(Udp);
    let proxy = Proxy::run(&config(""), &[]);
    let (mut page, token) = page(&proxy, &server);
    let mut path = attached(&proxy, 1, &token);
    select(&mut page, 1);
    for (size, number) in [1500, 20_000, 65_507].into_iter().zip(1..) {
        let frame = data(&noise(1, size));
        let count = frame.len().div_ceil(1000) as u8;
        for (part, index) in frame.chunks(1000).zip(0..) {
            path.send(Way::Datagram, [&[13, 0, number, index, count], part].concat());
        }
        let mut echo = Vec::<u8>::new();
        for index in 0.. {
            let (way, fragment) = path.receive_unreliable();
            assert_eq!((way, fragment[0], fragment[3]), (Way::Datagram, 13, index));
            echo.extend(&fragment[5..]);
            if index + 1 == fragment[4] {
                break;
            }
        }
        assert!(echo == frame, "{size}");
    }
}

#[test]
fn a_capture_of_a_session_that_has_moved_is_one_session() {
    let server = Server::echo(Udp);
    let proxy = Proxy::run(&config("capture: {dir: captures}"), &[]);
    let (mut page, token) = page(&proxy, &server);
    page.echo(1, "before");
    let mut path = attached(&proxy, 1, &token);
    select(&mut page, 1);
    path.send(Way::Datagram, data(b"after"));
    assert_eq!(path.receive_unreliable().1, data(b"after"));
    proxy.await_metric("capture_packets_total", 4);
    eventually("inspect finds both echoes in the session", || {
        let read = finish(&mut tollbridge(&proxy.folder, &["inspect", "captures", "--json"]));
        let packets = read.stdout.lines().flat_map(serde_json::from_str::<serde_json::Value>);
        let seen = packets.map(|packet| format!("#{} {}", packet["session"], packet["len"]));
        seen.eq([6, 6, 5, 5].map(|len| format!("#{} {len}", proxy.id(1))))
    });
}

#[test]
fn an_earlier_attempt_and_a_stranger_take_nothing() {
    let server = Server::echo(Udp);
    let proxy = Proxy::run(&config(""), &[]);
    let (mut page, token) = page(&proxy, &server);
    let mut path = attached(&proxy, 2, &token);
    select(&mut page, 2);

    assert_eq!(attach(&proxy, &[], 1, &token).closed().1, "superseded");
    assert_eq!(attach(&proxy, &[], 3, "a guess").closed().1, "session_closed");
    let foreign = [("origin", "https://example.org")];
    assert_eq!(attach(&proxy, &foreign, 3, &token).closed().1, "origin_denied");
    // Nor can the path do what only the WebSocket may.
    for frame in [&[6, 0, 0][..], &[3, 0, 1], &[13], &[13, 0, 0, 5, 5], &data(b"still here")] {
        path.send(Way::Datagram, frame);
    }
    assert_eq!(path.receive_unreliable(), (Way::Datagram, data(b"still here")));
}

#[test]
fn the_path_ends_with_its_page_or_with_its_listener() {
    let (server, ports) = (Server::echo(Udp), Ports::reserve());
    let ws = format!("ws://:{}", ports.first);
    let proxy = Proxy::run(&config("").replace("ws://:0", &ws), &[]);
    let (mut kicked, token) = page(&proxy, &server);
    let mut path = attached(&proxy, 1, &token);
    proxy.api().ask("DELETE sessions/1");
    assert_eq!((kicked.hear(), &*path.closed().1), (Bye("kicked".into()), "kicked"));

    let (mut page, token) = page(&proxy, &server);
    let mut path = attached(&proxy, 1, &token);
    select(&mut page, 1);
    reload(&proxy, &path_route("").replace("ws://:0", &ws));
    eventually("the session is back on the WebSocket", || {
        page.ping();
        proxy.api().get("sessions/2")["transport"] == "ws"
    });
    assert_eq!(path.closed().1, "route_changed");
    page.echo(1, "still here");
}
