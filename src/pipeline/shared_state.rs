//! The state that all routes share. It outlives every reload.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::capture::LiveCaptures;
use crate::http::HttpService;
use crate::lan::Rooms;
use crate::lists::Lists;
use crate::metrics::Metrics;
use crate::model::{Moment, Reason};
use crate::policy::{
    BanList, DescriptorPool, HandshakeLimiter, Lockouts, OwnAddresses, SessionLimiter,
    SourceAllocator, UnconfirmedHosts,
};
use crate::registry::{Registry, SessionIndex};
use crate::script::Limiters;
use crate::servers::ServerHistory;
use crate::store::{BanNote, FleetMember, LimiterUsage, Store};

#[derive(Default)]
pub struct SharedState {
    pub own: OwnAddresses,
    pub descriptors: Arc<DescriptorPool>,
    pub store: Arc<Store>,
    pub metrics: Arc<Metrics>,
    pub registry: Arc<Registry>,
    pub live_captures: Arc<LiveCaptures>,
    /// Unset where scripts can make no requests, as under `inspect`.
    pub http: OnceLock<Arc<dyn HttpService>>,
    /// Set where no name is looked up, as in a script test, to the address that stands in for all.
    pub stand_in: OnceLock<IpAddr>,
    pub sources: Arc<SourceAllocator>,
    pub lockouts: Arc<Lockouts>,
    pub lists: Lists,
    /// How many configs have been compiled.
    pub generations: AtomicU64,
    pub handshakes: HandshakeLimiter,
    pub(super) unconfirmed_hosts: UnconfirmedHosts,
    pub script_limiters: Arc<Limiters>,
    pub(super) limiters: PerRoute<SessionLimiter>,
    pub(super) indexes: PerRoute<SessionIndex>,
    pub(super) rooms: PerRoute<Rooms>,
    pub(super) servers: PerRoute<ServerHistory>,
}

/// A value for each route's name, which lasts as long as the route, or the last of its sessions.
pub(super) struct PerRoute<T>(Mutex<HashMap<Arc<str>, Weak<T>>>);

impl<T> Default for PerRoute<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> PerRoute<T> {
    pub fn get_or_insert(&self, route: &Arc<str>, new: impl FnOnce() -> T) -> Arc<T> {
        let mut values = self.0.lock();
        // Dead entries are removed only before the table grows, so that loading stays linear.
        if values.len() == values.capacity() {
            values.retain(|_, value| value.strong_count() > 0);
        }
        let value = values.get(route).and_then(Weak::upgrade).unwrap_or_else(|| Arc::new(new()));
        values.insert(route.clone(), Arc::downgrade(&value));
        value
    }
}

impl SharedState {
    pub fn new(store: Arc<Store>) -> Arc<Self> {
        Arc::new(Self { store, ..Self::default() })
    }

    pub fn limiters(&self) -> Vec<Arc<SessionLimiter>> {
        self.limiters.0.lock().values().filter_map(Weak::upgrade).collect()
    }

    pub fn bans(&self) -> BanList {
        BanList { store: self.store.clone(), lockouts: self.lockouts.clone() }
    }

    /// Keeps the address out of every route, and closes the sessions that it has.
    pub fn ban(&self, client: IpAddr, duration: Duration, note: &BanNote, now: Moment) {
        self.store.ban(client, duration, note, now);
        self.close_sessions_of(client);
    }
}

impl FleetMember for SharedState {
    fn store(&self) -> &Store {
        &self.store
    }

    fn close_sessions_of(&self, client: IpAddr) {
        self.limiters().iter().for_each(|limiter| limiter.close_address(client, &Reason::Banned));
    }

    fn set_redis_addresses(&self, addresses: &[SocketAddr]) {
        addresses.iter().for_each(|&address| self.own.add_store(address));
    }

    fn take_usage(&self, most: usize) -> Vec<LimiterUsage> {
        self.script_limiters.take_usage(most)
    }
}
