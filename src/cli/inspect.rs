//! `tollbridge inspect`

use std::error::Error;
use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use super::Outcome;
use crate::capture::{self, Datagrams, Reader};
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
    let (name, source) = open(&args.file)?;
    let output = Output::new(io::stdout(), if args.json { Format::Json } else { Format::Text });
    let mut datagrams = Datagrams::default();

    let read = show(output.flushing_before(source), &mut datagrams, &mut flows, &output);
    match output.finish() {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
        Err(error) => return Err(format!("cannot write the results: {error}").into()),
        Ok(()) => {}
    }
    let skipped = datagrams.skipped().into_iter().map(|(kind, count)| format!("{count} {kind}"));
    let skipped = skipped.collect::<Vec<_>>().join(", ");
    if !skipped.is_empty() {
        let _ = writeln!(io::stderr(), "frames not shown: {skipped}");
    }
    flows.finish();
    read.map_err(|error| format!("{name}: {error}").into())
}

fn show(
    source: impl Read,
    datagrams: &mut Datagrams,
    flows: &mut Flows,
    output: &Output,
) -> Result<(), capture::Error> {
    let mut reader = Reader::open(source)?;
    while let Some(frame) = reader.next_frame()? {
        if let Some(datagram) = datagrams.find(&frame)
            && let Some(finding) = flows.judge(&datagram)
        {
            output.print(&datagram, &finding);
        }
    }
    Ok(())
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

/// The source, and what messages call it.
fn open(file: &Path) -> Result<(String, Box<dyn Read>), String> {
    if file == Path::new("-") {
        if io::stdin().is_terminal() {
            return Err("stdin is a terminal; pipe a capture into it, or name a file".into());
        }
        return Ok(("stdin".into(), Box::new(io::stdin())));
    }
    let name = file.display().to_string();
    if file.is_dir() {
        return Err(format!("{name} is a folder; name a capture file"));
    }
    let opened = File::open(file).map_err(|error| format!("cannot read {name}: {error}"))?;
    Ok((name, Box::new(opened)))
}
