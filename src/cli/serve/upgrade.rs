//! Hands the proxy over to a new binary, and is what is left of the old process afterwards.

use std::future::pending;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::{spawn_blocking, spawn_local};
use tokio::time::sleep;
use tracing::{error, info};

use super::{ControlSignals, Proxy, save_and_leave};
use crate::cli::CommandResult;
use crate::config::DEFAULT_ADMIN;
use crate::relay::clock;
use crate::upgrade::{
    self, HandoverResources, Offer, StoreIdentity, Successor, Summary, Supervisor, SupervisorLink,
};

/// How long bridges get to send their remaining packets and close frames once the proxy has ended.
const BRIDGE_FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
const SYNC_POLL_INTERVAL: Duration = Duration::from_millis(200);

pub struct HandedOver {
    successor: Successor,
    supervisor_link: SupervisorLink,
    /// Set in the process that was started first.
    supervisor: Option<Supervisor>,
}

impl Proxy {
    /// Gives `reply` the outcome. Returns `None` if this process goes on serving.
    pub(super) async fn upgrade(
        &mut self,
        limit: Duration,
        reply: impl FnOnce(Result<Summary, String>),
    ) -> Option<HandedOver> {
        info!("upgrading");
        let mut handed_over = match self.hand_over(limit).await {
            Ok(handed_over) => handed_over,
            Err(why) => {
                error!("not upgraded, so nothing has changed: {why}");
                reply(Err(why));
                return None;
            }
        };
        handed_over.supervisor_link.retire();
        self.monitor.pause();
        (self.certificates, self.rendezvous) = Default::default();
        if let Some(admin) = &self.admin {
            admin.close_port().await;
        }
        let shared = self.shared.clone();
        let (handed_over, outcome) = blocking(move || {
            // The new process has every change, and saves the whole store again.
            let _ = shared.store.close();
            let outcome = handed_over.successor.release(limit);
            (handed_over, outcome)
        })
        .await;
        match &outcome {
            Ok(Summary { started, sessions, closed, pause_seconds }) => {
                info!(
                    version = started.version,
                    pid = started.pid,
                    sessions,
                    closed,
                    pause_seconds,
                    "upgraded"
                )
            }
            Err(why) => error!("{why}"),
        }
        reply(outcome);
        Some(handed_over)
    }

    async fn hand_over(&mut self, limit: Duration) -> Result<HandedOver, String> {
        self.upgrade_refusal.map_or(Ok(()), Err)?;
        let describe = |error| format!("cannot share the proxy's sockets: {error}");
        let (supervisor, supervisor_link) = match self.supervisor_link.take() {
            Some(supervisor_link) => (None, supervisor_link),
            None => Supervisor::new()
                .map(|(supervisor, supervisor_link)| (Some(supervisor), supervisor_link))
                .map_err(describe)?,
        };
        let outcome = match self.handover_resources(&supervisor_link).map_err(describe) {
            Ok(resources) => blocking(move || upgrade::hand_over(resources, limit)).await,
            Err(why) => Err(why),
        };
        match outcome {
            Ok(successor) => Ok(HandedOver { successor, supervisor_link, supervisor }),
            Err(why) => {
                self.relay.start_steering();
                self.supervisor_link = supervisor.is_none().then_some(supervisor_link);
                Err(why)
            }
        }
    }

    fn handover_resources(
        &mut self,
        supervisor_link: &SupervisorLink,
    ) -> io::Result<HandoverResources> {
        let (mut sockets, workers) = (supervisor_link.duplicate()?, self.relay.workers());
        sockets.extend(self.admin.as_ref().map_or(Ok(None), |admin| admin.duplicate_listener())?);
        let ports =
            self.relay.open_ports().iter().map(|port| Ok((port.duplicate()?, port.quic.clone())));
        let offer = Offer {
            workers: workers.count(),
            generations: self.shared.generations.load(Relaxed),
            sessions: self.shared.limiters().iter().map(|limiter| limiter.sessions()).sum(),
            store: StoreIdentity::of(self.config.store.as_ref()),
            admin: self.admin.as_ref().and(self.config.admin.or(DEFAULT_ADMIN)),
            rendezvous: self.rendezvous.as_ref().map(|it| it.address),
        };
        let (routes, shared) = (self.routes.clone(), self.shared.clone());
        Ok(HandoverResources {
            offer,
            sockets,
            ports: ports.collect::<io::Result<_>>()?,
            routes,
            shared,
            workers,
            steering: self.relay.take_steering(),
        })
    }

    /// Carries the connections that could not move, for as long as they last. The process that was
    /// started first also stays for as long as the proxy runs.
    pub(super) async fn retire(
        self,
        handed_over: HandedOver,
        mut signals: ControlSignals,
    ) -> CommandResult {
        let HandedOver { successor, supervisor_link, supervisor } = handed_over;
        spawn_local(Supervisor::reap());
        let Some(supervisor) = supervisor else {
            self.finish(successor, supervisor_link, signals.next_stop(None)).await;
            return Ok(());
        };
        let supervise = supervisor.run(async || signals.next(None).await);
        let ((), has_succeeded) =
            tokio::join!(self.finish(successor, supervisor_link, pending::<()>()), supervise);
        if has_succeeded {
            Ok(())
        } else {
            Err("the process that took over in an upgrade has failed".into())
        }
    }

    async fn finish(
        mut self,
        successor: Successor,
        mut supervisor_link: SupervisorLink,
        stop: impl Future,
    ) {
        drop(self.requests);
        let (handover, predecessor) = (successor.handover.clone(), self.predecessor.take());
        let is_receiving = move || predecessor.as_ref().is_some_and(|it| !it.is_finished());
        let connections = async {
            blocking(move || successor.keep_forwarding(is_receiving)).await;
            handover.bridges.close();
            handover.bridges.wait().await;
            self.relay.drain().await;
            // Only this process sends these changes to Redis.
            while self.fleet.as_ref().is_some_and(|fleet| fleet.unsent() > 0) {
                sleep(SYNC_POLL_INTERVAL).await;
            }
        };
        // A stop ends the sessions in the process that serves, and that ends the bridges.
        let drained = stop.then(|_| sleep(self.config.drain_delay + self.config.drain));
        let ended = clock::until(drained, supervisor_link.proxy_has_ended())
            .then(|_| sleep(BRIDGE_FLUSH_TIMEOUT));
        clock::until(ended, connections).await;
        self.relay.stop().await;
        if let Err(error) =
            save_and_leave(&self.shared, &self.access_log, &self.http, self.fleet).await
        {
            error!("{error}");
        }
        info!("the old process has no connection left");
    }
}

/// Runs `work` on another thread, so that the admin port goes on answering.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    spawn_blocking(work).await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
