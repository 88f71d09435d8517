//! A session's life: admitted, connected, relayed, ended. One task owns all of it.
//!
//! The session holds its state and its server's link, and is handed the client's link last, so
//! nothing in it depends on which connection the client is on.

mod absence;
mod ending;
mod forward;
mod judging;
mod recording;
mod reporting;
mod udp_server;
mod witness;

use std::future::poll_fn;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};
use std::task::Poll;

use absence::Resumable;
pub use ending::FAREWELL;
pub use reporting::SAMPLE_INTERVAL;
use udp_server::ServerWatch;

use super::accepted::ClientInfo;
use super::clock;
use super::dial::{Connection, Dialer};
use super::pool::Lease;
use super::route::Route;
use super::timers::Timers;
use super::upstream_identity::UpstreamIdentity;
use crate::capture::Tap;
use crate::metrics::Active;
use crate::model::{Direction, Moment, Reason, Request, SessionInfo, Transport};
use crate::net::Listener;
use crate::pipeline::{Pipeline, Refusal, Shape, Target, TargetRequest};
use crate::policy::UnconfirmedHost;
use crate::registry::Registration;
use crate::transport::source_ports;
use crate::transport::udp::UdpLink;
use crate::transport::upstream_request::{UpstreamRequest, UpstreamResponse};
use crate::transport::{CloseFrame, Link, Queue, upstream_failure};

const CLIENT: usize = Direction::FromClient as usize;
const SERVER: usize = Direction::FromServer as usize;

pub struct Session {
    /// Each is the sender of the [`Direction`] that indexes it.
    sides: [Side; 2],
    pipeline: Pipeline,
    entry: Registration,
    /// Counts the session in `players_active`.
    player: Option<Active>,
    timers: Timers,
    /// When the links are next taken stock of, if the session is awake anyway.
    sample_at: Moment,
    /// The client or a script chooses the server, and the log has yet to name it.
    owes_server_line: bool,
    /// Made for the first packet that is captured.
    tap: Option<Box<Tap>>,
    route: Rc<Route>,
    listener: Listener,
    /// Only if the client came with a key.
    resumable: Option<Box<Resumable>>,
    identity: UpstreamIdentity,
    lease: Option<Lease>,
    watch: ServerWatch,
    _unconfirmed_host: Option<Arc<UnconfirmedHost>>,
    /// What a WebSocket peer said as it left, for a WebSocket on the other side.
    last_words: Option<Box<CloseFrame>>,
}

#[derive(Default)]
struct Side {
    link: Option<Box<dyn Link>>,
    /// What waits to be sent to this side.
    outgoing: Queue,
    input: Input,
    /// Nothing more can be sent to it. What it sent before may still be unread.
    deaf: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Input {
    #[default]
    Open,
    Ended,
    /// It has ended, and all of it has been passed on.
    Delivered,
}

/// Why relaying has stopped.
enum Stop {
    /// A packet is ready for a server that there is no link to, or a script has just chosen one.
    NeedServer,
    End(Reason),
}

impl Session {
    /// Lets a client in, or counts and logs why not. The session then has to be
    /// [started](Self::start) or [refused](Self::refuse), or its scripts never hear of its end.
    pub fn admit(
        route: &Rc<Route>,
        listener: &Listener,
        client_info: ClientInfo,
        target_request: TargetRequest,
    ) -> Result<Box<Self>, Reason> {
        let info = Rc::new(describe(new_id(route), route, listener, client_info));
        let (rules, now) = (route.plan.rules.clone(), clock::now());
        let pipeline = Pipeline::open(
            rules,
            &route.programs,
            listener,
            info.clone(),
            route.specify(target_request),
            now,
        )
        .map_err(|refusal| report_refusal(route, &info, refusal))?;
        Ok(Self::new(route, listener, &info, pipeline, now))
    }

    /// As [`admit`](Self::admit), for a client with a request. That may have a single-use ticket,
    /// which the fleet has to be asked about.
    pub async fn admit_guest(
        route: &Rc<Route>,
        listener: &Listener,
        client_info: ClientInfo,
        target_request: TargetRequest,
    ) -> Result<Box<Self>, Reason> {
        let info = Rc::new(describe(new_id(route), route, listener, client_info));
        let (rules, refused) = (&route.plan.rules, |why| report_refusal(route, &info, why));
        let application = Pipeline::vet(
            rules.clone(),
            listener,
            info.clone(),
            route.specify(target_request),
            clock::now(),
        )
        .map_err(refused)?;
        if let Some((id, expires)) = application.single_use_ticket() {
            let claim = Box::pin(rules.shared.store.claim_ticket(id, expires, clock::now()));
            claim.await.map_err(|reason| refused(reason.into()))?;
        }
        let now = clock::now();
        let pipeline =
            Pipeline::admit(application, &route.programs, listener, now).map_err(refused)?;
        Ok(Self::new(route, listener, &info, pipeline, now))
    }

