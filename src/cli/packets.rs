//! `tollbridge packets`

use std::io::{self, ErrorKind, Write};
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::Value;

use super::CommandResult;
use super::remote::{RemoteArgs, items, session_id, text};
use crate::inspect::write_json;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How many characters of a packet's contents a line shows.
const WIDTH: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    /// The session, as `tollbridge sessions` numbers it
    #[arg(value_parser = session_id)]
    id: u64,
    /// Stop after this many packets, and not only when the session closes
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    remote: RemoteArgs,
}

pub async fn run(Args { id, limit, remote }: Args) -> CommandResult {
    let (client, mut left, mut after) = (remote.client()?, limit.unwrap_or(usize::MAX), None);
    let note = |words: String| drop(writeln!(io::stderr(), "{words}"));
    loop {
        // The state is read first, so that the last packets of a closed session are still printed.
        // `until` leaves out the samples.
        let session = client.get(&format!("sessions/{id}?until=1970-01-01T00:00:00Z")).await?;
        let query = after.map(|index: u64| format!("?after={index}")).unwrap_or_default();
        let page = client.get(&format!("sessions/{id}/packets{query}")).await?;
        if after.is_none() && session["closed"].is_null() {
            note(format!("watching session {id}"));
        }
        if let Some(missed @ 1..) = page["missed"].as_u64() {
            note(format!("missed {missed} packets, which came too fast"));
        }
        for packet in items(&page["packets"]).iter().take(left) {
            match print(packet, remote.json) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
                printed => printed.map_err(|error| format!("cannot write the packets: {error}"))?,
            }
            left -= 1;
        }
        if !session["closed"].is_null() {
            note(format!("session {id} has closed: {}", text(&session["reason"])));
            return Ok(());
        }
        if left == 0 {
            return Ok(());
        }
        after = page["next"].as_u64();
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

fn print(packet: &Value, as_json: bool) -> io::Result<()> {
    let mut out = Vec::new();
    match as_json {
        true => write_json(&mut out, packet),
        false => out.extend(line(packet).bytes()),
    }
    out.push(b'\n');
    io::stdout().write_all(&out)
}

fn line(packet: &Value) -> String {
    let time = packet["time"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
    let time = TimeZone::system().to_datetime(time.unwrap_or_default()).strftime("%T%.3f");
    let [from, length, verdict] = ["from", "len", "verdict"].map(|key| text(&packet[key]));
    let (ends, contents) = (ends(packet), contents(packet));
    let more = if contents.chars().count() > WIDTH { "..." } else { "" };
    let mut line = format!("{time} {from} {length:>4}  {ends}{contents:.WIDTH$}{more}  {verdict}");
    if packet["reason"].is_string() {
        line += &format!(" {}", text(&packet["reason"]));
    }
    if packet["stage"] != "pipeline" {
        line += &format!(" ({})", text(&packet["stage"]));
    }
    line + if packet["replaced"] == true { " (replaced)" } else { "" }
}

/// In a room, the member's own port and the other end.
fn ends(packet: &Value) -> String {
    let Some(port) = packet["room_port"].as_u64() else { return String::new() };
    let arrow = if packet["from"] == "client" { '>' } else { '<' };
    format!(":{port} {arrow} {}  ", text(&packet["server"]))
}

fn contents(packet: &Value) -> String {
    let decoded = &packet["decoded"];
    if decoded.is_null() {
        return format!("unknown {}", text(&packet["data"].as_str().unwrap_or("***").into()));
    }
    let message = |it: &Value| format!(" {}{{{}}}", text(&it["name"]), text(&it["fields"]));
    let messages: String = items(&decoded["messages"]).iter().map(message).collect();
    format!("{} {}{messages}", text(&decoded["protocol"]), text(&decoded["kind"]))
}
