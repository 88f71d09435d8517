//! Loads a [`Config`] from a file, and reads its top-level keys.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::cross_route::CrossRouteChecks;
use super::field::{ConfigReader, Field, read_yaml};
use super::problems::{Cause, ConfigError, Problem, ValueError, invalid};
use super::store::storage;
use super::tree::Value;
use super::variables::{Env, process_env};
use super::{
    AccessLog, Config, Files, clients, file, http, rendezvous, route, secrets, units, url,
};
use crate::model::{Secret, Setting};
use crate::net::Host;

pub const DEFAULT_ADMIN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9560);
const ADMIN_VARIABLE: &str = "TOLLBRIDGE_ADMIN";
const TOKEN_VARIABLE: &str = "TOLLBRIDGE_ADMIN_TOKEN";
const DEFAULT_DRAIN: Duration = Duration::from_secs(5);
const MAX_COALESCE: Duration = Duration::from_millis(2);
const DNS_PORT: u16 = 53;
const MAX_WORKERS: u64 = 1024;
const ROUTES: &str = "{game: {listen: ws://127.0.0.1:8080, upstream: udp://127.0.0.1:7777}}";

impl Config {
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        Self::load_with(path, &Arc::default())
    }

    /// Reads every file through `files`, which then knows what to watch, even after a failure.
    pub fn load_with(path: &Path, files: &Arc<Files>) -> Result<Self, ConfigError> {
        Self::parse_in(&file::read_config(files, path)?, path, &process_env, files)
    }

    /// `path` names the file in messages, and relative paths are resolved against its folder.
    pub fn parse(text: &str, path: &Path) -> Result<Self, ConfigError> {
        Self::parse_in(text, path, &process_env, &Arc::default())
    }

    pub fn parse_in(
        text: &str,
        path: &Path,
        env: Env<'_>,
        files: &Arc<Files>,
    ) -> Result<Self, ConfigError> {
        if text.len() > file::MAX_SIZE {
            return Err(ConfigError::unreadable(path, "", (file::too_large(file::MAX_SIZE), None)));
        }
        read_yaml(text, path, secrets::mask, env, files, read)
    }
}

/// Reads only `admin.listen` and `admin.token`, so that a mistake elsewhere in the file, or a variable
/// that only the proxy has, does not hide the running proxy from a command. A token that cannot be
/// read is left out.
pub fn load_admin(path: &Path) -> Result<(Setting<SocketAddr>, Option<Secret>), ConfigError> {
    fn entry<'a>(map: Field<'a>, key: &str) -> Option<Field<'a>> {
        map.entries("admin: {}")?.into_iter().find_map(|(name, it)| (name == key).then_some(it))
    }
    let files = Arc::default();
    let text = file::read_config(&files, path)?;
    let listen = read_yaml(&text, path, secrets::mask, &process_env, &files, |root| {
        let listen = entry(root, "admin").and_then(|admin| match admin.value() {
            Value::Map(_) | Value::Null { .. } => entry(admin, "listen"),
            _ => Some(admin),
        });
        listen.map_or(Some(Setting::Default), |it| it.parse(admin_setting))
    })?;
    let token = read_yaml(&text, path, secrets::mask, &process_env, &files, |root| {
        Some(entry(root, "admin").and_then(|it| entry(it, "token")?.parse_verbatim(token)?))
    });
    Ok((listen, token.unwrap_or_default()))
}

/// Reads `off`, `127.0.0.1:9560`, `:9560` or `localhost:9560`, with or without `http://`.
pub fn admin_address(text: &str) -> Result<Setting<SocketAddr>, String> {
    admin_setting(text).map_err(|error| error.to_string())
}

pub fn read(root: Field<'_>) -> Option<Config> {
    if is_schema(root) {
        let help = "name it as a route's `decoder`, and give that config instead";
        root.refuse("this is a schema, not a config", help);
        return None;
    }
    let example = format!("routes: {ROUTES}");
    root.table(&example, |table| {
        let workers = table.parse("workers", workers);
        let coalesce = table.limit("coalesce", coalesce).chosen();
        let drain = table.parse("drain", units::duration).unwrap_or(DEFAULT_DRAIN);
        let drain_delay = table.parse("drain_delay", units::duration).unwrap_or_default();
        let (admin, written) = table.get("admin").and_then(admin).unwrap_or_default();
        let admin_token = written.or_else(|| from_env(root.reader, TOKEN_VARIABLE, token)?);
        let admin = match admin {
            Setting::Default => {
                from_env(root.reader, ADMIN_VARIABLE, admin_setting).unwrap_or_default()
            }
            written => written,
        };
        let store = table.parse("store", |text| storage(text, root.reader));
        let access_log = table.parse("access_log", |text| access_log(text, root.reader)).flatten();
        let dns = table.get("dns").and_then(|field| field.list(|it| it.parse(name_server)));
        let http = table.get("http").and_then(http::read).unwrap_or_default();
        let lists = table.get("lists").and_then(clients::read_lists).unwrap_or_default();
        let mut checks = CrossRouteChecks::default();
        let rendezvous = table.get("rendezvous").map(rendezvous::read);
        let listed = match rendezvous {
            Some(_) => table.get("routes"),
            None => table.require("routes", ROUTES),
        };
        let entries = listed.and_then(|field| field.entries(&example));
        if let (Some(field), Some([]), None) = (listed, entries.as_deref(), &rendezvous) {
            field.refuse_key("there are no routes", format!("add one, as in `{example}`"));
        }
        let entries = entries.into_iter().flatten();
        let routes =
            entries.filter_map(|(name, it)| route::read(name, it, &lists, &mut checks)).collect();
        checks.check_loops();
        if let Setting::Chosen(address) = admin {
            checks.check_admin(address);
        }
        match &rendezvous {
            Some(Some(rendezvous)) => checks.check_rendezvous(rendezvous.listen),
            None if !table.has_typo_of("rendezvous") => checks.refuse_hosts(),
            _ => {}
        }
        Some(Config {
            workers,
            coalesce,
            drain,
            drain_delay,
            admin,
            admin_token,
            store,
            access_log,
            dns: dns.unwrap_or_default(),
            http,
            lists,
            rendezvous: rendezvous.flatten(),
            routes,
        })
    })
}

