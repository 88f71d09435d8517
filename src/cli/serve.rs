//! The life of the process, for every command that runs a proxy: start, serve, drain, stop.

use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::admin::Admin;
use crate::config::{Config, DEFAULT_ADMIN, Setting};
use crate::model::Transport;
use crate::plan::{Plan, Port};
use crate::policy::DEFAULT_SESSIONS;
use crate::relay::{self, Relay, StartError};

pub struct Proxy {
    plan: Plan,
    relay: Relay,
    admin: Option<Rc<Admin>>,
    stop_signals: [Signal; 2],
}

impl Proxy {
    pub fn start(config: &Config) -> Result<Self, Box<dyn Error>> {
        let stop_signals = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
        let open_files = rlimit::increase_nofile_limit(u64::MAX)?;
        let plan = Plan::compile(config, open_files)?;
        let admin = start_admin(&plan)?;
        let relay = Relay::start(&plan, &relay::system_resolver())?;

        for entrance in relay.ports().iter().flat_map(|port| &port.entrances) {
            info!(route = &*plan.routes[entrance.route].name, url = %entrance.listener, "listening");
        }
        if let Some(admin) = &admin {
            admin.set_ready(true);
            info!(url = %format_args!("http://{}", admin.address()), "serving metrics and health");
        }
        let sessions = plan.descriptors.sessions;
        if sessions < DEFAULT_SESSIONS
            && config.routes.iter().any(|it| it.limits.sessions == Setting::Default)
        {
            info!(
                open_files,
                "`limits.sessions` defaults to {sessions}; raise `ulimit -n` for more"
            );
        }
        info!(version = env!("CARGO_PKG_VERSION"), workers = plan.workers, "ready");
        Ok(Self { plan, relay, admin, stop_signals })
    }

    pub fn ports(&self) -> &[Port] {
        self.relay.ports()
    }

    pub fn admin_address(&self) -> Option<SocketAddr> {
        self.admin.as_ref().map(|admin| admin.address())
    }

    /// Runs until a signal says to stop, and then until the sessions have had their time.
    pub async fn serve(self) {
        let Self { plan, relay, admin, mut stop_signals } = self;
        tokio::select! {
            () = either(&mut stop_signals) => {}
            () = relay.watch_interfaces() => {}
        }
        admin.iter().for_each(|admin| admin.set_ready(false));
        info!(drain = ?plan.drain, "shutting down; a second signal cuts the wait short");
        let drain = async {
            // A load balancer needs a moment to see that readiness has failed.
            sleep(plan.drain_delay).await;
            timeout(plan.drain, relay.drain()).await
        };
        tokio::select! {
            _ = drain => {}
            () = either(&mut stop_signals) => {}
        }
        relay.stop().await;
        info!("stopped");
    }
}

fn start_admin(plan: &Plan) -> Result<Option<Rc<Admin>>, StartError> {
    let Some(address) = plan.admin.or(DEFAULT_ADMIN) else { return Ok(None) };
    let is_default = plan.admin == Setting::Default;
    let is_a_routes =
        |port: &Port| port.transport != Transport::Udp && port.address.port() == address.port();
    let started = match is_default && plan.ports.iter().any(is_a_routes) {
        true => Err(io::ErrorKind::AddrInUse.into()),
        false => Admin::start(address, plan.metrics.clone()),
    };
    // Whoever has the port, it is no place for a client's packets.
    plan.commons.own.add_port(Transport::Tcp, started.as_ref().map_or(address, |it| it.address()));
    match started.map_err(|cause| StartError::admin(address, cause)) {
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

async fn either([first, second]: &mut [Signal; 2]) {
    tokio::select! {
        _ = first.recv() => {}
        _ = second.recv() => {}
    }
}
