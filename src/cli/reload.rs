//! `tollbridge reload`

use hyper::Method;
use serde_json::json;

use super::CommandResult;
use super::remote::{RemoteArgs, items, joined};

pub async fn run(remote: RemoteArgs) -> CommandResult {
    let answer = remote.client()?.call(Method::POST, "reload", None).await?;
    let keys = &answer["needs_restart"];
    remote.show(&json!({"needs_restart": items(keys)}), || match items(keys) {
        [] => "reloaded".into(),
        // An upgrade applies every other key.
        all if all.iter().any(|key| key == "workers") => {
            format!("reloaded, but these need a restart: {}", joined(keys))
        }
        _ => format!("reloaded, but these need `tollbridge upgrade`: {}", joined(keys)),
    });
    Ok(())
}
