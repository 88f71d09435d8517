//! The running proxy: a thread for each core, which accepts clients and relays their sessions.

mod accepted;
pub(crate) mod clock;
mod coalesce;
mod dial;
mod directory;
mod driver;
mod failover;
mod front;
mod handshake;
mod hosts;
mod http1;
mod listen;
mod mux;
mod pages;
mod pending_connections;
mod pool;
mod resume;
mod room;
mod route;

mod servers;
mod snapshot;
#[cfg(test)]
mod tests;
mod upstream_identity;
mod websocket;
mod webtransport;
mod worker;

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use hosts::{HostRegistry, RegisteredHost};
use ipnet::IpNet;
pub(crate) use listen::{accept_each, receive_each};
use pages::Downloads;
pub(crate) use pages::last_response;
pub use pages::name_in_folder;
pub(crate) use pending_connections::{PendingConnections, PendingSlot};
pub(crate) use snapshot::LoadedRoutes;
use snapshot::Snapshot;
use tracing::warn;
use worker::{PendingUpdate, Worker};

use crate::capture::CaptureDirError;
use crate::model::Reason;
use crate::net::Resolver;
use crate::pipeline::SharedState;
use crate::plan::{Plan, Port};
use crate::registry::{Command, Message};
use crate::script::LoadError;
use crate::sys::{Isolated, IsolatedBuild};
use crate::transport::bind::{self, BoundSocket};

/// How long a stuck disk can keep the process from ending.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

