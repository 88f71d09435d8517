//! The addresses of a room: a /24 inside 10.0.0.0/8.

use std::net::{IpAddr, Ipv4Addr};

use crate::config::MAX_MEMBERS;
use crate::model::RoomId;

const PROXY: u8 = 254;
const BROADCAST: u8 = 255;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, derive_more::Display)]
#[display("{}/24", self.address(0))]
pub struct Subnet(u16);

/// Whom an address stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Recipient {
    Member(Ipv4Addr),
    /// The host with this index in `lan.servers`.
    Server(usize),
    Everyone,
}

impl Subnet {
    /// `None` unless `ip` could be a member's.
    pub fn of(ip: Ipv4Addr) -> Option<Self> {
        let [10, high, low, host] = ip.octets() else { return None };
        (1..=MAX_MEMBERS).contains(&host.into()).then_some(Self(u16::from_be_bytes([high, low])))
    }

    /// Every subnet, beginning with one that depends on the room.
    pub fn all_from(RoomId(id): RoomId) -> impl Iterator<Item = Self> {
        (0..=u16::MAX).map(move |step| Self((id as u16).wrapping_add(step)))
    }

    pub fn members(self) -> impl Iterator<Item = Ipv4Addr> {
        (1..=MAX_MEMBERS as u8).map(move |host| self.address(host))
    }

    pub fn server(self, index: usize) -> Ipv4Addr {
        self.address((MAX_MEMBERS + 1 + index) as u8)
    }

    /// The source of what a script sends in answer to a broadcast.
    pub fn proxy(self) -> Ipv4Addr {
        self.address(PROXY)
    }

    pub fn recipient(self, ip: IpAddr) -> Option<Recipient> {
        let IpAddr::V4(ip) = ip else { return None };
        let host = ip.octets()[3];
        match usize::from(host) {
            _ if is_broadcast(ip.into()) => Some(Recipient::Everyone),
            _ if ip != self.address(host) => None,
            1..=MAX_MEMBERS => Some(Recipient::Member(ip)),
            host => host.checked_sub(MAX_MEMBERS + 1).map(Recipient::Server),
        }
    }

    fn address(self, host: u8) -> Ipv4Addr {
        let [high, low] = self.0.to_be_bytes();
        Ipv4Addr::new(10, high, low, host)
    }
}

/// A game may have a broadcast address of any subnet built in, or search by multicast. All of those
/// reach the whole room.
pub fn is_broadcast(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V4(ip) if ip.octets()[3] == BROADCAST || ip.is_multicast())
}

#[cfg(test)]
mod tests {
    use super::Recipient::{Everyone, Member, Server};
    use super::*;

    #[test]
    fn no_address_outside_the_subnet_is_anyones() {
        let subnet = Subnet::of([10, 7, 8, 1].into()).unwrap();
        for (address, recipient) in [
            ("10.7.8.200", Some(Member([10, 7, 8, 200].into()))),
            ("10.7.8.201", Some(Server(0))),
            ("10.7.8.255", Some(Everyone)),
            ("255.255.255.255", Some(Everyone)),
            ("192.168.1.255", Some(Everyone)),
            ("239.255.255.250", Some(Everyone)),
            ("10.7.8.0", None),
            ("10.7.9.1", None),
            ("10.7.9.201", None),
            ("127.0.0.1", None),
            ("169.254.169.254", None),
            ("::ffff:10.7.8.1", None),
        ] {
            assert_eq!(subnet.recipient(address.parse().unwrap()), recipient, "{address}");
        }
    }
}
