//! Who counts as a player, and how a silent one reads.

use std::net::UdpSocket;

use serde_json::json;

use super::SCRIPT;
use crate::support::Transport::{Udp, Ws};
use crate::support::*;

const QUERY: &[u8] = b"\xff\xff\xff\xffTSource Engine Query\0";

#[test]
fn strays_and_queries_are_sessions_and_not_players() {
    each(Transport::ALL, |listen| {
        let server = Server::manual(Udp);
        let script = "function on_packet(packet, session) session:verify() end";
        let proxy = Proxy::scripted(listen, &server, script, "decoder: a2s");
        let (mut player, mut browser, api) = (proxy.client(), proxy.client(), proxy.api());
        [QUERY, b"move"].into_iter().for_each(|packet| player.send(packet));
        browser.send(QUERY);
        proxy.await_metric("packets_total", 3);
        assert_eq!(["sessions_active", "players_active"].map(|it| proxy.metric(it)), [2, 1]);

        let (all, players) = (api.get("sessions"), api.get("sessions?player=true"));
        assert_eq!([&all["total"], &all["players"], &players["total"]], [2, 1, 1]);
        assert_eq!(players["sessions"][0]["client"], json!(player.local()));
        assert_eq!(api.get("routes")["routes"][0]["players"], 1);
        let list = |flags: &[&str]| {
            let mut command = tollbridge(&proxy.folder, &[&["sessions"], flags].concat());
            finish(command.env("TOLLBRIDGE_ADMIN", proxy.admin().to_string())).stdout
        };
        eventually("the browser is listed as no player", || list(&[]).contains("not playing"));
        assert!(list(&[]).contains("players: 1 of 2"));
        assert_eq!(list(&["--players"]).lines().count(), 2);

        api.ask(&format!("DELETE sessions/{}", players["sessions"][0]["id"]));
        proxy.await_metric("players_active", 0);
    });
}

#[test]
fn a_udp_client_is_a_player_once_it_is_verified() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Udp, &server, SCRIPT, "");
    let strays = [(); 8].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    strays.iter().for_each(|stray| drop(stray.send_to(b"?", proxy.address())));
    let mut players = [proxy.client(), proxy.client()];
    players.iter_mut().for_each(|player| player.echo("hello"));
    proxy.await_metric("sessions_active", 10);
    assert_eq!(proxy.metric("players_active"), 0);
    players.iter_mut().for_each(|player| player.echo("verify"));
    proxy.await_metric("players_active", 2);
}

#[test]
fn a_silent_player_has_no_rate_and_a_gap_that_grows() {
    each([(Udp, false), (Udp, true), (Ws, false)], |(listen, server_goes_on)| {
        let server = Server::manual(Udp);
        let proxy = Proxy::between(listen, &server, "");
        let ((mut client, mut far), api) = (proxy.session(&server), proxy.api());
        let silent = api.until("sessions/1", |it| {
            if server_goes_on {
                far.send("state");
            }
            it["link"]["client"]["longest_gap"].as_f64() > Some(3.0)
        });
        let link = &silent["link"]["client"];
        assert_eq!(link["silence"], link["longest_gap"]);
        assert_eq!(silent["packets_per_second"]["client"], 0.0);
        let last = silent["samples"].as_array().unwrap().last().unwrap();
        assert_eq!(last["client"]["longest_gap"].is_number(), server_goes_on);

        client.send("back");
        far.expect("back");
        let back = api.get("sessions/1")["link"]["client"].take();
        assert!(back["silence"] == 0.0 && back["longest_gap"].as_f64() > Some(3.0), "{back}");
    });
}
