//! Scripts that count, find, close and send to the route's other sessions, on two workers.

use std::sync::Barrier;

use serde_json::json;

use crate::support::Transport::{Udp, Ws};
use crate::support::*;

const SCRIPT: &str = r#"
    function on_packet(packet, session)
      local verb, word = packet.data:match("^(%a+) (.*)")
      if verb == "name" then
        session:tag("name", word)
        packet:answer(tostring(sessions.count()))
      elseif verb == "claim" then
        session:tag("slot", true)
        packet:answer(tostring(sessions.count { slot = true }))
      elseif verb == "wave" or verb == "kick" then
        local found = sessions.find { name = word }
        for _, other in ipairs(found) do
          other:send_to_client(verb .. " from " .. session.tags.name)
          if verb == "kick" then other:close("voted_out") end
        end
        packet:answer(tostring(#found))
      end
    end
    function on_command(name, text)
      for _, other in ipairs(sessions.find()) do other:send_to_server(text) end
      return sessions.count()
    end"#;

fn ask(client: &mut Peer, text: &str) -> usize {
    client.send(text);
    String::from_utf8(client.receive()).unwrap().parse().unwrap()
}

#[test]
fn a_script_reaches_every_session_whichever_worker_has_it() {
    each([Ws, Udp], |listen| {
        let server = Server::echo(Udp);
        let proxy = Proxy::scripted(listen, &server, SCRIPT, "");
        let mut players = Vec::new();
        for number in 1..=16 {
            players.push(proxy.client());
            assert_eq!(ask(&mut players[number - 1], &format!("name Player{number}")), number);
        }
        let (first, others) = players.split_first_mut().unwrap();
        for (other, number) in others.iter_mut().zip(2..) {
            for verb in ["wave", "kick"] {
                assert_eq!(ask(first, &format!("{verb} player{number}")), 1);
                other.expect(format!("{verb} from Player1"));
            }
        }
        proxy.await_metric("sessions_closed_total reason=voted_out", 15);
        assert_eq!([ask(first, "name Player1"), ask(first, "kick player2")], [1, 0]);

        let called = proxy.api().send("POST routes/game/commands/say", json!({"args": ["hi"]}));
        assert_eq!(called.json()["result"], 1);
        first.expect("hi");
    });
}

#[test]
fn of_sessions_that_tag_and_count_at_once_no_more_than_n_count_n() {
    let server = Server::echo(Udp);
    let (proxy, barrier) = (Proxy::scripted(Ws, &server, SCRIPT, ""), Barrier::new(24));
    let claim = |mut client: Peer| {
        barrier.wait();
        (ask(&mut client, "claim it"), client)
    };
    let results: Vec<_> = std::thread::scope(|scope| {
        let clients: Vec<_> = (0..24).map(|_| proxy.client()).collect();
        let threads: Vec<_> = clients.into_iter().map(|it| scope.spawn(|| claim(it))).collect();
        threads.into_iter().map(|it| it.join().unwrap()).collect()
    });
    let mut counts: Vec<_> = results.iter().map(|it| it.0).collect();
    counts.sort();
    assert!(
        counts.iter().zip(1..).all(|(&count, place)| (place..=24).contains(&count)),
        "{counts:?}"
    );
}

#[test]
fn sessions_stay_listed_across_a_reload_and_other_routes_have_their_own() {
    let server = Server::echo(Udp);
    let route = format!("{{listen: 'ws://:0', upstream: {}, scripts: a.lua}}", server.url);
    let proxy = Proxy::run(&format!("routes: {{a: {route}, b: {route}}}"), &[("a.lua", SCRIPT)]);
    let [mut alice, mut bob, mut carol] =
        ["a", "a", "b"].map(|it| Peer::connect(&proxy.urls(it)[0]));
    assert_eq!([ask(&mut alice, "name alice"), ask(&mut carol, "name carol")], [2, 1]);
    assert_eq!(proxy.api().ask("POST reload").status, 204);
    assert_eq!([ask(&mut bob, "name bob"), ask(&mut carol, "wave alice")], [2, 0]);
    assert_eq!(ask(&mut bob, "wave alice"), 1);
    alice.expect("wave from bob");
}
