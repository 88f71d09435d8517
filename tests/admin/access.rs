//! Who is served, and what is refused.

use std::fs;
use std::io::{Read, Write};

use serde_json::json;

use crate::support::Transport::{Udp, Ws};
use crate::support::*;

pub const TOKEN: &str = "a-long-and-secret-token";
const REQUESTS: [&str; 21] = [
    "GET routes",
    "GET sessions",
    "GET sessions/1",
    "DELETE sessions/1",
    "PUT sessions/1/impair",
    "GET sessions/1/packets",
    "GET sessions/1/capture",
    "POST sessions/1/capture",
    "GET captures",
    "GET captures/x",
    "GET bans",
    "POST bans",
    "DELETE bans/127.0.0.7",
    "GET store",
    "GET store/a",
    "PUT store/a",
    "DELETE store/a",
    "POST routes/game/commands/a",
    "DELETE bans?name=a",
    "POST reload",
    "GET live-capture",
];

pub fn guarded(server: &Server) -> Proxy {
    let config = Proxy::config("ws://:0", &server.url, "") + &format!("admin: {{token: {TOKEN}}}");
    let folder = Folder::with(&[("config.yaml", &config)]);
    Proxy::start(&mut tollbridge(&folder, &["run", "config.yaml"]), folder)
}

#[test]
fn with_a_token_only_its_bearer_is_served() {
    let server = Server::echo(Udp);
    let proxy = guarded(&server);
    let mut client = proxy.client();
    let bearing = |token: &str| proxy.api().with(&format!("Authorization: {token}"));
    for request in REQUESTS {
        proxy.api().ask(request).expect_error(401, "needs `Authorization: Bearer`");
        bearing(&format!("Bearer {}", &TOKEN[1..])).ask(request).expect_error(401, "is wrong");
    }
    bearing(&format!("Basic {TOKEN}")).ask("GET routes").expect_error(401, "needs");
    proxy.api().ask(&format!("GET routes?token={TOKEN}")).expect_error(401, "needs");
    client.echo("still here");

    let page = get(proxy.admin(), "/");
    assert_eq!((page.status, page.header("WWW-Authenticate")), (401, Some("Bearer")));
    assert!(page.body.contains("<html"));
    for open in ["/metrics", "/healthz", "/readyz", "/assets/main.js"] {
        assert_eq!(get(proxy.admin(), open).status, 200, "{open}");
    }
    bearing(&format!("bearer {TOKEN}")).with("X-Forwarded-For: 192.0.2.1").get("routes");
}

#[test]
fn a_reload_changes_the_token_and_no_token_is_logged() {
    let server = Server::echo(Udp);
    let proxy = guarded(&server);
    let [old, new] = [TOKEN, "another-long-secret-token"]
        .map(|token| proxy.api().with(&format!("Authorization: Bearer {token}")));
    let config = fs::read_to_string(proxy.folder.path().join("config.yaml")).unwrap();

    proxy.folder.write("config.yaml", &config.replace("upstream", "upstraem"));
    let refused = old.ask("POST reload");
    refused.expect_error(409, "upstraem");
    proxy.folder.write("config.yaml", &config.replace("a-long-and", "another-long"));
    // The proxy may have noticed the change by itself.
    assert!([204, 401].contains(&old.ask("POST reload").status));
    old.ask("GET routes").expect_error(401, "is wrong");
    assert_eq!(new.ask("POST reload").status, 204);
    proxy.await_log(r#""message":"reloaded""#);
    assert!(!format!("{:?} {refused:?}", proxy.log()).contains("secret-token"));
}

#[test]
fn without_a_token_nothing_is_served_through_a_front_end_or_to_a_foreign_page() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "");
    let (mut client, admin) = (proxy.client(), proxy.admin());
    for (header, words) in [
        ("Forwarded: for=192.0.2.1", "`forwarded`"),
        ("X-Forwarded-For: 127.0.0.1", "`x-forwarded-for`"),
        ("X-Forwarded-Proto: https", "`x-forwarded-proto`"),
        ("X-Real-IP: 192.0.2.1", "`x-real-ip`"),
        ("CF-Connecting-IP: 192.0.2.1", "`cf-connecting-ip`"),
        ("Via: 1.1 front", "`via`"),
        ("Host: example.org", "`Host`"),
        ("Origin: http://example.org", "`Origin`"),
        ("Origin: http://127.0.0.1:1", "`Origin`"),
        ("Origin: null", "`Origin`"),
        ("Sec-Fetch-Site: cross-site", "`Sec-Fetch-Site`"),
        ("Sec-Fetch-Site: same-site", "`Sec-Fetch-Site`"),
    ] {
        let api = proxy.api().with(header);
        REQUESTS.iter().for_each(|request| api.ask(request).expect_error(403, words));
    }
    client.echo("still here");

    let page = |headers: &str| http(admin, &format!("GET / HTTP/1.1\r\n{headers}\r\n\r\n"));
    for host in ["example.org", "localhost.example.org", "127.0.0.1.example.org", "a@localhost"] {
        page(&format!("Host: {host}")).expect_error(403, "`Host`");
    }
    for host in ["LOCALHOST:1", "[::1]:9560", "127.0.0.1"] {
        let headers =
            format!("Host: {host}\r\nOrigin: http://{host}\r\nSec-Fetch-Site: cross-site");
        assert_eq!(page(&headers).status, 200, "{host}");
    }
}

#[test]
fn without_a_token_another_loopback_address_is_a_stranger() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "");
    let mut peer = Dial::to(&format!("tcp://{}", proxy.admin())).from([127, 0, 0, 2]).connect();
    let mut answer = String::new();
    write!(peer.stream(), "GET /api/v1/routes HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    peer.stream().read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 403") && answer.contains("from 127.0.0.2"), "{answer}");
}

#[test]
fn nothing_is_stored_sniffed_or_framed() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "");
    for path in ["/", "/assets/main.js", "/api/v1/routes", "/api/v1/other"] {
        let answer = get(proxy.admin(), path);
        assert_eq!(answer.header("Cache-Control"), Some("no-store"));
        assert_eq!(answer.header("X-Content-Type-Options"), Some("nosniff"));
        let policy = answer.header("Content-Security-Policy").unwrap();
        assert!(
            policy.contains("default-src 'self';") && policy.contains("frame-ancestors 'none'")
        );
    }
}

#[test]
fn a_bad_request_is_told_what_is_wrong() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "");
    let api = proxy.api();
    for (request, status, words) in [
        ("GET players", 404, "no such path"),
        ("GET ../../assets/../Cargo.toml", 404, "no such path"),
        ("GET sessions/7", 404, "no session "),
        ("GET sessions/seven/packets", 404, "no session seven"),
        ("POST sessions", 405, "only GET"),
        ("GET reload", 405, "only POST"),
        ("POST bans", 415, "Content-Type"),
        ("GET sessions?stat=all", 400, "`stat` is unknown"),
        ("GET sessions?state=open", 400, "`state`"),
        ("GET sessions?ip=localhost", 400, "`ip`"),
        ("GET sessions?tag=name", 400, "KEY=VALUE"),
        ("GET sessions?since=21:14", 400, "`since`"),
        ("GET sessions?sort=name", 400, "`sort`"),
        ("GET sessions?limit=1001", 400, "1000"),
        ("GET sessions?offset=-1", 400, "`offset`"),
    ] {
        api.ask(request).expect_error(status, words);
    }
    api.send("POST bans", json!([1])).expect_error(400, "not a JSON object");
    api.send("POST bans", json!({"reason": "x".repeat(16 << 10)})).expect_error(413, "longer");
}
