//! `trusted_proxies`, and the `X-Forwarded-For` that they send.

use serde_json::json;

use super::page::Heard::*;
use super::page::*;
use crate::support::Transport::{Udp, Ws};
use crate::support::*;

const TRUSTED: &str = "trusted_proxies: [127.0.0.1, 10.0.0.0/8]";
pub const STRANGER: [u8; 4] = [127, 0, 0, 9];

/// Has an echoing server answer `who` with the client's address.
pub const WHO: &str = r#"
function on_packet(packet, session)
  if packet.data == "who" then packet:replace(session.ip .. " " .. session.port) end
  if packet.data == "cheat" then session:ban(600, "cheating") end
end"#;

#[track_caller]
pub fn who(client: &mut Peer) -> String {
    client.send("who");
    String::from_utf8(client.receive()).unwrap()
}

/// `more` keys make a route's config wrong, in a way that `says` why.
#[track_caller]
pub fn assert_refused(listen: &str, upstream: &str, more: &str, says: &str) {
    let folder = Folder::with(&[("c.yaml", &Proxy::config(listen, upstream, more))]);
    let Exit { code, stderr, .. } = finish(&mut tollbridge(&folder, &["check", "c.yaml"]));
    assert!(code != 0 && stderr.contains(says), "{stderr}");
    assert_eq!(stderr.matches("error: ").count(), 1, "{stderr}");
}

fn on_behalf_of(client: &str, url: &str) -> Dial {
    Dial::to(url).header("X-Forwarded-For", client)
}

#[test]
fn the_rightmost_entry_that_is_not_trusted_is_the_client() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Ws, &server, WHO, TRUSTED);
    let cases: [(&[&str], &str); 22] = [
        (&[], "127.0.0.1 PORT"),
        (&["192.0.2.1"], "192.0.2.1 PORT"),
        (&["192.0.2.66, 192.0.2.2"], "192.0.2.2 PORT"),
        (&["192.0.2.66 ,\t192.0.2.3 ,10.0.0.1"], "192.0.2.3 PORT"),
        (&["192.0.2.66", "192.0.2.4, 10.0.0.1:80", "10.0.0.2"], "192.0.2.4 PORT"),
        (&["192.0.2.5:4711"], "192.0.2.5 4711"),
        (&["2001:DB8::1"], "2001:db8::1 PORT"),
        (&["[2001:db8::2]"], "2001:db8::2 PORT"),
        (&["[2001:db8::3]:4711"], "2001:db8::3 4711"),
        (&["::ffff:192.0.2.6, [::ffff:10.0.0.1]:80"], "192.0.2.6 PORT"),
        (&["192.0.2.66,192.0.2.7,10.0.0.1"], "192.0.2.7 PORT"),
        (&["::ffff:192.0.2.7:4711"], "192.0.2.7 4711"),
        (&["2001:db8::4:54711"], "2001:db8::4 54711"),
        (&["2001:db8:1:2:3:4:5:6:4711"], "2001:db8:1:2:3:4:5:6 4711"),
        (&["fe80::1%12"], "fe80::1 PORT"),
        (&["[fe80::2%eth0]:4711"], "fe80::2 4711"),
        (&["\"192.0.2.66, \"[2001:db8::5]:4711\""], "2001:db8::5 4711"),
        (&["10.0.0.1, 10.0.0.2"], "10.0.0.1 PORT"),
        (&["192.0.2.66, unknown"], "127.0.0.1 PORT"),
        (&["192.0.2.66, unix:, 10.0.0.1"], "10.0.0.1 PORT"),
        (&["192.0.2.66,"], "127.0.0.1 PORT"),
        (&["192.0.2.66", "192.0.2.8:65536"], "127.0.0.1 PORT"),
    ];
    for (lines, wanted) in cases {
        let dial = Dial::to(&proxy.url()).header("X-Real-IP", "192.0.2.66");
        let dial = dial.header("Forwarded", "for=192.0.2.66");
        let dial = lines.iter().fold(dial, |dial, line| dial.header("X-Forwarded-For", line));
        let mut client = dial.connect();
        let wanted = wanted.replace("PORT", &client.local().port().to_string());
        assert_eq!(who(&mut client), wanted, "{lines:?}");
    }
}

