//! A line for each closed session, and closed sessions after a restart.

use std::fs;
use std::io::{BufRead, BufReader};

use rustix::fs::{CWD, Mode, mkfifoat};
use serde_json::Value;

use crate::support::Transport::Udp;
use crate::support::*;

const SCRIPT: &str = "function on_packet(packet, session) session:tag('name', packet.data) end";
const LOG: &str = "logs/sessions.jsonl";
const HISTORY: &str = "logs/.sessions.jsonl.history";

fn start(server: &Server, log: &str, files: &[(&str, &str)]) -> Proxy {
    let route = Proxy::config("ws://:0", &server.url, "scripts: script.lua");
    let config = format!("access_log: {log}\ndrain: 0s\n{route}");
    Proxy::run(&config, &[files, &[("script.lua", SCRIPT)]].concat())
}

fn visit(proxy: &Proxy, name: &str) {
    let mut client = proxy.client();
    client.echo(name);
    client.websocket().close(None).unwrap();
}

/// Waits until the file has `count` lines.
fn lines(proxy: &Proxy, file: &str, count: usize) -> Vec<Value> {
    let read = || fs::read_to_string(proxy.folder.path().join(file)).unwrap_or_default();
    eventually("the lines are written", || read().matches('\n').count() == count);
    read().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_line_says_who_played_and_why_they_left() {
    let server = Server::echo(Udp);
    let proxy = start(&server, LOG, &[]);
    visit(&proxy, "ada \"\n\x1b[2J");
    let line = lines(&proxy, LOG, 1).remove(0);
    assert_eq!((&line["id"], &line["route"]), (&proxy.id(1).into(), &"game".into()));
    assert_eq!(line["reason"], "client_closed");
    assert_eq!(line["tags"], proxy.api().get("sessions/1")["tags"]);
    assert!(line["tags"]["name"].as_str().unwrap().starts_with("ada"));
}

#[test]
fn standard_output_has_only_the_sessions_and_needs_no_disk() {
    let server = Server::echo(Udp);
    let proxy = start(&server, "stdout", &[(".sessions.history/in the way", "")]);
    proxy.await_log("will not be found after a restart");
    visit(&proxy, "ada");
    eventually("the line is printed", || proxy.stdout().ends_with('\n'));
    assert_eq!(serde_json::from_str::<Value>(&proxy.stdout()).unwrap()["tags"]["name"], "ada");
}

#[test]
fn sessions_are_found_after_a_restart_and_a_shutdown_logs_those_that_it_closes() {
    let server = Server::echo(Udp);
    let mut proxy = start(&server, LOG, &[]);
    visit(&proxy, "ada");
    let path = format!("sessions/{}", proxy.id(1));
    let before = proxy.api().until(&path, |it| !it["closed"].is_null());
    let mut stays = proxy.client();
    stays.echo("bob");
    proxy.signal(Signal::TERM);
    assert_eq!(proxy.wait(), 0);
    assert_eq!(lines(&proxy, LOG, 2)[1]["reason"], "shutdown");

    let proxy = proxy.restart();
    assert_eq!(proxy.await_log("loaded the closed sessions")["sessions"], 2);
    assert_eq!(proxy.api().get(&path), before);
    let admin = proxy.admin().to_string();
    let found = finish(&mut tollbridge(
        &proxy.folder,
        &["sessions", "--admin", &admin, "--closed", "--tag", "name=ada"],
    ));
    assert!(found.stdout.contains("ada") && !found.stdout.contains("bob"), "{found:?}");
}

#[test]
fn a_session_that_an_upgrade_moves_is_logged_once() {
    let server = Server::echo(Udp);
    let proxy = start(&server, LOG, &[]);
    let mut client = proxy.client();
    client.echo("ada");
    proxy.upgrade();
    client.echo("bob");
    client.websocket().close(None).unwrap();
    assert_eq!(lines(&proxy, LOG, 1)[0]["tags"]["name"], "bob");
}

#[test]
fn the_log_follows_a_rotation_without_being_told() {
    let server = Server::echo(Udp);
    let proxy = start(&server, LOG, &[]);
    let path = |name: &str| proxy.folder.path().join(name);
    visit(&proxy, "ada");
    lines(&proxy, LOG, 1);
    fs::rename(path(LOG), path("old")).unwrap();
    visit(&proxy, "bob");
    assert_eq!(lines(&proxy, LOG, 1)[0]["tags"]["name"], "bob");
    fs::write(path(LOG), "").unwrap();
    visit(&proxy, "cy");
    assert_eq!(lines(&proxy, LOG, 1)[0]["tags"]["name"], "cy");
    assert_eq!(lines(&proxy, "old", 1)[0]["tags"]["name"], "ada");
}

#[test]
fn a_history_of_version_1_opens_and_a_line_that_a_crash_cut_short_costs_only_itself() {
    let (server, history) = (Server::echo(Udp), include_str!("history-1.jsonl"));
    let mut proxy = start(&server, LOG, &[(HISTORY, &format!("{history}{{\"version\":1,\"ses"))]);
    let loaded = proxy.await_log("loaded the closed sessions");
    assert_eq!([&loaded["sessions"], &loaded["skipped"]], [1, 1]);
    let stored: Value = serde_json::from_str(history).unwrap();
    let session = proxy.api().get(&format!("sessions/{}", stored["session"]["id"]));
    assert_eq!([&session["tags"]["name"], &session["reason"]], ["ada", "client_closed"]);
    assert_eq!([&session["query"]["map"], &session["drops"][0]["reason"]], ["q3dm1", "bad"]);
    let packets = session["samples"].as_array().unwrap().iter().map(|it| &it["client"]["packets"]);
    assert_eq!(packets.map(|it| it.as_u64().unwrap()).sum::<u64>(), 6);
    visit(&proxy, "bob");
    proxy.signal(Signal::TERM);
    proxy.wait();
    assert_eq!(proxy.restart().await_log("loaded the closed sessions")["sessions"], 2);
}

#[test]
fn a_log_that_cannot_be_written_is_refused_and_one_that_fills_up_is_counted() {
    let server = Server::echo(Udp);
    let config = format!("access_log: file/log\n{}", Proxy::config("ws://:0", &server.url, ""));
    let folder = Folder::with(&[("config.yaml", &config), ("file", "")]);
    let exit = finish(&mut tollbridge(&folder, &["run", "config.yaml"]));
    assert!(exit.code == 1 && exit.stderr.contains("`access_log` cannot write"), "{exit:?}");

    let proxy = start(&server, LOG, &[]);
    fs::remove_file(proxy.folder.path().join(LOG)).unwrap();
    std::os::unix::fs::symlink("/dev/full", proxy.folder.path().join(LOG)).unwrap();
    visit(&proxy, "ada");
    assert!(proxy.await_log("cannot write the access log").to_string().contains("No space"));
    assert!(proxy.metrics().contains("\ntollbridge_access_log_lost_total 1\n"));
}

#[test]
fn a_named_pipe_keeps_its_lines_for_a_reader_that_comes_late() {
    let (server, folder) = (Server::echo(Udp), Folder::with(&[]));
    let pipe = folder.path().join("pipe");
    mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
    let proxy = start(&server, pipe.to_str().unwrap(), &[]);
    visit(&proxy, "ada");
    let history = folder.path().join(".pipe.history");
    eventually("the line is written", || fs::metadata(&history).unwrap().len() > 0);
    let line = BufReader::new(fs::File::open(&pipe).unwrap()).lines().next().unwrap().unwrap();
    assert_eq!(serde_json::from_str::<Value>(&line).unwrap()["tags"]["name"], "ada");
}
