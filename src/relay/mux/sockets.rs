//! A page's sockets, and the session that each belongs to.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use tokio::task::{AbortHandle, JoinSet, spawn_local};

use super::admission::MuxAdmission;
use super::dns_refresh::DnsRefresh;
use super::room::RoomSockets;
use crate::model::{Bucket, Moment, Packet, Rate, Reason, Transport};
use crate::net::{Destination, Host};
use crate::pipeline::TargetRequest;
use crate::relay::clock;
use crate::relay::resume::ResumeName;
use crate::transport::mux::{
    ChannelEnd, ChannelSender, MuxFrame, OpenRequest, ServerStatus, SocketId, read_ends,
};

const MAX_SOCKETS: usize = 4096;
const MAX_SESSIONS: usize = 32;
const MAX_LANES: u8 = 8;
const MAX_HOST: usize = 255;
/// Limits `OPEN` frames. Looking a name up again counts as one too.
const OPEN_RATE: Rate = Rate::new(500.0, MAX_SOCKETS as f64);
/// How many bytes may wait for DNS look-ups, counting each packet's overhead.
const MAX_EARLY_BYTES: usize = 256 << 10;

pub struct MuxSockets {
    pub admission: Rc<MuxAdmission>,
    pub sockets: HashMap<SocketId, Socket>,
    pub room: Option<Box<RoomSockets>>,
    /// The sessions, each with its resume name if it can be resumed.
    sessions: Vec<(Rc<ChannelSender>, Option<Vec<u8>>)>,
    look_ups: JoinSet<(SocketId, Result<SocketAddr, Reason>)>,
    /// Look-ups for open sockets whose server has stopped answering.
    refreshes: JoinSet<(SocketId, Option<SocketAddr>)>,
    early_size: usize,
    opens: Bucket,
    /// The transport that carries the datagrams.
    transport: Transport,
}

pub struct Socket {
    pub session: Rc<ChannelSender>,
    pub server: Server,
    pub name: Option<(Arc<str>, Box<DnsRefresh>)>,
    /// The lane that the page asked for, which need not be its session's.
    pub lane: u8,
}

pub enum Server {
    /// The socket has a session of its own, which knows the server.
    OfSession,
    /// Each datagram names an address in the page's room.
    InRoom,
    At(SocketAddr),
    LookingUp {
        task: AbortHandle,
        early: Vec<Bytes>,
    },
}

impl Socket {
    pub fn alone(session: Rc<ChannelSender>) -> Self {
        Self { session, server: Server::OfSession, name: None, lane: 0 }
    }
}

impl MuxSockets {
    /// On a route with lanes, the first lane is admitted or refused before any frame is read. Its
    /// session keeps the connection and its ticket valid while no socket is open.
    pub async fn new(admission: Rc<MuxAdmission>) -> Self {
        let mut sessions = Vec::new();
        if admission.has_lanes() {
            let (sender, channel) = ChannelSender::new(&admission.outbox, None);
            let resume_name = ResumeName { name: name_of(0, &[]), is_taken: false };
            sessions.push((Rc::new(sender), Some(resume_name.name.clone())));
            admission.clone().admit(channel, TargetRequest::ManyServers, Some(resume_name)).await;
        }
        let (sockets, room, look_ups, refreshes, early_size, opens) = Default::default();
        let transport = admission.transport();
        Self {
            admission,
            sockets,
            room,
            sessions,
            look_ups,
            refreshes,
            early_size,
            opens,
            transport,
        }
    }

    pub fn open(&mut self, id: SocketId, request: OpenRequest, now: Moment) {
        self.open_with(id, now, |sockets| sockets.create_socket(id, request));
    }

    /// Gives the number `id` to the socket that `create` makes, or tells the page why not.
    pub fn open_with(
        &mut self,
        id: SocketId,
        now: Moment,
        create: impl FnOnce(&mut Self) -> Result<Socket, Reason>,
    ) {
        self.close(id);
        let is_allowed = self.opens.take(1, OPEN_RATE, now) && self.sockets.len() < MAX_SOCKETS;
        let refuse = || self.admission.refuse(Reason::SocketLimit.into());
        match is_allowed.then_some(()).ok_or_else(refuse).and_then(|()| create(self)) {
            Ok(socket) => drop(self.sockets.insert(id, socket)),
            Err(reason) => self.admission.outbox.push(MuxFrame::close(id, &reason)),
        }
    }

