//! A thread with its own runtime, its own socket on every port, and its own Lua states.
//!
//! A reload has three steps, so that either all workers apply it or none does, and none of them
//! stops forwarding. A short-lived thread loads each worker's routes. Each worker then registers its
//! new sockets, which is the last thing that can fail. Once all are ready, they are told to switch.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::thread;

use futures_util::future::LocalBoxFuture;
use tokio::runtime::{Builder, LocalOptions, LocalRuntime};
use tokio::sync::mpsc::{
    UnboundedReceiver, UnboundedSender, WeakUnboundedSender, unbounded_channel,
};
use tokio::sync::oneshot;
use tokio::task::{AbortHandle, spawn_local, yield_now};

use super::handover::{ListenerPause, RestoredSessions, Step};
use super::listen::{self, ListenerSlot, ListenerState};
use super::pages::Downloads;
use super::route::RouteTable;
use super::snapshot::{LoadedRoutes, Snapshot};
use super::{PendingConnections, coalesce, timer};
use crate::model::Transport;
use crate::owned_thread::OwnedThread;
use crate::pipeline::SharedState;
use crate::plan::Plan;
use crate::script::{self, LoadError};
use crate::sys::{Isolated, IsolatedBuild};
use crate::transport::bind::BoundSocket;

/// As much as a main thread has, since Lua recurses on it. Only what is touched takes up memory.
const STACK_SIZE: usize = 8 << 20;
/// How many task polls a flood can have before the runtime checks the other sockets.
const EVENT_INTERVAL: u32 = 16;

pub struct Worker(OwnedThread<UnboundedSender<WorkerMessage>>);

pub(super) enum WorkerMessage {
    Reload(Update),
    /// The sender is dropped once the step has been taken.
    Upgrade(Step, Option<mpsc::Sender<()>>),
}

/// A new configuration, as it is sent to one worker.
pub(super) struct Update {
    routes: Isolated<LoadedRoutes>,
    /// For each of the snapshot's ports, a socket, unless the worker has one there already.
    sockets: Vec<Option<BoundSocket>>,
    ready: mpsc::Sender<io::Result<()>>,
    commit: oneshot::Receiver<()>,
}

/// An update that a worker has been sent, but has not switched to. Dropping it cancels the update.
pub struct PendingUpdate {
    ready: mpsc::Receiver<io::Result<()>>,
    commit: oneshot::Sender<()>,
}

impl Worker {
    /// It reads no port until it is told to [resume](super::Workers::resume).
    pub fn start(index: usize, plan: &Plan, downloads: Downloads) -> io::Result<Self> {
        let (handshakes, shared) = (plan.descriptors.handshakes, plan.shared.clone());
        let (sender, messages) = unbounded_channel();
        let (report, started) = mpsc::channel();
        let work = move || match runtime() {
            Ok(runtime) => {
                let _ = report.send(Ok(()));
                script::defer_garbage();
                let (routes, listeners, listener_pause) = Default::default();
                let (pending, restored_sessions) =
                    (PendingConnections::new(handshakes), Some(RestoredSessions::default()));
                let state = WorkerState {
                    routes,
                    listeners,
                    pending,
                    downloads,
                    shared,
                    listener_pause,
                    restored_sessions,
                };
                runtime.block_on(state.run(messages));
            }
            Err(error) => drop(report.send(Err(error))),
        };
        let thread = lua_thread(format!("worker-{index}")).spawn(work)?;
        started.recv().expect("a worker reports before it ends")?;
        Ok(Self(OwnedThread::new(sender, thread)))
    }

    /// Starts a thread that loads this worker's copy of the snapshot's routes.
    pub fn start_loading(
        &self,
        snapshot: Arc<Snapshot>,
    ) -> io::Result<IsolatedBuild<LoadedRoutes, LoadError>> {
        let worker = self.0.thread().id();
        Isolated::spawn(lua_thread("loader".into()), move || snapshot.load(worker))
    }

    pub fn send_update(
        &self,
        routes: Isolated<LoadedRoutes>,
        sockets: Vec<Option<BoundSocket>>,
    ) -> PendingUpdate {
        let ((ready, is_ready), (commit, committed)) = (mpsc::channel(), oneshot::channel());
        let _ = self.0.sender.send(WorkerMessage::Reload(Update {
            routes,
            sockets,
            ready,
            commit: committed,
        }));
        PendingUpdate { ready: is_ready, commit }
    }

