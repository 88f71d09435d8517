//! One peer's stay at the rendezvous: as a host, as a join, or to read the list.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use prometheus::IntGauge;
use quinn::{Connection, Incoming, VarInt};
use subtle::ConstantTimeEq;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::circuits::{Circuits, End, Hold};
use super::limits::{Cap, relay_rate};
use super::{Latest, Settings};
use crate::config;
use crate::metrics::RendezvousMetrics;
use crate::model::{Game, GameName, Invite, JoinPolicy, Rate, Throttle};
use crate::pipeline::SharedState;
use crate::relay::{Hosted, Hosts, PendingConnections, clock};
use crate::rendezvous::frame::Circuit;
use crate::rendezvous::keys::Fingerprint;
use crate::rendezvous::protocol::{
    Channel, Consent, Introduction, LOCAL_ADDRESSES, PATIENCE, Refusal, Reply, Request,
};
use crate::transport::bind::unmapped;
use crate::transport::reverse_tunnel::ReverseTunnel;

/// How many peers may be saying what they want, or hearing the last answer.
const WAITING: usize = 256;
/// Less than a join waits, so that it hears whose fault the silence is.
const HOSTS_TURN: Duration = Duration::from_secs(4);
/// How long a host or a join may outlast a ban of its address.
const BAN_CHECK: Duration = Duration::from_secs(1);
const ARRIVAL_LINES: Rate = Rate::new(10.0, 256.0);

pub struct Desk {
    pub circuits: Circuits,
    pub metrics: RendezvousMetrics,
    settings: watch::Receiver<Latest>,
    shared: Arc<SharedState>,
    hosts: Arc<Hosts>,
    pending: Rc<PendingConnections>,
    refusals: Throttle,
    arrivals: Throttle,
}

struct Visitor {
    quic: Connection,
    channel: Channel,
    key: Fingerprint,
    address: SocketAddr,
}

/// Counts in a gauge until it is dropped.
struct Present<'a>(&'a IntGauge);

impl Desk {
    pub fn new(
        settings: watch::Receiver<Latest>,
        shared: Arc<SharedState>,
        hosts: Arc<Hosts>,
    ) -> Rc<Self> {
        let metrics = shared.metrics.rendezvous();
        // An alert on a rise needs the series to be there before it.
        Refusal::ALL.iter().for_each(|it| drop(metrics.refused.with_label_values(&[it.label()])));
        Rc::new(Self {
            circuits: Circuits::new(metrics.clone()),
            metrics,
            settings,
            shared,
            hosts,
            pending: PendingConnections::new(WAITING),
            refusals: Throttle::for_trouble(),
            arrivals: Throttle::new(ARRIVAL_LINES),
        })
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.borrow().clone().expect("the desk opens with the first settings")
    }

    pub async fn attend(self: Rc<Self>, incoming: Incoming) {
        let Some((mut visitor, request)) = self.briefly(self.greet(incoming)).await else { return };
        let outcome = match request {
            _ if self.is_banned(visitor.address) => Err(Refusal::Banned),
            Some(Request::Host { token, game, public }) => {
                let policy = if public { JoinPolicy::Public } else { JoinPolicy::RoutesOnly };
                self.host(&mut visitor, &token, game, policy).await
            }
            Some(Request::HostByInvite { token, game, invite }) => {
                self.host(&mut visitor, &token, game, JoinPolicy::Invited(invite)).await
            }
            Some(_) if !self.settings().config.allow_join => Err(Refusal::JoinDenied),
            Some(Request::Join { name, circuit, local, invite }) => {
                let quic = visitor.quic.clone();
                let stay = self.join(&mut visitor, &name, invite.as_ref(), circuit, local);
                without_datagrams(&quic, stay).await.unwrap_or(Ok(()))
            }
            Some(Request::List) => return self.list(&mut visitor).await,
            None => Err(Refusal::BadRequest),
        };
        if let Err(refusal) = outcome {
            self.refuse(&mut visitor, refusal).await;
        }
        visitor.quic.close(0_u8.into(), b"");
    }

