//! `tollbridge servers`

use std::time::Duration;

use hyper::Method;
use serde_json::Value;

use super::CommandResult;
use super::remote::{RemoteArgs, encode, items, table, text};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// Only the servers of this route
    #[arg(long, value_name = "NAME", conflicts_with_all = ["drain", "undrain"])]
    route: Option<String>,
    /// Send this server no new sessions, on any route. Its players stay
    #[arg(long, value_name = "HOST:PORT")]
    drain: Option<String>,
    /// With --drain, wait until the server's last session has ended
    #[arg(long, requires = "drain")]
    wait: bool,
    /// Send this server new sessions again
    #[arg(long, value_name = "HOST:PORT", conflicts_with = "drain")]
    undrain: Option<String>,
    #[command(flatten)]
    remote: RemoteArgs,
}

pub async fn run(Args { route, drain, wait, undrain, remote }: Args) -> CommandResult {
    let (client, path) =
        (remote.client()?, |server: &str| format!("servers/{}/drain", encode(server)));
    let mut answer = match (drain, undrain, route) {
        (Some(server), ..) => client.call(Method::PUT, &path(&server), None).await?,
        (_, Some(server), _) => client.call(Method::DELETE, &path(&server), None).await?,
        (.., Some(route)) => client.get(&format!("servers?route={}", encode(route))).await?,
        _ => client.get("servers").await?,
    };
    let drained: Vec<_> = items(&answer["servers"]).iter().map(|it| it["server"].clone()).collect();
    while wait && items(&answer["servers"]).iter().any(|it| it["sessions"] != 0) {
        tokio::time::sleep(POLL_INTERVAL).await;
        let all = client.get("servers").await?;
        let ours = items(&all["servers"]).iter().filter(|it| drained.contains(&it["server"]));
        answer["servers"] = ours.cloned().collect();
    }
    remote.show(&answer, || match items(&answer["servers"]) {
        [] => "no server matches".into(),
        servers => {
            table("ROUTE,SERVER,STATE,SESSIONS,PLAYERS,MAP,PROBE,NAME", servers.iter().map(row))
        }
    });
    Ok(())
}

fn row(server: &Value) -> [String; 8] {
    let health = server["up"].as_bool().map(|is_up| if is_up { "up" } else { "down" });
    let flags = ["drained", "fallback"].into_iter().filter(|&flag| server[flag] == true);
    let state: Vec<_> = health.into_iter().chain(flags).collect();
    let host = server["host"].as_str().filter(|&host| !text(&server["server"]).contains(host));
    [
        text(&server["route"]),
        text(&server["server"]) + &host.map(|host| format!(" ({host})")).unwrap_or_default(),
        if state.is_empty() { "-".into() } else { state.join(",") },
        text(&server["sessions"]),
        match (&server["players"], &server["max_players"]) {
            (players, Value::Null) => text(players),
            (players, most) => format!("{}/{}", text(players), text(most)),
        },
        text(&server["map"]),
        match server["probe"]["seconds"].as_f64() {
            Some(seconds) => format!("{:.1} ms", seconds * 1e3),
            None => text(&server["probe"]["error"]),
        },
        text(&server["name"]),
    ]
}
