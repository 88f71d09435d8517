//! `tollbridge ban`

use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use hyper::Method;
use serde_json::{Value, json};

use super::CommandResult;
use super::remote::{RemoteArgs, encode, items, local_time, session_id, table, text};
use crate::config::parse_duration;

#[derive(clap::Args)]
pub struct Args {
    /// The IP address to ban; for IPv6, its whole /64. With none, the bans are listed
    #[arg(group = "whom")]
    address: Option<String>,
    /// Ban the address of this session
    #[arg(long, value_name = "ID", group = "whom", value_parser = session_id)]
    session: Option<u64>,
    /// How long the ban lasts [default: 1h]
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration, requires = "whom")]
    duration: Option<Duration>,
    /// A note that is kept with the ban [default: operator]
    #[arg(long, value_name = "TEXT", requires = "whom")]
    reason: Option<String>,
    /// The player's name, to keep with the ban [default: the session's `name` tag]. Alone, it lists that player's bans
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// Ban a session's address even if it may be shared or forged
    #[arg(long, requires = "whom")]
    force: bool,
    #[command(flatten)]
    remote: RemoteArgs,
}

pub async fn run(
    Args { address, session, duration, reason, name, force, remote }: Args,
) -> CommandResult {
    let client = remote.client()?;
    if address.is_none() && session.is_none() {
        let answer = client
            .get(&format!("bans?name={}", encode(name.as_deref().unwrap_or_default())))
            .await?;
        remote.show(&answer, || list(items(&answer["bans"]), name));
        return Ok(());
    }
    let seconds = duration.map(|duration| duration.as_secs_f64());
    let body = json!({
        "address": address, "session": session, "seconds": seconds, "reason": reason,
        "name": name, "force": force,
    });
    let ban = client.call(Method::POST, "bans", Some(body)).await?;
    remote.show(&ban, || {
        let ([address, _, until, _], closed) = (row(&ban), text(&ban["sessions_closed"]));
        if ban["changed"] == false {
            return format!("nothing changed: {address} is already banned until {until}; to shorten that, `unban` it first");
        }
        let sessions = if closed == "1" { "session" } else { "sessions" };
        format!("banned {address} until {until}, and closed {closed} {sessions}")
    });
    Ok(())
}

fn list(bans: &[Value], name: Option<String>) -> String {
    match (bans, name) {
        ([], None) => "no address is banned".into(),
        ([], Some(name)) => {
            format!("no ban is for {name}; to make one, give an address or --session too")
        }
        _ => table("ADDRESS,NAME,UNTIL,REASON", bans.iter().map(row)),
    }
}

fn row(ban: &Value) -> [String; 4] {
    [banned_address(ban), text(&ban["name"]), local_time(&ban["until"]), text(&ban["reason"])]
}

pub fn banned_address(ban: &Value) -> String {
    let port = ban["port"].as_u64().map(|port| format!(" (UDP port {port})")).unwrap_or_default();
    text(&ban["address"]) + &port
}
