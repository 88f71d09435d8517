//! Spends and refunds single-use tickets.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ring::digest::{Digest, SHA256, digest};

use super::fleet::{Name, Refund, TableKind};
use super::table::{Entry, Key};
use super::{MAX_TICKETS, Store, Value};
use crate::model::{Moment, Reason};

/// The value of a ticket that this proxy's Redis does not know to be spent, as after an upgrade to it.
pub(super) const SPENT_HERE: Value = Value::Boolean(true);

impl Store {
    /// Succeeds only once for each `id` until `expires`, which is Unix time.
    pub fn spend_ticket(&self, id: &str, expires: Duration, now: Moment) -> Result<(), Reason> {
        let id = ticket_key(id);
        let (key, date) = (id.as_ref(), self.calendar.unix(now));
        let mut tickets = self.tables.tickets.write();
        if tickets.get(key, date).is_some() {
            return Err(Reason::TicketUsed);
        }
        if self.is_sealed.load(Relaxed) {
            return Err(Reason::TicketUnchecked);
        }
        if !tickets.has_room(key, MAX_TICKETS, date) {
            return Err(Reason::TableFull);
        }
        tickets.insert(key, Entry { value: SPENT_HERE, ends: expires });
        Ok(())
    }

    /// As [`spend_ticket`](Self::spend_ticket), but once in the whole fleet if there is one.
    pub async fn claim_ticket(
        &self,
        id: &str,
        expires: Duration,
        now: Moment,
    ) -> Result<(), Reason> {
        let Some(fleet) = &self.fleet else { return self.spend_ticket(id, expires, now) };
        let (key, date): (Key, _) = (ticket_key(id).as_ref().into(), self.calendar.unix(now));
        if !self.tables.tickets.write().has_room(&key, MAX_TICKETS, date) {
            return Err(Reason::TableFull);
        }
        let spent = self.tables.tickets.read().get(&key, date).map(|it| it.value.clone());
        if spent == Some(SPENT_HERE) {
            return Err(Reason::TicketUsed);
        }
        // Redis is asked even if the ticket is spent locally, since it may just have been refunded.
        let answer = fleet.claim_queue.claim(Name(TableKind::Ticket, key), expires).await;
        answer.map_err(|reason| if spent.is_some() { Reason::TicketUsed } else { reason })
    }

    /// Makes a ticket usable again, for a client that was refused after spending it.
    pub fn refund_ticket(&self, id: &str) {
        let (id, mut tickets) = (ticket_key(id), self.tables.tickets.write());
        let key = id.as_ref();
        if let Some((fleet, spent)) = self.fleet.as_ref().zip(tickets.get(key, Duration::ZERO)) {
            let (ticket, mark) = (Name(TableKind::Ticket, key.into()), spent.value.clone());
            fleet.claim_queue.refund(Refund { ticket, mark });
        }
        tickets.remove(key);
    }
}

/// Hashes the id, so that all entries have the same size.
fn ticket_key(id: &str) -> Digest {
    digest(&SHA256, id.as_bytes())
}
