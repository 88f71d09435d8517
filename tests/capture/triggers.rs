//! `mode: triggered`

use std::thread::sleep;

use super::*;
use crate::support::Transport::{Udp, Ws};

const SCRIPT: &str = r#"
    function on_packet(packet, session)
      if packet.data == "lag" then session:capture("lagged") end
    end
    function on_close(session, reason)
      if session.query.watch then session:capture(reason) end
    end"#;

#[test]
fn a_trigger_writes_what_came_just_before_and_just_after() {
    let (server, before) = (Server::manual(Udp), Duration::from_secs(2));
    let capture = "capture: {dir: captures, mode: triggered, before: 2s}";
    let mut proxy = Proxy::scripted(Ws, &server, SCRIPT, capture);
    let ((mut client, mut far), _bystander) = (proxy.session(&server), proxy.session(&server));
    let mut say = |words: &[&str]| {
        words.iter().for_each(|word| client.send(word));
        words.iter().for_each(|word| far.expect(word));
    };
    // The passing of `before` is itself what is waited for.
    sleep(before * 11 / 10);
    assert_eq!(files(&folder(&proxy)).len(), 0);
    say(&["recent", "lag", "after", "lag", "later"]);
    sleep(before * 11 / 10);
    say(&["too late"]);
    stop(&mut proxy);
    let lines = [
        "recent from=client verdict=pass",
        "lag from=client verdict=pass trigger=lagged",
        "after from=client verdict=pass",
        "lag from=client verdict=pass",
        "later from=client verdict=pass trigger=lagged",
    ];
    assert_eq!(story(&read_all(&folder(&proxy))), lines);
}

#[test]
fn a_session_that_the_shutdown_closes_can_still_be_triggered() {
    let server = Server::echo(Udp);
    let mut proxy =
        Proxy::scripted(Ws, &server, SCRIPT, "capture: {dir: captures, mode: triggered}");
    let mut client = Peer::connect(&format!("{}/?watch=1", proxy.url()));
    client.echo("a");
    stop(&mut proxy);
    let lines = ["a from=client verdict=pass", "a from=server verdict=pass trigger=shutdown"];
    assert_eq!(story(&read_all(&folder(&proxy))), lines);
}
