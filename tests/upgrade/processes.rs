//! The process that was started first stands for the proxy, whichever process serves.

use rustix::process::{Pid, kill_process};

use super::is_running;
use crate::support::Transport::{Udp, Ws};
use crate::support::*;

#[test]
fn signals_reach_the_process_that_serves_and_those_between_end() {
    let server = Server::echo(Udp);
    let mut proxy =
        Proxy::run(&format!("drain: 0s\n{}", Proxy::config("ws://:0", &server.url, "")), &[]);
    let mut client = proxy.client();
    let second = proxy.upgrade();
    proxy.signal(Signal::USR2);
    eventually("the signal has led to an upgrade", || proxy.logged("upgraded").len() == 2);
    eventually("the second process has ended", || !is_running(&second));
    proxy.signal(Signal::HUP);
    assert_eq!(proxy.await_log("reloaded")["cause"], "SIGHUP");
    client.echo("still here");

    proxy.signal(Signal::TERM);
    assert_eq!(client.close_frame().1, "shutdown");
    assert_eq!(proxy.wait(), 0);
}

#[test]
fn the_first_process_fails_when_the_one_that_serves_is_killed() {
    let server = Server::echo(Udp);
    let mut proxy = Proxy::between(Ws, &server, "");
    let pid = proxy.upgrade()["pid"].as_i64().unwrap();
    kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL).unwrap();
    assert_eq!(proxy.wait(), 1);
    proxy.await_log("the process that took over in an upgrade has failed");
}

#[test]
fn the_proxy_ends_when_the_first_process_is_killed() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "");
    let mut client = proxy.client();
    proxy.upgrade();
    proxy.signal(Signal::KILL);
    assert_eq!(client.close_frame().1, "shutdown");
    proxy.await_log("stopped");
}

#[test]
fn a_process_keeps_no_descriptor_of_those_before_it() {
    let server = Server::echo(Udp);
    let proxy = Proxy::route("[ws://:0, udp://:0, wt://:0]", &server.url, "");
    let mut client =
        Peer::connect(proxy.urls("game").iter().find(|it| it.starts_with("ws")).unwrap());
    let count = |upgraded: &serde_json::Value| {
        std::fs::read_dir(format!("/proc/{}/fd", upgraded["pid"])).unwrap().count()
    };
    let (mut serving, mut counts) = (proxy.upgrade(), Vec::new());
    for _ in 0..6 {
        let earlier = std::mem::replace(&mut serving, proxy.upgrade());
        eventually("the earlier process has ended", || !is_running(&earlier));
        counts.push(count(&serving));
    }
    eventually("the last has no more descriptors than the first", || count(&serving) <= counts[0]);
    client.echo("still here");
}
