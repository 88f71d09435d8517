//! A page's sockets, and the session that each belongs to.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use tokio::task::{AbortHandle, JoinSet, spawn_local};

use super::admission::{MuxAdmission, Which};
use super::name_watch::NameWatch;
use crate::model::{Bucket, Moment, Packet, Rate, Reason, Transport};
use crate::net::{Destination, Host};
use crate::pipeline::TargetRequest;
use crate::relay::clock;
use crate::transport::mux::{ChannelSender, Ending, Frame, Open, Outbox, Outcome, SocketId};

const SOCKETS: usize = 4096;
const SESSIONS: usize = 32;
const LANES: u8 = 8;
const LONGEST_HOST: usize = 255;
/// Looking a name up again counts as an open.
const OPENS: Rate = Rate::new(500.0, SOCKETS as f64);
/// How much may wait for names to be looked up, counting each packet's overhead.
const EARLY: usize = 256 << 10;

pub struct Sockets {
    admission: Rc<MuxAdmission>,
    outbox: Outbox,
    sockets: HashMap<SocketId, Socket>,
    /// Each with its name, if it can be resumed.
    sessions: Vec<(Rc<ChannelSender>, Option<Vec<u8>>)>,
    look_ups: JoinSet<(SocketId, Result<SocketAddr, Reason>)>,
    /// Look-ups for open sockets whose server has stopped answering.
    moves: JoinSet<(SocketId, Option<SocketAddr>)>,
    early_size: usize,
    opens: Bucket,
    /// What carries the datagrams.
    transport: Transport,
}

struct Socket {
    session: Rc<ChannelSender>,
    server: Server,
    name: Option<(Arc<str>, Box<NameWatch>)>,
}

enum Server {
    /// The session is this socket's alone, and knows.
    OfSession,
    At(SocketAddr),
    LookingUp {
        task: AbortHandle,
        early: Vec<Bytes>,
    },
}

impl Sockets {
    /// Where there are lanes, the first is admitted or refused before the client is heard. It keeps
    /// the connection, and its ticket, good between one socket and the next.
    pub async fn new(admission: &Rc<MuxAdmission>, outbox: &Outbox) -> Self {
        let (admission, outbox, mut sessions) = (admission.clone(), outbox.clone(), Vec::new());
        if admission.has_lanes() {
            let (inlet, channel) = ChannelSender::new(&outbox, None);
            let which = Which { name: name_of(0, &[]), is_taken: false };
            sessions.push((Rc::new(inlet), Some(which.name.clone())));
            admission.clone().admit(channel, TargetRequest::ManyServers, Some(which)).await;
        }
        let (sockets, look_ups, moves, early_size, opens) = Default::default();
        let transport = admission.transport();
        Self { admission, outbox, sockets, sessions, look_ups, moves, early_size, opens, transport }
    }

    pub fn open(&mut self, id: SocketId, request: Open, now: Moment) {
        self.close(id);
        match self.place(id, request, now) {
            Ok(socket) => drop(self.sockets.insert(id, socket)),
            Err(reason) => self.outbox.push(Frame::close(id, &reason)),
        }
    }

    pub fn deliver(&mut self, id: SocketId, data: Bytes) {
        let Some(Socket { session, server, name }) = self.sockets.get_mut(&id) else { return };
        match server {
            Server::OfSession => session.push(id, Packet::new(data)),
            Server::At(server) => {
                if let Some((name, watch)) = name
                    && let now = clock::now()
                    && watch.is_due(now)
                    && let outcome = session.take_outcome(*server)
                    && watch.check(outcome, self.admission.handshake_limit(), now)
                    && self.opens.take(1, OPENS, now)
                {
                    let bounced = outcome == Outcome::Bounced;
                    let found =
                        self.admission.clone().look_up_again(name.clone(), *server, bounced);
                    watch.task = Some(self.moves.spawn_local(async move { (id, found.await) }));
                }
                let (server, server_name) = (Some(*server), name.as_ref().map(|it| it.0.clone()));
                session.push(id, Packet { server, server_name, ..Packet::new(data) });
            }
            Server::LookingUp { .. } if self.early_size >= EARLY => session.overflow(),
            Server::LookingUp { early, .. } => {
                self.early_size += data.len() + Packet::OVERHEAD;
                early.push(Bytes::copy_from_slice(&data));
            }
        }
    }

    pub fn close(&mut self, id: SocketId) {
        let Some(Socket { session, server, .. }) = self.sockets.remove(&id) else { return };
        match server {
            Server::OfSession => session.end(Ending::Closed),
            Server::At(server) => session.forget(server, id),
            Server::LookingUp { task, early } => {
                task.abort();
                self.early_size -= size_of_all(&early);
            }
        }
    }

    fn poll_moves(&mut self, cx: &mut Context) {
        while let Poll::Ready(Some(done)) = self.moves.poll_join_next_with_id(cx) {
            if let Ok((done, (id, found))) = done
                && let Some(Socket { session, server, name }) = self.sockets.get_mut(&id)
                && let (Server::At(current), Some((_, watch))) = (server, name)
                && watch.task.take_if(|task| task.id() == done).is_some()
                && let Some(address) = found
                && session.take_outcome(*current) != Outcome::Answered
            {
                session.forget(*current, id);
                session.expect(address, id);
                (*current, **watch) = (address, NameWatch::default());
            }
        }
    }

