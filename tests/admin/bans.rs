//! Bans by an operator.

use serde_json::{Value, json};

use super::{SCRIPT, items, join};
use crate::support::Transport::{Udp, Ws};
use crate::support::*;

fn banned(api: &Api) -> Vec<Value> {
    items(&api.get("bans")["bans"]).iter().map(|ban| ban["address"].clone()).collect()
}

fn dial(proxy: &Proxy, host: u8) -> Dial {
    Dial::to(&proxy.url()).from([127, 0, 0, host])
}

#[test]
fn a_ban_closes_an_addresss_sessions_and_holds_until_it_is_lifted() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "");
    let ([mut first, mut second, mut other], api) =
        ([7, 7, 8].map(|host| join(&proxy, host, "")), proxy.api());
    let answer = api.send("POST bans", json!({"address": "127.0.0.7", "reason": "aim\x1b[2J"}));
    let ban = json!({"address": "127.0.0.7", "reason": "aim_[2J", "until": answer.json()["until"]});
    assert_eq!((answer.status, &answer.json()["sessions_closed"]), (201, &json!(2)));
    assert_eq!(api.get("bans"), json!({"bans": [ban]}));
    assert_eq!([first.close_frame().1, second.close_frame().1], ["banned"; 2]);
    other.echo("still here");
    assert_eq!(refusal(dial(&proxy, 7)), "403 banned");
    assert_eq!(proxy.await_log("banned by an operator")["seconds"], 3600.0);

    assert_eq!(api.ask("DELETE bans/127.0.0.7").status, 204);
    dial(&proxy, 7).connect().echo("back");
    api.ask("DELETE bans/127.0.0.7").expect_error(404, "127.0.0.7 is not banned");
    proxy.await_log("lifted a ban");
}

#[test]
fn an_ipv6_ban_is_of_a_64_and_an_ended_ban_is_not_listed() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "");
    let api = proxy.api();
    for spelling in ["2001:db8::/64", "2001%3Adb8%3A%3A%2F64", "2001:db8::9"] {
        api.send("POST bans", json!({"address": "2001:db8::1"}));
        assert_eq!(banned(&api), ["2001:db8::/64"]);
        assert_eq!(api.ask(&format!("DELETE bans/{spelling}")).status, 204);
    }
    assert_eq!(api.send("POST bans", json!({"address": "127.0.0.7", "seconds": 0.05})).status, 201);
    eventually("the ban has ended", || banned(&api).is_empty());
}

#[test]
fn a_ban_by_session_that_could_hit_someone_else_has_to_be_forced() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Udp, &server, SCRIPT, "clients: {shared: [127.0.0.2]}");
    let api = proxy.api();
    for (host, packet) in [(1, "hello"), (2, "verify"), (3, "verify")] {
        dial(&proxy, host).connect().echo(packet);
    }
    for id in [2, 3] {
        api.until(&format!("sessions/{id}"), |it| it["provisional"] == false);
    }
    api.send("POST bans", json!({"session": proxy.id(1)})).expect_error(409, "provisional");
    api.send("POST bans", json!({"session": proxy.id(2)})).expect_error(409, "`clients.shared`");
    assert_eq!(api.send("POST bans", json!({"session": proxy.id(3)})).status, 201);
    assert_eq!(api.send("POST bans", json!({"session": proxy.id(2), "force": true})).status, 201);
    assert_eq!(banned(&api), ["127.0.0.2", "127.0.0.3"]);
}

#[test]
fn a_wrong_ban_bans_nobody() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "");
    let api = proxy.api();
    for (body, status, words) in [
        (json!({}), 400, "either"),
        (json!({"address": "127.0.0.7", "session": 1}), 400, "either"),
        (json!({"address": "127.0.0.0/24"}), 400, "one IP address"),
        (json!({"address": "localhost"}), 400, "this is neither"),
        (json!({"address": "127.0.0.1:5555"}), 400, "leave out the port"),
        (json!({"address": "127.0.0.7", "seconds": -1}), 400, "`seconds`"),
        (json!({"address": "127.0.0.7", "seconds": 1e300}), 400, "`seconds`"),
        (json!({"address": "127.0.0.7", "second": 1}), 400, "`second` is unknown"),
        (json!({"session": 1}), 404, "no session 1"),
    ] {
        api.send("POST bans", body).expect_error(status, words);
    }
    assert!(banned(&api).is_empty());
}

#[test]
fn a_ban_and_its_lifting_both_survive_a_restart() {
    let (server, store) = (Server::echo(Udp), Folder::with(&[]));
    let route = Proxy::config("ws://:0", &server.url, "");
    let config = format!("{route}drain: 0s\nstore: file://{}", store.path().display());
    let restart = |mut proxy: Proxy| {
        proxy.signal(Signal::TERM);
        assert_eq!(proxy.wait(), 0);
        Proxy::run(&config, &[])
    };
    let proxy = Proxy::run(&config, &[]);
    for address in ["127.0.0.7", "127.0.0.8"] {
        proxy.api().send("POST bans", json!({"address": address, "reason": "aimbot"}));
    }
    let bans = proxy.api().get("bans");
    let proxy = restart(proxy);
    assert_eq!(proxy.api().get("bans"), bans);
    assert_eq!(proxy.api().ask("DELETE bans/127.0.0.7").status, 204);
    let proxy = restart(proxy);
    dial(&proxy, 7).connect().echo("back");
    assert_eq!(refusal(dial(&proxy, 8)), "403 banned");
}
