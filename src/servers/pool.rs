//! The servers of one listening port, and the choice of one for a new session.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use derive_more::Deref;
use parking_lot::Mutex;

use super::{Availability, Health};
use crate::model::Moment;
use crate::net::{Host, Server};

/// How many of one name's addresses are used.
const MAX_ADDRESSES: usize = 256;

/// In the order of the route's list, with the fallback servers last.
#[derive(Default, Deref)]
pub struct Pool(pub(super) Vec<PoolEntry>);

#[derive(Clone)]
pub struct PoolEntry {
    pub member: Arc<PoolMember>,
    pub preference: Preference,
}

/// As in an SRV record: the lowest priority is used, and its servers share sessions by weight.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Preference {
    pub priority: u32,
    pub weight: u16,
}

/// One server of a list. It outlasts reloads, and lasts as long as it is listed or has a session.
pub struct PoolMember {
    /// The server, with its port range narrowed to one port.
    pub server: Server,
    /// That of the server as a whole, whichever of its addresses was tried.
    pub health: Health,
    addresses: Mutex<Addresses>,
}

#[derive(Default)]
struct Addresses {
    /// As of the last look-up.
    current: Vec<(IpAddr, Arc<Health>)>,
    /// Also those that sessions still use, and a few that the name has given before.
    known: HashMap<IpAddr, Arc<Health>>,
}

/// Counts as one of a server's sessions until it is dropped.
#[derive(Deref)]
pub struct Lease {
    #[deref]
    member: Arc<PoolMember>,
    address: Option<Arc<Health>>,
}

impl Preference {
    pub const USUAL: Self = Self { priority: 0, weight: 1 };
    pub const FALLBACK: Self = Self { priority: u32::MAX, weight: 1 };
}

impl Pool {
    /// Leases the best available server whose position is not in `tried`, and adds it there. The
    /// one at `preferred` is best unless it is failing.
    pub fn lease(
        &self,
        tried: &mut Vec<usize>,
        preferred: Option<usize>,
        availability: &Availability,
        now: Moment,
    ) -> Option<Lease> {
        let preferred = preferred.filter(|&position| !self[position].member.health.is_failing(now));
        let rank = |position: usize| {
            Some((Some(position) != preferred, self[position].rank(availability, now)?, position))
        };
        let untried = (0..self.len()).filter(|position| !tried.contains(position));
        let (.., best) = untried.filter_map(rank).min()?;
        tried.push(best);
        Some(Lease::new(self[best].member.clone()))
    }

    /// The available servers, in the order in which [`lease`](Self::lease) would take them.
    pub fn ranked(&self, availability: &Availability, now: Moment) -> Vec<Arc<PoolMember>> {
        let rank = |entry: &PoolEntry| Some((entry.rank(availability, now)?, entry.member.clone()));
        let mut ranked: Vec<_> = self.iter().filter_map(rank).collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.into_iter().map(|(_, member)| member).collect()
    }
}

impl PoolEntry {
    /// The lowest is the best, and a server that takes no new session has none. Of servers that are
    /// failing, the best is the one that failed longest ago.
    fn rank(&self, availability: &Availability, now: Moment) -> Option<(u64, u32, u64)> {
        let (member, Preference { priority, weight }) = (&self.member, self.preference);
        // A weight of 0 gets a very small share, as RFC 2782 asks.
        let capacity = member.capacity(availability)? as u64 * (100 * u64::from(weight)).max(1);
        let load = ((member.health.sessions() as u64 + 1) << 32) / capacity;
        Some((member.health.failing_until.load(Relaxed).max(now.nanos()), priority, load))
    }
}

impl PoolMember {
    pub(super) fn new(server: Server) -> Self {
        let member = Self { server, health: Health::default(), addresses: Mutex::default() };
        if let Host::Address(ip) = member.server.host {
            member.set_addresses(&[ip]);
        }
        member
    }

    pub fn set_addresses(&self, answers: &[IpAddr]) {
        let with_health = |&ip| (ip, self.health_of(ip));
        let current = answers.iter().take(MAX_ADDRESSES).map(with_health).collect();
        self.addresses.lock().current = current;
    }

    /// Those of the last look-up.
    pub fn addresses(&self) -> Vec<(IpAddr, Arc<Health>)> {
        self.addresses.lock().current.clone()
    }

