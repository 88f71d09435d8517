//! What a WebSocket or WebTransport server is sent of a client's request, and what comes back.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::thread;

use super::forwarded::{STRANGER, assert_refused};
use super::page::{Heard, Page, TCP};
use super::secure;
use crate::support::Transport::{Tcp, Udp, Ws};
use crate::support::tungstenite::handshake::derive_accept_key;
use crate::support::*;

/// Asks for a WebSocket at `target`, exactly as it is written.
pub fn upgrade_request(target: &str) -> String {
    format!(
        "GET {target} HTTP/1.1\r\nHost: game.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
         Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n"
    )
}

fn ask(proxy: &Proxy, target: &str) -> TcpStream {
    let mut stream = TcpStream::connect(proxy.address()).unwrap();
    stream.write_all(upgrade_request(target).as_bytes()).unwrap();
    stream
}

/// Reads a TCP server's next request, and gives the key that accepts it.
pub fn read_request(far: &mut Peer) -> String {
    let lines = BufReader::new(far.stream()).lines().map(Result::unwrap);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let key = head.iter().find(|line| line.to_lowercase().starts_with("sec-websocket-key"));
    derive_accept_key(key.unwrap().split(": ").nth(1).unwrap().as_bytes())
}

pub fn accept(far: &mut Peer, key: &str, more: &str) {
    let head = "HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket";
    write!(far.stream(), "{head}\r\nSec-WebSocket-Accept: {key}\r\n{more}\r\n").unwrap();
}

fn values<'a>(peer: &'a Peer, name: &str) -> Vec<&'a str> {
    peer.headers.get_all(name).iter().map(|value| value.to_str().unwrap()).collect()
}

#[test]
fn the_path_and_the_query_are_added_to_the_servers_without_the_proxys_own_keys() {
    let server = Server::manual(Ws);
    for (listen, upstream, asked, wanted) in [
        ("/play", "/rooms?key=2", "/play", "/rooms?key=2"),
        ("/play", "/rooms?key=2", "/play/a%20b/7?x=B+%C3&x", "/rooms/a%20b/7?key=2&x=B+%C3&x"),
        ("/play", "/rooms?key=2", "/play?key=3&%6bey=4", "/rooms?key=2"),
        ("/play", "/rooms/", "/play/7?ticket=a&token=b&n=1&resume=c&%74oken=d", "/rooms/7?n=1"),
        ("/socket.io", "/socket.io", "/socket.io/?EIO=4", "/socket.io/?EIO=4"),
        ("", "/ws", "/", "/ws"),
        ("", "", "//other.test/a..b/...", "/other.test/a..b/..."),
    ] {
        let proxy =
            Proxy::route(&format!("ws://:0{listen}"), &format!("{}{upstream}", server.url), "");
        let _client = ask(&proxy, asked);
        assert_eq!(server.accept().target, wanted);
    }
}

#[test]
fn a_client_cannot_climb_out_of_the_servers_path() {
    let server = Server::manual(Ws);
    let proxy = Proxy::route("ws://:0", &format!("{}/rooms", server.url), "");
    let parents =
        ["..", "%2e%2E", ".%2e", "%252e%252e", "..;x", "a%2f..", "a%5c..", ".%09.", "..%00"];
    for path in parents.iter().flat_map(|it| [format!("/{it}"), format!("/{it}/admin")]) {
        let answer = http(proxy.address(), &upgrade_request(&path));
        assert!(answer.status == 400 && answer.body.starts_with("bad_path"), "{path}: {answer:?}");
    }
    assert!(!server.was_contacted());
}

#[test]
fn a_path_cannot_lead_a_route_back_to_itself() {
    let ports = Ports::reserve();
    let proxy = Proxy::run(
        &format!(
            "routes:\n  a: {{listen: 'ws://:{0}/a', upstream: 'ws://localhost:{0}'}}\n",
            ports.first
        ),
        &[],
    );
    let answer = http(proxy.address(), &upgrade_request("/a/a/a/a"));
    assert!(answer.status >= 400);
    assert_eq!(proxy.metric("sessions_refused_total"), 1);
}

