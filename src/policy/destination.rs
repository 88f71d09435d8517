//! Which destinations a client may name: a route's `allow`, and the rule for special addresses.

use std::net::SocketAddr;

use super::allow_index::AllowIndex;
use super::special;
use crate::model::{Reason, Transport};
use crate::net::{AllowEntry, Destination, Host, HostPattern, unwrap_ipv4};

/// A route's `allow`. Names given to it are as [`crate::net::Host`] holds them.
#[derive(Clone, Debug)]
pub struct Allow {
    index: AllowIndex,
    is_empty: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Admitted {
    /// The address that was checked, which the caller must use. IPv4 inside IPv6 has been
    /// unwrapped.
    pub address: SocketAddr,
    /// A single address or an exact name admits it, and not only a range or a wildcard.
    pub exact: bool,
}

impl Allow {
    pub fn new(entries: Vec<AllowEntry>) -> Self {
        Self { is_empty: entries.is_empty(), index: AllowIndex::new(entries) }
    }

    /// Whether some entry could admit this name, so that it is worth resolving.
    pub fn may_resolve(&self, transport: Transport, name: &str, port: u16) -> bool {
        port != 0 && self.index.covering_name(transport, name, port).next().is_some()
    }

    /// `name` is what the client asked for, if it was resolved to `address`.
    pub fn check(
        &self,
        transport: Transport,
        name: Option<&str>,
        address: SocketAddr,
    ) -> Result<Admitted, Reason> {
        let (ip, port) = (unwrap_ipv4(address.ip()), address.port());
        if port == 0 {
            return Err(Reason::BadDestination);
        }
        let by_name = name.map(|name| self.index.covering_name(transport, name, port));
        let by_address = name.is_none().then(|| self.index.covering_address(transport, ip, port));
        let mut covering =
            by_name.into_iter().flatten().chain(by_address.into_iter().flatten()).peekable();
        covering.peek().ok_or(Reason::DestinationDenied)?;

        let special = special::range_of(ip);
        let admits = |hosts: &&HostPattern| match (hosts, special) {
            (_, None) => true,
            (HostPattern::Range(range), Some(special)) => special.contains(range),
            (HostPattern::Name(_), Some(_)) => !special::is_link_local(ip),
            (HostPattern::Suffix(_) | HostPattern::Any, Some(_)) => false,
        };
        let mut admitting = covering.filter(admits).peekable();
        admitting.peek().ok_or(Reason::SpecialAddress)?;
        Ok(Admitted { address: SocketAddr::new(ip, port), exact: admitting.any(is_exact) })
    }

    /// Checks a destination that a token or ticket names, which counts as an exact entry. If
    /// `allow` has entries, the destination must also pass those, by its name or by its address.
    pub fn check_signed(
        &self,
        named: &Destination,
        address: SocketAddr,
    ) -> Result<Admitted, Reason> {
        let Destination { transport, ref host, port } = *named;
        let hosts = match host {
            Host::Address(ip) => HostPattern::Range(unwrap_ipv4(*ip).into()),
            Host::Name(name) => HostPattern::Name(name.clone()),
        };
        let exact = Self::new(vec![AllowEntry { transport, hosts, ports: port..=port }]);
        let admitted = exact.check(transport, host.name(), address)?;
        if !self.is_empty {
            self.check(transport, host.name(), address)
                .or_else(|_| self.check(transport, None, address))?;
        }
        Ok(admitted)
    }
}

fn is_exact(hosts: &HostPattern) -> bool {
    match hosts {
        HostPattern::Range(range) => range.prefix_len() == range.max_prefix_len(),
        HostPattern::Name(_) => true,
        HostPattern::Suffix(_) | HostPattern::Any => false,
    }
}

#[cfg(test)]
#[path = "destination_tests.rs"]
mod tests;
