//! The life of a proxy's process, for every command that runs one: it starts, reloads, and then
//! either stops or hands over to a new binary.

mod control_signals;
mod reload;
mod start;
mod upgrade;

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use control_signals::ControlSignals;
use tokio::sync::mpsc;
use tokio::time::{interval, sleep, timeout};
use tracing::info;

use super::CommandResult;
use super::retry::Retry;
use super::token_watcher::TokenWatcher;
use crate::access_log::AccessLog;
use crate::acme::Certificates;
use crate::admin::{Admin, ControlRequest, DEFAULT_UPGRADE_TIMEOUT};
use crate::config::{Config, ConfigError, Files};
use crate::http::HttpClient;
use crate::lists::ListWatcher;
use crate::monitor::Monitor;
use crate::pipeline::SharedState;
use crate::plan::{Port, RoutePlan};
use crate::relay::{self, Relay};
use crate::rendezvous::Rendezvous;
use crate::store::{CloseError, Fleet};
use crate::upgrade::{ControlSignal, SupervisorLink};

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
    /// The config that is running, and its routes.
    config: Config,
    routes: Vec<RoutePlan>,
    /// Set from a reload that fails until one succeeds.
    retry: Option<Retry>,
    certificates: Certificates,
    tokens: TokenWatcher,
    lists: ListWatcher,
    shared: Arc<SharedState>,
    open_files: u64,
    relay: Relay,
    monitor: Monitor,
    access_log: AccessLog,
    rendezvous: Option<Rendezvous>,
    fleet: Option<Fleet>,
    http: Arc<HttpClient>,
    admin: Option<Rc<Admin>>,
    /// Taken as the proxy starts to serve.
    signals: Option<ControlSignals>,
    requests: mpsc::Receiver<ControlRequest>,
    /// These two are set in a process that has taken over from another. The thread receives what
    /// that one still sends.
    supervisor_link: Option<SupervisorLink>,
    predecessor: Option<JoinHandle<()>>,
    /// Why this proxy cannot be upgraded, if it cannot.
    upgrade_refusal: Option<&'static str>,
}

impl Proxy {
    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn ports(&self) -> &[Port] {
        self.relay.ports()
    }

    pub fn admin_address(&self) -> Option<SocketAddr> {
        self.admin.as_ref().map(|admin| admin.address())
    }

    pub fn refuse_upgrades(&mut self, why: &'static str) {
        self.upgrade_refusal = Some(why);
    }

    /// Runs until a stop signal, and then drains the sessions. Fails if the store's last changes
    /// could not be saved.
    pub async fn serve(mut self) -> CommandResult {
        let (mut watch, mut host_info) = (interval(WATCH_INTERVAL), interval(HOST_INFO_INTERVAL));
        watch.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let (mut changes, mut signals) =
            (Vec::new(), self.signals.take().expect("a proxy serves once"));
        loop {
            let mut handed_over = None;
            tokio::select! {
                order = signals.next(self.supervisor_link.as_mut()) => match order {
                    ControlSignal::Stop => return self.shut_down(signals).await,
                    ControlSignal::Reload => drop(self.reload("SIGHUP", None)),
                    ControlSignal::Upgrade => handed_over = self.upgrade(DEFAULT_UPGRADE_TIMEOUT, drop).await,
                },
                Some(request) = self.requests.recv() => match request {
                    ControlRequest::Reload(reply) => drop(reply.send(self.reload("API", None))),
                    ControlRequest::Upgrade(timeout, reply) => {
                        handed_over = self.upgrade(timeout, |outcome| drop(reply.send(outcome))).await;
                    }
                },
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
            if let Some(handed_over) = handed_over {
                return self.retire(handed_over, signals).await;
            }
        }
    }

    async fn shut_down(mut self, mut signals: ControlSignals) -> CommandResult {
        drop(self.requests);
        self.admin.iter().for_each(|admin| admin.set_ready(false));
        info!(drain = ?self.config.drain, "shutting down; a second signal cuts the wait short");
        let drain = async {
            // A load balancer needs a moment to see that readiness has failed.
            sleep(self.config.drain_delay).await;
            timeout(self.config.drain, self.relay.drain()).await
        };
        tokio::select! {
            _ = drain => {}
            () = signals.next_stop(self.supervisor_link.as_mut()) => {}
        }
        self.monitor.pause();
        self.relay.stop().await;
        drop(self.rendezvous);
        let saved = save_and_leave(&self.shared, &self.access_log, &self.http, self.fleet).await;
        info!("stopped");
        if let Some(supervisor_link) = self.supervisor_link.as_mut().filter(|_| saved.is_ok()) {
            supervisor_link.report_success().await;
        }
        Ok(saved?)
    }
}

/// The last step of a process, once its relay has stopped.
async fn save_and_leave(
    shared: &SharedState,
    access_log: &AccessLog,
    http: &HttpClient,
    fleet: Option<Fleet>,
) -> Result<(), CloseError> {
    access_log.flush();
    http.flush(crate::http::DEFAULT_TIMEOUT).await;
    fleet.map_or_else(|| shared.store.close(), Fleet::leave)
}
