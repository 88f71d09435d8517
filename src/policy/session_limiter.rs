//! Limits a route's sessions, and evicts provisional ones. All workers share a route's limiter.
//! Forwarding a packet does not lock it.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ipnet::IpNet;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::descriptors::{DescriptorAccount, DescriptorPool, descriptors_for};
use super::limiter_table::{Allowance, LimiterTable};
use super::limits::IpLimits;
use super::replies::ReplyKind;
use super::reply_budget::{NetworkBudget, ReplyBudget, ReplyLimit};
use crate::model::{Bucket, Moment, Reason, SessionInfo, Transport};
use crate::registry::{Command, Mailbox, Message};

#[derive(Default)]
pub struct SessionLimiter(Mutex<State>);

#[derive(Default)]
struct State {
    draining: bool,
    descriptors: DescriptorAccount,
    holders: HashMap<u64, PermitHolder>,
    by_source: HashMap<Source, BTreeSet<u64>>,
    /// Session ids count up, so the first of each is the oldest.
    provisional: BTreeSet<u64>,
    provisional_by_source: BTreeSet<(Source, u64)>,
    /// By [`Source::forgeable`], so that forged sources can fill only their own.
    accounts: [LimiterTable<IpAddr, Account>; 2],
    reply_budgets: LimiterTable<IpAddr, NetworkBudget>,
}

/// Whom per-IP limits apply to: an IPv4 address, or an IPv6 /64.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Source {
    network: IpAddr,
    /// UDP is counted apart, or forged datagrams could use up a WebSocket player's allowance.
    forgeable: bool,
}

impl Source {
    fn new(ip: IpAddr, forgeable: bool) -> Self {
        Self { network: client_prefix(ip), forgeable }
    }

    /// How many file descriptors a session from here takes.
    fn descriptors(self) -> u64 {
        descriptors_for(if self.forgeable { Transport::Udp } else { Transport::Tcp })
    }
}

/// The most sessions on the route, and from one source.
#[derive(Clone, Copy)]
struct Caps {
    route: Option<u64>,
    source: Option<u64>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Account {
    connects: Bucket,
    packets: Bucket,
}

impl Allowance for Account {
    fn is_idle(&self, now: Moment) -> bool {
        self.connects.is_full(now) && self.packets.is_full(now)
    }
}

struct PermitHolder {
    source: Source,
    /// As it first connected.
    client: SocketAddr,
    mailbox: Arc<Mailbox>,
}

impl PermitHolder {
    fn close(&self, reason: &Reason) {
        self.mailbox.send(Command::Close(reason.clone()).into());
    }
}

/// A client that the limits would let in. Scripts run before it acquires a permit, so that
/// a client that they refuse evicts nobody.
pub struct Reservation {
    limiter: Arc<SessionLimiter>,
    id: u64,
    client: SocketAddr,
    source: Source,
    caps: Caps,
    limits: IpLimits,
    account: Option<Arc<Account>>,
    reply_budget: Option<Box<ReplyBudget>>,
}

/// A session's place on its route, given up when it is dropped.
pub struct Permit {
    holder: Reservation,
    provisional: bool,
    verified: bool,
    mailbox: Arc<Mailbox>,
}

#[derive(Serialize, Deserialize)]
pub struct SavedPermit {
    provisional: bool,
    verified: bool,
    /// What the client's address has spent.
    account: Option<Account>,
}

/// One more descriptor of the route's, which is given back when this is dropped.
pub struct DescriptorLoan(Arc<SessionLimiter>);

impl Drop for DescriptorLoan {
    fn drop(&mut self) {
        self.0.0.lock().descriptors.release(1);
    }
}

impl SessionLimiter {
    pub fn new(pool: &Arc<DescriptorPool>) -> Self {
        Self(Mutex::new(State { descriptors: pool.open_account(), ..State::default() }))
    }

