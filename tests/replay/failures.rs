//! Servers that refuse, captures that will not do, and wrong usage.

use std::thread;

use super::Capture;
use crate::support::{DeadPort, Exit, Proxy, Server, Transport, each};

#[track_caller]
fn assert_fails(exit: &Exit, code: i32, error: &str) {
    assert!(exit.code == code && exit.stderr.contains(error), "{exit:?}");
}

#[test]
fn a_server_that_is_not_there_ends_the_run_at_once() {
    each(Transport::ALL, |transport| {
        let dead = DeadPort::new(transport);
        let exit = Capture::of(&[(0, "a"), (200_000, "b")]).replay(&dead.url, &[]);
        assert_fails(&exit, 1, &format!("cannot reach {}", dead.url));
        assert_fails(&exit, 1, "Connection refused");
    });
}

#[test]
fn a_refused_upgrade_is_told_without_its_query() {
    let server = Server::echo(Transport::Udp);
    let proxy = Proxy::route("ws://127.0.0.1:0/play", &server.url, "");
    let url = format!("ws://{}/other?token=secret", proxy.address());
    let exit = Capture::of(&[(0, "a")]).replay(&url, &[]);
    assert_fails(&exit, 1, "/other: it did not accept the WebSocket");
}

#[test]
fn a_server_that_hangs_up_early_is_a_failure() {
    each([Transport::Tcp, Transport::Ws], |transport| {
        let server = Server::manual(transport);
        let capture = Capture::of(&Vec::from_iter((0..200).map(|n| (100 * n, "\0\0\0\x01a"))));
        thread::scope(|scope| {
            scope.spawn(|| server.accept().receive());
            assert_fails(&capture.replay(&server.url, &[]), 1, "ended 1 of 1 connections early");
        });
    });
}

#[test]
fn a_cut_capture_is_sent_as_far_as_it_goes() {
    let (mut capture, server) = (Capture::of(&[(0, "a"), (0, "b")]), Server::echo(Transport::Udp));
    capture.0.pop();
    assert_fails(&capture.replay(&server.url, &[]), 1, "game.pcapng: the capture is cut off");
    assert_eq!(super::heard(&server, 1), [[b"a"]]);
}

#[test]
fn nothing_to_send_is_a_failure() {
    let server = Server::manual(Transport::Tcp);
    let exit = Capture::of(&[(0, "a")]).replay(&server.url, &["--session", "9"]);
    assert_fails(&exit, 1, "game.pcapng has no whole packet from a chosen client");
    assert_fails(&Capture(b"words".into()).replay(&server.url, &[]), 1, "this is not a capture");
    assert!(!server.was_contacted());
}

#[test]
fn wrong_usage_exits_with_2() {
    let (capture, dead) = (Capture::new(), DeadPort::new(Transport::Udp));
    for flag in ["--speed=0", "--speed=-1", "--speed=nan", "--speed=fast", "--clients=0"] {
        assert_fails(&capture.replay(&dead.url, &[flag]), 2, flag.split('=').next().unwrap());
    }
    for url in ["127.0.0.1:1", "udp://127.0.0.1", "udp://127.0.0.1:1-2", "tcp://127.0.0.1:1/a"] {
        assert_fails(&capture.replay(url, &[]), 2, "--to");
    }
}
