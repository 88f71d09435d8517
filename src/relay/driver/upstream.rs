//! A session's link to its server, and the dial that leads to it, which is polled beside the links.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use serde::{Deserialize, Serialize};

use super::LiveSession;
use super::server_watch::{Cause, ServerWatch};
use crate::config;
use crate::model::{Arrival, Moment, Reason, Transport};
use crate::net::{Listener, Server};
use crate::pipeline::{Pipeline, Target};
use crate::policy::{Admitted, UnconfirmedHost};
use crate::relay::dial::{Connection, Dialer};
use crate::relay::failover::{Replacement, Search};
use crate::relay::room;
use crate::relay::route::Route;
use crate::relay::upstream_identity::UpstreamIdentity;
use crate::servers::Lease;
use crate::session::{LinkEvent, Observer, SERVER};
use crate::transport::identity::SourceIdentity;
use crate::transport::source_ports::{self, ClientFlow};
use crate::transport::udp::UdpLink;
use crate::transport::upstream_request::{UpstreamRequest, UpstreamResponse};
use crate::transport::{Link, upstream_error_reason};

/// How often a session that waits for its server tries again.
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

pub struct Upstream {
    pub link: Option<Box<dyn Link>>,
    pub route: Rc<Route>,
    /// Which port of a listening range the client came to.
    offset: u16,
    identity: UpstreamIdentity,
    dial: Option<Dial>,
    lease: Option<Lease>,
    pub watch: ServerWatch,
    _unconfirmed_host: Option<Arc<UnconfirmedHost>>,
}

#[derive(Serialize, Deserialize)]
pub struct SavedUpstream {
    identity: SourceIdentity,
    /// The listed server that the session counts for.
    member: Option<Server>,
    answers: u8,
    answered_at: Option<Moment>,
}

