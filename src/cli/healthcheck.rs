//! `tollbridge healthcheck`

use hyper::Method;

use super::remote::AdminAddress;
use super::{CommandResult, say};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    address: AdminAddress,
    /// Print {"ready": true} or {"ready": false}
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> CommandResult {
    let outcome = ask(&args.address).await;
    match (args.json, outcome.is_ok()) {
        (true, ready) => say(format_args!(r#"{{"ready": {ready}}}"#)),
        (false, true) => say("ready"),
        (false, false) => {}
    }
    outcome
}

async fn ask(address: &AdminAddress) -> CommandResult {
    let client = address.client(None)?;
    match client.send(Method::GET, "/readyz", None).await? {
        (status, body) if status.is_success() && body == "ready\n" => Ok(()),
        (_, body) if body == "draining\n" => Err("the proxy is shutting down".into()),
        (status, _) => Err(client.unexpected_response(status).into()),
    }
}
