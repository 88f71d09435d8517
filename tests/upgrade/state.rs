//! What belongs to no one session moves too, and settings that a reload cannot change take effect.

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
