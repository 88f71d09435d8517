//! Applies a new config to the running proxy, or none of it.

use std::collections::HashSet;
use std::error::Error;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Instant;

use tracing::{error, info, warn};

use super::Proxy;
use crate::access_log;
use crate::cli::retry::Retry;
use crate::cli::token_watcher::TokenWatcher;
use crate::cli::{container, source_ranges};
use crate::config::Config;
use crate::pipeline::SharedState;
use crate::plan::{Plan, Port};
use crate::relay::{Relay, StartError};
use crate::rendezvous::{KeyFileError, Rendezvous, ServiceKey};

impl Proxy {
    /// Returns the config keys that have changed but need a restart. A `retry` that fails as the
    /// attempt before it did is neither logged nor counted.
    pub(super) fn reload(
        &mut self,
        cause: &str,
        retry: Option<Retry>,
    ) -> Result<Vec<&'static str>, String> {
        let outcome = self.try_reload().map_err(|why| why.to_string());
        let error = outcome.as_ref().err();
        self.retry = error.map(|why| Retry::after(why.clone(), retry.as_ref(), Instant::now()));
        if retry.is_none_or(|it| Some(&it.error) != error) {
            self.shared.metrics.reloaded(outcome.is_ok());
            match error {
                None => info!(cause, "reloaded"),
                Some(why) => error!(cause, "not reloaded, so nothing has changed: {why}"),
            }
        }
        outcome
    }

    fn try_reload(&mut self) -> Result<Vec<&'static str>, Box<dyn Error>> {
        self.files = Arc::default();
        let mut config = (self.source)(&self.files).map_err(|problems| problems.one_line())?;
        let running = NonZeroUsize::new(self.relay.workers().count());
        config.workers = config.workers.or(running);
        let needs_restart = [
            keep_running_value("workers", &running, &mut config.workers),
            keep_running_value("admin.listen", &self.config.admin, &mut config.admin),
            keep_running_value("store", &self.config.store, &mut config.store),
        ];
        let (plan, before) =
            (Plan::compile(&config, &self.shared, self.open_files)?, self.ports().to_vec());
        let identity = rendezvous_identity(&config, self.rendezvous.as_ref())?;
        let opened = open_rendezvous(&config, self.rendezvous.as_ref(), &self.shared, &self.relay)?;
        let log = access_log::Output::open(config.access_log.as_ref())?;
        self.relay.apply(&plan)?;
        self.access_log.reconfigure(config.access_log.as_ref(), log, false);
        self.rendezvous = opened.or(self.rendezvous.take());
        let needs_restart: Vec<_> = needs_restart.into_iter().flatten().collect();
        for &key in &needs_restart {
            let upgrade = if key == "workers" { "" } else { " or `tollbridge upgrade`" };
            warn!("the new `{key}` takes effect only after a restart{upgrade}");
        }
        let earlier = std::mem::replace(&mut self.config, config);
        self.tokens = TokenWatcher::new(&self.config, self.shared.metrics.clone());
        self.reconfigure(&plan, identity, Some((&earlier, &before)));
        Ok(needs_restart)
    }

    /// Brings the rest of the proxy in line with the config that the relay now has. `earlier` is
    /// the one before it, with its ports.
    pub(super) fn reconfigure(
        &mut self,
        plan: &Plan,
        identity: Option<ServiceKey>,
        earlier: Option<(&Config, &[Port])>,
    ) {
        let (config, (earlier, before)) = (&self.config, earlier.unzip());
        crate::net::set_name_servers(&config.dns);
        log_new_listeners(plan, self.relay.ports(), before.unwrap_or_default());
        self.monitor.reconfigure(plan);
        match (&config.rendezvous, identity, &self.rendezvous) {
            (Some(wanted), Some(identity), Some(rendezvous)) => {
                rendezvous.reconfigure(wanted, identity)
            }
            _ => self.rendezvous = None,
        }
        self.shared.own.set_rendezvous(self.rendezvous.as_ref().map(|it| it.address));
        container::warn_of_loopback(config, earlier);
        source_ranges::warn(config, earlier);
        self.admin.iter().for_each(|admin| admin.reconfigure(config, plan, &self.relay));
        self.shared.metrics.set_certificate_expiries(config.certificate_expiries());
        self.certificates.reconfigure(config, &self.shared.metrics);
        let rules: Vec<_> = plan.routes.iter().map(|route| route.rules.clone()).collect();
        self.lists.reconfigure(plan.lists.clone(), move |list| {
            rules.iter().for_each(|it| it.apply_list(list))
        });
        self.routes = plan.routes.clone();
    }
}

/// Restores a setting that cannot change while the proxy runs. Returns its key if it had changed.
fn keep_running_value<T: PartialEq + Clone>(
    key: &'static str,
    running: &T,
    wanted: &mut T,
) -> Option<&'static str> {
    (std::mem::replace(wanted, running.clone()) != *running).then_some(key)
}

/// Binds the config's rendezvous, unless the one that is `running` has its port.
pub(super) fn open_rendezvous(
    config: &Config,
    running: Option<&Rendezvous>,
    shared: &Arc<SharedState>,
    relay: &Relay,
) -> Result<Option<Rendezvous>, StartError> {
    let is_new = |listen: &SocketAddr| running.is_none_or(|it| it.asked != *listen);
    let listen = config.rendezvous.as_ref().map(|wanted| wanted.listen).filter(is_new);
    listen.map(|at| Rendezvous::bind(at, shared.clone(), relay.hosts().clone())).transpose()
}

pub(super) fn rendezvous_identity(
    config: &Config,
    running: Option<&Rendezvous>,
) -> Result<Option<ServiceKey>, KeyFileError> {
    config.rendezvous.as_ref().map(|wanted| Rendezvous::load_identity(wanted, running)).transpose()
}

/// Logs the listeners that were not there `before`.
fn log_new_listeners(plan: &Plan, ports: &[Port], before: &[Port]) {
    let known: HashSet<_> =
        before.iter().flat_map(|port| &*port.bindings).map(|it| it.listener.to_string()).collect();
    for binding in ports.iter().flat_map(|port| &*port.bindings) {
        let url = binding.listener.to_string();
        if !known.contains(&url) {
            info!(route = &*plan.routes[binding.route].name, %url, "listening");
        }
    }
}
