//! The admin port and the commands that use it, with the real binary.

mod access;
mod bans;
mod captures;
mod commands;
mod ids;
mod metrics;
mod orders;
mod packets;
mod players;
mod requests;
mod sessions;

use crate::support::{Dial, Peer, Proxy};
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
