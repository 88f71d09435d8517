//! Compiles a config into routes and the ports that lead to them. All that can be wrong with a
//! config is found here or before, so `check` and start-up agree. Nothing is bound or resolved.

mod descriptors;
mod port;

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

pub use descriptors::Descriptors;
pub use port::{Entrance, Port};

use crate::config::{self, Config, Page, Setting};
use crate::metrics::{Metrics, RouteMetrics};
use crate::pipeline::{Commons, Rules};
use crate::script::{LoadError, Scripts};

pub struct Plan {
    pub workers: usize,
    pub drain: Duration,
    pub drain_delay: Duration,
    pub admin: Setting<SocketAddr>,
    pub routes: Vec<Route>,
    pub ports: Vec<Port>,
    pub descriptors: Descriptors,
    pub metrics: Arc<Metrics>,
    pub commons: Arc<Commons>,
}

#[derive(Clone)]
pub struct Route {
    pub name: Arc<str>,
    pub rules: Arc<Rules>,
    /// Known to load. Each worker loads its own copy.
    pub scripts: Vec<config::Script>,
    pub pages: &'static [Page],
    pub metrics: Arc<RouteMetrics>,
}

impl Plan {
    /// `open_files` is how many descriptors the process may have.
    pub fn compile(config: &Config, open_files: u64) -> Result<Self, LoadError> {
        let cpus = || std::thread::available_parallelism().ok();
        let workers = config.workers.or_else(cpus).map_or(1, NonZeroUsize::get);
        let ports = Port::all_of(&config.routes);
        let descriptors = Descriptors::share(open_files, workers, ports.len(), config.routes.len());
        let (metrics, commons) = (Arc::<Metrics>::default(), Arc::<Commons>::default());

        let compile = |route: &config::Route| {
            let metrics = metrics.route(&route.name);
            Scripts::load(&route.scripts, route.on_script_error, &metrics, &Arc::default())?;
            Ok(Route {
                name: route.name.clone(),
                rules: Arc::new(Rules::new(route, descriptors.sessions, commons.clone())),
                scripts: route.scripts.clone(),
                pages: route.pages,
                metrics,
            })
        };
        let routes = config.routes.iter().map(compile).collect::<Result<_, LoadError>>()?;
        let Config { drain, drain_delay, admin, .. } = *config;
        Ok(Self {
            workers,
            drain,
            drain_delay,
            admin,
            routes,
            ports,
            descriptors,
            metrics,
            commons,
        })
    }
}
