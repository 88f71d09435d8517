//! Starts, reloads, drains and stops the proxy, for every command that runs one.

use std::collections::HashSet;
use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::{interval, sleep, timeout};
use tracing::{error, info, warn};

use super::container;
use super::retry::Retry;
use super::signals::StopSignals;
use super::token_watcher::TokenWatcher;
use crate::acme::Certificates;
use crate::admin::{Admin, Reload};
use crate::config::{Config, ConfigError, DEFAULT_ADMIN, Files, Storage};
use crate::http::HttpClient;
use crate::lists::ListWatcher;
use crate::metrics::count_panics;
use crate::model::{Setting, Throttle, Transport, WallClock};
use crate::pipeline::SharedState;
use crate::plan::{Plan, Port};
use crate::relay::{self, Relay, StartError, clock};
use crate::rendezvous::{KeyFileError, Rendezvous, ServiceKey};
use crate::store::{CloseError, Fleet, Store};

/// How often the config's files are checked. A change causes a reload once it has stayed the same
/// for one interval, so that an editor can finish saving.
const WATCH_INTERVAL: Duration = Duration::from_millis(400);
const HOST_INFO_INTERVAL: Duration = Duration::from_secs(5);

/// Reads the configuration afresh, through the given files.
type Source = Box<dyn Fn(&Arc<Files>) -> Result<Config, ConfigError>>;

pub struct Proxy {
    source: Source,
    /// The files that the last attempt to load read, whether or not it succeeded.
    files: Arc<Files>,
    /// The config that is running.
    config: Config,
    /// Set from a reload that fails until one succeeds.
    retry: Option<Retry>,
    certificates: Certificates,
    tokens: TokenWatcher,
    lists: ListWatcher,
    shared: Arc<SharedState>,
    open_files: u64,
    relay: Relay,
    rendezvous: Option<Rendezvous>,
    fleet: Option<Fleet>,
    http: Arc<HttpClient>,
    admin: Option<Rc<Admin>>,
    stop_signals: StopSignals,
    reload_signal: Signal,
    reload_requests: mpsc::Receiver<Reload>,
}

