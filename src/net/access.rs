//! The entries of a route's access lists: `allow`, `origins` and `clients`.

use std::ops::RangeInclusive;
use std::path::PathBuf;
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
    /// `None` allows everyone.
    pub allow: Option<ClientSet>,
    pub deny: ClientSet,
    /// Addresses that many players may share, as behind a NAT.
    pub shared: AddressSet,
}

/// The ranges and the lists that `clients.allow` or `clients.deny` names.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClientSet {
    pub ranges: AddressSet,
    pub lists: Vec<ListFile>,
}

/// An entry of the top-level key `lists`.
#[derive(Clone, Debug, PartialEq)]
pub struct ListFile {
    pub name: Arc<str>,
    pub path: PathBuf,
}

impl Default for Clients {
    /// By default the private ranges are shared, since a front end, a container's gateway or a
    /// carrier's NAT is likely to be there.
    fn default() -> Self {
        let ipv4 =
            ["127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"];
        let ranges = ipv4.into_iter().chain(["::1/128", "fc00::/7"]);
        let shared = ranges.map(|range| range.parse().expect("these are ranges")).collect();
        Self { allow: None, deny: ClientSet::default(), shared }
    }
}
