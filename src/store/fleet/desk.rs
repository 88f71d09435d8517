//! Where admissions wait for Redis to say whether a single-use ticket is theirs.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::oneshot;

use super::record::Name;
use crate::model::Reason;
use crate::store::Value;

/// How long a client waits.
pub const PATIENCE: Duration = Duration::from_secs(1);
/// With this many queued, and as many on their way, the next client is refused at once.
const MAX_CLAIMS: usize = 512;
/// With this many queued, a ticket that is given back stays spent.
const MAX_REFUNDS: usize = 16_384;

#[derive(Default)]
pub struct Desk {
    state: Mutex<State>,
    bell: Condvar,
}

#[derive(Default)]
struct State {
    is_open: bool,
    is_rung: bool,
    claims: Vec<Claim>,
    refunds: VecDeque<Refund>,
}

pub struct Claim {
    pub ticket: Name,
    /// Unique, so that whoever finds it in the ticket's record knows that it has won.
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

/// Gives the ticket back if it is won just as the client stops waiting.
struct Waiter<'a> {
    desk: &'a Desk,
    answer: oneshot::Receiver<Answer>,
    refund: Option<Refund>,
}

impl Desk {
    pub async fn claim(&self, ticket: Name, expires: Duration) -> Answer {
        let (mark, (answer, answered)) =
            (Value::Bytes(super::unique().as_bytes().into()), oneshot::channel());
        let refund = Some(Refund { ticket: ticket.clone(), mark: mark.clone() });
        let mut waiter = Waiter { desk: self, answer: answered, refund };
        {
            let mut state = self.lock();
            if !state.is_open || state.claims.len() == MAX_CLAIMS {
                return Err(Reason::TicketUnchecked);
            }
            state.claims.push(Claim { ticket, mark, expires, made: Instant::now(), answer });
        }
        self.ring();
        let answer = tokio::time::timeout(PATIENCE, &mut waiter.answer).await;
        answer.ok().and_then(Result::ok).unwrap_or(Err(Reason::TicketUnchecked))
    }

    pub fn refund(&self, refund: Refund) {
        let mut state = self.lock();
        if state.refunds.len() < MAX_REFUNDS {
            state.refunds.push_back(refund);
        }
        drop(state);
        self.ring();
    }

    /// `holder` is the mark that the ticket's record has, now that Redis has seen the claim.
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

    /// Closing turns away those who are queued.
    pub fn set_open(&self, is_open: bool) {
        let mut state = self.lock();
        state.is_open = is_open;
        state.claims.retain(|_| is_open);
    }

    pub fn take_claims(&self) -> Vec<Claim> {
        std::mem::take(&mut self.lock().claims)
    }

    pub fn take_refunds(&self, most: usize) -> Vec<Refund> {
        let refunds = &mut self.lock().refunds;
        refunds.drain(..most.min(refunds.len())).collect()
    }

    pub fn refunds(&self) -> usize {
        self.lock().refunds.len()
    }

    /// Cuts a [`wait`](Self::wait) short.
    pub fn ring(&self) {
        self.lock().is_rung = true;
        self.bell.notify_one();
    }

    pub fn wait(&self, longest: Duration) {
        let mut state = self.lock();
        self.bell.wait_while_for(&mut state, |state| !state.is_rung, longest);
        state.is_rung = false;
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.answer.close();
        if let (Ok(Ok(())), Some(refund)) = (self.answer.try_recv(), self.refund.take()) {
            self.desk.refund(refund);
        }
    }
}
