//! Admits the sessions of one mux, and checks the destinations of its sockets.

use std::cell::{Cell, RefCell};
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::sync::{Mutex, oneshot};

use super::path::PathOffer;
use crate::config::Upstream;
use crate::lan::{MemberReceiver, Room};
use crate::model::{Packet, Reason, RoomAddress, Transport};
use crate::net::{Destination, Freshness, Host, Listener};
use crate::pipeline::{Pipeline, Refusal, TargetRequest};
use crate::relay::accepted::{Accepted, ClientInfo};
use crate::relay::clock;
use crate::relay::driver::report_refusal;
use crate::relay::failover::confirm_withdrawal;
use crate::relay::pending_connections::{PendingConnections, PendingSlot};
use crate::relay::resume::ResumeName;
use crate::relay::route::{Route, RouteSlot};
use crate::servers::Health;
use crate::store::Ban;
use crate::transport::mux::{Channel, Credentials, MuxFrame, MuxOutbox};
use crate::transport::{AckWatch, Link};

pub struct MuxAdmission {
    route: Rc<RouteSlot>,
    client: RefCell<ClientInfo>,
    pub outbox: MuxOutbox,
    pub pending: Rc<PendingConnections>,
    /// The `OFFER` frame, which only a client that has been admitted gets.
    offer: Cell<Option<Packet>>,
    has_offered: Cell<bool>,
    /// Sessions lock this in turn, because the ticket of the first to be admitted covers the rest.
    state: Mutex<AdmissionState>,
    hello_ack: RefCell<Option<HelloAck>>,
    /// Left here for the mux's sockets when the client has joined a room.
    pub receiver: Cell<Option<MemberReceiver>>,
}

/// A session with a single-use ticket waits until the client has acknowledged `HELLO`.
struct HelloAck {
    /// Made just before the frame is sent.
    ack: Option<AckWatch>,
    waiting: oneshot::Sender<bool>,
}

enum AdmissionState {
    Pending(PendingSlot),
    /// `HELLO` has been sent, but no session has reached a server yet.
    HelloSent,
    /// The client has the claims of the first session, which cover the rest.
    Admitted,
}

impl MuxAdmission {
    pub fn new(
        route: &Rc<Route>,
        client: ClientInfo,
        pending: &Rc<PendingConnections>,
        slot: PendingSlot,
        outbox: MuxOutbox,
    ) -> Self {
        let (route, state) = (route.slot(), Mutex::new(AdmissionState::Pending(slot)));
        let (offer, has_offered, hello_ack, receiver) = Default::default();
        let (client, pending) = (client.into(), pending.clone());
        Self { route, client, outbox, pending, offer, has_offered, state, hello_ack, receiver }
    }

    /// Stores the credentials from the client's `HELLO`, and prepares an offer of a datagram path.
    pub fn handle_hello(&self, resume: Credentials) -> Result<Option<PathOffer>, Reason> {
        let (offer, frame) = PathOffer::new(&self.binding()?.0).unzip();
        self.client.borrow_mut().resume = resume;
        self.offer.set(frame);
        Ok(offer)
    }

    /// Whether the client has been admitted, and offered a datagram path.
    pub fn has_offered(&self) -> bool {
        self.has_offered.get()
    }

    /// The same client, as it comes to another of the route's listeners.
    pub fn client_on(&self, listener: &Listener) -> ClientInfo {
        let mut client = ClientInfo { listener: listener.clone(), ..self.client.borrow().clone() };
        client.info.transport = listener.transport;
        client
    }

    pub fn transport(&self) -> Transport {
        self.client.borrow().info.transport
    }

    /// Whether reloads have left the route a listener where this one was.
    pub fn has_listener(&self, listener: &Listener) -> bool {
        self.binding().is_ok_and(|(route, _)| route.servers.listener_like(listener).is_some())
    }

    /// The ban on the client's address, if there is one.
    pub fn ban(&self) -> Option<Ban> {
        let client = self.client.borrow().info.client;
        self.route.get().plan.rules.shared.store.ban_of(client.ip(), clock::now())
    }

