//! Keeps the tables of many proxies in sync through Redis.
//!
//! Workers write to their local tables, and queue each change in the `outbox`. One thread owns the
//! `connection`, and ten times a second its `replica` exchanges those changes for the other
//! proxies'. `merge.lua` resolves conflicts inside Redis, and the `mirror` keeps a copy of each
//! resulting `record`. Only `claims` on single-use tickets make a client wait for Redis.

mod claims;
mod connection;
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
use claims::ClaimQueue;
pub(super) use claims::Refund;
use connection::{RedisConnection, RedisError};
#[cfg(test)]
pub(super) use outbox::Change;
use outbox::Outbox;
pub(super) use record::{Name, TableKind};
use replica::{Progress, Replica};

const ROUND: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(2);
/// How long a proxy waits for the fleet's bans at start-up, and to send its own at shutdown.
const FIRST_SYNC: Duration = Duration::from_secs(5);
const LAST_SYNC: Duration = Duration::from_secs(1);
/// The most rate limiter keys that are sent in one round.
const MAX_USAGE_KEYS: usize = 1024;

/// What the sync thread needs from the proxy.
pub trait FleetMember: Send + Sync {
    fn store(&self) -> &Store;
    /// Closes the sessions of an address that has been banned.
    fn close_sessions_of(&self, client: IpAddr);
    /// Reports the addresses that the Redis host name resolves to.
    fn set_redis_addresses(&self, addresses: &[SocketAddr]);
    /// Takes the usage of up to `most` rate limiter keys that have been used since last taken.
    fn take_usage(&self, most: usize) -> Vec<LimiterUsage>;
}

/// A limiter whose buckets the fleet shares.
pub trait SharedLimiter: Send + Sync {
    /// Identifies the limiter, and is the same on every proxy.
    fn name(&self) -> &str;
    /// Sets the time at which the fleet's bucket for `key` will be full again.
    fn set_full_at(&self, key: &[u8], full_at: Moment);
}

/// The tokens that this proxy has taken from one bucket of a shared limiter.
pub struct LimiterUsage {
    pub limiter: Arc<dyn SharedLimiter>,
    pub key: Box<[u8]>,
    /// Tokens a second. `cost` is a time, so it is only meaningful at this rate.
    pub rate: f64,
    /// How long the bucket takes to refill what was taken. Zero if every take was refused.
    pub cost: Duration,
    pub since: Moment,
}

/// The queues between the workers and the sync thread.
#[derive(Default)]
pub(super) struct SyncQueues {
    pub outbox: Outbox,
    pub claim_queue: ClaimQueue,
    stopping: AtomicBool,
}

/// A handle to the sync thread. Dropping it waits briefly for the last changes to be sent.
pub struct Fleet {
    shared: Arc<SyncQueues>,
    /// Receives a message after the first sync attempt, and closes when the thread ends.
    status: Receiver<()>,
    metrics: StoreMetrics,
}

struct Syncer {
    redis: Redis,
    member: Arc<dyn FleetMember>,
    shared: Arc<SyncQueues>,
    replica: Replica,
    metrics: StoreMetrics,
    clock: fn() -> Moment,
    status: Sender<()>,
    is_first_attempt: bool,
    backoff: Duration,
    /// Whether to log the next successful sync.
    log_recovery: bool,
    skip_warnings: Throttle,
}

impl Fleet {
    /// Returns once the first sync has succeeded or failed. The member's store must have been made
    /// by [`Store::shared`].
    pub fn join(
        redis: Redis,
        member: Arc<dyn FleetMember>,
        clock: fn() -> Moment,
    ) -> io::Result<Self> {
        let shared = member.store().fleet.clone().expect("the store was made to be shared");
        let metrics = member.store().metrics.clone().expect("a shared store has metrics");
        let (sender, status) = mpsc::channel();
        let fleet = Self { shared: shared.clone(), status, metrics: metrics.clone() };
        let syncer = Syncer {
            replica: Replica::new(member.clone(), shared.clone(), clock),
            redis,
            member,
            shared,
            metrics,
            clock,
            status: sender,
            is_first_attempt: true,
            backoff: ROUND,
            log_recovery: true,
            skip_warnings: Throttle::for_warnings(),
        };
        std::thread::Builder::new().name("store".into()).spawn(|| syncer.run())?;
        if fleet.status.recv_timeout(FIRST_SYNC).is_err() {
            warn!("the store has not been read within {FIRST_SYNC:?}; starting without all of it");
        }
        Ok(fleet)
    }

