//! `tollbridge unban`

use clap::builder::NonEmptyStringValueParser;
use hyper::Method;
use serde_json::{Value, json};

use super::CommandResult;
use super::ban::banned_address;
use super::remote::{RemoteArgs, encode, items, text};

#[derive(clap::Args)]
pub struct Args {
    /// An IP address, or an IPv6 /64, as `tollbridge ban` lists it
    #[arg(required_unless_present = "name")]
    address: Option<String>,
    /// Lift every ban of the player with this name, in any letter case
    #[arg(long, conflicts_with = "address", value_parser = NonEmptyStringValueParser::new())]
    name: Option<String>,
    #[command(flatten)]
    remote: RemoteArgs,
}

pub async fn run(Args { address, name, remote }: Args) -> CommandResult {
    let client = remote.client()?;
    if let Some(address) = address {
        client.call(Method::DELETE, &format!("bans/{}", encode(&address)), None).await?;
        remote.show(&json!({"unbanned": address}), || format!("lifted the ban of {address}"));
        return Ok(());
    }
    let path = format!("bans?name={}", encode(name.unwrap_or_default()));
    let answer = client.call(Method::DELETE, &path, None).await?;
    let line = |ban: &Value| {
        format!("lifted the ban of {} at {}", text(&ban["name"]), banned_address(ban))
    };
    remote.show(&answer, || items(&answer["bans"]).iter().map(line).collect::<Vec<_>>().join("\n"));
    Ok(())
}
