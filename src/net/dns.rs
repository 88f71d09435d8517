//! A cache of DNS answers. It honours TTLs, makes one look-up for all who wait on a name, and keeps
//! the last answer while the name servers fail.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hashlink::LruCache;
use hickory_resolver::net::NetError;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

use super::resolver::{self, Answer, Service};

/// The most look-ups that one cache runs at once. Further ones wait.
const MAX_LOOK_UPS: usize = 16;
/// Beyond this, the name that has gone unused for longest is forgotten.
const MAX_NAMES: usize = 4096;
/// How many of a name's addresses one client tries.
pub const MAX_ANSWERS: usize = 8;
/// The shortest time between two look-ups of one name, however many clients ask for it.
const LEAST_TTL: Duration = Duration::from_secs(1);
/// How long a look-up is waited for if there is an expired answer to use instead.
const STALE_AFTER: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Dns {
    addresses: Cache<IpAddr>,
    services: Cache<Service>,
}

/// Which cached answer will do.
#[derive(Clone, Copy, PartialEq)]
pub enum Freshness {
    WithinTtl,
    /// For a name whose address has failed. Docker gives a TTL of ten minutes to an address that
    /// changes whenever its container restarts.
    Latest,
}

struct Cache<T> {
    names: Mutex<LruCache<Arc<str>, watch::Sender<Entry<T>>>>,
    permits: Arc<Semaphore>,
}

struct Entry<T> {
    answer: Option<Answer<T>>,
    /// When the last look-up ended.
    asked_at: Option<Instant>,
    has_failed: bool,
    is_pending: bool,
}

impl Dns {
    /// Returns no addresses if the name has none, or if it has never been resolved.
    pub async fn resolve(&self, name: Arc<str>, freshness: Freshness) -> Vec<IpAddr> {
        self.addresses.get(name, freshness, resolver::addresses).await.unwrap_or_default()
    }

    /// Returns `None` if no name server has ever answered.
    pub async fn services(&self, name: Arc<str>) -> Option<Vec<Service>> {
        self.services.get(name, Freshness::WithinTtl, resolver::services).await
    }
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self {
            names: LruCache::new(MAX_NAMES).into(),
            permits: Semaphore::new(MAX_LOOK_UPS).into(),
        }
    }
}

impl<T: Clone + Send + Sync + 'static> Cache<T> {
    async fn get<F>(
        &self,
        name: Arc<str>,
        freshness: Freshness,
        look_up: fn(Arc<str>) -> F,
    ) -> Option<Vec<T>>
    where
        F: Future<Output = Result<Answer<T>, NetError>> + Send + 'static,
    {
        let entry = self.entry(&name);
        let (is_fresh, wait) = {
            let known = entry.borrow();
            (known.is_fresh(freshness), known.wait())
        };
        if !is_fresh {
            let _ = timeout(wait, self.refresh(&entry, freshness, look_up(name))).await;
        }
        entry.borrow().answer.as_ref().map(|answer| answer.records.clone())
    }

    fn entry(&self, name: &Arc<str>) -> watch::Sender<Entry<T>> {
        let mut names = self.names.lock();
        names.get(name).cloned().unwrap_or_else(|| {
            let new = Entry { answer: None, asked_at: None, has_failed: false, is_pending: false };
            let entry = watch::Sender::new(new);
            names.insert(name.clone(), entry.clone());
            entry
        })
    }

    /// Once `look_up` has started, it goes on even if nobody waits for it.
    async fn refresh(
        &self,
        entry: &watch::Sender<Entry<T>>,
        freshness: Freshness,
        look_up: impl Future<Output = Result<Answer<T>, NetError>> + Send + 'static,
    ) -> Option<()> {
        if !entry.borrow().is_pending {
            let permit = self.permits.clone().acquire_owned().await.ok()?;
            let (runtime, entry) = (resolver::runtime().ok()?, entry.clone());
            let is_ours = entry.send_if_modified(|entry| {
                !entry.is_fresh(freshness) && !std::mem::replace(&mut entry.is_pending, true)
            });
            if is_ours {
                runtime.spawn(async move {
                    // In a task of its own, a panic in the library is only a failed look-up.
                    let answer = tokio::spawn(look_up).await.ok().and_then(Result::ok);
                    entry.send_modify(|entry| entry.finish(answer));
                    drop(permit);
                });
            }
        }
        entry.subscribe().wait_for(|entry| !entry.is_pending).await.ok().map(drop)
    }
}

impl<T> Entry<T> {
    fn is_fresh(&self, freshness: Freshness) -> bool {
        let is_valid = self.answer.as_ref().is_some_and(|it| Instant::now() < it.expires);
        self.asked_at.is_some_and(|at| at.elapsed() < LEAST_TTL)
            || (is_valid && freshness == Freshness::WithinTtl)
    }

    /// How long to wait for a new answer.
    fn wait(&self) -> Duration {
        match self.answer.as_ref().filter(|answer| !answer.records.is_empty()) {
            None => Duration::MAX,
            Some(_) if self.has_failed => Duration::ZERO,
            Some(_) => STALE_AFTER,
        }
    }

    fn finish(&mut self, answer: Option<Answer<T>>) {
        (self.is_pending, self.has_failed) = (false, answer.is_none());
        self.asked_at = Some(Instant::now());
        self.answer = answer.or(self.answer.take());
    }
}
