//! Copies the state that belongs to no one session from the old process to the new one.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use super::channel::Channel;
use super::message::Message;
use crate::metrics::{CustomMetrics, SentGauges};
use crate::pipeline::SharedState;
use crate::plan::RoutePlan;
use crate::relay::clock;
use crate::store::FleetMember;

const RECORDS_PER_MESSAGE: usize = 1024;

pub struct StateSender {
    pub channel: Channel,
    pub shared: Arc<SharedState>,
    /// The closed sessions that have been sent.
    closed: Mutex<HashSet<u64>>,
    gauges: Mutex<Vec<RouteGauges>>,
    /// Held from reading the store's changes to sending them, so that none overtakes a later one.
    store_turn: Mutex<()>,
}

/// A route's name, its scripts' metrics, and their gauges as they were last sent.
type RouteGauges = (Arc<str>, Arc<CustomMetrics>, SentGauges);

pub struct StateReceiver {
    pub shared: Arc<SharedState>,
    pub routes: Vec<RoutePlan>,
    /// Whether both processes keep the store in the same Redis.
    pub has_same_fleet: bool,
}

impl StateSender {
    pub fn new(channel: Channel, shared: Arc<SharedState>, routes: &[RoutePlan]) -> Self {
        let gauges = routes
            .iter()
            .map(|it| (it.name.clone(), it.rules.metrics.custom.clone(), SentGauges::new()));
        let (gauges, (closed, store_turn)) = (Mutex::new(gauges.collect()), Default::default());
        Self { channel, shared, closed, gauges, store_turn }
    }

    pub fn send(&self, message: Message) -> io::Result<()> {
        self.channel.send(&message, &[])
    }

    /// Sends what may be large, while the sessions still run. What changes soonest goes last.
    pub fn send_ahead(&self, routes: &[RoutePlan]) -> io::Result<()> {
        let SharedState { store, registry, lockouts, script_limiters, .. } = &*self.shared;
        store.track_changes(true);
        let mut records = store.export_all(clock::now()).peekable();
        while records.peek().is_some() {
            self.send(Message::Store(
                records.by_ref().take(RECORDS_PER_MESSAGE).flatten().collect(),
            ))?;
        }
        self.send_closed_sessions()?;
        registry
            .live()
            .iter()
            .try_for_each(|it| self.send(Message::Record(it.save(usize::MAX).into())))?;
        for route in routes.iter().filter(|route| route.rules.servers.has_probes) {
            self.send(Message::Servers(route.name.clone(), route.rules.servers.save()))?;
        }
        script_limiters.save(clock::now()).try_for_each(|it| self.send(Message::Limiter(it)))?;
        self.send(Message::Lockouts(lockouts.save(clock::now())))
    }

    /// Sends what has to agree with the sessions: once they have stopped, and again after hooks
    /// that have still run here.
    pub fn send_changes(&self) -> io::Result<()> {
        for (route, metrics, sent) in &mut *self.gauges.lock() {
            let changes = metrics.save_gauges(sent);
            if !changes.is_empty() {
                self.send(Message::Gauges(route.clone(), changes))?;
            }
        }
        self.send_store_changes()
    }

    pub fn send_store_changes(&self) -> io::Result<()> {
        let _turn = self.store_turn.lock();
        let records = self.shared.store.export_changes();
        if records.is_empty() { Ok(()) } else { self.send(Message::Store(records)) }
    }

    pub fn send_closed_sessions(&self) -> io::Result<()> {
        let mut sent = self.closed.lock();
        let mut unsent = self.shared.registry.closed().into_iter().filter(|it| sent.insert(it.id));
        unsent.try_for_each(|record| self.send(Message::Record(record.save(usize::MAX).into())))
    }
}

impl StateReceiver {
    /// Gives back a message that is not about shared state.
    pub fn apply(&self, message: Message) -> io::Result<Option<Message>> {
        let (shared, now) = (&self.shared, clock::now());
        let route = |name: &str| self.routes.iter().find(|route| *route.name == *name);
        match message {
            // Redis has newer values than the old process may have.
            Message::Store(_) if self.has_same_fleet && shared.store.is_up() => {}
            Message::Store(records) => {
                let banned = shared.store.import(&records, !self.has_same_fleet, now);
                let banned =
                    banned.ok_or_else(|| io::Error::other("the store's records are damaged"))?;
                banned.into_iter().for_each(|client| shared.close_sessions_of(client));
            }
            Message::Record(record) => shared.registry.restore(*record),
            Message::Limiter(limiter) => shared.script_limiters.restore(limiter, now),
            Message::Lockouts(lockouts) => shared.lockouts.restore(lockouts),
            Message::Servers(name, servers) => {
                _ = route(&name).map(|it| it.rules.servers.restore(servers))
            }
            Message::Gauges(name, gauges) => {
                _ = shared
                    .metrics
                    .find_route(&name)
                    .map(|it| it.custom.restore_gauges(&name, gauges))
            }
            other => return Ok(Some(other)),
        }
        Ok(None)
    }
}
