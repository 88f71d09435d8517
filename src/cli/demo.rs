//! `tollbridge demo`

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::serve::Proxy;
use super::ticket::random_id;
use super::{CommandResult, say};
use crate::admin::client::reachable;
use crate::config::{Config, ConfigError, DEFAULT_ADMIN, Files, Flags, Script, local_port};
use crate::demo;
use crate::model::{Direction, Secret, Transport};
use crate::net::Listener;

const DEFAULT_ADDRESS: &str = "127.0.0.1:8080";

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve the page [default: 127.0.0.1:8080, or a free port if that one is busy]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
    /// Where to serve the inspector and metrics, or `off` [default: TOLLBRIDGE_ADMIN, or 127.0.0.1:9560]
    #[arg(long, value_name = "ADDRESS")]
    admin: Option<String>,
}

pub async fn run(args: Args) -> CommandResult {
    let free =
        || if TcpListener::bind(DEFAULT_ADDRESS).is_ok() { DEFAULT_ADDRESS } else { ":0" }.into();
    let listen: String = args.listen.unwrap_or_else(free);
    let address = listen.split_once("://").map_or(&*listen, |(_, address)| address);
    let game = demo::start_server()?;
    // Backs the inspector's downloads. If no folder is writable, the demo runs without captures.
    let captures = tempfile::Builder::new().prefix("tollbridge-demo-").tempdir().ok();
    let flags = Flags {
        listen: format!("ws://{address}"),
        more_listeners: datagram_listeners(address),
        upstream: format!("udp://{game}"),
        decoder: Some("arena.yaml".into()),
        capture: captures.as_ref().map(|folder| capture_in(folder.path())),
        admin: args.admin,
        ..Flags::default()
    };
    let token = Secret(random_id()?);
    let fallback_token = token.clone();
    let mut proxy = Proxy::start(move |files| configure(&flags, &fallback_token, files))?;
    proxy.refuse_upgrades("the demo has its game server in the same process");
    demo::start_bots(proxy.ports().last().expect("the bots have a port").address)?;

    let (page, admin) = (reachable(proxy.ports()[0].address), proxy.admin_address().map(reachable));
    // The page links to the inspector, so it needs the port if that is not the default. It never
    // gets the token, since players share the page's URL.
    let hint = match admin.map(|admin| admin.port()) {
        Some(port) if port == DEFAULT_ADMIN.port() => String::new(),
        port => format!("#inspector={}", port.unwrap_or(0)),
    };
    say(format_args!("Play at http://{page}/{hint}"));
    say(format_args!(
        "Your browser reaches the game's server, udp://{game}, through a Lua filter."
    ));
    if let Some(admin) = admin {
        // Only a generated token is printed, never one that the user chose.
        let key = match proxy.config().admin_token.as_ref() == Some(&token) {
            true => format!("#token={}", token.0),
            false => String::new(),
        };
        say(format_args!("Find the bot that cheats in the inspector, at http://{admin}/{key}"));
    }
    if proxy.ports()[0].address.ip().is_loopback() {
        say("To let a phone on your network play, run it with `--listen 0.0.0.0:8080`.");
    }
    say("Ctrl-C stops it.");
    proxy.serve().await?;
    Ok(())
}

/// WebTransport takes the page's port number and WebRTC the next, so that a container can publish
/// them. Either takes a free one if that is busy.
fn datagram_listeners(page: &str) -> Vec<String> {
    let Ok((_, page)) = local_port(&format!("udp://{page}")) else { return Vec::new() };
    // Firefox cannot use WebRTC on loopback. The port answers only those whom the page has let in.
    let rtc = if page.ip().is_loopback() { Ipv4Addr::UNSPECIFIED.into() } else { page.ip() };
    let url = |(scheme, ip, step)| {
        let wanted = page.port().checked_add(step).filter(|_| page.port() != 0);
        let free = wanted.filter(|&port| UdpSocket::bind((ip, port)).is_ok());
        format!("{scheme}://{}", SocketAddr::new(ip, free.unwrap_or(0)))
    };
    [("wt", page.ip(), 0), ("rtc", rtc, 1)].map(url).into()
}

fn capture_in(folder: &Path) -> String {
    let folder = serde_json::Value::from(folder.to_string_lossy());
    format!("{{dir: {folder}, mode: triggered, max_size: 64MiB}}")
}

fn configure(
    flags: &Flags,
    fallback_token: &Secret,
    files: &Arc<Files>,
) -> Result<Config, ConfigError> {
    files.provide("arena.yaml".as_ref(), demo::SCHEMA.as_bytes());
    let mut config = Config::from_flags_with(flags, files)?;
    config.drain = Duration::ZERO;
    // Without a token, the inspector would refuse a browser that comes through a published port.
    if config.admin.or(DEFAULT_ADMIN).is_some_and(|admin| !admin.ip().is_loopback()) {
        config.admin_token.get_or_insert_with(|| fallback_token.clone());
    }
    let route = &mut config.routes[0];
    route.name = "demo".into();
    route.pages = demo::PAGES;
    let (transport, address) = (Transport::Udp, (Ipv4Addr::LOCALHOST, 0).into());
    let listener = Listener { transport, secure: false, address, path: String::new(), offset: 0 };
    route.listeners.push(listener);
    let network = Script::built_in("network.lua", demo::NETWORK.as_bytes());
    let (from, messages) = (Some(Direction::FromClient), Some(vec!["Say".into()]));
    route.scripts.push(Script { from, messages, ..network });
    let filter = Script::built_in("filter.lua", demo::FILTER.as_bytes());
    route.scripts.push(Script { from, ..filter });
    Ok(config)
}
