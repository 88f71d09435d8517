//! `tollbridge wireshark`

mod extcap;
mod install;

use super::{CommandResult, say};

const PLUGIN: &str = include_str!("tollbridge.lua");

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tollbridge wireshark install
  tollbridge inspect game.pcap --write decoded.pcapng && wireshark decoded.pcapng
  wireshark -k -i tollbridge")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Install the plugin and the capture source, for this user
    Install,
    /// Remove them
    Uninstall,
    /// Print the plugin, for a Wireshark on another machine
    Plugin,
    /// What Wireshark runs as its capture source
    #[command(hide = true)]
    Extcap(Box<extcap::Args>),
}

pub async fn run(Args { action }: Args) -> CommandResult {
    match action {
        Action::Install => install::install(),
        Action::Uninstall => install::uninstall(),
        Action::Plugin => {
            say(PLUGIN.trim_end());
            Ok(())
        }
        Action::Extcap(args) => extcap::run(*args).await,
    }
}
