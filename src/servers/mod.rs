//! The servers that the operator has given a route: which there are now, how they are, and which
//! one a new session gets. All workers share this, and `monitor` keeps it up to date.

mod availability;
mod health;
mod pool;
mod status;

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Weak};

pub use availability::{Availability, host_and_port, set_drained};
pub use health::{FAILURES_UNTIL_DOWN, Health, ProbeHistory, ServerReport};
use parking_lot::Mutex;
pub use pool::{Lease, Pool, PoolEntry, PoolMember, Preference};
use serde::{Deserialize, Serialize};
pub use status::ServerStatus;
use tokio::sync::watch;

use crate::config::{self, Discovery, Scheme, Upstream};
use crate::model::Moment;
use crate::net::{Dns, Freshness, Host, Server};
use crate::store::Store;

pub type Listed = (Server, Preference);

/// One route's servers, under one config.
#[derive(Default)]
pub struct ServerSet {
    discovery: Option<Discovery>,
    fallback: Vec<Server>,
    pub has_probes: bool,
    /// `None` until the first look-up of an SRV name has ended.
    pools: watch::Sender<Option<Arc<Pools>>>,
    history: Arc<ServerHistory>,
    store: Arc<Store>,
}

/// One pool for each offset into the listening range, or just one if no server has a range.
pub struct Pools(Vec<Pool>);

/// What a route knows of its servers, which outlasts reloads.
#[derive(Default)]
pub struct ServerHistory {
    dns: Dns,
    members: Mutex<HashMap<Server, Weak<PoolMember>>>,
    /// The last good list from a file or from DNS.
    discovered: Mutex<Option<(Discovery, Vec<Listed>)>>,
    /// Keeps what an earlier process knew of servers that have yet to be discovered again.
    inherited: Mutex<Vec<Arc<PoolMember>>>,
}

/// What probes have found out about a server's addresses, for the next process.
#[derive(Serialize, Deserialize)]
pub struct SavedServer {
    server: Server,
    addresses: Vec<(IpAddr, ProbeHistory)>,
}

impl ServerSet {
    pub fn new(route: &config::Route, history: Arc<ServerHistory>, store: Arc<Store>) -> Self {
        let (written, discovery) = match &route.upstream {
            Upstream::Fixed(list) => (&list.servers[..], list.discovery.clone()),
            Upstream::Lan(lan) => (&lan.servers[..], None),
            _ => (&[][..], None),
        };
        let usual: Vec<_> = written.iter().map(|it| (it.clone(), Preference::USUAL)).collect();
        let listed = match (&discovery, &route.upstream) {
            (Some(source), Upstream::Fixed(list)) => {
                history.latest_list(source, list.scheme(), usual)
            }
            _ => Some(usual),
        };
        let (fallback, has_probes) = (route.fallback.clone(), route.health.is_some());
        let set =
            Self { discovery, fallback, has_probes, pools: Default::default(), history, store };
        if let Some(listed) = listed {
            set.build_pools(listed, matches!(route.upstream, Upstream::Fixed(_)));
        }
        set
    }

    pub fn discovery(&self) -> Option<&Discovery> {
        self.discovery.as_ref()
    }

    /// Replaces the servers with those that a file or DNS lists now. Returns whether they differ
    /// from the last such list.
    pub fn set_discovered(&self, listed: Vec<Listed>) -> bool {
        let discovered = self.discovery.clone().map(|source| (source, listed.clone()));
        let earlier = std::mem::replace(&mut *self.history.discovered.lock(), discovered.clone());
        // During a reload two sets share the history, so it does not show what these pools have.
        self.build_pools(listed, true);
        earlier != discovered
    }

    /// The servers as they are now.
    pub fn pools(&self) -> Arc<Pools> {
        self.pools.borrow().clone().unwrap_or_else(|| Pools(vec![Pool::default()]).into())
    }

    /// Waits until it is known which servers there are.
    pub async fn discovered(&self) {
        let _ = self.pools.subscribe().wait_for(Option::is_some).await;
    }

    pub fn availability(&self, now: Moment) -> Availability {
        Availability::read(&self.store, self.has_probes, now)
    }

    pub fn dns(&self) -> &Dns {
        &self.history.dns
    }

    pub async fn resolve(&self, host: &Host, freshness: Freshness) -> Vec<IpAddr> {
        match host {
            Host::Address(ip) => vec![*ip],
            Host::Name(name) => self.dns().resolve(name.clone(), freshness).await,
        }
    }

    /// Each server once, in the order of the list.
    pub fn entries(&self) -> Vec<PoolEntry> {
        let (pools, mut seen) = (self.pools(), HashSet::new());
        let by_position =
            (0..pools.0[0].len()).flat_map(|at| pools.0.iter().map(move |it| &it[at]));
        by_position.filter(|entry| seen.insert(Arc::as_ptr(&entry.member))).cloned().collect()
    }