    async fn greet(&self, incoming: Incoming) -> Option<(Visitor, Option<Request>)> {
        let quic = incoming.accept_with(self.settings().quic.clone()).ok()?.await.ok()?;
        let (key, address) = (Fingerprint::of_peer(&quic)?, unmapped(quic.remote_address()));
        let mut channel = Channel(without_datagrams(&quic, quic.accept_bi()).await?.ok()?);
        let request = without_datagrams(&quic, channel.receive()).await?;
        quic.close_reason().is_none().then(|| (Visitor { quic, channel, key, address }, request))
    }

    async fn host(
        &self,
        host: &mut Visitor,
        token: &str,
        game: Game,
        policy: JoinPolicy,
    ) -> Result<(), Refusal> {
        let has_token = |config: &config::Rendezvous| {
            bool::from(config.token.0.as_bytes().ct_eq(token.as_bytes()))
        };
        if !has_token(&self.settings().config) {
            return Err(Refusal::TokenUnknown);
        }
        game.check().map_err(|_| Refusal::BadRequest)?;
        if let JoinPolicy::Invited(invite) = &policy {
            invite.check().map_err(|_| Refusal::BadRequest)?;
        }
        self.make_room(host, &game.name)?;
        host.quic.set_receive_window(VarInt::MAX);
        let line = ReverseTunnel::new(host.quic.clone(), game.transport);
        let (listing, _present) =
            (self.hosts.list(game, policy, line), Present::new(&self.metrics.hosts));
        let hosted = &listing.hosted;
        self.announce("host registered", hosted);
        let count_players = async {
            host.channel.send(&Reply::Hosting).await;
            while let Some(players) = host.channel.receive().await {
                hosted.set_players(players);
                tokio::task::coop::consume_budget().await;
            }
        };
        tokio::select! {
            () = count_players => {}
            () = hosted.line.run() => {}
            () = self.reloaded_without(has_token) => {}
            () = self.banned(host.address) => {}
        }
        self.announce("host left", hosted);
        Ok(())
    }

    /// A host that has lost its connection may be back before we have noticed. No other gets its name.
    fn make_room(&self, host: &Visitor, name: &GameName) -> Result<(), Refusal> {
        let earlier = self.hosts.find(name);
        if earlier.as_ref().is_some_and(|it| Fingerprint::of_peer(&it.line.quic) != Some(host.key))
        {
            return Err(Refusal::NameTaken);
        }
        let others = self.hosts.all().into_iter().filter(|other| other.name() != name);
        let cap = Cap::on_hosts(&self.settings().config.limits);
        if !cap.has_room(host.address.ip(), others.map(|other| other.line.peer().ip())) {
            return Err(Refusal::HostLimit);
        }
        earlier.inspect(|earlier| earlier.line.quic.close(0_u8.into(), b""));
        Ok(())
    }

    async fn join(
        &self,
        join: &mut Visitor,
        name: &GameName,
        invite: Option<&Invite>,
        circuit: Circuit,
        local: Vec<SocketAddr>,
    ) -> Result<(), Refusal> {
        // This comes first, because any other refusal would show that the game exists.
        let hosted = self.hosts.find(name).filter(|hosted| hosted.join_policy.admits(invite));
        let hosted = hosted.ok_or(Refusal::NameUnknown)?;
        let hold = self.open_circuit(circuit, join, &hosted.line)?;
        let introduced = timeout(HOSTS_TURN, introduce(join, &hosted.line, circuit, local));
        let host = introduced.await.ok().flatten().ok_or(Refusal::HostSilent)??;
        let _present = Present::new(&self.metrics.joins);
        let count_punch = async {
            join.channel.send(&Reply::Joined { transport: hosted.transport(), host }).await?;
            let is_direct: bool = join.channel.receive().await?;
            if is_direct { &self.metrics.direct } else { &self.metrics.relayed }.inc();
            Some(join.quic.closed().await)
        };
        tokio::select! {
            _ = count_punch => {}
            () = hold.moved() => {}
            _ = hosted.line.quic.closed() => {}
            () = self.reloaded_without(|config| config.allow_join) => {}
            () = self.banned(join.address) => {}
        }
        Ok(())
    }

