//! What holds for the whole process, whatever the route, and outlives every reload.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::metrics::Metrics;
use crate::model::{Moment, Reason};
use crate::policy::{DescriptorPool, Gate, HandshakeLimiter, Lockouts, Own, Sources, Strangers};
use crate::roster::Roster;
use crate::script;
use crate::store::{Member, Spending, Store};

pub struct Commons {
    pub own: Own,
    pub descriptors: Arc<DescriptorPool>,
    pub store: Arc<Store>,
    pub metrics: Arc<Metrics>,
    pub roster: Arc<Roster>,
    pub scripts: Arc<script::Shared>,
    pub sources: Arc<Sources>,
    pub lockouts: Lockouts,
    pub handshakes: HandshakeLimiter,
    pub(super) strangers: Strangers,
    /// By route. A gate lasts as long as its route, or the last of its sessions.
    gates: Mutex<HashMap<Arc<str>, Weak<Gate>>>,
}

impl Commons {
    pub fn new(store: Store) -> Arc<Self> {
        let store = Arc::new(store);
        Arc::new(Self {
            own: Own::default(),
            descriptors: Arc::default(),
            metrics: Arc::default(),
            roster: Arc::default(),
            scripts: Arc::new(script::Shared::new(store.clone())),
            store,
            sources: Arc::default(),
            lockouts: Lockouts::default(),
            handshakes: HandshakeLimiter::default(),
            strangers: Strangers::default(),
            gates: Mutex::default(),
        })
    }

    pub fn gates(&self) -> Vec<Arc<Gate>> {
        self.gates.lock().values().filter_map(Weak::upgrade).collect()
    }

    pub(super) fn gate(&self, route: &Arc<str>) -> Arc<Gate> {
        let mut gates = self.gates.lock();
        // Only before the table grows, or compiling would walk it once for each route.
        if gates.len() == gates.capacity() {
            gates.retain(|_, gate| gate.strong_count() > 0);
        }
        let new = || Arc::new(Gate::new(&self.descriptors));
        let gate = gates.get(route).and_then(Weak::upgrade).unwrap_or_else(new);
        gates.insert(route.clone(), Arc::downgrade(&gate));
        gate
    }

    /// Keeps the address out of every route, and closes the sessions that it has.
    pub fn ban(&self, client: IpAddr, duration: Duration, reason: &Reason, now: Moment) {
        self.store.ban(client, duration, reason, now);
        self.expel(client);
    }
}

impl Member for Commons {
    fn store(&self) -> &Store {
        &self.store
    }

    fn expel(&self, client: IpAddr) {
        self.gates().iter().for_each(|gate| gate.dismiss_address(client, &Reason::Banned));
    }

    fn locate_store(&self, addresses: &[SocketAddr]) {
        addresses.iter().for_each(|&address| self.own.add_store(address));
    }

    fn spendings(&self, most: usize) -> Vec<Spending> {
        self.scripts.spendings(most)
    }
}
