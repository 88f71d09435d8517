//! Loads a [`Config`] from a file, and reads its top-level keys.

use std::cell::RefCell;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::cross_route::CrossRouteChecks;
use super::field::{ConfigReader, Field};
use super::problems::{ConfigError, ConfigSource, Problem, ValueError};
use super::store::storage;
use super::tree::{Node, Value};
use super::variables::{Env, process_env};
use super::{Config, Files, Route, file, rendezvous, route, units, url, yaml};
use crate::model::{Secret, Setting};

pub const DEFAULT_ADMIN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9560);
const ADMIN_VARIABLE: &str = "TOLLBRIDGE_ADMIN";
const TOKEN_VARIABLE: &str = "TOLLBRIDGE_ADMIN_TOKEN";
const DEFAULT_DRAIN: Duration = Duration::from_secs(5);
const MAX_COALESCE: Duration = Duration::from_millis(2);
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
            return Err(ConfigError::unreadable(path, file::too_large(file::MAX_SIZE), None));
        }
        let text = &file::normalise(text);
        let (tree, problems) = yaml::read(text).map_err(|(error, offset)| {
            ConfigError::unreadable(path, error, offset.map(|offset| (&**text, offset)))
        })?;
        Self::from_tree(&tree, ConfigSource::File { path, text }, env, files, problems)
    }

    /// `problems` are those found while the tree was built.
    pub(super) fn from_tree(
        tree: &Node,
        source: ConfigSource<'_>,
        env: Env<'_>,
        files: &Arc<Files>,
        problems: Vec<Problem>,
    ) -> Result<Self, ConfigError> {
        let reader = ConfigReader { source, env, files, problems: RefCell::new(problems) };
        let config = read(reader.root(tree));
        match (config, reader.problems.take()) {
            (Some(config), problems) if problems.is_empty() => Ok(config),
            (_, problems) => Err(ConfigError::new(source, problems)),
        }
    }
}

/// Reads `off`, `127.0.0.1:9560`, `:9560` or `localhost:9560`, with or without `http://`.
pub fn admin_address(text: &str) -> Result<Setting<SocketAddr>, String> {
    admin_setting(text).map_err(|error| error.to_string())
}

fn read(root: Field<'_>) -> Option<Config> {
    if is_schema(root) {
        let help = "name it as a route's `decoder`, and give that config instead";
        root.refuse(ValueError::new("this is a schema, not a config", help));
        return None;
    }
    root.table(&format!("routes: {ROUTES}"), |table| {
        let workers = table.parse("workers", workers);
        let coalesce = route::limit(table, "coalesce", coalesce).chosen();
        let drain = table.parse("drain", units::duration).unwrap_or(DEFAULT_DRAIN);
        let drain_delay = table.parse("drain_delay", units::duration).unwrap_or_default();
        let (admin, token) = table.get("admin").and_then(admin).unwrap_or_default();
        let admin_token = token.or_else(|| token_from_env(root.reader));
        let admin = match admin {
            Setting::Default => admin_from_env(root.reader),
            written => written,
        };
        let store = table.parse("store", |text| storage(text, root.reader));
        let mut checks = CrossRouteChecks::default();
        let rendezvous = table.get("rendezvous").map(rendezvous::read);
        let routes = match rendezvous {
            Some(_) => table.get("routes").map_or(Some(Vec::new()), |it| routes(it, &mut checks)),
            None => table.require("routes", ROUTES).and_then(|it| some_routes(it, &mut checks)),
        };
        checks.check_loops();
        if let Setting::Chosen(address) = admin {
            checks.check_admin(address);
        }
        match &rendezvous {
            Some(Some(rendezvous)) => checks.check_rendezvous(rendezvous.listen),
            None if !table.has_typo_of("rendezvous") => checks.refuse_hosts(),
            _ => {}
        }
        let (rendezvous, routes) = (rendezvous.flatten(), routes?);
        Some(Config {
            workers,
            coalesce,
            drain,
            drain_delay,
            admin,
            admin_token,
            store,
            rendezvous,
            routes,
        })
    })
}

fn is_schema(root: Field<'_>) -> bool {
    let Value::Map(entries) = root.value() else { return false };
    let has = |name| entries.iter().any(|(key, _)| key.name == name);
    has("protocol") && (has("messages") || has("header")) && !has("routes")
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
            Some((listen, table.parse("token", token).flatten()))
        });
    }
    field.parse(|text| match admin_setting(text) {
        Ok(Setting::Off) => Ok((Setting::Off, None)),
        _ => Err(ValueError::new(
            "found a single value",
            format!("write `{example}` or `admin: off`"),
        )),
    })
}

/// An empty token counts as none, so that `${TOKEN:-}` restricts the API to this machine.
fn token(text: &str) -> Result<Option<Secret>, ValueError> {
    let text = text.trim();
    if !text.bytes().all(|byte| byte.is_ascii_graphic()) {
        let help = "use printable ASCII with no spaces, such as `openssl rand -hex 32` makes";
        return Err(ValueError::new("the token cannot be sent in a header", help));
    }
    Ok((!text.is_empty()).then(|| Secret(text.into())))
}

fn token_from_env(reader: &ConfigReader<'_>) -> Option<Secret> {
    token(&(reader.env)(TOKEN_VARIABLE)?).unwrap_or_else(|error| {
        reader.note(error.of(TOKEN_VARIABLE).nowhere());
        None
    })
}

fn admin_from_env(reader: &ConfigReader<'_>) -> Setting<SocketAddr> {
    let Some(text) = (reader.env)(ADMIN_VARIABLE).filter(|text| !text.is_empty()) else {
        return Setting::Default;
    };
    admin_setting(&text).unwrap_or_else(|error| {
        reader.note(error.without_value().of(ADMIN_VARIABLE).nowhere());
        Setting::Default
    })
}

fn admin_setting(text: &str) -> Result<Setting<SocketAddr>, ValueError> {
    if text.eq_ignore_ascii_case("off") {
        return Ok(Setting::Off);
    }
    url::admin(text).map(Setting::Chosen)
}

fn some_routes<'a>(field: Field<'a>, checks: &mut CrossRouteChecks<'a>) -> Option<Vec<Route>> {
    let example = format!("routes: {ROUTES}");
    if field.entries(&example)?.is_empty() {
        field.refuse_key(ValueError::new(
            "there are no routes",
            format!("add one, as in `{example}`"),
        ));
    }
    routes(field, checks)
}

fn routes<'a>(field: Field<'a>, checks: &mut CrossRouteChecks<'a>) -> Option<Vec<Route>> {
    let entries = field.entries(&format!("routes: {ROUTES}"))?;
    Some(entries.into_iter().filter_map(|(name, field)| route::read(name, field, checks)).collect())
}
