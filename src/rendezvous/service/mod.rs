//! The rendezvous: a thread with one UDP port, for hosts, joins, their relayed frames, and STUN.

mod circuits;
mod control;
mod limits;
pub mod stun;

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use control::ControlServer;
use limits::PerAddress;
use quinn::{Endpoint, ServerConfig};
use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::watch;
use tracing::info;

use super::frame::DatagramKind;
use super::key_file::{KeyFileError, ServiceKey};
use super::keys::KeyPair;
use super::protocol::{self, PEER_TIMEOUT};
use super::virtual_socket;
use crate::config::{self, RendezvousKey};
use crate::model::Rate;
use crate::owned_thread::OwnedThread;
use crate::pipeline::SharedState;
use crate::relay::{HostRegistry, StartError, clock, receive_each};
use crate::transport::bind::{self, Stack};
use crate::transport::udp::{Datagram, Datagrams};

const CONNECTS: Rate = Rate::new(10.0, 64.0);
/// Limits STUN responses to each address, because a response is larger than its request, whose
/// source may be forged.
const STUN_ANSWERS: Rate = Rate::new(20.0, 64.0);
/// The receive window before a peer has authenticated. A host that has shown the token gets a
/// larger one.
const UNAUTHENTICATED_WINDOW: u32 = 64 << 10;
/// How long peers are given to hear that the rendezvous is closing.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(100);

/// Dropping it closes every connection.
pub struct Rendezvous {
    /// The address in the config.
    pub asked: SocketAddr,
    /// The bound address, whose port is never 0.
    pub address: SocketAddr,
    thread: OwnedThread<watch::Sender<Latest>, io::Result<()>>,
}

/// The current settings, or `None` until the first config has been applied.
type Latest = Option<Arc<Settings>>;

/// What a reload can change.
struct Settings {
    config: config::Rendezvous,
    identity: ServiceKey,
    quic: Arc<ServerConfig>,
}

impl Rendezvous {
    /// Binds the port and starts the thread. It serves nothing before the first
    /// [`reconfigure`](Self::reconfigure), which cannot fail.
    pub fn bind(
        asked: SocketAddr,
        shared: Arc<SharedState>,
        hosts: Arc<HostRegistry>,
    ) -> Result<Self, StartError> {
        let (address, socket) = bind::udp(asked, Stack::Dual)
            .map_err(|cause| StartError::bind("the rendezvous", "udp", asked, &cause))?;
        let ((settings, updates), (report, started)) = (watch::channel(None), mpsc::channel());
        let work = move || -> io::Result<()> {
            let runtime =
                Builder::new_current_thread().enable_all().build_local(LocalOptions::default())?;
            runtime.block_on(async {
                let socket = Arc::new(Datagrams::new(socket)?);
                let _ = report.send(());
                serve(socket, updates, shared, hosts).await;
                Ok(())
            })
        };
        let thread = thread::Builder::new().name("rendezvous".into()).spawn(work)?;
        if started.recv().is_err() {
            let error = thread.join().expect("it fails without a panic");
            return Err(error.expect_err("it reports before it serves").into());
        }
        Ok(Self { asked, address, thread: OwnedThread::new(settings, thread) })
    }

    /// Reads or makes the key that `config` asks for, for [`reconfigure`](Self::reconfigure).
    pub fn load_identity(
        config: &config::Rendezvous,
        running: Option<&Self>,
    ) -> Result<ServiceKey, KeyFileError> {
        let settings = running.and_then(|it| it.thread.sender.borrow().clone());
        let in_use = settings.as_ref().and_then(|it| it.identity.secret.as_ref());
        match &config.key {
            RendezvousKey::Tls(it) => Ok(ServiceKey { key: KeyPair(it.key.clone()), secret: None }),
            RendezvousKey::File(path) => ServiceKey::read_or_create(path, in_use),
        }
    }

    pub fn reconfigure(&self, config: &config::Rendezvous, identity: ServiceKey) {
        let key = &identity.key;
        let transport = protocol::transport(1, UNAUTHENTICATED_WINDOW.into(), PEER_TIMEOUT);
        let (fingerprint, quic) = (key.fingerprint(), key.server(None, transport).into());
        let new = Settings { config: config.clone(), identity, quic };
        let old = self.thread.sender.send_replace(Some(new.into()));
        if old.is_none_or(|old| old.identity.key.fingerprint() != fingerprint) {
            info!(address = %self.address, %fingerprint, "rendezvous is open");
        }
    }
}

async fn serve(
    socket: Arc<Datagrams>,
    mut updates: watch::Receiver<Latest>,
    shared: Arc<SharedState>,
    hosts: Arc<HostRegistry>,
) {
    if updates.changed().await.is_err() {
        return;
    }
    let control = ControlServer::new(updates.clone(), shared, hosts);
    let sender = socket.clone();
    let send = move |it: Datagram| sender.send_one(it.local, it.peer, &[], it.data);
    let (endpoint, quic_input) =
        virtual_socket::endpoint(Some((*control.settings().quic).clone()), send);

    let stun_answers = PerAddress::new(STUN_ANSWERS);
    let sort = |datagram: Datagram| match DatagramKind::of(datagram.data) {
        Some(DatagramKind::Quic) => quic_input.push(datagram),
        Some(DatagramKind::Frame(circuit, _)) => {
            if let Some(to) = control.circuits.relay(circuit, &datagram, clock::now()) {
                socket.send_one(to.local, to.address, &[], datagram.data);
            }
        }
        Some(DatagramKind::Stun) => {
            if let Some(answer) = stun::answer(datagram.data, datagram.peer)
                && stun_answers.take(datagram.peer.ip(), clock::now())
            {
                control.metrics.stun_answers.inc();
                socket.send_one(datagram.local, datagram.peer, &[], &answer);
            }
        }
        None => {}
    };
    tokio::select! {
        () = receive_each(|cx| socket.receive(cx, sort)) => {}
        () = accept(&endpoint, &control) => {}
        _ = updates.wait_for(|_| false) => {}
    }
    endpoint.close(0_u8.into(), b"it is closing");
    let _ = tokio::time::timeout(CLOSE_TIMEOUT, endpoint.wait_idle()).await;
}

/// Every peer first has to answer a Retry, since probes and relayed frames will be sent to its
/// address.
async fn accept(endpoint: &Endpoint, control: &Rc<ControlServer>) {
    let connects = PerAddress::new(CONNECTS);
    while let Some(incoming) = endpoint.accept().await {
        if !incoming.remote_address_validated() {
            let _ = incoming.retry();
        } else if connects.take(incoming.remote_address().ip(), clock::now()) {
            tokio::task::spawn_local(control.clone().serve_peer(incoming));
        } else {
            incoming.ignore();
        }
        tokio::task::coop::consume_budget().await;
    }
}