impl Proxy {
    pub fn start(
        source: impl Fn(&Arc<Files>) -> Result<Config, ConfigError> + 'static,
    ) -> Result<Self, Box<dyn Error>> {
        count_panics(report_panic);
        let stop_signals = StopSignals::new()?;
        let reload_signal = signal(SignalKind::hangup())?;
        // A file that reaches `ulimit -f` is then a write that fails, and not the end of the process.
        drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
        let open_files = super::descriptors::raise_limit();
        let files = Arc::default();
        let config = source(&files)?;
        let shared = SharedState::new(open_store(&config)?.into());
        shared.store.metrics.iter().for_each(|store| shared.metrics.export_store(store));
        let http = HttpClient::new(shared.metrics.clone(), clock::now)?;
        shared.http.get_or_init(|| http.clone());
        let plan = Plan::compile(&config, &shared, open_files)?;
        let identity = rendezvous_identity(&config, None)?;
        let (reloads, reload_requests) = mpsc::channel(1);
        let admin = start_admin(config.admin, &plan, reloads)?;
        let fleet = join_fleet(&config, &shared)?;
        let relay = Relay::start(&plan, &crate::net::system_resolver())?;
        let mut rendezvous = open_rendezvous(&config, None, &shared, &relay)?;

        log_new_listeners(&plan, relay.ports(), &[]);
        shared.metrics.set_certificate_expiries(config.certificate_expiries());
        let mut certificates = Certificates::default();
        certificates.follow(&config, &shared.metrics);
        let tokens = TokenWatcher::new(&config, shared.metrics.clone());
        let lists = ListWatcher::start(shared.metrics.clone(), clock::now)?;
        watch_lists(&lists, &plan);
        update_rendezvous(&config, identity, &mut rendezvous, &shared);
        container::warn_of_loopback(&config, None);
        super::source_ranges::warn(&config, None);
        if let Some(admin) = &admin {
            admin.follow(&config, &plan, &relay);
            admin.set_ready(true);
            info!(url = %format_args!("http://{}", admin.address()), "serving metrics and health, and the inspector");
        }
        report_descriptor_shortage(&plan, open_files);
        let first_session = shared.registry.ids.first();
        info!(version = env!("CARGO_PKG_VERSION"), workers = plan.workers, first_session, "ready");
        let source = Box::new(source);
        Ok(Self {
            source,
            files,
            config,
            retry: None,
            certificates,
            tokens,
            lists,
            shared,
            open_files,
            relay,
            rendezvous,
            fleet,
            http,
            admin,
            stop_signals,
            reload_signal,
            reload_requests,
        })
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn ports(&self) -> &[Port] {
        self.relay.ports()
    }

    pub fn admin_address(&self) -> Option<SocketAddr> {
        self.admin.as_ref().map(|admin| admin.address())
    }

    /// Runs until a stop signal, and then drains the sessions. Fails if the store's last changes
    /// could not be saved.
    pub async fn serve(mut self) -> Result<(), CloseError> {
        let (mut watch, mut host_info) = (interval(WATCH_INTERVAL), interval(HOST_INFO_INTERVAL));
        watch.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut changes = Vec::new();
        loop {
            tokio::select! {
                () = self.stop_signals.next() => return self.shut_down().await,
                _ = self.reload_signal.recv() => drop(self.reload("SIGHUP", None)),
                Some(reply) = self.reload_requests.recv() => drop(reply.send(self.reload("API", None))),
                _ = host_info.tick() => relay::refresh_host_info(&self.shared),
                _ = watch.tick() => {
                    self.tokens.poll();
                    let before = std::mem::replace(&mut changes, self.files.changes());
                    if let Some((path, _)) = changes.first().filter(|_| changes == before) {
                        let _ = self.reload(&path.display().to_string(), None);
                    } else if changes.is_empty()
                        && let Some(retry) = self.retry.take_if(|it| it.is_due(Instant::now()))
                    {
                        let _ = self.reload("retry", Some(retry));
                    }
                }
            }
        }
    }

    /// Returns the config keys that have changed but need a restart. A `retry` that fails as the
    /// attempt before it did is neither logged nor counted.
    fn reload(&mut self, cause: &str, retry: Option<Retry>) -> Result<Vec<&'static str>, String> {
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
        let needs_restart = [
            keep_running_value("workers", &self.config.workers, &mut config.workers),
            keep_running_value("admin.listen", &self.config.admin, &mut config.admin),
            keep_running_value("store", &self.config.store, &mut config.store),
        ];
        let (plan, before) =
            (Plan::compile(&config, &self.shared, self.open_files)?, self.ports().to_vec());
        let identity = rendezvous_identity(&config, self.rendezvous.as_ref())?;
        let opened = open_rendezvous(&config, self.rendezvous.as_ref(), &self.shared, &self.relay)?;
        self.relay.apply(&plan)?;
        log_new_listeners(&plan, self.ports(), &before);
        self.rendezvous = opened.or(self.rendezvous.take());
        update_rendezvous(&config, identity, &mut self.rendezvous, &self.shared);
        container::warn_of_loopback(&config, Some(&self.config));
        super::source_ranges::warn(&config, Some(&self.config));
        self.admin.iter().for_each(|admin| admin.follow(&config, &plan, &self.relay));
        let needs_restart: Vec<_> = needs_restart.into_iter().flatten().collect();
        for key in &needs_restart {
            warn!("the new `{key}` takes effect only after a restart");
        }
        self.shared.metrics.set_certificate_expiries(config.certificate_expiries());
        self.certificates.follow(&config, &self.shared.metrics);
        self.tokens = TokenWatcher::new(&config, self.shared.metrics.clone());
        watch_lists(&self.lists, &plan);
        self.config = config;
        Ok(needs_restart)
    }