    pub fn reserve(
        self: &Arc<Self>,
        client: &SessionInfo,
        route_cap: Option<u64>,
        limits: IpLimits,
        now: Moment,
    ) -> Result<Reservation, Reason> {
        let (ip, forgeable) = (client.client.ip(), client.transport == Transport::Udp);
        let source = Source::new(ip, forgeable);
        let mut state = self.0.lock();
        let account = state.account(source, limits, now)?;
        charge_connect(account.as_deref(), limits, now)?;
        let caps = Caps { route: route_cap, source: limits.sessions };
        state.evictions(source, caps)?;
        let reply_budget = state.reply_budget(ip, limits.replies.filter(|_| forgeable), now)?;
        let (limiter, id, client) = (self.clone(), client.id, client.client);
        Ok(Reservation { limiter, id, client, source, caps, limits, account, reply_budget })
    }

    /// Gives a session of an earlier process its place. As in a reload, caps hold only for newcomers.
    pub fn restore(
        self: &Arc<Self>,
        &SessionInfo { id, client, transport, .. }: &SessionInfo,
        SavedPermit { provisional, verified, account }: SavedPermit,
        limits: IpLimits,
        mailbox: Arc<Mailbox>,
        now: Moment,
    ) -> Result<Permit, Reason> {
        let source = Source::new(client.ip(), transport == Transport::Udp);
        self.0.lock().insert(
            id,
            PermitHolder { source, client, mailbox: mailbox.clone() },
            provisional,
        );
        let (limiter, caps) = (self.clone(), Caps { route: None, source: None });
        let holder = Reservation {
            limiter,
            id,
            client,
            source,
            caps,
            limits,
            account: None,
            reply_budget: None,
        };
        let mut permit = Permit { holder, provisional, verified, mailbox };
        permit.set_limits(client.ip(), limits, now)?;
        if let Some((account, spent)) = permit.holder.account.as_ref().zip(account) {
            account.connects.drain_until(spent.connects.full_at());
            account.packets.drain_until(spent.packets.full_at());
        }
        Ok(permit)
    }

    /// Refuses a newcomer that an earlier process has admitted by its own count of the sessions.
    pub fn check_caps(
        &self,
        client: &SessionInfo,
        route_cap: Option<u64>,
        limits: IpLimits,
    ) -> Result<(), Reason> {
        let source = Source::new(client.client.ip(), client.transport == Transport::Udp);
        self.0.lock().room(source, Caps { route: route_cap, source: limits.sessions }).map(drop)
    }

    pub fn borrow_descriptor(self: &Arc<Self>) -> Option<DescriptorLoan> {
        let descriptors = &self.0.lock().descriptors;
        descriptors.has_room(1).then(|| descriptors.take(1)).map(|()| DescriptorLoan(self.clone()))
    }

    pub fn sessions(&self) -> usize {
        self.0.lock().holders.len()
    }

    /// Refuses every client from now on.
    pub fn drain(&self) {
        self.0.lock().draining = true;
    }

    /// Sends every session of the route a message.
    pub fn broadcast(&self, message: impl Fn() -> Message) {
        self.0.lock().holders.values().for_each(|holder| holder.mailbox.send(message()));
    }

    pub fn mailboxes(&self) -> Vec<Arc<Mailbox>> {
        self.0.lock().holders.values().map(|holder| holder.mailbox.clone()).collect()
    }

    /// Closes the sessions of an IPv4 address or an IPv6 /64.
    pub fn close_address(&self, ip: IpAddr, reason: &Reason) {
        let state = self.0.lock();
        let sources = [false, true].map(|forgeable| Source::new(ip, forgeable));
        sources.into_iter().flat_map(|it| state.holders_at(it)).for_each(|it| it.close(reason));
    }

    /// Closes the sessions of one UDP address and port.
    pub fn close_udp_client(&self, client: SocketAddr, reason: &Reason) {
        let state = self.0.lock();
        let holders = state.holders_at(Source::new(client.ip(), true));
        holders.filter(|it| it.client == client).for_each(|it| it.close(reason));
    }
}

impl State {
    fn holders_at(&self, source: Source) -> impl Iterator<Item = &PermitHolder> {
        self.by_source.get(&source).into_iter().flatten().map(|id| &self.holders[id])
    }

