//! UDP addresses and ports that may not open a session.
//!
//! UDP has no connection to close, so without these a client's next datagram would let it back in.

use std::hash::Hash;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use hashlink::LinkedHashMap;
use parking_lot::Mutex;

use super::client_prefix;
use crate::model::{Moment, Reason};
use crate::store::BanNote;

/// How long a kicked client has to be quiet. Games repeat a lost packet sooner than this.
const QUIET: Duration = Duration::from_secs(5);
/// The most entries in each table. Beyond it the oldest is forgotten.
const MAX_ENTRIES: usize = 65_536;

#[derive(Default)]
pub struct Lockouts(Mutex<Tables>);

#[derive(Default)]
struct Tables {
    bans: LinkedHashMap<SocketAddr, PortBan>,
    /// When each client of a route was last heard, the earliest first.
    kicks: LinkedHashMap<(Arc<str>, SocketAddr), Moment>,
}

/// A ban of one address and port, on every route.
#[derive(Clone, Debug, PartialEq)]
pub struct PortBan {
    pub client: SocketAddr,
    pub ends: Moment,
    pub note: BanNote,
}

impl Lockouts {
    /// Refuses a client that is locked out. Each attempt restarts a kicked client's quiet period.
    pub fn check(&self, route: &Arc<str>, client: SocketAddr, now: Moment) -> Result<(), Reason> {
        let Tables { bans, kicks } = &mut *self.0.lock();
        if bans.get(&client).is_some_and(|ban| ban.ends > now) {
            return Err(Reason::Banned);
        }
        while kicks.front().is_some_and(|(_, &heard)| now - heard >= QUIET) {
            kicks.pop_front();
        }
        let heard = kicks.to_back(&(route.clone(), client));
        heard.map(|heard| *heard = now).map_or(Ok(()), |()| Err(Reason::StillKicked))
    }

    pub fn kick(&self, route: &Arc<str>, client: SocketAddr, now: Moment) {
        insert(&mut self.0.lock().kicks, (route.clone(), client), now);
    }

    pub fn is_kicked(&self, route: &Arc<str>, client: SocketAddr) -> bool {
        self.0.lock().kicks.contains_key(&(route.clone(), client))
    }

    pub fn lift_kick(&self, route: &Arc<str>, client: SocketAddr) {
        self.0.lock().kicks.remove(&(route.clone(), client));
    }

    /// A ban that is in force is never shortened.
    pub fn ban(&self, ban: PortBan) {
        let bans = &mut self.0.lock().bans;
        if bans.get(&ban.client).is_none_or(|earlier| earlier.ends < ban.ends) {
            insert(bans, ban.client, ban);
        }
    }

    /// The bans in force, oldest first.
    pub fn bans(&self, now: Moment) -> Vec<PortBan> {
        self.0.lock().bans.values().filter(|ban| ban.ends > now).cloned().collect()
    }

    pub fn unban_port(&self, client: SocketAddr) {
        self.0.lock().bans.remove(&client);
    }

    /// Lifts the bans and kicks of every port of an IPv4 address or IPv6 /64. Returns whether any
    /// was banned.
    pub fn unban(&self, ip: IpAddr, now: Moment) -> bool {
        let Tables { bans, kicks } = &mut *self.0.lock();
        let is_theirs = |client: &SocketAddr| client_prefix(client.ip()) == client_prefix(ip);
        let was_banned = bans.values().any(|ban| is_theirs(&ban.client) && ban.ends > now);
        bans.retain(|client, _| !is_theirs(client));
        kicks.retain(|(_, client), _| !is_theirs(client));
        was_banned
    }
}

fn insert<K: Hash + Eq, V>(table: &mut LinkedHashMap<K, V>, key: K, value: V) {
    table.insert(key, value);
    if table.len() > MAX_ENTRIES {
        table.pop_front();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(port: u16) -> SocketAddr {
        ([192, 0, 2, 1], port).into()
    }

    fn at(seconds: u64) -> Moment {
        Moment::START + Duration::from_secs(seconds)
    }

    #[test]
    fn a_kick_holds_on_its_route_until_the_client_is_quiet() {
        let (lockouts, route) = (Lockouts::default(), "game".into());
        lockouts.kick(&route, client(1), at(0));
        assert_eq!(lockouts.check(&route, client(2), at(0)), Ok(()));
        assert_eq!(lockouts.check(&"lobby".into(), client(1), at(0)), Ok(()));
        for seconds in (4..=400).step_by(4) {
            assert_eq!(lockouts.check(&route, client(1), at(seconds)), Err(Reason::StillKicked));
        }
        assert_eq!(lockouts.check(&route, client(1), at(405)), Ok(()));
    }

    #[test]
    fn a_ban_ends_at_its_latest_end_and_the_oldest_makes_room() {
        let (lockouts, route) = (Lockouts::default(), "game".into());
        let ban =
            |client, ends| lockouts.ban(PortBan { client, ends, note: (&Reason::Kicked).into() });
        [60, 10].into_iter().for_each(|seconds| ban(client(1), at(seconds)));
        assert_eq!(lockouts.check(&route, client(1), at(59)), Err(Reason::Banned));
        assert_eq!(lockouts.check(&route, client(1), at(60)), Ok(()));

        (0..=u16::MAX).for_each(|port| ban(([192, 0, 2, 2], port).into(), at(60)));
        assert_eq!(lockouts.bans(at(0)).len(), MAX_ENTRIES);
        assert_eq!(lockouts.check(&route, client(1), at(0)), Ok(()));
    }
}
