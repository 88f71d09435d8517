//! Live captures, through the API and `capture --live`.

use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use rustix::process::{Pid, kill_process};
use tollbridge::capture::CaptureReader;

use super::access::{TOKEN, guarded};
use super::{SCRIPT, assert_fails, command, join, run};
use crate::support::Transport::{Udp, Ws};
use crate::support::*;

const PIN: &str = "protocol: pin\nendian: little\nmessage: {id: u8}
messages:
  Login: {id: 1, fields: [{team: u8}, {password: u8}]}
  Move: {id: 2, fields: [{speed: u8}]}";

struct Capture(CaptureReader<'static>);

#[derive(Debug)]
struct Frame {
    data: Vec<u8>,
    cut: usize,
    comments: Vec<String>,
}

impl Capture {
    fn start(proxy: &Proxy, query: &str) -> Self {
        Self::of(proxy.api().open(&format!("live-capture?{query}")).1)
    }

    fn of(stream: impl Read + 'static) -> Self {
        Self(CaptureReader::open(stream).unwrap())
    }

    /// Waits for a frame with this text in a comment.
    fn find(&mut self, text: &str) -> Frame {
        Iterator::find(self, |frame| frame.says(text)).unwrap_or_else(|| panic!("no {text}"))
    }
}

impl Iterator for Capture {
    type Item = Frame;

    fn next(&mut self) -> Option<Frame> {
        let frame = self.0.next_frame().unwrap()?;
        let comments = frame.options.comments().map(Into::into).collect();
        Some(Frame { data: frame.data.into(), cut: frame.cut, comments })
    }
}

impl Frame {
    fn says(&self, text: &str) -> bool {
        self.comments.iter().any(|comment| comment.contains(text))
    }
}

#[test]
fn a_route_is_captured_with_its_old_and_new_sessions_and_no_other_route_is() {
    each(Transport::ALL, |upstream| {
        let server = Server::echo(upstream);
        let config = Proxy::config("ws://:0", &server.url, "scripts: script.lua");
        let other = Proxy::config("ws://:0", &server.url, "").replace("routes:\n  game", "  other");
        let proxy = Proxy::run(&(config + &other), &[("script.lua", SCRIPT)]);
        let mut old = join(&proxy, 1, "name=Bob");
        let [mut game, mut all] = ["route=game", ""].map(|query| Capture::start(&proxy, query));
        Peer::connect(&proxy.urls("other")[0]).echo("elsewhere");
        old.send("bad");

        let dropped = game.next().unwrap();
        let note = format!("session={} from=client verdict=drop reason=rude", proxy.id(1));
        assert!(dropped.data.ends_with(b"bad") && dropped.comments[0].starts_with(&note));
        assert!(dropped.says("route=game") && dropped.says("name=Bob"), "{dropped:?}");
        let _new = join(&proxy, 2, "name=Eve");
        assert!(game.next().unwrap().says("name=Eve"));
        assert!(all.next().unwrap().says("route=other"));
        all.find("name=Eve");
    });
}

#[test]
fn a_session_is_captured_until_it_closes() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "");
    let [mut first, mut second] = [1, 2].map(|host| join(&proxy, host, ""));
    let query = format!("session={}", proxy.id(1));
    let capture = Capture::start(&proxy, &query);
    second.echo("second");
    first.echo("first");
    proxy.api().ask("DELETE sessions/1");
    let ends: Vec<_> = capture.map(|frame| frame.data.ends_with(b"first")).collect();
    assert_eq!(ends, [true, true]);
    proxy.api().ask(&format!("GET live-capture?{query}")).expect_error(409, "has closed");
}

#[test]
fn a_secret_is_masked_and_its_payload_withheld_wherever_the_packet_got_its_verdict() {
    let replace = "function on_message(message) pcall(message.set, message, 'team', 9) end";
    each(["", "impair: {client: {loss: 100%}}", "scripts: replace.lua"], |more| {
        let server = Server::manual(Udp);
        let config = Proxy::config("ws://:0", &server.url, &format!("decoder: pin.yaml\n{more}"));
        let proxy = Proxy::run(&config, &[("pin.yaml", PIN), ("replace.lua", replace)]);
        let (mut capture, mut client) = (Capture::start(&proxy, ""), proxy.client());
        client.send([1, 2, 42]);
        let login = capture.next().unwrap();
        let contents = "redacted=yes protocol=pin kind=data message=Login .team=2 .password=***";
        assert!(login.says(contents) && (login.data.len(), login.cut) == (28, 3), "{login:?}");
        client.send([2, 7]);
        let harmless = capture.find("message=Move .speed=7");
        assert!(harmless.data.ends_with(&[2, 7]) && !harmless.says("redacted"), "{harmless:?}");
    });
}

