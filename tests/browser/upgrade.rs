//! Encrypted links and pages, through an upgrade of the binary.

use std::collections::HashSet;
use std::thread;

use serde_json::json;

use super::page::Heard::*;
use super::page::*;
use super::secure::{self, Client};
use super::webtransport::client::Wt;
use crate::support::Transport::{Tcp, Udp};
use crate::support::*;

const KEY: &str = "8d1f0c6b2a9e4d37";

fn sources(server: &Server) -> usize {
    HashSet::<_>::from_iter(server.heard().into_iter().map(|(source, _)| source)).len()
}

fn has_ended(upgraded: &serde_json::Value) -> bool {
    !std::path::Path::new(&format!("/proc/{}", upgraded["pid"])).exists()
}

#[test]
fn tls_on_either_side_loses_nothing() {
    let cases = [("wss", "udp"), ("tls", "tcp"), ("ws", "wss"), ("tcp", "tls"), ("wss", "wss")];
    each(cases, |(listen, upstream)| {
        let (url, _server) = secure::echo_server(upstream);
        let more = "limits: {packets_per_second: off, packets_per_second_per_ip: off}";
        let proxy = secure::route(&format!("{listen}://:0"), &url, more);
        let mut client = Client::connect(&proxy.url());
        client.echo("hello");
        thread::scope(|scope| {
            let upgrades = scope.spawn(|| (0..3).for_each(|_| drop(proxy.upgrade())));
            for round in (0..).take_while(|_| !upgrades.is_finished()) {
                client.echo_all(&Vec::from_iter((0..4).map(|it| noise(round + it, 1000))));
            }
        });
        client.echo("after");
        assert_eq!(proxy.api().ids(""), [1]);
    });
}

#[test]
fn a_ban_reaches_an_encrypted_client_and_its_process_then_ends() {
    let server = Server::echo(Udp);
    let proxy = secure::route("wss://:0", &server.url, "clients: {shared: []}");
    let second = proxy.upgrade();
    let mut client = Client::connect(&proxy.url());
    client.echo("before");
    proxy.upgrade();
    client.echo("after");
    assert!(!has_ended(&second));

    proxy.api().send("POST bans", json!({"address": "127.0.0.1"}));
    let Client::Wss(mut socket) = client else { unreachable!() };
    let close = std::iter::repeat_with(|| socket.read().unwrap()).find(|it| it.is_close());
    assert_eq!(close.unwrap().to_text().unwrap(), "banned");
    drop(socket);
    eventually("the process that had the connection ends", || has_ended(&second));
    assert_eq!(sources(&server), 1);
}

#[test]
fn webtransport_goes_on_in_each_process_that_accepted_a_client() {
    let server = Server::echo(Udp);
    let proxy = Proxy::route("wt://:0", &server.url, "");
    let mut clients = Vec::new();
    for _ in 0..3 {
        clients.push(Wt::connect(&proxy, "/"));
        clients.iter_mut().for_each(|client| client.echo("before"));
        proxy.upgrade();
        clients.iter_mut().for_each(|client| client.echo("after"));
    }
    assert_eq!((sources(&server), proxy.metric("sessions_active")), (3, 3));
    clients[0].close(0, "");
    proxy.await_metric("sessions_active", 2);
}

#[test]
fn a_page_is_made_to_resume_and_its_server_sees_the_same_port() {
    let server = Server::echo(Udp);
    let proxy = Proxy::run(&path_route(""), &[]);
    for serial in 1..=3 {
        let mut page = Page::unintroduced(&proxy, "/");
        page.hello(serial, KEY);
        assert_eq!(page.hear(), Hello { resumed: serial > 1, resume_timeout: 10_000 });
        page.open_to(1, UDP, 0, server.address);
        page.echo(1, "playing");
        proxy.upgrade();
        assert!(page.0.try_receive().is_err());
    }
    assert_eq!(sources(&server), 1);
}

#[test]
fn a_page_with_a_stream_stays_connected_and_can_open_more_sockets() {
    let (game, chat) = (Server::echo(Udp), Server::echo(Tcp));
    let proxy = Proxy::run(&path_route(""), &[]);
    let mut page = Page::unintroduced(&proxy, "/");
    page.hello(1, KEY);
    assert!(matches!(page.hear(), Hello { .. }));
    page.open_to(1, TCP, 0, chat.address);
    for lane in 0..3 {
        let socket = 2 + u16::from(lane);
        page.open_to(socket, UDP, lane, game.address);
        proxy.upgrade();
        page.echo(1, "\0\0\0\x02hi");
        (2..=socket).for_each(|socket| page.echo(socket, "playing"));
    }
    assert_eq!(sources(&game), 3);
    proxy.await_metric("sessions_active", 4);
}

#[test]
fn a_page_gets_the_end_of_its_last_stream_before_it_is_made_to_resume() {
    let chat = Server::manual(Tcp);
    let proxy = Proxy::run(&path_route(""), &[]);
    let mut page = Page::unintroduced(&proxy, "/");
    page.hello(1, KEY);
    assert!(matches!(page.hear(), Hello { .. }));
    page.open_to(1, TCP, 0, chat.address);
    let mut far = chat.accept();
    proxy.upgrade();
    far.send("goodbye");
    drop(far);
    page.expect(1, "\0\0\0\x07goodbye");
    assert_eq!(page.hear(), Close(1, "server_closed".into()));
    assert!(page.0.try_receive().is_err());
    let mut page = Page::unintroduced(&proxy, "/");
    page.hello(2, KEY);
    assert!(matches!(page.hear(), Hello { resumed: true, .. }));
}

#[test]
fn a_ticket_that_was_spent_stays_spent() {
    let proxy = Proxy::run(&path_route(&format!("tickets: {{secret: '{SECRET}'}}")), &[]);
    let query = ticket(&proxy);
    let _page = Page::admitted(&proxy, &query);
    proxy.upgrade();
    assert_eq!(Page::connect(&proxy, &query).hear(), Bye("ticket_used".into()));
}
