//! A mux's sockets on a `lan` route. One socket is the page's membership of a room, and carries all
//! of its datagrams. Each TCP connection is a socket of its own at both ends.

use std::net::SocketAddrV4;
use std::rc::Rc;
use std::task::Context;

use serde_json::json;

use super::forward::MAX_BACKLOG;
use super::sockets::{MuxSockets, Server, Socket, name_of};
use crate::lan::{IncomingConnection, MemberReceiver};
use crate::model::{BoundPorts, JoinRequest, Moment, Packet, Reason};
use crate::pipeline::TargetRequest;
use crate::transport::mux::{ChannelSender, MuxFrame, MuxOutbox, SocketId};

/// The proxy numbers the connections that it hands to the page from here up.
const FIRST_ACCEPTED: SocketId = 0x8000;
const MAX_ACCEPTED: usize = 1_024;

pub struct RoomSockets {
    /// The socket of the membership.
    socket: SocketId,
    /// Set once the member has been admitted.
    receiver: Option<MemberReceiver>,
    /// The ports that the page last reported, until the member has them.
    ports: Option<BoundPorts>,
    /// These are not the mux's sessions: each is the far end of another member's.
    pub accepted: Vec<(SocketId, Rc<ChannelSender>)>,
    last_accepted: SocketId,
}

pub enum Waiting {
    Datagrams,
    MemberList,
}

impl Waiting {
    pub fn has_space(self, outbox: &MuxOutbox) -> bool {
        match self {
            Self::Datagrams => outbox.has_room(false),
            // It does not queue for space with the streams, which may never leave any.
            Self::MemberList => outbox.size() < MAX_BACKLOG / 2,
        }
    }
}

impl MuxSockets {
    /// The member's session takes the place of lane 0, so the mux ends with it.
    pub fn join(&mut self, id: SocketId, request: JoinRequest, now: Moment) {
        self.open_with(id, now, |sockets| {
            if sockets.room.is_some() || id >= FIRST_ACCEPTED {
                return Err(sockets.admission.refuse(Reason::SocketLimit.into()));
            }
            let session = sockets.add_session(
                Some(id),
                TargetRequest::Join(request),
                Some(name_of(0, &[])),
            )?;
            let (receiver, ports, accepted, last_accepted) = Default::default();
            sockets.room = Some(Box::new(RoomSockets {
                socket: id,
                receiver,
                ports,
                accepted,
                last_accepted,
            }));
            Ok(Socket { session, server: Server::InRoom, name: None, lane: 0 })
        });
    }

    pub fn connect(&mut self, id: SocketId, port: u16, to: SocketAddrV4, now: Moment) {
        self.open_with(id, now, |sockets| {
            if id >= FIRST_ACCEPTED {
                return Err(sockets.admission.refuse(Reason::SocketLimit.into()));
            }
            sockets.add_session(Some(id), TargetRequest::Connect(port, to), None).map(Socket::alone)
        });
    }

    pub fn bind(&mut self, ports: BoundPorts) {
        if let Some(room) = &mut self.room {
            room.ports = Some(ports);
        }
    }

    /// Moves what the room has for the page to the outbox, and returns what is left for want of space.
    pub fn poll_room(&mut self, cx: &Context) -> Option<Waiting> {
        let (room, outbox) = (self.room.as_deref_mut()?, &self.admission.outbox);
        room.receiver = room.receiver.take().or_else(|| self.admission.receiver.take());
        let receiver = room.receiver.as_ref()?;
        room.ports.take().into_iter().for_each(|ports| receiver.bind(ports));
        let connections = receiver.take_connections(cx.waker());
        let has_space_for_members = Waiting::MemberList.has_space(outbox);
        if has_space_for_members && receiver.take_members_changed() {
            outbox.push(describe(receiver));
        }
        let datagram = || Some(MuxFrame::datagram(room.socket, &receiver.next_datagram()?));
        let has_taken_all = outbox.fill(datagram);
        connections.into_iter().for_each(|connection| self.accept(connection));
        match (has_taken_all, has_space_for_members) {
            (false, _) => Some(Waiting::Datagrams),
            (true, false) => Some(Waiting::MemberList),
            (true, true) => None,
        }
    }

    /// Closes the accepted connections whose other end has gone. The other member's close reason is
    /// not passed on.
    pub fn reap_accepted(&mut self) {
        let Some(room) = &mut self.room else { return };
        let ended = room.accepted.extract_if(.., |(_, session)| session.ended().is_some());
        for (id, session) in ended.collect::<Vec<_>>() {
            if self.sockets.get(&id).is_some_and(|it| Rc::ptr_eq(&it.session, &session)) {
                let is_orderly = session.ended() == Some(Reason::ClientClosed);
                let reason = if is_orderly { Reason::ServerClosed } else { Reason::ServerError };
                self.close_with_reason(id, &reason);
            }
        }
    }

    fn accept(&mut self, IncomingConnection { from, port, accept }: IncomingConnection) {
        let has_room = self.admission.outbox.size() < MAX_BACKLOG;
        let Some(room) =
            self.room.as_mut().filter(|it| has_room && it.accepted.len() < MAX_ACCEPTED)
        else {
            return;
        };
        let ids = (1..).map(|step| room.last_accepted.wrapping_add(step) | FIRST_ACCEPTED);
        let Some(id) = ids.take(FIRST_ACCEPTED.into()).find(|id| !self.sockets.contains_key(id))
        else {
            return;
        };
        let (sender, mut channel) = ChannelSender::new(&self.admission.outbox, Some(id));
        let sender = Rc::new(sender);
        room.last_accepted = id;
        room.accepted.push((id, sender.clone()));
        self.sockets.insert(id, Socket::alone(sender));
        channel.accept(port, from);
        let _ = accept.send(Box::new(channel));
    }
}

fn describe(MemberReceiver { room, member, .. }: &MemberReceiver) -> Packet {
    let members: Vec<_> = room.members().iter().map(|member| member.ip).collect();
    MuxFrame::room(&json!({"id": room.id.to_string(), "address": member.ip, "members": members}))
}
