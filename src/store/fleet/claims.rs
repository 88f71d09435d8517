//! Queues single-use tickets, whose clients wait for Redis to confirm that they are unspent.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use super::record::Name;
use crate::model::Reason;
use crate::store::Value;

/// How long a client waits.
pub const CLAIM_TIMEOUT: Duration = Duration::from_secs(1);
/// With this many queued, besides those in flight, the next client is refused at once.
const MAX_CLAIMS: usize = 512;
/// With this many queued, further refunds are lost and their tickets stay spent.
const MAX_REFUNDS: usize = 16_384;

#[derive(Default)]
pub struct ClaimQueue {
    state: Mutex<State>,
    wakeup: Condvar,
}

#[derive(Default)]
struct State {
    is_open: bool,
    is_woken: bool,
    claims: Vec<Claim>,
    refunds: VecDeque<Refund>,
}

pub struct Claim {
    pub ticket: Name,
    /// A unique value. The claim has won if the ticket's record holds it.
    pub mark: Value,
    pub expires: Duration,
    pub made: Instant,
    answer: oneshot::Sender<Answer>,
}

/// Undoes the claim with this mark, and no other.
pub struct Refund {
    pub ticket: Name,
    pub mark: Value,
}

type Answer = Result<(), Reason>;

/// Refunds the ticket if the claim wins just as the client stops waiting.
struct Waiter<'a> {
    claim_queue: &'a ClaimQueue,
    answer: oneshot::Receiver<Answer>,
    refund: Option<Refund>,
}

impl ClaimQueue {
    pub async fn claim(&self, ticket: Name, expires: Duration) -> Answer {
        let (mark, (answer, answered)) =
            (Value::Bytes(super::unique().as_bytes().into()), oneshot::channel());
        let refund = Some(Refund { ticket: ticket.clone(), mark: mark.clone() });
        let mut waiter = Waiter { claim_queue: self, answer: answered, refund };
        {
            let mut state = self.state.lock();
            if !state.is_open || state.claims.len() == MAX_CLAIMS {
                return Err(Reason::TicketUnchecked);
            }
            state.claims.push(Claim { ticket, mark, expires, made: Instant::now(), answer });
        }
        self.wake();
        let answer = tokio::time::timeout(CLAIM_TIMEOUT, &mut waiter.answer).await;
        answer.ok().and_then(Result::ok).unwrap_or(Err(Reason::TicketUnchecked))
    }

    pub fn refund(&self, refund: Refund) {
        let mut state = self.state.lock();
        if state.refunds.len() < MAX_REFUNDS {
            state.refunds.push_back(refund);
        }
        drop(state);
        self.wake();
    }

    /// Answers a claim. `holder` is the mark in the ticket's record after Redis has processed it.
    pub fn settle(&self, Claim { ticket, mark, answer, .. }: Claim, holder: Option<&Value>) {
        let verdict = match holder {
            Some(holder) if *holder == mark => Ok(()),
            Some(_) => Err(Reason::TicketUsed),
            None => Err(Reason::TicketUnchecked),
        };
        if answer.send(verdict) == Err(Ok(())) {
            self.refund(Refund { ticket, mark });
        }
    }

    /// Closing the queue refuses the clients that are in it.
    pub fn set_open(&self, is_open: bool) {
        let mut state = self.state.lock();
        state.is_open = is_open;
        state.claims.retain(|_| is_open);
    }

    pub fn take_claims(&self) -> Vec<Claim> {
        std::mem::take(&mut self.state.lock().claims)
    }

    pub fn take_refunds(&self, most: usize) -> Vec<Refund> {
        let refunds = &mut self.state.lock().refunds;
        refunds.drain(..most.min(refunds.len())).collect()
    }

    pub fn refunds(&self) -> usize {
        self.state.lock().refunds.len()
    }

    /// Wakes the sync thread from [`wait`](Self::wait).
    pub fn wake(&self) {
        self.state.lock().is_woken = true;
        self.wakeup.notify_one();
    }

    pub fn wait(&self, longest: Duration) {
        let mut state = self.state.lock();
        self.wakeup.wait_while_for(&mut state, |state| !state.is_woken, longest);
        state.is_woken = false;
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.answer.close();
        if let (Ok(Ok(())), Some(refund)) = (self.answer.try_recv(), self.refund.take()) {
            self.claim_queue.refund(refund);
        }
    }
}
