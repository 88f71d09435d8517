//! The admin port and the commands that use it, with the real binary.

mod access;
mod access_log;
mod bans;
mod calls;
mod captures;
mod commands;
mod ids;
mod live_capture;
mod metrics;
mod orders;
mod packets;
mod players;
mod requests;
mod session_commands;
mod sessions;
mod store;

use std::process::Command;

use crate::support::{Dial, Exit, Peer, Proxy, finish, tollbridge};
use serde_json::Value;

/// Tags a session with its query and with what it says, and drops or fails when told to.
const SCRIPT: &str = r#"
function on_connect(session)
  for key, value in pairs(session.query) do session:tag(key, value) end
end
function on_packet(packet, session)
  if packet.from == "server" then return end
  if packet.data == "bad" then packet:drop("rude") end
  if packet.data == "fail" then error("no such weapon") end
  if packet.data == "verify" then session:verify() end
  local key, value = packet.data:match("^(%a+) is (.*)")
  if key then session:tag(key, value) end
end"#;

/// A WebSocket client from 127.0.0.`host`, that has had one packet echoed.
fn join(proxy: &Proxy, host: u8, query: &str) -> Peer {
    let url = format!("{}/?{query}", proxy.url().trim_end_matches('/'));
    let mut client = Dial::to(&url).from([127, 0, 0, host]).connect();
    client.echo("hello");
    client
}

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

/// The line is split at spaces, except within single quotes. `#1` is the id of the first session.
fn command(proxy: &Proxy, line: &str) -> Command {
    let line = line.replace("#1", &proxy.id(1).to_string());
    let words = line.split('\'').enumerate().flat_map(|(index, part)| match index % 2 {
        0 => part.split_whitespace().collect(),
        _ => vec![part],
    });
    let mut command = tollbridge(&proxy.folder, &words.collect::<Vec<_>>());
    command.env("TOLLBRIDGE_ADMIN", proxy.admin().to_string()).env("TZ", "EAST-2");
    command
}

fn run(proxy: &Proxy, line: &str) -> Exit {
    finish(&mut command(proxy, line))
}

#[track_caller]
fn says_json(proxy: &Proxy, line: &str) -> Value {
    serde_json::from_str(&says(proxy, &format!("{line} --json"))).unwrap()
}

#[track_caller]
fn says(proxy: &Proxy, line: &str) -> String {
    let exit = run(proxy, line);
    assert_eq!(exit.code, 0, "{line}: {}", exit.stderr);
    exit.stdout
}

#[track_caller]
fn assert_fails(exit: Exit, words: &str) {
    assert!(exit.code == 1 && exit.stderr.contains(words), "{exit:?}");
}

/// The cell of a table's first row, in the column with this heading.
fn cell<'a>(table: &'a str, heading: &str) -> &'a str {
    let (headings, rows) = table.split_once('\n').unwrap();
    rows[headings.find(heading).unwrap()..].split_whitespace().next().unwrap()
}
