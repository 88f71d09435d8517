//! Replays the client side of a capture. `reader` reads it on its own thread, a bounded amount
//! ahead, and each `client` is a task with its own timing.

mod client;
mod reader;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hashlink::LruCache;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::Instant;

use client::ScheduledPacket;
pub use reader::FlowFilter;
use reader::{ClientPacket, FlowId};

use crate::config::Tls;
use crate::net::Server;

/// The capacity of the channel from the reading thread.
const BACKLOG: usize = 16;
/// The memory budget for packets that have been read but not yet sent.
const READ_AHEAD: usize = 32 << 20;
/// Estimated bytes of overhead for a queued packet, each copy of it, and each new client.
const PACKET_COST: usize = 192;
const COPY_COST: usize = 16;
const CLIENT_COST: usize = 4 << 10;
/// A capture does not show when a flow ends. A flow is ended after this long without packets, or
/// when it is the least recently used and there are more than `MAX_FLOWS`.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_FLOWS: usize = 16_384;
/// Caps every wait, whatever timestamps a capture has.
const MAX_WAIT: Duration = Duration::from_secs(1 << 30);

pub struct Replay {
    pub server: Server,
    pub tls: Tls,
    /// The server's addresses, which are tried in order.
    pub addresses: Vec<SocketAddr>,
    /// Infinity sends without waiting.
    pub speed: f64,
    pub copies: usize,
    pub report: Mutex<ReplayReport>,
}

#[derive(Default)]
pub struct ReplayReport {
    pub connections: u64,
    /// How many connections the server ended while they had more to send.
    pub cut_short: u64,
    pub sent: TrafficCount,
    pub received: TrafficCount,
    /// Packets that were truncated in the capture, or that the socket rejected.
    pub unsent: u64,
    /// Counts of the frames that yielded no packet, by kind.
    pub losses: Vec<String>,
    /// The files that could not be read to their end.
    pub failures: Vec<String>,
}

#[derive(Default)]
pub struct TrafficCount {
    pub packets: u64,
    pub bytes: u64,
}

struct Flow {
    last_seen: Duration,
    copies: Vec<mpsc::UnboundedSender<Rc<ScheduledPacket>>>,
}

type Clients = JoinSet<Result<(), String>>;

impl Replay {
    /// Stops as soon as the server cannot be reached.
    pub async fn run(self: &Arc<Self>, capture: PathBuf, filter: FlowFilter) -> Result<(), String> {
        let ((sender, mut packets), replay) = (mpsc::channel(BACKLOG), self.clone());
        std::thread::spawn(move || filter.read(&capture, &replay, &sender));
        let budget = Arc::new(Semaphore::new(READ_AHEAD));
        let (mut flows, mut clients) = (LruCache::<FlowId, Flow>::new(MAX_FLOWS), Clients::new());
        let mut origin = None;

        while let Some(next) = unless_client_fails(&mut clients, packets.recv()).await? {
            let ClientPacket { flow, time, packet, subprotocols } = next;
            let is_idle = |flow: &Flow| time.saturating_sub(flow.last_seen) > IDLE_TIMEOUT;
            while flows.iter().next().is_some_and(|(_, oldest)| is_idle(oldest)) {
                flows.remove_lru();
            }
            let each = COPY_COST + if flows.contains_key(&flow) { 0 } else { CLIENT_COST };
            let cost = (PACKET_COST + packet.data.len() + self.copies * each).min(READ_AHEAD);
            let permit = budget.clone().acquire_many_owned(cost as u32);
            let permit =
                unless_client_fails(&mut clients, permit).await?.expect("it is never closed");

            let (first, start) = *origin.get_or_insert_with(|| (time, Instant::now()));
            let due = start + self.scale(time.saturating_sub(first));
            let step = Rc::new(ScheduledPacket { due, packet, _budget: permit });
            let copies = match flows.remove(&flow) {
                Some(known) => known.copies,
                None => self.start(&mut clients, subprotocols.into()),
            };
            // Sending fails if the server has disconnected that copy.
            copies.iter().for_each(|copy| drop(copy.send(step.clone())));
            flows.insert(flow, Flow { last_seen: time, copies });
        }
        drop(flows);
        while let Some(ending) = clients.join_next().await {
            ending.map_err(|panic| panic.to_string())??;
        }
        Ok(())
    }

    fn scale(&self, recorded: Duration) -> Duration {
        let scaled = Duration::try_from_secs_f64(recorded.as_secs_f64() / self.speed);
        scaled.unwrap_or(MAX_WAIT).min(MAX_WAIT)
    }

    fn start(
        self: &Arc<Self>,
        clients: &mut Clients,
        subprotocols: Rc<[String]>,
    ) -> Vec<mpsc::UnboundedSender<Rc<ScheduledPacket>>> {
        let copy = |_| {
            let (sender, steps) = mpsc::unbounded_channel();
            clients.spawn_local(client::play(self.clone(), subprotocols.clone(), steps));
            sender
        };
        (0..self.copies).map(copy).collect()
    }
}

/// Waits for `future`, unless a client fails first.
async fn unless_client_fails<T>(
    clients: &mut Clients,
    future: impl Future<Output = T>,
) -> Result<T, String> {
    tokio::pin!(future);
    loop {
        tokio::select! {
            biased;
            Some(ending) = clients.join_next() => ending.map_err(|panic| panic.to_string())??,
            value = &mut future => return Ok(value),
        }
    }
}
