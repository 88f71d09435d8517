//! A session's one UDP server: the port that it sees, who answers for it, and whether it has stopped.

use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::{CLIENT, SERVER, Session};
use crate::config::Upstream;
use crate::model::{Direction, Moment, Packet, Reason, SessionInfo, Transport};
use crate::pipeline::Target;
use crate::policy::Admitted;
use crate::relay::failover::{LONGEST_GAP, Replacement, Search, patience};
use crate::relay::pool::Health;
use crate::transport::Arrival;
use crate::transport::identity::Identity;
use crate::transport::source_ports::ClientFlow;

/// A server that has answered this recently is not left for being called unreachable.
const RECENT_ANSWER: Duration = Duration::from_secs(2);
/// The pause after a search that found nothing. After silence it grows to five times this.
const PAUSE: Duration = Duration::from_secs(1);
/// How many searches in a row send copies to servers that have never been known to answer.
const BLIND_SEARCHES: u8 = 3;
/// The most datagrams that one search copies.
const MOST_COPIES: usize = 4;
/// The most addresses that are remembered to have refused.
const MOST_REFUSED: usize = 64;
/// After this many batches of answers the handshake is over, and the socket is connected.
const SETTLED: u8 = 64;

#[derive(Default)]
pub struct ServerWatch {
    /// Only if the session may move to another address.
    health: Option<Arc<Health>>,
    answers: u8,
    answered_at: Option<Moment>,
    /// When a datagram was last sent, unless there has been an answer since.
    sent_at: Option<Moment>,
    silence: Duration,
    failover: Option<Box<Failover>>,
}

/// What has been tried since the last answer.
#[derive(Default)]
struct Failover {
    search: Option<(Cause, LocalBoxFuture<'static, Option<Replacement>>)>,
    refused: Vec<SocketAddr>,
    silent_searches: u8,
    resume_at: Moment,
}

#[derive(Clone, Copy, PartialEq)]
enum Cause {
    Refusal,
    Silence,
}

impl ServerWatch {
    /// Tells the server's other sessions that it is alive.
    pub fn publish(&self) {
        if let (Some(health), Some(at)) = (&self.health, self.answered_at) {
            health.note_answer(at);
        }
    }
}

impl Session {
    pub(super) fn identity(&self) -> Identity {
        // Sockets that share a port can be told apart only by the one sender that each hears.
        let flow = self.flow().filter(|_| self.route.plan.rules.addresses.reply_from.is_empty());
        Identity { flow, ..self.identity.identity() }
    }

    pub(super) fn flow(&self) -> Option<ClientFlow> {
        let &SessionInfo { client, local, transport, .. } = self.pipeline.info();
        (transport == Transport::Udp).then_some(ClientFlow { client, listener: local })
    }

    /// For a server that has just been connected. A name that a client chose under a wildcard is
    /// looked up only once, so that it cannot steer a session from host to host.
    pub(super) fn watch_server(&mut self, server: Admitted) {
        let may_move = self.pipeline.target().transport() == Transport::Udp
            && server.exact
            && !matches!(self.route.plan.rules.upstream, Upstream::Hosts(_));
        let health = || self.lease.as_ref().map(|it| it.health(server.address.ip()));
        self.watch.health = may_move.then(|| health().unwrap_or_default());
    }

    /// Drops what others than the server have sent, and notes whether the server has answered.
    pub(super) fn screen_replies(&mut self, batch: &mut Vec<Arrival>, now: Moment) {
        let Some(server) = self.pipeline.server() else { return };
        batch.retain(|arrival| {
            let Arrival::Packet(Packet { server: Some(sender), .. }) = arrival else { return true };
            let admits =
                self.route.plan.rules.addresses.reply_from.admits(sender.ip(), server.ip());
            if !admits {
                self.count_drop(Direction::FromServer, Some(*sender), &Reason::Unsolicited, now);
            }
            admits
        });
        if batch.is_empty() {
            return;
        }
        let watch = &mut self.watch;
        (watch.answered_at, watch.sent_at) = (Some(now), None);
        (watch.silence, watch.failover) = (Duration::ZERO, None);
        watch.answers = watch.answers.saturating_add(1);
        if watch.answers == SETTLED && self.route.plan.rules.addresses.reply_from.is_empty() {
            self.sides[SERVER].link.iter_mut().for_each(|link| link.hear_server_only());
        }
    }

    /// To be called in each turn, before the server's queue is sent. An error closes the session.
    pub(super) fn poll_server(&mut self, cx: &mut Context, now: Moment) -> Result<(), Reason> {
        if self.watch.health.is_some()
            && !self.sides[SERVER].outgoing.is_empty()
            && let Some(before) = self.watch.sent_at.replace(now)
        {
            self.watch.silence += (now - before).min(LONGEST_GAP);
            let patience = patience(self.route.plan.rules.limits.handshake, self.watch.answers > 0);
            if let Some(patience) = patience.filter(|&it| self.watch.silence >= it) {
                self.search_after_silence(patience, now);
            }
        }
        if self.watch.failover.is_some() { self.poll_search(cx, now) } else { Ok(()) }
    }

