//! A proxy that is short of file descriptors.

use std::process::Command;

use crate::support::Transport::Udp;
use crate::support::*;

const OPEN_FILES: usize = 256;
/// An eighth of the descriptors.
const LOBBY: usize = OPEN_FILES / 8;

/// With one worker, and a hard limit that it cannot raise.
fn start(listen: &str, server: &Server, more: &str) -> Proxy {
    let config =
        Proxy::config(listen, &server.url, more) + "workers: 1\nadmin: {listen: 127.0.0.1:0}\n";
    let folder = Folder::with(&[("config.yaml", &config)]);
    let limited = format!(r#"ulimit -n {OPEN_FILES} && exec "$0" "$@""#);
    let mut command = Command::new("sh");
    command.args(["-c", &limited, env!("CARGO_BIN_EXE_tollbridge"), "run", "config.yaml"]);
    Proxy::start(command.current_dir(folder.path()).env_remove("RUST_LOG"), folder)
}

fn mute(proxy: &Proxy, count: usize) -> Vec<Peer> {
    let url = format!("tcp://{}", proxy.address());
    (0..count).map(|_| Peer::connect(&url)).collect()
}

#[test]
fn mute_connections_push_each_other_out_and_a_player_still_gets_in() {
    let server = Server::echo(Udp);
    let proxy = start("ws://:0", &server, "limits: {handshake: 1h}");
    let mut playing = proxy.client();
    let mut crowd = mute(&proxy, 2 * OPEN_FILES);
    let pushed_out = crowd.len() - LOBBY;
    proxy.await_metric("sessions_refused_total reason=handshake_timeout", pushed_out as u64);
    crowd[..pushed_out].iter_mut().for_each(|oldest| oldest.expect_end(0));
    crowd[pushed_out..].iter_mut().for_each(Peer::expect_nothing);
    proxy.client().echo("newcomer");
    playing.echo("unaffected");
}

#[test]
fn the_default_cap_is_reached_before_the_descriptors_run_out() {
    let server = Server::echo(Udp);
    let proxy = start("ws://:0", &server, "");
    let (url, notice) = (proxy.url(), proxy.await_log("`limits.sessions` defaults to"));
    let mut players: Vec<_> = std::iter::from_fn(|| Dial::to(&url).attempt().ok()).collect();
    let cap = format!("defaults to {};", players.len());
    assert!(notice["message"].as_str().unwrap().contains(&cap), "{notice} and not {cap}");

    let _crowd = mute(&proxy, OPEN_FILES);
    assert_eq!(refusal(Dial::to(&url)), "503 session_limit");
    players.iter_mut().for_each(|player| player.echo("playing"));
    assert_eq!(proxy.metric("upstream_errors_total"), 0);
    assert!(proxy.logged("cannot take in clients").is_empty());
}

#[test]
fn running_out_of_descriptors_costs_only_newcomers_and_passes() {
    let server = Server::echo(Udp);
    let proxy = start("tcp://:0", &server, "limits: {sessions: off}");
    let mut player = proxy.client();
    player.echo("before");
    let crowd = mute(&proxy, OPEN_FILES / 2);
    // Whether accepting fails first or opening the server's socket depends on an odd descriptor.
    eventually("descriptors have run out", || {
        ["cannot take in clients", "upstream failed"].iter().any(|it| !proxy.logged(it).is_empty())
    });
    player.echo("during");
    drop(crowd);
    eventually("a newcomer is served", || {
        let mut newcomer = proxy.client();
        newcomer.try_send(b"after").and_then(|()| newcomer.try_receive()).is_ok()
    });
    player.echo("after");
}
