//! What a request asks for takes effect, or is refused.

use serde_json::json;

use super::join;
use crate::support::Transport::{Udp, Ws};
use crate::support::*;

const REQUESTS: [&str; 22] = [
    "GET routes",
    "GET games",
    "GET sessions",
    "GET sessions/1",
    "DELETE sessions/1",
    "PUT sessions/1/impair",
    "DELETE sessions/1/impair",
    "GET sessions/1/packets",
    "POST sessions/1/capture",
    "GET sessions/1/capture",
    "GET captures",
    "GET captures/any",
    "GET bans",
    "POST bans",
    "DELETE bans/127.0.0.9",
    "GET store",
    "GET store/a",
    "PUT store/a",
    "DELETE store/a",
    "POST routes/game/commands/a",
    "DELETE bans",
    "POST reload",
];

#[test]
fn every_route_refuses_a_parameter_or_a_key_that_it_does_not_know() {
    let server = Server::echo(Udp);
    let proxy = Proxy::between(Ws, &server, "capture: {dir: captures}");
    let (mut client, api) = (join(&proxy, 1, ""), proxy.api());
    for request in REQUESTS {
        api.send(&format!("{request}?dry_run=1"), json!({})).expect_error(400, "`dry_run`");
        for value in [json!(true), json!(null)] {
            assert_eq!(api.send(request, json!({"dry_run": value})).status, 400, "{request}");
        }
    }
    api.ask("GET sessions/1/capture?since=2026-01-01T00:00:00Z").expect_error(400, "`since`");
    api.ask("GET sessions?route=a&route=b").expect_error(400, "only once");
    client.echo("untouched");
    assert_eq!(api.send("DELETE sessions/1", json!({})).status, 204);
}
