//! What the API says of routes and sessions.

use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use super::{SCRIPT, items, join};
use crate::support::Transport::{Udp, Ws};
use crate::support::*;

#[test]
fn a_route_shows_its_settings_traffic_and_troubles() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Ws, &server, SCRIPT, "decoder: auto\nclients: {deny: [127.0.0.9]}");
    let mut client = join(&proxy, 1, "");
    ["bad", "bad", "fail"].iter().for_each(|packet| client.send(packet));
    client.echo("end");
    refusal(Dial::to(&proxy.url()).from([127, 0, 0, 9]));

    let mut answer =
        proxy.api().until("routes", |it| it["routes"][0]["forwarded_packets"]["server"] == 2);
    let route = &mut answer["routes"][0];
    let last = route["script_errors"][0]["last"].take();
    assert!(last["message"].as_str().unwrap().ends_with(":8: no such weapon"), "{last}");
    assert_eq!(last["session"], proxy.id(1));
    let wanted = json!({
        "name": "game", "listen": [proxy.url()], "upstream": [server.url], "decoder": ["auto"],
        "commands": false,
        "scripts": ["script.lua"], "capture": null, "sessions": 1, "players": 1, "answers": [],
        "forwarded_packets": {"client": 2, "server": 2},
        "forwarded_bytes": {"client": 8, "server": 8},
        "drops": [
            {"from": "client", "reason": "rude", "count": 2},
            {"from": "client", "reason": "script_error", "count": 1},
        ],
        "refusals": [{"reason": "client_denied", "count": 1}],
        "script_errors": [{"script": "script.lua", "count": 1, "last": null}],
    });
    assert_eq!(*route, wanted);
}

#[test]
fn a_session_that_goes_quiet_shows_its_last_packets_and_keeps_them_once_closed() {
    each_pairing(|listen, upstream| {
        let server = Server::echo(upstream);
        let proxy = Proxy::scripted(listen, &server, SCRIPT, "limits: {idle: 1h}");
        let (mut client, api) = (proxy.client(), proxy.api());
        client.send("bad");
        client.echo("name is Bob");

        let live = api.until("sessions/1", |it| it["packets"] == json!({"client": 2, "server": 1}));
        let wanted = json!({
            "route": "game", "transport": listen.to_string(), "client": client.local(),
            "server": server.address, "closed": null, "reason": null, "provisional": listen == Udp,
            "tags": {"name": "Bob"}, "bytes": {"client": 14, "server": 11}, "impair": null,
            "dropped": {"client": 1, "server": 0}, "capture": null,
            "drops": [{"from": "client", "reason": "rude", "count": 1}],
        });
        wanted
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(key, it)| assert_eq!(live[key], *it, "{key}"));
        assert_eq!(live["link"]["client"]["rtt"].is_number(), listen != Udp);
        let sampled = items(&live["samples"]).iter().map(|it| it["client"]["bytes"].as_u64());
        assert_eq!(sampled.sum::<Option<u64>>(), Some(14));
        api.until("sessions/1", |it| {
            it["packets_per_second"] == json!({"client": 0.0, "server": 0.0})
        });

        assert_eq!(api.ask("DELETE sessions/1").status, 204);
        let closed = api.get("sessions/1");
        assert!(closed["closed"].as_str().unwrap() > closed["opened"].as_str().unwrap());
        ["tags", "drops", "samples"].iter().for_each(|key| assert_eq!(closed[key], live[key]));
        assert_eq!([api.ids(""), api.ids("state=closed")], [vec![], vec![1]]);
    });
}

#[test]
fn a_tag_shows_without_any_packet() {
    let server = Server::echo(Udp);
    let script = "function on_tick(session) session:tag('ticked', 'yes') end";
    let proxy = Proxy::scripted(Ws, &server, script, "");
    let _client = proxy.client();
    let session = proxy.api().until("sessions/1", |it| it["tags"]["ticked"] == "yes");
    assert_eq!(session["samples"], json!([]));
}

