//! How many TLS and QUIC handshakes an address may start. Each costs the proxy a signature, before
//! the client has named a route.

use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;

use super::client_prefix;
use super::limiter_table::LimiterTable;
use crate::model::{Bucket, Moment, Rate, Reason};

/// Enough for a banned player's browser to load the page and be told of the ban.
const PER_BANNED_ADDRESS: Rate = Rate::new(0.1, 8.0);
const ALL_BANNED_ADDRESSES: Rate = Rate::new(10.0, 64.0);

#[derive(Default)]
pub struct HandshakeLimiter {
    /// A bucket for each address, under the route whose rate applies.
    started: Mutex<LimiterTable<(Arc<str>, IpAddr), Bucket>>,
    banned: Mutex<LimiterTable<IpAddr, Bucket>>,
    all_banned: Bucket,
}

impl HandshakeLimiter {
    pub fn charge(
        &self,
        route: &Arc<str>,
        client: IpAddr,
        rate: Rate,
        now: Moment,
    ) -> Result<(), Reason> {
        let bucket = self.started.lock().open((route.clone(), client_prefix(client)), now)?;
        bucket.take(1, rate, now).then_some(()).ok_or(Reason::ConnectRate)
    }

    /// The address's own bucket is charged first, so that one persistent address cannot drain the
    /// shared bucket.
    pub fn charge_banned(&self, client: IpAddr, now: Moment) -> Result<(), Reason> {
        let bucket = self.banned.lock().open(client_prefix(client), now);
        let is_allowed = bucket.is_ok_and(|bucket| bucket.take(1, PER_BANNED_ADDRESS, now))
            && self.all_banned.take(1, ALL_BANNED_ADDRESSES, now);
        is_allowed.then_some(()).ok_or(Reason::Banned)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn banned_addresses_are_bounded_each_and_together() {
        let limiter = HandshakeLimiter::default();
        let allowed = |host: u8| {
            let charge =
                |_: &u8| limiter.charge_banned([192, 0, 2, host].into(), Moment::START).is_ok();
            (0..100).filter(charge).count()
        };
        assert_eq!(Vec::from_iter((0..10).map(allowed)), [8, 8, 8, 8, 8, 8, 8, 8, 0, 0]);
    }
}