    /// The addresses that may take a new session, best first. IPv6 is used only if IPv4 fails.
    pub fn ranked_addresses(
        &self,
        preferred: Option<IpAddr>,
        availability: &Availability,
        now: Moment,
    ) -> Vec<IpAddr> {
        let mut addresses = self.addresses();
        addresses.retain(|(ip, health)| availability.admits(&self.server, *ip, health));
        addresses.sort_by_cached_key(|(ip, health)| {
            (health.is_failing(now), Some(*ip) != preferred, ip.is_ipv6(), health.sessions())
        });
        addresses.into_iter().map(|(ip, _)| ip).collect()
    }

    /// Whether this server is at `ip`, or has been lately.
    pub fn has_address(&self, ip: IpAddr) -> bool {
        self.addresses.lock().known.contains_key(&ip)
    }

    pub fn health_of(&self, ip: IpAddr) -> Arc<Health> {
        let Addresses { known, current } = &mut *self.addresses.lock();
        if !known.contains_key(&ip) && known.len() >= 2 * current.len().max(8) {
            known.retain(|_, health| Arc::strong_count(health) > 1);
        }
        known.entry(ip).or_default().clone()
    }

    /// How many addresses share the server's sessions. A name that has none yet counts as one.
    fn capacity(&self, availability: &Availability) -> Option<usize> {
        let current = &self.addresses.lock().current;
        if current.is_empty() {
            return (!availability.is_drained(&self.server, None)).then_some(1);
        }
        let usable = current.iter().filter(|(ip, it)| availability.admits(&self.server, *ip, it));
        let (ipv4, all) =
            usable.fold((0, 0), |(ipv4, all), (ip, _)| (ipv4 + usize::from(ip.is_ipv4()), all + 1));
        [ipv4, all].into_iter().find(|&count| count > 0)
    }
}

impl Lease {
    pub fn new(member: Arc<PoolMember>) -> Self {
        member.health.sessions.fetch_add(1, Relaxed);
        Self { member, address: None }
    }

    /// Counts the session on one of the server's addresses too.
    pub fn assign(&mut self, ip: IpAddr) {
        let health = self.member.health_of(ip);
        health.sessions.fetch_add(1, Relaxed);
        self.address.replace(health).map(|earlier| earlier.sessions.fetch_sub(1, Relaxed));
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.member.health.sessions.fetch_sub(1, Relaxed);
        self.address.take().map(|health| health.sessions.fetch_sub(1, Relaxed));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Transport;
    use crate::servers::health::PENALTY;

    /// Servers at the ports 0, 1, 2 and so on, each with its priority and weight.
    fn pool(preferences: &[(u32, u16)]) -> Pool {
        let entry = |(port, &(priority, weight))| {
            let server = Server::plain(Transport::Udp, Host::Name("game".into()), port);
            let preference = Preference { priority, weight };
            PoolEntry { member: PoolMember::new(server).into(), preference }
        };
        Pool((0..).zip(preferences).map(entry).collect())
    }

    fn lease(pool: &Pool, now: Moment) -> Lease {
        pool.lease(&mut Vec::new(), None, &Availability::default(), now).unwrap()
    }

    fn shares(pool: &Pool, sessions: usize) -> Vec<usize> {
        let _leases: Vec<_> = (0..sessions).map(|_| lease(pool, Moment::START)).collect();
        pool.iter().map(|entry| entry.member.health.sessions()).collect()
    }

    #[test]
    fn the_least_loaded_is_taken_unless_it_is_failing() {
        let pool = pool(&[(0, 1), (0, 1)]);
        let (first, second) = (lease(&pool, Moment::START), lease(&pool, Moment::START));
        assert_eq!((first.server.port(), second.server.port()), (0, 1));
        second.health.fail(Moment::START);
        drop(second);
        assert_eq!(lease(&pool, Moment::START).server.port(), 0);
        assert_eq!(lease(&pool, Moment::START + PENALTY).server.port(), 1);
        let availability = Availability::default();
        assert!(pool.lease(&mut vec![0, 1], None, &availability, Moment::START).is_none());
    }

    #[test]
    fn the_lowest_priority_shares_the_sessions_by_weight() {
        assert_eq!(shares(&pool(&[(2, 50), (1, 10), (1, 30), (1, 0)]), 40), [0, 10, 30, 0]);
        assert_eq!(shares(&pool(&[(0, 0), (0, 0)]), 4), [2, 2]);
    }

    #[test]
    fn a_name_takes_a_share_for_each_of_its_ipv4_addresses() {
        let pool = pool(&[(0, 1), (0, 1)]);
        let addresses = ["192.0.2.1", "192.0.2.2", "192.0.2.3", "2001:db8::1"];
        pool[1].member.set_addresses(&addresses.map(|it| it.parse().unwrap()));
        assert_eq!(shares(&pool, 8), [2, 6]);
    }
}
