//! Serves a peer's control connection: registering a host, introducing a join, or listing the
//! games.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use quinn::{Connection, Incoming, VarInt};
use strum::IntoEnumIterator;
use subtle::ConstantTimeEq;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::circuits::{CircuitEnd, Circuits};
use super::limits::{Cap, relay_rate};
use super::{Latest, Settings};
use crate::config;
use crate::metrics::{GaugeGuard, RendezvousMetrics};
use crate::model::{Game, GameName, Invite, JoinPolicy, Rate, Throttle};
use crate::pipeline::SharedState;
use crate::relay::{HostRegistry, PendingConnections, RegisteredHost, clock};
use crate::rendezvous::frame::Circuit;
use crate::rendezvous::keys::Fingerprint;
use crate::rendezvous::protocol::{
    Consent, ControlStream, LOCAL_ADDRESSES, PeerIntroduction, REQUEST_TIMEOUT, RendezvousRefusal,
    Reply, Request,
};
use crate::transport::bind::unmapped;
use crate::transport::reverse_tunnel::ReverseTunnel;

/// How many peers may be sending their request, or receiving their final reply.
const WAITING: usize = 256;
/// How long a host has to answer an introduction. It is shorter than the join's timeout, so the
/// join learns that the host was silent.
const HOST_TIMEOUT: Duration = Duration::from_secs(4);
/// How long a host or a join may outlast a ban of its address.
const BAN_CHECK: Duration = Duration::from_secs(1);
const ARRIVAL_LINES: Rate = Rate::new(10.0, 256.0);

pub struct ControlServer {
    pub circuits: Circuits,
    pub metrics: RendezvousMetrics,
    settings: watch::Receiver<Latest>,
    shared: Arc<SharedState>,
    hosts: Arc<HostRegistry>,
    pending: Rc<PendingConnections>,
    refusals: Throttle,
    arrivals: Throttle,
}

struct Peer {
    quic: Connection,
    channel: ControlStream,
    key: Fingerprint,
    address: SocketAddr,
}

impl ControlServer {
    pub fn new(
        settings: watch::Receiver<Latest>,
        shared: Arc<SharedState>,
        hosts: Arc<HostRegistry>,
    ) -> Rc<Self> {
        let metrics = shared.metrics.rendezvous();
        // An alert on a rise needs the series to be there before it.
        for refusal in RendezvousRefusal::iter() {
            shared.metrics.rendezvous_refusals(refusal.into());
        }
        Rc::new(Self {
            circuits: Circuits::new(metrics.clone()),
            metrics,
            settings,
            shared,
            hosts,
            pending: PendingConnections::new(WAITING),
            refusals: Throttle::for_warnings(),
            arrivals: Throttle::new(ARRIVAL_LINES),
        })
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.borrow().clone().expect("the control server starts after the first settings")
    }

    pub async fn serve_peer(self: Rc<Self>, incoming: Incoming) {
        let Some((mut peer, request)) = self.while_pending(self.read_request(incoming)).await
        else {
            return;
        };
        let outcome = match request {
            _ if self.is_banned(peer.address) => Err(RendezvousRefusal::Banned),
            Some(Request::Host { token, game, public }) => {
                let policy = if public { JoinPolicy::Public } else { JoinPolicy::RoutesOnly };
                self.host(&mut peer, &token, game, policy).await
            }
            Some(Request::HostByInvite { token, game, invite }) => {
                self.host(&mut peer, &token, game, JoinPolicy::Invited(invite)).await
            }
            Some(_) if !self.settings().config.allow_join => Err(RendezvousRefusal::JoinDenied),
            Some(Request::Join { name, circuit, local, invite }) => {
                let quic = peer.quic.clone();
                let stay = self.join(&mut peer, &name, invite.as_ref(), circuit, local);
                without_datagrams(&quic, stay).await.unwrap_or(Ok(()))
            }
            Some(Request::List) => return self.list(&mut peer).await,
            None => Err(RendezvousRefusal::BadRequest),
        };
        if let Err(refusal) = outcome {
            self.refuse(&mut peer, refusal).await;
        }
        peer.quic.close(0_u8.into(), b"");
    }

