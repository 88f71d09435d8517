//! One room: who is in it, and the way from one member to another.

use std::collections::{BTreeMap, HashMap};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use prometheus::IntCounter;

use super::{Member, Recipient, Roles, Subnet};
use crate::decode::Selection;
use crate::model::{Packet, Reason, RoomId, RoomKey};

pub struct Room {
    pub id: RoomId,
    pub subnet: Subnet,
    /// `None` for a room that is rebuilt from a capture.
    pub key: Option<RoomKey>,
    pub(super) undelivered: IntCounter,
    roles: Mutex<Roles>,
    table: RwLock<MemberTable>,
}

#[derive(Default)]
struct MemberTable {
    members: BTreeMap<Ipv4Addr, Arc<Member>>,
    /// For each address that has been given up, how many departures there had been by then.
    vacated: HashMap<Ipv4Addr, u64>,
    departures: u64,
}

impl Room {
    pub(super) fn new(
        id: RoomId,
        key: Option<RoomKey>,
        subnet: Subnet,
        undelivered: IntCounter,
    ) -> Self {
        Self { id, subnet, key, undelivered, roles: Mutex::default(), table: RwLock::default() }
    }

    /// Those that have arrived, in the order of their addresses. A client has an address while
    /// scripts decide on it, and the others learn of it only afterwards.
    pub fn members(&self) -> Vec<Arc<Member>> {
        self.table.read().members.values().filter(|it| it.has_arrived()).cloned().collect()
    }

    pub fn member(&self, ip: Ipv4Addr) -> Option<Arc<Member>> {
        self.table.read().members.get(&ip).cloned()
    }

    pub fn has_member(&self, ip: Ipv4Addr) -> bool {
        self.table.read().members.contains_key(&ip)
    }

    pub fn size(&self) -> usize {
        self.table.read().members.len()
    }

    /// How many other members would hear a broadcast to `port`.
    pub fn broadcast_receivers(&self, sender: Ipv4Addr, port: u16) -> usize {
        self.table
            .read()
            .members
            .values()
            .filter(|it| it.ip != sender && it.has_bound_udp(port))
            .count()
    }

    /// Whether the member at `from` is the game's server in the flow that `first` begins.
    pub fn is_hosting(
        &self,
        [from, to]: [SocketAddr; 2],
        first: &Bytes,
        decoders: &Selection,
    ) -> bool {
        !matches!(self.subnet.recipient(to.ip()), Some(Recipient::Server(_)))
            && self.roles.lock().is_server([from, to], first, decoders)
    }

    /// Hands a member's datagram to the member at `to`. `limit` bounds the receiver's queue.
    pub fn send(
        &self,
        sender: Ipv4Addr,
        to: Ipv4Addr,
        packet: &Packet,
        limit: usize,
    ) -> Result<(), Reason> {
        let table = self.table.read();
        table.members.get(&to).ok_or(Reason::NoMember)?.deliver(as_received(sender, packet), limit)
    }

    /// Hands a datagram to every other member that has bound its port, and that has room for it.
    pub fn broadcast(&self, sender: Ipv4Addr, packet: &Packet, limit: usize) {
        let packet = as_received(sender, packet);
        for member in self.table.read().members.values() {
            let is_for_it = member.ip != sender && member.has_bound_udp(packet.room_port);
            if is_for_it && member.deliver(packet.clone(), limit).is_err() {
                self.undelivered.inc();
            }
        }
    }

    pub(super) fn announce_change(&self) {
        self.table.read().members.values().for_each(|member| member.note_members_changed());
    }

    /// An address that was given up is used again as late as can be, since games may still be
    /// sending to it. So `wanted` is granted only if nobody has had it.
    pub(super) fn free_address(&self, wanted: Ipv4Addr, most: usize) -> Option<Ipv4Addr> {
        let MemberTable { members, vacated, .. } = &*self.table.read();
        let free = self.subnet.members().filter(|ip| !members.contains_key(ip));
        free.min_by_key(|ip| (vacated.get(ip), *ip != wanted)).filter(|_| members.len() < most)
    }

    pub(super) fn add(&self, ip: Ipv4Addr, session: u64) -> Arc<Member> {
        let member = Arc::new(Member::new(ip, session));
        self.table.write().members.insert(ip, member.clone());
        member
    }

    /// Returns how many members are left.
    pub(super) fn remove(&self, member: &Arc<Member>) -> usize {
        let mut table = self.table.write();
        table.members.retain(|_, it| !Arc::ptr_eq(it, member));
        table.departures += 1;
        let (departures, left) = (table.departures, table.members.len());
        table.vacated.insert(member.ip, departures);
        drop(table);
        if member.has_arrived() {
            self.announce_change();
        }
        left
    }
}

/// Turns a packet round. Its source is stamped here, and never taken from the sender.
fn as_received(sender: Ipv4Addr, packet: &Packet) -> Packet {
    let source = SocketAddr::from((sender, packet.room_port));
    let room_port = packet.server.map_or(0, |to| to.port());
    Packet { server: Some(source), room_port, ..Packet::new(packet.data.clone()) }
}