    pub fn deliver(&mut self, id: SocketId, mut data: Bytes) {
        let Some(Socket { session, server, name, .. }) = self.sockets.get_mut(&id) else { return };
        match server {
            Server::OfSession => session.push(id, Packet::new(data)),
            Server::InRoom => {
                let (room_port, to) = read_ends(&mut data).unzip();
                let (server, room_port) = (to.map(SocketAddr::V4), room_port.unwrap_or_default());
                session.push(id, Packet { server, room_port, ..Packet::new(data) });
            }
            Server::At(server) => {
                if let Some((name, watch)) = name
                    && let now = clock::now()
                    && watch.is_due(now)
                    && let outcome = session.take_server_status(*server)
                    && watch.check(outcome, self.admission.handshake_limit(), now)
                    && self.opens.take(1, OPEN_RATE, now)
                {
                    let bounced = outcome == ServerStatus::Bounced;
                    let (admission, health) = (self.admission.clone(), watch.health.clone());
                    let found = admission.look_up_again(name.clone(), *server, health, bounced);
                    watch.task = Some(self.refreshes.spawn_local(async move { (id, found.await) }));
                }
                let (server, server_name) = (Some(*server), name.as_ref().map(|it| it.0.clone()));
                session.push(id, Packet { server, server_name, ..Packet::new(data) });
            }
            Server::LookingUp { .. } if self.early_size >= MAX_EARLY_BYTES => session.overflow(),
            Server::LookingUp { early, .. } => {
                self.early_size += data.len() + Packet::OVERHEAD;
                early.push(Bytes::copy_from_slice(&data));
            }
        }
    }

    pub fn close(&mut self, id: SocketId) {
        let Some(Socket { session, server, .. }) = self.sockets.remove(&id) else { return };
        match server {
            Server::OfSession | Server::InRoom => session.end(ChannelEnd::Closed),
            Server::At(server) => session.forget(server, id),
            Server::LookingUp { task, early } => {
                task.abort();
                self.early_size -= size_of_all(&early);
            }
        }
    }

    fn poll_refreshes(&mut self, cx: &mut Context) {
        while let Poll::Ready(Some(done)) = self.refreshes.poll_join_next_with_id(cx) {
            if let Ok((done, (id, found))) = done
                && let Some(Socket { session, server, name, .. }) = self.sockets.get_mut(&id)
                && let (Server::At(current), Some((_, watch))) = (server, name)
                && watch.task.take_if(|task| task.id() == done).is_some()
                && let Some(address) = found
                && session.take_server_status(*current) != ServerStatus::Answered
            {
                session.forget(*current, id);
                **watch = DnsRefresh::default();
                if let Err(reason) = self.set_server(id, address) {
                    self.close_with_reason(id, &reason);
                }
            }
        }
    }

    pub fn poll_look_ups(&mut self, cx: &mut Context) {
        self.poll_refreshes(cx);
        while let Poll::Ready(Some(done)) = self.look_ups.poll_join_next_with_id(cx) {
            if let Ok((done, (id, found))) = done
                && let Some(Socket { server: Server::LookingUp { task, .. }, .. }) =
                    self.sockets.get(&id)
                && task.id() == done
                && let Err(reason) = found.and_then(|address| self.set_server(id, address))
            {
                self.close_with_reason(id, &reason);
            }
        }
    }

    /// Gives a socket the address that its name has led to.
    fn set_server(&mut self, id: SocketId, address: SocketAddr) -> Result<(), Reason> {
        let Some(Socket { session, name, lane, .. }) = self.sockets.get(&id) else { return Ok(()) };
        let (session, name) = (session.clone(), name.as_ref().map(|it| it.0.clone()));
        let (session, new_lane) = self.lane_apart(session, address, (name.as_ref(), *lane))?;
        let Some(socket) = self.sockets.get_mut(&id) else { return Ok(()) };
        session.expect(address, id);
        socket.session = session;
        if let Server::LookingUp { early, .. } =
            std::mem::replace(&mut socket.server, Server::At(address))
        {
            self.early_size -= size_of_all(&early);
            self.admission.outbox.push_opened(id, new_lane);
            early.into_iter().for_each(|data| self.deliver(id, data));
        }
        Ok(())
    }

    /// Closes the sockets of sessions that have ended. An error is why the mux has to end too.
    pub fn reap(&mut self) -> Result<(), Reason> {
        self.reap_accepted();
        let first_ended = |sessions: &[(Rc<ChannelSender>, _)]| {
            sessions.iter().enumerate().find_map(|(at, (it, _))| Some((at, it.ended()?)))
        };
        while let Some((index, reason)) = first_ended(&self.sessions) {
            let (session, name) = self.sessions.remove(index);
            use Reason::{Banned, Kicked, Shutdown, Superseded};
            if name == Some(name_of(0, &[]))
                || matches!(reason, Kicked | Banned | Shutdown | Superseded)
                || self.admission.ban().is_some()
            {
                return Err(reason);
            }
            let own = self.sockets.iter().filter(|(_, it)| Rc::ptr_eq(&it.session, &session));
            for id in own.map(|(id, _)| *id).collect::<Vec<_>>() {
                self.close_with_reason(id, &reason);
            }
            if self.sessions.is_empty() {
                let is_orderly = reason == Reason::ServerClosed;
                return Err(if is_orderly { Reason::ClientClosed } else { reason });
            }
        }
        Ok(())
    }

    /// A member of a room cannot wait for its streams to end, because the room has moved.
    pub fn can_resume_elsewhere(&self) -> bool {
        self.room.is_some()
            || self.sessions.iter().all(|(session, _)| session.can_resume_elsewhere())
    }

