//! DNS look-ups, which run on blocking threads and are limited in number.

use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::Arc;

use tokio::sync::Semaphore;

/// The most look-ups that a route runs at once. Further ones wait.
const MAX_LOOK_UPS: usize = 16;
/// How many of a name's addresses are tried.
pub const MAX_ANSWERS: usize = 8;

/// Finds a name's addresses. It may block.
pub type Resolver = Arc<dyn Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync>;

pub fn system_resolver() -> Resolver {
    Arc::new(|name| Ok((name, 0).to_socket_addrs()?.map(|address| address.ip()).collect()))
}

pub struct Dns {
    resolver: Resolver,
    permits: Arc<Semaphore>,
}

impl Dns {
    pub fn new(resolver: Resolver) -> Self {
        Self { resolver, permits: Arc::new(Semaphore::new(MAX_LOOK_UPS)) }
    }

    /// Returns no addresses if the look-up fails. IPv4 comes first, because most game servers
    /// listen only on IPv4, and UDP has no handshake that would show a wrong choice.
    pub async fn resolve(&self, name: Arc<str>) -> Vec<IpAddr> {
        let (resolver, permit) =
            (self.resolver.clone(), self.permits.clone().acquire_owned().await);
        // The thread holds the permit, because it keeps running even if this future is dropped.
        let look_up = tokio::task::spawn_blocking(move || (resolver(&name), permit).0);
        let mut answers = look_up.await.ok().and_then(Result::ok).unwrap_or_default();
        answers.iter_mut().for_each(|answer| *answer = answer.to_canonical());
        answers.sort_by_key(IpAddr::is_ipv6);
        answers
    }
}
