//! Compiles a config into routes and the ports that lead to them. Every error in a config is found
//! here or earlier, so `check` and start-up agree. Nothing is bound or resolved.

mod descriptors;
mod port;

use std::num::NonZeroUsize;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub(crate) use descriptors::Descriptors;
pub(crate) use port::{Port, PortIdentity, RouteBinding};
use tokio::sync::Semaphore;

use crate::capture::Recorder;
use crate::config::{self, Config, Decoder, Decoders};
use crate::decode::{Handle, Selection};
use crate::lists::List;
use crate::metrics::MessageCounter;
use crate::model::Moment;
use crate::net::ListFile;
use crate::pipeline::{Decoding, Programs, Rules, SharedState};
use crate::script::{CommandError, LoadError, LuaProtocol, ScriptServices, Scripts};
use crate::transport::bind;

pub struct Plan {
    pub workers: usize,
    pub coalesce: Option<Duration>,
    pub routes: Vec<RoutePlan>,
    pub ports: Vec<Port>,
    pub lists: Vec<Arc<List>>,
    pub descriptors: Descriptors,
    pub shared: Arc<SharedState>,
}

#[derive(Clone)]
pub struct RoutePlan {
    pub name: Arc<str>,
    /// Counts the configs that the process has compiled, from 0.
    pub generation: u64,
    /// How many sessions there are descriptors for, while the other routes have none.
    pub most_sessions: u64,
    /// Permits for the [`Descriptors::probes`], which the failover and health checks of all routes share.
    pub probes: Arc<Semaphore>,
    pub rules: Arc<Rules>,
    pub config: Arc<config::Route>,
    pub recorder: Option<Arc<Recorder>>,
    /// Whether a script defines `on_command`.
    pub has_commands: bool,
    /// Whether a script defines `on_timer`.
    pub has_timer: bool,
    services: Arc<ScriptServices>,
}

impl Plan {
    /// `open_files` is how many descriptors the process may have.
    pub fn compile(
        config: &Config,
        shared: &Arc<SharedState>,
        open_files: u64,
    ) -> Result<Self, LoadError> {
        let cpus = || std::thread::available_parallelism().ok();
        let workers = config.workers.or_else(cpus).map_or(1, NonZeroUsize::get);
        let generation = shared.generations.fetch_add(1, Relaxed);
        let ports = Port::all_of(&config.routes);
        let (routes, http) = (&config.routes, Arc::new(config.http.clone()));
        let sockets = ports.iter().map(|port| bind::group_size(port.transport, workers)).sum();
        let descriptors =
            Descriptors::share(open_files, workers, sockets, routes, http.allow.len());
        let probes = Arc::new(Semaphore::new(descriptors.probes));

        let open = |file: &ListFile| {
            shared.lists.open(file).map_err(|cause| {
                let text = format!("cannot read the list `{}`: {cause}", file.name);
                LoadError::of_file(&file.path, text)
            })
        };
        let lists: Vec<_> = config.lists.iter().map(open).collect::<Result<_, _>>()?;

        let compile = |route: &config::Route| {
            let record = |capture| Recorder::new(capture, shared.metrics.route(&route.name));
            let rules = Arc::new(Rules::new(route, shared.clone()));
            let services = ScriptServices {
                http_settings: http.clone(),
                lists: lists.clone(),
                ..rules.script_services()
            };
            let mut route = RoutePlan {
                name: route.name.clone(),
                generation,
                most_sessions: (route.listeners.iter())
                    .map(|listener| descriptors.sessions.most_sessions(listener.transport))
                    .max()
                    .unwrap_or(0),
                probes: probes.clone(),
                rules,
                services: Arc::new(services),
                has_commands: false,
                has_timer: false,
                config: Arc::new(route.clone()),
                recorder: route.capture.clone().map(record).map(Arc::new),
            };
            if let Some(scripts) = route.load()?.scripts {
                (route.has_commands, route.has_timer) =
                    (scripts.has_commands(), scripts.has_timer());
            }
            Ok(route)
        };
        let routes = routes.iter().map(compile).collect::<Result<_, LoadError>>()?;
        Ok(Self {
            workers,
            coalesce: config.coalesce,
            routes,
            ports,
            lists,
            descriptors,
            shared: shared.clone(),
        })
    }
}

impl RoutePlan {
    /// Loads a new copy of the route's scripts and decoders.
    pub fn load(&self) -> Result<Programs, LoadError> {
        let config::Route { scripts, decoders, .. } = &*self.config;
        let scripts = (!scripts.is_empty()).then(|| self.load_scripts()).transpose()?;
        if let (Some(scripts), None) = (&scripts, decoders) {
            scripts.check_without_decoder()?;
        }
        let decoding = decoders.as_ref().map(|it| self.load_decoders(it)).transpose()?;
        Ok(Programs { scripts, decoding })
    }

    /// Runs a command on a new copy of the scripts, so that it holds up no worker, and behaves the
    /// same however many there are.
    pub fn run_command(
        &self,
        name: &str,
        arguments: &[String],
        now: Moment,
    ) -> Result<serde_json::Value, CommandError> {
        self.load_scripts()?.on_command(name, arguments, now)
    }

    pub fn load_scripts(&self) -> Result<Rc<Scripts>, LoadError> {
        let config::Route { scripts, on_script_error, .. } = &*self.config;
        Scripts::load(scripts, *on_script_error, &self.rules.metrics, &self.services)
    }

    /// The query keys in which clients give secrets to the route's built-in scripts. The `token`
    /// of `builtin:token_router` is not among them, since no route forwards that key.
    pub fn secret_query_keys(&self) -> &'static [&'static str] {
        let has_password = self.config.scripts.iter().any(|it| &*it.name == "builtin:password");
        if has_password { &["password"] } else { &[] }
    }

    /// Decoders for the inspector to use on packets that the pipeline did not decode: the route's
    /// own, or else `auto`.
    pub fn inspector_decoders(&self) -> Result<Rc<Selection>, LoadError> {
        match &self.config.decoders {
            Some(decoders) => Ok(self.load_decoders(decoders)?.selection.clone()),
            None => Ok(Selection::new(Vec::new(), true)),
        }
    }

    fn load_decoders(&self, decoders: &Decoders) -> Result<Rc<Decoding>, LoadError> {
        let load = |decoder: &Decoder| match decoder {
            Decoder::Native(protocol) => Ok(Handle::Shared(protocol.clone())),
            Decoder::Lua(file) => {
                LuaProtocol::load(file, &self.rules.metrics).map(|it| Handle::Local(Box::new(it)))
            }
        };
        let named = decoders.named.iter().map(load).collect::<Result<_, _>>()?;
        // A session that went on with an old Lua decoder would keep that whole Lua state alive.
        let is_native = decoders.named.iter().all(|it| matches!(it, Decoder::Native(_)));
        Ok(Rc::new(Decoding {
            selection: Selection::new(named, decoders.auto),
            message_counter: MessageCounter::new(self.rules.metrics.clone()),
            fingerprint: is_native.then_some(decoders.fingerprint),
        }))
    }
}
