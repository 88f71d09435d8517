//! Session ids across restarts.

use serde_json::json;

use super::join;
use crate::support::Transport::{Udp, Ws};
use crate::support::*;

#[test]
fn an_id_from_before_a_restart_reaches_nobody() {
    let (server, captures) = (Server::echo(Udp), Folder::with(&[]));
    let more = format!("capture: {{dir: {}}}", captures.path().display());
    let mut first = Proxy::between(Ws, &server, &more);
    join(&first, 2, "").echo("from Ann");
    let old = first.await_log("session closed")["session"].as_u64().unwrap();
    first.signal(Signal::TERM);
    first.wait();

    let second = Proxy::between(Ws, &server, &more);
    let (mut bob, api) = (join(&second, 3, ""), second.api());
    let new = second.await_log("session opened")["session"].as_u64().unwrap();
    assert!(old < new && new < 1 << 53, "{old} {new}");
    for request in ["GET sessions/ID", "DELETE sessions/ID", "GET sessions/ID/capture"] {
        api.ask(&request.replace("ID", &old.to_string())).expect_error(404, "last started");
    }
    api.send("POST bans", json!({"session": old, "force": true})).expect_error(404, "no session");
    bob.echo("still here");

    second.await_metric("capture_packets_total", 4);
    let read = finish(&mut tollbridge(&captures, &["inspect", ".", "--session", &old.to_string()]));
    assert_eq!(read.stdout.matches("127.0.0.2:").count(), 4, "{read:?}");
    assert!(!read.stdout.contains("127.0.0.3:"));
}

#[test]
fn a_search_goes_by_the_end_of_an_id() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "");
    let _clients = [join(&proxy, 1, ""), join(&proxy, 1, "")];
    let id = proxy.id(2).to_string();
    assert_eq!(proxy.api().ids(&format!("search={}", &id[id.len() - 6..])), [2]);
    assert_eq!(proxy.api().ids(&format!("search={}", &id[..9])), [0; 0]);
}