#[test]
fn headers_reach_the_server_and_no_claim_of_an_address_does() {
    let server = Server::manual(Ws);
    let proxy = Proxy::between(Ws, &server, "origins: ['*']\ntrusted_proxies: 127.0.0.1");
    let passed = [("Origin", "https://a.test"), ("Cookie", "id=1"), ("Authorization", "Bearer x")];
    let forged = ["Forwarded", "X-Client-IP", "True-Client-IP", "X_Forwarded_For"];
    let dial = || {
        let dial = Dial::to(&proxy.url());
        let dial = passed.iter().fold(dial, |dial, (name, value)| dial.header(name, value));
        let dial = forged.iter().fold(dial, |dial, name| dial.header(name, "192.0.2.66"));
        dial.header("X-Forwarded-For", "192.0.2.66, 192.0.2.1")
            .header("X-Real-IP", "192.0.2.66")
            .header("X-Forwarded-Proto", "https")
            .header("X-Forwarded-Host", "front.test")
    };
    let own = proxy.address().to_string();
    for (from, client, scheme, host) in [
        (STRANGER, "127.0.0.9", "http", &*own),
        ([127, 0, 0, 1], "192.0.2.1", "https", "front.test"),
    ] {
        let (_client, far) = (dial().from(from).connect(), server.accept());
        passed.iter().for_each(|(name, value)| assert_eq!(values(&far, name), [*value]));
        forged.iter().for_each(|name| assert!(!far.headers.contains_key(*name), "{name}"));
        let names = ["X-Forwarded-For", "X-Real-IP", "X-Forwarded-Proto", "X-Forwarded-Host"];
        assert_eq!(names.map(|name| values(&far, name)), [[client], [client], [scheme], [host]]);
        assert_eq!(values(&far, "Host"), [server.address.to_string()]);
    }
}

#[test]
fn headers_that_are_about_one_connection_stay_behind() {
    let server = Server::manual(Ws);
    let proxy = Proxy::between(Ws, &server, "");
    let more = "Connection: X-Hop\r\nX-Hop: 1\r\nSec-WebSocket-Extensions: permessage-deflate\r\n\
                Proxy-Authorization: Basic x\r\nX-Game: 1\r\nHost:";
    let mut client = TcpStream::connect(proxy.address()).unwrap();
    client.write_all(upgrade_request("/").replace("Host:", more).as_bytes()).unwrap();
    let far = server.accept();
    let names = ["X-Hop", "Sec-WebSocket-Extensions", "Proxy-Authorization", "X-Game"];
    assert_eq!(names.map(|name| far.headers.contains_key(name)), [false, false, false, true]);
}

#[test]
fn the_clients_host_is_sent_where_the_route_says_so() {
    let server = Server::manual(Ws);
    let proxy = Proxy::between(Ws, &server, "preserve_host: true");
    let _client = ask(&proxy, "/");
    assert_eq!(values(&server.accept(), "Host"), ["game.test"]);
    assert_refused("ws://:1", "udp://game:1", "preserve_host: true", "is sent a `Host`");
}

#[test]
fn every_kind_of_client_is_named_to_the_server() {
    each([Udp, Tcp], |listen| {
        let server = Server::manual(Ws);
        let proxy = Proxy::between(listen, &server, "");
        let mut client = Dial::to(&proxy.url()).from(STRANGER).connect();
        client.send("hello");
        assert_eq!(values(&server.accept(), "X-Forwarded-For"), ["127.0.0.9"]);
    });
    let server = Server::manual(Ws);
    let proxy = secure::route("wss://:0", &server.url, "");
    let _client = secure::Client::connect(&format!("{}/7?a=1", proxy.url()));
    let far = server.accept();
    assert_eq!((&*far.target, values(&far, "X-Forwarded-Proto")), ("/7?a=1", vec!["https"]));

    let proxy = Proxy::route("ws://:0", &format!("{}/ws", server.url), "");
    let mut page = Page(Page::dial(&proxy, "&a=1&resume=x").header("Cookie", "id=1").connect());
    page.open(1, TCP, 0, "game", 1);
    let far = server.accept();
    assert_eq!((&*far.target, values(&far, "Cookie")), ("/ws?a=1", vec!["id=1"]));
    assert!(matches!(page.hear(), Heard::Hello { .. }));
}

