//! UDP addresses and ports that may not open a session.
//!
//! UDP has no connection to close, so without these a client's next datagram would let it back in.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use hashlink::LinkedHashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::client_prefix;
use crate::model::{Moment, Reason};
use crate::store::{BanNote, NameIndex};

/// How long a kicked client has to be quiet. Games repeat a lost packet sooner than this.
const QUIET: Duration = Duration::from_secs(5);
/// The most entries in each table. Beyond it the oldest is forgotten.
const MAX_ENTRIES: usize = 65_536;

#[derive(Default)]
pub struct Lockouts(Mutex<Tables>);

#[derive(Default)]
struct Tables {
    bans: LinkedHashMap<SocketAddr, PortBan>,
    by_name: NameIndex<SocketAddr>,
    /// When each client of a route was last heard, the earliest first.
    kicks: LinkedHashMap<(Arc<str>, SocketAddr), Moment>,
}

/// A ban of one address and port, on every route.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PortBan {
    pub client: SocketAddr,
    pub ends: Moment,
    pub note: BanNote,
}

/// Each list has its oldest entry first.
#[derive(Serialize, Deserialize)]
pub struct SavedLockouts {
    bans: Vec<PortBan>,
    kicks: Vec<(Arc<str>, SocketAddr, Moment)>,
}

impl Lockouts {
    pub fn save(&self, now: Moment) -> SavedLockouts {
        let kicks = self
            .0
            .lock()
            .kicks
            .iter()
            .map(|((route, client), at)| (route.clone(), *client, *at))
            .collect();
        SavedLockouts { bans: self.bans(now), kicks }
    }

    pub fn restore(&self, saved: SavedLockouts) {
        saved.bans.into_iter().for_each(|ban| self.ban(ban));
        saved.kicks.iter().for_each(|(route, client, heard)| self.kick(route, *client, *heard));
    }

    /// Refuses a client that is locked out. Each attempt restarts a kicked client's quiet period.
    pub fn check(&self, route: &Arc<str>, client: SocketAddr, now: Moment) -> Result<(), Reason> {
        if self.is_banned(client, now) {
            return Err(Reason::Banned);
        }
        let kicks = &mut self.0.lock().kicks;
        while kicks.front().is_some_and(|(_, &heard)| now - heard >= QUIET) {
            kicks.pop_front();
        }
        let heard = kicks.to_back(&(route.clone(), client));
        heard.map(|heard| *heard = now).map_or(Ok(()), |()| Err(Reason::StillKicked))
    }

    pub fn kick(&self, route: &Arc<str>, client: SocketAddr, now: Moment) {
        let kicks = &mut self.0.lock().kicks;
        kicks.insert((route.clone(), client), now);
        if kicks.len() > MAX_ENTRIES {
            kicks.pop_front();
        }
    }

    pub fn is_banned(&self, client: SocketAddr, now: Moment) -> bool {
        self.0.lock().bans.get(&client).is_some_and(|ban| ban.ends > now)
    }

    pub fn is_kicked(&self, route: &Arc<str>, client: SocketAddr) -> bool {
        self.0.lock().kicks.contains_key(&(route.clone(), client))
    }

    pub fn lift_kick(&self, route: &Arc<str>, client: SocketAddr) {
        self.0.lock().kicks.remove(&(route.clone(), client));
    }

    /// A ban that is in force is never shortened.
    pub fn ban(&self, ban: PortBan) {
        let mut tables = self.0.lock();
        if tables.bans.get(&ban.client).is_some_and(|earlier| earlier.ends >= ban.ends) {
            return;
        }
        tables.remove_ban(ban.client);
        if let Some(&oldest) =
            tables.bans.keys().next().filter(|_| tables.bans.len() == MAX_ENTRIES)
        {
            tables.remove_ban(oldest);
        }
        tables.by_name.insert(ban.note.name.as_deref(), ban.client);
        tables.bans.insert(ban.client, ban);
    }

    /// The bans in force, oldest first.
    pub fn bans(&self, now: Moment) -> Vec<PortBan> {
        self.0.lock().bans.values().filter(|ban| ban.ends > now).cloned().collect()
    }

    /// Up to `most` of the bans in force that were for this player.
    pub fn bans_for(&self, name: &str, most: usize, now: Moment) -> Vec<PortBan> {
        let Tables { bans, by_name, .. } = &*self.0.lock();
        let named = by_name.get(name).map(|client| &bans[client]);
        named.filter(|ban| ban.ends > now).take(most).cloned().collect()
    }

    pub fn unban_port(&self, client: SocketAddr) {
        self.0.lock().remove_ban(client);
    }

    /// Lifts the bans and kicks of every port of an IPv4 address or IPv6 /64. Returns whether any
    /// was banned.
    pub fn unban(&self, ip: IpAddr, now: Moment) -> bool {
        let mut tables = self.0.lock();
        let is_theirs = |client: &SocketAddr| client_prefix(client.ip()) == client_prefix(ip);
        tables.kicks.retain(|(_, client), _| !is_theirs(client));
        let banned: Vec<_> = tables.bans.keys().copied().filter(is_theirs).collect();
        let lifted = banned.into_iter().filter_map(|client| tables.remove_ban(client));
        lifted.filter(|ban| ban.ends > now).count() > 0
    }
}

impl Tables {
    fn remove_ban(&mut self, client: SocketAddr) -> Option<PortBan> {
        self.bans
            .remove(&client)
            .inspect(|ban| self.by_name.remove(ban.note.name.as_deref(), &client))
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