    pub fn mailbox(&self) -> WeakUnboundedSender<WorkerMessage> {
        self.0.sender.downgrade()
    }
}

fn runtime() -> io::Result<LocalRuntime> {
    let runtime = Builder::new_current_thread()
        .enable_all()
        .event_interval(EVENT_INTERVAL)
        .on_thread_park(coalesce::before_sleep)
        .build_local(LocalOptions::default())?;
    runtime.block_on(async { timer::start() })?;
    Ok(runtime)
}

/// A thread with a stack on which Lua can run.
pub fn lua_thread(name: String) -> thread::Builder {
    thread::Builder::new().name(name).stack_size(STACK_SIZE)
}

impl PendingUpdate {
    pub fn wait_until_ready(&self) -> io::Result<()> {
        self.ready.recv().expect("a worker answers every update")
    }

    /// Returns once the worker has switched, which it signals by closing the channel.
    pub fn commit(self) {
        let _ = self.commit.send(());
        let _ = self.ready.recv();
    }
}

/// What a worker is serving.
pub(super) struct WorkerState {
    pub routes: RouteTable,
    pub listeners: HashMap<(Transport, SocketAddr), (Rc<ListenerSlot>, AbortHandle)>,
    pub pending: Rc<PendingConnections>,
    downloads: Downloads,
    pub shared: Arc<SharedState>,
    pub listener_pause: Rc<ListenerPause>,
    /// Set until the worker first reads its ports.
    pub restored_sessions: Option<RestoredSessions>,
}

/// A port that a worker has just registered, and the task that is going to serve it.
type NewListener = (Rc<ListenerSlot>, LocalBoxFuture<'static, ()>);

impl WorkerState {
    async fn run(mut self, mut messages: UnboundedReceiver<WorkerMessage>) {
        loop {
            let message = tokio::select! {
                biased;
                message = messages.recv() => message,
                never = self.routes.keep_freeing() => never,
            };
            match message {
                None => return,
                Some(WorkerMessage::Reload(update)) => {
                    // Reloads wait for this, so they cannot make garbage faster than it is freed.
                    self.routes.free_unused().await;
                    self.apply(update).await;
                }
                Some(WorkerMessage::Upgrade(step, _receipt)) => self.take_step(step),
            }
        }
    }

    async fn apply(&mut self, Update { routes, sockets, ready, commit }: Update) {
        let LoadedRoutes { routes, ports, coalesce } = routes.into_inner();
        match self.register(&ports, sockets).await {
            Ok(new_listeners) => {
                let _ = ready.send(Ok(()));
                if commit.await.is_ok() {
                    self.routes.replace(&routes);
                    self.replace_listeners(ports, new_listeners);
                    return coalesce::set_period(coalesce);
                }
            }
            Err(error) => drop(ready.send(Err(error))),
        }
        routes.iter().for_each(|route| self.routes.retire(route.clone()));
    }

    async fn register(
        &self,
        ports: &[Rc<ListenerState>],
        sockets: Vec<Option<BoundSocket>>,
    ) -> io::Result<Vec<NewListener>> {
        let mut listeners = Vec::new();
        for (state, socket) in ports.iter().zip(sockets) {
            let Some(socket) = socket else { continue };
            let (pending, downloads) = (self.pending.clone(), self.downloads.clone());
            let slot = Rc::new(ListenerSlot {
                state: state.clone().into(),
                pending,
                downloads,
                udp: OnceCell::new(),
            });
            listeners.push((slot.clone(), listen::serve(slot, socket)?));
            // Each socket costs system calls, and a reload may add thousands.
            yield_now().await;
        }
        Ok(listeners)
    }

    fn replace_listeners(&mut self, ports: Vec<Rc<ListenerState>>, new: Vec<NewListener>) {
        let key = |state: &ListenerState| (state.port.transport.carrier(), state.port.address);
        let mut open = std::mem::replace(&mut self.listeners, HashMap::with_capacity(ports.len()));
        for (slot, task) in new {
            open.insert(
                key(&slot.get()),
                (
                    slot,
                    spawn_local(self.listener_pause.clone().run_unless_paused(task)).abort_handle(),
                ),
            );
        }
        for state in ports {
            let (slot, task) = open.remove(&key(&state)).expect("every port has had a socket");
            slot.state.replace(state.clone());
            self.listeners.insert(key(&state), (slot, task));
        }
        open.into_values().for_each(|(_, task)| task.abort());
    }
}
