//! The thread that sends pages and files, so that the workers never read, compress, encrypt or
//! write them. It borrows a connection from its worker for one response.

use std::cell::Cell;
use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::{Arc, LazyLock, Weak};
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::select_all;
use hyper::Request;
use tokio::io::AsyncWriteExt;
use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;
use tracing::warn;

use super::writer::TimeoutWriter;
use super::{Resource, set_header};
use crate::model::Throttle;
use crate::policy::client_prefix;
use crate::relay::http1::{self, Http1Connection};
use crate::relay::{PendingConnections, clock};
use crate::sys::lower_thread_priority;

/// How many requests may be queued for the thread. Further ones stay pending on their worker.
const QUEUE: usize = 16;
/// One address gets at most `1 / SHARES` of the capacity, but at least as many downloads as a
/// browser starts at once.
const SHARES: usize = 16;
const SMALLEST_SHARE: usize = 6;
/// The threads that open and read files, which inherit the low priority.
const FILE_THREADS: usize = 4;
/// The kernel's `TC_PRIO_BULK` and `TC_PRIO_BESTEFFORT`. A queueing discipline that has bands sends
/// the first only when none of the second waits.
const BULK: u32 = 2;
const BEST_EFFORT: u32 = 0;

/// A handle to the thread, which ends with the last of them.
#[derive(Clone)]
pub struct Downloads {
    jobs: mpsc::Sender<Job>,
    /// Every job holds a weak reference, so that they can be counted.
    active: Arc<()>,
}

/// A request that a worker has accepted.
pub struct DownloadRequest {
    pub head: Bytes,
    pub resource: Resource,
    /// The client's address, or `None` if it is in `clients.shared` and so has no limit of its own.
    pub client: Option<IpAddr>,
    /// How long the client may go without reading.
    pub timeout: Option<Duration>,
}

struct Job {
    download: DownloadRequest,
    connection: Http1Connection,
    give_back: oneshot::Sender<Http1Connection>,
    _active: Weak<()>,
}

impl Downloads {
    /// With more than `capacity` at once, the one that has gone longest without progress is closed.
    /// An address that has more than its share loses one of its own in the same way.
    pub fn start(capacity: usize) -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel(QUEUE);
        let (report, started) = std::sync::mpsc::channel();
        thread::Builder::new().name("downloads".into()).spawn(move || {
            if let Err(error) = lower_thread_priority() {
                warn!("downloads run at the same priority as players: {error}");
            }
            let mut builder = Builder::new_current_thread();
            builder.enable_all().thread_name("downloads-file").max_blocking_threads(FILE_THREADS);
            match builder.build_local(LocalOptions::default()) {
                Ok(runtime) => {
                    let _ = report.send(Ok(()));
                    runtime.block_on(serve(queue, capacity));
                }
                Err(error) => drop(report.send(Err(error))),
            }
        })?;
        started.recv().expect("the thread reports before it ends")?;
        Ok(Self { jobs, active: Arc::default() })
    }

    /// Waits for room in the queue. The future that it returns then ends with the response, and
    /// gives the connection back if it can take another request.
    pub async fn submit(
        &self,
        download: DownloadRequest,
        connection: Http1Connection,
    ) -> impl Future<Output = Option<Http1Connection>> + use<> {
        let (give_back, given_back) = oneshot::channel();
        let job = Job { download, connection, give_back, _active: Arc::downgrade(&self.active) };
        let _ = self.jobs.send(job).await;
        async {
            let mut connection: Http1Connection = given_back.await.ok()?;
            connection.stream.adopt(BEST_EFFORT).ok()?;
            Some(connection)
        }
    }

    pub fn active(&self) -> usize {
        Arc::weak_count(&self.active)
    }
}

async fn serve(mut queue: mpsc::Receiver<Job>, capacity: usize) {
    let (all, mut by_address) =
        (PendingConnections::new(capacity), HashMap::<IpAddr, Rc<PendingConnections>>::new());
    let share = SMALLEST_SHARE.max(capacity / SHARES);
    while let Some(job) = queue.recv().await {
        if by_address.len() >= 2 * capacity {
            by_address.retain(|_, limit| Rc::strong_count(limit) > 1);
        }
        let own = job.download.client.map(|client| by_address.entry(client_prefix(client)));
        let own = own.map(|entry| entry.or_insert_with(|| PendingConnections::new(share)).clone());
        spawn_local(job.run(own.into_iter().chain([all.clone()]).collect()));
        // Lets a download that was evicted from its address's limit release its overall slot too.
        tokio::task::yield_now().await;
    }
}

impl Job {
    async fn run(mut self, limits: Vec<Rc<PendingConnections>>) {
        let (DownloadRequest { head, resource, timeout, .. }, stream) =
            (&self.download, &mut self.connection.stream);
        if stream.adopt(BULK).is_err() {
            return;
        }
        let is_persistent = &Cell::new(false);
        let handler = |request: Request<_>| async move {
            is_persistent.set(http1::is_persistent(&request));
            let mut response = resource.clone().serve(&request.map(drop)).await;
            if !is_persistent.get() {
                set_header(&mut response, "connection", "close");
            }
            Ok::<_, Infallible>(response)
        };
        let enter = |limit: &Rc<PendingConnections>| {
            let (slot, evicted) = limit.enter(None);
            (slot, Box::pin(evicted))
        };
        let (slots, evictions): (Vec<_>, Vec<_>) = limits.iter().map(enter).unzip();
        let send = async {
            let writer = TimeoutWriter::new(stream, &slots, *timeout);
            http1::respond(head, writer, handler).await.ok()?;
            if !is_persistent.get() {
                clock::within(*timeout, stream.shutdown()).await;
            }
            Some(is_persistent.get())
        };
        match clock::until(select_all(evictions), send).await {
            Some(Some(true)) => drop(self.give_back.send(self.connection)),
            Some(_) => {}
            None => report_eviction(),
        }
    }
}

fn report_eviction() {
    static LINES: LazyLock<Throttle> = LazyLock::new(Throttle::for_warnings);
    if let Some(suppressed) = LINES.admit(clock::now()) {
        warn!(suppressed, "too many downloads at once: closed the one that had stalled longest");
    }
}