#[test]
fn a_gap_shows_in_the_sample_in_which_it_ended() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "");
    let (mut client, api) = (join(&proxy, 1, ""), proxy.api());
    let first = api.until("sessions/1", |it| it["packets"]["server"] == 1);
    sleep(Duration::from_secs(2));
    client.echo("back");

    let before = items(&first["samples"]).last().unwrap();
    let since = format!("sessions/1?since={}", before["time"].as_str().unwrap());
    let later = api.until(&since, |it| it["samples"][0].is_object());
    let gap = |sample: &Value| sample["client"]["longest_gap"].as_f64();
    assert_eq!(gap(before), None);
    assert!(gap(&later["samples"][0]) >= Some(2.0), "{later:#}");
}

#[test]
fn sessions_are_found_sorted_and_paged() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Ws, &server, SCRIPT, "");
    let api = proxy.api();
    let ann = join(&proxy, 2, "name=Ann&team=red");
    drop(ann);
    api.until("sessions/1", |it| it["reason"].is_string());
    sleep(Duration::from_millis(5));
    let between = api.get("routes")["time"].as_str().unwrap().to_owned();
    sleep(Duration::from_millis(5));
    let (mut bob, _bobby) = (join(&proxy, 3, "name=Bob&team=red"), join(&proxy, 9, "name=Bobby"));
    bob.send("bad");
    api.until("sessions/2", |it| it["dropped"]["client"] == 1);

    for (query, ids) in [
        ("", &[3, 2][..]),
        ("state=all&route=&search=", &[3, 2, 1]),
        ("state=closed", &[1]),
        ("route=other", &[]),
        ("route=game&sort=id", &[2, 3]),
        ("ip=127.0.0.3", &[2]),
        ("state=all&ip=127.0.0.0/29", &[2, 1]),
        ("tag=name=BOB", &[2]),
        ("state=all&tag=team=red&tag=name=ann", &[1]),
        ("search=OB", &[3, 2]),
        ("search=0.9:", &[3]),
        ("state=all&search=client_", &[1]),
        ("sort=-dropped", &[2, 3]),
        ("state=all&offset=1&limit=1", &[2]),
        (&format!("since={between}"), &[3, 2]),
        (&format!("until={between}"), &[1]),
    ] {
        assert_eq!(api.ids(query), ids, "{query}");
    }
    assert_eq!(
        api.get("sessions?state=all&limit=0"),
        json!({"total": 3, "players": 3, "sessions": []})
    );
}

#[test]
fn a_client_whose_server_was_down_can_be_found() {
    let dead = DeadPort::new(Ws);
    let proxy = Proxy::route("ws://:0", &dead.url, "");
    refusal(Dial::to(&proxy.url()));
    assert_eq!(proxy.api().get("sessions/1")["reason"], "upstream_refused");
}

#[test]
fn secrets_in_the_query_and_in_tags_are_neither_shown_nor_found_nor_logged() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Ws, &server, SCRIPT, "redact: [password, pin]");
    let api = proxy.api();
    let client = join(&proxy, 1, "PIN=sesame&url=Deck%3FPassword%3Dsesame&name=%3Cb%3E");
    let (session, masked) =
        (api.get("sessions/1"), json!({"PIN": "***", "url": "Deck?Password=***", "name": "<b>"}));
    assert_eq!([&session["query"], &session["tags"]], [&masked; 2]);
    assert!(api.ids("search=sesame").is_empty() && api.ids("tag=PIN=sesame").is_empty());
    drop(client);
    assert!(proxy.await_log("session closed")["tags"].as_str().unwrap().contains("PIN=***"));
    assert!(!format!("{:?} {session}", proxy.log()).contains("sesame"));
}

#[test]
fn a_player_is_found_by_a_name_in_any_script() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Ws, &server, SCRIPT, "");
    let _players = ["%C3%89mile%E2%98%85", "%D0%98%D0%B2%D0%B0%D0%BD"]
        .map(|it| join(&proxy, 1, &format!("name={it}")));
    assert_eq!(proxy.api().get("sessions/2")["tags"]["name"], "Иван");
    assert_eq!(proxy.api().ids("tag=name=%C3%A9MILE%E2%98%85"), [1]);
    assert_eq!(proxy.api().ids("search=%D0%B8%D0%92"), [2]);
}

#[test]
fn a_repeated_name_shows_the_value_that_scripts_saw() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Ws, &server, SCRIPT, "");
    let _client = join(&proxy, 1, "name=Ann&name=Eve");
    let session = proxy.api().get("sessions/1");
    assert_eq!([&session["query"], &session["tags"]], [&json!({"name": "Ann"}); 2]);
}
