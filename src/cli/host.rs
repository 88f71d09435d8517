//! `tollbridge host`

use super::via::Via;
use super::{Outcome, say};
use crate::config::{self, Destination, Secret};
use crate::model::{Game, GameName};
use crate::rendezvous::{self, Offer};

#[derive(clap::Args)]
pub struct Args {
    /// The game server: udp://HOST:PORT or tcp://HOST:PORT
    game: Destination,
    /// What players and routes call the game
    #[arg(long)]
    name: GameName,
    /// The rendezvous' `token`. Other users can see a command line, but not its environment
    #[arg(long, env = "TOLLBRIDGE_RENDEZVOUS_TOKEN", hide_env_values = true)]
    token: String,
    /// Shown in the list of games. May be repeated
    #[arg(long = "tag", value_name = "KEY=VALUE", value_parser = tag)]
    tags: Vec<(String, String)>,
    #[command(flatten)]
    via: Via,
}

pub async fn run(Args { game: server, name, token, tags, via }: Args) -> Outcome {
    let token: Secret = config::host_token(&token)?;
    let tags = tags.into_iter().collect();
    let game = Game { name: name.clone(), transport: server.transport, players: 0, tags };
    game.check()?;
    let addresses = rendezvous::resolve(&server.host, server.port).await;
    let address = *addresses.first().ok_or_else(|| format!("{} has no address", server.host))?;
    let offer = Offer { game, address, token };
    via.visit(async |station| {
        rendezvous::host(station, offer, || say(format!("hosting {name} through {station}"))).await
    })
    .await
}

fn tag(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write KEY=VALUE, as in `map=dm1`")?;
    Ok((key.into(), value.into()))
}
