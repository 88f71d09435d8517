//! `tollbridge kick`

use hyper::Method;
use serde_json::json;

use super::CommandResult;
use super::remote::{RemoteArgs, session_id};

#[derive(clap::Args)]
pub struct Args {
    /// The sessions to close, as `tollbridge sessions` numbers them
    #[arg(value_name = "ID", required = true, value_parser = session_id)]
    ids: Vec<u64>,
    #[command(flatten)]
    remote: RemoteArgs,
}

/// Tries every session, even if kicking an earlier one fails.
pub async fn run(Args { ids, remote }: Args) -> CommandResult {
    let (client, mut kicked, mut failures) = (remote.client()?, Vec::new(), Vec::new());
    for id in ids {
        match client.call(Method::DELETE, &format!("sessions/{id}"), None).await {
            Ok(_) => kicked.push(id),
            Err(why) => failures.push(why),
        }
    }
    if remote.json || !kicked.is_empty() {
        let lines = kicked.iter().map(|id| format!("kicked session {id}"));
        remote.show(&json!({"kicked": kicked}), || lines.collect::<Vec<_>>().join("\n"));
    }
    failures.dedup();
    if failures.is_empty() { Ok(()) } else { Err(failures.join("; ").into()) }
}
