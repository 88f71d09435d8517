//! The entries of a route's access lists: `allow`, `origins` and `clients`.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;
use std::sync::Arc;

use ipnet::IpNet;

use crate::model::{AddressSet, Transport};

/// Destinations that clients may name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AllowEntry {
    /// UDP or TCP.
    pub transport: Transport,
    pub hosts: HostPattern,
    pub ports: RangeInclusive<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum HostPattern {
    /// A range. A single address is a range of one.
    Range(IpNet),
    Name(Arc<str>),
    /// `*.example.org`, held as `.example.org`.
    Suffix(Arc<str>),
    Any,
}

/// An entry of `origins`, in lower case and as browsers send it: no default port, no final slash.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// `*`
    Any,
    /// `none`: a client that sends no origin, so not a browser.
    Absent,
    Exact(String),
    /// `https://*.example.org`, held as `https://` and `.example.org`.
    Subdomains {
        scheme: String,
        suffix: String,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Clients {
    /// `None` allows everyone. The set is never empty.
    pub allow: Option<AddressSet>,
    pub deny: AddressSet,
    /// Addresses that many players may share, as behind a NAT.
    pub shared: AddressSet,
}

impl Default for Clients {
    /// By default the private ranges are shared, since a front end, a container's gateway or a
    /// carrier's NAT is likely to be there.
    fn default() -> Self {
        let v4 = |a, b, length| IpNet::new_assert(Ipv4Addr::new(a, b, 0, 0).into(), length);
        let shared = [
            v4(127, 0, 8),
            v4(10, 0, 8),
            v4(172, 16, 12),
            v4(192, 168, 16),
            v4(100, 64, 10),
            IpNet::new_assert(Ipv6Addr::LOCALHOST.into(), 128),
            IpNet::new_assert(Ipv6Addr::new(0xfc00, 0, 0, 0, 0, 0, 0, 0).into(), 7),
        ];
        Self { allow: None, deny: AddressSet::default(), shared: shared.into_iter().collect() }
    }
}
