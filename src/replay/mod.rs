//! Sends a capture's client side again. `choice` reads it on a thread of its own, and each `client`
//! is a task that keeps its own pace. The reading stays a bounded way ahead of them.

mod choice;
mod client;

use std::cell::RefCell;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hashlink::LruCache;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::Instant;

pub use choice::Choice;
use choice::{Event, FlowId, Line};
use client::Step;

use crate::config::Tls;
use crate::model::Transport;
use crate::net::Server;

/// How much may be read and not yet sent.
const READ_AHEAD: usize = 32 << 20;
/// What a packet that waits costs beyond its data, what each copy adds, and what a client does.
const PACKET_COST: usize = 192;
const COPY_COST: usize = 16;
const CLIENT_COST: usize = 4 << 10;
/// A capture does not say when a flow has ended. One that is silent for this long has, and so has
/// the stalest beyond so many.
const SILENCE: Duration = Duration::from_secs(300);
const FLOWS: usize = 16_384;
/// No wait is longer, whatever time a capture claims.
const FOREVER: Duration = Duration::from_secs(1 << 30);

pub struct Replay {
    pub server: Server,
    pub tls: Tls,
    /// Tried in turn.
    pub addresses: Vec<SocketAddr>,
    /// Infinite for no waiting.
    pub speed: f64,
    pub copies: usize,
    pub report: RefCell<Report>,
}

#[derive(Default)]
pub struct Report {
    pub connections: u64,
    /// How many of them the server ended while they had more to send.
    pub cut_short: u64,
    pub sent: Traffic,
    pub received: Traffic,
    /// Packets that the capture has only part of, or that the socket would not take.
    pub unsent: u64,
    /// The frames that gave no packet, by kind.
    pub losses: Vec<String>,
    /// The files that could not be read to their end.
    pub failures: Vec<String>,
}

#[derive(Default)]
pub struct Traffic {
    pub packets: u64,
    pub bytes: u64,
}

struct Flow {
    heard: Duration,
    copies: Vec<mpsc::UnboundedSender<Rc<Step>>>,
}

type Clients = JoinSet<Result<(), String>>;

impl Replay {
    /// Stops as soon as the server cannot be reached.
    pub async fn run(self: &Rc<Self>, capture: PathBuf, choice: Choice) -> Result<(), String> {
        let with_framing = self.server.transport == Transport::Tcp;
        let mut events = choice.read(capture, with_framing);
        let room = Arc::new(Semaphore::new(READ_AHEAD));
        let (mut flows, mut clients) = (LruCache::<FlowId, Flow>::new(FLOWS), Clients::new());
        let mut origin = None;

        while let Some(event) = beside(&mut clients, events.recv()).await? {
            let Line { flow, time, packet, subprotocols } = match event {
                Event::Line(line) => line,
                Event::Cut => {
                    self.report.borrow_mut().unsent += self.copies as u64;
                    continue;
                }
                Event::Lost(kind, count) => {
                    self.report.borrow_mut().losses.push(format!("{count} {kind}"));
                    continue;
                }
                Event::Failure(failure) => {
                    self.report.borrow_mut().failures.push(failure.to_string());
                    continue;
                }
            };
            while flows.iter().next().is_some_and(|(_, it)| time.saturating_sub(it.heard) > SILENCE)
            {
                flows.remove_lru();
            }
            let each = COPY_COST + if flows.contains_key(&flow) { 0 } else { CLIENT_COST };
            let cost = (PACKET_COST + packet.data.len() + self.copies * each).min(READ_AHEAD);
            let room = beside(&mut clients, room.clone().acquire_many_owned(cost as u32)).await?;

            let (first, start) = *origin.get_or_insert_with(|| (time, Instant::now()));
            let due = start + self.scale(time.saturating_sub(first));
            let step = Rc::new(Step { due, packet, _room: room.expect("it is never closed") });
            let copies = match flows.remove(&flow) {
                Some(known) => known.copies,
                None => self.start(&mut clients, subprotocols.into()),
            };
            // A client that has been cut off takes no more.
            copies.iter().for_each(|copy| drop(copy.send(step.clone())));
            flows.insert(flow, Flow { heard: time, copies });
        }
        drop(flows);
        while let Some(ending) = clients.join_next().await {
            ending.map_err(|panic| panic.to_string())??;
        }
        Ok(())
    }

    fn scale(&self, recorded: Duration) -> Duration {
        let scaled = Duration::try_from_secs_f64(recorded.as_secs_f64() / self.speed);
        scaled.unwrap_or(FOREVER).min(FOREVER)
    }

    fn start(
        self: &Rc<Self>,
        clients: &mut Clients,
        subprotocols: Rc<[String]>,
    ) -> Vec<mpsc::UnboundedSender<Rc<Step>>> {
        let copy = |_| {
            let (sender, steps) = mpsc::unbounded_channel();
            clients.spawn_local(client::play(self.clone(), subprotocols.clone(), steps));
            sender
        };
        (0..self.copies).map(copy).collect()
    }
}

/// Waits for `future`, unless a client fails first.
async fn beside<T>(clients: &mut Clients, future: impl Future<Output = T>) -> Result<T, String> {
    tokio::pin!(future);
    loop {
        tokio::select! {
            biased;
            Some(ending) = clients.join_next() => ending.map_err(|panic| panic.to_string())??,
            value = &mut future => return Ok(value),
        }
    }
}
