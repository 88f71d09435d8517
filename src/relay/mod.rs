//! The running proxy: a thread for each core, which accepts clients and relays their sessions.

pub mod clock;
mod dial;
mod dns;
mod listen;
mod lobby;
mod pool;
mod session;
mod timers;
mod websocket;
mod worker;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub use dns::{Resolver, system_resolver};
pub use listen::accept_each;
pub use lobby::Lobby;
pub use websocket::last_response;
use worker::Worker;

use crate::model::Reason;
use crate::pipeline::Commons;
use crate::plan::{Plan, Port};
use crate::policy::Gate;
use crate::script::LoadError;
use crate::transport::bind;

/// Dropping it stops the workers at once, without a word to their peers.
pub struct Relay {
    ports: Vec<Port>,
    gates: Vec<Arc<Gate>>,
    commons: Arc<Commons>,
    _workers: Vec<Worker>,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{owner} cannot listen on {url}: {}", explain(.cause))]
    Bind { owner: String, url: String, cause: io::Error },
    #[error("cannot start a worker: {0}")]
    Worker(#[from] io::Error),
    #[error(transparent)]
    Script(#[from] LoadError),
}

impl Relay {
    /// Binds every port, and only then starts to serve any.
    pub fn start(plan: &Plan, resolver: &Resolver) -> Result<Self, StartError> {
        let mut ports = plan.ports.clone();
        let mut sockets: Vec<Vec<_>> = (0..plan.workers).map(|_| Vec::new()).collect();
        for port in &mut ports {
            let (address, group) =
                bind::group(port.transport, port.address, port.stack, plan.workers).map_err(
                    |cause| StartError::Bind {
                        owner: format!("route `{}`", plan.routes[port.entrances[0].route].name),
                        url: format!("{}://{}", port.transport, port.address),
                        cause,
                    },
                )?;
            port.address = address;
            port.entrances.iter_mut().for_each(|entrance| entrance.listener.address = address);
            plan.commons.own.add_port(port.transport, address);
            sockets.iter_mut().zip(group).for_each(|(own, socket)| own.push(socket));
        }
        survey_interfaces(&plan.commons);

        let brief = Arc::new(worker::Brief::new(plan, &ports, resolver));
        let start = |(index, sockets)| Worker::start(index, brief.clone(), sockets);
        Ok(Self {
            _workers: sockets.into_iter().enumerate().map(start).collect::<Result<_, _>>()?,
            gates: plan.routes.iter().map(|route| route.rules.gate.clone()).collect(),
            commons: plan.commons.clone(),
            ports,
        })
    }

    /// As they were bound, so none has port 0.
    pub fn ports(&self) -> &[Port] {
        &self.ports
    }

    /// Never ends. Keeps up with the host's addresses, which clients may not name.
    pub async fn watch_interfaces(&self) {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            survey_interfaces(&self.commons);
        }
    }

    /// Refuses new clients, and waits for the sessions to end by themselves.
    pub async fn drain(&self) {
        self.gates.iter().for_each(|gate| gate.drain());
        while self.gates.iter().any(|gate| gate.sessions() > 0) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// Closes every session, and gives their peers a moment to hear of it.
    pub async fn stop(self) {
        for gate in &self.gates {
            gate.drain();
            gate.dismiss_all(&Reason::Shutdown);
        }
        let _ = tokio::time::timeout(Duration::from_millis(500), self.drain()).await;
    }
}

fn survey_interfaces(commons: &Commons) {
    let interfaces = pnet::datalink::interfaces();
    let networks = interfaces.iter().flat_map(|interface| &interface.ips);
    commons.own.set_interfaces(networks.map(|network| network.ip()).collect());
}

fn explain(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::AddrInUse => "the port is in use by another program".into(),
        io::ErrorKind::AddrNotAvailable => "this host has no such address".into(),
        io::ErrorKind::PermissionDenied => "a port below 1024 needs CAP_NET_BIND_SERVICE".into(),
        _ => error.to_string(),
    }
}

impl StartError {
    pub fn admin(address: SocketAddr, cause: io::Error) -> Self {
        Self::Bind { owner: "the admin server".into(), url: format!("http://{address}"), cause }
    }
}
