//! A thread with its own runtime, its own socket on every port, and its own Lua states.
//!
//! A brief reaches it in two steps, so that all workers can follow it or none: first it does all
//! that can fail, while still relaying by the old one, and then it is told whether to switch.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use futures_util::future::LocalBoxFuture;
use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tokio::task::{AbortHandle, spawn_local};

use super::listen::{self, ListenerSlot, ListenerState};
use super::pages::Downloads;
use super::snapshot::{Routes, Snapshot};
use super::{PendingConnections, StartError, coalesce};
use crate::model::Transport;
use crate::transport::bind::Listening;

/// As much as a main thread, since Lua recurses on it. Only what is touched takes up memory.
const STACK: usize = 8 << 20;
/// How many turns a flood can have before the other sockets are looked at.
const TURNS_PER_POLL: u32 = 16;

pub struct Worker {
    /// The thread ends when the channel closes.
    running: Option<(UnboundedSender<Order>, JoinHandle<()>)>,
}

struct Order {
    snapshot: Arc<Snapshot>,
    /// For each of the brief's ports, a socket, unless the worker has one there already.
    sockets: Vec<Option<Listening>>,
    report: mpsc::Sender<Result<(), StartError>>,
    switch: oneshot::Receiver<()>,
}

/// A brief that a worker is getting ready for. Dropping it calls that off.
pub struct Offer {
    report: mpsc::Receiver<Result<(), StartError>>,
    switch: oneshot::Sender<()>,
}

impl Worker {
    pub fn start(index: usize, downloads: Downloads) -> io::Result<Self> {
        let (orders, inbox) = unbounded_channel();
        let (report, started) = mpsc::channel();
        let work = move || match Builder::new_current_thread()
            .enable_all()
            .event_interval(TURNS_PER_POLL)
            .on_thread_park(coalesce::before_sleep)
            .build_local(LocalOptions::default())
        {
            Ok(runtime) => {
                let _ = report.send(Ok(()));
                runtime.block_on(obey(inbox, downloads));
                // A name look-up cannot be cancelled, and is not worth waiting for.
                runtime.shutdown_background();
            }
            Err(error) => drop(report.send(Err(error))),
        };
        let thread =
            thread::Builder::new().name(format!("worker-{index}")).stack_size(STACK).spawn(work)?;
        started.recv().expect("a worker reports before it ends")?;
        Ok(Self { running: Some((orders, thread)) })
    }

    pub fn offer(&self, snapshot: Arc<Snapshot>, sockets: Vec<Option<Listening>>) -> Offer {
        let ((report, reports), (switch, switched)) = (mpsc::channel(), oneshot::channel());
        if let Some((orders, _)) = &self.running {
            let _ = orders.send(Order { snapshot, sockets, report, switch: switched });
        }
        Offer { report: reports, switch }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some((orders, thread)) = self.running.take() {
            drop(orders);
            let _ = thread.join();
        }
    }
}

impl Offer {
    pub fn await_ready(&self) -> Result<(), StartError> {
        self.report.recv().expect("a worker answers every order")
    }

    /// Returns once the worker has switched, which it shows by hanging up.
    pub fn commit(self) {
        let _ = self.switch.send(());
        let _ = self.report.recv();
    }
}

/// What a worker is serving.
#[derive(Default)]
struct WorkerState {
    routes: Routes,
    listeners: HashMap<(Transport, SocketAddr), (ListenerSlot, AbortHandle)>,
    pending: Option<Rc<PendingConnections>>,
}

/// A door, and the task that is to serve it if its port is new.
type Opening = (Rc<ListenerState>, Option<(ListenerSlot, LocalBoxFuture<'static, ()>)>);

async fn obey(mut orders: UnboundedReceiver<Order>, downloads: Downloads) {
    let mut post = WorkerState::default();
    while let Some(Order { snapshot, sockets, report, switch }) = orders.recv().await {
        match post.prepare(&snapshot, sockets, &downloads) {
            Ok((routes, openings)) => {
                let _ = report.send(Ok(()));
                if switch.await.is_ok() {
                    post.switch(routes, openings);
                    coalesce::set_period(snapshot.coalesce);
                }
            }
            Err(error) => drop(report.send(Err(error))),
        }
    }
}

impl WorkerState {
    fn prepare(
        &mut self,
        snapshot: &Snapshot,
        sockets: Vec<Option<Listening>>,
        downloads: &Downloads,
    ) -> Result<(Routes, Vec<Opening>), StartError> {
        let routes = snapshot.load_routes()?;
        let pending =
            self.pending.get_or_insert_with(|| PendingConnections::new(snapshot.handshakes));
        let mut openings = Vec::new();
        for (port, socket) in snapshot.ports.iter().cloned().zip(sockets) {
            let (pending, downloads) = (pending.clone(), downloads.clone());
            let state = Rc::new(ListenerState::new(
                port,
                routes.clone(),
                pending,
                downloads,
                snapshot.first_reserved,
            ));
            let slot = Rc::new(RefCell::new(state.clone()));
            let task = socket.map(|socket| listen::serve(slot.clone(), socket)).transpose()?;
            openings.push((state, task.map(|task| (slot, task))));
        }
        Ok((routes, openings))
    }

    fn switch(&mut self, routes: Routes, openings: Vec<Opening>) {
        let by_name: HashMap<_, _> = routes.iter().map(|new| (&new.plan.name, new)).collect();
        for old in &*self.routes {
            old.successor.get_or_init(|| by_name.get(&old.plan.name).copied().cloned());
        }
        self.routes = routes;

        let mut unused = std::mem::take(&mut self.listeners);
        for (state, new) in openings {
            let key = (state.port.transport.carrier(), state.port.address);
            let (slot, task) = match new {
                Some((slot, task)) => (slot, spawn_local(task).abort_handle()),
                None => {
                    unused.remove(&key).expect("a port comes without a socket only if it is open")
                }
            };
            slot.replace(state);
            self.listeners.insert(key, (slot, task));
        }
        unused.into_values().for_each(|(_, task)| task.abort());
    }
}
