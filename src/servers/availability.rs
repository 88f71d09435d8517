//! Which servers may take a new session: those that are neither down nor drained.
//!
//! A drained server is a key in the store, so it stays drained across a restart and in a fleet.

use std::net::IpAddr;

use super::Health;
use crate::model::Moment;
use crate::net::{Host, Server};
use crate::store::{Store, Value, WriteError};

const KEY_PREFIX: &str = "drain:";
/// Only this value drains a server, so a client that can choose a script's store key cannot drain one.
const MARK: &[u8] = b"drained";

#[derive(Default)]
pub struct Availability {
    drained: Vec<(Host, u16)>,
    /// Without a health check, what earlier probes found is out of date.
    has_probes: bool,
}

impl Availability {
    pub(super) fn read(store: &Store, has_probes: bool, now: Moment) -> Self {
        let marked = (store.list(KEY_PREFIX.as_bytes(), now))
            .filter(|(_, entry)| matches!(&entry.value, Value::Bytes(text) if **text == *MARK));
        let server = |key: &[u8]| host_and_port(str::from_utf8(&key[KEY_PREFIX.len()..]).ok()?);
        Self { drained: marked.filter_map(|(key, _)| server(&key)).collect(), has_probes }
    }

    /// `health` is that of the server's address `ip`.
    pub fn admits(&self, server: &Server, ip: IpAddr, health: &Health) -> bool {
        let is_down = self.has_probes && health.probes.lock().is_up() == Some(false);
        !is_down && !self.is_drained(server, Some(ip))
    }

    /// Whether it is drained by its name, or by its address `ip`.
    pub fn is_drained(&self, server: &Server, ip: Option<IpAddr>) -> bool {
        let is_its =
            |host: &Host| *host == server.host || Some(host) == ip.map(Host::Address).as_ref();
        self.drained.iter().any(|(host, port)| *port == server.port() && is_its(host))
    }
}

/// Stops or resumes sending new sessions to a server, on every route.
pub fn set_drained(
    store: &Store,
    (host, port): (&Host, u16),
    is_drained: bool,
    now: Moment,
) -> Result<(), WriteError> {
    let key = format!("{KEY_PREFIX}{host}:{port}");
    store.set(key.as_bytes(), is_drained.then(|| Value::Bytes(MARK.into())), None, now)
}

/// Reads `HOST:PORT`, which may be written as a URL.
pub fn host_and_port(text: &str) -> Option<(Host, u16)> {
    let authority = text.split_once("://").map_or(text, |(_, rest)| rest).split('/').next()?;
    let (host, port) = authority.rsplit_once(':')?;
    Some((host.parse().ok()?, port.parse().ok()?))
}
