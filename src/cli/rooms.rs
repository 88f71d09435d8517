//! `tollbridge rooms`

use serde_json::Value;

use super::CommandResult;
use super::remote::{RemoteArgs, items, table, text};

#[derive(clap::Args)]
pub struct Args {
    /// Only the room with this id
    id: Option<String>,
    /// Only the rooms of this route
    #[arg(long, value_name = "NAME")]
    route: Option<String>,
    /// How many rooms to skip
    #[arg(long, value_name = "N", default_value_t = 0)]
    offset: u64,
    /// How many rooms to list; at most 100
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: usize,
    #[command(flatten)]
    remote: RemoteArgs,
}

pub async fn run(Args { id, route, offset, limit, remote }: Args) -> CommandResult {
    let mut query = form_urlencoded::Serializer::new(format!("limit={limit}&offset={offset}"));
    query.extend_pairs(id.map(|id| ("room", id))).extend_pairs(route.map(|it| ("route", it)));
    let answer = remote.client()?.get(&format!("rooms?{}", query.finish())).await?;
    remote.show(&answer, || list(&answer, offset));
    Ok(())
}

fn list(answer: &Value, offset: u64) -> String {
    let (rooms, total) = (items(&answer["rooms"]), answer["total"].as_u64().unwrap_or(0));
    if total == 0 {
        return "no room matches".into();
    }
    let rows = rooms.iter().flat_map(|room| items(&room["members"]).iter().map(|it| row(room, it)));
    let lines = table("ROUTE,ROOM,ADDRESS,SESSION,CLIENT,STATE,PORTS,NAME", rows);
    let next = offset.saturating_add(rooms.len() as u64);
    match total.saturating_sub(next) {
        0 => lines,
        more => format!("{lines}\nand {more} more; --offset {next} lists the next rooms"),
    }
}

fn row(room: &Value, member: &Value) -> [String; 8] {
    let ports = ["udp", "tcp"].into_iter().flat_map(|transport| {
        items(&member["ports"][transport]).iter().map(move |it| format!("{}/{transport}", text(it)))
    });
    let ports: Vec<_> = ports.collect();
    [
        text(&room["route"]),
        text(&room["id"]),
        text(&member["address"]),
        text(&member["session"]),
        text(&member["client"]),
        if member["away"] == true { "away" } else { "live" }.into(),
        if ports.is_empty() { "-".into() } else { ports.join(",") },
        text(&member["name"]),
    ]
}
