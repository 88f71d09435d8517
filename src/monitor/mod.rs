//! The thread that looks after each route's servers: it follows their file or SRV name, probes
//! them, and runs the scripts' `on_timer`.

mod discovery;
mod probe;
mod queries;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Interval, MissedTickBehavior, interval};
use tracing::{error, info, warn};

use crate::config::HealthCheck;
use crate::net::{Freshness, Server};
use crate::plan::{Plan, RoutePlan};
use crate::relay::{clock, lua_thread};
use crate::servers::{Health, PoolMember};
use crate::session::TICK;

/// The least that a probe waits for its server's name. The cache needs half of it to give up on a
/// silent name server, and to offer the last answer.
const LEAST_LOOK_UP_TIME: Duration = Duration::from_secs(1);

/// The thread ends when this is dropped.
pub struct Monitor(watch::Sender<Vec<RoutePlan>>);

impl Monitor {
    /// It does nothing before the first [`reconfigure`](Self::reconfigure).
    pub fn start() -> io::Result<Self> {
        let ((routes, updates), (report, started)) =
            (watch::channel(Vec::new()), std::sync::mpsc::channel());
        let work = move || match Builder::new_current_thread()
            .enable_all()
            .build_local(LocalOptions::default())
        {
            Ok(runtime) => {
                let _ = report.send(Ok(()));
                runtime.block_on(run(updates));
            }
            Err(error) => drop(report.send(Err(error))),
        };
        lua_thread("monitor".into()).spawn(work)?;
        started.recv().expect("the thread reports before it ends").map(|()| Self(routes))
    }

    pub fn reconfigure(&self, plan: &Plan) {
        self.0.send_replace(plan.routes.clone());
    }

    /// Stops all work until the next [`reconfigure`](Self::reconfigure).
    pub fn pause(&self) {
        self.0.send_replace(Vec::new());
    }
}

async fn run(mut updates: watch::Receiver<Vec<RoutePlan>>) {
    let (mut files, mut tasks) = (discovery::ServerFiles::default(), JoinSet::new());
    while updates.changed().await.is_ok() {
        let routes = updates.borrow_and_update().clone();
        tasks.shutdown().await;
        tasks.spawn_local(files.watch(&routes));
        for route in routes {
            if route.has_timer {
                tasks.spawn_local(run_timer(route.clone()));
            }
            if let Some(check) = route.config.health.clone() {
                tasks.spawn_local(check_health(route.clone(), check));
            }
            tasks.spawn_local(discovery::watch_srv(route));
        }
    }
}

async fn run_timer(route: RoutePlan) {
    let scripts = match route.load_scripts() {
        Ok(scripts) => scripts,
        Err(why) => return error!(route = &*route.name, "`on_timer` will not run: {why}"),
    };
    let mut ticks = every(TICK);
    ticks.reset();
    loop {
        ticks.tick().await;
        scripts.on_timer(clock::now());
    }
}

async fn check_health(route: RoutePlan, check: HealthCheck) {
    let mut rounds = every(check.every);
    route.rules.servers.discovered().await;
    loop {
        rounds.tick().await;
        let entries = route.rules.servers.entries();
        join_all(entries.iter().map(|entry| check_server(&route, &check, &entry.member))).await;
    }
}

/// Probes each of the server's addresses.
async fn check_server(route: &RoutePlan, check: &HealthCheck, member: &PoolMember) {
    if member.server.host.name().is_some() {
        let has_failures = member.addresses().iter().any(|(_, it)| it.probes.lock().failures > 0);
        let freshness = if has_failures { Freshness::Latest } else { Freshness::WithinTtl };
        let look_up = route.rules.servers.resolve(&member.server.host, freshness);
        let timeout = check.timeout.max(LEAST_LOOK_UP_TIME);
        let answers = clock::within(Some(timeout), look_up).await.unwrap_or_default();
        member.set_addresses(&answers);
        if answers.is_empty() {
            return record(
                route,
                &member.server,
                None,
                &member.health,
                Err("its name has no address".into()),
            );
        }
        *member.health.probes.lock() = Default::default();
    }
    let check_address = async |(ip, health): (IpAddr, Arc<Health>)| {
        let _permit = route.probes.acquire().await;
        if let Some(outcome) = probe::run(route, check, &member.server, ip).await {
            record(route, &member.server, Some(ip), &health, outcome);
        }
    };
    join_all(member.addresses().into_iter().map(check_address)).await;
}

fn record(
    route: &RoutePlan,
    server: &Server,
    ip: Option<IpAddr>,
    health: &Health,
    outcome: probe::Outcome,
) {
    let (route, cause) = (&*route.name, outcome.as_ref().err().cloned());
    let address = ip.map(|ip| tracing::field::display(SocketAddr::new(ip, server.port())));
    match health.note_probe(outcome, clock::now()) {
        Some(true) => info!(route, %server, address, "the server is up"),
        Some(false) => {
            warn!(route, %server, address, cause, "the server is down, and gets no new sessions")
        }
        None => {}
    }
}

/// Its first tick is at once.
fn every(period: Duration) -> Interval {
    let mut ticks = interval(period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}
