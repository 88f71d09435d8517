//! Which destinations a client may name: a route's `allow`, and the rule for special addresses.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::special;
use crate::model::{IntervalSet, Reason, Transport};
use crate::net::{AllowEntry, Destination, Host, HostPattern, unwrap_ipv4};

/// A route's `allow`. Names given to it are as [`crate::net::Host`] holds them.
///
/// An address costs one look-up for each prefix length in use, and a name one for each of its dots.
#[derive(Clone, Debug)]
pub struct Allow {
    ports: HashMap<(Transport, HostPattern), IntervalSet<u16>>,
    /// Those of the ranges, for IPv6 and then for IPv4.
    prefix_lengths: [BTreeSet<u8>; 2],
    has_any: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Admitted {
    /// The address that was checked, which the caller must use. IPv4 inside IPv6 has been
    /// unwrapped.
    pub address: SocketAddr,
    /// A single address or an exact name admits it, and not only a range or a wildcard.
    pub exact: bool,
}

impl Allow {
    pub fn new(entries: Vec<AllowEntry>) -> Self {
        let has_any = entries.iter().any(|entry| entry.hosts == HostPattern::Any);
        let (mut grouped, mut prefix_lengths) =
            (HashMap::<_, Vec<_>>::new(), [const { BTreeSet::new() }; 2]);
        for AllowEntry { transport, mut hosts, ports } in entries {
            if let HostPattern::Range(range) = &mut hosts {
                *range = range.trunc();
                prefix_lengths[usize::from(range.addr().is_ipv4())].insert(range.prefix_len());
            }
            grouped.entry((transport, hosts)).or_default().push(ports);
        }
        let ports = grouped.into_iter().map(|(key, ports)| (key, IntervalSet::from_iter(ports)));
        Self { ports: ports.collect(), prefix_lengths, has_any }
    }

    /// Whether some entry could admit this name, so that it is worth resolving.
    pub fn may_resolve(&self, transport: Transport, name: &str, port: u16) -> bool {
        port != 0 && self.covering(transport, patterns_of(name), port).next().is_some()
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
        // A range covers no name, so that it never causes a look-up in DNS.
        let ranges = self.ranges_of(ip).filter(|_| name.is_none());
        let patterns = name.into_iter().flat_map(patterns_of).chain(ranges);
        let mut covering = self.covering(transport, patterns, port).peekable();
        covering.peek().ok_or(Reason::DestinationDenied)?;

        let special = special::range_of(ip);
        let admits = |hosts: &HostPattern| match (hosts, special) {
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
        if !self.ports.is_empty() {
            self.check(transport, host.name(), address)
                .or_else(|_| self.check(transport, None, address))?;
        }
        Ok(admitted)
    }

    /// Those of `patterns`, and `*`, that have an entry with this transport and port.
    fn covering(
        &self,
        transport: Transport,
        patterns: impl Iterator<Item = HostPattern>,
        port: u16,
    ) -> impl Iterator<Item = HostPattern> {
        patterns.chain(self.has_any.then_some(HostPattern::Any)).filter(move |hosts| {
            self.ports.get(&(transport, hosts.clone())).is_some_and(|ports| ports.contains(port))
        })
    }

    fn ranges_of(&self, ip: IpAddr) -> impl Iterator<Item = HostPattern> {
        let lengths = self.prefix_lengths[usize::from(ip.is_ipv4())].iter();
        lengths.map(move |&length| HostPattern::Range(IpNet::new_assert(ip, length).trunc()))
    }
}

/// The name itself, and each of its suffixes.
fn patterns_of(name: &str) -> impl Iterator<Item = HostPattern> {
    let suffixes = name.match_indices('.').map(|(dot, _)| HostPattern::Suffix(name[dot..].into()));
    suffixes.chain([HostPattern::Name(name.into())])
}

fn is_exact(hosts: HostPattern) -> bool {
    match hosts {
        HostPattern::Range(range) => range.prefix_len() == range.max_prefix_len(),
        HostPattern::Name(_) => true,
        HostPattern::Suffix(_) | HostPattern::Any => false,
    }
}

#[cfg(test)]
#[path = "destination_tests.rs"]
mod tests;
