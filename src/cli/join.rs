//! `tollbridge join`

use std::net::SocketAddr;

use serde_json::json;

use super::remote::{say_json, table, text};
use super::via::RendezvousArgs;
use super::{CommandResult, say};
use crate::config;
use crate::model::{Game, GameName, Transport};
use crate::rendezvous::{self, Join, JoinEvent, LocalPort, PeerRoute};

#[derive(clap::Args)]
pub struct Args {
    /// The game to join. With none, the public games are listed
    #[arg(requires = "listen")]
    name: Option<GameName>,
    /// Where the game is to connect: udp://127.0.0.1:PORT or tcp://127.0.0.1:PORT
    #[arg(long, value_name = "URL", value_parser = config::local_port, requires = "name")]
    listen: Option<(Transport, SocketAddr)>,
    /// The code that the game's `host` printed. A public game takes none
    #[arg(long, value_name = "CODE", env = "TOLLBRIDGE_INVITE", hide_env_values = true)]
    invite: Option<String>,
    /// Print the list as JSON
    #[arg(long, conflicts_with_all = ["name", "listen"])]
    json: bool,
    #[command(flatten)]
    via: RendezvousArgs,
}

pub async fn run(Args { name, listen, invite, json, via }: Args) -> CommandResult {
    let Some((name, (transport, address))) = name.zip(listen) else {
        return via.run(async |it| rendezvous::games(it).await.map(|all| show(&all, json))).await;
    };
    let invite = invite.map(|code| code.parse()).transpose()?;
    let port = LocalPort::bind(transport, address)?;
    let tell = |news| match news {
        JoinEvent::Joined => say(format!("joined {name}: connect the game to {port}")),
        JoinEvent::Path { route, ping, loss } => {
            let route = match route {
                PeerRoute::Direct(peer) => format!("direct to {peer}"),
                PeerRoute::Relayed(rendezvous) => format!("relayed through {rendezvous}"),
            };
            say(format!("{route}: ping {} ms, loss {:.1}%", ping.as_millis(), loss * 100.0));
        }
    };
    let (name, port, on_event) = (&name, &port, &tell);
    via.run(async |endpoint| Join { endpoint, name, invite, port, on_event }.run().await).await
}

fn show(games: &[Game], json: bool) {
    let row = |Game { name, transport, players, tags }: &Game| {
        [name.to_string(), transport.to_string(), players.to_string(), text(&json!(tags))]
    };
    match games {
        _ if json => say_json(&json!({ "games": games })),
        [] => say("no public game is hosted; `host --public` lists one"),
        _ => say(table("NAME,TRANSPORT,PLAYERS,TAGS", games.iter().map(row))),
    }
}
