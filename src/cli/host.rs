//! `tollbridge host`

use std::cell::Cell;

use super::via::RendezvousArgs;
use super::{CommandResult, say};
use crate::config;
use crate::model::{Game, GameName, Invite, Secret};
use crate::net::Destination;
use crate::rendezvous::{self, HostedGame};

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
    /// List the game, and let anyone join it past the routes and learn this machine's address
    #[arg(long, conflicts_with = "invite")]
    public: bool,
    /// The code that `join` has to give, of 16 to 64 characters. By default, each run makes a new one
    #[arg(long, value_name = "CODE", env = "TOLLBRIDGE_INVITE", hide_env_values = true)]
    invite: Option<String>,
    /// Shown in the list of games. May be repeated
    #[arg(long = "tag", value_name = "KEY=VALUE", value_parser = tag)]
    tags: Vec<(String, String)>,
    #[command(flatten)]
    via: RendezvousArgs,
}

pub async fn run(
    Args { game: server, name, token, public, invite, tags, via }: Args,
) -> CommandResult {
    let token: Secret = config::host_token(&token)?;
    let invite = match invite {
        _ if public => None,
        Some(code) => Some(code.parse()?),
        None => Some(Invite::from_random(rendezvous::random())),
    };
    invite.iter().try_for_each(Invite::check)?;
    let tags = tags.into_iter().collect();
    let game = Game { name: name.clone(), transport: server.transport, players: 0, tags };
    game.check()?;
    let addresses = rendezvous::resolve(&server.host, server.port).await;
    let address = *addresses.first().ok_or_else(|| format!("{} has no address", server.host))?;
    let unprinted = Cell::new(Some(join_command(&game, server.port, invite.as_ref(), &via)));
    let offer = HostedGame { game, address, token, invite };
    via.run(async |endpoint| {
        let registered = || {
            let command = unprinted.take().map(|it| format!("\nplayers join with: {it}"));
            say(format!("hosting {name} through {endpoint}{}", command.unwrap_or_default()));
        };
        rendezvous::host(endpoint, offer, registered).await
    })
    .await
}

/// Builds the `join` command for players. It listens on the game's own port, the clients' default.
fn join_command(game: &Game, port: u16, invite: Option<&Invite>, via: &RendezvousArgs) -> String {
    let mut options = via.options();
    options.extend(invite.map(|invite| ("--invite", invite.reveal().into())));
    options.push(("--listen", format!("{}://127.0.0.1:{port}", game.transport)));
    // A word that starts with a hyphen would be read as a flag.
    let option = |(flag, value): &(&str, String)| {
        format!("{flag}{}{}", if value.starts_with('-') { '=' } else { ' ' }, shell_word(value))
    };
    let options = options.iter().map(option).collect::<Vec<_>>().join(" ");
    match game.name.to_string() {
        name if name.starts_with('-') => format!("tollbridge join {options} -- {name}"),
        name => format!("tollbridge join {name} {options}"),
    }
}

fn shell_word(text: &str) -> String {
    match text.chars().all(|it| it.is_ascii_alphanumeric() || "_.-:/".contains(it)) {
        true => text.into(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}

fn tag(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write KEY=VALUE, as in `map=dm1`")?;
    Ok((key.into(), value.into()))
}