    fn new(
        route: &Rc<Route>,
        listener: &Listener,
        info: &SessionInfo,
        pipeline: Pipeline,
        now: Moment,
    ) -> Box<Self> {
        Box::new(Self {
            sides: Default::default(),
            entry: reporting::enrol(&pipeline, &route.plan.rules, now),
            player: None,
            pipeline,
            timers: Timers::new(now),
            sample_at: now,
            owes_server_line: false,
            tap: None,
            route: route.clone(),
            listener: listener.clone(),
            resumable: None,
            identity: UpstreamIdentity::new(&route.plan.rules, info),
            lease: None,
            watch: ServerWatch::default(),
            _unconfirmed_host: None,
            last_words: None,
        })
    }

    pub fn shape(&self) -> Shape {
        *self.pipeline.shape()
    }

    /// Whether it is one, or a script may yet make it one.
    pub fn may_be_stream(&self) -> bool {
        let is_undecided = matches!(self.pipeline.target(), Target::Undecided(_));
        !self.shape().lossy || (is_undecided && self.route.plan.rules.allows_tcp)
    }

    pub fn has_single_use_ticket(&self) -> bool {
        self.pipeline.has_single_use_ticket()
    }

    pub fn claims(&self) -> Option<Box<str>> {
        self.pipeline.info().claims.get().cloned()
    }

    /// Reaches the server before a stream client is answered: the server may speak first, and if
    /// it is down the client can still be refused. Whether a WebSocket or WebTransport server
    /// accepts or denies the request, its `response` is for the client.
    pub async fn connect(&mut self, response: &mut Option<UpstreamResponse>) -> Result<(), Reason> {
        let connected = Box::pin(self.reach_server(response, false)).await;
        connected.inspect_err(|reason| self.refuse(reason))
    }

    /// Turns away a client that was admitted but never started.
    pub fn refuse(&mut self, reason: &Reason) {
        self.pipeline.refuse(reason, clock::now());
        self.report_end(reason, clock::now());
        let wanted = match self.pipeline.target() {
            Target::Named { destination, .. } => Some(destination.clone()),
            _ => None,
        };
        report_refusal(
            &self.route,
            self.pipeline.info(),
            Refusal { reason: reason.clone(), wanted },
        );
    }

    /// Relays in a task of its own, which holds none of the handshake's memory.
    pub fn start(mut self: Box<Self>, client: Box<dyn Link>) {
        self.sides[CLIENT].link = Some(client);
        let server = self.pipeline.server();
        let active = self.route.meter.opened(self.pipeline.info(), server, clock::now());
        self.owes_server_line =
            server.is_none() && !matches!(self.pipeline.target(), Target::Fixed(_));
        self.set_timers(clock::now());
        tokio::task::spawn_local(async move {
            let reason = self.relay().await;
            Box::pin(self.end(&reason)).await;
            drop((self, active));
        });
    }

    async fn relay(&mut self) -> Reason {
        let reason = loop {
            if self.sides[SERVER].link.is_none()
                && let Err(reason) = self.reach_server_unasked(self.shape().lossy).await
            {
                break reason;
            }
            if let Stop::End(reason) = poll_fn(|cx| self.poll_forward(cx)).await {
                break reason;
            }
        };
        self.resumable = None;
        self.cut_waits_short(&reason, clock::now());
        // What has passed is delivered even if the session ended before it had a server.
        let server = &self.sides[SERVER];
        let is_owed = !server.outgoing.is_empty() || self.pipeline.is_holding();
        if is_owed && server.link.is_none() && !server.deaf {
            let reached = self.reach_server_unasked(false).await;
            // Whatever cannot be delivered after all is counted as the session ends.
            let _ = reached.and_then(|_| self.queue_held(clock::now()));
        }
        reason
    }

    /// For a client that waits for no response. Boxed, so that no session's task has room for one.
    fn reach_server_unasked(&mut self, lazily: bool) -> impl Future<Output = Result<(), Reason>> {
        Box::pin(async move { self.reach_server(&mut None, lazily).await })
    }

