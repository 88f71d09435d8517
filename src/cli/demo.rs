//! `tollbridge demo`

use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use super::serve::Proxy;
use super::{Outcome, say};
use crate::config::{Config, Flags, Script};
use crate::demo;

const USUAL_ADDRESS: &str = "127.0.0.1:8080";

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve the page [default: 127.0.0.1:8080, or a free port if that one is busy]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
    /// Where to serve metrics and health, or `off` [default: TOLLBRIDGE_ADMIN, or 127.0.0.1:9560]
    #[arg(long, value_name = "ADDRESS")]
    admin: Option<String>,
}

pub async fn run(args: Args) -> Outcome {
    let free =
        || if TcpListener::bind(USUAL_ADDRESS).is_ok() { USUAL_ADDRESS } else { ":0" }.into();
    let listen: String = args.listen.unwrap_or_else(free);
    let address = listen.split_once("://").map_or(&*listen, |(_, address)| address);
    let game = demo::start()?;
    let flags = Flags {
        listen: format!("ws://{address}"),
        upstream: format!("udp://{game}"),
        admin: args.admin,
        ..Flags::default()
    };
    let proxy = Proxy::start(move |_| {
        let mut config = Config::from_flags(&flags)?;
        config.drain = Duration::ZERO;
        let route = &mut config.routes[0];
        route.name = "demo".into();
        route.pages = demo::PAGES;
        route.scripts.push(Script::built_in("filter.lua", demo::FILTER.as_bytes()));
        Ok(config)
    })?;
    let mut page = proxy.ports()[0].address;
    if page.ip().is_unspecified() {
        page.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    say(format_args!("Play at http://{page}/"));
    say(format_args!(
        "Your browser reaches the game's server, udp://{game}, through a Lua filter."
    ));
    if let Some(admin) = proxy.admin_address() {
        say(format_args!("Metrics are at http://{admin}/metrics"));
    }
    say("Ctrl-C stops it.");
    proxy.serve().await;
    Ok(())
}
