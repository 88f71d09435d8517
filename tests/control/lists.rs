//! Lists that other programs change under a running proxy.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::time::{Duration, Instant};

use crate::support::Transport::Ws;
use crate::support::*;

const ASKS: &str =
    "function on_packet(packet) packet:answer(tostring(lists.a:has(packet.data))) end";

/// A proxy whose list `a` starts as `text`.
fn start(server: &Server, text: &str, more: &str) -> Proxy {
    let config = Proxy::config("ws://:0", &server.url, more) + "lists: {a: a.txt}";
    Proxy::run(&config, &[("a.txt", text), ("asks.lua", ASKS)])
}

fn has(client: &mut Peer, text: &str) -> bool {
    client.send(text);
    client.receive() == b"true"
}

fn from(proxy: &Proxy, host: u8) -> Dial {
    Dial::to(&proxy.url()).from([127, 0, 0, host])
}

#[test]
fn a_change_applies_on_every_worker_with_no_reload_however_the_file_is_written() {
    each(["append", "rewrite", "rename", "recreate", "link"], |how| {
        let server = Server::echo(Ws);
        let proxy = start(&server, "Alice\n192.0.2.0/24\n", "scripts: asks.lua");
        let [file, next, link] = ["a.txt", "next", "link"].map(|it| proxy.folder.path().join(it));
        let mut clients: Vec<_> = (0..8).map(|_| proxy.client()).collect();
        let answers = |client: &mut Peer| ["aLICE", "192.0.2.9", "bob"].map(|it| has(client, it));
        assert_eq!(answers(&mut clients[0]), [true, true, false]);

        fs::write(&next, "Bob").unwrap();
        match how {
            "append" => File::options().append(true).open(&file).unwrap().write_all(b"Bob"),
            "rewrite" => fs::write(&file, "Bob"),
            "rename" => fs::rename(&next, &file),
            "recreate" => fs::remove_file(&file).and_then(|()| fs::write(&file, "Bob")),
            _ => symlink(&next, &link).and_then(|()| fs::rename(&link, &file)),
        }
        .unwrap();
        let is_kept = how == "append";
        proxy.await_metric("list_entries list=a", if is_kept { 3 } else { 1 });
        proxy.await_log("a list has changed");
        clients.iter_mut().for_each(|it| assert_eq!(answers(it), [is_kept, is_kept, true]));
        assert_eq!(proxy.metric("reloads_total"), 0);
    });
}

#[test]
fn a_list_shuts_live_players_out_and_lets_them_back() {
    let cases = [("deny", "# nobody\n", "127.0.0.4/30\n"), ("allow", "127.0.0.0/8", "127.0.0.2")];
    each(cases, |(key, before, after)| {
        let server = Server::echo(Ws);
        let proxy = start(&server, before, &format!("clients: {{{key}: ['list:a']}}"));
        let [mut stays, mut goes] = [2, 5].map(|host| from(&proxy, host).connect());
        goes.echo("in");
        proxy.folder.write("a.txt", after);
        assert_eq!(goes.close_frame().1, "client_denied");
        assert_eq!(refusal(from(&proxy, 5)), "403 client_denied");
        stays.echo("still in");
        proxy.folder.write("a.txt", before);
        eventually("the address is let in", || from(&proxy, 5).attempt().is_ok());
    });
}

#[test]
fn a_slow_rewrite_in_place_lets_nobody_in_and_throws_nobody_out_even_with_a_reload() {
    each([("allow", true), ("deny", false)], |(key, is_allowed)| {
        let server = Server::echo(Ws);
        let proxy = start(&server, "127.0.0.25\n", &format!("clients: {{{key}: ['list:a']}}"));
        let mut player = from(&proxy, if is_allowed { 25 } else { 2 }).connect();
        let stranger = if is_allowed { 2 } else { 25 };
        proxy.await_metric("list_entries list=a", 1);

        let mut file = File::create(proxy.folder.path().join("a.txt")).unwrap();
        // The second piece stops where the line is another client's address.
        for piece in ["127.0.0.9\n", "127.0.0.2"] {
            file.write_all(piece.as_bytes()).unwrap();
            assert_eq!(proxy.api().ask("POST reload").status, 204);
            // Nothing may happen for longer than a closed file takes to settle.
            let written = Instant::now();
            while written.elapsed() < Duration::from_millis(1_500) {
                player.echo("playing");
                assert_eq!(refusal(from(&proxy, stranger)), "403 client_denied");
                std::thread::sleep(Duration::from_millis(50));
            }
        }
        file.write_all(b"5\n").unwrap();
        drop(file);
        proxy.await_log("a list has changed");
        player.echo("playing");
        assert_eq!(from(&proxy, 9).attempt().is_ok(), is_allowed);
    });
}

