//! `tollbridge ban`

use std::time::Duration;

use hyper::Method;
use serde_json::{Value, json};

use super::CommandResult;
use super::remote::{RemoteArgs, items, local_time, table, text};
use crate::config::parse_duration;

#[derive(clap::Args)]
pub struct Args {
    /// The IP address to ban; for IPv6, its whole /64. With none, the bans are listed
    #[arg(group = "whom")]
    address: Option<String>,
    /// Ban the address of this session
    #[arg(long, value_name = "ID", group = "whom")]
    session: Option<u64>,
    /// How long the ban lasts [default: 1h]
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration, requires = "whom")]
    duration: Option<Duration>,
    /// A note that is kept with the ban [default: operator]
    #[arg(long, value_name = "TEXT", requires = "whom")]
    reason: Option<String>,
    /// Ban a session's address even if it may be shared or forged
    #[arg(long, requires = "whom")]
    force: bool,
    #[command(flatten)]
    remote: RemoteArgs,
}

pub async fn run(
    Args { address, session, duration, reason, force, remote }: Args,
) -> CommandResult {
    let client = remote.client()?;
    if address.is_none() && session.is_none() {
        let answer = client.get("bans").await?;
        remote.show(&answer, || list(items(&answer["bans"])));
        return Ok(());
    }
    let seconds = duration.map(|duration| duration.as_secs_f64());
    let body = json!({
        "address": address, "session": session, "seconds": seconds, "reason": reason, "force": force,
    });
    let ban = client.call(Method::POST, "bans", Some(body)).await?;
    remote.show(&ban, || {
        let ([address, until, _], closed) = (row(&ban), text(&ban["sessions_closed"]));
        if ban["changed"] == false {
            return format!("nothing changed: {address} is already banned until {until}; to shorten that, `unban` it first");
        }
        let sessions = if closed == "1" { "session" } else { "sessions" };
        format!("banned {address} until {until}, and closed {closed} {sessions}")
    });
    Ok(())
}

fn list(bans: &[Value]) -> String {
    match bans {
        [] => "no address is banned".into(),
        _ => table("ADDRESS,UNTIL,REASON", bans.iter().map(row)),
    }
}

fn row(ban: &Value) -> [String; 3] {
    let port = ban["port"].as_u64().map(|port| format!(" (UDP port {port})")).unwrap_or_default();
    [text(&ban["address"]) + &port, local_time(&ban["until"]), text(&ban["reason"])]
}
