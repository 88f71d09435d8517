//! All bans as one list: those of addresses, which the store keeps, and those of single UDP ports.

use std::net::IpAddr;
use std::sync::Arc;

use super::{Lockouts, PortBan};
use crate::model::Moment;
use crate::store::{Ban, Store};

#[derive(Clone, Default)]
pub struct BanList {
    pub store: Arc<Store>,
    pub lockouts: Arc<Lockouts>,
}

impl BanList {
    pub fn iter(&self, now: Moment) -> impl Iterator<Item = Ban> {
        let of_ports = self.lockouts.bans(now).into_iter().map(|ban| self.describe(ban));
        self.store.bans(now).chain(of_ports)
    }

    /// Up to `most` of the bans that were for this player. Those of whole addresses come first, so
    /// that bans of forged ports cannot crowd them out.
    pub fn for_player(&self, name: &str, most: usize, now: Moment) -> Vec<Ban> {
        let mut bans = self.store.bans_for(name, most, now);
        let of_ports = self.lockouts.bans_for(name, most - bans.len(), now);
        bans.extend(of_ports.into_iter().map(|ban| self.describe(ban)));
        bans
    }

    /// Lifts one ban, and leaves those of the address's other ports, which may be other players'.
    pub fn lift(&self, ban: &Ban, now: Moment) {
        match ban.port {
            Some(port) => self.lockouts.unban_port((ban.network.addr(), port).into()),
            None => _ = self.store.unban(ban.network.addr(), now),
        }
    }

    /// Lifts every ban and kick of an address and its ports. Returns whether there was a ban.
    pub fn lift_address(&self, ip: IpAddr, now: Moment) -> bool {
        self.lockouts.unban(ip, now) | self.store.unban(ip, now)
    }

    fn describe(&self, PortBan { client, ends, note }: PortBan) -> Ban {
        let (port, ends) = (Some(client.port()), self.store.calendar.unix(ends));
        Ban { network: client.ip().into(), port, ends, note }
    }
}