#[test]
fn a_list_that_cannot_be_read_keeps_its_entries_across_a_reload() {
    each(["No such file", "not an ordinary file"], |cause| {
        let server = Server::echo(Ws);
        let proxy = start(&server, "alice\n", "scripts: asks.lua");
        let (file, mut client) = (proxy.folder.path().join("a.txt"), proxy.client());
        let folder = proxy.folder.path().join("folder");
        match cause {
            "No such file" => fs::remove_file(&file),
            _ => symlink(".", &folder).and_then(|()| fs::rename(&folder, &file)),
        }
        .unwrap();
        proxy.await_metric("list_errors list=a", 1);
        assert!(proxy.await_log("cannot read a list")["message"].as_str().unwrap().contains(cause));
        assert_eq!(proxy.api().ask("POST reload").status, 204);
        assert!(has(&mut client, "alice") && has(&mut proxy.client(), "alice"));

        proxy.folder.write("next", "bob\n");
        fs::rename(proxy.folder.path().join("next"), &file).unwrap();
        eventually("the list is read again", || has(&mut client, "bob"));
        eventually("the error is over", || proxy.metric("list_errors list=a") == 0);
    });
}

#[test]
fn a_bad_line_is_skipped_logged_and_counted_and_fails_check() {
    let server = Server::echo(Ws);
    let proxy = start(&server, "\u{feff}alice\r\n192.0.2.300\r\nbob\r\n", "scripts: asks.lua");
    proxy.await_metric("list_errors list=a", 1);
    assert_eq!(proxy.await_log("skipped a.txt:2: ")["list"], "a");
    assert!(["alice", "bob"].iter().all(|name| has(&mut proxy.client(), name)));
    let check = finish(&mut tollbridge(&proxy.folder, &["check", "config.yaml"]));
    assert!(check.code == 1 && check.stderr.contains("a.txt:2: "), "{check:?}");
}

#[test]
fn a_list_that_is_missing_or_misnamed_is_an_error_at_the_start() {
    for (lists, more, cause) in [
        ("{a: gone.txt}", "", "gone.txt: cannot read the list `a`: No such file"),
        ("{abusers: a.txt}", "clients: {deny: ['list:abuser']}", "did you mean `abusers`"),
        ("{}", "clients: {deny: ['list:a']}", "name its file at the top level"),
        ("{}", "scripts: top.lua", "top.lua:1: there is no list `a`"),
    ] {
        let config = Proxy::config("ws://:0", "udp://127.0.0.1:1", more) + "lists: " + lists;
        let script = "local list = lists.a function on_packet() end";
        let folder = Folder::with(&[("c.yaml", &config), ("a.txt", ""), ("top.lua", script)]);
        let check = finish(&mut tollbridge(&folder, &["check", "c.yaml"]));
        assert!(check.code == 1 && check.stderr.contains(cause), "{check:?}");
    }
}

#[test]
fn relay_takes_a_list_as_a_flag() {
    let (server, folder) = (Server::echo(Ws), Folder::with(&[("v", "alice"), ("asks.lua", ASKS)]));
    let flags = ["--script", "asks.lua", "--list", "a=v", "--admin", "off"];
    let mut command = tollbridge(&folder, &["relay", "ws://:0", &server.url]);
    let proxy = Proxy::start(command.args(flags), folder);
    assert_eq!(["alice", "bob"].map(|name| has(&mut proxy.client(), name)), [true, false]);
}
