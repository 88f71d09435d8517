//! Starts the proxy, by itself or in place of a running one.

use std::error::Error;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::num::NonZeroUsize;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tracing::{error, info, warn};

use super::reload::{open_rendezvous, rendezvous_identity};
use super::{ControlSignals, Proxy, Source};
use crate::access_log::{self, AccessLog};
use crate::admin::{Admin, ControlRequest};
use crate::cli::token_watcher::TokenWatcher;
use crate::config::{Config, ConfigError, DEFAULT_ADMIN, Files, Storage};
use crate::http::HttpClient;
use crate::lists::ListWatcher;
use crate::metrics::count_panics;
use crate::model::{Setting, Throttle, Transport, WallClock};
use crate::monitor::Monitor;
use crate::pipeline::SharedState;
use crate::plan::{Plan, Port};
use crate::relay::{self, Relay, StartError, clock};
use crate::store::{Fleet, Store};
use crate::upgrade::{Offer, Predecessor, ReceivedOffer, Started, StoreIdentity};

/// What a new config asks for that the old process still has, and cannot share.
#[derive(Default)]
struct Taken {
    store: bool,
    admin: bool,
    rendezvous: bool,
}

impl Proxy {
    pub fn start(
        source: impl Fn(&Arc<Files>) -> Result<Config, ConfigError> + 'static,
    ) -> Result<Self, Box<dyn Error>> {
        count_panics(report_panic);
        let signals = ControlSignals::new()?;
        // A file that reaches `ulimit -f` is then a write that fails, and not the end of the process.
        drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
        let predecessor = Predecessor::find()?;
        let started = Self::start_after(predecessor.as_ref(), Box::new(source), signals);
        started.inspect_err(|error| predecessor.iter().for_each(|it| it.fail(error.to_string())))
    }

    /// Every step that can abort the start comes before the first session runs. Later failures are
    /// only logged.
    fn start_after(
        predecessor: Option<&Predecessor>,
        source: Source,
        signals: ControlSignals,
    ) -> Result<Self, Box<dyn Error>> {
        let open_files = crate::cli::descriptors::raise_limit();
        let (offer, supervisor_link, admin_socket, ports) =
            match predecessor.map(Predecessor::receive_offer).transpose()? {
                Some(ReceivedOffer { offer, supervisor_link, admin, ports }) => {
                    (Some(offer), Some(supervisor_link), admin, ports)
                }
                None => Default::default(),
            };
        let inherited = offer.as_ref().map_or(0, |it| 2 * it.sessions)
            + ports.iter().map(|it| it.sockets.len()).sum::<usize>();
        crate::cli::descriptors::grow_table(inherited as u64, open_files);
        let files = Arc::default();
        let mut config = source(&files)?;
        crate::net::set_name_servers(&config.dns);
        let taken = offer.as_ref().map(|it| Taken::by(it, &config)).unwrap_or_default();
        let admin_socket = admin_socket.filter(|_| {
            offer.as_ref().is_some_and(|it| it.admin == config.admin.or(DEFAULT_ADMIN))
        });

        let shared = SharedState::new(open_store(&config, taken.store)?.into());
        shared.store.metrics.iter().for_each(|store| shared.metrics.export_store(store));
        shared.generations.store(offer.as_ref().map_or(0, |it| it.generations), Relaxed);
        let http = HttpClient::new(shared.metrics.clone(), clock::now)?;
        shared.http.get_or_init(|| http.clone());
        let (plan, needs_restart) = compile(&mut config, &shared, open_files, offer.as_ref())?;
        let identity = rendezvous_identity(&config, None)?;
        let (control, requests) = mpsc::channel(1);
        let mut admin = if taken.admin {
            None
        } else {
            start_admin(config.admin, admin_socket, &plan, &control)?
        };
        let fleet = join_fleet(&config, &shared)?;
        let mut relay = Relay::start(&plan, ports)?;
        let mut rendezvous =
            if taken.rendezvous { None } else { open_rendezvous(&config, None, &shared, &relay)? };
        let (monitor, lists) =
            (Monitor::start()?, ListWatcher::start(shared.metrics.clone(), clock::now)?);
        let (mut access_log, log) =
            (AccessLog::new(shared.clone()), access_log::Output::open(config.access_log.as_ref())?);
        access_log.reconfigure(config.access_log.as_ref(), log, predecessor.is_some());

        let transfers = predecessor
            .map(|it| it.take_over(&plan, &mut relay, taken.store && fleet.is_some()))
            .transpose()?;
        relay.open();
        if let (Some(Storage::Folder(folder)), true) = (&config.store, taken.store) {
            log_failure(shared.store.take_folder(folder));
        }
        if taken.admin {
            admin = log_failure(start_admin(config.admin, None, &plan, &control)).flatten();
        }
        if taken.rendezvous {
            rendezvous = log_failure(open_rendezvous(&config, None, &shared, &relay)).flatten();
        }
        let mut proxy = Self {
            source,
            files,
            tokens: TokenWatcher::new(&config, shared.metrics.clone()),
            config,
            routes: Vec::new(),
            retry: None,
            certificates: Default::default(),
            lists,
            shared,
            open_files,
            relay,
            monitor,
            access_log,
            rendezvous,
            fleet,
            http,
            admin,
            signals: Some(signals),
            requests,
            supervisor_link,
            predecessor: None,
            upgrade_refusal: None,
        };
        proxy.reconfigure(&plan, identity, None);
        proxy.announce(&plan);
        let started = Started {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            needs_restart,
        };
        proxy.predecessor = transfers.and_then(|it| log_failure(it.spawn(started)));
        Ok(proxy)
    }

