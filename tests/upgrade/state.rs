//! What belongs to no one session moves too, and settings that a reload cannot change take effect.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use super::edit_config;
use crate::support::Transport::{Udp, Ws};
use crate::support::*;

const SCRIPT: &str = r#"
    local once = limit.new { name = "once", rate = 0.0001, burst = 1 }
    local level = metrics.gauge { name = "level" }
    function on_packet(packet, session)
      if packet.data == "take" then packet:answer(tostring(once:take())) end
      if packet.data == "count" then packet:answer(tostring(store.incr("count"))) end
      if packet.data == "level" then level:set(7) end
      if packet.data == "verify" then session:verify() end
    end"#;

fn start(server: &Server, top: &str) -> Proxy {
    let route = Proxy::config("[ws://:0, udp://:0]", &server.url, "scripts: script.lua");
    Proxy::run(&format!("{top}\n{route}"), &[("script.lua", SCRIPT)])
}

#[track_caller]
fn ask(client: &mut Peer, question: &str, answer: &str) {
    client.send(question);
    client.expect(answer);
}

fn stop(mut proxy: Proxy) -> Proxy {
    proxy.signal(Signal::TERM);
    assert_eq!(proxy.wait(), 0);
    proxy
}

#[test]
fn bans_keys_limiters_gauges_and_closed_sessions_move() {
    each(["", "store: file://state"], |store| {
        let server = Server::echo(Udp);
        let proxy = start(&server, store);
        let banned = || Dial::to(&proxy.url()).from([127, 0, 0, 7]);
        let (mut client, mut cheat) = (proxy.client(), banned().connect());
        ask(&mut client, "take", "true");
        ask(&mut client, "count", "1");
        client.echo("level");
        proxy.api().send("POST bans", json!({"address": "127.0.0.7"}));
        assert_eq!(cheat.close_frame().1, "banned");
        drop(cheat);

        proxy.upgrade();
        proxy.upgrade();
        ask(&mut client, "take", "false");
        ask(&mut client, "count", "2");
        assert_eq!(proxy.metric("lua_level"), 7);
        assert_eq!(refusal(banned()), "403 banned");
        proxy.api().until("sessions/2", |it| it["reason"] == "banned");
    });
}

#[test]
fn a_session_keeps_its_verification_and_its_place_in_the_limits() {
    let server = Server::echo(Udp);
    let more = "limits: {sessions_per_ip: 1}\nclients: {shared: []}";
    let route =
        Proxy::config("[udp://:0, ws://:0]", &server.url, &format!("scripts: script.lua\n{more}"));
    let proxy = Proxy::run(&route, &[("script.lua", SCRIPT)]);
    let urls = proxy.urls("game");
    let url = |scheme| urls.iter().find(|url| url.starts_with(scheme)).unwrap();
    let [mut client, mut page] = ["udp", "ws"].map(|scheme| Peer::connect(url(scheme)));
    client.echo("verify");
    page.echo("hello");
    proxy.upgrade();
    assert_eq!(refusal(Dial::to(url("ws"))), "429 ip_session_limit");
    assert_eq!(proxy.api().get("sessions/1")["provisional"], false);
    client.echo("still in");
}

#[test]
fn the_store_is_saved_by_the_new_process_whether_its_folder_is_the_same_or_another() {
    let cases = [
        ("store: file://a", "store: file://a"),
        ("store: file://a", "store: file://b"),
        ("# none", "store: file://b"),
    ];
    each(cases, |(before, after)| {
        let server = Server::echo(Udp);
        let proxy = start(&server, &format!("drain: 0s\n{before}"));
        let mut client = proxy.client();
        ask(&mut client, "count", "1");
        proxy.api().send("POST bans", json!({"address": "127.0.0.7"}));
        edit_config(&proxy, before, after);
        assert_eq!(proxy.upgrade()["needs_restart"], json!([]));
        ask(&mut client, "count", "2");
        drop(client);

        let proxy = stop(proxy).restart();
        ask(&mut proxy.client(), "count", "3");
        assert_eq!(proxy.api().get("bans")["bans"][0]["address"], "127.0.0.7");
    });
}

