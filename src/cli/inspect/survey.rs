//! `tollbridge inspect --survey`

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use super::{Args, files, read, warn_on_stderr};
use crate::cli::CommandResult;
use crate::inspect::{FlowTable, PacketSelector, Survey};
use crate::model::Framing;

pub fn run(
    args: &Args,
    mut flows: FlowTable,
    framing: Framing,
    mut selection: PacketSelector,
) -> CommandResult {
    // This is checked first, so that a long capture is not read in vain.
    if let Some(path) = args.write_schema.as_deref().filter(|it| it.symlink_metadata().is_ok()) {
        let name = path.display();
        return Err(format!("{name} exists; remove it, or give --write-schema another name").into());
    }
    flows.disable_decoders();
    let mut survey = Survey::new(args.ports.len() > 1, framing, flows.rules().redact.clone());
    let (mut failures, skipped) =
        read(args.source(|| true)?, framing, args.progress_bar(), |packet| {
            if let Some(report) = flows.process(packet)
                && selection.covers(packet, &report)
                && selection.expression_holds(packet, &report)
            {
                survey.add(packet, &report);
            }
        });
    if !skipped.is_empty() {
        warn_on_stderr(format_args!("frames not surveyed: {}", skipped.join(", ")));
    }
    selection.unmet().for_each(warn_on_stderr);
    failures.extend(selection.finish().map(|it| it.map(warn_on_stderr)).err());
    match survey.finish() {
        Some(findings) => {
            let report =
                if args.json { format!("{}\n", findings.json()) } else { findings.to_string() };
            failures.extend(print(&report).err());
            let path = args.write_schema.as_deref();
            failures.extend(path.and_then(|path| save(&findings.schema(), path).err()));
        }
        None => {
            failures.push("there is nothing to survey: no UDP or TCP packet is selected".into())
        }
    }
    if failures.is_empty() { Ok(()) } else { Err(failures.join("\nerror: ").into()) }
}

fn print(report: &str) -> Result<(), String> {
    match io::stdout().write_all(report.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(format!("cannot write the results: {error}"))
        }
        _ => Ok(()),
    }
}

/// Never replaces a file, which may be a schema that the user has worked on.
fn save(schema: &str, path: &Path) -> Result<(), String> {
    let written = File::create_new(path).and_then(|mut file| file.write_all(schema.as_bytes()));
    written.map_err(|error| files::write_error(path, &error))
}
