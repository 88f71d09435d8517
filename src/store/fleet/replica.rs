//! The client of `merge.lua`. It does a full sync, and then exchanges changes in rounds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::claims::{CLAIM_TIMEOUT, Claim, Refund};
use super::connection::{MergeScript, RedisError, read};
use super::mirror::{Mirror, apply_remote};
use super::outbox::Change;
use super::record::{Name, Record, encode_value, millis};
use super::{FleetMember, LimiterUsage, SyncQueues, unique};
use crate::model::Moment;
use crate::store::table::Entry;

/// The most changes in one round, and the most refunds.
const BATCH: usize = 512;

pub struct Replica {
    member: Arc<dyn FleetMember>,
    shared: Arc<SyncQueues>,
    clock: fn() -> Moment,
    id: String,
    mirror: Mirror,
    /// Identifies the data set in Redis. It changes when Redis loses its data.
    epoch: Vec<u8>,
    /// The last entry of the feed that has been read.
    cursor: u64,
    /// A reading of Redis' clock in microseconds, and a local instant no earlier than the reading.
    redis_time: (u64, Instant),
    batch: Batch,
    /// How many invalid values have been found in Redis since `take_skipped`.
    skipped: u64,
}

/// Resent until Redis replies. Redis applies each batch number only once.
#[derive(Default)]
struct Batch {
    number: u64,
    changes: BTreeMap<Name, Change>,
    refunds: Vec<Refund>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Progress {
    InSync,
    /// There is more to send or to read.
    Behind,
    /// The feed has a gap, so a full sync is needed.
    Lost,
}

type Texts = Vec<(Vec<u8>, Vec<u8>)>;
/// The cursor, whether the feed has more, Redis' time, the records, each limiter bucket's time to
/// refill, and how many values were skipped.
type Reply = Option<(u64, bool, u64, Texts, Vec<u64>, u64)>;

impl Replica {
    pub fn new(
        member: Arc<dyn FleetMember>,
        shared: Arc<SyncQueues>,
        clock: fn() -> Moment,
    ) -> Self {
        Self {
            member,
            shared,
            clock,
            id: unique(),
            mirror: Mirror::default(),
            epoch: Vec::new(),
            cursor: 0,
            redis_time: (0, Instant::now()),
            batch: Batch::default(),
            skipped: 0,
        }
    }

    pub fn pending(&self) -> usize {
        self.batch.len() + self.shared.outbox.count() + self.shared.claim_queue.refunds()
    }

    pub fn take_skipped(&mut self) -> u64 {
        std::mem::take(&mut self.skipped)
    }

    /// Reads every record in Redis, and then writes back those that it lacks.
    pub fn catch_up(&mut self, redis: &mut impl MergeScript) -> Result<(), RedisError> {
        (self.epoch, self.cursor) = read(redis.merge(self.call("join", [unique().into()]))?)?;
        self.mirror.sweep(self.date());
        self.mirror.mark_unconfirmed();
        let mut page = b"0".to_vec();
        loop {
            let (next, texts, skipped) = read(redis.merge(self.call("scan", [page]))?)?;
            for (name, record) in self.decode(texts, skipped) {
                if record.as_ref().is_some_and(|it| self.mirror.is_plausible(&name, it)) {
                    self.apply_record(&name, record);
                }
            }
            page = next;
            if page == b"0" {
                break;
            }
        }
        loop {
            let unconfirmed = self.mirror.take_unconfirmed(BATCH);
            if unconfirmed.is_empty() {
                return Ok(());
            }
            let mut call = self.round_call(None, None);
            call.extend(unconfirmed.iter().flat_map(|(name, change)| change_verb(name, change)));
            // If Redis has been emptied again, the next round finds that out too.
            let Some((.., texts, _, skipped)) = read::<Reply>(redis.merge(call)?)? else {
                return Ok(());
            };
            for (name, record) in self.decode(texts, skipped) {
                self.apply_record(&name, record);
            }
        }
    }

    /// Sends local changes and receives those of other proxies.
    pub fn round(
        &mut self,
        redis: &mut impl MergeScript,
        usage: &[LimiterUsage],
    ) -> Result<Progress, RedisError> {
        let is_retry = self.batch.len() > 0;
        let claims = if is_retry { Vec::new() } else { self.fill_batch() };
        let (call, asked) = (self.request(&claims, usage), (self.clock)());
        let reply = redis.merge(call).and_then(read::<Reply>);
        let Ok(Some((cursor, feed_has_more, micros, texts, debts, skipped))) = reply else {
            // Redis may or may not have applied the claims, so they are refunded.
            for Claim { ticket, mark, .. } in claims {
                self.shared.claim_queue.refund(Refund { ticket, mark });
            }
            return reply.map(|_| Progress::Lost);
        };
        let was_full = self.batch.len() >= BATCH;
        self.batch = Batch { number: self.batch.number, ..Batch::default() };
        (self.cursor, self.redis_time) = (cursor, (micros, Instant::now()));
        let records = self.decode(texts, skipped);
        records.iter().for_each(|(name, record)| self.apply_record(name, record.clone()));
        for claim in claims {
            let entry = records.get(&claim.ticket).and_then(|it| it.as_ref()?.entry.as_ref());
            self.shared.claim_queue.settle(claim, entry.map(|entry| &entry.value));
        }
        for (used, debt) in usage.iter().zip(debts) {
            used.limiter.set_full_at(&used.key, asked + Duration::from_micros(debt));
        }
        self.mirror.sweep(self.date());
        Ok(if feed_has_more || was_full || is_retry { Progress::Behind } else { Progress::InSync })
    }