    fn open_circuit(
        &self,
        circuit: Circuit,
        join: &Visitor,
        host: &ReverseTunnel,
    ) -> Result<Hold<'_>, Refusal> {
        let limits = self.settings().config.limits;
        let others = self.circuits.joins_besides(circuit).into_iter();
        if !Cap::on_joins(&limits).has_room(join.address.ip(), others) {
            return Err(Refusal::JoinLimit);
        }
        let ends = [&join.quic, &host.quic]
            .map(|quic| End { address: unmapped(quic.remote_address()), local: quic.local_ip() });
        self.circuits.open(circuit, join.key, ends, relay_rate(&limits)).ok_or(Refusal::BadRequest)
    }

    async fn list(&self, visitor: &mut Visitor) {
        let public = self.hosts.all().into_iter().filter(|hosted| hosted.join_policy.admits(None));
        let games = public.map(|hosted| Reply::Game(hosted.game()));
        self.last_words(visitor, games.chain([Reply::End])).await;
    }

    async fn refuse(&self, visitor: &mut Visitor, refusal: Refusal) {
        let reason = refusal.label();
        self.metrics.refused.with_label_values(&[&reason]).inc();
        if let Some(suppressed) = self.refusals.admit(clock::now()) {
            warn!(client = %visitor.address, reason, suppressed, "refused at the rendezvous: {refusal}");
        }
        self.last_words(visitor, [Reply::Refused(refusal)]).await;
    }

    /// The visitor closes the connection once it has them.
    async fn last_words(&self, visitor: &mut Visitor, replies: impl IntoIterator<Item = Reply>) {
        let Visitor { quic, channel, .. } = visitor;
        let say = async {
            for reply in replies {
                channel.send(&reply).await?;
            }
            Some(quic.closed().await)
        };
        self.briefly(without_datagrams(quic, say)).await;
    }

    /// Gives up on `work` when it takes too long, or too many others have begun since.
    async fn briefly<T>(&self, work: impl Future<Output = Option<T>>) -> Option<T> {
        let (_place, overdue) = self.pending.enter(Some(PATIENCE));
        tokio::select! {
            done = work => done,
            () = overdue => None,
        }
    }

    async fn reloaded_without(&self, holds: impl Fn(&config::Rendezvous) -> bool) {
        let fails = |latest: &Latest| latest.as_ref().is_some_and(|it| !holds(&it.config));
        let _ = self.settings.clone().wait_for(fails).await;
    }

    async fn banned(&self, address: SocketAddr) {
        while !self.is_banned(address) {
            sleep(BAN_CHECK).await;
        }
    }

    fn is_banned(&self, address: SocketAddr) -> bool {
        self.shared.store.is_banned(address.ip(), clock::now())
    }

    fn announce(&self, event: &str, hosted: &Hosted) {
        if let Some(suppressed) = self.arrivals.admit(clock::now()) {
            let join = hosted.join_policy.label();
            info!(name = %hosted.name(), client = %hosted.line.peer(), join, suppressed, "{event}");
        }
    }
}

/// Only a registered host has any business sending datagrams. Unread ones would pile up.
async fn without_datagrams<T>(quic: &Connection, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        done = work => Some(done),
        _ = quic.read_datagram() => None,
    }
}

/// Tells the host of a join, and gives what the join is to be told. Nothing if the host has left.
async fn introduce(
    join: &Visitor,
    host: &ReverseTunnel,
    circuit: Circuit,
    local: Vec<SocketAddr>,
) -> Option<Result<Introduction, Refusal>> {
    let are_neighbours = join.address.ip() == host.peer().ip();
    let describe = |key, address, mut local: Vec<_>| {
        local.truncate(LOCAL_ADDRESSES);
        Introduction { circuit, key, address, local: are_neighbours.then_some(local) }
    };
    let mut channel = Channel(host.talk().await.ok()?);
    channel.send(&describe(join.key, join.address, local)).await?;
    let (consent, key) = (channel.receive::<Consent>().await?, Fingerprint::of_peer(&host.quic)?);
    Some(consent.map(|local| describe(key, host.peer(), local)).ok_or(Refusal::HostFull))
}

impl<'a> Present<'a> {
    fn new(gauge: &'a IntGauge) -> Self {
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for Present<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}
