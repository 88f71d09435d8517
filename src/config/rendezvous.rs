//! Reads `rendezvous`, and the `host://` URLs of routes that use it.

use std::net::SocketAddr;
use std::path::PathBuf;

use super::field::{ConfigReader, Field, Section};
use super::problems::{ValueError, invalid};
use super::{tls, units, url};
use crate::model::{GameError, GameName, Secret, Setting};

const LISTEN: &str = "0.0.0.0:3478";
const TOKEN: &str = "${TOLLBRIDGE_RENDEZVOUS_TOKEN}";
pub const EXAMPLE: &str = "rendezvous: {listen: 0.0.0.0:3478, token: ...}";
/// A hidden file is neither served by `web` nor read as a token file.
const KEY_FILE: &str = ".rendezvous.key";
/// The token has to fit in a host's first message.
const MAX_TOKEN: usize = 1024;

#[derive(Clone, Debug)]
pub struct Rendezvous {
    pub listen: SocketAddr,
    pub token: Secret,
    pub key: RendezvousKey,
    pub allow_join: bool,
    pub limits: RendezvousLimits,
}

#[derive(Clone, Debug)]
pub enum RendezvousKey {
    Tls(tls::Identity),
    /// The rendezvous makes the file if it is missing.
    File(PathBuf),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RendezvousLimits {
    pub hosts: Setting<u64>,
    pub hosts_per_ip: Setting<u64>,
    pub joins: Setting<u64>,
    pub joins_per_ip: Setting<u64>,
    pub bytes_per_second: Setting<u64>,
}

pub fn read(field: Field<'_>) -> Option<Rendezvous> {
    field.table(EXAMPLE, |table| {
        let address = |text: &str| url::local_address(text, "udp", "write one like `0.0.0.0:3478`");
        let listen = table.require("listen", LISTEN).and_then(|it| it.parse(address));
        let token = table.require("token", TOKEN).and_then(|it| it.parse_verbatim(token));
        let key = key(table, field.reader);
        let allow_join = table.parse("allow_join", units::boolean).unwrap_or(true);
        let limits = table.get("limits").and_then(|field| field.table("{hosts: 100}", limits));
        Some(Rendezvous {
            listen: listen?,
            token: token?,
            key: key?,
            allow_join,
            limits: limits.unwrap_or_default(),
        })
    })
}

fn key(table: &mut Section<'_>, reader: &ConfigReader<'_>) -> Option<RendezvousKey> {
    match (table.get("tls"), table.get("key_file")) {
        (Some(_), Some(file)) => {
            file.refuse_key("`key_file` has no effect with `tls`", "remove one of them");
            None
        }
        (Some(tls), None) => tls::read_identity(tls).map(RendezvousKey::Tls),
        (None, Some(file)) => file.parse(|name| reader.path(name)).map(RendezvousKey::File),
        (None, None) => Some(RendezvousKey::File(reader.state_path(KEY_FILE))),
    }
}

/// Parses a token that is given on the command line.
pub fn host_token(text: &str) -> Result<Secret, String> {
    token(text).map_err(|error| error.to_string())
}

fn token(text: &str) -> Result<Secret, ValueError> {
    let help = "make one with `openssl rand -hex 32`";
    match text.trim() {
        "" => invalid("the token is empty", help),
        text if text.len() > MAX_TOKEN => {
            invalid(format!("the token is over {MAX_TOKEN} bytes"), help)
        }
        text => Ok(Secret(text.into())),
    }
}

fn limits(table: &mut Section<'_>) -> Option<RendezvousLimits> {
    Some(RendezvousLimits {
        hosts: table.limit("hosts", units::count),
        hosts_per_ip: table.limit("hosts_per_ip", units::count),
        joins: table.limit("joins", units::count),
        joins_per_ip: table.limit("joins_per_ip", units::count),
        bytes_per_second: table.limit("bytes_per_second", units::size),
    })
}

/// Returns the name in `host://NAME`, or `None` if the URL has another scheme.
pub fn host_url(text: &str) -> Option<Result<GameName, ValueError>> {
    let (_, name) = text.split_once("://").filter(|it| it.0.eq_ignore_ascii_case("host"))?;
    let help = "write the host's `--name`, with no port, as in `host://lan-party`";
    Some(
        name.trim_end_matches('/').parse().or_else(|why: GameError| invalid(why.to_string(), help)),
    )
}
