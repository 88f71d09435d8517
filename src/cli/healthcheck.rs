//! `tollbridge healthcheck`

use std::env;
use std::error::Error;
use std::net::SocketAddr;

use super::{Outcome, say};
use crate::admin::client;
use crate::config::{self, Config, DEFAULT_ADMIN, Setting};

#[derive(clap::Args)]
pub struct Args {
    /// The proxy's admin port [default: the one in TOLLBRIDGE_CONFIG's file, TOLLBRIDGE_ADMIN, or 127.0.0.1:9560]
    #[arg(long, value_name = "ADDRESS", value_parser = config::admin_address)]
    admin: Option<Setting<SocketAddr>>,
    /// Print {"ready": true} or {"ready": false}
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Outcome {
    let outcome = ask(args.admin).await;
    match (args.json, outcome.is_ok()) {
        (true, ready) => say(format_args!(r#"{{"ready": {ready}}}"#)),
        (false, true) => say("ready"),
        (false, false) => {}
    }
    outcome
}

async fn ask(chosen: Option<Setting<SocketAddr>>) -> Outcome {
    let admin = chosen.map_or_else(from_environment, Ok)?;
    let admin =
        admin.or(DEFAULT_ADMIN).ok_or("the admin port is off, so there is nobody to ask")?;
    match client::get(admin, "/readyz").await? {
        (status, body) if status.is_success() && body == "ready\n" => Ok(()),
        (_, body) if body == "draining\n" => Err("the proxy is shutting down".into()),
        (status, _) => {
            Err(format!("{admin} is no proxy's admin port: it answered {status}").into())
        }
    }
}

/// Where a proxy that was started in this environment has its admin port.
fn from_environment() -> Result<Setting<SocketAddr>, Box<dyn Error>> {
    if let Some(Ok(config)) =
        env::var_os("TOLLBRIDGE_CONFIG").map(|path| Config::load(path.as_ref()))
    {
        return Ok(config.admin);
    }
    match env::var("TOLLBRIDGE_ADMIN") {
        Ok(text) if !text.is_empty() => {
            config::admin_address(&text).map_err(|why| format!("TOLLBRIDGE_ADMIN: {why}").into())
        }
        _ => Ok(Setting::Default),
    }
}