    fn account(
        &mut self,
        source: Source,
        limits: IpLimits,
        now: Moment,
    ) -> Result<Option<Arc<Account>>, Reason> {
        let accounts = &mut self.accounts[usize::from(source.forgeable)];
        let is_limited = limits.connects.is_some() || limits.packets.is_some();
        is_limited.then(|| accounts.open(source.network, now)).transpose()
    }

    fn reply_budget(
        &mut self,
        ip: IpAddr,
        limit: Option<ReplyLimit>,
        now: Moment,
    ) -> Result<Option<Box<ReplyBudget>>, Reason> {
        let Some(limit) = limit else { return Ok(None) };
        Ok(Some(ReplyBudget::new(limit, self.reply_budgets.open(network(ip, 24, 56), now)?)))
    }

    /// Fails if there is no room for another session. Otherwise returns the one to evict, if any.
    fn room(&self, source: Source, caps: Caps) -> Result<Option<u64>, Reason> {
        if self.draining {
            return Err(Reason::Draining);
        }
        let from_source = self.by_source.get(&source).map_or(0, |ids| ids.len() as u64);
        if caps.source.is_some_and(|cap| from_source >= cap) {
            let oldest = self.provisional_by_source.range((source, 0)..=(source, u64::MAX)).next();
            return oldest.map(|&(_, id)| Some(id)).ok_or(Reason::IpSessionLimit);
        }
        if caps.route.is_some_and(|cap| self.holders.len() as u64 >= cap) {
            return self.provisional.first().map(|&id| Some(id)).ok_or(Reason::SessionLimit);
        }
        Ok(None)
    }

    /// The sessions to evict, so that one more fits under the caps and has its descriptors.
    fn evictions(&self, source: Source, caps: Caps) -> Result<Vec<u64>, Reason> {
        let over_cap = self.room(source, caps)?;
        if self.descriptors.has_room(source.descriptors()) {
            return Ok(Vec::from_iter(over_cap));
        }
        // A provisional session holds one descriptor.
        let needed = source.descriptors() as usize;
        let others = self.provisional.iter().copied().filter(|&id| Some(id) != over_cap);
        let evicted: Vec<_> = over_cap.into_iter().chain(others).take(needed).collect();
        if evicted.len() < needed { Err(Reason::SessionLimit) } else { Ok(evicted) }
    }

    fn insert(&mut self, id: u64, holder: PermitHolder, is_provisional: bool) {
        if is_provisional {
            self.provisional.insert(id);
            self.provisional_by_source.insert((holder.source, id));
        }
        self.descriptors.take(holder.source.descriptors());
        self.by_source.entry(holder.source).or_default().insert(id);
        self.holders.insert(id, holder);
    }

    fn establish(&mut self, id: u64) {
        if self.provisional.remove(&id) {
            self.provisional_by_source.remove(&(self.holders[&id].source, id));
        }
    }

    fn remove(&mut self, id: u64) -> Option<PermitHolder> {
        self.establish(id);
        let holder = self.holders.remove(&id)?;
        self.descriptors.release(holder.source.descriptors());
        let neighbours = self.by_source.entry(holder.source).or_default();
        neighbours.remove(&id);
        if neighbours.is_empty() {
            self.by_source.remove(&holder.source);
        }
        Some(holder)
    }
}

impl Reservation {
    pub fn acquire(self, mailbox: Arc<Mailbox>) -> Result<Permit, Reason> {
        let (id, source) = (self.id, self.source);
        let mut state = self.limiter.0.lock();
        for id in state.evictions(source, self.caps)? {
            state.remove(id).inspect(|evicted| evicted.close(&Reason::Evicted));
        }
        state.insert(
            id,
            PermitHolder { source, client: self.client, mailbox: mailbox.clone() },
            source.forgeable,
        );
        drop(state);
        let provisional = source.forgeable;
        Ok(Permit { holder: self, provisional, verified: !provisional, mailbox })
    }
}

impl Permit {
    pub fn save(&self) -> SavedPermit {
        let account = self.holder.account.as_deref().cloned();
        SavedPermit { provisional: self.provisional, verified: self.verified, account }
    }

