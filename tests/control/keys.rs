//! Tokens and tickets.

use std::time::UNIX_EPOCH;

use data_encoding::BASE64URL_NOPAD;
use ring::hmac;
use serde_json::{Value, json};

use crate::support::Transport::{Tcp, Udp, Ws};
use crate::support::*;

const SECRET: &str = "a-secret-of-at-least-thirty-two-bytes";

fn with(proxy: &Proxy, query: &str) -> Dial {
    Dial::to(&format!("{}/?{query}", proxy.url()))
}

fn signed(secret: &str, claims: &Value) -> String {
    let parts = [json!({"alg": "HS256", "typ": "JWT"}), claims.clone()];
    let text = parts.map(|part| BASE64URL_NOPAD.encode(part.to_string().as_bytes())).join(".");
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), text.as_bytes());
    format!("{text}.{}", BASE64URL_NOPAD.encode(tag.as_ref()))
}

fn in_seconds(seconds: i64) -> i64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 + seconds
}

#[track_caller]
fn assert_never_logged(proxy: &Proxy, secrets: &[&str]) {
    let log = format!("{:?}", proxy.log());
    secrets.iter().for_each(|secret| assert!(!log.contains(secret), "{secret} is in the log"));
}

#[test]
fn tokens_pick_the_server_and_are_replaced_under_traffic() {
    let (tcp, udp) = (Server::echo(Tcp), Server::echo(Udp));
    let config = Proxy::config("ws://:0", "token", "tokens: tokens.txt\nframing: u32be");
    let tokens = format!("# as websockify has it\r\nfirst-token: {}\r\n", tcp.address);
    let proxy = Proxy::run(&config, &[("tokens.txt", &tokens)]);
    let mut old = with(&proxy, "token=first-token").connect();
    old.echo("one");
    assert_eq!(refusal(with(&proxy, "token=second-token")), "403 token_unknown");
    assert_eq!(refusal(with(&proxy, "")), "403 token_missing");

    proxy.folder.write("tokens.txt", &format!("second-token: {}\n", udp.url));
    proxy.await_metric("reloads_total result=success", 1);
    old.echo("two");
    assert_eq!(refusal(with(&proxy, "token=first-token")), "403 token_unknown");

    with(&proxy, "token=second-token").connect().echo("three");
    assert_eq!(
        (tcp.transcript(), udp.transcript()),
        (vec!["one".into(), "two".into()], vec!["three".into()])
    );
    assert_never_logged(&proxy, &["first-token", "second-token"]);
}

fn admits(proxy: &Proxy, token: &str) -> bool {
    with(proxy, &format!("token={token}")).attempt().is_ok()
}

/// A `token` route whose file has `old-token`, and the line that gives any token its server.
fn with_tokens(server: &Server, more: &str) -> (Proxy, impl Fn(&str) -> String + Sync) {
    let url = server.url.clone();
    let line = move |token: &str| format!("{token}: {url}\n");
    let config = Proxy::config("ws://:0", "token", "tokens: tokens.txt");
    (Proxy::run(&config, &[("tokens.txt", &(line("old-token") + more))]), line)
}

