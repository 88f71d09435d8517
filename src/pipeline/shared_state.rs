//! The state that all routes share. It outlives every reload.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::metrics::Metrics;
use crate::model::{Moment, Reason};
use crate::policy::{
    DescriptorPool, HandshakeLimiter, Lockouts, OwnAddresses, SessionLimiter, SourceAllocator,
    UnconfirmedHosts,
};
use crate::registry::Registry;
use crate::script;
use crate::store::{FleetMember, LimiterUsage, Store};

#[derive(Default)]
pub struct SharedState {
    pub own: OwnAddresses,
    pub descriptors: Arc<DescriptorPool>,
    pub store: Arc<Store>,
    pub metrics: Arc<Metrics>,
    pub registry: Arc<Registry>,
    pub scripts: Arc<script::SharedScriptState>,
    pub sources: Arc<SourceAllocator>,
    pub lockouts: Lockouts,
    /// How many configs have been compiled.
    pub generations: AtomicU64,
    pub handshakes: HandshakeLimiter,
    pub(super) unconfirmed_hosts: UnconfirmedHosts,
    /// By route. A limiter lasts as long as its route, or the last of its sessions.
    limiters: Mutex<HashMap<Arc<str>, Weak<SessionLimiter>>>,
}

impl SharedState {
    pub fn new(store: Store) -> Arc<Self> {
        let store = Arc::new(store);
        let scripts = Arc::new(script::SharedScriptState::new(store.clone()));
        Arc::new(Self { store, scripts, ..Self::default() })
    }

    pub fn limiters(&self) -> Vec<Arc<SessionLimiter>> {
        self.limiters.lock().values().filter_map(Weak::upgrade).collect()
    }

    pub(super) fn limiter(&self, route: &Arc<str>) -> Arc<SessionLimiter> {
        let mut limiters = self.limiters.lock();
        // Dead entries are removed only before the table grows, so that loading stays linear.
        if limiters.len() == limiters.capacity() {
            limiters.retain(|_, limiter| limiter.strong_count() > 0);
        }
        let new = || Arc::new(SessionLimiter::new(&self.descriptors));
        let limiter = limiters.get(route).and_then(Weak::upgrade).unwrap_or_else(new);
        limiters.insert(route.clone(), Arc::downgrade(&limiter));
        limiter
    }

    /// Keeps the address out of every route, and closes the sessions that it has.
    pub fn ban(&self, client: IpAddr, duration: Duration, reason: &Reason, now: Moment) {
        self.store.ban(client, duration, reason, now);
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
        self.scripts.take_usage(most)
    }
}
