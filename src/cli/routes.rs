//! `tollbridge routes`

use serde_json::Value;

use super::CommandResult;
use super::remote::{RemoteArgs, items, joined, local_time, table, text};

pub async fn run(remote: RemoteArgs) -> CommandResult {
    let answer = remote.client()?.get("routes").await?;
    let routes = items(&answer["routes"]);
    remote.show(&answer, || {
        let headings = "NAME,LISTEN,UPSTREAM,SESSIONS,PLAYERS,DROPPED,REFUSED,SCRIPTS";
        table(headings, routes.iter().map(row)) + &routes.iter().map(errors).collect::<String>()
    });
    Ok(())
}

fn row(route: &Value) -> [String; 8] {
    let total = |key| items(&route[key]).iter().filter_map(|it| it["count"].as_u64()).sum::<u64>();
    [
        text(&route["name"]),
        joined(&route["listen"]),
        joined(&route["upstream"]),
        text(&route["sessions"]),
        text(&route["players"]),
        total("drops").to_string(),
        total("refusals").to_string(),
        joined(&route["scripts"]),
    ]
}

/// A line for each script that has failed, with its latest error.
fn errors(route: &Value) -> String {
    let line = |error: &Value| {
        let [route, count, message] =
            [&route["name"], &error["count"], &error["last"]["message"]].map(text);
        let time = local_time(&error["last"]["time"]);
        format!("\nscript errors on {route}: {count}, the last at {time}: {message}")
    };
    items(&route["script_errors"]).iter().map(line).collect()
}