#[test]
fn the_admin_port_can_change_and_workers_cannot() {
    let (server, ports) = (Server::echo(Udp), Ports::reserve());
    let folder = Folder::with(&[]);
    let config = |admin: &str, workers| {
        let route = Proxy::config("udp://:0", &server.url, "");
        folder.write(
            "config.yaml",
            &format!("{route}admin: {{listen: '{admin}'}}\nworkers: {workers}\n"),
        );
    };
    config(&ports.address(0).to_string(), 2);
    let mut command = tollbridge(&folder, &["run", "config.yaml"]);
    let proxy = Proxy::start(command.env_remove("TOLLBRIDGE_ADMIN"), folder);
    let mut client = proxy.client();
    client.echo("before");

    edit_config(&proxy, &ports.address(0).to_string(), &ports.address(1).to_string());
    edit_config(&proxy, "workers: 2", "workers: 3");
    assert_eq!(proxy.upgrade()["needs_restart"], json!(["workers"]));
    assert_eq!((proxy.admin(), proxy.metric("sessions_active")), (ports.address(1), 1));
    assert!(std::net::TcpStream::connect(ports.address(0)).is_err());
    client.echo("after");
}

#[test]
fn a_new_config_closes_only_the_sessions_that_it_no_longer_has_a_route_for() {
    let server = Server::echo(Udp);
    let other = format!("  other: {{listen: 'ws://127.0.0.2:0', upstream: '{}'}}\n", server.url);
    let proxy = Proxy::run(&(Proxy::config(&format!("{Ws}://:0"), &server.url, "") + &other), &[]);
    let [mut stays, mut goes] = ["game", "other"].map(|route| Peer::connect(&proxy.urls(route)[0]));
    stays.echo("hello");
    goes.echo("hello");
    edit_config(&proxy, &other, "");
    proxy.upgrade();
    assert_eq!(goes.close_frame().1, "route_changed");
    stays.echo("still here");
}

/// A connection that the old process has accepted, and on which nothing has been asked yet.
fn hold(proxy: &Proxy) -> TcpStream {
    let stream = TcpStream::connect(proxy.address()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    // Connections are accepted in order.
    assert_eq!(get(proxy.address(), "/nothing").status, 426);
    stream
}

#[test]
fn a_handshake_that_ends_in_the_old_process_counts_and_is_counted_in_the_new_one() {
    let script = r#"
        local online = metrics.gauge { name = "online" }
        function on_connect() store.incr("joins") online:add(1) end
        function on_close() online:add(-1) end"#;
    let server = Server::echo(Udp);
    let more = "scripts: s.lua\nlimits: {sessions: 3, handshake: 60s}";
    let config = format!("workers: 1\n{}", Proxy::config("ws://:0", &server.url, more));
    let proxy = Proxy::run(&config, &[("s.lua", script)]);
    let held = [hold(&proxy), hold(&proxy)];
    proxy.upgrade();
    let _newcomers = [proxy.client(), proxy.client()];
    let [_third, mut fourth] = [0, 1].map(|index| {
        let (client, _) = tungstenite::client(proxy.url(), &held[index]).unwrap();
        proxy.api().until("store/joins", |it| it["value"] == 3 + index);
        client
    });
    assert_eq!(fourth.read().unwrap().to_text().unwrap(), "session_limit");
    drop(fourth);
    eventually("the gauge is right", || proxy.metrics().contains("online{route=\"game\"} 3\n"));
}

#[test]
fn the_old_process_spends_no_ticket_and_keeps_no_connection_alive() {
    let (server, secret) = (Server::echo(Udp), "0123456789abcdef0123456789abcdef");
    let more = format!("tickets: {{secret: '{secret}'}}\nlimits: {{handshake: 60s}}");
    let proxy =
        Proxy::run(&format!("workers: 1\n{}", Proxy::config("ws://:0", &server.url, &more)), &[]);
    let mut command = tollbridge(&proxy.folder, &["ticket", "--single-use"]);
    let ticket = finish(command.env("TOLLBRIDGE_TICKET_SECRET", secret)).stdout;
    let url = format!("{}/?ticket={}", proxy.url(), ticket.trim());
    let (held, mut kept_alive) = (hold(&proxy), hold(&proxy));
    proxy.upgrade();
    Peer::connect(&url).echo("in");
    assert!(tungstenite::client(url, held).unwrap_err().to_string().contains("503"));

    let (request, mut answers) = ("HEAD /tollbridge.js HTTP/1.1\r\nHost: a\r\n\r\n", String::new());
    kept_alive.write_all(request.repeat(2).as_bytes()).unwrap();
    kept_alive.read_to_string(&mut answers).unwrap();
    assert_eq!(answers.matches("200 OK").count(), 1);
}
