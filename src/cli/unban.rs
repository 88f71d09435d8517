//! `tollbridge unban`

use hyper::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

use super::CommandResult;
use super::remote::RemoteArgs;

#[derive(clap::Args)]
pub struct Args {
    /// An IP address, or an IPv6 /64, as `tollbridge ban` lists it
    address: String,
    #[command(flatten)]
    remote: RemoteArgs,
}

pub async fn run(Args { address, remote }: Args) -> CommandResult {
    let path = format!("bans/{}", utf8_percent_encode(&address, NON_ALPHANUMERIC));
    remote.client()?.call(Method::DELETE, &path, None).await?;
    remote.show(&json!({"unbanned": address}), || format!("lifted the ban of {address}"));
    Ok(())
}
