//! One version of the configuration as all workers share it, and the loading of each worker's copy.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use tracing::warn;

use super::HostRegistry;
use super::listen::ListenerState;
use super::route::{Route, Routes};
use super::servers::Servers;
use crate::capture::{CaptureDirError, Recorder};
use crate::pipeline::Rules;
use crate::plan::{self, Plan, Port};
use crate::script::LoadError;

/// How long a reload or a shutdown waits for captures to reach the disk.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

/// A plan with its ports bound and its servers' state attached.
#[derive(Default)]
pub struct Snapshot {
    routes: Vec<(plan::RoutePlan, Arc<Servers>)>,
    pub ports: Vec<Port>,
    /// See [`plan::Descriptors::first_reserved`].
    first_reserved: u64,
    coalesce: Option<Duration>,
    pub hosts: Arc<HostRegistry>,
}

/// One worker's copy of a snapshot's routes, with their scripts loaded.
pub struct LoadedRoutes {
    pub routes: Routes,
    /// In the order of the snapshot's ports.
    pub ports: Vec<Rc<ListenerState>>,
    pub coalesce: Option<Duration>,
}

impl Snapshot {
    /// `ports` are the plan's, as they were bound.
    pub fn new(plan: &Plan, ports: Vec<Port>, hosts: Arc<HostRegistry>) -> Self {
        let listeners = Port::by_route(&ports, plan.routes.len());
        let with_servers = |(index, route): (usize, &plan::RoutePlan)| {
            let servers = Servers::new(index, &route.rules, &listeners[index], &hosts);
            (route.clone(), Arc::new(servers))
        };
        let routes = plan.routes.iter().enumerate().map(with_servers).collect();
        let first_reserved = plan.descriptors.first_reserved;
        Self { routes, ports, first_reserved, coalesce: plan.coalesce, hosts }
    }

    /// Those of the port's first route, which is the only one of a TCP or UDP port.
    pub fn first_rules(&self, port: &Port) -> Arc<Rules> {
        self.routes[port.bindings[0].route].0.rules.clone()
    }

    pub fn prepare_recorders(&self, previous: &Self) -> Result<(), CaptureDirError> {
        let previous: HashMap<_, _> = previous.recorders().collect();
        self.recorders()
            .try_for_each(|(name, recorder)| recorder.prepare(previous.get(name).copied()))
    }

    pub fn commit_recorders(&self, previous: &Self) {
        let previous: HashMap<_, _> = previous.recorders().collect();
        let mut changed = Vec::new();
        for (name, recorder) in self.recorders() {
            if recorder.commit(previous.get(name).copied()) {
                changed.push((name, recorder));
            }
        }
        flush_recorders(changed, "the next packets may go to the earlier capture folder");
    }

    /// Each recorder, with the name of its route.
    pub fn recorders(&self) -> impl Iterator<Item = (&str, &Recorder)> {
        self.routes.iter().filter_map(|(it, _)| Some((&*it.name, it.recorder.as_deref()?)))
    }

    /// Does the slow part of a reload for the thread `worker`, which need not be the calling one.
    pub fn load(&self, worker: ThreadId) -> Result<LoadedRoutes, LoadError> {
        let load = |(plan, servers)| Route::load(plan, servers, worker);
        let routes: Routes = self.routes.iter().cloned().map(load).collect::<Result<_, _>>()?;
        let ports =
            self.ports.iter().map(|it| ListenerState::new(it, &routes, self.first_reserved));
        Ok(LoadedRoutes { ports: ports.collect(), routes, coalesce: self.coalesce })
    }
}

/// Waits for all of them within one time limit, and logs the `risk` for each that is late.
pub fn flush_recorders<'a>(
    recorders: impl IntoIterator<Item = (&'a str, &'a Recorder)>,
    risk: &str,
) {
    let deadline = Instant::now() + FLUSH_TIMEOUT;
    for (route, recorder) in recorders {
        if !recorder.flush_within(deadline.saturating_duration_since(Instant::now())) {
            warn!(route, "gave up waiting for the disk: {risk}");
        }
    }
}