    /// Whether the session can still be evicted to make room for a new client.
    pub fn is_provisional(&self) -> bool {
        self.provisional
    }

    /// Whether the client has proved that its address is not forged.
    pub fn is_verified(&self) -> bool {
        self.verified
    }

    /// Ends the session's provisional stage, so that it is no longer evicted.
    pub fn establish(&mut self) {
        if std::mem::take(&mut self.provisional) {
            self.holder.limiter.0.lock().establish(self.holder.id);
        }
    }

    pub fn verify(&mut self) {
        (self.verified, self.holder.reply_budget) = (true, None);
        self.establish();
    }

    /// Puts the session under other limits. What its address has spent stays spent.
    pub fn set_limits(&mut self, ip: IpAddr, limits: IpLimits, now: Moment) -> Result<(), Reason> {
        let holder = &mut self.holder;
        let mut state = holder.limiter.0.lock();
        holder.account = state.account(holder.source, limits, now)?;
        holder.reply_budget =
            state.reply_budget(ip, limits.replies.filter(|_| !self.verified), now)?;
        holder.limits = limits;
        Ok(())
    }

    /// Moves the permit to a client's new address, which is charged as for any new connection.
    pub fn move_to(&mut self, ip: IpAddr, limits: IpLimits, now: Moment) -> Result<(), Reason> {
        let (holder, source) = (&mut self.holder, Source::new(ip, false));
        let mut state = holder.limiter.0.lock();
        let account = state.account(source, limits, now)?;
        charge_connect(account.as_deref(), limits, now)?;
        if source != holder.source {
            state.room(source, Caps { route: None, source: limits.sessions })?;
            state.remove(holder.id);
            let (client, mailbox) = (holder.client, self.mailbox.clone());
            state.insert(holder.id, PermitHolder { source, client, mailbox }, false);
        }
        (holder.source, holder.limits, holder.account) = (source, limits, account);
        Ok(())
    }

    /// Charges a packet to the client's address. `factor` is as for the session's own limit.
    pub fn charge_packet(&self, factor: u32, now: Moment) -> Result<(), Reason> {
        match (&self.holder.account, self.holder.limits.packets) {
            (Some(account), Some(limit)) if !account.packets.take(1, limit.rate(factor), now) => {
                Err(Reason::IpPacketRate)
            }
            _ => Ok(()),
        }
    }

    pub fn has_reply_budget(&self) -> bool {
        self.holder.reply_budget.is_some()
    }

    /// Charges a reply to the client's network, until the session is verified.
    pub fn charge_reply(&self, size: usize, kind: ReplyKind, now: Moment) -> Result<(), Reason> {
        match &self.holder.reply_budget {
            Some(budget) if !budget.charge(size, kind, self.provisional, now) => {
                Err(Reason::ProvisionalBudget)
            }
            _ => Ok(()),
        }
    }

    pub fn mailbox(&self) -> &Arc<Mailbox> {
        &self.mailbox
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.holder.limiter.0.lock().remove(self.holder.id);
    }
}

fn charge_connect(account: Option<&Account>, limits: IpLimits, now: Moment) -> Result<(), Reason> {
    match account.zip(limits.connects) {
        Some((account, rate)) if !account.connects.take(1, rate, now) => Err(Reason::ConnectRate),
        _ => Ok(()),
    }
}

/// What one subscriber has: an IPv4 address, or an IPv6 /64.
pub fn client_prefix(ip: IpAddr) -> IpAddr {
    network(ip.to_canonical(), 32, 64)
}

fn network(ip: IpAddr, ipv4_bits: u8, ipv6_bits: u8) -> IpAddr {
    IpNet::new_assert(ip, if ip.is_ipv4() { ipv4_bits } else { ipv6_bits }).network()
}

#[cfg(test)]
mod tests;
