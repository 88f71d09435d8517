//! Compiles a config into routes and the ports that lead to them. All that can be wrong with a
//! config is found here or before, so `check` and start-up agree. Nothing is bound or resolved.

mod descriptors;
mod port;

use std::num::NonZeroUsize;
use std::rc::Rc;
use std::sync::Arc;

pub use descriptors::Descriptors;
pub use port::{Entrance, Port};

use crate::config::{self, Config, Fallback, Page};
use crate::pipeline::{Commons, Rules};
use crate::script::{LoadError, Scripts};

pub struct Plan {
    pub workers: usize,
    pub routes: Vec<Route>,
    pub ports: Vec<Port>,
    pub descriptors: Descriptors,
    pub commons: Arc<Commons>,
}

#[derive(Clone)]
pub struct Route {
    pub name: Arc<str>,
    pub rules: Arc<Rules>,
    scripts: Vec<config::Script>,
    on_script_error: Fallback,
    pub pages: &'static [Page],
}

impl Plan {
    /// `open_files` is how many descriptors the process may have.
    pub fn compile(
        config: &Config,
        commons: &Arc<Commons>,
        open_files: u64,
    ) -> Result<Self, LoadError> {
        let cpus = || std::thread::available_parallelism().ok();
        let workers = config.workers.or_else(cpus).map_or(1, NonZeroUsize::get);
        let ports = Port::all_of(&config.routes);
        let descriptors = Descriptors::share(open_files, workers, ports.len(), config.routes.len());

        let compile = |route: &config::Route| {
            let route = Route {
                name: route.name.clone(),
                rules: Arc::new(Rules::new(route, descriptors.sessions, commons.clone())),
                scripts: route.scripts.clone(),
                on_script_error: route.on_script_error,
                pages: route.pages,
            };
            route.load_scripts().map(|_| route)
        };
        let routes = config.routes.iter().map(compile).collect::<Result<_, _>>()?;
        Ok(Self { workers, routes, ports, descriptors, commons: commons.clone() })
    }
}

impl Route {
    /// A Lua state for the calling thread, if the route has scripts.
    pub fn load_scripts(&self) -> Result<Option<Rc<Scripts>>, LoadError> {
        let Rules { metrics, commons, .. } = &*self.rules;
        let load = || Scripts::load(&self.scripts, self.on_script_error, metrics, &commons.scripts);
        (!self.scripts.is_empty()).then(load).transpose()
    }
}