    /// A datagram has bounced. The server may only be restarting, so the session stays with it
    /// unless there is another address to try.
    #[cold]
    pub(super) fn bounced(
        &mut self,
        reason: &Reason,
        server: Option<SocketAddr>,
        cx: &mut Context,
        now: Moment,
    ) {
        // Anyone can send an ICMP error that names any server.
        let server = server.filter(|&it| self.pipeline.has_sent_to(it)).or(self.pipeline.server());
        self.report_server(server, reason, now);
        // A router may call a host unreachable for a moment, while its routes change.
        let is_alive = self.watch.answered_at.is_some_and(|at| now - at < RECENT_ANSWER);
        if *reason == Reason::UpstreamRefused || !is_alive {
            self.search_after_refusal(now);
        }
        if !self.route.servers.pool(self.listener.offset).has_alternatives()
            && let Some((client, server)) = self.sides[CLIENT].link.as_mut().zip(server)
        {
            client.report_bounce(server, reason);
        }
        cx.waker().wake_by_ref();
    }

    pub(super) fn report_server(&self, server: Option<SocketAddr>, reason: &Reason, now: Moment) {
        self.lease.iter().for_each(|lease| lease.fail(now));
        self.watch.health.iter().for_each(|health| health.fail(now));
        if let Some(server) = server {
            self.route.meter.upstream_error(&server, reason, None, now);
        }
    }

    fn search_after_refusal(&mut self, now: Moment) {
        let is_due = |it: &Failover| match it.search {
            Some((cause, _)) => cause == Cause::Silence,
            None => now >= it.resume_at,
        };
        let Some(search) = self.new_search(is_due) else { return };
        let failover = self.watch.failover.get_or_insert_default();
        if failover.refused.len() >= MOST_REFUSED {
            failover.refused.clear();
        }
        failover.refused.push(search.current);
        let search = search.after_refusal(failover.refused.clone());
        failover.search = Some((Cause::Refusal, search.boxed_local()));
    }

    #[cold]
    fn search_after_silence(&mut self, patience: Duration, now: Moment) {
        let is_due = |it: &Failover| it.search.is_none() && now >= it.resume_at;
        let Some(search) = self.new_search(is_due) else { return };
        let datagrams = self.sides[SERVER].outgoing.iter().take(MOST_COPIES);
        let datagrams = datagrams.map(|it| Packet::copy_of(&it.data)).collect();
        let failover = self.watch.failover.get_or_insert_default();
        let tries_all = failover.silent_searches < BLIND_SEARCHES;
        failover.silent_searches = failover.silent_searches.saturating_add(1);
        let search = search.after_silence(datagrams, patience, tries_all);
        failover.search = Some((Cause::Silence, search.boxed_local()));
    }

    fn new_search(&self, is_due: impl Fn(&Failover) -> bool) -> Option<Search> {
        let health = self.watch.health.as_ref();
        let health = health.filter(|_| self.watch.failover.as_deref().is_none_or(is_due))?;
        let target = self.pipeline.target();
        if matches!(target, Target::Named { destination, .. } if destination.host.name().is_none())
        {
            return None;
        }
        Some(Search {
            route: self.route.clone(),
            target: target.clone(),
            offset: self.listener.offset,
            identity: self.identity(),
            current: self.pipeline.server()?,
            member: self.lease.as_ref().map(|lease| lease.member()),
            health: health.clone(),
        })
    }

    /// A search that began under the old rules could choose a server that the new ones refuse.
    pub(super) fn cancel_search(&mut self) {
        self.watch.failover.iter_mut().for_each(|failover| failover.search = None);
    }

    fn poll_search(&mut self, cx: &mut Context, now: Moment) -> Result<(), Reason> {
        let Some(failover) = &mut self.watch.failover else { return Ok(()) };
        let Some((cause, search)) = &mut failover.search else { return Ok(()) };
        let (cause, Poll::Ready(found)) = (*cause, search.poll_unpin(cx)) else { return Ok(()) };
        failover.search = None;
        match (found, cause) {
            (Some(replacement), _) => return self.move_to(replacement, cause, cx, now),
            (None, Cause::Refusal) => {
                failover.refused.clear();
                failover.resume_at = now + PAUSE;
            }
            (None, Cause::Silence) => {
                failover.resume_at = now + PAUSE * failover.silent_searches.min(5).into();
            }
        }
        Ok(())
    }

    #[cold]
    fn move_to(
        &mut self,
        Replacement { address, link, lease, health, mut replies }: Replacement,
        cause: Cause,
        cx: &mut Context,
        now: Moment,
    ) -> Result<(), Reason> {
        if cause == Cause::Silence {
            self.report_server(self.pipeline.server(), &Reason::UpstreamTimeout, now);
        }
        self.pipeline.move_to(address, now);
        self.sides[SERVER].link = Some(Box::new(link));
        self.lease = lease;
        let failover = self.watch.failover.take();
        self.watch = ServerWatch { health: Some(health), failover, ..ServerWatch::default() };
        self.route.meter.chose_server(self.pipeline.info(), address.address, now);
        self.report();
        cx.waker().wake_by_ref();
        self.screen_replies(&mut replies, now);
        self.take_batch(Direction::FromServer, &mut replies, now).map_or(Ok(()), Err)
    }
}
