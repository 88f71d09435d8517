//! What a `lan` route adds to the pipeline: joining a room, and where a member may send.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::Arc;

use super::admission::ClientCheck;
use super::{Refusal, Rules, Target, TargetRequest};
use crate::config::{Lan, Upstream};
use crate::decode::Selection;
use crate::lan::{Membership, Recipient, RoomLimits, Rooms, Subnet};
use crate::model::{
    Bucket, Direction, JoinRequest, Moment, Packet, Rate, Reason, RoomAddress, RoomKey, Setting,
    Transport,
};
use crate::net::Destination;
use crate::policy::client_prefix;

const DEFAULT_ROOMS_PER_IP: u64 = 16;
const DEFAULT_BROADCASTS: u64 = 30;
/// A search sends a broadcast to each port of a range at once.
const BROADCAST_BURST: u64 = 256;
/// A host sends to every player, so a default packet rate is granted anew for this many members.
const MEMBERS_PER_ALLOWANCE: usize = 4;

pub struct RoomState {
    pub membership: Membership,
    broadcasts: Bucket,
    /// What has been sent to each member's address.
    toward: BTreeMap<Ipv4Addr, Bucket>,
    /// The other end and the member's own port, of the last datagram. Scripts' packets take these.
    latest: Option<(SocketAddr, u16)>,
}

impl Rules {
    /// The settings and the rooms of a `lan` route.
    pub fn lan(&self) -> Option<(&Lan, &Arc<Rooms>)> {
        let Upstream::Lan(lan) = &self.upstream else { return None };
        Some((lan, self.rooms.as_ref()?))
    }
}

impl ClientCheck<'_> {
    /// Gives the session its place in a room, if that is what it asks for.
    pub(super) fn join(&self, request: &TargetRequest) -> Result<Option<Box<RoomState>>, Reason> {
        let Some((lan, rooms)) = self.rules.lan() else { return Ok(None) };
        let (id, client) = (self.info.id, self.info.client.ip());
        let membership = match *request {
            TargetRequest::Join(request) => {
                let request =
                    JoinRequest { key: self.claimed_room()?.unwrap_or(request.key), ..request };
                let rooms_of_client = match lan.rooms_per_ip {
                    Setting::Default if self.rules.is_shared(client) => None,
                    setting => setting.or(DEFAULT_ROOMS_PER_IP).map(|most| most as usize),
                };
                let limits = RoomLimits { members: lan.members, rooms: lan.rooms, rooms_of_client };
                rooms.join(request, id, client_prefix(client), limits)?
            }
            TargetRequest::Restore(address) => {
                rooms.add_from_capture(address, id).ok_or(Reason::NoMember)?
            }
            _ => return Ok(None),
        };
        self.info.room.set(Some(membership.address()));
        Ok(Some(RoomState::new(membership)))
    }

    /// The target of a member's TCP connection.
    pub(super) fn target_in_room(
        &self,
        lan: &Lan,
        port: u16,
        to: SocketAddrV4,
    ) -> Result<Target, Refusal> {
        let from = self.info.room.get().ok_or(Reason::RoomMissing)?;
        self.info.room.set(Some(RoomAddress { port, ..from }));
        match Subnet::of(from.ip).and_then(|subnet| subnet.recipient((*to.ip()).into())) {
            Some(Recipient::Member(_)) => Ok(Target::Member(to)),
            Some(Recipient::Server(index)) => {
                let (transport, port) = (Transport::Tcp, to.port());
                let host =
                    lan.host_serving(index, transport, port).ok_or(Reason::NoMember)?.clone();
                self.rules.target_for([Destination { transport, host, port }], true)
            }
            _ => Err(Reason::NoMember.into()),
        }
    }

    /// A claim that names no room must not leave its holder free to choose one.
    fn claimed_room(&self) -> Result<Option<RoomKey>, Reason> {
        let claims = self.info.claims.get().and_then(|json| serde_json::from_str(json).ok());
        match claims.as_ref().and_then(|claims: &serde_json::Value| claims.get("room")) {
            None => Ok(None),
            Some(serde_json::Value::String(name)) => Ok(Some(RoomKey::of_claim(name))),
            Some(serde_json::Value::Number(name)) => Ok(Some(RoomKey::of_claim(&name.to_string()))),
            Some(_) => Err(Reason::TicketMalformed),
        }
    }
}

impl RoomState {
    pub(super) fn new(membership: Membership) -> Box<Self> {
        let (broadcasts, toward, latest) = Default::default();
        Box::new(Self { membership, broadcasts, toward, latest })
    }

    pub fn note_packet(&mut self, packet: &Packet) {
        self.latest = packet.server.map(|peer| (peer, packet.room_port));
    }

    /// Addresses a script's packet. Nothing can come from a broadcast address, so the proxy's own
    /// address in the room stands in for that.
    pub fn address(&self, from: Direction, packet: &mut Packet) {
        let Some((mut peer, port)) = self.latest else { return };
        let subnet = self.membership.room.subnet;
        if from == Direction::FromServer && subnet.recipient(peer.ip()) == Some(Recipient::Everyone)
        {
            peer.set_ip(subnet.proxy().into());
        }
        (packet.server, packet.room_port) = (Some(peer), port);
    }

    /// Whether the member is the game's server in the flow that this packet begins.
    pub fn is_hosting(&self, packet: &Packet, decoders: &Selection) -> bool {
        let (room, from) = (&self.membership.room, self.membership.address().end(packet.room_port));
        packet.server.is_some_and(|to| room.is_hosting([from, to], &packet.data, decoders))
    }

    /// Limits what goes to any one member. Otherwise a host that answers a flood would use up its
    /// own rate, and lose its packets to the other players.
    pub fn charge_toward(&mut self, to: IpAddr, rate: Rate, now: Moment) -> Result<(), Reason> {
        let Some(Recipient::Member(ip)) = self.membership.room.subnet.recipient(to) else {
            return Ok(());
        };
        let bucket = self.toward.entry(ip).or_default();
        bucket.take(1, rate, now).then_some(()).ok_or(Reason::PacketRate)
    }

    /// By how much the member's default packet rates are raised. One allowance is spare, for the
    /// answers to a flood.
    pub fn rate_factor(&self) -> u32 {
        1 + self.membership.room.size().div_ceil(MEMBERS_PER_ALLOWANCE) as u32
    }

    /// Checks the destination of a member's datagram. For a broadcast, returns how many get it.
    pub fn authorize(
        &self,
        lan: &Lan,
        to: SocketAddr,
        now: Moment,
    ) -> Result<Option<usize>, Reason> {
        let Membership { room, member, .. } = &self.membership;
        let is_served = |index| lan.host_serving(index, Transport::Udp, to.port()).is_some();
        match room.subnet.recipient(to.ip()) {
            _ if room.key.is_none() => Ok(None),
            Some(Recipient::Member(ip)) if room.has_member(ip) => Ok(None),
            Some(Recipient::Server(index)) if is_served(index) => Ok(None),
            Some(Recipient::Everyone) => {
                let rate = |most: u64| Rate::new(most as f64, most.max(BROADCAST_BURST) as f64);
                let limit = lan.broadcasts_per_second.or(DEFAULT_BROADCASTS).map(rate);
                if limit.is_some_and(|rate| !self.broadcasts.take(1, rate, now)) {
                    return Err(Reason::BroadcastRate);
                }
                let servers = (0..lan.hosts.len()).filter(|&index| is_served(index)).count();
                Ok(Some(room.broadcast_receivers(member.ip, to.port()) + servers))
            }
            _ => Err(Reason::NoMember),
        }
    }
}
