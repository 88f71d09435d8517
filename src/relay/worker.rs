//! A thread with its own runtime, its own socket on every port, and its own Lua states.

use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use tokio::runtime::{Builder, LocalOptions, LocalRuntime};
use tokio::sync::oneshot;

use super::dial::Servers;
use super::listen::{self, Door};
use super::{Lobby, Resolver, StartError};
use crate::metrics::Meter;
use crate::plan::{self, Plan, Port};
use crate::script::Scripts;
use crate::transport::bind::Listening;

/// As much as a main thread, since Lua recurses on it. Only what is touched takes up memory.
const STACK: usize = 8 << 20;

pub struct Worker {
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

/// What every worker is told.
pub struct Brief {
    routes: Vec<(plan::Route, Arc<Servers>)>,
    ports: Vec<Port>,
    handshakes: usize,
}

/// A route, as one worker has it.
pub struct Route {
    pub plan: plan::Route,
    pub servers: Arc<Servers>,
    pub scripts: Option<Rc<Scripts>>,
    pub meter: Meter,
}

impl Brief {
    pub fn new(plan: &Plan, ports: &[Port], resolver: &Resolver) -> Self {
        let with_servers = |(index, route): (usize, &plan::Route)| {
            (route.clone(), Arc::new(Servers::new(index, &route.rules, ports, resolver.clone())))
        };
        Self {
            routes: plan.routes.iter().enumerate().map(with_servers).collect(),
            ports: ports.to_vec(),
            handshakes: plan.descriptors.handshakes,
        }
    }
}

impl Worker {
    /// `sockets` has one for each of the brief's ports. Returns once they are being served.
    pub fn start(
        index: usize,
        brief: Arc<Brief>,
        sockets: Vec<Listening>,
    ) -> Result<Self, StartError> {
        let (report, started) = mpsc::channel();
        let (stop, stopped) = oneshot::channel();
        let work = move || match prepare(&brief, sockets) {
            Ok(runtime) => {
                let _ = report.send(Ok(()));
                let _ = runtime.block_on(stopped);
                // A name look-up cannot be cancelled, and is not worth waiting for.
                runtime.shutdown_background();
            }
            Err(error) => drop(report.send(Err(error))),
        };
        let thread =
            thread::Builder::new().name(format!("worker-{index}")).stack_size(STACK).spawn(work)?;
        started.recv().expect("a worker reports before it ends")?;
        Ok(Self { running: Some((stop, thread)) })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

fn prepare(brief: &Brief, sockets: Vec<Listening>) -> Result<LocalRuntime, StartError> {
    let runtime = Builder::new_current_thread().enable_all().build_local(LocalOptions::default())?;
    let _context = runtime.enter();

    let mut routes = Vec::new();
    for (plan, servers) in brief.routes.iter().cloned() {
        let scripts = (!plan.scripts.is_empty()).then(|| {
            Scripts::load(&plan.scripts, Default::default(), &plan.metrics, &Arc::default())
        });
        let (scripts, meter) = (scripts.transpose()?, Meter::new(plan.metrics.clone()));
        routes.push(Rc::new(Route { plan, servers, scripts, meter }));
    }
    let (routes, lobby) = (Rc::<[_]>::from(routes), Lobby::new(brief.handshakes));
    for (port, socket) in brief.ports.iter().cloned().zip(sockets) {
        let door = Door { port, routes: routes.clone(), lobby: lobby.clone() };
        runtime.spawn_local(listen::serve(Rc::new(door), socket)?);
    }
    Ok(runtime)
}
