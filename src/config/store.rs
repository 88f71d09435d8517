//! The `store` key: a folder, or the URL of a Redis. No error repeats any of the URL.

use std::path::PathBuf;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use rustls::ClientConfig;

use super::field::ConfigReader;
use super::problems::{ValueError, invalid};
use super::{tls, url};
use crate::model::Secret;
use crate::net::Host;

const REDIS_PORT: u16 = 6379;

#[derive(Clone, Debug, PartialEq)]
pub enum Storage {
    Folder(PathBuf),
    Redis(Redis),
}

/// A Redis server. It is displayed without its user and password.
#[derive(Clone, derive_more::Debug, derive_more::Display)]
#[debug("{self}")]
#[display("{}://{host}:{port}/{database}", if tls.is_some() { "rediss" } else { "redis" })]
pub struct Redis {
    pub host: Host,
    pub port: u16,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub database: u16,
    pub tls: Option<Arc<ClientConfig>>,
}

pub fn storage(text: &str, reader: &ConfigReader<'_>) -> Result<Storage, ValueError> {
    let (scheme, rest) = text.split_once("://").unwrap_or_default();
    match &*scheme.to_ascii_lowercase() {
        "file" if !rest.is_empty() => reader.folder(rest).map(Storage::Folder),
        "redis" => redis(rest, None).map(Storage::Redis),
        "rediss" => {
            let help = "install `ca-certificates`, or name a file in SSL_CERT_FILE";
            let roots = tls::system_roots().map_err(|found| ValueError::new(found, help))?;
            redis(rest, Some(tls::client(roots))).map(Storage::Redis)
        }
        _ => invalid(
            "this is not a store",
            "write `file://FOLDER`, `redis://HOST` or `rediss://HOST`, or leave it out for memory",
        ),
    }
}

/// `USER:PASSWORD@HOST:PORT/DATABASE`. The last `@` ends the password, so few need encoding.
fn redis(text: &str, tls: Option<Arc<ClientConfig>>) -> Result<Redis, ValueError> {
    let (login, place) = text.rsplit_once('@').unwrap_or((":", text));
    let Some((user, password)) = login.split_once(':') else {
        let help = "write `:PASSWORD@` or `USER:PASSWORD@`";
        return invalid("there is no `:` before the password", help);
    };
    let (user, password) = (decoded(user)?, decoded(password)?);
    // A user with no password still has to log in.
    let password = password.or_else(|| user.as_ref().map(|_| String::new())).map(Secret);
    if place.contains(['?', '#']) {
        return invalid("a store's URL takes no options", "end it after the database");
    }
    let (authority, database) = place.split_once('/').unwrap_or((place, ""));
    let (host, port) = url::split_port(authority)?;
    let port = port.map_or(Ok(REDIS_PORT), url::port)?;
    let Some(database) = url::number(if database.is_empty() { "0" } else { database }) else {
        return invalid("the database is not a number", "write one, as in `/0`");
    };
    Ok(Redis { host: url::host(host)?, port, user, password, database, tls })
}

fn decoded(text: &str) -> Result<Option<String>, ValueError> {
    let text = percent_decode_str(text).decode_utf8().map_err(|_| {
        ValueError::new(
            "the user or password is not UTF-8 once it is decoded",
            "write a `%` as `%25`",
        )
    })?;
    Ok((!text.is_empty()).then(|| text.into()))
}

impl PartialEq for Redis {
    fn eq(&self, other: &Self) -> bool {
        (self.to_string(), &self.user, &self.password)
            == (other.to_string(), &other.user, &other.password)
    }
}
