//! The running proxy: a thread for each core, which accepts clients and relays their sessions.

mod accepted;
pub(crate) mod clock;
mod coalesce;
mod dial;
mod directory;
mod driver;
mod failover;
mod front;
pub(crate) mod handover;
mod handshake;
mod hosts;
mod http1;
mod listen;
mod mux;
mod pages;
mod pending_connections;
mod ports;
mod resume;
mod room;
mod route;
mod servers;
mod snapshot;
mod steering_thread;
#[cfg(test)]
mod tests;
mod timer;
mod udp_port;
mod upstream_identity;
mod websocket;
mod webtransport;
mod worker;

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use handover::Workers;
pub(crate) use hosts::{HostRegistry, RegisteredHost};
use ipnet::IpNet;
pub(crate) use listen::{accept_each, receive_each};
use pages::Downloads;
pub(crate) use pages::last_response;
pub use pages::name_in_folder;
pub(crate) use pending_connections::{PendingConnections, PendingSlot};
pub(crate) use ports::{OpenPort, PortSockets};
pub(crate) use snapshot::LoadedRoutes;
use snapshot::{Snapshot, flush_recorders};
pub(crate) use steering_thread::SteeringThread;
use tracing::error;
pub(crate) use worker::lua_thread;
use worker::{PendingUpdate, Worker};

use crate::capture::CaptureDirError;
use crate::model::Reason;
use crate::pipeline::SharedState;
use crate::plan::{Plan, Port, PortIdentity};
use crate::registry::{Command, Message};
use crate::script::LoadError;
use crate::sys::{Isolated, IsolatedBuild};

/// The running workers. Dropping it stops them at once, and their peers get no close message.
pub struct Relay {
    workers: Vec<Worker>,
    downloads: Downloads,
    shared: Arc<SharedState>,
    /// In the order of the snapshot's ports.
    open_ports: Vec<OpenPort>,
    snapshot: Arc<Snapshot>,
    steering: Option<SteeringThread>,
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
    /// It reads no port until it is [opened](Self::open). Ports go on with the `inherited` sockets
    /// of an earlier process, where those fit.
    pub(crate) fn start(plan: &Plan, inherited: Vec<PortSockets>) -> Result<Self, StartError> {
        let downloads = Downloads::start(plan.descriptors.downloads)?;
        let start_worker = |index| Worker::start(index, plan, downloads.clone());
        let mut relay = Self {
            workers: (0..plan.workers).map(start_worker).collect::<Result<_, _>>()?,
            downloads,
            shared: plan.shared.clone(),
            open_ports: Vec::new(),
            snapshot: Arc::default(),
            steering: None,
        };
        refresh_host_info(&relay.shared);
        relay.replace_plan(plan, inherited)?;
        Ok(relay)
    }

    pub fn open(&mut self) {
        self.open_quic_ports();
        self.workers().resume();
        self.start_steering();
    }

    /// Applies a plan on every worker, or on none.
    pub fn apply(&mut self, plan: &Plan) -> Result<(), StartError> {
        self.replace_plan(plan, Vec::new())?;
        self.open_quic_ports();
        self.start_steering();
        Ok(())
    }

    /// Steers the UDP ports by the current rules, until the thread is [taken](Self::take_steering) and dropped.
    pub(crate) fn start_steering(&mut self) {
        self.steering = None;
        let ports = self.open_ports.iter().zip(self.ports());
        let steered = ports.filter_map(|(open, port)| {
            Some((open.steering.clone()?, self.snapshot.first_rules(port)))
        });
        let steered: Vec<_> = steered.collect();
        if !steered.is_empty() {
            let started = SteeringThread::start(steered);
            self.steering = started
                .inspect_err(|error| error!("cannot guard the UDP ports against floods: {error}"))
                .ok();
        }
    }

