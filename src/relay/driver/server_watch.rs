//! Decides when a session's UDP server has stopped answering, and paces the searches for another.

use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use crate::model::{Moment, Packet, Reason};
use crate::relay::failover::{LONGEST_GAP, Replacement, Search, silence_timeout};
use crate::servers::Health;
use crate::transport::Queue;

/// A server that has answered this recently is not left for being called unreachable.
const RECENT_ANSWER: Duration = Duration::from_secs(2);
/// The pause after a search that found nothing. After silence it grows to five times this.
const PAUSE: Duration = Duration::from_secs(1);
/// How many searches in a row send copies to servers that have never been known to answer.
const BLIND_SEARCHES: u8 = 3;
/// The most datagrams that one search copies.
const MAX_COPIES: usize = 4;
/// The most addresses that are remembered to have refused.
const MAX_REFUSED: usize = 64;
/// After this many batches of answers the handshake is over, and the socket is connected.
const SETTLED: u8 = 64;

#[derive(Default)]
pub struct ServerWatch {
    /// Only if the session may move to another address.
    pub health: Option<Arc<Health>>,
    pub answers: u8,
    pub answered_at: Option<Moment>,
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
pub enum Cause {
    Refusal,
    Silence,
}

impl ServerWatch {
    pub fn new(health: Option<Arc<Health>>) -> Self {
        Self { health, ..Self::default() }
    }

    pub fn publish(&self) {
        if let (Some(health), Some(at)) = (&self.health, self.answered_at) {
            health.note_answer(at);
        }
    }

    /// True once, when the game's handshake must be over.
    pub fn note_answer(&mut self, now: Moment) -> bool {
        (self.answered_at, self.sent_at) = (Some(now), None);
        (self.silence, self.failover) = (Duration::ZERO, None);
        self.answers = self.answers.saturating_add(1);
        self.answers == SETTLED
    }

    /// If the server has been silent for too long and a search is due, gives how long that is.
    pub fn note_sending(&mut self, handshake: Option<Duration>, now: Moment) -> Option<Duration> {
        self.health.as_ref()?;
        self.silence += (now - self.sent_at.replace(now)?).min(LONGEST_GAP);
        let is_due = |it: &Failover| it.search.is_none() && now >= it.resume_at;
        silence_timeout(handshake, self.answers > 0).filter(|&timeout| {
            self.silence >= timeout && self.failover.as_deref().is_none_or(is_due)
        })
    }

    /// Whether a datagram that has bounced for this reason calls for a search. A router may call a
    /// host unreachable for a moment, while its routes change.
    pub fn is_gone(&self, reason: &Reason, now: Moment) -> bool {
        let is_alive = self.answered_at.is_some_and(|at| now - at < RECENT_ANSWER);
        let is_due = |it: &Failover| match it.search {
            Some((cause, _)) => cause == Cause::Silence,
            None => now >= it.resume_at,
        };
        (*reason == Reason::UpstreamRefused || !is_alive)
            && self.failover.as_deref().is_none_or(is_due)
    }

    pub fn search_after_refusal(&mut self, search: Search) {
        let failover = self.failover.get_or_insert_default();
        if failover.refused.len() >= MAX_REFUSED {
            failover.refused.clear();
        }
        failover.refused.push(search.current);
        let search = search.after_refusal(failover.refused.clone());
        failover.search = Some((Cause::Refusal, search.boxed_local()));
    }

    #[cold]
    pub fn search_after_silence(&mut self, search: Search, waiting: &Queue, timeout: Duration) {
        let datagrams = waiting.iter().take(MAX_COPIES).map(|it| Packet::copy_of(&it.data));
        let failover = self.failover.get_or_insert_default();
        let tries_all = failover.silent_searches < BLIND_SEARCHES;
        failover.silent_searches = failover.silent_searches.saturating_add(1);
        let search = search.after_silence(datagrams.collect(), timeout, tries_all);
        failover.search = Some((Cause::Silence, search.boxed_local()));
    }

    pub fn cancel_search(&mut self) {
        self.failover.iter_mut().for_each(|failover| failover.search = None);
    }

    /// Gives the server to move to, once a search has found one.
    pub fn poll_search(&mut self, cx: &mut Context, now: Moment) -> Option<(Replacement, Cause)> {
        let failover = self.failover.as_mut()?;
        let (cause, search) = failover.search.as_mut()?;
        let (cause, Poll::Ready(found)) = (*cause, search.poll_unpin(cx)) else { return None };
        failover.search = None;
        match (found, cause) {
            (Some(replacement), _) => return Some((replacement, cause)),
            (None, Cause::Refusal) => {
                failover.refused.clear();
                failover.resume_at = now + PAUSE;
            }
            (None, Cause::Silence) => {
                failover.resume_at = now + PAUSE * failover.silent_searches.min(5).into();
            }
        }
        None
    }

    /// What has been tried is remembered until the new server answers.
    pub fn move_to(&mut self, health: Arc<Health>) {
        *self = Self { failover: self.failover.take(), ..Self::new(Some(health)) };
    }
}
