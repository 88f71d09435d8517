//! `rendezvous`, and the routes that lead to its hosts.

use std::net::SocketAddr;
use std::sync::Arc;

use rustls::sign::CertifiedKey;

use super::field::{Field, Table};
use super::problems::Fault;
use super::route::limit;
use super::{Secret, Setting, tls, units, url};
use crate::model::{BadGame, GameName};

const LISTEN: &str = "0.0.0.0:3478";
const TOKEN: &str = "${TOLLBRIDGE_RENDEZVOUS_TOKEN}";
pub const EXAMPLE: &str = "rendezvous: {listen: 0.0.0.0:3478, token: ...}";
/// It has to fit in a host's first message.
const MAX_TOKEN: usize = 1024;

#[derive(Clone, Debug)]
pub struct Rendezvous {
    pub listen: SocketAddr,
    pub token: Secret,
    /// Unset: a key that is derived from the token.
    pub identity: Option<Arc<CertifiedKey>>,
    pub allow_join: bool,
    pub limits: RendezvousLimits,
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
        let listen = table.require("listen", LISTEN).and_then(|it| it.parse(url::rendezvous));
        let token = table.require("token", TOKEN).and_then(|it| it.parse(token));
        let identity = table.get("tls").map(tls::read_identity);
        let allow_join = table.parse("allow_join", units::truth).unwrap_or(true);
        let limits = table.get("limits").and_then(|field| field.table("{hosts: 100}", limits));
        Some(Rendezvous {
            listen: listen?,
            token: token?,
            identity: identity.flatten(),
            allow_join,
            limits: limits.unwrap_or_default(),
        })
    })
}

/// As it stands on a command line.
pub fn host_token(text: &str) -> Result<Secret, String> {
    token(text).map_err(|fault| fault.to_string())
}

fn token(text: &str) -> Result<Secret, Fault> {
    let help = "make one with `openssl rand -hex 32`";
    match text.trim() {
        "" => Err(Fault::new("the token is empty", help)),
        text if text.len() > MAX_TOKEN => {
            Err(Fault::new(format!("the token is over {MAX_TOKEN} bytes"), help))
        }
        text => Ok(Secret(text.into())),
    }
}

fn limits(table: &mut Table<'_>) -> Option<RendezvousLimits> {
    Some(RendezvousLimits {
        hosts: limit(table, "hosts", units::count),
        hosts_per_ip: limit(table, "hosts_per_ip", units::count),
        joins: limit(table, "joins", units::count),
        joins_per_ip: limit(table, "joins_per_ip", units::count),
        bytes_per_second: limit(table, "bytes_per_second", units::size),
    })
}

/// The name in `host://NAME`, or nothing if the URL has another scheme.
pub fn host_url(text: &str) -> Option<Result<GameName, Fault>> {
    let (_, name) = text.split_once("://").filter(|it| it.0.eq_ignore_ascii_case("host"))?;
    let help = "write the host's `--name`, with no port, as in `host://lan-party`";
    Some(
        name.trim_end_matches('/')
            .parse()
            .map_err(|why: BadGame| Fault::new(why.to_string(), help)),
    )
}