    /// Sends the last changes, and waits briefly for that.
    pub fn leave(self) -> Result<(), CloseError> {
        self.stop();
        match self.unsent() {
            0 => Ok(()),
            changes => Err(CloseError::Redis(changes)),
        }
    }

    /// How many changes Redis has yet to take.
    pub fn unsent(&self) -> usize {
        // The thread may be waiting for Redis, with a batch that only the gauge has counted.
        let queued = self.shared.outbox.count() + self.shared.claim_queue.refunds();
        queued.max(self.metrics.pending.get() as usize)
    }

    fn stop(&self) {
        if !self.shared.stopping.swap(true, Relaxed) {
            self.shared.claim_queue.wake();
            while self.status.recv_timeout(LAST_SYNC).is_ok() {}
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
        let (throttle, store) = (Throttle::for_warnings(), self.redis.to_string());
        while let Err(why) = self.stay_in_sync() {
            self.set_up(false);
            self.metrics.errors.inc();
            if let Some(suppressed) = throttle.admit((self.clock)()) {
                warn!(store, suppressed, "cannot sync with Redis, and will try again: {why}");
                self.log_recovery = true;
            }
            self.end_first_attempt();
            if !self.back_off() {
                break;
            }
        }
        self.count_pending();
    }

    /// Connects and syncs until Redis fails or the proxy stops.
    fn stay_in_sync(&mut self) -> Result<(), RedisError> {
        let addresses = connection::resolve(&self.redis)?;
        self.member.set_redis_addresses(&addresses);
        let mut redis = RedisConnection::open(&self.redis, &addresses)?;
        loop {
            self.replica.catch_up(&mut redis)?;
            // Discards usage from while out of sync. Charging it now would lock players out for
            // what each proxy had allowed on its own.
            self.member.take_usage(usize::MAX);
            if self.run_rounds(&mut redis)? != Progress::Lost {
                return Ok(());
            }
            self.set_up(false);
            info!("Redis has lost data, or this proxy has fallen behind; comparing everything");
            std::thread::sleep(ROUND);
        }
    }

    /// Runs rounds until the feed has a gap or the proxy stops.
    fn run_rounds(&mut self, redis: &mut RedisConnection) -> Result<Progress, RedisError> {
        let mut due = Instant::now();
        loop {
            let (started, is_last) = (Instant::now(), self.shared.stopping.load(Relaxed));
            let mut usage = Vec::new();
            if started >= due {
                (usage, due) = (self.member.take_usage(MAX_USAGE_KEYS), started + ROUND);
            }
            self.count_pending();
            let progress = self.replica.round(redis, &usage)?;
            self.metrics.sync.observe(started.elapsed().as_secs_f64());
            self.count_pending();
            self.count_skipped();
            if progress == Progress::Lost || (is_last && progress == Progress::InSync) {
                return Ok(progress);
            }
            self.set_up(true);
            if progress == Progress::InSync {
                self.backoff = ROUND;
                self.end_first_attempt();
                self.shared.claim_queue.wait(due.saturating_duration_since(Instant::now()));
            }
        }
    }

    /// Waits with jitter, so that proxies do not all reconnect at once. Returns whether to retry.
    fn back_off(&mut self) -> bool {
        let until = Instant::now() + self.backoff.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.backoff = LONGEST_BACKOFF.min(2 * self.backoff);
        while !self.shared.stopping.load(Relaxed) {
            self.count_pending();
            let Some(left) = until.checked_duration_since(Instant::now()) else { return true };
            self.shared.claim_queue.wait(left.min(ROUND));
        }
        false
    }

    fn set_up(&mut self, is_up: bool) {
        self.shared.claim_queue.set_open(is_up);
        self.metrics.up.set(is_up.into());
        if is_up && std::mem::take(&mut self.log_recovery) {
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
            let _ = self.status.send(());
        }
    }
}

/// Returns a random id, unique across processes.
fn unique() -> String {
    let random = generate::<[u8; 12]>(&SystemRandom::new()).expect("the system has randomness");
    data_encoding::HEXLOWER.encode(&random.expose())
}