/// The running workers. Dropping it stops them at once, and their peers get no close message.
pub struct Relay {
    workers: Vec<Worker>,
    downloads: Downloads,
    shared: Arc<SharedState>,
    resolver: Resolver,
    /// The ports as the plan has them, where a port number may be 0. The snapshot has them as
    /// bound.
    planned_ports: Vec<Port>,
    snapshot: Arc<Snapshot>,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{owner} cannot listen on {url}: {why}")]
    Bind { owner: String, url: String, why: String },
    #[error("route `{route}` cannot use `source: {range}`: {why}")]
    Source { route: Arc<str>, range: IpNet, why: String },
    #[error("cannot start a worker: {0}")]
    Worker(#[from] io::Error),
    #[error(transparent)]
    Script(#[from] LoadError),
    #[error(transparent)]
    Capture(#[from] CaptureDirError),
}

impl Relay {
    pub fn start(plan: &Plan, resolver: &Resolver) -> Result<Self, StartError> {
        let downloads = Downloads::start(plan.descriptors.downloads)?;
        let start_worker =
            |index| Worker::start(index, plan.descriptors.handshakes, downloads.clone());
        let mut relay = Self {
            workers: (0..plan.workers).map(start_worker).collect::<Result<_, _>>()?,
            downloads,
            shared: plan.shared.clone(),
            resolver: resolver.clone(),
            planned_ports: Vec::new(),
            snapshot: Arc::default(),
        };
        refresh_host_info(&relay.shared);
        relay.apply(plan)?;
        Ok(relay)
    }

    /// Applies a plan on every worker, or on none. A port that the previous plan had keeps its
    /// sockets, because changing an `SO_REUSEPORT` group would move UDP clients between workers.
    pub fn apply(&mut self, plan: &Plan) -> Result<(), StartError> {
        plan.routes.iter().try_for_each(upstream_identity::check_source)?;
        let sources = plan.routes.iter().flat_map(|route| &route.rules.addresses.source);
        self.shared.own.add_sources(sources.copied());
        let mut ports = Vec::new();
        let mut sockets: Vec<Vec<_>> = self.workers.iter().map(|_| Vec::new()).collect();
        let mut previous = HashMap::<_, Vec<_>>::new();
        for (planned, bound) in self.planned_ports.iter().zip(self.ports()) {
            previous.entry(planned.address).or_default().push((planned, bound));
        }
        for port in &plan.ports {
            let previous = previous.entry(port.address).or_default();
            let inherited = previous.iter().position(|(planned, _)| port.can_inherit(planned));
            let (address, group) = match inherited {
                Some(index) => (previous.remove(index).1.address, Vec::new()),
                None => self.bind(port)?,
            };
            ports.push(port.bound_to(address));
            let mut group = group.into_iter();
            sockets.iter_mut().for_each(|own| own.push(group.next()));
        }

        let snapshot = Arc::new(Snapshot::new(plan, ports, &self.resolver, &self.snapshot));
        snapshot.prepare_recorders(&self.snapshot)?;
        let (routes, mut updates) = (self.load_routes(&snapshot)?, Vec::new());
        for ((worker, routes), sockets) in self.workers.iter().zip(routes).zip(sockets) {
            updates.push(worker.send_update(routes, sockets));
        }
        updates.iter().try_for_each(PendingUpdate::wait_until_ready)?;
        let listeners = snapshot.ports.iter().map(|port| (port.transport, port.address));
        self.shared.own.set_listeners(listeners);
        snapshot.recorders().for_each(|(_, recorder)| recorder.commit());
        self.shared.descriptors.resize(plan.descriptors.sessions);
        updates.into_iter().for_each(PendingUpdate::commit);
        self.shared.limiters().iter().for_each(|limiter| limiter.broadcast(|| Message::Reload));
        let caps = plan.routes.iter().map(|route| {
            (&*route.name, route.rules.limits.sessions.map(|cap| cap.min(route.most_sessions)))
        });
        self.shared.metrics.follow(self.workers.len(), caps);
        (self.planned_ports, self.snapshot) = (plan.ports.clone(), snapshot);
        Ok(())
    }

    /// The ports as they were bound, so none has the number 0.
    pub fn ports(&self) -> &[Port] {
        &self.snapshot.ports
    }

    /// Where a rendezvous lists its hosts.
    pub fn hosts(&self) -> &Arc<HostRegistry> {
        &self.snapshot.hosts
    }

    /// Refuses new clients, and waits for the sessions and downloads to end by themselves.
    pub async fn drain(&self) {
        let limiters = self.shared.limiters();
        limiters.iter().for_each(|limiter| limiter.drain());
        while self.downloads.active() > 0 || limiters.iter().any(|limiter| limiter.sessions() > 0) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// Closes every session, waits briefly for the close messages to be sent, and flushes the
    /// captures.
    pub async fn stop(self) {
        for limiter in self.shared.limiters() {
            limiter.drain();
            limiter.broadcast(|| Command::Close(Reason::Shutdown).into());
        }
        let _ = tokio::time::timeout(Duration::from_millis(500), self.drain()).await;
        drop(self.workers);
        let deadline = Instant::now() + FLUSH_TIMEOUT;
        for (route, recorder) in self.snapshot.recorders() {
            if !recorder.flush_within(deadline.saturating_duration_since(Instant::now())) {
                warn!(route, "gave up waiting for the disk: the capture may lack its last packets");
            }
        }
    }

    /// Loads every worker's copy of the routes. Only half as many threads load at once as there are
    /// workers, so that the workers still find free cores.
    fn load_routes(
        &self,
        snapshot: &Arc<Snapshot>,
    ) -> Result<Vec<Isolated<LoadedRoutes>>, StartError> {
        let mut loaded = Vec::new();
        for workers in self.workers.chunks(self.workers.len().div_ceil(2)) {
            let loaders = workers.iter().map(|worker| worker.start_loading(snapshot.clone()));
            let loaders: Vec<_> = loaders.collect::<Result<_, _>>()?;
            // All are joined before an error is returned, so that none outlives a failed reload.
            let results: Vec<_> = loaders.into_iter().map(IsolatedBuild::join).collect();
            loaded.extend(results.into_iter().collect::<Result<Vec<_>, _>>()?);
        }
        Ok(loaded)
    }

    fn bind(&self, port: &Port) -> Result<(SocketAddr, Vec<BoundSocket>), StartError> {
        let Port { transport, address, stack, ref owner, .. } = *port;
        let is_ours = |own: &Port| {
            own.transport.carrier() == transport.carrier() && own.address.port() == address.port()
        };
        bind::group(transport, address, stack, self.workers.len()).map_err(|cause| StartError::Bind {
            owner: format!("route `{owner}`"),
            url: format!("{}://{address}", transport.url_scheme(port.tls.is_some())),
            why: match cause.kind() {
                io::ErrorKind::AddrInUse if self.ports().iter().any(is_ours) => {
                    "this proxy has the port on another address or for another scheme, and changing that takes a restart".into()
                }
                _ => explain(&cause),
            },
        })
    }
}

/// Reads the date and the host's addresses again, as both can change while the proxy runs.
pub(crate) fn refresh_host_info(shared: &SharedState) {
    clock::set_calendar(&shared.store.calendar);
    let interfaces = pnet::datalink::interfaces();
    // A host has at least loopback, so none means that listing them failed, as it does while
    // descriptors are short. Forgetting the addresses would let clients be sent to them.
    if interfaces.is_empty() {
        return;
    }
    let networks = interfaces.iter().flat_map(|interface| &interface.ips);
    shared.own.set_interfaces(networks.map(|network| network.ip()).collect());
}

fn explain(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::AddrInUse => "the port is in use by another program".into(),
        io::ErrorKind::AddrNotAvailable => "this host has no such address".into(),
        io::ErrorKind::PermissionDenied => "a port below 1024 needs CAP_NET_BIND_SERVICE".into(),
        _ => error.to_string(),
    }
}

impl StartError {
    pub fn bind(owner: &str, scheme: &str, address: SocketAddr, cause: &io::Error) -> Self {
        let url = format!("{scheme}://{address}");
        Self::Bind { owner: owner.into(), url, why: explain(cause) }
    }
}
