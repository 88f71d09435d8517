//! `tollbridge inspect`

use std::error::Error;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::Outcome;
use crate::capture::{Captured, Packets, Source};
use crate::config::{Config, Flags, Limits, Setting};
use crate::inspect::{Flows, Format, Output};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tollbridge inspect game.pcapng --port 27960
  tollbridge inspect game.pcap.gz --decoder arena.yaml --script rules.lua --json
  tcpdump -U -w - udp | tollbridge inspect -")]
pub struct Args {
    /// A pcap or pcapng file, which may be gzipped, or - for stdin
    file: PathBuf,
    /// Keep only the flows with this port, which is the server's. May be repeated
    #[arg(long = "port", value_name = "PORT")]
    ports: Vec<u16>,
    /// The protocol: a built-in decoder's name, a schema or a .lua file. Or YAML, such as '[a2s, quake3]'
    #[arg(long, value_name = "DECODER", default_value = "auto")]
    decoder: String,
    /// A Lua script to try on every packet. May be repeated
    #[arg(long = "script", value_name = "FILE")]
    scripts: Vec<String>,
    /// A value that every script reads as params.KEY. May be repeated
    #[arg(long, value_name = "KEY=VALUE", requires = "scripts")]
    with: Vec<String>,
    /// Take the decoder, scripts and limits from a route of this config file
    #[arg(long, value_name = "FILE", conflicts_with_all = ["decoder", "scripts", "with"])]
    config: Option<PathBuf>,
    /// Which of its routes, if it has several
    #[arg(long, value_name = "NAME", requires = "config", conflicts_with_all = ["decoder", "scripts"])]
    route: Option<String>,
    /// Print a JSON object for each packet
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Outcome {
    let config = match &args.config {
        Some(file) => one_route(file, args.route.as_deref())?,
        None => route_of_flags(&args)?,
    };
    let filters = args.config.is_some() || !args.scripts.is_empty();
    let mut flows = Flows::new(config, filters, args.ports)?;
    let output = Output::new(io::stdout(), if args.json { Format::Json } else { Format::Text });
    let mut source = Source::open(&args.file, || output.flush())?;
    let (mut packets, mut failures) = (Packets::default(), Vec::new());
    let mut show = |packet: &Captured| {
        if let Some(finding) = flows.judge(packet) {
            output.print(packet, &finding);
        }
    };
    while let Some(frame) = source.next_frame().transpose() {
        match frame {
            Ok(frame) => packets.feed(&frame, &mut show),
            Err(failure) => failures.push(failure.to_string()),
        }
    }
    let skipped = packets.finish(&mut show);
    drop(source);
    match output.finish() {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
        Err(error) => return Err(format!("cannot write the results: {error}").into()),
        Ok(()) => {}
    }
    let skipped = skipped.into_iter().map(|(kind, count)| format!("{count} {kind}"));
    let skipped = skipped.collect::<Vec<_>>().join(", ");
    if !skipped.is_empty() {
        let _ = writeln!(io::stderr(), "frames not shown: {skipped}");
    }
    flows.finish();
    if failures.is_empty() { Ok(()) } else { Err(failures.join("\nerror: ").into()) }
}

fn one_route(file: &Path, name: Option<&str>) -> Result<Config, Box<dyn Error>> {
    let mut config = Config::load(file)?;
    let names: Vec<_> = config.routes.iter().map(|route| format!("`{}`", route.name)).collect();
    config.routes.retain(|route| name.is_none_or(|name| *route.name == *name));
    let problem = match name {
        _ if config.routes.len() == 1 => return Ok(config),
        Some(name) => format!("has no route {name:?}"),
        None => "has several routes".into(),
    };
    Err(format!("{} {problem}; give --route {}", file.display(), names.join(" or ")).into())
}

/// With scripts, it is the route that `relay` would make of the same flags.
fn route_of_flags(args: &Args) -> Result<Config, Box<dyn Error>> {
    let mut config = Config::from_flags(&Flags {
        // Each flow brings its own addresses in place of these.
        listen: "udp://127.0.0.1:1".into(),
        upstream: "udp://127.0.0.1:2".into(),
        decoder: Some(args.decoder.clone()),
        scripts: args.scripts.clone(),
        with: args.with.clone(),
        admin: Some("off".into()),
        ..Flags::default()
    })?;
    if args.scripts.is_empty() {
        config.routes[0].limits = Limits {
            sessions: Setting::Off,
            sessions_per_ip: Setting::Off,
            connects_per_second: Setting::Off,
            packets_per_second: Setting::Off,
            bytes_per_second: Setting::Off,
            packets_per_second_per_ip: Setting::Off,
            packet_size: Setting::Off,
            queue: Setting::Off,
            destinations: Setting::Off,
            idle: Setting::Off,
            handshake: Setting::Off,
            provisional_bytes_per_second: Setting::Off,
        };
    }
    Ok(config)
}
