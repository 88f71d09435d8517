//! A server as the API, the metrics and scripts show it.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::{Availability, Health, PoolEntry, Preference, ProbeHistory, ServerReport};
use crate::net::{Host, Server};

/// One address of a listed server, or its name while that has none.
pub struct ServerStatus {
    /// As it is listed.
    pub server: Server,
    pub ip: Option<IpAddr>,
    pub is_fallback: bool,
    pub is_drained: bool,
    pub sessions: usize,
    /// Empty on a route without a health check.
    pub probes: ProbeHistory,
}

impl ServerStatus {
    pub(super) fn all_of(
        entry: &PoolEntry,
        availability: &Availability,
        has_probes: bool,
    ) -> Vec<Self> {
        let (member, addresses) = (&entry.member, entry.member.addresses());
        let status = |ip, health: &Health| Self {
            server: member.server.clone(),
            ip,
            is_fallback: entry.preference == Preference::FALLBACK,
            is_drained: availability.is_drained(&member.server, ip),
            sessions: health.sessions(),
            probes: if has_probes { health.probes.lock().clone() } else { ProbeHistory::default() },
        };
        match addresses.is_empty() {
            true => vec![status(None, &member.health)],
            false => addresses.iter().map(|(ip, health)| status(Some(*ip), health)).collect(),
        }
    }

    /// The URL with the address in place of a name.
    pub fn url(&self) -> String {
        let host = self.ip.map_or_else(|| self.server.host.clone(), Host::Address);
        Server { host, ..self.server.clone() }.to_string()
    }

    pub fn is_at(&self, host: &Host, port: u16) -> bool {
        let is_its_host =
            *host == self.server.host || self.ip.map(Host::Address).as_ref() == Some(host);
        is_its_host && port == self.server.port()
    }

    /// That of the last probe, if it succeeded.
    pub fn round_trip(&self) -> Option<Duration> {
        self.probes.last.as_ref()?.1.as_ref().ok().copied()
    }

    /// What the server has said, unless it has gone down since.
    pub fn current_report(&self) -> Option<&Arc<ServerReport>> {
        self.probes.report.as_ref().filter(|_| self.probes.is_up() == Some(true))
    }
}