    /// A port has one program, so only one of the processes that have its sockets may write it.
    pub(crate) fn take_steering(&mut self) -> Option<SteeringThread> {
        self.steering.take()
    }

    fn open_quic_ports(&self) {
        self.open_ports.iter().flat_map(|port| &port.quic).for_each(|quic| quic.start_reading());
    }

    fn replace_plan(&mut self, plan: &Plan, inherited: Vec<PortSockets>) -> Result<(), StartError> {
        plan.routes.iter().try_for_each(upstream_identity::check_source)?;
        let sources = plan.routes.iter().flat_map(|route| &route.rules.addresses.source);
        self.shared.own.add_sources(sources.copied());
        let taken = (self.open_ports.iter().map(|it| (it.identity.kind, it.address)))
            .chain(inherited.iter().map(|it| (it.identity.kind, it.address)));
        let (taken, workers): (Vec<_>, _) = (taken.collect(), self.workers.len());
        let mut kept = by_identity(self.open_ports.clone(), |it| &it.identity);
        let mut inherited = by_identity(inherited, |it| &it.identity);
        let (mut ports, mut open_ports) = (Vec::new(), Vec::new());
        let mut sockets: Vec<Vec<_>> = self.workers.iter().map(|_| Vec::new()).collect();
        for port in &plan.ports {
            let (open, group) = match (kept(&port.identity()), inherited(&port.identity())) {
                (Some(open), _) => (open, Vec::new()),
                (None, Some(sockets)) => sockets.share(workers),
                (None, None) => PortSockets::bind(port, workers, &taken)?.share(workers),
            };
            ports.push(port.bound_to(open.address));
            open_ports.push(open);
            let mut group = group.into_iter();
            sockets.iter_mut().for_each(|own| own.push(group.next()));
        }

        let snapshot = Arc::new(Snapshot::new(plan, ports, self.hosts().clone()));
        snapshot.prepare_recorders(&self.snapshot)?;
        let (routes, mut updates) = (self.load_routes(&snapshot)?, Vec::new());
        for ((worker, routes), sockets) in self.workers.iter().zip(routes).zip(sockets) {
            updates.push(worker.send_update(routes, sockets));
        }
        updates.iter().try_for_each(PendingUpdate::wait_until_ready)?;
        let listeners = snapshot.ports.iter().map(|port| (port.transport, port.address));
        self.shared.own.set_listeners(listeners);
        snapshot.commit_recorders(&self.snapshot);
        self.shared.descriptors.resize(plan.descriptors.sessions);
        updates.into_iter().for_each(PendingUpdate::commit);
        self.shared.limiters().iter().for_each(|limiter| limiter.broadcast(|| Message::Reload));
        let caps = plan.routes.iter().map(|route| {
            (&*route.name, route.rules.limits.sessions.map(|cap| cap.min(route.most_sessions)))
        });
        self.shared.metrics.reconfigure(self.workers.len(), caps);
        (self.open_ports, self.snapshot) = (open_ports, snapshot);
        Ok(())
    }

    /// The ports as they were bound, so none has the number 0.
    pub fn ports(&self) -> &[Port] {
        &self.snapshot.ports
    }

    pub(crate) fn open_ports(&self) -> &[OpenPort] {
        &self.open_ports
    }

    pub(crate) fn workers(&self) -> Workers {
        Workers(self.workers.iter().map(Worker::mailbox).collect())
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
        flush_recorders(self.snapshot.recorders(), "the capture may lack its last packets");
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
}

/// Returns a function that takes the first of the `ports` that has an identity.
fn by_identity<T>(
    ports: Vec<T>,
    identity: fn(&T) -> &PortIdentity,
) -> impl FnMut(&PortIdentity) -> Option<T> {
    let mut groups = HashMap::<_, VecDeque<_>>::new();
    for port in ports {
        groups.entry(identity(&port).clone()).or_default().push_back(port);
    }
    move |identity| groups.get_mut(identity)?.pop_front()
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
