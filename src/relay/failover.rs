//! Finds another server for a session whose UDP server has stopped answering.
//!
//! An ICMP error proves that a server is gone, and so does silence from an address that its name no
//! longer has. Silence alone proves nothing, since some servers never answer. So the session stays
//! where it is, and moves only to a server that answers a copy of one of its datagrams.

use std::future::poll_fn;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::join_all;

use super::clock;
use super::route::Route;
use super::servers::{Servers, server_at};
use crate::model::Packet;
use crate::net::{Freshness, Host, MAX_ANSWERS, Server};
use crate::pipeline::Target;
use crate::policy::Admitted;
use crate::servers::{Health, Lease, PoolMember};
use crate::transport::identity::SourceIdentity;
use crate::transport::udp::UdpLink;
use crate::transport::{Arrival, Link, Queue, ReadStatus};

const FIRST_TIMEOUT: Duration = Duration::from_secs(2);
/// The most that one pause of the client adds to a server's silence, since a server that is sent
/// nothing has nothing to answer.
pub const LONGEST_GAP: Duration = Duration::from_secs(3);
/// How long a server has to answer a datagram.
const ANSWER_TIME: Duration = Duration::from_secs(1);
/// How many of a list's other servers one search considers.
const MAX_SERVERS: usize = 8;
/// How many further look-ups in a row must lack an address that has never answered.
const CONFIRMATIONS: usize = 5;
/// The same, for an address that has been missing before and has come back.
const CONFIRMATIONS_IN_ROTATION: usize = 60;
const CONFIRMATION_INTERVAL: Duration = Duration::from_secs(1);

/// The silence after which another server is looked for. Once a server has answered, the player has
/// a game to lose, and the wait is all of `limits.handshake`.
pub fn silence_timeout(handshake: Option<Duration>, has_answered: bool) -> Option<Duration> {
    handshake.map(|limit| if has_answered { limit } else { limit.min(FIRST_TIMEOUT) })
}

/// Whether the name `host`, whose last look-up lacked the silent address `ip`, has given it up.
///
/// Weighted DNS leaves an address out of some answers, and a server that only receives is always
/// silent. So one look-up is enough only if the server has answered before.
pub async fn confirm_withdrawal(
    servers: &Servers,
    host: &Host,
    ip: IpAddr,
    health: &Health,
) -> bool {
    if health.has_answered() {
        return true;
    }
    let rotates = health.is_round_robin.load(Relaxed);
    for _ in 0..if rotates { CONFIRMATIONS_IN_ROTATION } else { CONFIRMATIONS } {
        tokio::time::sleep(CONFIRMATION_INTERVAL).await;
        let answers = servers.resolve(host, Freshness::Latest).await;
        if answers.contains(&ip) {
            health.is_round_robin.store(true, Relaxed);
            return false;
        } else if answers.is_empty() {
            return false;
        }
    }
    true
}

/// What a search needs to know of its session.
pub struct Search {
    pub route: Rc<Route>,
    pub target: Target,
    pub offset: u16,
    pub identity: SourceIdentity,
    pub current: SocketAddr,
    /// The current server, if it is a fixed one.
    pub member: Option<Arc<PoolMember>>,
    pub health: Arc<Health>,
}

/// The server that a session is to move to.
pub struct Replacement {
    pub address: Admitted,
    pub link: UdpLink,
    pub lease: Option<Lease>,
    pub health: Arc<Health>,
    /// The replies that it has sent already.
    pub replies: Vec<Arrival>,
}

struct Candidate {
    address: Admitted,
    member: Option<Arc<PoolMember>>,
    health: Arc<Health>,
}

impl Search {
    /// The best address that is not one of those that have `refused` the session.
    pub async fn after_refusal(self, refused: Vec<SocketAddr>) -> Option<Replacement> {
        let (candidates, _) = self.candidates().await;
        let mut untried = candidates.iter().filter(|it| !refused.contains(&it.address.address));
        untried.find_map(|candidate| self.open(candidate))
    }