#[test]
fn the_servers_cookies_come_back() {
    let server = Server::manual(Tcp);
    let proxy = Proxy::route("ws://:0", &format!("ws://{}", server.address), "");
    thread::scope(|scope| {
        let client = scope.spawn(|| proxy.client());
        let mut far = server.accept();
        let key = read_request(&mut far);
        accept(&mut far, &key, "Set-Cookie: a=1\r\nSet-Cookie: b=2\r\nKeep-Alive: timeout=5\r\n");
        let client = client.join().unwrap();
        assert_eq!(values(&client, "Set-Cookie"), ["a=1", "b=2"]);
        assert!(!client.headers.contains_key("Keep-Alive"));
    });
}

#[test]
fn a_failed_login_gets_the_servers_status_and_is_not_the_servers_failure() {
    let server = Server::manual(Tcp);
    let proxy = Proxy::route("ws://:0", &format!("ws://{}", server.address), "");
    for body in ["Content-Length: 2\r\n\r\nno", "Content-Length: 9\r\n\r\n", "\r\n"] {
        thread::scope(|scope| {
            let client = scope.spawn(|| Dial::to(&proxy.url()).attempt().err().unwrap());
            let mut far = server.accept();
            read_request(&mut far);
            write!(far.stream(), "HTTP/1.1 401 No\r\nWWW-Authenticate: Basic\r\n{body}").unwrap();
            let answer = client.join().unwrap();
            assert_eq!((answer.status, answer.header("WWW-Authenticate")), (401, Some("Basic")));
            assert!(answer.body.starts_with("upstream_denied"));
        });
    }
    assert_eq!(proxy.metric("sessions_refused_total reason=upstream_denied"), 3);
    assert_eq!(proxy.metric("upstream_errors_total"), 0);
}

#[test]
fn another_spelling_of_a_path_does_not_bypass_the_route_that_has_it() {
    let (server, ports) = (Server::manual(Ws), Ports::reserve());
    let (port, url) = (ports.first, &server.url);
    let config = format!(
        "routes:\n  game: {{listen: 'ws://:{port}', upstream: '{url}'}}\n  \
         admin: {{listen: 'ws://:{port}/admin', upstream: '{url}/admin', \
         clients: {{deny: [127.0.0.1]}}}}\n"
    );
    let proxy = Proxy::run(&config, &[]);
    assert_eq!(http(proxy.address(), &upgrade_request("/admin")).status, 403);
    let spellings = r"//admin /\admin /%61dmin /%2561dmin /./admin /%2e/admin /ADMIN /admin;x
        /;x/admin /;x%2fy/admin /;x\admin /admin%2fusers /admin. /admin%20 /admin%3f //admin/7?a";
    for path in spellings.split_whitespace() {
        let answer = http(proxy.address(), &upgrade_request(path));
        assert!(answer.status == 400 && answer.body.starts_with("bad_path"), "{path}: {answer:?}");
    }
    assert!(!server.was_contacted());
    for path in ["/administrator", "/Room/admin", "/%61?/admin"] {
        let _client = ask(&proxy, path);
        assert_eq!(server.accept().target, path);
    }
}

#[test]
fn a_password_is_held_back_only_where_the_built_in_script_asks_for_it() {
    let server = Server::manual(Ws);
    let script = "scripts: [{file: 'builtin:Password', with: {password: sesame}}]";
    for (more, wanted) in [(script, "/?a=1"), ("", "/?p%61ssword=sesame&a=1")] {
        let proxy = Proxy::between(Ws, &server, more);
        let dial = Dial::to(&format!("{}/?p%61ssword=sesame&a=1", proxy.url()));
        let _client = dial.header("X-Url", "/?password=sesame").connect();
        let far = server.accept();
        assert_eq!((&*far.target, far.headers.contains_key("X-Url")), (wanted, more.is_empty()));
    }
}