    pub fn statuses(&self, now: Moment) -> Vec<ServerStatus> {
        let availability = self.availability(now);
        let of_entry = |entry| ServerStatus::all_of(entry, &availability, self.has_probes);
        self.entries().iter().flat_map(of_entry).collect()
    }

    /// The state of a server with one port, whether or not it is listed now.
    pub fn member(&self, server: &Server) -> Arc<PoolMember> {
        let mut members = self.history.members.lock();
        // Dead entries are removed only before the table grows, so that loading stays linear.
        if members.len() == members.capacity() {
            members.retain(|_, member| member.strong_count() > 0);
        }
        members.get(server).and_then(Weak::upgrade).unwrap_or_else(|| {
            let member = Arc::new(PoolMember::new(server.clone()));
            members.insert(server.clone(), Arc::downgrade(&member));
            member
        })
    }

    pub fn save(&self) -> Vec<SavedServer> {
        let save = |PoolEntry { member, .. }| {
            let probes = |(ip, health): (_, Arc<Health>)| (ip, health.probes.lock().clone());
            let addresses = member.addresses().into_iter().map(probes).collect();
            SavedServer { server: member.server.clone(), addresses }
        };
        self.entries().into_iter().map(save).collect()
    }

    pub fn restore(&self, saved: Vec<SavedServer>) {
        let restore = |SavedServer { server, addresses }| {
            let member = self.member(&server);
            member.set_addresses(&Vec::from_iter(addresses.iter().map(|(ip, _)| *ip)));
            for (ip, probes) in addresses {
                *member.health_of(ip).probes.lock() = probes;
            }
            member
        };
        *self.history.inherited.lock() = saved.into_iter().map(restore).collect();
    }

    fn build_pools(&self, mut listed: Vec<Listed>, has_ranges: bool) {
        listed.extend(self.fallback.iter().map(|it| (it.clone(), Preference::FALLBACK)));
        let widths = listed.iter().map(|(server, _)| server.ports.len() as u16);
        let pool = |offset: u16| {
            let entry = |(server, preference): &Listed| {
                let port = server.port() + if server.ports.len() > 1 { offset } else { 0 };
                let member = self.member(&Server { ports: port..=port, ..server.clone() });
                PoolEntry { member, preference: *preference }
            };
            Pool(listed.iter().map(entry).collect())
        };
        let width = widths.max().filter(|_| has_ranges).unwrap_or(1);
        self.pools.send_replace(Some(Pools((0..width).map(pool).collect()).into()));
        self.history.inherited.lock().clear();
    }
}

impl ServerHistory {
    /// The last good list from `source`. The config may have been read while a file was half
    /// written, so what it had is used only if there is no other.
    fn latest_list(
        &self,
        source: &Discovery,
        scheme: Scheme,
        written: Vec<Listed>,
    ) -> Option<Vec<Listed>> {
        let mut discovered = self.discovered.lock();
        let has_scheme = |(server, _): &Listed| (server.transport, server.secure) == scheme;
        match (&*discovered, source) {
            (Some((earlier, list)), _) if earlier == source && list.iter().all(has_scheme) => {
                Some(list.clone())
            }
            (_, Discovery::File(_)) => Some(discovered.insert((source.clone(), written)).1.clone()),
            (_, Discovery::Srv(_)) => None,
        }
    }
}

impl Pools {
    /// The pool of the listening port that is `offset` into its range.
    pub fn at(&self, offset: u16) -> &Pool {
        self.0.get(usize::from(offset)).unwrap_or(&self.0[0])
    }

    /// The position, in the route's list, of the server whose address and port range include
    /// `address`.
    pub fn position_of(&self, address: SocketAddr) -> Option<usize> {
        self.0[0].iter().enumerate().position(|(position, first)| {
            let offset = address.port().checked_sub(first.member.server.port());
            let pool = offset.and_then(|offset| self.0.get(usize::from(offset)));
            pool.map(|pool| &pool[position].member).is_some_and(|member| {
                member.server.port() == address.port() && member.has_address(address.ip())
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Transport;

    #[test]
    fn a_list_that_the_old_set_sees_during_a_reload_reaches_the_new_set_too() {
        let list = |port| {
            vec![(
                Server::plain(Transport::Udp, Host::Name("game".into()), port),
                Preference::USUAL,
            )]
        };
        let history = Arc::<ServerHistory>::default();
        let [old, new] = [(); 2].map(|()| ServerSet {
            discovery: Some(Discovery::File("servers.txt".into())),
            history: history.clone(),
            ..ServerSet::default()
        });
        new.set_discovered(list(1));
        assert!(old.set_discovered(list(2)));
        assert!(!new.set_discovered(list(2)), "the change has been reported already");
        assert_eq!(new.entries()[0].member.server.port(), 2);
    }
}
