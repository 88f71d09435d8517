//! The commands that scripts offer, and `tollbridge call`.

use std::io::Write;
use std::net::TcpStream;

use serde_json::json;

use super::{assert_fails, join, run, says, says_json};
use crate::support::Transport::{Udp, Ws};
use crate::support::*;

const SCRIPT: &str = r#"
local commands = {}
function commands.echo(...) return table.concat({ ... }, "|") end
function commands.lines() return "one\ntwo\27[2J" end
function commands.no() return false end
function commands.list() return { "a", 2 } end
function commands.map() return { open = true, slots = 8 } end
function commands.rows() return { { name = "Ann", score = 10 }, { name = "Bob" } } end
function commands.wide() return { { a = ("x"):rep(70000), b = 1 } } end
function commands.refuse() return nil, "not now" end
function commands.fail() error("no such map") end
function commands.spin() while true do end end
function commands.say(text)
  for _, player in ipairs(sessions.find()) do player:send_to_client(text) end
  return sessions.count()
end
-- Uses the whole budget, unless the key `go` is set first.
function commands.wait()
  store.set("waiting", true)
  local big = ("x"):rep(1 << 20)
  while not store.get("go") do local _ = big .. big end
  return "went"
end
function on_command(name, ...)
  if commands[name] then return commands[name](...) end
end"#;

#[test]
fn what_a_command_returns_is_printed() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Ws, &server, SCRIPT, "");
    for (line, printed) in [
        ("echo 'a b' -5 '' é/%20 -- --json", "a b|-5||é/%20|--json\n"),
        ("lines", "one\ntwo\\u{1b}[2J\n"),
        ("no", "false\n"),
        ("list", "a\n2\n"),
        ("map", "open   true\nslots  8\n"),
        ("rows", "NAME  SCORE\nAnn   10\nBob   -\n"),
    ] {
        assert_eq!(says(&proxy, &format!("call game {line}")), printed);
    }
    assert_eq!(says(&proxy, "call game wide").matches('x').count(), 70_000);
    assert_eq!(says_json(&proxy, "call game list"), json!({"result": ["a", 2]}));
    assert_eq!(proxy.api().ask("POST routes/game/commands/no").json(), json!({"result": false}));

    says(&proxy, "call game echo password=hunter2");
    let line = proxy.await_log("password=***");
    assert_eq!(
        [&line["message"], &line["route"], &line["command"]],
        ["ran a command", "game", "echo"]
    );
}

#[test]
fn a_command_runs_once_and_reaches_the_players_of_every_worker() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Ws, &server, SCRIPT, "");
    let mut clients: Vec<_> = (1..=8).map(|host| join(&proxy, host, "")).collect();
    assert_eq!(says(&proxy, "call game say welcome"), "8\n");
    for client in &mut clients {
        client.expect("welcome");
        client.echo("nothing else came");
    }
}

#[test]
fn a_command_that_does_not_succeed_says_why() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Ws, &server, SCRIPT, "");
    for (name, status, why) in [
        ("refuse", 400, "not now"),
        ("fail", 500, "script.lua:11: no such map"),
        ("spin", 500, "look for an endless loop"),
        ("dance", 404, "no script knows the command `dance`"),
    ] {
        proxy.api().ask(&format!("POST routes/game/commands/{name}")).expect_error(status, why);
        assert_fails(run(&proxy, &format!("call game {name}")), why);
        assert_eq!(
            proxy.await_log(&format!(r#""command":"{name}""#))["message"],
            "a command failed"
        );
    }
    assert_fails(run(&proxy, "call other echo"), "there is no route `other`");
    assert_fails(run(&proxy, &format!("call game echo{}", " a".repeat(65))), "at most 64");
    assert_fails(run(&proxy, &format!("call game echo {}", "a".repeat(17_000))), "16384 bytes");
    let send = |body| proxy.api().send("POST routes/game/commands/echo", body);
    send(json!({"args": [{}]})).expect_error(400, "`args`");
    assert_eq!(send(json!({"args": [1, true]})).json()["result"], "1|true");

    let plain = Proxy::between(Ws, &server, "");
    assert_fails(run(&plain, "call game echo"), "no script of route `game` has `on_command`");
}

#[test]
fn a_slow_command_holds_up_neither_players_nor_the_admin_port() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Ws, &server, SCRIPT, "");
    let (mut client, api) = (join(&proxy, 1, ""), proxy.api());
    // The command succeeds only if all of this happens while it runs. On a busy machine its budget
    // may run out first, so it gets several tries.
    eventually("a command outlasts other requests", || {
        let _ = ["go", "waiting"].map(|key| api.ask(&format!("DELETE store/{key}")));
        std::thread::scope(|scope| {
            let call = scope.spawn(|| api.ask("POST routes/game/commands/wait"));
            eventually("the command runs", || api.ask("GET store/waiting").status == 200);
            assert_eq!(get(proxy.admin(), "/healthz").status, 200);
            client.echo("still playing");
            api.send("PUT store/go", json!({"value": true}));
            call.join().unwrap().status == 200
        })
    });
}

#[test]
fn a_command_is_logged_even_if_its_caller_hangs_up() {
    let server = Server::echo(Udp);
    let proxy = Proxy::scripted(Ws, &server, SCRIPT, "");
    let mut caller = TcpStream::connect(proxy.admin()).unwrap();
    write!(caller, "POST /api/v1/routes/game/commands/wait HTTP/1.1\r\nHost: localhost\r\n\r\n")
        .unwrap();
    eventually("the command runs", || proxy.api().ask("GET store/waiting").status == 200);
    drop(caller);
    assert!(
        proxy.await_log("a command failed")["why"].as_str().unwrap().contains("over the budget")
    );
    assert_eq!(says(&proxy, "call game echo next"), "next\n");
}
