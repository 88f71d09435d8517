//! `tollbridge check`

use std::path::PathBuf;

use tracing::warn;

use super::{CommandResult, say, source_ranges};
use crate::config::{Config, RendezvousKey};
use crate::pipeline::SharedState;
use crate::plan::Plan;
use crate::rendezvous::ServiceKey;

#[derive(clap::Args)]
pub struct Args {
    /// A YAML file of routes
    #[arg(env = "TOLLBRIDGE_CONFIG")]
    config: PathBuf,
    /// Fail only on what a reload refuses. Bad lines of token files and lists, which it skips, are warnings
    #[arg(long)]
    for_reload: bool,
}

pub fn run(args: &Args) -> CommandResult {
    let config = Config::load(&args.config)?;
    let plan = Plan::compile(&config, &SharedState::new(Default::default()), u64::MAX)?;
    let mut skipped: Vec<_> = config.tokens().flat_map(|(_, it)| it.skipped().messages).collect();
    plan.lists.iter().for_each(|list| skipped.extend(list.skipped().messages(&list.file.path)));
    if args.for_reload {
        skipped.iter().for_each(|message| warn!("a reload skips {message}"));
    } else if !skipped.is_empty() {
        return Err(format!("error: {}", skipped.join("\nerror: ")).into());
    }
    if let Some(RendezvousKey::File(path)) = config.rendezvous.as_ref().map(|it| &it.key) {
        ServiceKey::read(path)?;
    }
    source_ranges::warn(&config, None);
    let scripts = config.routes.iter().map(|route| route.scripts.len()).sum();
    let [routes, scripts] = [(config.routes.len(), "route"), (scripts, "script")]
        .map(|(count, noun)| format!("{count} {noun}{}", if count == 1 { "" } else { "s" }));
    say(format_args!("{} is valid: {routes}, {scripts}", args.config.display()));
    Ok(())
}
