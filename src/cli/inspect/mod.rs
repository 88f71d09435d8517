//! `tollbridge inspect`

pub(super) mod files;
mod route;
mod survey;

use std::cell::OnceCell;
use std::io::{self, ErrorKind, IsTerminal};
use std::path::PathBuf;

use ipnet::IpNet;

use super::remote::session_id;
use super::when::{TimeSpec, is_between};
use super::{CommandResult, warn_on_stderr};
use crate::capture::{CapturedPacket, Packets, Source};
use crate::inspect::{
    ClientSelector, Extractor, FlowOptions, FlowTable, Output, OutputFormat, PacketSelector,
    ProgressBar, Summaries, Tracer,
};
use crate::model::{Framing, Transport};
use crate::script::Expression;

/// clap waives a `requires` if the required flag conflicts with one that is given. So a flag has to
/// repeat the conflicts of the one that it requires.
const NOT_IN_A_SURVEY: [&str; 10] = [
    "decoder",
    "scripts",
    "with",
    "lists",
    "config",
    "route",
    "tags",
    "summary",
    "write",
    "link_trace",
];

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tollbridge inspect game.pcapng --port 27960
  tollbridge inspect game.pcapng --survey --write-schema game.yaml
  tollbridge inspect captures --since 21:14 --until 21:14 --summary
  tollbridge inspect captures --session 3139120048241 --link-trace bob.csv
  tollbridge inspect game.pcap.gz --decoder arena.yaml --script rules.lua --filter 'verdict ~= \"pass\"'
  tcpdump -U -w - udp | tollbridge inspect -")]
pub struct Args {
    /// A pcap or pcapng file, which may be gzipped, a folder of them, or - for stdin
    #[arg(required_unless_present = "interface")]
    capture: Option<PathBuf>,
    /// Sniff this network interface instead, until Ctrl-C
    #[arg(long, value_name = "NAME", conflicts_with = "capture")]
    interface: Option<String>,
    /// How messages are marked off in TCP streams: raw, line, a length such as u16be, u32le or varint, or YAML such as '{length: u16le, adjust: -2}'
    #[arg(long, value_name = "FRAMING", value_parser = crate::config::framing)]
    framing: Option<Framing>,

    /// The protocol: a built-in decoder's name, a schema or a .lua file. Or YAML, such as '[a2s, quake3]'
    #[arg(
        long,
        value_name = "DECODER",
        default_value = "auto",
        help_heading = "Decoding and filtering"
    )]
    decoder: String,
    /// A Lua script to try on every packet. May be repeated
    #[arg(long = "script", value_name = "FILE", help_heading = "Decoding and filtering")]
    scripts: Vec<String>,
    /// A value that every script reads as params.KEY. May be repeated
    #[arg(
        long,
        value_name = "KEY=VALUE",
        requires = "scripts",
        help_heading = "Decoding and filtering"
    )]
    with: Vec<String>,
    /// A file of names, addresses and ranges, which scripts read as lists.NAME. May be repeated
    #[arg(
        long = "list",
        value_name = "NAME=FILE",
        requires = "scripts",
        help_heading = "Decoding and filtering"
    )]
    lists: Vec<String>,
    /// Take the decoder, scripts and limits from a route of this config file
    #[arg(long, value_name = "FILE", help_heading = "Decoding and filtering")]
    #[arg(conflicts_with_all = ["decoder", "scripts", "with", "lists"])]
    config: Option<PathBuf>,
    /// Which of its routes, if it has several. What a proxy recorded on others is left out
    #[arg(long, value_name = "NAME", requires = "config", help_heading = "Decoding and filtering")]
    #[arg(conflicts_with_all = ["decoder", "scripts"])]
    route: Option<String>,

    /// Keep only the flows with this port, which is the server's. May be repeated
    #[arg(long = "port", value_name = "PORT", help_heading = "Selecting")]
    ports: Vec<u16>,
    /// Keep only this session. May be repeated
    #[arg(long = "session", value_name = "ID", help_heading = "Selecting", value_parser = session_id)]
    sessions: Vec<u64>,
    /// Keep only the clients with this address, or in this range. May be repeated
    #[arg(long = "ip", value_name = "ADDRESS", value_parser = range, help_heading = "Selecting")]
    ranges: Vec<IpNet>,
    /// Keep a session's packets once the decoder or a script has given it this tag, in any letter case. May be repeated
    #[arg(long = "tag", value_name = "KEY=VALUE", value_parser = tag, help_heading = "Selecting")]
    tags: Vec<(String, String)>,
    /// From this local time on: 21:14, '2026-12-25 21:14:05', RFC 3339, or 10m for so long ago
    #[arg(long, value_name = "TIME", help_heading = "Selecting")]
    since: Option<TimeSpec>,
    /// Up to the end of this time, so that 21:14 includes that minute
    #[arg(long, value_name = "TIME", help_heading = "Selecting")]
    until: Option<TimeSpec>,
    /// A Lua expression over packet, session, message, verdict and reason
    #[arg(long, value_name = "EXPR", help_heading = "Selecting")]
    filter: Option<String>,

    /// Print JSON, an object on each line
    #[arg(long, help_heading = "Results")]
    json: bool,
    /// Print each session's rates, verdicts, messages and link quality, in place of its packets
    #[arg(long, help_heading = "Results")]
    summary: bool,
    /// Save the packets as pcapng, with their verdicts and decoding for Wireshark
    #[arg(long, value_name = "FILE", help_heading = "Results")]
    write: Option<PathBuf>,
    /// Save one session's link conditions, for --impair
    #[arg(long, value_name = "FILE", help_heading = "Results")]
    link_trace: Option<PathBuf>,
    /// Print what the packets show of an unknown protocol: sequence numbers, lengths, kinds and more
    #[arg(long, help_heading = "Results")]
    #[arg(conflicts_with_all = NOT_IN_A_SURVEY)]
    survey: bool,
    /// Save the survey as a schema to start from. The file must not exist
    #[arg(long, value_name = "FILE", requires = "survey", help_heading = "Results")]
    #[arg(conflicts_with_all = NOT_IN_A_SURVEY)]
    write_schema: Option<PathBuf>,
}

