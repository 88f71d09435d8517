//! The rooms of a `lan` route. A room is a made-up subnet, and works as a switch between its
//! members, on whichever workers they are. Nothing here touches a socket or a clock.
//!
//! A member is a session. Its datagrams go through its own pipeline, and then straight to the
//! receiver's [`MemberReceiver`], which the receiver's connection drains. So each meets one pipeline.

mod fair_queue;
mod member;
mod roles;
mod room;
mod subnet;

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::metrics::RoomMetrics;
use crate::model::{JoinRequest, Reason, RoomAddress, RoomId, RoomKey};
pub use member::{IncomingConnection, Member, MemberReceiver};
pub use roles::Roles;
pub use room::Room;
pub use subnet::{Recipient, Subnet};

/// One route's rooms. They outlast reloads, and each lasts as long as it has a member.
pub struct Rooms {
    table: Mutex<RoomTable>,
    metrics: RoomMetrics,
}

#[derive(Default)]
struct RoomTable {
    by_id: HashMap<RoomId, Arc<Room>>,
    /// No two rooms have one subnet, so a capture of many rooms has no address twice.
    subnets: HashSet<Subnet>,
    /// For each client address, how many members it has in each room.
    by_client: HashMap<IpAddr, HashMap<RoomId, usize>>,
}

#[derive(Clone, Copy, Debug)]
pub struct RoomLimits {
    pub members: usize,
    pub rooms: usize,
    pub rooms_of_client: Option<usize>,
}

/// A session's place in a room, which it leaves when this is dropped.
pub struct Membership {
    pub room: Arc<Room>,
    pub member: Arc<Member>,
    rooms: Arc<Rooms>,
    client: IpAddr,
}

impl Rooms {
    pub fn new(metrics: RoomMetrics) -> Self {
        Self { table: Mutex::default(), metrics }
    }

    /// Gives a session an address in the room, which is made if need be. `client` is whom per-IP
    /// limits apply to.
    pub fn join(
        self: &Arc<Self>,
        JoinRequest { key, previous_ip }: JoinRequest,
        session: u64,
        client: IpAddr,
        limits: RoomLimits,
    ) -> Result<Membership, Reason> {
        let mut table = self.table.lock();
        let others = table.by_client.get(&client).filter(|rooms| !rooms.contains_key(&key.id()));
        if others.zip(limits.rooms_of_client).is_some_and(|(rooms, most)| rooms.len() >= most) {
            return Err(Reason::IpRoomLimit);
        }
        let room = match table.by_id.get(&key.id()) {
            Some(room) if room.key == Some(key) => room.clone(),
            None if table.by_id.len() < limits.rooms => {
                let is_free = |subnet: &Subnet| !table.subnets.contains(subnet);
                let mut subnets =
                    Subnet::of(previous_ip).into_iter().chain(Subnet::all_from(key.id()));
                self.new_room(key.id(), Some(key), subnets.find(is_free).ok_or(Reason::RoomLimit)?)
            }
            _ => return Err(Reason::RoomLimit),
        };
        let ip = room.free_address(previous_ip, limits.members).ok_or(Reason::RoomFull)?;
        Ok(self.add(&mut table, room, ip, session, client))
    }

    /// Puts a session of a capture where it was. Its room has no key, and takes any destination,
    /// since a capture does not show who else was there.
    pub fn add_from_capture(
        self: &Arc<Self>,
        address: RoomAddress,
        session: u64,
    ) -> Option<Membership> {
        let (mut table, subnet) = (self.table.lock(), Subnet::of(address.ip)?);
        let known = table.by_id.get(&address.room).filter(|room| room.subnet == subnet).cloned();
        let room = known.unwrap_or_else(|| self.new_room(address.room, None, subnet));
        Some(self.add(&mut table, room, address.ip, session, address.ip.into()))
    }

    /// Gives a member of an earlier process the address that it had there, if that is free.
    pub fn restore(
        self: &Arc<Self>,
        key: RoomKey,
        ip: Ipv4Addr,
        session: u64,
        client: IpAddr,
    ) -> Option<Membership> {
        let (mut table, subnet) = (self.table.lock(), Subnet::of(ip)?);
        let room = match table.by_id.get(&key.id()) {
            Some(room) => {
                Some(room.clone()).filter(|it| it.key == Some(key) && it.subnet == subnet)
            }
            None => (!table.subnets.contains(&subnet))
                .then(|| self.new_room(key.id(), Some(key), subnet)),
        };
        let room = room.filter(|room| !room.has_member(ip))?;
        Some(self.add(&mut table, room, ip, session, client))
    }

    pub fn get(&self, id: RoomId) -> Option<Arc<Room>> {
        self.table.lock().by_id.get(&id).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Room>> {
        self.table.lock().by_id.values().cloned().collect()
    }

    fn new_room(&self, id: RoomId, key: Option<RoomKey>, subnet: Subnet) -> Arc<Room> {
        Arc::new(Room::new(id, key, subnet, self.metrics.undelivered.clone()))
    }

    fn add(
        self: &Arc<Self>,
        table: &mut RoomTable,
        room: Arc<Room>,
        ip: Ipv4Addr,
        session: u64,
        client: IpAddr,
    ) -> Membership {
        let member = room.add(ip, session);
        table.subnets.insert(room.subnet);
        table.by_id.insert(room.id, room.clone());
        *table.by_client.entry(client).or_default().entry(room.id).or_default() += 1;
        self.metrics.rooms.set(table.by_id.len() as i64);
        self.metrics.members.inc();
        Membership { room, member, rooms: self.clone(), client }
    }
}

impl Membership {
    pub fn address(&self) -> RoomAddress {
        RoomAddress { room: self.room.id, ip: self.member.ip, port: 0 }
    }

    pub fn count_broadcast(&self) {
        self.rooms.metrics.broadcasts.inc();
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let (table, id) = (&mut *self.rooms.table.lock(), self.room.id);
        if self.room.remove(&self.member) == 0 {
            table.by_id.remove(&id);
            table.subnets.remove(&self.room.subnet);
        }
        let of_client = table.by_client.entry(self.client).or_default();
        of_client.entry(id).and_modify(|members| *members -= 1);
        of_client.retain(|_, members| *members > 0);
        if of_client.is_empty() {
            table.by_client.remove(&self.client);
        }
        self.rooms.metrics.rooms.set(table.by_id.len() as i64);
        self.rooms.metrics.members.dec();
    }
}
