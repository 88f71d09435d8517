//! `tollbridge replay`

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use tokio::net::lookup_host;
use tokio::signal::unix::{SignalKind, signal};

use super::remote::session_id;
use super::{CommandResult, say};
use crate::config::Tls;
use crate::net::Server;
use crate::replay::{FlowFilter, Replay, ReplayReport, TrafficCount};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tollbridge replay captures --session 3139120048212 --to udp://127.0.0.1:7777
  tollbridge replay game.pcapng --port 7777 --to ws://127.0.0.1:8080/play --clients 100")]
pub struct Args {
    /// A pcap or pcapng file, which may be gzipped, a folder of them, or - for stdin
    capture: PathBuf,
    /// The server: udp://HOST:PORT, tcp://HOST:PORT or ws://HOST:PORT/PATH, or tls:// or wss://
    #[arg(long, value_name = "URL")]
    to: Server,
    /// Send only this session of a proxy's capture. May be repeated
    #[arg(long = "session", value_name = "ID", value_parser = session_id)]
    sessions: Vec<u64>,
    /// Send only the flows with this port, which is the server's. May be repeated
    #[arg(long = "port", value_name = "PORT")]
    ports: Vec<u16>,
    /// How many times the recorded pace, or max for no waiting
    #[arg(long, value_name = "X", default_value = "1", value_parser = speed)]
    speed: f64,
    /// How many copies of each session or flow, each from its own socket
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u16).range(1..))]
    clients: u16,
    /// Print the counts as a JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> CommandResult {
    // If the limit cannot be raised, opening one socket too many reports the error.
    super::descriptors::raise_limit();
    let replay = Arc::new(Replay {
        addresses: resolve(&args.to).await?,
        tls: Tls::toward(&args.to)?,
        server: args.to,
        speed: args.speed,
        copies: args.clients.into(),
        report: Default::default(),
    });
    let is_narrowed = !(args.sessions.is_empty() && args.ports.is_empty());
    let filter = FlowFilter { sessions: args.sessions, server_ports: args.ports };
    let (mut interrupt, start) = (signal(SignalKind::interrupt())?, Instant::now());
    let ending = tokio::select! {
        ending = replay.run(args.capture.clone(), filter) => Some(ending),
        _ = interrupt.recv() => None,
    };

    let mut report = std::mem::take(&mut *replay.report.lock());
    if report.connections > 0 {
        print(&report, start.elapsed(), args.json);
    }
    if !report.losses.is_empty() {
        let _ = writeln!(io::stderr(), "frames not sent: {}", report.losses.join(", "));
    }
    let Some(ending) = ending else { return Ok(()) };
    report.failures.extend(ending.err());
    let ReplayReport { connections, cut_short, mut failures, .. } = report;
    if cut_short > 0 {
        let server = &replay.server;
        failures.push(format!("{server} ended {cut_short} of {connections} connections early"));
    }
    if connections == 0 && failures.is_empty() {
        let which = if is_narrowed { "a chosen" } else { "a" };
        let name = args.capture.display();
        failures.push(format!("{name} has no whole packet from {which} client"));
    }
    if failures.is_empty() { Ok(()) } else { Err(failures.join("\nerror: ").into()) }
}

fn speed(text: &str) -> Result<f64, &'static str> {
    if text.eq_ignore_ascii_case("max") {
        return Ok(f64::INFINITY);
    }
    let speed = text.parse().ok().filter(|speed: &f64| speed.is_finite() && *speed > 0.0);
    speed.ok_or("write a number above 0, such as 0.5 or 10, or max")
}

/// Sorts IPv4 first, because UDP cannot detect a wrong address and most servers listen on IPv4.
async fn resolve(server: &Server) -> Result<Vec<SocketAddr>, String> {
    let found = lookup_host(format!("{}:{}", server.host, server.ports.start())).await;
    let found = found.map_err(|cause| format!("cannot resolve {}: {cause}", server.host))?;
    let mut addresses = Vec::from_iter(found);
    addresses.sort_by_key(SocketAddr::is_ipv6);
    Ok(addresses)
}

fn print(report: &ReplayReport, took: Duration, as_json: bool) {
    let ReplayReport { connections, cut_short, sent, received, unsent, .. } = report;
    if as_json {
        let traffic = |it: &TrafficCount| json!({"packets": it.packets, "bytes": it.bytes});
        return say(json!({
            "connections": connections,
            "ended_early": cut_short,
            "sent": traffic(sent),
            "received": traffic(received),
            "not_sent": unsent,
            "seconds": took.as_secs_f64(),
        }));
    }
    say(format_args!("connections  {connections} in {:.1} s", took.as_secs_f64()));
    for (name, TrafficCount { packets, bytes }) in [("sent", sent), ("received", received)] {
        say(format_args!("{name:12} {packets} packets, {bytes} bytes"));
    }
    if *unsent > 0 {
        say(format_args!(
            "not sent     {unsent} packets: cut in the capture, or refused by the socket"
        ));
    }
}