#[test]
fn no_header_carries_the_proxys_own_keys_to_the_server() {
    let server = Server::manual(Ws);
    let proxy = Proxy::between(Ws, &server, "trusted_proxies: 127.0.0.1");
    let headers = [
        ("X-Envoy-Original-Path", "/admin", false),
        ("X-Original-Uri", "/admin", false),
        ("X-Forwarded-Uri", "/?a=1&ticket=secret", false),
        ("Referer", "https://a.test/?token=secret", false),
        ("X-Page", "https://a.test/?a=1", true),
        ("Cookie", "next=https://a.test/?token=1", true),
    ];
    let dial = Dial::to(&proxy.url()).header("X-Forwarded-For", "192.0.2.1");
    let dial = headers.iter().fold(dial, |dial, (name, value, _)| dial.header(name, value));
    let (_client, far) = (dial.connect(), server.accept());
    for (name, _, passes) in headers {
        assert_eq!(far.headers.contains_key(name), passes, "{name}");
    }
}

/// A route to a list of two WebSocket servers, whose answers the test writes.
fn list_of_two(more: &str) -> (Proxy, [Server; 2]) {
    let servers = [Tcp; 2].map(Server::manual);
    let urls = servers.each_ref().map(|server| format!("ws://{}", server.address));
    (Proxy::route("ws://:0", &format!("{urls:?}"), more), servers)
}

/// Reads the server's next request, sends `response`, and hangs up.
fn respond(server: &Server, response: &str) {
    let mut far = server.accept();
    read_request(&mut far);
    far.stream().write_all(response.as_bytes()).unwrap();
}

/// Accepts the server's next request.
fn admit(server: &Server) -> Peer {
    let mut far = server.accept();
    let key = read_request(&mut far);
    accept(&mut far, &key, "");
    far
}

fn status_of(client: &TcpStream) -> String {
    client.set_read_timeout(Some(PATIENCE)).unwrap();
    BufReader::new(client).lines().next().unwrap().unwrap().split(' ').nth(1).unwrap().into()
}

#[test]
fn a_server_that_answers_500_is_counted_and_the_next_one_gets_the_player() {
    let (proxy, [broken, healthy]) = list_of_two("");
    let client = ask(&proxy, "/");
    respond(&broken, "HTTP/1.1 500 Oops\r\n\r\n");
    let _far = admit(&healthy);
    assert_eq!(status_of(&client), "101");
    assert_eq!(proxy.metric("upstream_errors_total reason=upstream_handshake"), 1);
}

#[test]
fn a_request_that_no_server_accepts_marks_none_as_failing() {
    let responses = [Some("HTTP/1.1 200 OK\r\n\r\n"), Some("HTTP/1.1 500 No\r\n\r\n"), Some("")];
    each([&responses[..], &[None]].concat(), |response| {
        let (proxy, servers) = list_of_two("limits: {handshake: 2s}");
        let client = ask(&proxy, "/index.html");
        let _stalled = servers.each_ref().map(|server| match response {
            Some(response) => (respond(server, response), None).1,
            None => Some(server.accept()),
        });
        assert_eq!(status_of(&client), "503");
        // If they were failing, both players would go to the one that failed first.
        let _players = servers.each_ref().map(|server| {
            let (client, far) = (ask(&proxy, "/"), admit(server));
            assert_eq!(status_of(&client), "101");
            (client, far)
        });
    });
}

#[test]
fn a_server_that_hangs_up_on_a_request_that_another_accepts_is_failing() {
    let (proxy, [broken, healthy]) = list_of_two("");
    let first = ask(&proxy, "/");
    respond(&broken, "");
    let _far = admit(&healthy);
    assert_eq!(status_of(&first), "101");
    let (second, _far) = (ask(&proxy, "/"), admit(&healthy));
    assert_eq!(status_of(&second), "101");
    assert_eq!(proxy.metric("upstream_errors_total"), 1);
}
