//! Scripts that call a web service, which the test plays.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use rustix::process::Signal;

use crate::support::Transport::{Udp, Ws};
use crate::support::*;

/// `?path=` is fetched as the client connects, and a packet is answered with the outcome.
const SCRIPT: &str = r#"
    function on_connect(session)
      local query = session.query
      if session.transport == "ws" and not query.path then return end
      local response, why = http.request {
        url = (query.origin or params.origin) .. (query.path or "/udp"),
        timeout = tonumber(query.timeout or 10),
      }
      session.state.outcome = response and response.status .. " " .. response.body or why
    end
    function on_packet(packet, session)
      if session.state.outcome then packet:answer(packet.data .. ": " .. session.state.outcome) end
    end
    function on_kick(session, reason)
      local body = json.encode { reason = reason }
      http.send { url = params.origin .. "/left", headers = { ["x-key"] = "k" }, body = body }
    end"#;

struct Service {
    origin: String,
    connections: Receiver<TcpStream>,
}

impl Service {
    fn start() -> Self {
        let (listener, (sender, connections)) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
        let origin = format!("http://{}", listener.local_addr().unwrap());
        thread::spawn(move || listener.incoming().flatten().try_for_each(|it| sender.send(it)));
        Self { origin, connections }
    }

    /// The next request's head, and its connection.
    fn request(&self) -> (String, BufReader<TcpStream>) {
        let stream = self.connections.recv_timeout(PATIENCE).expect("a request comes");
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let (mut stream, mut head) = (BufReader::new(stream), String::new());
        while !head.ends_with("\r\n\r\n") {
            assert!(stream.read_line(&mut head).unwrap() > 0, "{head}");
        }
        (head, stream)
    }

    /// The proxy may hang up on a response that is too large.
    fn answer(&self, status: &str, body: &str) -> String {
        let (head, mut stream) = self.request();
        let length = body.len();
        let _ =
            write!(stream.get_mut(), "HTTP/1.1 {status}\r\ncontent-length: {length}\r\n\r\n{body}");
        head
    }
}

fn start(listen: Transport, server: &Server, origin: &str, ca: &str) -> Proxy {
    let scripts = format!("scripts: {{file: a.lua, with: {{origin: '{origin}'}}}}");
    let roots = if ca.is_empty() { "" } else { "ca: ca.pem" };
    let top = format!("workers: 1\ndrain: 0s\nhttp: {{allow: ['{origin}'], {roots}}}");
    let config = Proxy::config(&format!("{listen}://:0"), &server.url, &scripts) + &top;
    Proxy::run(&config, &[("a.lua", SCRIPT), ("ca.pem", ca)])
}

/// What the script got for a client with this query, while the test does `meanwhile`.
fn outcome<T>(proxy: &Proxy, query: &str, meanwhile: impl FnOnce() -> T) -> (String, T) {
    let url = format!("{}/?{query}", proxy.url());
    let client = thread::spawn(move || {
        let mut client = Peer::connect(&url);
        client.send("outcome");
        String::from_utf8(client.receive()).unwrap().replace("outcome: ", "")
    });
    let seen = meanwhile();
    (client.join().unwrap(), seen)
}

#[test]
fn a_slow_service_holds_up_only_the_client_that_waits_for_it() {
    let (service, server) = (Service::start(), Server::echo(Udp));
    let proxy = start(Ws, &server, &service.origin, "");
    let mut player = proxy.client();
    let (outcome, head) = outcome(&proxy, "path=/players/bob%3Fa=1", || {
        let (head, mut stream) = service.request();
        player.echo("a live player goes on");
        proxy.client().echo("and another joins");
        stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\n\r\nwelcome").unwrap();
        head
    });
    assert_eq!(outcome, "200 welcome");
    assert!(head.starts_with("GET /players/bob?a=1 HTTP/1.1\r\n"), "{head}");
    assert!(head.contains(&format!("host: {}\r\n", &service.origin[7..])), "{head}");
    assert_eq!(proxy.metric("http_requests_total result=2xx"), 1);
}

#[test]
fn a_udp_clients_datagrams_wait_with_it_and_make_one_request() {
    let (service, server) = (Service::start(), Server::echo(Udp));
    let proxy = start(Udp, &server, &service.origin, "");
    let mut client = proxy.client();
    client.send("first");
    let (_, mut stream) = service.request();
    client.send("second");
    stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok").unwrap();
    client.expect("first: 200 ok");
    client.expect("second: 200 ok");
    assert_eq!(proxy.metric("http_requests_total"), 1);
}

#[test]
fn time_and_size_are_bounded_and_nothing_leads_to_another_origin() {
    let (service, other, server) = (Service::start(), Service::start(), Server::echo(Udp));
    let proxy = start(Ws, &server, &service.origin, "");
    let redirect = format!("302 Found\r\nlocation: {}/", other.origin);
    assert_eq!(outcome(&proxy, "path=/", || service.answer(&redirect, "moved")).0, "302 moved");
    let large = outcome(&proxy, "path=/", || service.answer("200 OK", &"x".repeat(200 << 10)));
    assert_eq!(large.0, "the response's body is over 128 KiB");
    assert_eq!(outcome(&proxy, "path=/&timeout=0.2", || ()).0, "no response within 200ms");

    let behind_a_user = format!("path=@{}/", &other.origin[7..]);
    for query in [format!("path=/&origin={}", other.origin), behind_a_user] {
        assert!(Dial::to(&format!("{}/?{query}", proxy.url())).attempt().is_err(), "{query}");
    }
    proxy.await_log("is not in the config's `http.allow`");
    assert!(other.connections.try_recv().is_err());
}

#[test]
fn a_request_that_is_sent_at_shutdown_still_arrives() {
    let (service, server) = (Service::start(), Server::echo(Udp));
    let mut proxy = start(Ws, &server, &service.origin, "");
    let mut client = proxy.client();
    client.echo("in");
    proxy.signal(Signal::TERM);
    client.close_frame();
    drop(client);
    let ((head, mut stream), mut body) = (service.request(), [0; 21]);
    stream.read_exact(&mut body).unwrap();
    assert!(head.starts_with("POST /left ") && head.contains("x-key: k\r\n"), "{head}");
    assert_eq!(&body, br#"{"reason":"shutdown"}"#);
    drop(stream);
    assert_eq!(proxy.wait(), 0);
}

#[test]
fn an_https_service_must_have_a_certificate_that_is_trusted_and_its_own() {
    let (ours, theirs) = (Authority::named("ours"), Authority::named("theirs"));
    let cases = [
        (&ours, "127.0.0.1", "200 hi"),
        (&theirs, "127.0.0.1", "UnknownIssuer"),
        (&ours, "a", "name"),
    ];
    for (authority, name, wanted) in cases {
        let (issued, server) = (authority.issue(name), Server::echo(Udp));
        let (cert, key) = (issued.cert_pem(), issued.key_pem());
        let more = "tls: {cert: cert.pem, key: key.pem}\nweb: site";
        let files = [("cert.pem", &*cert), ("key.pem", &key), ("site/hi.txt", "hi")];
        let service = Proxy::run(&Proxy::config("wss://:0", &server.url, more), &files);
        let proxy = start(Ws, &server, &format!("https://{}", service.address()), &ours.pem());
        let (outcome, ()) = outcome(&proxy, "path=/hi.txt", || ());
        assert!(outcome.contains(wanted), "{outcome}");
    }
}
