//! `tollbridge run`

use std::path::PathBuf;

use super::CommandResult;
use super::serve::Proxy;
use crate::config::Config;

#[derive(clap::Args)]
pub struct Args {
    /// A YAML file of routes
    #[arg(env = "TOLLBRIDGE_CONFIG")]
    config: PathBuf,
}

pub async fn run(args: Args) -> CommandResult {
    Proxy::start(move |files| Config::load_with(&args.config, files))?.serve().await?;
    Ok(())
}