    async fn read_request(&self, incoming: Incoming) -> Option<(Peer, Option<Request>)> {
        let quic = incoming.accept_with(self.settings().quic.clone()).ok()?.await.ok()?;
        let (key, address) = (Fingerprint::of_peer(&quic)?, unmapped(quic.remote_address()));
        let mut channel = ControlStream(without_datagrams(&quic, quic.accept_bi()).await?.ok()?);
        let request = without_datagrams(&quic, channel.receive()).await?;
        quic.close_reason().is_none().then(|| (Peer { quic, channel, key, address }, request))
    }

    async fn host(
        &self,
        host: &mut Peer,
        token: &str,
        game: Game,
        policy: JoinPolicy,
    ) -> Result<(), RendezvousRefusal> {
        let has_token = |config: &config::Rendezvous| {
            bool::from(config.token.0.as_bytes().ct_eq(token.as_bytes()))
        };
        if !has_token(&self.settings().config) {
            return Err(RendezvousRefusal::TokenUnknown);
        }
        game.check().map_err(|_| RendezvousRefusal::BadRequest)?;
        if let JoinPolicy::Invited(invite) = &policy {
            invite.check().map_err(|_| RendezvousRefusal::BadRequest)?;
        }
        self.make_room(host, &game.name)?;
        host.quic.set_receive_window(VarInt::MAX);
        let tunnel = ReverseTunnel::new(host.quic.clone(), game.transport);
        let (listing, _counted) =
            (self.hosts.list(game, policy, tunnel), GaugeGuard::new(&self.metrics.hosts));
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
            () = hosted.tunnel.run() => {}
            () = self.reloaded_without(has_token) => {}
            () = self.banned(host.address) => {}
        }
        self.announce("host left", hosted);
        Ok(())
    }

    /// Lets a host replace its own stale registration, since it may reconnect before the old
    /// connection times out. No other key gets the name.
    fn make_room(&self, host: &Peer, name: &GameName) -> Result<(), RendezvousRefusal> {
        let earlier = self.hosts.find(name);
        let owner = earlier.as_ref().map(|it| Fingerprint::of_peer(&it.tunnel.quic));
        if owner.is_some_and(|owner| owner != Some(host.key)) {
            return Err(RendezvousRefusal::NameTaken);
        }
        let others = self.hosts.all().into_iter().filter(|other| other.name() != name);
        let cap = Cap::on_hosts(&self.settings().config.limits);
        if !cap.has_room(host.address.ip(), others.map(|other| other.tunnel.peer().ip())) {
            return Err(RendezvousRefusal::HostLimit);
        }
        earlier.inspect(|earlier| earlier.tunnel.quic.close(0_u8.into(), b""));
        Ok(())
    }

    async fn join(
        &self,
        join: &mut Peer,
        name: &GameName,
        invite: Option<&Invite>,
        circuit: Circuit,
        local: Vec<SocketAddr>,
    ) -> Result<(), RendezvousRefusal> {
        // This comes first, because any other refusal would show that the game exists.
        let hosted = self.hosts.find(name).filter(|hosted| hosted.join_policy.admits(invite));
        let hosted = hosted.ok_or(RendezvousRefusal::NameUnknown)?;
        let limits = self.settings().config.limits;
        let others = self.circuits.joins_besides(circuit).into_iter();
        if !Cap::on_joins(&limits).has_room(join.address.ip(), others) {
            return Err(RendezvousRefusal::JoinLimit);
        }
        let ends = [&join.quic, &hosted.tunnel.quic].map(|quic| CircuitEnd {
            address: unmapped(quic.remote_address()),
            local: quic.local_ip(),
        });
        let guard = self.circuits.open(circuit, join.key, ends, relay_rate(&limits));
        let guard = guard.ok_or(RendezvousRefusal::BadRequest)?;
        let introduced = timeout(HOST_TIMEOUT, introduce(join, &hosted.tunnel, circuit, local));
        let host = introduced.await.ok().flatten().ok_or(RendezvousRefusal::HostSilent)??;
        let _counted = GaugeGuard::new(&self.metrics.joins);
        let count_punch = async {
            join.channel.send(&Reply::Joined { transport: hosted.transport(), host }).await?;
            let is_direct: bool = join.channel.receive().await?;
            if is_direct { &self.metrics.direct } else { &self.metrics.relayed }.inc();
            Some(join.quic.closed().await)
        };
        tokio::select! {
            _ = count_punch => {}
            () = guard.moved() => {}
            _ = hosted.tunnel.quic.closed() => {}
            () = self.reloaded_without(|config| config.allow_join) => {}
            () = self.banned(join.address) => {}
        }
        Ok(())
    }

    async fn list(&self, peer: &mut Peer) {
        let public = self.hosts.all().into_iter().filter(|hosted| hosted.join_policy.admits(None));
        let games = public.map(|hosted| Reply::Game(hosted.game()));
        self.send_final_replies(peer, games.chain([Reply::End])).await;
    }

    async fn refuse(&self, peer: &mut Peer, refusal: RendezvousRefusal) {
        let reason: &str = refusal.into();
        self.shared.metrics.rendezvous_refusals(reason).inc();
        if let Some(suppressed) = self.refusals.admit(clock::now()) {
            warn!(client = %peer.address, reason, suppressed, "refused at the rendezvous: {refusal}");
        }
        self.send_final_replies(peer, [Reply::Refused(refusal)]).await;
    }

    /// Sends the replies, and waits for the peer to close the connection.
    async fn send_final_replies(&self, peer: &mut Peer, replies: impl IntoIterator<Item = Reply>) {
        let Peer { quic, channel, .. } = peer;
        let say = async {
            for reply in replies {
                channel.send(&reply).await?;
            }
            Some(quic.closed().await)
        };
        self.while_pending(without_datagrams(quic, say)).await;
    }

    /// Runs `work` in a pending slot, and gives up if that times out or is evicted.
    async fn while_pending<T>(&self, work: impl Future<Output = Option<T>>) -> Option<T> {
        let (_slot, expired) = self.pending.enter(Some(REQUEST_TIMEOUT));
        tokio::select! {
            done = work => done,
            () = expired => None,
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

    fn announce(&self, event: &str, hosted: &RegisteredHost) {
        if let Some(suppressed) = self.arrivals.admit(clock::now()) {
            let join = <&str>::from(&hosted.join_policy);
            info!(name = %hosted.name(), client = %hosted.tunnel.peer(), join, suppressed, "{event}");
        }
    }
}

/// Runs `work`, and gives up if the peer sends a datagram. Only a registered host may send them,
/// and unread ones would pile up.
async fn without_datagrams<T>(quic: &Connection, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        done = work => Some(done),
        _ = quic.read_datagram() => None,
    }
}

/// Introduces a join to the host, and returns the reply for the join, or `None` if the host has
/// left.
async fn introduce(
    join: &Peer,
    host: &ReverseTunnel,
    circuit: Circuit,
    local: Vec<SocketAddr>,
) -> Option<Result<PeerIntroduction, RendezvousRefusal>> {
    let are_neighbours = join.address.ip() == host.peer().ip();
    let describe = |key, address, mut local: Vec<_>| {
        local.truncate(LOCAL_ADDRESSES);
        PeerIntroduction { circuit, key, address, local: are_neighbours.then_some(local) }
    };
    let mut channel = ControlStream(host.open_control().await.ok()?);
    channel.send(&describe(join.key, join.address, local)).await?;
    let (consent, key) = (channel.receive::<Consent>().await?, Fingerprint::of_peer(&host.quic)?);
    Some(consent.map(|local| describe(key, host.peer(), local)).ok_or(RendezvousRefusal::HostFull))
}