    async fn shut_down(mut self) -> Result<(), CloseError> {
        drop(self.reload_requests);
        self.admin.iter().for_each(|admin| admin.set_ready(false));
        info!(drain = ?self.config.drain, "shutting down; a second signal cuts the wait short");
        let drain = async {
            // A load balancer needs a moment to see that readiness has failed.
            sleep(self.config.drain_delay).await;
            timeout(self.config.drain, self.relay.drain()).await
        };
        tokio::select! {
            _ = drain => {}
            () = self.stop_signals.next() => {}
        }
        self.relay.stop().await;
        drop(self.rendezvous);
        self.http.flush(crate::http::DEFAULT_TIMEOUT).await;
        let saved = self.fleet.map_or_else(|| self.shared.store.close(), Fleet::leave);
        info!("stopped");
        saved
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

fn watch_lists(watcher: &ListWatcher, plan: &Plan) {
    let routes: Vec<_> = plan.routes.iter().map(|route| route.rules.clone()).collect();
    watcher
        .follow(plan.lists.clone(), move |list| routes.iter().for_each(|it| it.follow_list(list)));
}

fn report_descriptor_shortage(plan: &Plan, open_files: u64) {
    let short = (plan.routes.iter())
        .filter(|it| it.rules.limits.sessions.is_none_or(|cap| cap > it.most_sessions));
    if let Some(sessions) = short.map(|route| route.most_sessions).min() {
        info!(
            open_files,
            "a route has descriptors for {sessions} sessions; raise `ulimit -n` for more"
        );
    }
}

fn open_store(config: &Config) -> Result<Store, Box<dyn Error>> {
    let calendar = WallClock::default();
    clock::set_calendar(&calendar);
    Ok(match &config.store {
        None => Store::default(),
        Some(Storage::Folder(folder)) => Store::open(folder, calendar, clock::now())?,
        Some(Storage::Redis(_)) => Store::shared(calendar),
    })
}

fn join_fleet(config: &Config, shared: &Arc<SharedState>) -> io::Result<Option<Fleet>> {
    let Some(Storage::Redis(redis)) = &config.store else { return Ok(None) };
    // This host's addresses tell whether Redis is on it.
    relay::refresh_host_info(shared);
    Fleet::join(redis.clone(), shared.clone(), clock::now).map(Some)
}

/// Binds the config's rendezvous, unless the one that is `running` has its port.
fn open_rendezvous(
    config: &Config,
    running: Option<&Rendezvous>,
    shared: &Arc<SharedState>,
    relay: &Relay,
) -> Result<Option<Rendezvous>, StartError> {
    let is_new = |listen: &SocketAddr| running.is_none_or(|it| it.asked != *listen);
    let listen = config.rendezvous.as_ref().map(|wanted| wanted.listen).filter(is_new);
    listen.map(|at| Rendezvous::bind(at, shared.clone(), relay.hosts().clone())).transpose()
}

fn rendezvous_identity(
    config: &Config,
    running: Option<&Rendezvous>,
) -> Result<Option<ServiceKey>, KeyFileError> {
    config.rendezvous.as_ref().map(|wanted| Rendezvous::load_identity(wanted, running)).transpose()
}

fn update_rendezvous(
    config: &Config,
    identity: Option<ServiceKey>,
    running: &mut Option<Rendezvous>,
    shared: &SharedState,
) {
    match (&config.rendezvous, identity, &*running) {
        (Some(wanted), Some(identity), Some(rendezvous)) => rendezvous.follow(wanted, identity),
        _ => *running = None,
    }
    shared.own.set_rendezvous(running.as_ref().map(|it| it.address));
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

fn start_admin(
    setting: Setting<SocketAddr>,
    plan: &Plan,
    reloads: mpsc::Sender<Reload>,
) -> Result<Option<Rc<Admin>>, StartError> {
    let Some(address) = setting.or(DEFAULT_ADMIN) else { return Ok(None) };
    let is_default = setting == Setting::Default;
    let is_a_routes = |port: &Port| {
        port.transport.carrier() == Transport::Tcp && port.address.port() == address.port()
    };
    let started = match is_default && plan.ports.iter().any(is_a_routes) {
        true => Err(io::ErrorKind::AddrInUse.into()),
        false => Admin::start(address, plan.shared.clone(), reloads),
    };
    // Clients may not send to this port, even if another program has it.
    plan.shared.own.set_admin(started.as_ref().map_or(address, |it| it.address()));
    match started.map_err(|cause| StartError::bind("the admin server", "http", address, &cause)) {
        Ok(admin) => Ok(Some(admin)),
        Err(error) if is_default => {
            warn!(
                "{error}; running without metrics. Choose another with --admin or `admin.listen`"
            );
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

fn report_panic(panic: &str) {
    static LINES: LazyLock<Throttle> = LazyLock::new(Throttle::for_warnings);
    if let Some(suppressed) = LINES.admit(clock::now()) {
        error!(panic, suppressed, "the proxy's own code failed, which is a bug");
    }
}
