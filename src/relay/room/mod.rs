//! The server's side of a session on a `lan` route.

mod servers;

use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};
use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};

use servers::NativeServers;

use super::clock;
use super::route::{Route, RouteSlot};
use crate::lan::{Recipient, Room};
use crate::model::{Arrival, Packet, Reason, RoomAddress};
use crate::net::Host;
use crate::transport::identity::SourceIdentity;
use crate::transport::saved::SavedLink;
use crate::transport::udp::UdpLink;
use crate::transport::{Link, LinkError, Queue, ReadResult, ReadStatus};

/// Bounds what waits for a member if `limits.queue` is off, since other members fill that.
const MAX_QUEUE: usize = 16 << 20;

/// A member's link to its room. It receives only the replies of `lan.servers`, because other
/// members' datagrams do not pass through this member's session.
pub struct RoomLink {
    route: Rc<RouteSlot>,
    room: Arc<Room>,
    ip: Ipv4Addr,
    servers: NativeServers,
}

/// Opens the link of a member's own session.
pub async fn join(
    route: Rc<RouteSlot>,
    from: RoomAddress,
    identity: SourceIdentity,
) -> Result<Box<dyn Link>, Reason> {
    let (room, mut servers) = (room_of(&route.get(), from)?, NativeServers::new(identity));
    servers.await_addresses(&route).await;
    Ok(Box::new(RoomLink { route, room, ip: from.ip, servers }))
}

/// As [`join`], for a member that has these `sockets` and `addresses` from an earlier process.
pub fn rejoin(
    route: &Rc<Route>,
    from: RoomAddress,
    identity: SourceIdentity,
    sockets: Vec<(u16, UdpLink)>,
    addresses: Vec<(Host, IpAddr)>,
) -> Result<Box<dyn Link>, Reason> {
    let (room, servers) =
        (room_of(route, from)?, NativeServers::restore(route, identity, sockets, addresses));
    Ok(Box::new(RoomLink { route: route.slot(), room, ip: from.ip, servers }))
}

/// Opens a TCP connection to another member.
pub async fn connect(
    route: Rc<RouteSlot>,
    from: RoomAddress,
    to: SocketAddrV4,
) -> Result<Box<dyn Link>, Reason> {
    let member = room_of(&route.get(), from)?.member(*to.ip()).ok_or(Reason::NoMember)?;
    let (link, timeout) = (
        member.connect(SocketAddrV4::new(from.ip, from.port), to.port()),
        route.get().plan.rules.limits.handshake,
    );
    let link = clock::within(timeout, link).await.ok_or(Reason::UpstreamTimeout)?;
    Ok(link.map_err(|_| Reason::UpstreamRefused)?)
}

fn room_of(route: &Route, address: RoomAddress) -> Result<Arc<Room>, Reason> {
    let (_, rooms) = route.plan.rules.lan().ok_or(Reason::RouteChanged)?;
    rooms.get(address.room).ok_or(Reason::RoomMissing)
}

impl RoomLink {
    fn send(&mut self, route: &Route, packet: &Packet, cx: &mut Context) -> Result<(), Reason> {
        let limit = route.plan.rules.limits.queue.unwrap_or(MAX_QUEUE);
        match packet.server.and_then(|to| self.room.subnet.recipient(to.ip())) {
            Some(Recipient::Member(to)) => self.room.send(self.ip, to, packet, limit),
            Some(Recipient::Server(index)) => self.servers.send(route, index, packet, cx),
            Some(Recipient::Everyone) => {
                self.room.broadcast(self.ip, packet, limit);
                self.servers.broadcast(route, packet, cx);
                Ok(())
            }
            None => Err(Reason::NoMember),
        }
    }
}

impl Link for RoomLink {
    fn receive(&mut self, cx: &mut Context, batch: &mut Vec<Arrival>) -> ReadResult {
        let has_more = self.servers.receive(&self.route.get(), self.room.subnet, cx, batch);
        Ok(if has_more { ReadStatus::More } else { ReadStatus::Waiting })
    }

    fn save<'a>(&'a self, sockets: &mut Vec<BorrowedFd<'a>>) -> Option<SavedLink> {
        Some(self.servers.save(sockets))
    }

    /// It never waits, so a slow member holds up no datagram for another.
    fn poll_send(&mut self, cx: &mut Context, queue: &mut Queue) -> Poll<Result<(), LinkError>> {
        let route = self.route.get();
        while let Some(packet) = queue.front() {
            match self.send(&route, packet, cx) {
                Ok(()) => drop(queue.pop_sent()),
                Err(reason) => queue.drop_oldest(reason),
            }
        }
        Poll::Ready(Ok(()))
    }
}