    /// Checks the address and origin of a connection that will have no session of its own.
    pub fn check_client(&self) -> Result<(Rc<Route>, Listener), Reason> {
        let (route, listener) = self.binding()?;
        let client = self.client.borrow().info.clone();
        Pipeline::check_client(&route.plan.rules, &listener, client, clock::now())
            .map_err(|reason| self.refuse(reason.into()))?;
        Ok((route, listener))
    }

    /// Whether the client names servers. If not, every socket goes to the route's.
    pub fn has_lanes(&self) -> bool {
        matches!(self.route.get().plan.rules.upstream, Upstream::Path | Upstream::Prefix)
    }

    /// Starts a session on the channel, or closes it. `resume_name` is `None` if the session cannot
    /// be resumed.
    pub async fn admit(
        self: Rc<Self>,
        mut channel: Channel,
        target_request: TargetRequest,
        resume_name: Option<ResumeName>,
    ) {
        match self.connect(&channel, target_request, resume_name).await {
            Ok(accepted) => {
                channel.open(accepted.may_be_stream(), matches!(accepted, Accepted::Resumed(_)));
                accepted.start(Box::new(channel));
            }
            Err(reason) => channel.end(&reason),
        }
    }

    /// Call this before each attempt to send the outbox.
    pub fn poll_hello_ack(&self, cx: &mut Context, link: &mut dyn Link) {
        let mut slot = self.hello_ack.borrow_mut();
        let Some(HelloAck { ack, .. }) = &mut *slot else { return };
        let ack = ack.get_or_insert_with(|| AckWatch::new(link.delivery(cx)));
        if let Poll::Ready(has_arrived) = ack.poll(cx, link) {
            slot.take().map(|it| it.waiting.send(has_arrived));
        }
    }

    /// Fails the wait for the acknowledgement of `HELLO`, if there is one.
    pub fn close(&self) {
        self.hello_ack.take();
    }

    async fn connect(
        &self,
        channel: &Channel,
        target_request: TargetRequest,
        resume_name: Option<ResumeName>,
    ) -> Result<Accepted, Reason> {
        let mut state = self.state.lock().await;
        let sends_hello = matches!(*state, AdmissionState::Pending(_));
        let (route, listener) = self.binding()?;
        let client = ClientInfo { listener, ..self.client.borrow().clone() };
        let is_joining = matches!(target_request, TargetRequest::Join(_));
        let mut accepted = Accepted::enter(&route, client, target_request, resume_name).await?;
        if let AdmissionState::Pending(slot) = &*state {
            slot.leave();
            let resumed = matches!(accepted, Accepted::Resumed(_));
            self.outbox.push(MuxFrame::hello(resumed, route.plan.rules.resume.unwrap_or_default()));
            self.has_offered.set(self.offer.take().map(|offer| self.outbox.push(offer)).is_some());
            *state = AdmissionState::HelloSent;
        }
        // The dial may be long, and must not keep a replaced route alive.
        drop(route);
        let has_ticket = accepted.has_single_use_ticket();
        let ack = (has_ticket && sends_hello).then(|| self.await_hello_ack());
        // A session that cannot reach its server gets its ticket back, so the others must wait for
        // the result.
        let first = (!matches!(*state, AdmissionState::Admitted)).then_some(state);
        accepted.connect(&mut None).await?;
        let has_hello = match ack {
            Some(ack) if !channel.has_client_left() => ack.await,
            _ => true,
        };
        if has_ticket && (!has_hello || channel.has_client_left()) {
            accepted.abandon();
            return Err(Reason::ClientError);
        }
        if let Some(address) = accepted.room().filter(|_| is_joining && !channel.has_client_left())
        {
            self.enter_room(address, accepted.resumes());
        }
        if let Some(mut state) = first {
            let claims = match &accepted {
                Accepted::New(session) => session.pipeline().info().claims.get().cloned(),
                Accepted::Resumed(resume) => resume.session.claims.clone(),
                Accepted::Mux(_) => unreachable!("a channel cannot carry a mux"),
            };
            self.client.borrow_mut().info.claims = claims.map(Into::into).unwrap_or_default();
            *state = AdmissionState::Admitted;
        }
        Ok(accepted)
    }