    pub fn poll_look_ups(&mut self, cx: &mut Context) {
        self.poll_moves(cx);
        while let Poll::Ready(Some(done)) = self.look_ups.poll_join_next_with_id(cx) {
            let Ok((done, (id, found))) = done else { continue };
            let Some(Socket { session, server, .. }) = self.sockets.get_mut(&id) else { continue };
            let Server::LookingUp { task, early } = server else { continue };
            match found {
                _ if task.id() != done => {}
                Ok(address) => {
                    let early = std::mem::take(early);
                    *server = Server::At(address);
                    session.expect(address, id);
                    self.early_size -= size_of_all(&early);
                    self.outbox.push(Frame::opened(id, false));
                    early.into_iter().for_each(|data| self.deliver(id, data));
                }
                Err(reason) => self.shut(id, &reason),
            }
        }
    }

    /// Closes the sockets of sessions that have ended. An error is why the trunk has to end too.
    pub fn reap(&mut self) -> Result<(), Reason> {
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
                self.shut(id, &reason);
            }
            if self.sessions.is_empty() {
                return Err(if reason == Reason::ServerClosed {
                    Reason::ClientClosed
                } else {
                    reason
                });
            }
        }
        Ok(())
    }

    pub fn show_life(&self) {
        self.sessions.iter().for_each(|(session, _)| session.show_life());
    }

    pub fn move_to(&mut self, transport: Transport) {
        self.transport = transport;
        self.sessions.iter().for_each(|(session, _)| session.move_to(transport));
    }

    pub fn end(&self, how: Ending) {
        self.sessions.iter().for_each(|(session, _)| session.end(how));
    }

    fn shut(&mut self, id: SocketId, reason: &Reason) {
        self.close(id);
        self.outbox.push(Frame::close(id, reason));
    }

    fn place(&mut self, id: SocketId, request: Open, now: Moment) -> Result<Socket, Reason> {
        let (admission, Open { transport, lane, port, host }) = (self.admission.clone(), request);
        let is_too_soon = !self.opens.take(1, OPENS, now);
        if is_too_soon || self.sockets.len() == SOCKETS || lane >= LANES {
            return Err(admission.refuse(Reason::SocketLimit.into()));
        }
        let alone = |session| Socket { session, server: Server::OfSession, name: None };
        if !admission.has_lanes() {
            let host = &host[..host.len().min(LONGEST_HOST)];
            let name = name_of(lane, &[&port.to_be_bytes()[..], host].concat());
            return self.grow(Some(id), TargetRequest::AsRouted, Some(name)).map(alone);
        }
        let host = str::from_utf8(&host).ok().and_then(|it| it.parse().ok()).filter(|_| port != 0);
        let host: Host = host.ok_or_else(|| admission.refuse(Reason::BadDestination.into()))?;
        let destination = Destination { transport, host: host.clone(), port };
        if transport == Transport::Tcp {
            return self.grow(Some(id), TargetRequest::Server(destination), None).map(alone);
        }
        match host {
            Host::Address(ip) => {
                let address = admission.judge(&destination, &[ip])?;
                let session = self.lane(lane)?;
                session.expect(address, id);
                self.outbox.push(Frame::opened(id, false));
                Ok(Socket { session, server: Server::At(address), name: None })
            }
            Host::Name(name) => {
                let session = self.lane(lane)?;
                let look_up = async move { (id, admission.look_up(destination).await) };
                let (task, early) = (self.look_ups.spawn_local(look_up), Vec::new());
                let name = Some((name, Box::default()));
                Ok(Socket { session, server: Server::LookingUp { task, early }, name })
            }
        }
    }

    fn lane(&mut self, lane: u8) -> Result<Rc<ChannelSender>, Reason> {
        let name = Some(name_of(lane, &[]));
        match self.sessions.iter().find(|(_, known)| *known == name) {
            Some((session, _)) => Ok(session.clone()),
            None => self.grow(None, TargetRequest::ManyServers, name),
        }
    }

    /// What comes for the session waits in its inlet until it has been admitted.
    fn grow(
        &mut self,
        socket: Option<SocketId>,
        target_request: TargetRequest,
        name: Option<Vec<u8>>,
    ) -> Result<Rc<ChannelSender>, Reason> {
        if self.sessions.len() == SESSIONS {
            return Err(self.admission.refuse(Reason::SocketLimit.into()));
        }
        let (inlet, channel) = ChannelSender::new(&self.outbox, socket);
        inlet.move_to(self.transport);
        let is_taken = self.sessions.iter().any(|(_, known)| *known == name);
        let which = name.clone().map(|name| Which { name, is_taken });
        spawn_local(self.admission.clone().admit(channel, target_request, which));
        Ok(self.sessions.push_mut((Rc::new(inlet), name)).0.clone())
    }
}

/// For [`Which`]. No path starts so.
fn name_of(lane: u8, destination: &[u8]) -> Vec<u8> {
    [&[0, lane], destination].concat()
}

fn size_of_all(early: &[Bytes]) -> usize {
    early.iter().map(|data| data.len() + Packet::OVERHEAD).sum()
}