    /// `datagrams` are the session's latest, which the current server may yet answer. It counts as
    /// alive if it has answered any session within `silence_timeout`. Unless `tries_all`, copies are sent
    /// only where one of the two servers has ever been known to answer.
    pub async fn after_silence(
        self,
        datagrams: Vec<Packet>,
        silence_timeout: Duration,
        tries_all: bool,
    ) -> Option<Replacement> {
        tokio::time::sleep(ANSWER_TIME).await;
        if self.health.has_answered_within(silence_timeout + ANSWER_TIME, clock::now()) {
            return None;
        }
        let (candidates, is_withdrawn) = self.candidates().await;
        // Nothing if a reload has taken the server off the route's list.
        let listed = self.servers().into_iter().find(|(_, it)| self.is_current(it.as_ref()));
        if is_withdrawn && (listed.is_none() || self.health.has_answered()) {
            return candidates.iter().find_map(|candidate| self.open(candidate));
        }
        for candidate in &candidates {
            if (tries_all || self.health.has_answered() || candidate.health.has_answered())
                && let Ok(_permit) = self.route.plan.probes.acquire().await
                && let Some(mut replacement) = self.open(candidate)
                && clock::within(Some(ANSWER_TIME), self.probe(&mut replacement, &datagrams)).await
                    == Some(true)
            {
                return Some(replacement);
            }
        }
        let ((server, _), ip) = (listed.filter(|_| is_withdrawn)?, self.current.ip());
        if confirm_withdrawal(&self.route.servers, &server.host, ip, &self.health).await {
            return self.candidates().await.0.iter().find_map(|candidate| self.open(candidate));
        }
        None
    }

    /// The other addresses, best first, and whether the route no longer leads to the current one.
    async fn candidates(&self) -> (Vec<Candidate>, bool) {
        let servers = self.servers();
        let look_ups = servers.iter().map(|(server, member)| {
            self.route.servers.resolve_server(server, member.as_ref(), Freshness::Latest)
        });
        let (answers, now) = (join_all(look_ups).await, clock::now());
        let availability = self.route.servers.listed().availability(now);
        let (mut candidates, mut is_offered) = (Vec::new(), false);
        for ((server, member), answers) in servers.iter().zip(answers) {
            // A look-up that fails says nothing of where the name leads.
            is_offered |= answers.is_empty() && self.is_current(member.as_ref());
            is_offered |=
                server.port() == self.current.port() && answers.contains(&self.current.ip());
            let usable =
                member.as_ref().map_or(answers, |it| it.ranked_addresses(None, &availability, now));
            let others = usable.into_iter().map(|ip| SocketAddr::new(ip, server.port()));
            for address in others.filter(|&it| it != self.current).take(MAX_ANSWERS) {
                if let Ok(admitted) =
                    self.route.servers.check_address(&self.target, server, "", address)
                    && admitted.exact
                {
                    let health = member.as_ref().map(|it| it.health_of(address.ip()));
                    let (member, health) = (member.clone(), health.unwrap_or_default());
                    candidates.push(Candidate { address: admitted, member, health });
                }
            }
        }
        candidates.sort_by_cached_key(|it| it.health.is_failing(now));
        (candidates, !is_offered)
    }

    /// The current server comes first, since its name may lead to a new address.
    fn servers(&self) -> Vec<(Server, Option<Arc<PoolMember>>)> {
        if let Target::Named { destination, .. } = &self.target {
            return vec![(server_at(destination), None)];
        }
        let (listed, now) = (self.route.servers.listed(), clock::now());
        let pools = listed.pools();
        let pool = pools.at(self.offset);
        let current = pool.iter().map(|it| it.member.clone()).find(|it| self.is_current(Some(it)));
        let others = pool.ranked(&listed.availability(now), now).into_iter();
        let others = others.filter(|it| !self.is_current(Some(it))).take(MAX_SERVERS);
        current
            .into_iter()
            .chain(others)
            .map(|member| (member.server.clone(), Some(member)))
            .collect()
    }

    fn is_current(&self, member: Option<&Arc<PoolMember>>) -> bool {
        member.map(Arc::as_ptr) == self.member.as_ref().map(Arc::as_ptr)
    }

    fn open(&self, Candidate { address, member, health }: &Candidate) -> Option<Replacement> {
        let mut lease = member.clone().map(Lease::new);
        lease.iter_mut().for_each(|lease| lease.assign(address.address.ip()));
        Some(Replacement {
            address: *address,
            link: UdpLink::to_server(address.address, &self.identity).ok()?,
            lease,
            health: health.clone(),
            replies: Vec::new(),
        })
    }

    /// Sends `datagrams`, and waits for an answer. False if they bounce.
    async fn probe(&self, server: &mut Replacement, datagrams: &[Packet]) -> bool {
        let Replacement { address: Admitted { address, .. }, link, replies, .. } = server;

        let mut queue = Queue::default();
        datagrams.iter().for_each(|datagram| queue.push(datagram.clone()));
        if poll_fn(|cx| link.poll_send(cx, &mut queue)).await.is_err() {
            return false;
        }
        poll_fn(|cx| {
            let flow = link.receive(cx, replies);
            replies.retain(|it| self.route.servers.unsolicited_sender(it, *address).is_none());
            match flow {
                _ if !replies.is_empty() => return Poll::Ready(true),
                Err(_) => return Poll::Ready(false),
                Ok(ReadStatus::More) => cx.waker().wake_by_ref(),
                Ok(_) => {}
            }
            Poll::Pending
        })
        .await
    }
}
