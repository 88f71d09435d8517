//! `impair`, `capture` and `packets`

use std::fs;
use std::os::unix::fs::PermissionsExt;

use bstr::ByteSlice;
use serde_json::{Value, json};

use super::{SCRIPT, assert_fails, cell, command, join, run, says, says_json};
use crate::support::Transport::{Udp, Ws};
use crate::support::*;

#[test]
fn a_session_is_impaired_exempted_and_given_back_to_its_route() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "impair: {server: {delay: 1ms}}");
    let (mut client, id) = (join(&proxy, 1, ""), proxy.id(1));
    let said = says(&proxy, "impair #1 '{client: {loss: 100%}}'");
    assert_eq!(said, format!("impaired session {id}: {{client: {{loss: 100%}}}}\n"));
    client.send("lost");
    proxy.await_metric("dropped_packets_total reason=impaired", 1);

    assert_fails(run(&proxy, "impair #1 '{client: {loss: lots}}'"), "percentage");
    for settings in ["", "50ms", "'{client: {'", "'{client: {delay:50ms}}'", "off --reset"] {
        assert_eq!(run(&proxy, &format!("impair #1 {settings}")).code, 2, "{settings}");
    }
    assert_eq!(says(&proxy, "impair #1 off"), format!("session {id} is not impaired\n"));
    client.echo("arrives");
    assert!(says(&proxy, "impair #1 --reset").ends_with("its route: {server: {delay: 1ms}}\n"));
    assert_eq!(says_json(&proxy, "impair #1 off"), json!({"impair": null}));
    assert_fails(run(&proxy, "impair 9 off"), "there is no session 9");
}

#[test]
fn captures_are_triggered_listed_and_saved() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "capture: {dir: captures, mode: triggered}");
    let (mut ann, mut bob) = (join(&proxy, 1, ""), join(&proxy, 1, ""));
    let path = |name: &str| proxy.folder.path().join(name);
    ann.echo("from Ann");
    bob.echo("from Bob");
    assert!(says(&proxy, "capture").starts_with("there are no capture files"));

    let size = says_json(&proxy, "capture #1 --write ann.pcapng")["size"].clone();
    let saved = fs::read(path("ann.pcapng")).unwrap();
    assert!(size == saved.len() && saved.contains_str("from Ann"));
    assert_eq!(fs::metadata(path("ann.pcapng")).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(says(&proxy, "inspect ann.pcapng").lines().count(), 4);
    says(&proxy, "kick #1");
    let piped = command(&proxy, "capture #1 --write -").output().unwrap();
    assert!(piped.status.success() && piped.stdout == saved);

    let id = proxy.id(2);
    assert_eq!(
        says(&proxy, &format!("capture {id}")),
        format!("triggered the capture of session {id}\n")
    );
    let name = cell(&says(&proxy, "capture"), "NAME").to_owned();
    says(&proxy, &format!("capture --file {name} --write all.pcapng"));
    let all = fs::read(path("all.pcapng")).unwrap();
    assert!(all.contains_str("from Ann") && all.contains_str("from Bob"));

    assert_fails(run(&proxy, "capture --file ../config.yaml --write ann.pcapng"), "no capture has");
    assert_eq!(fs::read(path("ann.pcapng")).unwrap(), saved);
    assert_fails(run(&proxy, "capture #1 --write missing/a"), "cannot write missing/a");
    assert_fails(run(&proxy, "capture #1 --write captures"), "cannot write captures");
    assert_fails(run(&proxy, "capture #1"), "has closed");
    assert_eq!(run(&proxy, "capture --write a").code, 2);
}

#[test]
fn packets_are_printed_until_the_limit_or_the_end_of_the_session() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Ws, &server, SCRIPT, "");
    let mut client = join(&proxy, 1, "");
    let [mut text, mut json] = ["packets #1", "packets #1 --json --limit 1"]
        .map(|line| Proxy::spawn(&mut command(&proxy, line), Folder::with(&[])));
    text.await_log("watching session");
    json.await_log("watching session");
    client.send("bad");
    client.echo("password=x");
    assert_eq!(json.wait(), 0);
    let packet: Value = serde_json::from_str(&json.stdout()).unwrap();
    assert_eq!([&packet["data"], &packet["reason"]], ["626164", "rude"]);

    says(&proxy, "kick #1");
    assert_eq!(text.wait(), 0);
    text.await_log("has closed: kicked");
    let printed = text.stdout();
    assert_eq!(
        printed.lines().map(|line| &line["21:14:00.000 ".len()..]).collect::<Vec<_>>(),
        [
            "client    3  unknown 626164  drop rude",
            "client   10  unknown ***  pass",
            "server   10  unknown ***  pass"
        ]
    );
    assert_fails(run(&proxy, "packets 9"), "there is no session 9");
}
