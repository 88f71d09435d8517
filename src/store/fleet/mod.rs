//! Keeps the tables of many proxies alike, through Redis.
//!
//! Workers write to their own tables, and note each change in the `outbox`. One thread has the
//! `connection`, and ten times a second its `replica` trades those changes for the other proxies'.
//! `merge.lua` settles conflicts inside Redis, and the `mirror` remembers each `record` that came
//! of that. Only the `desk`, which spends single-use tickets, makes anyone wait.

mod connection;
mod desk;
mod mirror;
mod outbox;
pub mod record;
mod replica;
#[cfg(test)]
mod tests;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use ring::rand::{SystemRandom, generate};
use tracing::{info, warn};

use super::{CloseError, Store};
use crate::config::Redis;
use crate::metrics::StoreMetrics;
use crate::model::{Moment, Throttle};
use connection::{Connection, Failure};
use desk::Desk;
pub(super) use desk::Refund;
use outbox::Outbox;
pub(super) use record::{Kind, Name};
use replica::{Progress, Replica};

const ROUND: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(2);
/// How long a proxy waits for the fleet's bans as it starts, and to send its own as it stops.
const FIRST_SYNC: Duration = Duration::from_secs(5);
const LAST_SYNC: Duration = Duration::from_secs(1);
/// The most keys of limiters in one round.
const MAX_SPENDINGS: usize = 1024;

/// The proxy, as the fleet sees it.
pub trait Member: Send + Sync {
    fn store(&self) -> &Store;
    /// Another proxy has banned this address.
    fn expel(&self, client: IpAddr);
    /// Redis' name has these addresses.
    fn locate_store(&self, addresses: &[SocketAddr]);
    /// Up to `most` of the keys that have been drawn on since they were last given.
    fn spendings(&self, most: usize) -> Vec<Spending>;
}

/// A limiter whose buckets the fleet shares.
pub trait Limiter: Send + Sync {
    /// The same on every proxy.
    fn name(&self) -> &str;
    /// When the fleet's bucket for `key` will be full again.
    fn settle(&self, key: &[u8], full_at: Moment);
}

pub struct Spending {
    pub limiter: Arc<dyn Limiter>,
    pub key: Box<[u8]>,
    /// Tokens a second. A debt is time, which means nothing at another rate.
    pub rate: f64,
    /// How long the bucket takes to refill what was taken. Zero if every take was refused.
    pub cost: Duration,
    pub since: Moment,
}

/// Where workers and the thread meet.
#[derive(Default)]
pub(super) struct Shared {
    pub outbox: Outbox,
    pub desk: Desk,
}

/// Sends the last changes when it is dropped, and waits briefly for that.
pub struct Fleet {
    shared: Arc<Shared>,
    stopping: Arc<AtomicBool>,
    /// Has a message once the first attempt is over, and closes as the thread ends.
    news: Receiver<()>,
    metrics: StoreMetrics,
}

struct Syncer {
    redis: Redis,
    member: Arc<dyn Member>,
    shared: Arc<Shared>,
    replica: Replica,
    metrics: StoreMetrics,
    clock: fn() -> Moment,
    stopping: Arc<AtomicBool>,
    news: Sender<()>,
    is_first_attempt: bool,
    backoff: Duration,
    /// Whether the log is owed word that all is well.
    is_awaited: bool,
    skip_warnings: Throttle,
}

impl Fleet {
    /// Returns once the tables have what Redis has, or Redis has failed to give it. The member's
    /// store has to be a [shared](Store::shared) one.
    pub fn join(redis: Redis, member: Arc<dyn Member>, clock: fn() -> Moment) -> io::Result<Self> {
        let shared = member.store().fleet.clone().expect("the store was made to be shared");
        let metrics = member.store().metrics.clone().expect("a shared store has metrics");
        let (sender, news) = mpsc::channel();
        let fleet = Self {
            shared: shared.clone(),
            stopping: Arc::default(),
            news,
            metrics: metrics.clone(),
        };
        let syncer = Syncer {
            replica: Replica::new(member.clone(), shared.clone(), clock),
            redis,
            member,
            shared,
            metrics,
            clock,
            stopping: fleet.stopping.clone(),
            news: sender,
            is_first_attempt: true,
            backoff: ROUND,
            is_awaited: true,
            skip_warnings: Throttle::for_trouble(),
        };
        std::thread::Builder::new().name("store".into()).spawn(|| syncer.run())?;
        if fleet.news.recv_timeout(FIRST_SYNC).is_err() {
            warn!("the store has not been read within {FIRST_SYNC:?}; starting without all of it");
        }
        Ok(fleet)
    }