    pub fn note_sign_of_life(&self) {
        self.sessions.iter().for_each(|(session, _)| session.note_sign_of_life());
    }

    pub fn move_to(&mut self, transport: Transport) {
        self.transport = transport;
        self.sessions.iter().for_each(|(session, _)| session.move_to(transport));
    }

    pub fn end(&self, how: ChannelEnd) {
        self.sessions.iter().for_each(|(session, _)| session.end(how));
        self.room.iter().flat_map(|room| &room.accepted).for_each(|(_, session)| session.end(how));
    }

    pub fn close_with_reason(&mut self, id: SocketId, reason: &Reason) {
        self.close(id);
        self.admission.outbox.push(MuxFrame::close(id, reason));
    }

    fn create_socket(&mut self, id: SocketId, request: OpenRequest) -> Result<Socket, Reason> {
        let (admission, OpenRequest { transport, lane, port, host }) =
            (self.admission.clone(), request);
        if lane >= MAX_LANES {
            return Err(admission.refuse(Reason::SocketLimit.into()));
        }
        if !admission.has_lanes() {
            let host = &host[..host.len().min(MAX_HOST)];
            let name = name_of(lane, &[&port.to_be_bytes()[..], host].concat());
            return self
                .add_session(Some(id), TargetRequest::AsRouted, Some(name))
                .map(Socket::alone);
        }
        let host = str::from_utf8(&host).ok().and_then(|it| it.parse().ok()).filter(|_| port != 0);
        let host: Host = host.ok_or_else(|| admission.refuse(Reason::BadDestination.into()))?;
        let destination = Destination { transport, host: host.clone(), port };
        if transport == Transport::Tcp {
            return self
                .add_session(Some(id), TargetRequest::Server(destination), None)
                .map(Socket::alone);
        }
        match host {
            Host::Address(ip) => {
                let address = admission.check_destination(&destination, &[ip])?;
                let session = self.lane(lane)?;
                let (session, new_lane) = self.lane_apart(session, address, (None, lane))?;
                session.expect(address, id);
                self.admission.outbox.push_opened(id, new_lane);
                Ok(Socket { session, server: Server::At(address), name: None, lane })
            }
            Host::Name(name) => {
                let session = self.lane(lane)?;
                let look_up = async move { (id, admission.look_up(destination).await) };
                let (task, early) = (self.look_ups.spawn_local(look_up), Vec::new());
                let name = Some((name, Box::default()));
                Ok(Socket { session, server: Server::LookingUp { task, early }, name, lane })
            }
        }
    }

    fn lane(&mut self, lane: u8) -> Result<Rc<ChannelSender>, Reason> {
        let name = Some(name_of(lane, &[]));
        match self.sessions.iter().find(|(_, known)| *known == name) {
            Some((session, _)) => Ok(session.clone()),
            None => self.add_session(None, TargetRequest::ManyServers, name),
        }
    }

    /// A page cannot know that two names lead to one server, whose replies could not be told apart
    /// within one lane. So the later of two such sockets moves to another lane, which is returned
    /// with its session. One with the same name and lane as the earlier is that one's replacement.
    fn lane_apart(
        &mut self,
        session: Rc<ChannelSender>,
        server: SocketAddr,
        name_and_lane: (Option<&Arc<str>>, u8),
    ) -> Result<(Rc<ChannelSender>, Option<u8>), Reason> {
        let other = session.socket_for(server).and_then(|id| self.sockets.get(&id));
        if other.is_none_or(|it| (it.name.as_ref().map(|it| &it.0), it.lane) == name_and_lane) {
            return Ok((session, None));
        }
        for lane in 1..MAX_LANES {
            let session = self.lane(lane)?;
            if session.socket_for(server).is_none() {
                return Ok((session, Some(lane)));
            }
        }
        Err(self.admission.refuse(Reason::SocketLimit.into()))
    }

    /// Starts a session. Its packets wait in the channel until it has been admitted.
    pub fn add_session(
        &mut self,
        socket: Option<SocketId>,
        target_request: TargetRequest,
        name: Option<Vec<u8>>,
    ) -> Result<Rc<ChannelSender>, Reason> {
        if self.sessions.len() == MAX_SESSIONS {
            return Err(self.admission.refuse(Reason::SocketLimit.into()));
        }
        let (sender, channel) = ChannelSender::new(&self.admission.outbox, socket);
        sender.move_to(self.transport);
        let is_taken = self.sessions.iter().any(|(_, known)| *known == name);
        let resume_name = name.clone().map(|name| ResumeName { name, is_taken });
        spawn_local(self.admission.clone().admit(channel, target_request, resume_name));
        Ok(self.sessions.push_mut((Rc::new(sender), name)).0.clone())
    }
}

/// Builds a [`ResumeName`]. It starts with a zero byte, so it cannot collide with a URL path.
pub fn name_of(lane: u8, destination: &[u8]) -> Vec<u8> {
    [&[0, lane], destination].concat()
}

fn size_of_all(early: &[Bytes]) -> usize {
    early.iter().map(|data| data.len() + Packet::OVERHEAD).sum()
}
