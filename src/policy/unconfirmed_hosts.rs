//! Rate-limits traffic to a host that a client named under a range or a wildcard, until that host
//! replies. The limit covers the whole process, so the proxy cannot be used to flood the host.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::limiter_table::{Allowance, LimiterTable, MAX_ENTRIES};
use super::session_limiter::client_prefix;
use crate::model::{Bucket, Moment, Rate, Reason};

const PACKETS: Rate = Rate::new(10.0, 20.0);
const BURST_BYTES: usize = 8 << 10;
const BYTES: Rate = Rate::new(4096.0, BURST_BYTES as f64);

/// Every client address may add this many hosts. Half of the table is kept for that.
const MIN_QUOTA: usize = 16;
/// Beyond that, an address may add this fraction of what is free in the other half. So quotas
/// shrink as the table fills, and a new client still finds room.
const QUOTA_DIVISOR: usize = 32;
/// The same for an address in `clients.shared`, which has many players behind it.
const SHARED_DIVISOR: usize = 4;

#[derive(Default)]
pub struct UnconfirmedHosts(Mutex<Tables>);

#[derive(Default)]
struct Tables {
    hosts: LimiterTable<IpAddr, UnconfirmedHost>,
    /// The quota of each client's IPv4 address or IPv6 /64.
    quotas: LimiterTable<IpAddr, Quota>,
}

/// Counts the hosts that a client has added, by the references that they hold to it.
#[derive(Default)]
struct Quota;

impl Allowance for Quota {
    fn is_idle(&self, _: Moment) -> bool {
        true
    }
}

impl UnconfirmedHosts {
    /// Returns the host's entry. A confirmation is remembered while some session holds that entry.
    /// A new host counts against the quota of `client` for as long as it is in the table.
    pub fn get_or_insert(
        &self,
        host: IpAddr,
        client: IpAddr,
        is_shared: bool,
        now: Moment,
    ) -> Result<Arc<UnconfirmedHost>, Reason> {
        let Tables { hosts, quotas } = &mut *self.0.lock();
        if let Some(known) = hosts.get(&host, now) {
            return Ok(known);
        }
        let quota = quotas.open(client_prefix(client), now)?;
        let divisor = if is_shared { SHARED_DIVISOR } else { QUOTA_DIVISOR };
        let is_spent = |hosts: &LimiterTable<_, _>| {
            // One reference is the table's, and one is this function's.
            let added = Arc::strong_count(&quota) - 2;
            added >= MIN_QUOTA.max((MAX_ENTRIES / 2).saturating_sub(hosts.size()) / divisor)
        };
        if is_spent(hosts) {
            hosts.make_room(now);
        }
        if is_spent(hosts) {
            return Err(Reason::IpHostLimit);
        }
        let entry = hosts.open(host, now)?;
        entry.added_by.get_or_init(|| quota);
        Ok(entry)
    }
}

#[derive(Default)]
pub struct UnconfirmedHost {
    added_by: OnceLock<Arc<Quota>>,
    answered: AtomicBool,
    packets: Bucket,
    bytes: Bucket,
}

impl UnconfirmedHost {
    /// Charges for a packet of this size. A TCP connect counts as an empty packet.
    pub fn charge(&self, bytes: usize, now: Moment) -> Result<(), Reason> {
        let affordable = || {
            bytes <= BURST_BYTES
                && self.packets.take(1, PACKETS, now)
                && self.bytes.take(bytes as u64, BYTES, now)
        };
        (self.answered.load(Relaxed) || affordable()).then_some(()).ok_or(Reason::Unanswered)
    }

    pub fn has_answered(&self) -> bool {
        self.answered.load(Relaxed)
    }

    pub fn confirm(&self) {
        // Reading first keeps the cache line shared among workers.
        if !self.answered.load(Relaxed) {
            self.answered.store(true, Relaxed);
        }
    }
}

impl Allowance for UnconfirmedHost {
    fn is_idle(&self, now: Moment) -> bool {
        self.packets.is_full(now) && self.bytes.is_full(now)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const HOST: IpAddr = IpAddr::V4(std::net::Ipv4Addr::LOCALHOST);

    /// Each packet comes from a new session.
    fn passed(hosts: &UnconfirmedHosts, bytes: usize, second: u64) -> usize {
        let now = Moment::START + Duration::from_secs(second);
        (0..100)
            .filter(|_| {
                hosts.get_or_insert(HOST, HOST, false, now).unwrap().charge(bytes, now).is_ok()
            })
            .count()
    }

    #[test]
    fn a_silent_host_gets_a_trickle_from_all_sessions_together() {
        let hosts = UnconfirmedHosts::default();
        assert_eq!([passed(&hosts, 10, 0), passed(&hosts, 10, 1)], [20, 10]);
        let hosts = UnconfirmedHosts::default();
        assert_eq!([passed(&hosts, 1024, 0), passed(&hosts, 1024, 1)], [8, 4]);
        assert_eq!(passed(&UnconfirmedHosts::default(), BURST_BYTES + 1, 0), 0);
    }

    /// Has a client name new hosts until it is refused, and gives those that it got.
    fn fill(hosts: &UnconfirmedHosts, client: u16, now: Moment) -> Vec<Arc<UnconfirmedHost>> {
        let host = |n: u16| IpAddr::from([0x2001, 0xdb8, 0, 0, 0, 0, client, n]);
        let address = |n: u16| IpAddr::from([0x2001, 0xdb8, 1, client, 0, 0, 0, n]);
        (0..u16::MAX)
            .map_while(|n| hosts.get_or_insert(host(n), address(n), false, now).ok())
            .collect()
    }

    #[test]
    fn a_thousand_greedy_addresses_leave_room_for_the_next() {
        let hosts = UnconfirmedHosts::default();
        let held: Vec<_> = (0..=1000).map(|client| fill(&hosts, client, Moment::START)).collect();
        assert_eq!([held[0].len(), held[1000].len()], [3971, MIN_QUOTA]);
        drop(held);
        assert_eq!(fill(&hosts, 1000, Moment::START + Duration::from_secs(1)).len(), 3971);
    }

    #[test]
    fn an_answer_lifts_the_limit_while_the_host_is_in_use() {
        let hosts = UnconfirmedHosts::default();
        let held = hosts.get_or_insert(HOST, HOST, false, Moment::START).unwrap();
        held.confirm();
        assert_eq!(passed(&hosts, 60_000, 0), 100);
        drop(held);
        assert_eq!(passed(&hosts, 10, 1), 20);
    }
}
