//! The hosts that are registered at this proxy's rendezvous, for the routes that lead to them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::RwLock;

use crate::model::{Game, GameName, JoinPolicy, Transport};
use crate::transport::reverse_tunnel::ReverseTunnel;

#[derive(Default)]
pub struct HostRegistry(RwLock<BTreeMap<GameName, Arc<RegisteredHost>>>);

pub struct RegisteredHost {
    pub tunnel: Arc<ReverseTunnel>,
    pub join_policy: JoinPolicy,
    game: Game,
    players: AtomicU32,
}

/// Keeps a host registered until this is dropped, or another host takes its name.
pub struct Listing {
    hosts: Arc<HostRegistry>,
    pub hosted: Arc<RegisteredHost>,
}

impl HostRegistry {
    pub fn list(
        self: &Arc<Self>,
        game: Game,
        join_policy: JoinPolicy,
        tunnel: Arc<ReverseTunnel>,
    ) -> Listing {
        let hosted =
            Arc::new(RegisteredHost { tunnel, join_policy, players: game.players.into(), game });
        self.0.write().insert(hosted.game.name.clone(), hosted.clone());
        Listing { hosts: self.clone(), hosted }
    }

    pub fn find(&self, name: &GameName) -> Option<Arc<RegisteredHost>> {
        self.0.read().get(name).cloned()
    }

    /// All hosts, sorted by name.
    pub fn all(&self) -> Vec<Arc<RegisteredHost>> {
        self.0.read().values().cloned().collect()
    }

    /// Those of `names` that are registered, with the fewest players last.
    pub fn ranked(&self, names: &[GameName]) -> Vec<Arc<RegisteredHost>> {
        let mut found: Vec<_> = names.iter().filter_map(|name| self.find(name)).collect();
        found.sort_by_cached_key(|hosted| hosted.players.load(Relaxed));
        found.reverse();
        found
    }
}

impl RegisteredHost {
    pub fn name(&self) -> &GameName {
        &self.game.name
    }

    pub fn transport(&self) -> Transport {
        self.game.transport
    }

    pub fn game(&self) -> Game {
        Game { players: self.players.load(Relaxed), ..self.game.clone() }
    }

    pub fn set_players(&self, players: u32) {
        self.players.store(players, Relaxed);
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        let mut hosts = self.hosts.0.write();
        if hosts.get(self.hosted.name()).is_some_and(|it| Arc::ptr_eq(it, &self.hosted)) {
            hosts.remove(self.hosted.name());
        }
    }
}