pub fn run(args: Args) -> CommandResult {
    let (mut flows, framing) = args.flows()?;
    let expression = args.filter.as_ref().map(|it| Expression::new(it, &flows.rules().metrics));
    let expression = expression.transpose().map_err(|problem| format!("--filter: {problem}"))?;
    let period = |time| is_between(time, args.since.as_ref(), args.until.as_ref());
    let is_timed = args.since.is_some() || args.until.is_some();
    let clients =
        ClientSelector { sessions: &args.sessions, ranges: &args.ranges, tags: &args.tags };
    let mut selection = PacketSelector::new(clients, is_timed.then_some(&period), expression);
    if args.survey {
        return survey::run(&args, flows, framing, selection);
    }

    // The output file is created only after the source has opened.
    let (output, saved) = (Output::new(io::stdout()), OnceCell::new());
    let source = args.source(|| output.flush() && saved.get().is_none_or(Output::flush))?;
    let redact = flows.rules().redact.clone();
    let file = args.write.as_deref().map(files::create_private).transpose()?;
    let mut extract = file.map(|file| {
        let saved = saved.get_or_init(|| Output::new(file));
        (saved.put(|out| Extractor::begin(out, redact.clone(), framing)), saved)
    });
    let (mut format, lists) = (OutputFormat::new(args.json), args.lists_packets());
    let mut summaries = args.summary.then(Summaries::default);
    let mut tracer = args.link_trace.is_some().then(Tracer::default);

    let (mut failures, mut skipped) = read(source, framing, args.progress_bar(), |packet| {
        let found = flows.process(packet).filter(|report| selection.covers(packet, report));
        let Some(mut report) = found else { return };
        if !selection.expression_holds(packet, &report) {
            // The packet did arrive, so link statistics must not count it as lost.
            summaries.iter_mut().for_each(|it| it.measure_only(packet, &report));
            tracer.iter_mut().for_each(|it| it.note_if_selected(packet.time, &report));
            return;
        }
        report.mask(&redact, packet.data);
        if lists {
            output.put(|out| format.packet(out, packet, &report));
        }
        if let Some(evicted) = summaries.as_mut().and_then(|it| it.add(packet, &report)) {
            output.put(|out| format.summary(out, &evicted));
        }
        if let Some((extract, saved)) = &mut extract {
            saved.put(|out| extract.add(out, packet, &report));
        }
        tracer.iter_mut().for_each(|tracer| tracer.note(packet.time, &report));
    });

    for summary in summaries.into_iter().flat_map(Summaries::finish) {
        output.put(|out| format.summary(out, &summary));
    }
    let cut = extract.map_or(0, |(extract, _)| extract.cut);
    if let Some((saved, path)) = saved.into_inner().zip(args.write.as_ref()) {
        saved.finish().map_err(|error| files::write_error(path, &error))?;
    }
    match output.finish() {
        Err(error) if error.kind() == ErrorKind::BrokenPipe && !args.saves() => return Ok(()),
        Err(error) => return Err(format!("cannot write the results: {error}").into()),
        Ok(()) => {}
    }
    let of_other_routes = flows.finish();
    skipped.extend((of_other_routes > 0).then(|| format!("{of_other_routes} of other routes")));
    if !skipped.is_empty() {
        warn_on_stderr(format_args!("frames not shown: {}", skipped.join(", ")));
    }
    if cut > 0 {
        warn_on_stderr(format_args!("packets not written: {cut} cut by the snapshot length"));
    }
    selection.unmet().for_each(warn_on_stderr);
    failures.extend(selection.finish().map(|it| it.map(warn_on_stderr)).err());
    let trace = tracer.zip(args.link_trace.as_ref());
    failures.extend(trace.and_then(|(tracer, path)| files::save_trace(tracer, path).err()));
    if failures.is_empty() { Ok(()) } else { Err(failures.join("\nerror: ").into()) }
}

