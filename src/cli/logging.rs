//! Sets up logging. A separate thread writes the log, so a slow disk or pipe never delays a packet.

use std::io::{self, IsTerminal};

use clap::ValueEnum;
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::{ParseError, Targets};
use tracing_subscriber::prelude::*;

/// How many lines may wait to be written. Further ones are lost.
const BACKLOG: usize = 8192;

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// Dropping the guard flushes the queued lines.
pub fn start(format: LogFormat) -> WorkerGuard {
    let (levels, mistake) = match levels() {
        Ok(levels) => (levels, None),
        Err(error) => (default_levels(), Some(error)),
    };
    let (writer, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(BACKLOG)
        .thread_name("log")
        .finish(io::stderr());
    let log = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false);
    // The WebRTC libraries log a warning for each bad packet, so a peer could flood the log.
    let filtered =
        tracing_subscriber::registry().with(levels.with_target("rtc_", LevelFilter::OFF));
    let colour =
        io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty());
    match format {
        LogFormat::Text => filtered.with(log.with_ansi(colour)).init(),
        LogFormat::Json => filtered.with(log.json().flatten_event(true)).init(),
    }
    if let Some(error) = mistake {
        tracing::warn!(%error, "RUST_LOG is ignored");
    }
    guard
}

/// Reads `RUST_LOG`, which has a level, or a list such as `warn,tollbridge=debug`.
fn levels() -> Result<Targets, ParseError> {
    let text = std::env::var("RUST_LOG").unwrap_or_default();
    let directives: Vec<_> = text.split(',').map(str::trim).filter(|it| !it.is_empty()).collect();
    if directives.is_empty() { Ok(default_levels()) } else { directives.join(",").parse() }
}

fn default_levels() -> Targets {
    Targets::new().with_default(LevelFilter::INFO)
}
