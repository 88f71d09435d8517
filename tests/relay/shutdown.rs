//! What a signal sets off: readiness fails, new clients stop, live ones get their time.

use std::time::{Duration, Instant};

use crate::support::Transport::{Udp, Ws};
use crate::support::*;

fn start(listen: Transport, server: &Server, timing: &str) -> Proxy {
    let config = Proxy::config(&format!("{listen}://:0"), &server.url, "scripts: s.lua") + timing;
    Proxy::run(&config, &[("s.lua", "function on_close(_, why) log.info('farewell: ' .. why) end")])
}

fn terminate(proxy: &Proxy) {
    proxy.signal(Signal::TERM);
    eventually("readiness fails", || get(proxy.admin(), "/readyz").status == 503);
}

#[test]
fn with_no_session_either_signal_ends_the_proxy_without_a_wait() {
    for signal in [Signal::TERM, Signal::INT] {
        let mut proxy = start(Ws, &Server::echo(Udp), "drain: 1h");
        proxy.signal(signal);
        assert_eq!(proxy.wait(), 0);
        assert_eq!(proxy.log().last().unwrap()["message"], "stopped");
    }
}

#[test]
fn sessions_that_outlast_the_drain_are_closed_as_going_away() {
    each_pairing(|listen, upstream| {
        let server = Server::manual(upstream);
        let mut proxy = start(listen, &server, "drain: 300ms");
        let ((mut client, mut far), started) = (proxy.session(&server), Instant::now());
        proxy.signal(Signal::TERM);
        client.expect_end(1001);
        far.expect_end(1001);
        assert_eq!(proxy.wait(), 0);
        assert!(started.elapsed() >= Duration::from_millis(300));
        assert_eq!(proxy.logged("farewell: shutdown").len(), 1);
    });
}

#[test]
fn a_drain_refuses_newcomers_and_ends_with_the_last_session() {
    let server = Server::echo(Udp);
    let mut proxy = start(Ws, &server, "drain: 1h");
    let mut player = proxy.client();
    terminate(&proxy);
    eventually("newcomers are refused", || Dial::to(&proxy.url()).attempt().is_err());
    assert_eq!(refusal(Dial::to(&proxy.url())), "503 draining");
    assert_eq!(get(proxy.admin(), "/healthz").status, 200);
    player.echo("still playing");
    drop(player);
    assert_eq!(proxy.wait(), 0);
}

#[test]
fn during_drain_delay_newcomers_are_still_served() {
    each(Transport::ALL, |listen| {
        let server = Server::echo(Udp);
        let proxy = start(listen, &server, "drain_delay: 1h");
        terminate(&proxy);
        proxy.client().echo("just in time");
    });
}

#[test]
fn a_second_signal_cuts_either_wait_short() {
    each(["drain: 1h", "drain_delay: 1h"], |timing| {
        let server = Server::echo(Udp);
        let mut proxy = start(Ws, &server, timing);
        let mut player = proxy.client();
        terminate(&proxy);
        player.echo("still playing");
        proxy.signal(Signal::INT);
        assert_eq!(player.close_frame(), (1001, "shutdown".into()));
        assert_eq!(proxy.wait(), 0);
    });
}

#[test]
fn a_proxy_can_start_on_the_ports_that_one_has_just_left() {
    each(Transport::ALL, |listen| {
        let (ports, server) = (Ports::reserve(), Server::echo(Udp));
        let config = Proxy::config(&format!("{listen}://{}", ports.address(0)), &server.url, "")
            + "drain: 0s";
        for _ in 0..2 {
            let mut proxy = Proxy::run(&config, &[]);
            let mut client = proxy.client();
            client.echo("hello");
            proxy.signal(Signal::TERM);
            assert_eq!(proxy.wait(), 0);
        }
    });
}

#[test]
fn a_peer_that_has_stopped_reading_does_not_keep_the_news_from_the_other() {
    each(["client", "server"], |stalled| {
        let server = Server::manual(Ws);
        let mut proxy = start(Ws, &server, "drain: 0s");
        let (client, far) = proxy.session(&server);
        let (_stalled, mut sender) =
            if stalled == "client" { (client, far) } else { (far, client) };
        sender.stream().set_write_timeout(Some(Duration::from_millis(500))).unwrap();
        while sender.try_send(&[0; 50_000]).is_ok() {}
        proxy.signal(Signal::TERM);
        sender.expect_end(1001);
        assert_eq!(proxy.wait(), 0);
    });
}