fn is_schema(root: Field<'_>) -> bool {
    let Value::Map(entries) = root.value() else { return false };
    let has = |name| entries.iter().any(|(key, _)| key.name == name);
    has("protocol") && (has("messages") || has("header")) && !has("routes")
}

fn access_log(text: &str, reader: &ConfigReader<'_>) -> Result<Option<AccessLog>, ValueError> {
    if text.eq_ignore_ascii_case("off") {
        return Ok(None);
    }
    if text.eq_ignore_ascii_case("stdout") || text == "/dev/stdout" {
        return Ok(Some(AccessLog { file: None, history: reader.state_path(".sessions.history") }));
    }
    let file = reader.path(text)?;
    let Some(name) = file.file_name().filter(|_| !file.is_dir() && !text.ends_with('/')) else {
        return invalid(
            "this is a folder",
            "name a file in it, as in `sessions.jsonl`, or write `stdout`",
        );
    };
    // A hidden file matches none of the patterns that a log shipper or logrotate is given.
    let history = file.with_file_name(format!(".{}.history", name.display()));
    Ok(Some(AccessLog { file: Some(file), history }))
}

fn name_server(text: &str) -> Result<SocketAddr, ValueError> {
    let (host, port) = url::split_port(text)?;
    match url::host(host)? {
        Host::Address(ip) => Ok(SocketAddr::new(ip, port.map_or(Ok(DNS_PORT), url::port)?)),
        Host::Name(_) => invalid("a name server cannot be given by name", "write its address"),
    }
}

fn coalesce(text: &str) -> Result<Duration, ValueError> {
    let too_long =
        || ValueError::new("this is too long", format!("write at most `{MAX_COALESCE:?}`"));
    Some(units::duration(text)?).filter(|&span| span <= MAX_COALESCE).ok_or_else(too_long)
}

fn workers(text: &str) -> Result<NonZeroUsize, ValueError> {
    let count = units::count(text).ok().filter(|&count| count <= MAX_WORKERS);
    count.and_then(|count| NonZeroUsize::new(count as usize)).ok_or_else(|| {
        let help = format!("write 1 to {MAX_WORKERS}, or leave it out for one per CPU");
        ValueError::new("this is not a number of workers", help)
    })
}

fn admin(field: Field<'_>) -> Option<(Setting<SocketAddr>, Option<Secret>)> {
    let example = format!("admin: {{listen: {DEFAULT_ADMIN}}}");
    if matches!(field.value(), Value::Map(_) | Value::Null { .. }) {
        return field.table(&example, |table| {
            let listen = table.parse("listen", admin_setting).unwrap_or_default();
            Some((listen, table.get("token").and_then(|it| it.parse_verbatim(token)?)))
        });
    }
    field.parse(|text| match admin_setting(text) {
        Ok(Setting::Off) => Ok((Setting::Off, None)),
        _ => invalid("found a single value", format!("write `{example}` or `admin: off`")),
    })
}

/// An empty token counts as none, so that `${TOKEN:-}` restricts the API to this machine.
fn token(text: &str) -> Result<Option<Secret>, ValueError> {
    let text = text.trim();
    if !text.bytes().all(|byte| byte.is_ascii_graphic()) {
        let help = "use printable ASCII with no spaces, such as `openssl rand -hex 32` makes";
        return invalid("the token cannot be sent in a header", help);
    }
    Ok((!text.is_empty()).then(|| Secret(text.into())))
}

/// Reads a variable that stands in for a key. An empty one counts as unset.
fn from_env<T>(reader: &ConfigReader<'_>, name: &str, parser: units::Parser<T>) -> Option<T> {
    let text = (reader.env)(name).filter(|text| !text.is_empty())?;
    let parsed = parser(&text).map_err(|error| Cause::Value(error.without_value().of(name)));
    parsed.map_err(|cause| reader.note(Problem { at: None, cause })).ok()
}

fn admin_setting(text: &str) -> Result<Setting<SocketAddr>, ValueError> {
    if text.eq_ignore_ascii_case("off") {
        return Ok(Setting::Off);
    }
    url::local_address(text, "http", "write one like `127.0.0.1:9560`, or `off`")
        .map(Setting::Chosen)
}
