//! Spending single-use tickets, and giving them back.

use std::time::Duration;

use ring::digest::{Digest, SHA256, digest};

use super::fleet::{Kind, Name, Refund};
use super::table::{Entry, Key};
use super::{MAX_TICKETS, Store, Value};
use crate::model::{Moment, Reason};

impl Store {
    /// Succeeds once for each `id`, until `expires`, which counts from the Unix epoch.
    pub fn spend_ticket(&self, id: &str, expires: Duration, now: Moment) -> Result<(), Reason> {
        let id = ticket_key(id);
        let (key, date) = (id.as_ref(), self.calendar.unix(now));
        let mut tickets = self.tables.tickets.write();
        if tickets.get(key, date).is_some() {
            return Err(Reason::TicketUsed);
        }
        if !tickets.has_room(key, MAX_TICKETS, date) {
            return Err(Reason::TableFull);
        }
        tickets.insert(key, Entry { value: Value::Boolean(true), ends: expires });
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
        // Redis is asked even about one that is spent here, which may just have been given back.
        let is_spent = self.tables.tickets.read().get(&key, date).is_some();
        let answer = fleet.desk.claim(Name(Kind::Ticket, key), expires).await;
        answer.map_err(|reason| if is_spent { Reason::TicketUsed } else { reason })
    }

    /// For a client that was refused after its ticket had been spent.
    pub fn refund_ticket(&self, id: &str) {
        let (id, mut tickets) = (ticket_key(id), self.tables.tickets.write());
        let key = id.as_ref();
        if let Some((fleet, spent)) = self.fleet.as_ref().zip(tickets.get(key, Duration::ZERO)) {
            let (ticket, mark) = (Name(Kind::Ticket, key.into()), spent.value.clone());
            fleet.desk.refund(Refund { ticket, mark });
        }
        tickets.remove(key);
    }
}

/// A hash, so that an entry has the same size whatever the id.
fn ticket_key(id: &str) -> Digest {
    digest(&SHA256, id.as_bytes())
}
