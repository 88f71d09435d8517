//! A list of fixed servers, of which a new session takes the least loaded that is not failing.

use std::net::IpAddr;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use derive_more::Deref;
use parking_lot::Mutex;

use crate::model::Moment;
use crate::net::{Host, Server};

/// How long a server that failed is passed over, if there is another.
const PENALTY: Duration = Duration::from_secs(10);
/// How long a name's addresses are reused, so that a flood of clients is no flood of look-ups.
const DNS_CACHE_TTL: Duration = Duration::from_secs(1);
/// How many addresses of one name are remembered, beside those that sessions are using.
const MAX_ADDRESSES: usize = 16;

/// The servers in the order of the route's list.
#[derive(Deref)]
pub struct Pool(Vec<Arc<PoolMember>>);

pub struct PoolMember {
    /// The server, with its port range narrowed to one port.
    pub server: Server,
    sessions: AtomicUsize,
    /// That of the server as a whole, whichever of its addresses was tried.
    pub health: Health,
    answers: Mutex<Option<(Moment, Vec<IpAddr>)>>,
    addresses: Mutex<Vec<(IpAddr, Arc<Health>)>>,
}

/// What sessions have seen of a server, or of one of its addresses.
#[derive(Default)]
pub struct Health {
    failing_until: AtomicU64,
    /// Zero if it has never answered. Only UDP sessions set it.
    answered_at: AtomicU64,
    /// Whether its name has left it out of one look-up, and given it again in a later one.
    pub is_in_rotation: AtomicBool,
}

/// Counts as one of a server's sessions until it is dropped.
#[derive(Deref)]

pub struct Lease(Arc<PoolMember>);

impl Pool {
    /// Builds the pool for the listening port that is `offset` into its range. Servers that were in
    /// the `earlier` pool keep their load and health.
    pub fn new(servers: &[Server], offset: u16, earlier: Option<&Self>) -> Self {
        let member = |server: &Server| {
            let port = server.ports.start() + if server.ports.len() > 1 { offset } else { 0 };
            let server = Server { ports: port..=port, ..server.clone() };
            let known =
                earlier.and_then(|pool| pool.0.iter().find(|member| member.server == server));
            let (sessions, health, answers, addresses) = Default::default();
            let new = || Arc::new(PoolMember { server, sessions, health, answers, addresses });
            known.cloned().unwrap_or_else(new)
        };
        Self(servers.iter().map(member).collect())
    }

    /// Leases the best server whose position is not in `tried`, and adds it there. The one at
    /// `preferred` is best unless it is failing. If all are, takes the one that failed longest ago.
    pub fn lease(
        &self,
        tried: &mut Vec<usize>,
        preferred: Option<usize>,
        now: Moment,
    ) -> Option<Lease> {
        let preferred = preferred.filter(|&position| !self.0[position].health.is_failing(now));
        let untried = (0..self.0.len()).filter(|position| !tried.contains(position));
        let best = untried.min_by_key(|&it| (Some(it) != preferred, self.0[it].rank(now)))?;
        tried.push(best);
        Some(Lease::new(self.0[best].clone()))
    }

    /// Every server, in the order in which [`lease`](Self::lease) would take them.
    pub fn ranked(&self, now: Moment) -> Vec<Arc<PoolMember>> {
        let mut members = self.0.clone();
        members.sort_by_cached_key(|member| member.rank(now));
        members
    }
}

impl PoolMember {
    fn rank(&self, now: Moment) -> (u64, usize) {
        (self.health.failing_until.load(Relaxed).max(now.nanos()), self.sessions.load(Relaxed))
    }

    /// Whether this server is at `ip`, or has been lately.
    pub fn has_address(&self, ip: IpAddr) -> bool {
        self.server.host == Host::Address(ip) || self.addresses.lock().iter().any(|it| it.0 == ip)
    }

    pub fn health_of(&self, ip: IpAddr) -> Arc<Health> {
        let mut addresses = self.addresses.lock();
        if let Some((_, health)) = addresses.iter().find(|it| it.0 == ip) {
            return health.clone();
        }
        if addresses.len() >= MAX_ADDRESSES {
            addresses.retain(|(_, health)| Arc::strong_count(health) > 1);
        }
        let health = Arc::<Health>::default();
        addresses.push((ip, health.clone()));
        health
    }

    pub fn cached_addresses(&self, now: Moment) -> Option<Vec<IpAddr>> {
        let answers = self.answers.lock();
        answers.as_ref().filter(|(at, _)| now - *at < DNS_CACHE_TTL).map(|(_, found)| found.clone())
    }

    pub fn cache_addresses(&self, answers: &[IpAddr], now: Moment) {
        *self.answers.lock() = Some((now, answers.to_vec()));
    }
}

impl Health {
    pub fn fail(&self, now: Moment) {
        self.failing_until.store((now + PENALTY).nanos(), Relaxed);
    }

    pub fn is_failing(&self, now: Moment) -> bool {
        self.failing_until.load(Relaxed) > now.nanos()
    }

    pub fn note_answer(&self, at: Moment) {
        self.answered_at.fetch_max(at.nanos(), Relaxed);
    }

    pub fn has_answered(&self) -> bool {
        self.answered_at.load(Relaxed) > 0
    }

    pub fn has_answered_within(&self, span: Duration, now: Moment) -> bool {
        let answered_at = Moment::START + Duration::from_nanos(self.answered_at.load(Relaxed));
        self.has_answered() && now - answered_at < span
    }
}

impl Lease {
    pub fn new(member: Arc<PoolMember>) -> Self {
        member.sessions.fetch_add(1, Relaxed);
        Self(member)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.sessions.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Transport;

    #[test]
    fn the_least_loaded_is_taken_unless_it_is_failing() {
        let host = Host::Name("game".into());
        let server = |ports| Server {
            transport: Transport::Udp,
            secure: false,
            host: host.clone(),
            ports,
            target: String::new(),
        };
        let pool = Pool::new(&[server(100..=105), server(200..=200)], 3, None);
        let lease = |now| pool.lease(&mut Vec::new(), None, now).unwrap();
        let port = |lease: &Lease| *lease.server.ports.start();

        let (first, second) = (lease(Moment::START), lease(Moment::START));
        assert_eq!((port(&first), port(&second)), (103, 200));
        second.health.fail(Moment::START);
        drop(second);
        assert_eq!(port(&lease(Moment::START)), 103);
        assert_eq!(port(&lease(Moment::START + PENALTY)), 200);
        assert!(pool.lease(&mut vec![0, 1], None, Moment::START).is_none());
    }
}
