//! The new process's side of an upgrade. Everything here blocks.

use std::fs::File;
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{env, io};

use tracing::error;

use super::channel::Channel;
use super::message::{Message, Offer, Started};
use super::state::StateReceiver;
use super::{SupervisorLink, VARIABLE, VERSION};
use crate::plan::Plan;
use crate::relay::handover::Workers;
use crate::relay::{PortSockets, Relay};

/// How long the old process may take to save its store.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Predecessor(Arc<Channel>);

/// What the old process has offered.
pub struct ReceivedOffer {
    pub offer: Offer,
    pub supervisor_link: SupervisorLink,
    pub admin: Option<TcpListener>,
    pub ports: Vec<PortSockets>,
}

/// Takes what the old process sends once it has handed over.
pub struct TransferReceiver {
    channel: Arc<Channel>,
    state: StateReceiver,
    workers: Workers,
}

impl Predecessor {
    /// Returns `None` unless this process has been started for an upgrade.
    pub fn find() -> io::Result<Option<Self>> {
        if env::var_os(VARIABLE).is_none() {
            return Ok(None);
        }
        let socket = io::stdin().as_fd().try_clone_to_owned()?;
        rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
        Ok(Some(Self(Arc::new(Channel::new(socket.into())))))
    }

    /// Receives the old process's offer and its listening sockets.
    pub fn receive_offer(&self) -> io::Result<ReceivedOffer> {
        if let Some(version) = env::var_os(VARIABLE).filter(|version| version != VERSION) {
            return Err(io::Error::other(format!(
                "the running proxy hands over in version {}, and Tollbridge {} knows only version {VERSION}; \
                 restart the proxy to change to this binary",
                version.display(),
                env!("CARGO_PKG_VERSION"),
            )));
        }
        let (Message::Offer(offer), sockets) = self.0.receive()? else { return Err(unexpected()) };
        let (mut sockets, mut ports) = (sockets.into_iter(), Vec::new());
        let supervisor_link =
            SupervisorLink::of(sockets.next().zip(sockets.next()).ok_or_else(unexpected)?)?;
        loop {
            let (message, mut attached) = self.0.receive()?;
            match (message, ports.last_mut(), attached.pop()) {
                (Message::Port(identity, address), ..) => ports.push(PortSockets {
                    identity,
                    address,
                    sockets: Vec::new(),
                    forwarders: Vec::new(),
                }),
                (Message::Socket(None), Some(port), Some(socket)) => port.sockets.push(socket),
                (Message::Socket(Some(to)), Some(port), Some(socket)) => {
                    port.forwarders.push((to, socket))
                }
                (Message::Offered, ..) => break,
                _ => return Err(unexpected()),
            }
        }
        Ok(ReceivedOffer {
            offer,
            supervisor_link,
            admin: sockets.next().map(TcpListener::from),
            ports,
        })
    }

    pub fn fail(&self, why: String) {
        let _ = self.0.send(&Message::Failed(why), &[]);
    }

    /// Takes the sessions and opens the relay. An error means that the old process goes on.
    pub fn take_over(
        &self,
        plan: &Plan,
        relay: &mut Relay,
        has_same_fleet: bool,
    ) -> io::Result<TransferReceiver> {
        let state = StateReceiver {
            shared: plan.shared.clone(),
            routes: plan.routes.clone(),
            has_same_fleet,
        };
        let mut transfers =
            TransferReceiver { channel: self.0.clone(), state, workers: relay.workers() };
        let mut reply = Message::Ready;
        loop {
            self.0.send(&reply, &[])?;
            reply = match transfers.next_step()? {
                Message::Ready => Message::Ready,
                Message::Paused => Message::Restored(transfers.workers.refusals()?),
                Message::Commit => break,
                _ => return Err(unexpected()),
            };
        }
        relay.open();
        let released = (self.0.send(&Message::Ready, &[]))
            .and_then(|()| self.0.set_timeout(Some(RELEASE_TIMEOUT)))
            .and_then(|()| transfers.next_step());
        if let Err(error) = released {
            error!(%error, "the old process has not let go of its store");
        }
        // Otherwise a reload could never free them.
        transfers.state.routes.clear();
        plan.shared.registry.forget_inherited();
        Ok(transfers)
    }
}

impl TransferReceiver {
    /// Tells the old process that this one has started. The thread ends once that sends no more.
    pub fn spawn(self, started: Started) -> io::Result<JoinHandle<()>> {
        let _ = self.channel.send(&Message::Started(started), &[]);
        self.channel.set_timeout(None)?;
        thread::Builder::new()
            .name("upgrade".into())
            .spawn(move || while self.next_step().is_ok() {})
    }

    /// Takes state and sessions until another kind of message comes.
    fn next_step(&self) -> io::Result<Message> {
        loop {
            let (message, sockets) = self.channel.receive()?;
            match self.state.apply(message)? {
                None => {}
                Some(Message::Transfer(worker, transfer)) => {
                    self.workers.deliver(worker, transfer, sockets)
                }
                Some(step) => return Ok(step),
            }
        }
    }
}

fn unexpected() -> io::Error {
    io::Error::other("the running proxy has sent a message out of order")
}
