//! A proxy that is short of file descriptors.

use std::net::UdpSocket;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, prlimit};

use crate::support::Transport::Udp;
use crate::support::*;

const OPEN_FILES: usize = 256;
/// An eighth of the descriptors.
const LOBBY: usize = OPEN_FILES / 8;

fn start(listen: &str, server: &Server, more: &str) -> Proxy {
    run(&Proxy::config(listen, &server.url, more))
}

/// With one worker, and a hard limit that it cannot raise.
fn run(routes: &str) -> Proxy {
    let config = format!("{routes}workers: 1\nadmin: {{listen: 127.0.0.1:0}}\n");
    let folder = Folder::with(&[("config.yaml", &config)]);
    let limited = format!(r#"ulimit -n {OPEN_FILES} && exec "$0" "$@""#);
    let mut command = Command::new("sh");
    command.args(["-c", &limited, env!("CARGO_BIN_EXE_tollbridge"), "run", "config.yaml"]);
    Proxy::start(command.current_dir(folder.path()).env_remove("RUST_LOG"), folder)
}

/// Lowers or restores the limit under a running proxy, whose shares then do not fit it.
fn set_limit(proxy: &Proxy, open_files: usize) {
    let limit = Rlimit { current: Some(open_files as u64), maximum: Some(OPEN_FILES as u64) };
    prlimit(Some(proxy.pid()), Resource::Nofile, limit).unwrap();
}

fn fill(url: &str) -> Vec<Peer> {
    std::iter::from_fn(|| Dial::to(url).attempt().ok()).take(OPEN_FILES).collect()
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
    let (url, notice) = (proxy.url(), proxy.await_log("a route has descriptors for"));
    let mut players = fill(&url);
    let cap = format!("for {} sessions;", players.len());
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
    set_limit(&proxy, OPEN_FILES / 4);
    let crowd = mute(&proxy, OPEN_FILES / 2);
    // Whether accepting fails first or opening the server's socket depends on an odd descriptor.
    eventually("descriptors have run out", || {
        ["cannot take in clients", "upstream failed"].iter().any(|it| !proxy.logged(it).is_empty())
    });
    player.echo("during");
    drop(crowd);
    set_limit(&proxy, OPEN_FILES);
    eventually("a newcomer is served", || {
        let mut newcomer = proxy.client();
        newcomer.try_send(b"after").and_then(|()| newcomer.try_receive()).is_ok()
    });
    player.echo("after");
}

#[test]
fn a_busy_route_gets_most_of_the_descriptors_and_the_others_still_get_some() {
    const ROUTES: usize = 8;
    let server = Server::echo(Udp);
    let route = |n| format!("  r{n}: {{listen: 'ws://:0', upstream: '{}'}}\n", server.url);
    let proxy = run(&format!("routes:\n{}", (0..ROUTES).map(route).collect::<String>()));
    let url = |n| proxy.urls(&format!("r{n}")).remove(0);
    let mut players: Vec<_> = (0..ROUTES).map(|n| fill(&url(n))).collect();
    let counts: Vec<_> = players.iter().map(Vec::len).collect();
    assert!(counts[0] > counts[1..].iter().sum() && !counts.contains(&0), "{counts:?}");
    assert_eq!(proxy.metric("sessions_max route=r0"), counts[0] as u64);
    players.iter_mut().flatten().for_each(|player| player.echo("playing"));

    players[0].clear();
    eventually("another route gets what was freed", || fill(&url(1)).len() > counts[1]);
}

#[test]
fn the_admin_port_and_reloads_outlast_a_crowd_whatever_the_cap() {
    for (listen, cap) in [("tcp", "off"), ("tcp", "100000"), ("udp", "off")] {
        let server = Server::echo(Udp);
        let limits = format!("limits: {{sessions: {cap}}}\nclients: {{shared: [127.0.0.0/8]}}");
        let proxy = start(&format!("{listen}://:0"), &server, &limits);
        let join = |_| {
            let mut client = proxy.client();
            let _ = client.try_send(b"hello");
            client
        };
        let _crowd: Vec<_> = (0..OPEN_FILES).map(join).collect();
        eventually("the whole crowd has been heard", || {
            proxy.metric("sessions_total") + proxy.metric("sessions_refused_total")
                == OPEN_FILES as u64
        });
        assert_eq!(proxy.api().ask("POST reload").status, 204);
        assert_eq!(proxy.metric("upstream_errors_total"), 0);
    }
}

#[test]
fn failover_probes_leave_the_admin_port_its_descriptors() {
    let silent = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    let urls = silent.each_ref().map(|it| format!("udp://{}", it.local_addr().unwrap()));
    let shared = "clients: {shared: [127.0.0.0/8]}";
    let proxy = run(&Proxy::config("udp://:0", &format!("{urls:?}"), shared));
    let mut clients: Vec<_> = (0..48).map(|_| proxy.client()).collect();
    clients.iter_mut().for_each(|client| client.send("first"));
    proxy.await_metric("packets_total from=client", 48);
    let (before, started, mut most) = (proxy.descriptors().len(), Instant::now(), 0);
    eventually("every session has searched", || {
        clients.iter_mut().for_each(|client| client.send("again"));
        most = most.max(proxy.descriptors().len());
        started.elapsed() > Duration::from_secs(6)
    });
    // The admin port may not yet have closed the last connection when `before` was counted.
    let probes = OPEN_FILES / 64;
    assert!((probes - 1..=probes + 1).contains(&(most - before)), "{before}, then {most}");
}

#[test]
fn a_reload_that_failed_for_want_of_descriptors_is_tried_again() {
    let server = Server::echo(Udp);
    let proxy = start("ws://:0", &server, "clients: {deny: [192.0.2.1]}");
    proxy.client().echo("allowed");
    let config = std::fs::read_to_string(proxy.folder.path().join("config.yaml")).unwrap();
    set_limit(&proxy, 3);
    proxy.folder.write("config.yaml", &config.replace("192.0.2.1", "127.0.0.1"));
    proxy.await_log("not reloaded");
    set_limit(&proxy, OPEN_FILES);
    proxy.await_metric("reloads_total result=success", 1);
    assert_eq!(refusal(Dial::to(&proxy.url())), "403 client_denied");
}
