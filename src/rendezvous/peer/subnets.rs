//! Finds the local addresses at which two peers behind one NAT may reach each other.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

use crate::rendezvous::protocol::{LOCAL_ADDRESSES, PeerIntroduction};

/// This machine's addresses, each with its subnet.
pub struct Subnets(Vec<IpNet>);

impl Subnets {
    /// Link-local IPv6 is left out: it means nothing without its interface.
    pub fn discover() -> Self {
        let interfaces = pnet::datalink::interfaces();
        let live = interfaces.iter().filter(|it| it.is_running() && !it.is_loopback());
        let subnets =
            live.flat_map(|it| &it.ips).filter_map(|it| IpNet::new(it.ip(), it.prefix()).ok());
        let is_scoped =
            |it: &IpNet| matches!(it.addr(), IpAddr::V6(ip) if ip.is_unicast_link_local());
        let mut subnets: Vec<_> = subnets.filter(|it| !is_scoped(it)).collect();
        subnets.sort_by_key(|it| it.addr().is_ipv6());
        Self(subnets)
    }

    /// The local addresses to offer a peer, for a socket on this port.
    pub fn offer(&self, port: u16) -> Vec<SocketAddr> {
        self.0.iter().take(LOCAL_ADDRESSES).map(|it| (it.addr(), port).into()).collect()
    }

    /// The addresses to probe. An address that the peer claims is used only if it is a single
    /// machine on one of our subnets.
    pub fn candidates(&self, peer: &PeerIntroduction) -> Vec<SocketAddr> {
        let claimed = peer.local.iter().flatten().take(LOCAL_ADDRESSES).copied();
        let near = claimed.filter(|it| it.port() != 0 && self.has_machine(it.ip()));
        let mut candidates: Vec<_> = near.chain([peer.address]).collect();
        candidates.sort();
        candidates.dedup();
        candidates
    }

    fn has_machine(&self, ip: IpAddr) -> bool {
        let is_edge = |subnet: &IpNet| {
            subnet.max_prefix_len() - subnet.prefix_len() > 1
                && [subnet.network(), subnet.broadcast()].contains(&ip)
        };
        self.0.iter().any(|subnet| subnet.contains(&ip)) && !self.0.iter().any(is_edge)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rendezvous::keys::KeyPair;

    fn candidates(claimed: &[&str]) -> Vec<String> {
        let subnets =
            Subnets(["192.168.1.10/24", "fd00::1/64"].map(|it| it.parse().unwrap()).into());
        let peer = PeerIntroduction {
            circuit: [0; 8],
            key: KeyPair::random().fingerprint(),
            address: "203.0.113.7:4000".parse().unwrap(),
            local: Some(claimed.iter().map(|it| it.parse().unwrap()).collect()),
        };
        let mut found: Vec<_> = subnets.candidates(&peer).iter().map(ToString::to_string).collect();
        assert_eq!(found.extract_if(.., |it| it == "203.0.113.7:4000").count(), 1);
        found
    }

    #[test]
    fn a_peer_cannot_aim_punches_beyond_our_subnets() {
        assert_eq!(candidates(&["192.168.1.2:9", "[fd00::2]:9"]), ["192.168.1.2:9", "[fd00::2]:9"]);
        let far = ["192.168.2.2:9", "198.51.100.1:53", "127.0.0.1:9", "224.0.0.1:9", "0.0.0.0:9"];
        let odd = ["192.168.1.255:9", "192.168.1.0:9", "192.168.1.2:0", "[::ffff:192.168.1.2]:9"];
        for claimed in far.into_iter().chain(odd) {
            assert_eq!(candidates(&[claimed]), [""; 0], "{claimed}");
        }
    }

    #[test]
    fn four_are_tried_at_most_and_each_once() {
        let many: Vec<_> = (1..100).map(|n| format!("192.168.1.{n}:9")).collect();
        assert_eq!(candidates(&many.iter().map(|it| &**it).collect::<Vec<_>>()), many[..4]);
        assert_eq!(candidates(&["192.168.1.2:9"; 4]), ["192.168.1.2:9"]);
    }
}
