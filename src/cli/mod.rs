//! The command line, with one file for each command.

mod ban;
mod call;
mod capture;
mod check;
mod container;
mod demo;
pub mod descriptors;
mod games;
mod healthcheck;
mod host;
mod impair;
mod inspect;
mod join;
mod kick;
mod live_capture;
mod logging;
mod manual;
mod packets;
mod relay;
mod reload;
mod remote;
mod replay;
mod retry;
mod rooms;
mod routes;
mod run;
mod serve;
mod servers;
mod sessions;
mod signals;
mod source_ranges;
mod store;
mod test;
mod ticket;
mod token_watcher;
mod unban;
mod upgrade;
mod via;
pub mod when;
mod wireshark;

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tokio::runtime::{Builder, LocalOptions};

/// A command's result. The error is shown to the user.
type CommandResult = Result<(), Box<dyn Error>>;

/// A programmable proxy for game traffic: WebSocket, WebTransport, WebRTC, UDP and TCP, with Lua on every packet.
#[derive(Parser)]
#[command(name = "tollbridge", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How to write the log, which goes to stderr. RUST_LOG sets its level
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    log_format: logging::LogFormat,
}

#[derive(Subcommand)]
enum Command {
    /// Play a small game in your browser, through the proxy
    Demo(demo::Args),
    /// Relay one listener to one upstream, with no config file
    Relay(relay::Args),
    /// Run the routes of a config file
    Run(run::Args),
    /// Check a config file and its scripts. Binds nothing
    Check(check::Args),
    /// Run the tests of Lua scripts, offline
    Test(test::Args),
    /// Decode the packets of a capture, and show what a filter would have done
    Inspect(inspect::Args),
    /// Install the plugin that shows decoded packets in Wireshark, and its capture source
    Wireshark(wireshark::Args),
    /// Send a capture's client side to a server again
    Replay(replay::Args),
    /// Sign a ticket that lets a client in
    Ticket(ticket::Args),
    /// Offer a game from behind NAT, through a rendezvous
    Host(host::Args),
    /// Play a hosted game through a local port, or list the games
    Join(join::Args),
    /// List the routes of a running proxy
    Routes(remote::RemoteArgs),
    /// List the servers of a running proxy with their health, or drain one
    Servers(servers::Args),
    /// List the games that are hosted through a running proxy, public or not
    Games(remote::RemoteArgs),
    /// List the rooms of a running proxy's `lan` routes, with their members
    Rooms(rooms::Args),
    /// List the sessions of a running proxy, or show one
    Sessions(sessions::Args),
    /// Print a live session's packets as they pass
    Packets(packets::Args),
    /// Trigger or download a session's capture, capture live, or list the capture files
    Capture(capture::Args),
    /// Simulate a bad network for one live session
    Impair(impair::Args),
    /// Close sessions of a running proxy
    Kick(kick::Args),
    /// Keep an address out of a running proxy, or list the bans
    Ban(ban::Args),
    /// Lift a ban
    Unban(unban::Args),
    /// Run a command that a route's script offers
    Call(call::Args),
    /// Read and change the keys that scripts keep in a running proxy's store
    Store(store::Args),
    /// Make a running proxy load its config again
    Reload(remote::RemoteArgs),
    /// Make a running proxy change to the binary that is now on disk, with no player dropped
    Upgrade(upgrade::Args),
    /// Ask a running proxy whether it is ready
    Healthcheck(healthcheck::Args),
    /// Print the completions for a shell
    Completions(manual::Completions),
    /// Print the man page, for `man -l -`
    Man,
}

pub fn main() -> ExitCode {
    crate::sys::disable_fastbins();
    let Cli { command, log_format } = Cli::parse();
    let log = logging::start(log_format);
    let outcome = execute(command);
    drop(log);
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<test::TestsFailedError>() => ExitCode::FAILURE,
        Err(error) => {
            // Config errors are already formatted, each with its own heading.
            let text = error.to_string();
            let heading = if text.starts_with("error") { "" } else { "error: " };
            let _ = writeln!(io::stderr(), "{heading}{}", text.trim_end());
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command) -> CommandResult {
    let runtime = Builder::new_current_thread().enable_all().build_local(LocalOptions::default())?;
    runtime.block_on(async {
        match command {
            Command::Demo(args) => demo::run(args).await,
            Command::Relay(args) => relay::run(args).await.map_err(container::explain),
            Command::Run(args) => run::run(args).await.map_err(container::explain),
            Command::Check(args) => check::run(&args).map_err(container::explain),
            Command::Test(args) => test::run(&args),
            Command::Inspect(args) => inspect::run(args),
            Command::Wireshark(args) => wireshark::run(args).await,
            Command::Replay(args) => replay::run(args).await,
            Command::Ticket(args) => ticket::run(args),
            Command::Host(args) => host::run(args).await,
            Command::Join(args) => join::run(args).await,
            Command::Routes(args) => routes::run(args).await,
            Command::Servers(args) => servers::run(args).await,
            Command::Games(args) => games::run(args).await,
            Command::Rooms(args) => rooms::run(args).await,
            Command::Sessions(args) => sessions::run(args).await,
            Command::Packets(args) => packets::run(args).await,
            Command::Capture(args) => capture::run(args).await,
            Command::Impair(args) => impair::run(args).await,
            Command::Kick(args) => kick::run(args).await,
            Command::Ban(args) => ban::run(args).await,
            Command::Unban(args) => unban::run(args).await,
            Command::Call(args) => call::run(args).await,
            Command::Store(args) => store::run(args).await,
            Command::Reload(args) => reload::run(args).await,
            Command::Upgrade(args) => upgrade::run(args).await,
            Command::Healthcheck(args) => healthcheck::run(args).await,
            Command::Completions(args) => manual::completions(args),
            Command::Man => manual::man(),
        }
    })
}

/// Prints a line to stdout. Unlike `println!`, it does not panic if the pipe is closed.
fn say(line: impl std::fmt::Display) {
    let _ = writeln!(io::stdout(), "{line}");
}

fn warn_on_stderr(line: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{line}");
}