    /// Starts the next batch, and returns the claims to send with it. Claims are never resent.
    fn fill_batch(&mut self) -> Vec<Claim> {
        let SyncQueues { outbox, claim_queue, .. } = &*self.shared;
        // Claims are taken first, so that no earlier refund is left for a later batch.
        let claims = claim_queue.take_claims();
        self.batch.number += 1;
        self.batch.refunds = claim_queue.take_refunds(BATCH);
        self.batch.changes = outbox.take(BATCH);
        claims
    }

    fn request(&self, claims: &[Claim], usage: &[LimiterUsage]) -> Vec<Vec<u8>> {
        let Batch { number, changes, refunds } = &self.batch;
        let number = (self.batch.len() + claims.len() > 0).then_some(*number);
        let mut call = self.round_call(number, Some(self.cursor));
        call.extend(changes.iter().flat_map(|(name, change)| change_verb(name, change)));
        for Refund { ticket, mark } in refunds {
            call.extend([b"refund".into(), ticket.encode(), encode_value(mark)]);
        }
        for Claim { ticket, mark, expires, made, .. } in claims {
            let (micros, then) = self.redis_time;
            let left = (*made + CLAIM_TIMEOUT).saturating_duration_since(then);
            let deadline = format!("{} ", u128::from(micros) + left.as_micros());
            let entry = Entry { value: mark.clone(), ends: *expires };
            let record = Record::of(entry, self.shared.outbox.stamp(self.date())).encode();
            call.extend([b"claim".into(), ticket.encode(), [deadline.into(), record].concat()]);
        }
        for LimiterUsage { limiter, key, rate, cost, since } in usage {
            let name = [format!("limit:{}:{rate}:", limiter.name()).as_bytes(), key].concat();
            let age = (self.clock)() - *since;
            let argument = format!("{} {}", cost.as_micros(), age.as_micros());
            call.extend([b"spend".into(), name, argument.into()]);
        }
        call
    }

    /// Treats an invalid record as missing, and counts it with those that Redis `skipped`.
    fn decode(&mut self, texts: Texts, skipped: u64) -> BTreeMap<Name, Option<Record>> {
        self.skipped = self.skipped.saturating_add(skipped);
        let mut records = BTreeMap::new();
        for (name, text) in texts {
            let (name, record) = (Name::decode(&name), Record::decode(&text));
            if name.is_none() || (record.is_none() && !text.is_empty()) {
                self.skipped = self.skipped.saturating_add(1);
            }
            records.extend(name.map(|name| (name, record)));
        }
        records
    }

    fn apply_record(&mut self, name: &Name, record: Option<Record>) {
        let (date, outbox) = (self.date(), &self.shared.outbox);
        record.iter().for_each(|record| outbox.observe_stamp(record, date));
        // The record may predate the change in flight. The reply to the batch will include it.
        if self.batch.changes.contains_key(name) {
            return;
        }
        let entry = record.as_ref().and_then(|record| record.entry.clone());
        self.mirror.remember(name, record);
        if let Some(client) = apply_remote(&self.member.store().tables, outbox, name, entry, date) {
            self.member.close_sessions_of(client);
        }
    }

    fn round_call(&self, batch: Option<u64>, cursor: Option<u64>) -> Vec<Vec<u8>> {
        let text = |number: Option<u64>| number.map_or_else(Vec::new, |it| it.to_string().into());
        self.call("round", [self.epoch.clone(), self.id.clone().into(), text(batch), text(cursor)])
    }

    fn call(&self, function: &str, rest: impl IntoIterator<Item = Vec<u8>>) -> Vec<Vec<u8>> {
        [function.into(), millis(self.date()).to_string().into()].into_iter().chain(rest).collect()
    }

    fn date(&self) -> Duration {
        self.member.store().calendar.unix((self.clock)())
    }
}

impl Batch {
    fn len(&self) -> usize {
        self.changes.len() + self.refunds.len()
    }
}

fn change_verb(name: &Name, change: &Change) -> [Vec<u8>; 3] {
    match change {
        Change::Put(record) => [b"put".into(), name.encode(), record.encode()],
        Change::Add { amount, ends } => {
            [b"add".into(), name.encode(), format!("{amount} {}", millis(*ends)).into()]
        }
    }
}
