//! A client that leaves before it is answered keeps its single-use ticket.

use std::io::Write;
use std::net::{Shutdown, TcpStream};

use wtransport::Endpoint;

use super::page::{Heard, Page, SECRET, TCP, path_route, ticket};
use super::secure;
use super::upstream_request::{accept, read_request, upgrade_request};
use super::webtransport::client::{self, Wt};
use crate::support::Transport::{Tcp, Udp};
use crate::support::*;

const LEFT: &str = "sessions_refused_total reason=client_error";

fn tickets() -> String {
    format!("tickets: {{secret: '{SECRET}'}}")
}

/// A proxy in front of a WebSocket server that answers only when the test has it do so.
struct Slow {
    server: Server,
    proxy: Proxy,
    target: String,
}

impl Slow {
    fn new(scheme: &str) -> Self {
        let server = Server::manual(Tcp);
        let (listen, upstream) =
            (format!("[ws://:0, {scheme}://:0]"), format!("ws://{}", server.address));
        let shown = if scheme == "wss" { "tls: {cert: cert.pem, key: key.pem}" } else { "" };
        let proxy =
            secure::run(&Proxy::config(&listen, &upstream, &format!("{}\n{shown}", tickets())));
        let target = format!("/?a=1{}", ticket(&proxy));
        Self { server, proxy, target }
    }

    /// The client leaves while the server is being asked, and then uses its ticket, once.
    fn expect_refund<T>(&self, leave: impl FnOnce() -> T) {
        let mut far = self.server.accept();
        let key = read_request(&mut far);
        let _client = leave();
        accept(&mut far, &key, "");
        self.proxy.await_metric(LEFT, 1);
        let dial = || Dial::to(&format!("{}{}", self.proxy.urls("game")[0], self.target));
        std::thread::scope(|scope| {
            let client = scope.spawn(|| dial().connect());
            let mut far = self.server.accept();
            let key = read_request(&mut far);
            accept(&mut far, &key, "");
            drop(client.join().unwrap());
        });
        self.proxy.await_metric("sessions_total", 1);
        assert_eq!(refusal(dial()), "403 ticket_used");
    }
}

#[test]
fn on_a_plain_websocket() {
    each([Shutdown::Write, Shutdown::Both], |how| {
        let slow = Slow::new("wt");
        let mut client = TcpStream::connect(slow.proxy.address()).unwrap();
        client.write_all(upgrade_request(&slow.target).as_bytes()).unwrap();
        slow.expect_refund(|| client.shutdown(how).unwrap());
    });
}

#[test]
fn over_tls_with_or_without_its_own_close() {
    each([true, false], |notifies| {
        let slow = Slow::new("wss");
        let address = slow.proxy.urls("game")[1].replace("wss://", "").parse().unwrap();
        let mut client = secure::handshake(address, "127.0.0.1").unwrap();
        client.write_all(upgrade_request(&slow.target).as_bytes()).unwrap();
        slow.expect_refund(|| {
            client.conn.send_close_notify();
            notifies.then(|| client.flush().map(|()| client).unwrap())
        });
    });
}

#[test]
fn on_webtransport() {
    let slow = Slow::new("wt");
    let url = format!("https://{}{}", client::address(&slow.proxy), slow.target);
    let config = client::config(&slow.proxy);
    let endpoint = client::wait(async { Endpoint::client(config).unwrap() });
    std::thread::scope(|scope| {
        scope.spawn(|| assert!(client::wait(endpoint.connect(url)).is_err()));
        slow.expect_refund(|| {
            endpoint.close(0_u8.into(), b"");
            client::wait(endpoint.wait_idle());
        });
    });
}

#[test]
fn on_webtransport_a_client_that_stays_spends_it() {
    let server = Server::echo(Udp);
    let proxy = Proxy::route("wt://:0", &server.url, &tickets());
    let target = format!("/?a=1{}", ticket(&proxy));
    Wt::connect(&proxy, &target).echo("hello");
    assert!(Wt::attempt(&proxy, &target, &[]).is_err());
}

#[test]
fn as_a_page_whose_socket_has_not_opened() {
    each([true, false], |closes_only_the_socket| {
        let slow = Slow::new("wt");
        let mut page = Page::connect(&slow.proxy, slow.target.trim_start_matches("/?a=1"));
        page.open(1, TCP, 0, "game", 1);
        assert!(matches!(page.hear(), Heard::Hello { .. }));
        slow.expect_refund(|| {
            if closes_only_the_socket {
                page.frame(3, 1, b"");
                page.ping();
            } else {
                page.frame(6, 0, b"");
                assert_eq!(page.hear(), Heard::Bye("client_closed".into()));
            }
        });
    });
}

#[test]
fn as_a_page_that_has_not_had_its_hello() {
    let proxy = Proxy::run(&path_route(&tickets()), &[]);
    let ticket = ticket(&proxy);
    let mut page = Page(Dial::to(&format!("{}/?tollbridge=2{ticket}", proxy.url())).connect());
    // The greeting and the end of the stream go in one segment.
    socket2::SockRef::from(&*page.0.stream()).set_tcp_cork(true).unwrap();
    page.hello(1, "key");
    drop(page);
    proxy.await_metric(LEFT, 1);
    let _page = Page::admitted(&proxy, &ticket);
    assert_eq!(Page::connect(&proxy, &ticket).hear(), Heard::Bye("ticket_used".into()));
}