#[test]
fn a_secret_is_withheld_from_every_frame_of_a_packet_and_after_a_reload_names_it() {
    let server = Server::echo(Ws);
    let proxy = Proxy::between(Ws, &server, "");
    let (mut capture, mut client) = (Capture::start(&proxy, ""), proxy.client());
    client.echo(format!("password=sesame&{}", "x".repeat(70_000)));
    client.echo("pin=1234");
    assert!(capture.by_ref().take(4).all(|frame| frame.data.len() == 40 && frame.cut > 0));
    assert!(capture.by_ref().take(2).all(|frame| frame.data.ends_with(b"pin=1234")));

    let config = fs::read_to_string(proxy.folder.path().join("config.yaml")).unwrap();
    proxy.folder.write("config.yaml", &config.replace("upstream", "redact: pin\n    upstream"));
    proxy.api().ask("POST reload");
    client.echo("pin=1234");
    assert_eq!(capture.next().unwrap().cut, 8);
}

#[test]
fn a_reader_that_falls_behind_misses_packets_and_is_told_while_players_lose_none() {
    let server = Server::manual(Ws);
    let limits = "limits: {packets_per_second: off, bytes_per_second: off}\nredact: []";
    let proxy = Proxy::between(Ws, &server, limits);
    let (mut client, mut far) = proxy.session(&server);
    let mut capture = Capture::start(&proxy, "");
    let packet = vec![0; 1 << 20];
    for _ in 0..60 {
        client.send(&packet);
        far.expect(&packet);
    }
    // The first of these that finds room reports the missed ones.
    let reports = capture.any(|frame| {
        client.send("next");
        frame.says("missed=")
    });
    assert!(reports);
}

#[test]
fn only_so_many_run_at_once_and_one_whose_reader_has_left_makes_room() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "");
    let mut captures: Vec<_> = (0..4).map(|_| Capture::start(&proxy, "")).collect();
    proxy.api().ask("GET live-capture").expect_error(409, "4 live captures");
    captures.pop();
    assert_eq!(proxy.await_log("ended a live capture")["cause"], "the client left");
    eventually("there is room", || proxy.api().ask("HEAD live-capture").status == 200);
}

#[test]
fn a_capture_ends_when_its_token_changes_or_its_route_goes() {
    each([("a-long-and", "another-long"), ("game:", "other:")], |(old, new)| {
        let server = Server::echo(Udp);
        let proxy = guarded(&server);
        let api = proxy.api().with(&format!("Authorization: Bearer {TOKEN}"));
        let capture = Capture::of(api.open("live-capture?route=game").1);
        let config = fs::read_to_string(proxy.folder.path().join("config.yaml")).unwrap();
        proxy.folder.write("config.yaml", &config.replace(old, new));
        api.ask("POST reload");
        assert_eq!(capture.count(), 0);
    });
}

#[test]
fn a_wrong_request_says_what_is_wrong_and_replaces_no_file() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "");
    for (query, status, words) in [
        ("route=gaem", 404, "no route `gaem`"),
        ("session=x", 404, "no session x"),
        ("route=game&session=1", 400, "not both"),
        ("route=a&route=b", 400, "only once"),
        ("filter=udp", 400, "`filter` is unknown"),
    ] {
        proxy.api().ask(&format!("GET live-capture?{query}")).expect_error(status, words);
    }
    proxy.api().ask("POST live-capture").expect_error(405, "GET");

    proxy.folder.write("kept", "kept");
    assert_fails(run(&proxy, "capture --live --route gaem --write kept"), "no route `gaem`");
    assert_eq!(fs::read(proxy.folder.path().join("kept")).unwrap(), b"kept");
    for usage in ["--live", "--route game --write a", "1 --live --route game --write a"] {
        assert_eq!(run(&proxy, &format!("capture {usage}")).code, 2, "{usage}");
    }
}

#[test]
fn the_command_saves_a_private_and_whole_file_until_it_is_stopped() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "");
    let mut command = command(&proxy, "capture --live --route game --write live.pcapng");
    let mut child = command.stderr(Stdio::null()).spawn().unwrap();
    proxy.await_log("started a live capture");
    let (_client, file) = (join(&proxy, 1, ""), proxy.folder.path().join("live.pcapng"));
    let has_echo = |saved: Vec<u8>| String::from_utf8_lossy(&saved).contains("from=server");
    eventually("the echo is saved", || fs::read(&file).is_ok_and(has_echo));
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert!(child.wait().unwrap().success());

    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let read = run(&proxy, "inspect live.pcapng --json");
    assert_eq!((read.code, read.stdout.lines().count(), &*read.stderr), (0, 2, ""));
}
