//! How much one address, and all together, may ask of the rendezvous.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;

use crate::config::RendezvousLimits;
use crate::model::{Bucket, Moment, Rate, Setting};
use crate::net::Clients;
use crate::policy::client_prefix;

const BUCKETS: usize = 4096;

/// A rate for each address, in a table that forged ones cannot grow: addresses with the same
/// secret hash share a bucket.
pub struct PerAddress {
    rate: Rate,
    buckets: Box<[Bucket]>,
    hasher: RandomState,
}

/// How many hosts, or joins, there may be.
pub struct Cap {
    total: Option<u64>,
    per_ip: Setting<u64>,
    default_per_ip: u64,
}

impl PerAddress {
    pub fn new(rate: Rate) -> Self {
        let buckets = (0..BUCKETS).map(|_| Bucket::default()).collect();
        Self { rate, buckets, hasher: RandomState::new() }
    }

    pub fn take(&self, ip: IpAddr, now: Moment) -> bool {
        self.buckets[self.hasher.hash_one(client_prefix(ip)) as usize % BUCKETS]
            .take(1, self.rate, now)
    }
}

impl Cap {
    pub fn on_hosts(limits: &RendezvousLimits) -> Self {
        Self { total: limits.hosts.or(256), per_ip: limits.hosts_per_ip, default_per_ip: 8 }
    }

    pub fn on_joins(limits: &RendezvousLimits) -> Self {
        Self { total: limits.joins.or(1024), per_ip: limits.joins_per_ip, default_per_ip: 16 }
    }

    pub fn has_room(&self, newcomer: IpAddr, present: impl Iterator<Item = IpAddr>) -> bool {
        let is_shared = || Clients::default().shared.contains(newcomer);
        let per_ip = match self.per_ip {
            Setting::Default if is_shared() => None,
            setting => setting.or(self.default_per_ip),
        };
        let (all, alike) = present.fold((0, 0), |(all, alike), ip| {
            (all + 1, alike + u64::from(client_prefix(ip) == client_prefix(newcomer)))
        });
        self.total.is_none_or(|most| all < most) && per_ip.is_none_or(|most| alike < most)
    }
}

/// The relay's rate limit for each join, in each direction.
pub fn relay_rate(limits: &RendezvousLimits) -> Option<Rate> {
    limits.bytes_per_second.or(1 << 20).map(Rate::per_second)
}

#[cfg(test)]
mod tests {
    use std::iter::repeat_n;

    use super::*;

    #[test]
    fn a_default_cap_per_address_covers_a_slash_64_and_skips_shared_addresses() {
        let has_room = |limits, newcomer: &str, present: &str, count| {
            let present = repeat_n(present.parse().unwrap(), count);
            Cap::on_hosts(&limits).has_room(newcomer.parse().unwrap(), present)
        };
        let default = RendezvousLimits::default();
        assert!(has_room(default, "192.0.2.1", "192.0.2.1", 7));
        assert!(!has_room(default, "192.0.2.1", "192.0.2.1", 8));
        assert!(!has_room(default, "2001:db8::1", "2001:db8::2", 8));
        assert!(has_room(default, "192.0.2.1", "192.0.2.2", 255));
        assert!(!has_room(default, "192.0.2.1", "192.0.2.2", 256));
        assert!(has_room(default, "10.0.0.1", "10.0.0.1", 8));
        let chosen = RendezvousLimits { hosts_per_ip: Setting::Chosen(8), ..default };
        assert!(!has_room(chosen, "10.0.0.1", "10.0.0.1", 8));
    }
}
