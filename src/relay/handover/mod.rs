//! The workers' part in an upgrade: in the old process they send their sessions, and in the new one
//! they receive them. `upgrade` has the order of the steps.

mod holder;
mod listener_pause;
mod worker;

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::{Arc, mpsc};

pub use holder::DatagramHolder;
pub(super) use listener_pause::ListenerPause;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::WeakUnboundedSender;
use tokio::sync::watch;
use tokio_util::task::TaskTracker;
pub(super) use worker::{RestoredSessions, Step};

use super::driver::SavedDriver;
use super::worker::WorkerMessage;
use crate::model::Reason;
use crate::registry::Command;
use crate::transport::flows::FlowKey;
use crate::transport::udp_listener::HeldDatagram;

thread_local! {
    /// Set on a worker from the pause of an upgrade on, unless that fails.
    static HANDOVER: RefCell<Option<WorkerHandover>> = const { RefCell::new(None) };
}

/// What goes to the worker that has the same index in the new process. An address is a UDP port's.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Transfer {
    Session(Box<SavedDriver>),
    /// One that came for a session while it was on its way.
    Command(u64, Command),
    Flows(SocketAddr, Vec<(FlowKey, SocketAddr)>),
    Datagrams(SocketAddr, Vec<HeldDatagram>),
}

/// The sessions that the new process has not taken, by their ids.
pub type Refusals = HashMap<u64, Reason>;

/// Sends a worker's transfer with its sockets. It may block.
pub type SendTransfer = dyn Fn(usize, Transfer, &[BorrowedFd]) -> io::Result<()> + Send + Sync;

/// One attempt to move the sessions out of this process.
pub struct Handover {
    send: Box<SendTransfer>,
    /// The first thing that has gone wrong on a worker.
    failure: Mutex<Option<io::Error>>,
    outcome: watch::Sender<Outcome>,
    pub bridges: TaskTracker,
}

enum Outcome {
    Open,
    Failed,
    Committed(Refusals),
}

/// One worker's part in a [`Handover`].
#[derive(Clone)]
pub(super) struct WorkerHandover {
    handover: Arc<Handover>,
    worker: usize,
}

#[derive(PartialEq)]
pub(super) enum SessionOutcome {
    Stays,
    Refused(Reason),
    Moved,
}

/// Reaches the workers from any thread, for as long as they run.
#[derive(Clone)]
pub struct Workers(pub(super) Vec<WeakUnboundedSender<WorkerMessage>>);

impl Handover {
    pub fn new(send: Box<SendTransfer>) -> Arc<Self> {
        let outcome = watch::Sender::new(Outcome::Open);
        Arc::new(Self { send, failure: Mutex::default(), outcome, bridges: TaskTracker::new() })
    }

    pub fn take_failure(&self) -> io::Result<()> {
        self.failure.lock().take().map_or(Ok(()), Err)
    }

    /// How many sessions have been sent, and wait for the outcome.
    pub fn sessions(&self) -> usize {
        self.outcome.receiver_count()
    }

    /// The sessions that have been sent leave, as do those that start later.
    pub fn commit(&self, refusals: Refusals) {
        self.outcome.send_replace(Outcome::Committed(refusals));
    }

    /// Blocks until the sessions that have been sent run again.
    pub fn cancel(&self) {
        self.outcome.send_replace(Outcome::Failed);
        tokio::runtime::Handle::current().block_on(self.outcome.closed());
    }
}

impl WorkerHandover {
    pub fn current() -> Option<Self> {
        HANDOVER.with_borrow(Clone::clone)
    }

    pub fn send(&self, transfer: Transfer, sockets: &[BorrowedFd]) -> io::Result<()> {
        (self.handover.send)(self.worker, transfer, sockets)
    }

    pub fn fail(&self, error: io::Error) {
        self.handover.failure.lock().get_or_insert(error);
    }

    pub fn outcome_of(&self, session: u64) -> impl Future<Output = SessionOutcome> + use<> {
        let mut outcome = self.handover.outcome.subscribe();
        async move {
            match outcome.wait_for(|it| !matches!(it, Outcome::Open)).await.as_deref() {
                Ok(Outcome::Committed(refusals)) => refusals
                    .get(&session)
                    .cloned()
                    .map_or(SessionOutcome::Moved, SessionOutcome::Refused),
                _ => SessionOutcome::Stays,
            }
        }
    }

    pub fn spawn_bridge(&self, pump: impl Future<Output = ()> + 'static) {
        self.handover.bridges.spawn_local(pump);
    }
}

/// Each method returns once every worker has done its step, unless it says otherwise.
impl Workers {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Stops reading the ports. A session that starts from now on moves at once.
    pub fn pause(&self, handover: &Arc<Handover>) {
        self.run(|worker| Step::Pause(WorkerHandover { handover: handover.clone(), worker }));
    }

    /// Reads the ports, and runs the sessions that have arrived. It also undoes a pause.
    pub fn resume(&self) {
        self.run(|_| Step::Resume);
    }

    /// Closes the ports. The receiver is disconnected once no connection is left from which a new
    /// session could come.
    pub fn retire(&self) -> mpsc::Receiver<()> {
        let (connections, ended) = mpsc::channel();
        self.run(|_| Step::Retire(connections.clone()));
        ended
    }

    /// Does not wait.
    pub fn deliver(&self, worker: usize, transfer: Transfer, sockets: Vec<OwnedFd>) {
        self.send(worker, Step::Receive(transfer, sockets), None);
    }

    /// Waits until all that has been delivered is restored.
    pub fn refusals(&self) -> io::Result<Refusals> {
        let (report, reports) = mpsc::channel();
        self.run(|_| Step::Report(report.clone()));
        let lists: Vec<_> = reports.try_iter().collect::<io::Result<_>>()?;
        Ok(lists.into_iter().flatten().collect())
    }

    fn run(&self, step: impl Fn(usize) -> Step) {
        let (receipt, done) = mpsc::channel();
        (0..self.count()).for_each(|worker| self.send(worker, step(worker), Some(receipt.clone())));
        drop(receipt);
        let _ = done.recv();
    }

    fn send(&self, worker: usize, step: Step, receipt: Option<mpsc::Sender<()>>) {
        let sender = self.0.get(worker).and_then(WeakUnboundedSender::upgrade);
        sender.map(|sender| sender.send(WorkerMessage::Upgrade(step, receipt)));
    }
}
