//! What an operator is told of a reload, and what becomes of one that fails.

use std::fs;
use std::net::UdpSocket;

use serde_json::json;

use crate::support::Transport::{Udp, Ws};
use crate::support::*;

fn edit(proxy: &Proxy, old: &str, new: &str) {
    let [config, next] = ["config.yaml", "next"].map(|name| proxy.folder.path().join(name));
    fs::write(&next, fs::read_to_string(&config).unwrap().replace(old, new)).unwrap();
    fs::rename(next, config).unwrap();
}

#[test]
fn the_answer_names_the_keys_that_need_a_restart() {
    let proxy = Proxy::between(Ws, &Server::echo(Udp), "");
    edit(&proxy, "workers: 2", "workers: 3\nstore: file://state");
    for _ in 0..2 {
        let answer = proxy.api().ask("POST reload");
        assert_eq!(answer.status, 200);
        assert_eq!(answer.json(), json!({"needs_restart": ["workers", "store"]}));
    }
    edit(&proxy, "workers: 3\nstore: file://state", "workers: 2");
    assert_eq!(proxy.api().ask("POST reload").status, 204);
}

#[test]
fn a_port_that_was_busy_is_taken_once_it_is_free() {
    let (server, busy) = (Server::echo(Udp), UdpSocket::bind("127.0.0.1:0").unwrap());
    let url = format!("udp://{}", busy.local_addr().unwrap());
    let proxy = Proxy::between(Ws, &server, "");
    edit(&proxy, "ws://127.0.0.1:0", &url);
    proxy.await_log("the port is in use");
    drop(busy);
    proxy.await_metric("reloads_total result=success", 1);
    assert_eq!(proxy.metric("reloads_total result=failure"), 1);
    Peer::connect(&url).echo("hello");
}

#[test]
fn the_check_of_the_systemd_unit_fails_only_on_what_a_reload_refuses() {
    let unit = include_str!("../../deploy/systemd/tollbridge.service");
    let command = unit.lines().find_map(|it| it.strip_prefix("ExecReload=/usr/local/bin/"));
    let arguments: Vec<_> = command.unwrap().split(' ').skip(1).collect();
    let config = Proxy::config("ws://:0", "token", "tokens: tokens.txt");
    let folder = Folder::with(&[("config.yaml", &config), ("tokens.txt", "a bad line\n")]);
    let check = || finish(tollbridge(&folder, &arguments).env("TOLLBRIDGE_CONFIG", "config.yaml"));
    let exit = check();
    assert!(exit.code == 0 && exit.stderr.contains("tokens.txt"), "{exit:?}");
    folder.write("config.yaml", "routes: 1");
    assert_eq!(check().code, 1);
}
