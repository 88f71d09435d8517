//! Builds the route that `tollbridge inspect` runs packets through.

use std::error::Error;
use std::path::Path;

use super::Args;
use crate::config::{Config, Flags, Limits};
use crate::model::Setting;

pub fn from_file(file: &Path, name: Option<&str>) -> Result<Config, Box<dyn Error>> {
    let mut config = Config::load(file)?;
    let names: Vec<_> = config.routes.iter().map(|route| format!("`{}`", route.name)).collect();
    config.routes.retain(|route| name.is_none_or(|name| *route.name == *name));
    let problem = match name {
        _ if config.routes.len() == 1 => return Ok(config),
        _ if names.is_empty() => return Err(format!("{} has no routes", file.display()).into()),
        Some(name) => format!("has no route {name:?}"),
        None => "has several routes".into(),
    };
    Err(format!("{} {problem}; give --route {}", file.display(), names.join(" or ")).into())
}

/// With scripts, this is the route that `relay` would build from the same flags.
pub fn from_flags(args: &Args) -> Result<Config, Box<dyn Error>> {
    let mut config = Config::from_flags(&Flags {
        // Placeholders, which each flow replaces with its own addresses.
        listen: "udp://127.0.0.1:1".into(),
        upstream: "udp://127.0.0.1:2".into(),
        decoder: Some(args.decoder.clone()),
        scripts: args.scripts.clone(),
        with: args.with.clone(),
        lists: args.lists.clone(),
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
