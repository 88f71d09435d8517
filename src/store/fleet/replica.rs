//! This proxy's side of the conversation with `merge.lua`: catching up, and then round after round.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::connection::{Failure, Merger, read};
use super::desk::{Claim, PATIENCE, Refund};
use super::mirror::{Mirror, adopt};
use super::outbox::Change;
use super::record::{Name, Record, encode_value, millis};
use super::{Member, Shared, Spending, unique};
use crate::model::Moment;
use crate::store::table::Entry;

/// The most changes in one round, and the most refunds.
const BATCH: usize = 512;

pub struct Replica {
    member: Arc<dyn Member>,
    shared: Arc<Shared>,
    clock: fn() -> Moment,
    id: String,
    mirror: Mirror,
    /// Names the data that Redis has. It changes when Redis loses that.
    epoch: Vec<u8>,
    /// The last entry of the feed that has been read.
    cursor: u64,
    /// What Redis' clock said, in microseconds, no later than this instant.
    redis_time: (u64, Instant),
    batch: Batch,
    /// Values in Redis that no proxy wrote, met since they were last counted.
    skipped: u64,
}

/// Sent until it is answered. Redis acts on each number once.
#[derive(Default)]
struct Batch {
    number: u64,
    changes: BTreeMap<Name, Change>,
    refunds: Vec<Refund>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Progress {
    Level,
    /// There is more to send or to read.
    Behind,
    /// The feed cannot bring us up to date.
    Lost,
}

type Texts = Vec<(Vec<u8>, Vec<u8>)>;
/// The cursor, whether the feed goes on, Redis' time, records, a debt for each spending, and how
/// many values were skipped.
type Reply = Option<(u64, bool, u64, Texts, Vec<u64>, u64)>;

impl Replica {
    pub fn new(member: Arc<dyn Member>, shared: Arc<Shared>, clock: fn() -> Moment) -> Self {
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
        self.batch.len() + self.shared.outbox.count() + self.shared.desk.refunds()
    }

    pub fn take_skipped(&mut self) -> u64 {
        std::mem::take(&mut self.skipped)
    }

    /// Reads all that Redis has, and then puts back what it lacks.
    pub fn catch_up(&mut self, redis: &mut impl Merger) -> Result<(), Failure> {
        (self.epoch, self.cursor) = read(redis.merge(self.call("join", [unique().into()]))?)?;
        self.mirror.sweep(self.date());
        self.mirror.doubt_all();
        let mut page = b"0".to_vec();
        loop {
            let (next, texts, skipped) = read(redis.merge(self.call("scan", [page]))?)?;
            for (name, record) in self.decode(texts, skipped) {
                if record.as_ref().is_some_and(|it| self.mirror.is_plausible(&name, it)) {
                    self.learn(&name, record);
                }
            }
            page = next;
            if page == b"0" {
                break;
            }
        }
        loop {
            let doubted = self.mirror.take_doubted(BATCH);
            if doubted.is_empty() {
                return Ok(());
            }
            let mut call = self.round_call(None, None);
            call.extend(doubted.iter().flat_map(|(name, change)| change_verb(name, change)));
            // If Redis has been emptied again, the next round finds that out too.
            let Some((.., texts, _, skipped)) = read::<Reply>(redis.merge(call)?)? else {
                return Ok(());
            };
            for (name, record) in self.decode(texts, skipped) {
                self.learn(&name, record);
            }
        }
    }

    /// Sends what has happened here, and hears what has happened elsewhere.
    pub fn round(
        &mut self,
        redis: &mut impl Merger,
        spendings: &[Spending],
    ) -> Result<Progress, Failure> {
        let is_retry = self.batch.len() > 0;
        let claims = if is_retry { Vec::new() } else { self.fill_batch() };
        let (call, asked) = (self.request(&claims, spendings), (self.clock)());
        let reply = redis.merge(call).and_then(read::<Reply>);
        let Ok(Some((cursor, feed_goes_on, micros, texts, debts, skipped))) = reply else {
            // There is no telling whether they were made.
            for Claim { ticket, mark, .. } in claims {
                self.shared.desk.refund(Refund { ticket, mark });
            }
            return reply.map(|_| Progress::Lost);
        };
        let was_full = self.batch.len() >= BATCH;
        self.batch = Batch { number: self.batch.number, ..Batch::default() };
        (self.cursor, self.redis_time) = (cursor, (micros, Instant::now()));
        let records = self.decode(texts, skipped);
        records.iter().for_each(|(name, record)| self.learn(name, record.clone()));
        for claim in claims {
            let entry = records.get(&claim.ticket).and_then(|it| it.as_ref()?.entry.as_ref());
            self.shared.desk.settle(claim, entry.map(|entry| &entry.value));
        }
        for (spending, debt) in spendings.iter().zip(debts) {
            spending.limiter.settle(&spending.key, asked + Duration::from_micros(debt));
        }
        self.mirror.sweep(self.date());
        Ok(if feed_goes_on || was_full || is_retry { Progress::Behind } else { Progress::Level })
    }

    /// Gives the claims that go with it, which are sent only once.
    fn fill_batch(&mut self) -> Vec<Claim> {
        let Shared { outbox, desk } = &*self.shared;
        // Claims first, so that no refund from before one is left for a later batch.
        let claims = desk.take_claims();
        self.batch.number += 1;
        self.batch.refunds = desk.take_refunds(BATCH);
        self.batch.changes = outbox.take(BATCH);
        claims
    }

    fn request(&self, claims: &[Claim], spendings: &[Spending]) -> Vec<Vec<u8>> {
        let Batch { number, changes, refunds } = &self.batch;
        let number = (self.batch.len() + claims.len() > 0).then_some(*number);
        let mut call = self.round_call(number, Some(self.cursor));
        call.extend(changes.iter().flat_map(|(name, change)| change_verb(name, change)));
        for Refund { ticket, mark } in refunds {
            call.extend([b"refund".into(), ticket.encode(), encode_value(mark)]);
        }
        for Claim { ticket, mark, expires, made, .. } in claims {
            let (micros, then) = self.redis_time;
            let left = (*made + PATIENCE).saturating_duration_since(then);
            let deadline = format!("{} ", u128::from(micros) + left.as_micros());
            let entry = Entry { value: mark.clone(), ends: *expires };
            let record = Record::of(entry, self.shared.outbox.stamp(self.date())).encode();
            call.extend([b"claim".into(), ticket.encode(), [deadline.into(), record].concat()]);
        }
        for Spending { limiter, key, rate, cost, since } in spendings {
            let name = [format!("limit:{}:{rate}:", limiter.name()).as_bytes(), key].concat();
            let age = (self.clock)() - *since;
            let argument = format!("{} {}", cost.as_micros(), age.as_micros());
            call.extend([b"spend".into(), name, argument.into()]);
        }
        call
    }

    /// A record that cannot be read is as good as none. It is counted with those that Redis `skipped`.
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

    fn learn(&mut self, name: &Name, record: Option<Record>) {
        let (date, outbox) = (self.date(), &self.shared.outbox);
        record.iter().for_each(|record| outbox.witness(record, date));
        // The record may or may not have our change in it. The batch's answer will.
        if self.batch.changes.contains_key(name) {
            return;
        }
        let entry = record.as_ref().and_then(|record| record.entry.clone());
        self.mirror.remember(name, record);
        if let Some(client) = adopt(&self.member.store().tables, outbox, name, entry, date) {
            self.member.expel(client);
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