    /// Sends the last changes, and waits briefly for that.
    pub fn leave(self) -> Result<(), CloseError> {
        self.stop();
        // The thread may still be waiting for Redis, with a batch that only the gauge has counted.
        let queued = self.shared.outbox.count() + self.shared.desk.refunds();
        match queued.max(self.metrics.pending.get() as usize) {
            0 => Ok(()),
            changes => Err(CloseError::Redis(changes)),
        }
    }

    fn stop(&self) {
        if !self.stopping.swap(true, Relaxed) {
            self.shared.desk.ring();
            while self.news.recv_timeout(LAST_SYNC).is_ok() {}
        }
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Syncer {
    fn run(mut self) {
        let (throttle, store) = (Throttle::for_trouble(), self.redis.to_string());
        while let Err(why) = self.stay_in_sync() {
            self.set_up(false);
            self.metrics.errors.inc();
            if let Some(suppressed) = throttle.admit((self.clock)()) {
                warn!(store, suppressed, "cannot sync with Redis, and will try again: {why}");
                self.is_awaited = true;
            }
            self.end_first_attempt();
            if !self.back_off() {
                break;
            }
        }
        self.count_pending();
    }

    /// Until Redis fails, or the proxy stops.
    fn stay_in_sync(&mut self) -> Result<(), Failure> {
        let addresses = connection::resolve(&self.redis)?;
        self.member.locate_store(&addresses);
        let mut redis = Connection::open(&self.redis, &addresses)?;
        loop {
            self.replica.catch_up(&mut redis)?;
            // Charging these now would shut players out for what each proxy allowed on its own.
            self.member.spendings(usize::MAX);
            if self.follow(&mut redis)? != Progress::Lost {
                return Ok(());
            }
            self.set_up(false);
            info!("Redis has lost data, or this proxy has fallen behind; comparing everything");
            std::thread::sleep(ROUND);
        }
    }

    /// Until the feed has a gap, or the proxy stops.
    fn follow(&mut self, redis: &mut Connection) -> Result<Progress, Failure> {
        let mut due = Instant::now();
        loop {
            let (started, is_last) = (Instant::now(), self.stopping.load(Relaxed));
            let mut spendings = Vec::new();
            if started >= due {
                (spendings, due) = (self.member.spendings(MAX_SPENDINGS), started + ROUND);
            }
            self.count_pending();
            let progress = self.replica.round(redis, &spendings)?;
            self.metrics.sync.observe(started.elapsed().as_secs_f64());
            self.count_pending();
            self.count_skipped();
            if progress == Progress::Lost || (is_last && progress == Progress::Level) {
                return Ok(progress);
            }
            self.set_up(true);
            if progress == Progress::Level {
                self.backoff = ROUND;
                self.end_first_attempt();
                self.shared.desk.wait(due.saturating_duration_since(Instant::now()));
            }
        }
    }

    /// Says whether to try again. The wait is uneven, so that a fleet does not return all at once.
    fn back_off(&mut self) -> bool {
        let until = Instant::now() + self.backoff.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.backoff = LONGEST_BACKOFF.min(2 * self.backoff);
        while !self.stopping.load(Relaxed) {
            self.count_pending();
            let Some(left) = until.checked_duration_since(Instant::now()) else { return true };
            self.shared.desk.wait(left.min(ROUND));
        }
        false
    }

    fn set_up(&mut self, is_up: bool) {
        self.shared.desk.set_open(is_up);
        self.metrics.up.set(is_up.into());
        if is_up && std::mem::take(&mut self.is_awaited) {
            info!(store = %self.redis, "in sync with Redis");
        }
    }

    fn count_pending(&self) {
        self.metrics.pending.set(self.replica.pending() as i64);
        self.metrics.errors.inc_by(self.shared.outbox.take_lost());
    }

    fn count_skipped(&mut self) {
        let values @ 1.. = self.replica.take_skipped() else { return };
        self.metrics.errors.inc_by(values);
        if let Some(suppressed) = self.skip_warnings.admit((self.clock)()) {
            warn!(store = %self.redis, values, suppressed, "skipped values in Redis that no proxy wrote");
        }
    }

    fn end_first_attempt(&mut self) {
        if std::mem::take(&mut self.is_first_attempt) {
            let _ = self.news.send(());
        }
    }
}

/// Text that no other call, in any process, gives.
fn unique() -> String {
    let random = generate::<[u8; 12]>(&SystemRandom::new()).expect("the system has randomness");
    data_encoding::HEXLOWER.encode(&random.expose())
}