/// Returns the read errors, and the counts of frames that held no packet.
fn read(
    mut source: Source,
    framing: Framing,
    mut bar: Option<ProgressBar>,
    mut each: impl FnMut(&CapturedPacket),
) -> (Vec<String>, Vec<String>) {
    let (mut packets, mut failures) = (Packets::new(framing), Vec::new());
    // Whether any of the TCP packets that a proxy has recorded has a framing, if there are such packets.
    let mut has_recorded_framing = None;
    let mut each = |packet: &CapturedPacket| {
        if let (Some(note), Transport::Tcp) = (&packet.note, packet.transport) {
            *has_recorded_framing.get_or_insert(false) |= note.framing != [0, 0];
        }
        each(packet);
    };
    while let Some(frame) = source.next_frame().transpose() {
        match frame {
            Ok(frame) => packets.feed(&frame, &mut each),
            Err(failure) => failures.push(failure.to_string()),
        }
        bar.iter_mut().for_each(|bar| bar.show(source.progress()));
    }
    let cause = packets.frame_error().map(|it| format!("and a message broke the framing: {it}"));
    let skipped = packets.finish(each).into_iter().map(|(kind, count)| format!("{count} {kind}"));
    if has_recorded_framing == Some(false) && !framing.is_raw() {
        warn_on_stderr(
            "the framing was not applied: a proxy's own capture keeps its packets as the proxy divided them; give the route the framing, and record again",
        );
    }
    (failures, skipped.chain(cause).collect())
}

impl Args {
    fn flows(&self) -> Result<(FlowTable, Framing), Box<dyn std::error::Error>> {
        let mut config = match &self.config {
            Some(file) => route::from_file(file, self.route.as_deref())?,
            None => route::from_flags(self)?,
        };
        let framing = self.framing.or(config.routes[0].framing);
        config.routes[0].framing = framing;
        let options = FlowOptions {
            filters: self.config.is_some() || !self.scripts.is_empty(),
            server_ports: self.ports.clone(),
            only_own_route: self.route.is_some(),
            measures_links: self.filter.is_some(),
        };
        Ok((FlowTable::new(config, options)?, framing.unwrap_or(Framing::Raw)))
    }

    fn source<'a>(&self, before_read: impl Fn() -> bool + 'a) -> Result<Source<'a>, String> {
        let [write, trace] =
            [&self.write, &self.link_trace].map(|it| std::path::absolute(it.as_ref()?).ok());
        if write.is_some() && write == trace {
            return Err("--write and --link-trace name the same file".into());
        }
        let opened = match (&self.capture, &self.interface) {
            (Some(capture), _) => {
                let mut outputs = self.write.iter().chain(&self.link_trace);
                outputs.try_for_each(|output| files::check_not_input(output, capture))?;
                Source::open(capture, before_read)
            }
            (None, name) => Source::interface(name.as_deref().unwrap_or_default(), before_read),
        };
        opened.map_err(|failure| failure.to_string())
    }

    fn saves(&self) -> bool {
        self.write.is_some() || self.link_trace.is_some()
    }

    fn lists_packets(&self) -> bool {
        !self.summary && !self.survey && (self.json || !self.saves())
    }

    /// Shows no bar if packets go to a terminal or a pipe, whose output may share the terminal.
    fn progress_bar(&self) -> Option<ProgressBar> {
        let goes_to_file = || files::metadata_of(io::stdout()).is_ok_and(|it| it.is_file());
        let has_room = io::stderr().is_terminal() && (!self.lists_packets() || goes_to_file());
        has_room.then(ProgressBar::default)
    }
}

fn range(text: &str) -> Result<IpNet, &'static str> {
    crate::config::range(text).map_err(|_| "write an address, or a range such as 192.0.2.0/24")
}

fn tag(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write KEY=VALUE, such as name=Bob")?;
    Ok((key.into(), value.into()))
}
