//! A WebSocket or WebTransport client that has been accepted, but whose link is not open yet.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use super::driver::{self, Driver};
use super::mux::Mux;
use super::resume::{self, ResumeHandle, ResumeName};
use super::route::Route;
use super::{PendingConnections, clock};
use crate::model::{Reason, Request, RoomAddress, SessionInfo};
use crate::net::Listener;
use crate::pipeline::TargetRequest;
use crate::transport::mux::{self, Credentials};
use crate::transport::upstream_request::UpstreamResponse;
use crate::transport::{AckWatch, Link};

/// What is known of a client before it has a session.
#[derive(Clone)]
pub struct ClientInfo {
    /// Its `id` is 0. It has claims if another session on the connection has verified a ticket.
    pub info: SessionInfo,
    pub listener: Listener,
    /// The resume credentials. The secret is empty if the client will not resume.
    pub resume: Credentials,
}

pub enum Accepted {
    New(Box<Driver>),
    /// The client returns to an existing session, which may be on any worker.
    Resumed(ResumeHandle),
    /// A mux, whose sessions are admitted later, one for each socket or lane.
    Mux(Box<Mux>),
}

impl ClientInfo {
    pub fn new(route: &Route, listener: &Listener, client: SocketAddr, local: SocketAddr) -> Self {
        let (route, transport) = (route.plan.name.clone(), listener.transport);
        let (id, request, claims, links, tags, room) = Default::default();
        let info =
            SessionInfo { id, route, transport, client, local, request, claims, links, tags, room };
        Self { info, listener: listener.clone(), resume: Credentials::default() }
    }
}

impl Accepted {
    /// Accepts or refuses a request. An error has already been counted and logged.
    pub async fn receive(
        route: &Rc<Route>,
        mut client: ClientInfo,
        request: Request,
        pending: &Rc<PendingConnections>,
    ) -> Result<Self, Reason> {
        let request = client.info.request.insert(request);
        client.resume.secret = request.query_value("resume").unwrap_or_default().as_bytes().into();
        if let Some(version) = request.query_value(mux::QUERY_KEY).and_then(|it| it.parse().ok()) {
            return Ok(Self::Mux(Mux::new(version, route, client, pending)));
        }
        // On a `path` route, one key can serve a page for each of its servers.
        let path = request.path().strip_prefix(&client.listener.path).unwrap_or_default();
        let name = ResumeName { name: path.trim_matches('/').into(), is_taken: false };
        Self::enter(route, client, TargetRequest::AsRouted, Some(name)).await
    }

    /// Resumes the client's session of this `name`, or else starts one that takes the name. So
    /// guessing a secret reveals nothing. A session without a name cannot be resumed.
    pub async fn enter(
        route: &Rc<Route>,
        client: ClientInfo,
        target: TargetRequest,
        name: Option<ResumeName>,
    ) -> Result<Self, Reason> {
        let key = name.as_ref().and_then(|it| resume::key(route, &client, &it.name));
        if let Some(key) = key.filter(|_| name.is_some_and(|it| !it.is_taken))
            && let Some(answer) = resume::ask(key, route, &client).await
        {
            return answer.map(Self::Resumed);
        }
        let serial = client.resume.serial;
        let mut session = driver::admit(route, client, target).await?;
        key.inspect(|&key| session.allow_resume(key, serial));
        Ok(Self::New(session))
    }

    /// See [`Driver::connect`].
    pub async fn connect(&mut self, response: &mut Option<UpstreamResponse>) -> Result<(), Reason> {
        match self {
            Self::New(session) => session.connect(response).await,
            Self::Resumed(_) | Self::Mux(_) => Ok(()),
        }
    }

    /// The most bytes in a packet that its link has to take in.
    pub fn largest_packet(&self) -> usize {
        match self {
            Self::New(session) => session.largest_packet(),
            Self::Resumed(resume) => resume.session.largest_packet,
            Self::Mux(mux) => mux.largest_frame,
        }
    }

    pub fn room(&self) -> Option<RoomAddress> {
        match self {
            Self::New(session) => session.pipeline().info().room.get(),
            Self::Resumed(resume) => resume.session.room,
            Self::Mux(_) => None,
        }
    }

    /// How often the session has been resumed, with this time.
    pub fn resumes(&self) -> u32 {
        if let Self::Resumed(resume) = self { resume.session.attempt } else { 0 }
    }

    pub fn may_be_stream(&self) -> bool {
        matches!(self, Self::New(session) if session.may_be_stream())
    }

    pub fn start(self, link: Box<dyn Link + Send>) {
        match self {
            Self::New(session) => session.start(link),
            Self::Resumed(resume) => resume.attach(link),
            Self::Mux(mux) => mux.start(link),
        }
    }

    /// A session with a single-use ticket starts only once the client has the response. Otherwise
    /// the ticket is refunded.
    pub fn has_single_use_ticket(&self) -> bool {
        matches!(self, Self::New(session) if session.pipeline().has_single_use_ticket())
    }

    /// Starts when the client has acknowledged the response, or at once if there is no `ack` to
    /// wait for.
    pub async fn start_after_ack(
        self,
        ack: Option<AckWatch>,
        mut link: Box<dyn Link + Send>,
        timeout: Option<Duration>,
    ) {
        if let Some(mut ack) = ack
            && clock::within(timeout, poll_fn(|cx| ack.poll(cx, &mut *link))).await != Some(true)
        {
            return self.abandon();
        }
        self.start(link);
    }

    /// Gives up on a client that left before its link was open.
    pub fn abandon(self) {
        if let Self::New(mut session) = self {
            session.refuse(Reason::ClientError);
        }
    }
}