#[test]
fn the_header_that_the_route_names_is_read_and_no_other() {
    let server = Server::echo(Udp);
    for (header, value, wanted) in [
        ("X-Real-IP", "192.0.2.1", "192.0.2.1 PORT"),
        ("Forwarded", "proto=http;for=192.0.2.1", "192.0.2.1 PORT"),
        (
            "Forwarded",
            r#"for=192.0.2.66, For="[2001:db8::1]:1";by=_a, for=10.0.0.1"#,
            "2001:db8::1 1",
        ),
        ("Forwarded", r#"for=192.0.2.66;x=", for="192.0.2.1:_hidden""#, "192.0.2.1 PORT"),
        ("Forwarded", r#"for=192.0.2.1;host="a\",for=192.0.2.66;b""#, "192.0.2.1 PORT"),
        ("Forwarded", "for=192.0.2.1;host=a;for=192.0.2.66", "127.0.0.1 PORT"),
        ("Forwarded", "for=192.0.2.66, proto=http", "127.0.0.1 PORT"),
    ] {
        let more = format!("{TRUSTED}\nclient_ip_header: {header}");
        let proxy = Proxy::scripted(Ws, &server, WHO, &more);
        let mut client = on_behalf_of("192.0.2.66", &proxy.url()).header(header, value).connect();
        let wanted = wanted.replace("PORT", &client.local().port().to_string());
        assert_eq!(who(&mut client), wanted, "{value}");
    }
    assert_refused("ws://:1", "udp://game:1", "client_ip_header: Forwarded", "nobody's header");
}

#[test]
fn a_front_end_that_is_taken_for_the_client_is_logged() {
    let (server, list) = (Server::echo(Udp), "X-Forwarded-For");
    let cases: [(&[_], _); 4] = [
        (&[(list, "192.0.2.66, unknown")], "`unknown` in `x-forwarded-for`"),
        (&[("Forwarded", "for=192.0.2.1")], "can name `forwarded`"),
        (&[(list, "192.0.2.1,192.0.2.2"), ("Via", "1.1 google")], "Google's"),
        (&[(list, "192.0.2.1, 192.0.2.2"), ("CF-Connecting-IP", "192.0.2.1")], "Cloudflare's"),
    ];
    each(cases, |(headers, cause)| {
        let proxy = Proxy::between(Ws, &server, TRUSTED);
        let dial = Dial::to(&proxy.url());
        headers.iter().fold(dial, |dial, (name, value)| dial.header(name, value)).connect();
        assert_eq!(proxy.await_log(cause)["level"], "WARN");
    });
}

#[test]
fn a_stranger_is_not_believed_and_by_default_nobody_is() {
    let server = Server::echo(Udp);
    for (more, from) in [(TRUSTED, STRANGER), ("", [127, 0, 0, 1])] {
        let proxy = Proxy::scripted(Ws, &server, WHO, more);
        let mut client = on_behalf_of("192.0.2.1", &proxy.url()).from(from).connect();
        assert_eq!(who(&mut client), client.local().to_string().replace(':', " "));
    }
}

#[test]
fn limits_bans_and_logs_tell_the_players_behind_a_front_end_apart() {
    let server = Server::echo(Udp);
    let more = format!("{TRUSTED}\nlimits: {{sessions_per_ip: 1}}\nclients: {{deny: 192.0.2.9}}");
    let proxy = Proxy::scripted(Ws, &server, WHO, &more);
    let dial = |client| on_behalf_of(client, &proxy.url());
    let [mut cheat, mut other] = ["192.0.2.1:1", "192.0.2.2"].map(|it| dial(it).connect());
    assert_eq!(proxy.await_log("192.0.2.1:1")["message"], "session opened");
    assert_eq!(refusal(dial("192.0.2.2:2")), "429 ip_session_limit");
    assert_eq!(proxy.await_log("ip_session_limit")["client"], "192.0.2.2:2");
    assert_eq!(refusal(dial("192.0.2.9")), "403 client_denied");
    for (client, status) in [("192.0.2.9", 403), ("192.0.2.8", 200)] {
        let head = "GET /tollbridge.js HTTP/1.1\r\nConnection: close\r\nX-Forwarded-For:";
        assert_eq!(http(proxy.address(), &format!("{head} {client}\r\n\r\n")).status, status);
    }

    cheat.send("cheat");
    cheat.expect_end(1008);
    assert_eq!(refusal(dial("192.0.2.1")), "403 banned");
    assert_eq!(refusal(dial("192.0.2.3, 192.0.2.1")), "403 banned");
    other.echo("unharmed");
    dial("192.0.2.3").connect().echo("welcome");

    let head = "POST / HTTP/1.1\r\nConnection: close\r\nX-Forwarded-For: \u{e9}, 192.0.2.4:4";
    http(proxy.address(), &format!("{head}\r\n\r\n"));
    assert_eq!(proxy.await_log("bad_request")["client"], "192.0.2.4:4");
}

#[test]
fn a_page_and_a_resume_are_judged_by_the_forwarded_address() {
    let server = Server::echo(Udp);
    let proxy = Proxy::run(&path_route(TRUSTED), &[]);
    proxy.api().send("POST bans", json!({"address": "192.0.2.1"}));
    let hello = |client| {
        let dial = Page::dial(&proxy, "&resume=8d1f0c6b2a9e4d37").header("X-Forwarded-For", client);
        let mut page = Page(dial.connect());
        (page.hear(), page)
    };
    let (_, mut first) = hello("192.0.2.2");
    first.open_to(1, UDP, 0, server.address);
    assert_eq!(hello("192.0.2.1").0, Bye("banned".into()));
    assert!(matches!(hello("192.0.2.3:3").0, Hello { resumed: true, .. }));
    assert_eq!(proxy.await_log("session resumed")["client"], "192.0.2.3:3");
}

#[test]
fn the_flag_names_a_front_end_and_a_withheld_ban_points_to_the_key() {
    let (server, folder) = (Server::echo(Udp), Folder::with(&[("who.lua", WHO)]));
    let arguments = ["relay", "ws://:0", &server.url, "--script", "who.lua"];
    let mut command = tollbridge(&folder, &arguments);
    let proxy = Proxy::start(command.args(["--trusted-proxy", "127.0.0.1"]), folder);
    let dial = || on_behalf_of("192.0.2.1:1", &proxy.url());
    let mut unlisted = dial().from(STRANGER).connect();
    assert_eq!(who(&mut dial().connect()), "192.0.2.1 1");
    proxy
        .api()
        .send("POST bans", json!({"session": proxy.id(1)}))
        .expect_error(409, "`trusted_proxies`");
    unlisted.send("cheat");
    assert_eq!(proxy.await_log("`trusted_proxies`")["ip"], "127.0.0.9");
}

#[test]
fn a_list_that_is_wrong_or_of_no_use_is_refused() {
    assert_refused("ws://:1", "udp://game:1", "trusted_proxies: nginx", "not an address");
    assert_refused("udp://:1", "udp://game:1", TRUSTED, "has no effect");
}
