//! `tollbridge upgrade`

use std::time::Duration;

use serde_json::json;

use super::CommandResult;
use super::remote::{RemoteArgs, items, joined, text};
use crate::config::parse_duration;

/// Extra time to wait for the steps of an upgrade that `--timeout` does not limit.
const MARGIN: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// How long the new binary may take to load the config
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    remote: RemoteArgs,
}

pub async fn run(Args { timeout, remote }: Args) -> CommandResult {
    let body = json!({"timeout": format!("{}ms", timeout.as_millis())});
    let answer = remote
        .client()?
        .post_within(timeout.saturating_mul(3).saturating_add(MARGIN), "upgrade", body)
        .await?;
    remote.show(&answer, || {
        let pause = answer["pause_seconds"].as_f64().unwrap_or_default() * 1e3;
        let (version, sessions) = (text(&answer["version"]), &answer["sessions"]);
        let noun = if sessions == 1 { "session" } else { "sessions" };
        let mut words = format!(
            "upgraded to {version}: {sessions} {noun} moved, with a pause of {pause:.0} ms"
        );
        if answer["closed"] != 0 {
            words += &format!("\nthe new config has closed {} more", answer["closed"]);
        }
        if !items(&answer["needs_restart"]).is_empty() {
            words += &format!("\nthese need a restart: {}", joined(&answer["needs_restart"]));
        }
        words
    });
    Ok(())
}
