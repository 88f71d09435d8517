//! What is chosen, and when it is sent.

use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{CLIENT, Capture, OTHER_CLIENT, SERVER, heard};
use crate::support::{Server, Transport, each, noise};

/// What each connection sent to a server, with a space between its packets.
#[track_caller]
fn sent(capture: &Capture, transport: Transport, flags: &[&str]) -> Vec<String> {
    let server = Server::echo(transport);
    let exit = capture.replay(&server.url, &[flags, &["--json"]].concat());
    assert_eq!(exit.code, 0, "{exit:?}");
    let report: Value = serde_json::from_str(&exit.stdout).unwrap();
    let framing = if transport == Transport::Tcp { 4 } else { 0 };
    let [packets, bytes] = ["packets", "bytes"].map(|key| report["sent"][key].as_u64().unwrap());
    let connections = heard(&server, (bytes - framing * packets) as usize);
    connections.iter().map(|packets| String::from_utf8(packets.join(&b' ')).unwrap()).collect()
}

#[test]
fn a_session_is_what_its_client_sent_to_whichever_server() {
    let mut capture = Capture::new();
    let mut add = |ends, note: &str, data: &str| {
        let framed = [&(data.len() as u32).to_be_bytes(), data.as_bytes()].concat();
        capture.add(0, ends, &format!("{note} head=4"), framed);
    };
    add([CLIENT, SERVER], "session=1 from=client verdict=pass", "a");
    add([SERVER, CLIENT], "session=1 from=server verdict=pass", "reply");
    add([CLIENT, SERVER], "session=1 from=client verdict=drop stage=queue", "a");
    add([CLIENT, SERVER], "session=1 from=client verdict=pass stage=script", "made");
    add([CLIENT, SERVER], "session=1 from=client verdict=drop stage=link", "b");
    add([CLIENT, "198.51.100.2:1"], "session=1 from=client verdict=drop", "c");
    add([CLIENT, SERVER], "session=2 from=client verdict=pass", "d");
    assert_eq!(sent(&capture, Transport::Udp, &[]), ["a b c", "d"]);
    assert_eq!(sent(&capture, Transport::Ws, &["--session", "2", "--clients", "2"]), ["d", "d"]);
    assert_eq!(sent(&capture, Transport::Tcp, &["--session", "1"]), ["a b c"]);
}

#[test]
fn without_notes_the_client_is_told_by_the_port_or_by_speaking_first() {
    let mut capture = Capture::new();
    capture.add(0, [CLIENT, SERVER], "", "a");
    capture.add(0, [SERVER, CLIENT], "", "b");
    capture.add(0, [SERVER, OTHER_CLIENT], "", "c");
    capture.add(0, [OTHER_CLIENT, SERVER], "", "d");
    capture.add(0, [CLIENT, "198.51.100.1:53"], "", "e");
    assert_eq!(sent(&capture, Transport::Udp, &[]), ["a", "c", "e"]);
    assert_eq!(sent(&capture, Transport::Udp, &["--port", "7777"]), ["a", "d"]);
}

#[test]
fn no_packet_is_sent_before_its_time() {
    each([("1", 600), ("0.5", 300), ("1000", 600_000 / 3)], |(speed, millis)| {
        let server = Server::manual(Transport::Udp);
        let capture = Capture::of(&[(0, "a"), (millis, "b")]);
        let least = Duration::from_millis(millis).div_f64(speed.parse().unwrap());
        let start = Instant::now();
        thread::scope(|scope| {
            let replay = scope.spawn(|| capture.replay(&server.url, &["--speed", speed]));
            let mut client = server.accept();
            client.expect("a");
            client.expect("b");
            assert!(start.elapsed() >= least);
            assert_eq!(replay.join().unwrap().code, 0);
        });
    });
}

#[test]
fn max_waits_for_nothing_and_a_long_silence_ends_a_flow() {
    let capture = Capture::of(&[(0, "a"), (200_000, "b"), (86_400_000, "c")]);
    assert_eq!(sent(&capture, Transport::Ws, &["--speed", "MAX"]), ["a b", "c"]);
}

#[test]
fn a_websocket_gets_the_path_and_its_answers_are_counted() {
    let server = Server::manual(Transport::Ws);
    let (capture, url) = (Capture::of(&[(0, "a")]), format!("{}/play?name=Bob", server.url));
    thread::scope(|scope| {
        let replay = scope.spawn(|| capture.replay(&url, &["--json"]));
        let mut client = server.accept();
        client.send("one");
        client.send("two");
        assert_eq!(client.target, "/play?name=Bob");
        client.expect("a");
        assert_eq!(client.close_frame().0, 1000);
        drop(client);
        let report: Value = serde_json::from_str(&replay.join().unwrap().stdout).unwrap();
        assert_eq!(report["sent"], json!({"packets": 1, "bytes": 1}));
        assert_eq!(report["received"], json!({"packets": 2, "bytes": 6}));
    });
}

#[test]
fn more_than_is_read_ahead_gets_through_a_server_that_talks_back() {
    let (mut capture, chunk) = (Capture::new(), noise(1, 60_000));
    let framed = [&60_000u32.to_be_bytes(), &chunk[..]].concat();
    (0..700).for_each(|n| capture.add(n, [CLIENT, SERVER], "", &framed));
    let server = Server::echo(Transport::Tcp);
    assert_eq!(capture.replay(&server.url, &["--speed", "max"]).code, 0);
    assert!(heard(&server, 700 * chunk.len())[0].concat() == chunk.repeat(700));
}

#[test]
fn what_cannot_be_sent_is_counted() {
    let (mut capture, server) = (Capture::of(&[(0, "a")]), Server::echo(Transport::Udp));
    capture.add(0, [CLIENT, SERVER], "session=1 from=client verdict=pass", noise(1, 70_000));
    capture.add(0, [CLIENT, SERVER], "session=2 from=client verdict=pass more=yes", "half");
    let exit = capture.replay(&server.url, &[]);
    assert!(exit.stderr.starts_with("frames not sent: 1 with pieces of packets"), "{exit:?}");
    assert!(exit.code == 0 && exit.stdout.contains("not sent     1 packets"), "{exit:?}");
}
