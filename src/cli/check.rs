//! `tollbridge check`

use std::path::PathBuf;

use super::{Outcome, say};
use crate::config::Config;
use crate::plan::Plan;

#[derive(clap::Args)]
pub struct Args {
    /// A YAML file of routes
    #[arg(env = "TOLLBRIDGE_CONFIG")]
    config: PathBuf,
}

pub fn run(args: &Args) -> Outcome {
    let plan = Plan::compile(&Config::load(&args.config)?, u64::MAX)?;
    let scripts = plan.routes.iter().map(|route| route.scripts.len()).sum();
    let [routes, scripts] = [(plan.routes.len(), "route"), (scripts, "script")]
        .map(|(count, noun)| format!("{count} {noun}{}", if count == 1 { "" } else { "s" }));
    say(format_args!("{} is valid: {routes}, {scripts}", args.config.display()));
    Ok(())
}