#[test]
fn a_bad_token_line_is_skipped_and_the_rest_applies() {
    let server = Server::echo(Udp);
    let (proxy, line) = with_tokens(&server, "");
    proxy.folder.write("tokens.txt", &format!("bad-token nowhere\n{}", line("new-token")));
    eventually("the new token gets in", || admits(&proxy, "new-token"));
    assert_eq!(refusal(with(&proxy, "token=old-token")), "403 token_unknown");
    proxy.await_log("tokens.txt:1");
    proxy.await_metric("token_file_errors route=game", 1);

    let check = finish(&mut tollbridge(&proxy.folder, &["check", "config.yaml"]));
    assert!(check.code == 1 && check.stderr.contains("tokens.txt:1"), "{check:?}");
    proxy.signal(Signal::HUP);
    proxy.await_log(r#""cause":"SIGHUP""#);
    assert_eq!(proxy.metric("reloads_total result=failure"), 0);

    proxy.folder.write("tokens.txt", &line("new-token"));
    proxy.await_metric("token_file_errors route=game", 0);
    assert_never_logged(&proxy, &["old-token", "new-token", "bad-token"]);
}

#[test]
fn a_proxy_starts_with_a_bad_token_line_and_a_removed_file_admits_nobody() {
    let server = Server::echo(Udp);
    let (proxy, line) = with_tokens(&server, "bad-token nowhere");
    assert!(admits(&proxy, "old-token"));
    assert_eq!(proxy.metric("token_file_errors"), 1);
    std::fs::remove_file(proxy.folder.path().join("tokens.txt")).unwrap();
    eventually("the token is refused", || !admits(&proxy, "old-token"));
    proxy.folder.write("tokens.txt", &line("new-token"));
    eventually("the new token gets in", || admits(&proxy, "new-token"));
}

#[test]
fn tokens_and_the_config_do_not_wait_for_each_other() {
    let server = Server::echo(Udp);
    let (proxy, line) = with_tokens(&server, "");
    let has_failed = || proxy.metrics().contains("\ntollbridge_last_reload_failed 1\n");
    let keep_writing = |token: &str| {
        proxy.folder.write("next.txt", &line(token));
        let path = |name| proxy.folder.path().join(name);
        std::fs::rename(path("next.txt"), path("tokens.txt")).unwrap();
    };
    proxy.folder.write("config.yaml", "{");
    eventually("the config is read while the tokens keep changing", || {
        keep_writing("old-token");
        has_failed()
    });
    eventually("tokens that keep changing apply while the config is broken", || {
        keep_writing("new-token");
        admits(&proxy, "new-token")
    });
    assert!(!admits(&proxy, "old-token") && has_failed());
}

#[test]
fn a_file_added_to_a_folder_of_tokens_is_seen_and_allow_narrows_them() {
    let (inside, outside) = (Server::echo(Udp), Server::echo(Udp));
    let more = format!("tokens: tokens\nallow: [{}]", inside.url);
    let outside_token = format!("out: {}", outside.url);
    let proxy =
        Proxy::run(&Proxy::config("ws://:0", "token", &more), &[("tokens/a", &outside_token)]);
    assert_eq!(refusal(with(&proxy, "token=out")), "403 destination_denied");
    proxy.folder.write("tokens/b", &format!("in: udp://localhost:{}", inside.address.port()));
    proxy.await_metric("reloads_total result=success", 1);
    with(&proxy, "token=in").connect().echo("by its address");
}

#[test]
fn only_a_good_ticket_gets_in_and_each_bad_one_is_told_why() {
    let server = Server::echo(Udp);
    let script =
        "function on_packet(p, s) if p.from == 'client' then p:replace(s.claims.sub) end end";
    let proxy = Proxy::scripted(Ws, &server, script, &format!("tickets: {{secret: {SECRET}}}"));
    let good = signed(SECRET, &json!({"sub": "ada", "exp": in_seconds(600)}));
    for _ in 0..2 {
        let mut client = with(&proxy, &format!("ticket={good}")).connect();
        client.send("who");
        client.expect("ada");
    }

    let [header, claims, signature] = good.split('.').collect::<Vec<_>>()[..] else { panic!() };
    let encode = |part: Value| BASE64URL_NOPAD.encode(part.to_string().as_bytes());
    let altered = encode(json!({"sub": "root", "exp": in_seconds(600)}));
    for (ticket, reason) in [
        (signed(SECRET, &json!({"exp": in_seconds(-600)})), "ticket_expired"),
        (signed(SECRET, &json!({"exp": in_seconds(900), "nbf": in_seconds(600)})), "ticket_early"),
        (signed(SECRET, &json!({"exp": in_seconds(600), "aud": "another"})), "ticket_audience"),
        (signed(SECRET, &json!({"sub": "for ever"})), "ticket_malformed"),
        (signed("another secret", &json!({"exp": in_seconds(600)})), "ticket_signature"),
        (format!("{header}.{altered}.{signature}"), "ticket_signature"),
        (format!("{}.{claims}.", encode(json!({"alg": "none"}))), "ticket_signature"),
        ("nonsense".into(), "ticket_malformed"),
    ] {
        assert_eq!(refusal(with(&proxy, &format!("ticket={ticket}"))), format!("403 {reason}"));
    }
    assert_eq!(refusal(with(&proxy, "")), "403 ticket_missing");
    proxy.await_log("ticket_missing");
    assert_never_logged(&proxy, &[SECRET, signature, claims]);
}

#[test]
fn a_single_use_ticket_lets_one_of_a_crowd_in() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, &format!("tickets: {{secret: {SECRET}}}"));
    let query = format!("ticket={}", signed(SECRET, &json!({"jti": "1", "exp": in_seconds(600)})));
    each(0..16, |_| drop(with(&proxy, &query).attempt()));
    proxy.await_metric("sessions_refused_total reason=ticket_used", 15);
    proxy.await_metric("sessions_total", 1);
    assert_eq!(refusal(with(&proxy, &query)), "403 ticket_used");
}

#[test]
fn a_client_that_is_refused_keeps_its_single_use_ticket() {
    let dead = DeadPort::new(Tcp);
    let script = "function on_connect(s) if not s.query.name then s:close('no_name') end end";
    let more = format!("scripts: a.lua\ntickets: {{secret: {SECRET}}}");
    let proxy = Proxy::run(&Proxy::config("ws://:0", &dead.url, &more), &[("a.lua", script)]);
    let query = format!("ticket={}", signed(SECRET, &json!({"jti": "1", "exp": in_seconds(600)})));
    for _ in 0..2 {
        assert_eq!(refusal(with(&proxy, &query)), "403 no_name");
        assert_eq!(refusal(with(&proxy, &format!("{query}&name=a"))), "503 upstream_refused");
    }
}

#[test]
fn a_ticket_from_the_command_names_the_server_but_never_the_proxy() {
    let server = Server::echo(Udp);
    let proxy = Proxy::route("ws://:0", "ticket", &format!("tickets: {{secret: {SECRET}}}"));
    let ticket = |arguments: &[&str]| {
        let mut command = tollbridge(&proxy.folder, &[&["ticket"], arguments].concat());
        let made = finish(command.env("TOLLBRIDGE_TICKET_SECRET", SECRET));
        assert_eq!(made.code, 0, "{made:?}");
        with(&proxy, &format!("ticket={}", made.stdout.trim()))
    };
    ticket(&["--dst", &server.url, "--single-use", "--route", "game"]).connect().echo("hello");
    assert_eq!(refusal(ticket(&[])), "403 ticket_malformed");
    assert_eq!(refusal(ticket(&["--dst", &format!("tcp://{}", proxy.admin())])), "403 own_address");
}
