//! `tollbridge games`

use serde_json::Value;

use super::CommandResult;
use super::remote::{RemoteArgs, items, table, text};

pub async fn run(remote: RemoteArgs) -> CommandResult {
    let answer = remote.client()?.get("games").await?;
    let row = |game: &Value| ["name", "transport", "players", "tags"].map(|key| text(&game[key]));
    remote.show(&answer, || match items(&answer["games"]) {
        [] => "no game is hosted through this proxy".into(),
        games => table("NAME,TRANSPORT,PLAYERS,TAGS", games.iter().map(row)),
    });
    Ok(())
}
