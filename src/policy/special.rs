//! Special-purpose addresses: those that are not ordinary hosts on the Internet.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

const RANGES: [IpNet; 21] = [
    v4([0, 0, 0], 8),        // this network
    v4([10, 0, 0], 8),       // private
    v4([100, 64, 0], 10),    // carrier-grade NAT
    v4([127, 0, 0], 8),      // loopback
    v4([169, 254, 0], 16),   // link-local
    v4([172, 16, 0], 12),    // private
    v4([192, 0, 0], 24),     // protocol assignments
    v4([192, 0, 2], 24),     // documentation
    v4([192, 88, 99], 24),   // 6to4 relays
    v4([192, 168, 0], 16),   // private
    v4([198, 18, 0], 15),    // benchmarking
    v4([198, 51, 100], 24),  // documentation
    v4([203, 0, 113], 24),   // documentation
    v4([224, 0, 0], 4),      // multicast
    v4([240, 0, 0], 4),      // reserved, and broadcast
    v6([0, 0], 3),           // below global unicast
    v6([0x2001, 0], 23),     // protocol assignments, Teredo among them
    v6([0x2001, 0xdb8], 32), // documentation
    v6([0x3fff, 0], 20),     // documentation
    v6([0x4000, 0], 2),      // above global unicast
    v6([0x8000, 0], 1),      // likewise: unique local, link-local, multicast
];

/// The special range that holds `ip`, which has been through [`crate::net::unwrap_ipv4`].
pub fn range_of(ip: IpAddr) -> Option<&'static IpNet> {
    RANGES.iter().find(|range| range.contains(&ip))
}

pub fn is_special(ip: IpAddr) -> bool {
    range_of(crate::net::unwrap_ipv4(ip)).is_some()
}

/// Where clouds keep their metadata services.
pub fn is_link_local(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    }
}

const fn v4([a, b, c]: [u8; 3], length: u8) -> IpNet {
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(a, b, c, 0)), length)
}

const fn v6([a, b]: [u16; 2], length: u8) -> IpNet {
    IpNet::new_assert(IpAddr::V6(Ipv6Addr::new(a, b, 0, 0, 0, 0, 0, 0)), length)
}