/// Each step hands the dialer on to the next.
enum Dial {
    Resolving(LocalBoxFuture<'static, (Box<Dialer>, Result<Admitted, Reason>)>),
    /// The address is known, and the session does not want the server yet.
    Resolved(Box<Dialer>, Admitted),
    Connecting(LocalBoxFuture<'static, (Box<Dialer>, Option<Connection>)>),
    /// The only step for a link that stays inside a room.
    InRoom(LocalBoxFuture<'static, Result<Box<dyn Link>, Reason>>),
}

impl Dial {
    fn resolve(mut dialer: Box<Dialer>) -> Self {
        Self::Resolving(Box::pin(async move {
            let address = dialer.next().await;
            (dialer, address)
        }))
    }

    fn retry(mut dialer: Box<Dialer>) -> Self {
        Self::Resolving(Box::pin(async move {
            tokio::time::sleep(RETRY_INTERVAL).await;
            let address = dialer.next().await;
            (dialer, address)
        }))
    }
}

impl Upstream {
    pub fn new(route: &Rc<Route>, pipeline: &Pipeline) -> Self {
        let identity = UpstreamIdentity::new(&route.plan.rules, pipeline.info());
        Self { identity, ..Self::without_identity(route) }
    }

    fn without_identity(route: &Rc<Route>) -> Self {
        Self {
            link: None,
            route: route.clone(),
            offset: 0,
            identity: UpstreamIdentity::default(),
            dial: None,
            lease: None,
            watch: ServerWatch::default(),
            _unconfirmed_host: None,
        }
    }

    pub fn dial(&mut self, session: &mut LiveSession, listener: &Listener, now: Moment) {
        self.offset = listener.offset;
        if let Target::Member(to) = *session.pipeline().target() {
            let address = Admitted { address: to.into(), exact: true };
            session.handle_link(SERVER, LinkEvent::Resolved(address), now);
        }
        match self.begin_dial(session.pipeline(), listener) {
            Ok(()) if self.link.is_some() => session.handle_link(SERVER, LinkEvent::Connected, now),
            Ok(()) => {}
            Err(reason) => session.handle_link(SERVER, LinkEvent::Unreachable(reason), now),
        }
    }

    fn begin_dial(&mut self, pipeline: &Pipeline, listener: &Listener) -> Result<(), Reason> {
        let in_room = || pipeline.info().room.get().ok_or(Reason::RoomMissing);
        self.dial = match *pipeline.target() {
            Target::Many => {
                let link = UdpLink::unconnected(self.identity(pipeline));
                self.link = Some(Box::new(link.map_err(|error| upstream_error_reason(&error))?));
                None
            }
            Target::Room => {
                let joining = room::join(self.route.slot(), in_room()?, self.identity(pipeline));
                Some(Dial::InRoom(Box::pin(joining)))
            }
            Target::Member(to) => {
                Some(Dial::InRoom(Box::pin(room::connect(self.route.slot(), in_room()?, to))))
            }
            _ => Some(Dial::resolve(self.dialer(pipeline, listener)?)),
        };
        Ok(())
    }

    fn dialer(&self, pipeline: &Pipeline, listener: &Listener) -> Result<Box<Dialer>, Reason> {
        let (info, target) = (pipeline.info(), pipeline.target().clone());
        let preserve_host = pipeline.rules().addresses.preserve_host;
        let request = (target.transport().is_web())
            .then(|| UpstreamRequest::for_client(info, listener, preserve_host));
        let request = request.transpose()?.unwrap_or_default();
        let preferred = ClientFlow::of(info).and_then(source_ports::server_of);
        let (route, client) = (self.route.clone(), info.client.ip());
        Ok(Box::new(Dialer::new(route, target, self.offset, client, preferred, request)))
    }

    pub fn is_dialling(&self) -> bool {
        self.dial.is_some()
    }

    /// To be called in each turn, before the server's queue is sent.
    pub fn poll(&mut self, session: &mut LiveSession, cx: &mut Context, now: Moment) {
        if self.is_dialling() {
            return self.poll_dial(session, None, cx, now);
        }
        let (pipeline, queue) = (session.pipeline(), session.queue(SERVER));
        if !queue.is_empty()
            && let Some(timeout) = self.watch.note_sending(pipeline.rules().limits.handshake, now)
            && let Some(search) = self.search(pipeline)
        {
            self.watch.search_after_silence(search, queue, timeout);
        }
        if let Some((replacement, cause)) = self.watch.poll_search(cx, now) {
            self.fail_over_to(session, replacement, cause, now);
            cx.waker().wake_by_ref();
        }
    }

    /// A client that waits for the server's `response` has it connected to at once.
    pub fn poll_dial(
        &mut self,
        session: &mut LiveSession,
        mut response: Option<&mut Option<UpstreamResponse>>,
        cx: &mut Context,
        now: Moment,
    ) {
        let Some(mut dial) = self.dial.take().filter(|_| !session.is_done_with(SERVER)) else {
            return;
        };
        self.dial = loop {
            dial = match dial {
                Dial::Resolving(ref mut resolving) => match resolving.poll_unpin(cx) {
                    Poll::Pending => break Some(dial),
                    // Its answer was checked against rules that a reload has replaced.
                    Poll::Ready((dialer, _)) if !dialer.is_for(&self.route) => {
                        Dial::resolve(dialer.restart(&self.route))
                    }
                    Poll::Ready((dialer, Ok(address))) => {
                        session.handle_link(SERVER, LinkEvent::Resolved(address), now);
                        Dial::Resolved(dialer, address)
                    }
                    Poll::Ready((dialer, Err(reason)))
                        if reason.is_unreachable() && session.may_wait(now) =>
                    {
                        session.handle_link(SERVER, LinkEvent::Postponed, now);
                        Dial::retry(dialer.restart(&self.route))
                    }
                    Poll::Ready((_, Err(reason))) => {
                        return session.handle_link(SERVER, LinkEvent::Unreachable(reason), now);
                    }
                },
                Dial::Resolved(dialer, _) if !dialer.is_for(&self.route) => {
                    Dial::resolve(dialer.restart(&self.route))
                }
                Dial::Resolved(..) if response.is_none() && !session.wants_server() => {
                    break Some(dial);
                }
                Dial::Resolved(mut dialer, address) => {
                    let pipeline = session.pipeline();
                    let (identity, transports) = (self.identity(pipeline), *pipeline.transports());
                    let connecting = async move {
                        let connection = dialer.connect(address, &identity, transports).await;
                        (dialer, connection)
                    };
                    Dial::Connecting(Box::pin(connecting))
                }
                Dial::InRoom(ref mut opening) => {
                    let Poll::Ready(link) = opening.poll_unpin(cx) else { break Some(dial) };
                    let opened = link.map(|link| self.link = Some(link));
                    let event =
                        opened.map_or_else(LinkEvent::Unreachable, |()| LinkEvent::Connected);
                    return session.handle_link(SERVER, event, now);
                }
                Dial::Connecting(ref mut connecting) => {
                    let Poll::Ready((mut dialer, connection)) = connecting.poll_unpin(cx) else {
                        break Some(dial);
                    };
                    response.iter_mut().for_each(|it| **it = dialer.response.take());
                    match connection {
                        Some(connection) => return self.connected(session, connection, now),
                        None => Dial::resolve(dialer),
                    }
                }
            }
        };
    }

    fn connected(&mut self, session: &mut LiveSession, connection: Connection, now: Moment) {
        self.set_connection(session.pipeline(), connection);
        session.handle_link(SERVER, LinkEvent::Connected, now);
    }

    fn set_connection(&mut self, pipeline: &Pipeline, connection: Connection) {
        let Connection { server, link, lease, unconfirmed_host } = connection;
        // A name that a client chose under a wildcard is looked up only once, so that the client
        // cannot steer a session from host to host.
        let may_move = pipeline.target().transport() == Transport::Udp
            && server.exact
            && !matches!(self.route.plan.rules.upstream, config::Upstream::Hosts(_));
        let health = || lease.as_ref().map(|it| it.health_of(server.address.ip()));
        self.watch = ServerWatch::new(may_move.then(|| health().unwrap_or_default()));
        (self.link, self.lease, self._unconfirmed_host) = (Some(link), lease, unconfirmed_host);
    }

    pub fn save(&self) -> SavedUpstream {
        let (member, ServerWatch { answers, answered_at, .. }) = (self.lease.as_ref(), &self.watch);
        let member = member.map(|it| it.server.clone());
        SavedUpstream {
            identity: self.identity.identity(),
            member,
            answers: *answers,
            answered_at: *answered_at,
        }
    }

    /// `link` opens the link that the session had, given its identity.
    pub fn restore<E>(
        route: &Rc<Route>,
        listener: &Listener,
        pipeline: &Pipeline,
        saved: SavedUpstream,
        link: impl FnOnce(SourceIdentity) -> Result<Option<Box<dyn Link>>, E>,
    ) -> Result<Self, E> {
        let identity =
            UpstreamIdentity::restore(&route.plan.rules, pipeline.info().client, saved.identity);
        let mut upstream =
            Self { identity, offset: listener.offset, ..Self::without_identity(route) };
        match (link(upstream.identity(pipeline))?, pipeline.admitted_server()) {
            (Some(link), Some(server)) => {
                let mut lease =
                    saved.member.map(|it| Lease::new(route.servers.listed().member(&it)));
                lease.iter_mut().for_each(|lease| lease.assign(server.address.ip()));
                upstream.set_connection(
                    pipeline,
                    Connection { server, link, lease, unconfirmed_host: None },
                );
            }
            (link, _) => upstream.link = link,
        }
        (upstream.watch.answers, upstream.watch.answered_at) = (saved.answers, saved.answered_at);
        Ok(upstream)
    }

    /// Hands the session a batch from the link, less what others than its one server have sent.
    pub fn receive(
        &mut self,
        session: &mut LiveSession,
        batch: impl Iterator<Item = Arrival>,
        now: Moment,
    ) {
        let (servers, server) = (&self.route.servers, session.pipeline().server());
        let mut has_answered = false;
        for arrival in batch {
            if let Some(sender) = server.and_then(|it| servers.unsolicited_sender(&arrival, it)) {
                let skipped = LinkEvent::Skipped(Reason::Unsolicited, Some(sender));
                session.handle_link(SERVER, skipped, now);
            } else {
                has_answered = true;
                session.handle_arrival(SERVER, arrival, now);
            }
        }
        let reply_from = &self.route.plan.rules.addresses.reply_from;
        if has_answered && self.watch.note_answer(now) && reply_from.is_empty() {
            self.link.iter_mut().for_each(|link| link.connect_to_server());
        }
    }

    /// A datagram has come back undelivered. The server may only be restarting, so the session
    /// stays with it unless there is another address to try.
    #[cold]
    pub fn bounced(
        &mut self,
        session: &LiveSession,
        reason: &Reason,
        server: Option<SocketAddr>,
        client: &mut Option<Box<dyn Link>>,
        now: Moment,
    ) {
        // Anyone can send an ICMP error that names any server.
        let pipeline = session.pipeline();
        let server = server.filter(|&it| pipeline.has_sent_to(it)).or(pipeline.server());
        self.report_failure(server, reason, now);
        if self.watch.is_gone(reason, now)
            && let Some(search) = self.search(pipeline)
        {
            self.watch.search_after_refusal(search);
        }
        if self.route.servers.listed().pools().at(self.offset).len() <= 1
            && let Some((client, server)) = client.as_mut().zip(server)
        {
            client.report_bounce(server, reason);
        }
    }

    pub fn note_closing(&mut self, session: &LiveSession, now: Moment) {
        self.watch.publish();
        self.watch.cancel_search();
        if let Some(reason @ Reason::ServerError) = session.close_reason() {
            self.report_failure(session.pipeline().server(), reason, now);
        }
    }

    /// A search that began under the old rules could choose a server that the new ones refuse.
    pub fn reload(&mut self, route: Rc<Route>, listener: &Listener) {
        (self.route, self.offset) = (route, listener.offset);
        self.watch.cancel_search();
    }

    fn report_failure(&self, server: Option<SocketAddr>, reason: &Reason, now: Moment) {
        self.lease.iter().for_each(|lease| lease.health.fail(now));
        self.watch.health.iter().for_each(|health| health.fail(now));
        server.inspect(|server| self.route.reporter.upstream_error(server, reason, None, now));
    }

    /// Nothing if the session cannot move, or if its server was given by its address.
    fn search(&self, pipeline: &Pipeline) -> Option<Search> {
        let target = pipeline.target();
        if let Target::Named { destination, .. } = target {
            destination.host.name()?;
        }
        Some(Search {
            health: self.watch.health.clone()?,
            route: self.route.clone(),
            target: target.clone(),
            offset: self.offset,
            identity: self.identity(pipeline),
            current: pipeline.server()?,
            member: self.lease.as_deref().cloned(),
        })
    }

    #[cold]
    fn fail_over_to(
        &mut self,
        session: &mut LiveSession,
        replacement: Replacement,
        cause: Cause,
        now: Moment,
    ) {
        let Replacement { address, link, lease, health, replies } = replacement;
        if cause == Cause::Silence {
            self.report_failure(session.pipeline().server(), &Reason::UpstreamTimeout, now);
        }
        self.link = Some(Box::new(link));
        self.lease = lease;
        self.watch.move_to(health);
        session.handle_link(SERVER, LinkEvent::Resolved(address), now);
        let (reporter, pipeline) = session.observer_mut();
        self.route.reporter.chose_server(pipeline.info(), address.address, now);
        reporter.changed(pipeline);
        self.receive(session, replies.into_iter(), now);
    }

    fn identity(&self, pipeline: &Pipeline) -> SourceIdentity {
        // Sockets that share a port can be told apart only by the one sender that each hears.
        let flow = ClientFlow::of(pipeline.info())
            .filter(|_| pipeline.rules().addresses.reply_from.is_empty());
        SourceIdentity { flow, ..self.identity.identity() }
    }
}
