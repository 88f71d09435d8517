//! One pool of file descriptors for the sessions of all routes.
//!
//! A quarter of the pool is reserved, in equal parts, so every route can always admit some players.
//! The rest is common. A route may borrow three quarters of what the other routes leave of it, so a
//! busy route gets most of the pool and still leaves room for the next one.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::model::Transport;

/// A session needs the client's socket and the server's.
const PER_SESSION: u64 = 2;

/// The pool is unlimited until it is [resized](Self::resize).
#[derive(Default)]
pub struct DescriptorPool(Mutex<State>);

#[derive(Default)]
struct State {
    size: Option<PoolSize>,
    /// The descriptors that each account holds. An account that holds none has no entry.
    held: HashMap<u64, u64>,
    total: u64,
    /// What the accounts hold beyond their reserves.
    borrowed: u64,
    accounts: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PoolSize {
    capacity: u64,
    /// How many descriptors are reserved for each route.
    reserved: u64,
    common: u64,
}

/// What one route's sessions hold of the pool.
#[derive(Default)]
pub struct DescriptorAccount {
    pool: Arc<DescriptorPool>,
    id: u64,
}

/// A UDP client shares its listener's socket.
pub fn descriptors_for(client: Transport) -> u64 {
    if client == Transport::Udp { 1 } else { PER_SESSION }
}

impl PoolSize {
    pub fn new(capacity: u64, routes: usize) -> Self {
        let (capacity, routes) = (capacity.max(PER_SESSION), routes.max(1) as u64);
        let reserved = match routes {
            1 => capacity,
            _ => (capacity / 4 / routes).max(PER_SESSION).min(capacity / routes),
        };
        let reserved = reserved - reserved % PER_SESSION;
        Self { capacity, reserved, common: capacity - reserved * routes }
    }

    /// How many sessions of such clients one route can have while the others have none.
    pub fn most_sessions(self, client: Transport) -> u64 {
        self.allowance(0) / descriptors_for(client)
    }

    fn allowance(self, borrowed_by_others: u64) -> u64 {
        let left = self.common.saturating_sub(borrowed_by_others);
        self.reserved + (left - left / 4)
    }
}

impl DescriptorPool {
    pub fn open_account(self: &Arc<Self>) -> DescriptorAccount {
        let mut state = self.0.lock();
        state.accounts += 1;
        DescriptorAccount { pool: self.clone(), id: state.accounts }
    }

    /// Sets the size. Existing sessions stay, even if they exceed it.
    pub fn resize(&self, size: PoolSize) {
        let mut state = self.0.lock();
        state.size = Some(size);
        state.borrowed = state.held.values().map(|&held| state.beyond_reserve(held)).sum();
    }
}

impl State {
    fn beyond_reserve(&self, held: u64) -> u64 {
        self.size.map_or(0, |size| held.saturating_sub(size.reserved))
    }
}

impl DescriptorAccount {
    pub fn has_room(&self, count: u64) -> bool {
        let state = self.pool.0.lock();
        let Some(size) = state.size else { return true };
        let held = state.held.get(&self.id).copied().unwrap_or(0);
        held + count <= size.allowance(state.borrowed - state.beyond_reserve(held))
            && state.total + count <= size.capacity
    }

    /// Never fails. Routes that find room at the same moment overdraw the pool by at most a
    /// session for each worker, which is set aside for them.
    pub fn take(&self, count: u64) {
        self.update(|held| held + count);
    }

    pub fn release(&self, count: u64) {
        self.update(|held| held - count);
    }

    fn update(&self, change: impl FnOnce(u64) -> u64) {
        let mut state = self.pool.0.lock();
        let before = state.held.remove(&self.id).unwrap_or(0);
        let after = change(before);
        state.total = state.total + after - before;
        state.borrowed =
            state.borrowed + state.beyond_reserve(after) - state.beyond_reserve(before);
        if after > 0 {
            state.held.insert(self.id, after);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool(capacity: u64, routes: usize) -> (Arc<DescriptorPool>, Vec<DescriptorAccount>) {
        let pool = Arc::<DescriptorPool>::default();
        pool.resize(PoolSize::new(capacity, routes));
        let accounts = (0..routes).map(|_| pool.open_account()).collect();
        (pool, accounts)
    }

    fn fill(account: &DescriptorAccount) -> u64 {
        std::iter::from_fn(|| account.has_room(2).then(|| account.take(2))).count() as u64
    }

    #[test]
    fn a_lone_route_has_the_whole_pool() {
        assert_eq!(fill(&pool(1_000, 1).1[0]), 500);
    }

    #[test]
    fn every_route_gets_sessions_however_many_have_filled_up_before_it() {
        let sessions: Vec<_> = pool(16_000, 1_000).1.iter().map(fill).collect();
        assert_eq!(sessions[..3], [4_502, 1_127, 283]);
        assert_eq!(sessions[0], PoolSize::new(16_000, 1_000).most_sessions(Transport::Ws));
        assert_eq!(sessions.iter().min(), Some(&2));
        assert!(sessions.iter().sum::<u64>() <= 8_000);
    }

    #[test]
    fn a_resize_counts_what_is_held() {
        let (pool, accounts) = pool(1_000, 1);
        fill(&accounts[0]);
        pool.resize(PoolSize::new(1_000, 2));
        let added = pool.open_account();
        assert_eq!(fill(&added), 0);
        accounts[0].release(1_000);
        assert_eq!(fill(&added), 344);
    }
}