    /// The client's TCP connections will come from this address.
    fn enter_room(&self, address: RoomAddress, resumes: u32) {
        self.client.borrow().info.room.set(Some(address));
        let room = self.route.get().plan.rules.lan().and_then(|(_, rooms)| rooms.get(address.room));
        let attach = |room: Arc<Room>| {
            room.member(address.ip).map(|member| MemberReceiver::attach(room, member, resumes))
        };
        self.receiver.set(room.and_then(attach));
    }

    /// Resolves to false if the client leaves before it acknowledges the `HELLO` that has just been
    /// queued.
    fn await_hello_ack(&self) -> impl Future<Output = bool> + use<> {
        let (waiting, arrived) = oneshot::channel();
        self.hello_ack.replace(Some(HelloAck { ack: None, waiting }));
        let timeout = self.handshake_limit();
        async move { clock::within(timeout, arrived).await == Some(Ok(true)) }
    }

    /// The address of a UDP server, if it may be sent to.
    pub fn check_destination(
        &self,
        destination: &Destination,
        answers: &[IpAddr],
    ) -> Result<SocketAddr, Reason> {
        let rules = self.binding()?.0.plan.rules.clone();
        let target =
            rules.target_for([destination.clone()], false).map_err(|it| self.refuse(it))?;
        let verdicts =
            answers.iter().map(|&ip| rules.check_address(&target, (ip, destination.port).into()));
        let best = verdicts.reduce(Result::or).unwrap_or(Err(Reason::UpstreamUnresolved));
        best.map(|admitted| admitted.address)
            .map_err(|reason| self.refuse(Refusal { reason, wanted: Some(destination.clone()) }))
    }

    /// As [`check_destination`](Self::check_destination), for a name, which is looked up only if an
    /// entry could admit it.
    pub async fn look_up(self: Rc<Self>, destination: Destination) -> Result<SocketAddr, Reason> {
        let (route, _) = self.binding()?;
        route.plan.rules.target_for([destination.clone()], false).map_err(|it| self.refuse(it))?;
        let answers = route.servers.resolve(&destination.host, Freshness::WithinTtl).await;
        self.check_destination(&destination, &answers)
    }

    /// Where a socket should go whose server at `current` has stopped answering: to the name's next
    /// address if it has `bounced`, and otherwise only if the name no longer has it. A name under a
    /// wildcard is looked up only once.
    pub async fn look_up_again(
        self: Rc<Self>,
        name: Arc<str>,
        current: SocketAddr,
        health: Arc<Health>,
        bounced: bool,
    ) -> Option<SocketAddr> {
        let ((route, _), host) = (self.binding().ok()?, Host::Name(name));
        let (rules, port) = (&route.plan.rules, current.port());
        let destination = Destination { transport: Transport::Udp, host: host.clone(), port };
        let target = rules.target_for([destination], false).ok()?;
        let admit = |address| rules.check_address(&target, address).ok().filter(|it| it.exact);
        admit(current)?;
        let answers = route.servers.resolve(&host, Freshness::Latest).await;
        let mut addresses: Vec<_> =
            answers.into_iter().filter_map(|ip| Some(admit((ip, port).into())?.address)).collect();
        // A resolver may rotate its answers, and each is to have its turn.
        addresses.sort();
        let is_withdrawn = async || {
            !addresses.contains(&current)
                && confirm_withdrawal(&route.servers, &host, current.ip(), &health).await
        };
        if !bounced && !is_withdrawn().await {
            return None;
        }
        // The confirmation takes seconds, in which a reload may have changed the rules.
        if route.is_replaced() {
            return None;
        }
        let next = addresses.iter().find(|&&it| it > current).or(addresses.first());
        next.copied().filter(|&it| it != current)
    }

    pub fn handshake_limit(&self) -> Option<Duration> {
        self.route.get().plan.rules.limits.handshake
    }

    /// Counts and logs a refusal.
    pub fn refuse(&self, refusal: Refusal) -> Reason {
        report_refusal(&self.route.get(), &self.client.borrow().info, refusal)
    }

    /// The route and listener, as of the latest reload.
    pub fn binding(&self) -> Result<(Rc<Route>, Listener), Reason> {
        self.route.get().latest(&self.client.borrow().listener)
    }
}
