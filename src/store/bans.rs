//! The bans of whole addresses.

use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use bstr::ByteSlice;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::fleet::TableKind;
use super::{Entry, MAX_BANS, Store, Value};
use crate::model::{LONG_TEXT, Moment, Reason, SHORT_TEXT, safe_text};

#[derive(Debug, PartialEq)]
pub struct Ban {
    pub network: IpNet,
    /// Set if only this UDP port of the address is banned. The store holds no such ban.
    pub port: Option<u16>,
    /// When the ban expires, as Unix time.
    pub ends: Duration,
    pub note: BanNote,
}

/// Why a ban was made, and for whom. Neither text has a line break.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BanNote {
    pub reason: String,
    /// The player's name, if it was known.
    pub name: Option<String>,
}

impl Store {
    /// Bans an IPv4 address, or an IPv6 /64. A ban that is in force is never shortened.
    pub fn ban(&self, client: IpAddr, duration: Duration, note: &BanNote, now: Moment) {
        let (key, date) = (ban_key(client), self.calendar.unix(now));
        let ban = Entry { value: note.encode(), ends: self.end(Some(duration), now) };
        let mut bans = self.tables.bans.write();
        if bans.get(&key, date).map_or(date, |earlier| earlier.ends) >= ban.ends {
            return;
        }
        if !bans.has_room(&key, MAX_BANS, date) {
            bans.remove_soonest();
        }
        if let Some(fleet) = &self.fleet {
            fleet.outbox.put(TableKind::Ban, &key, ban.clone(), date);
        }
        bans.insert(&key, ban);
    }

    pub fn is_banned(&self, client: IpAddr, now: Moment) -> bool {
        self.tables.bans.read().get(&ban_key(client), self.calendar.unix(now)).is_some()
    }

    pub fn ban_of(&self, client: IpAddr, now: Moment) -> Option<Ban> {
        let key = ban_key(client);
        Ban::read(&key, self.tables.bans.read().get(&key, self.calendar.unix(now))?)
    }

    /// Iterates over the active bans by address bytes. No lock is held between items.
    pub fn bans(&self, now: Moment) -> impl Iterator<Item = Ban> {
        let (date, bans) = (self.calendar.unix(now), &self.tables.bans);
        let first = bans.read().after(None);
        std::iter::successors(first, |(key, _)| bans.read().after(Some(key)))
            .filter(move |(_, entry)| entry.ends > date)
            .filter_map(|(key, entry)| Ban::read(&key, &entry))
    }

    /// Up to `most` of the active bans that were for this player.
    pub fn bans_for(&self, name: &str, most: usize, now: Moment) -> Vec<Ban> {
        let (date, bans) = (self.calendar.unix(now), self.tables.bans.read());
        bans.named(name).filter_map(|key| Ban::read(key, bans.get(key, date)?)).take(most).collect()
    }

    /// Returns whether there was a ban to lift.
    pub fn unban(&self, client: IpAddr, now: Moment) -> bool {
        let (key, mut bans) = (ban_key(client), self.tables.bans.write());
        let date = self.calendar.unix(now);
        let ends = bans.get(&key, date).map(|ban| ban.ends);
        bans.remove(&key);
        if let Some((fleet, ends)) = self.fleet.as_ref().zip(ends) {
            fleet.outbox.lift(&key, ends, date);
        }
        ends.is_some()
    }
}

impl Ban {
    /// An IPv4 address, or an IPv6 /64.
    pub fn address(&self) -> String {
        match self.network {
            IpNet::V4(one) => one.addr().to_string(),
            IpNet::V6(range) => range.to_string(),
        }
    }

    fn read(key: &[u8], Entry { value, ends }: &Entry) -> Option<Self> {
        let (network, note) = (banned_network(key)?, BanNote::decode(value)?);
        Some(Self { network, port: None, ends: *ends, note })
    }
}

impl BanNote {
    /// The reason, and the name on a second line if there is one.
    fn encode(&self) -> Value {
        let name = self.name.as_ref().map(|name| format!("\n{name}")).unwrap_or_default();
        Value::Bytes([self.reason.as_bytes(), name.as_bytes()].concat().into())
    }

    pub(super) fn name_in(value: &Value) -> Option<String> {
        Self::decode(value)?.name
    }

    fn decode(value: &Value) -> Option<Self> {
        let Value::Bytes(text) = value else { return None };
        let mut lines = text.splitn_str(2, "\n");
        let reason = safe_text(lines.next().unwrap_or_default(), LONG_TEXT);
        Some(Self { reason, name: lines.next().map(|name| safe_text(name, SHORT_TEXT)) })
    }
}

impl From<&Reason> for BanNote {
    fn from(reason: &Reason) -> Self {
        Self { reason: reason.label().into(), name: None }
    }
}

/// The four bytes of an IPv4 address, or the first eight of an IPv6 one.
pub(super) fn ban_key(client: IpAddr) -> arrayvec::ArrayVec<u8, 8> {
    match client.to_canonical() {
        IpAddr::V4(ip) => ip.octets().into_iter().collect(),
        IpAddr::V6(ip) => ip.octets().into_iter().take(8).collect(),
    }
}

pub(super) fn banned_network(key: &[u8]) -> Option<IpNet> {
    if let Ok(ipv4) = <[u8; 4]>::try_from(key) {
        return Some(IpAddr::from(ipv4).into());
    }
    let half = u64::from_be_bytes(key.try_into().ok()?);
    Some(IpNet::new_assert(Ipv6Addr::from_bits(u128::from(half) << 64).into(), 64))
}