    fn announce(&self, plan: &Plan) {
        if let Some(admin) = &self.admin {
            admin.set_ready(true);
            info!(url = %format_args!("http://{}", admin.address()), "serving metrics and health, and the inspector");
        }
        report_descriptor_shortage(plan, self.open_files);
        let first_session = self.shared.registry.ids.first();
        info!(version = env!("CARGO_PKG_VERSION"), workers = plan.workers, first_session, "ready");
    }
}

impl Taken {
    fn by(offer: &Offer, config: &Config) -> Self {
        let share_a_port = |old: Option<SocketAddr>, new: Option<SocketAddr>| {
            old.zip(new).is_some_and(|(old, new)| old.port() == new.port() && new.port() != 0)
        };
        let admin = config.admin.or(DEFAULT_ADMIN);
        Self {
            store: offer.store == StoreIdentity::of(config.store.as_ref()),
            admin: offer.admin != admin && share_a_port(offer.admin, admin),
            rendezvous: share_a_port(
                offer.rendezvous,
                config.rendezvous.as_ref().map(|it| it.listen),
            ),
        }
    }
}

/// Also returns the keys that an upgrade cannot change. Each worker has a socket on every port, and
/// with another number of those, the kernel would give most UDP clients to other workers.
fn compile(
    config: &mut Config,
    shared: &Arc<SharedState>,
    open_files: u64,
    offer: Option<&Offer>,
) -> Result<(Plan, Vec<String>), Box<dyn Error>> {
    let (wanted, running) = (config.workers, offer.and_then(|it| NonZeroUsize::new(it.workers)));
    config.workers = running.or(wanted);
    let is_ignored = wanted.is_some() && wanted != config.workers;
    Ok((
        Plan::compile(config, shared, open_files)?,
        Vec::from_iter(is_ignored.then(|| "workers".into())),
    ))
}

/// For a step that comes when the old process can no longer go on.
fn log_failure<T>(outcome: Result<T, impl Error>) -> Option<T> {
    outcome.inspect_err(|error| error!("{error}; running without that until the next upgrade")).ok()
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

/// If the store `is_taken`, the old process still has its folder.
fn open_store(config: &Config, is_taken: bool) -> Result<Store, Box<dyn Error>> {
    let calendar = WallClock::default();
    clock::set_calendar(&calendar);
    Ok(match &config.store {
        None => Store::default(),
        Some(Storage::Folder(_)) if is_taken => Store::unsaved(calendar),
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

fn start_admin(
    setting: Setting<SocketAddr>,
    inherited: Option<TcpListener>,
    plan: &Plan,
    control: &mpsc::Sender<ControlRequest>,
) -> Result<Option<Rc<Admin>>, StartError> {
    let Some(address) = setting.or(DEFAULT_ADMIN) else { return Ok(None) };
    let is_default = setting == Setting::Default;
    let is_a_routes = |port: &Port| {
        port.transport.carrier() == Transport::Tcp && port.address.port() == address.port()
    };
    let started = match is_default && plan.ports.iter().any(is_a_routes) {
        true => Err(io::ErrorKind::AddrInUse.into()),
        false => inherited.map_or_else(|| Admin::bind(address), Ok),
    };
    let started =
        started.and_then(|socket| Admin::start(socket, plan.shared.clone(), control.clone()));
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
