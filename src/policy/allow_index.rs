//! Finds the entries of `allow` that cover a destination, without a walk over all of them.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use ipnet::IpNet;

use crate::model::{IntervalSet, Transport};
use crate::net::{AllowEntry, HostPattern};

/// An address costs one look-up for each prefix length in use, and a name one for each of its dots.
#[derive(Clone, Debug, Default)]
pub struct AllowIndex {
    ranges: HashMap<IpNet, Group>,
    /// The prefix lengths in `ranges`, for IPv6 and then for IPv4.
    prefix_lengths: [BTreeSet<u8>; 2],
    names: HashMap<Arc<str>, Group>,
    suffixes: HashMap<Arc<str>, Group>,
    any: Option<Group>,
}

/// All the entries that have the same hosts.
#[derive(Clone, Debug)]
struct Group {
    hosts: HostPattern,
    udp_ports: IntervalSet<u16>,
    tcp_ports: IntervalSet<u16>,
}

impl AllowIndex {
    pub fn new(entries: Vec<AllowEntry>) -> Self {
        let mut ports = HashMap::<HostPattern, Vec<(Transport, RangeInclusive<u16>)>>::new();
        for entry in entries {
            ports.entry(entry.hosts).or_default().push((entry.transport, entry.ports));
        }
        let mut index = Self::default();
        for (hosts, ports) in ports {
            let of =
                |wanted| ports.iter().filter(|it| it.0 == wanted).map(|it| it.1.clone()).collect();
            let (udp_ports, tcp_ports) = (of(Transport::Udp), of(Transport::Tcp));
            let group = Group { hosts: hosts.clone(), udp_ports, tcp_ports };
            match hosts {
                HostPattern::Range(range) => {
                    index.prefix_lengths[usize::from(range.addr().is_ipv4())]
                        .insert(range.prefix_len());
                    index.ranges.insert(range.trunc(), group)
                }
                HostPattern::Name(name) => index.names.insert(name, group),
                HostPattern::Suffix(suffix) => index.suffixes.insert(suffix, group),
                HostPattern::Any => index.any.replace(group),
            };
        }
        index
    }

    pub fn covering_address(
        &self,
        transport: Transport,
        ip: IpAddr,
        port: u16,
    ) -> impl Iterator<Item = &HostPattern> {
        let lengths = self.prefix_lengths[usize::from(ip.is_ipv4())].iter();
        let ranges =
            lengths.filter_map(move |&it| self.ranges.get(&IpNet::new(ip, it).ok()?.trunc()));
        ranges.chain(&self.any).filter_map(move |group| group.covering(transport, port))
    }

    /// A range covers no name, so that it never causes a look-up in DNS.
    pub fn covering_name(
        &self,
        transport: Transport,
        name: &str,
        port: u16,
    ) -> impl Iterator<Item = &HostPattern> {
        let suffixes =
            name.match_indices('.').filter_map(|(dot, _)| self.suffixes.get(&name[dot..]));
        let groups = self.names.get(name).into_iter().chain(suffixes).chain(&self.any);
        groups.filter_map(move |group| group.covering(transport, port))
    }
}

impl Group {
    fn covering(&self, transport: Transport, port: u16) -> Option<&HostPattern> {
        let covers = match transport {
            Transport::Udp => self.udp_ports.contains(port),
            Transport::Tcp => self.tcp_ports.contains(port),
            _ => false,
        };
        covers.then_some(&self.hosts)
    }
}