    /// A datagram may be forged, so it should cost a socket only once the pipeline has passed it:
    /// `lazily`, the server's address is found at once, but connecting waits for such a packet.
    async fn reach_server(
        &mut self,
        response: &mut Option<UpstreamResponse>,
        lazily: bool,
    ) -> Result<(), Reason> {
        let (route, target) = (self.route.clone(), self.pipeline.target().clone());
        let identity = self.identity();
        if target == Target::Many {
            let link = UdpLink::unconnected(identity).map_err(|error| upstream_failure(&error))?;
            self.sides[SERVER].link = Some(Box::new(link));
            return Ok(());
        }
        if let Target::Undecided(_) = target {
            // Forwarding stops for want of a server once a script has chosen one.
            return Ok(());
        }
        let request = if target.transport().is_web() {
            let preserve_host = route.plan.rules.addresses.preserve_host;
            UpstreamRequest::for_client(self.pipeline.info(), &self.listener, preserve_host)?
        } else {
            UpstreamRequest::default()
        };
        let preferred = self.flow().and_then(source_ports::server_of);
        let (offset, client) = (self.listener.offset, self.pipeline.info().client.ip());
        let mut dialer = Dialer::new(&route, target, offset, client, preferred, request);
        loop {
            let found = self.unless_dismissed(dialer.next()).await?;
            let address = found.inspect_err(|_| self.sides[SERVER].deaf = true)?;
            self.pipeline.aim(address);
            if lazily && !self.await_packet(&route).await? {
                return Ok(());
            }
            let connecting = dialer.connect(address, &identity, self.shape());
            let connection = self.unless_dismissed(connecting).await?;
            *response = dialer.response.take();
            if let Some(Connection { link, lease, unconfirmed_host }) = connection {
                (self.sides[SERVER].link, self.lease, self._unconfirmed_host) =
                    (Some(link), lease, unconfirmed_host);
                self.watch_server(address);
                return Ok(());
            }
        }
    }

    /// Forwards until a packet waits for the server. False if a reload comes first: the server then
    /// has to be chosen anew, and holding on to `route` would keep every later one in memory.
    async fn await_packet(&mut self, route: &Rc<Route>) -> Result<bool, Reason> {
        poll_fn(|cx| match self.poll_forward(cx) {
            Poll::Ready(Stop::End(reason)) => Poll::Ready(Err(reason)),
            _ if !Rc::ptr_eq(route, &self.route) => Poll::Ready(Ok(false)),
            turn => turn.map(|_| Ok(true)),
        })
        .await
    }

    async fn unless_dismissed<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Reason> {
        tokio::select! {
            biased;
            reason = poll_fn(|cx| self.poll_orders(cx)) => Err(reason),
            done = work => Ok(done),
        }
    }

    /// Moves to the route that reloads have put in the place of this session's.
    #[cold]
    fn catch_up(&mut self, now: Moment) -> Result<(), Reason> {
        let (route, listener) = self.route.latest(&self.listener)?;
        self.pipeline.carry_over(route.plan.rules.clone(), &route.programs, &listener, now)?;
        (self.route, self.listener) = (route, listener);
        self.cancel_search();
        self.carry_capture_over();
        self.set_timers(now);
        self.report_connection();
        Ok(())
    }

    fn set_timers(&mut self, now: Moment) {
        let ticks = self.route.programs.scripts.as_ref().is_some_and(|scripts| scripts.ticks());
        self.timers.set(self.route.plan.rules.limits.idle(self.listener.transport), ticks, now);
    }

    fn transport(&self, sender: Direction) -> Transport {
        match sender {
            Direction::FromClient => self.pipeline.info().transport,
            Direction::FromServer => self.pipeline.target().transport(),
        }
    }
}

fn new_id(route: &Route) -> u64 {
    route.plan.rules.shared.registry.ids.allocate()
}

pub fn describe(
    id: u64,
    route: &Route,
    listener: &Listener,
    client_info: ClientInfo,
) -> SessionInfo {
    let ClientInfo { client, local, request, claims, .. } = client_info;
    let (route, transport) = (route.plan.name.clone(), listener.transport);
    let claims = claims.map_or_else(OnceLock::new, OnceLock::from);
    SessionInfo { id, route, transport, client, local, request, claims, links: Default::default() }
}

/// Counts and logs it.
pub fn report_refusal(
    route: &Route,
    client: &SessionInfo,
    Refusal { reason, wanted }: Refusal,
) -> Reason {
    let request = client.request.as_ref();
    let wanted = match reason {
        Reason::OriginDenied => Some(request.and_then(Request::origin).unwrap_or("none").into()),
        _ => wanted.map(|destination| destination.to_string()),
    };
    let path = request.map(|request| route.plan.rules.redact.text(request.path()));
    route.meter.refused(client.client, &reason, path.as_deref(), wanted.as_deref(), clock::now());
    reason
}
