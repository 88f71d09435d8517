//! A WebSocket or WebTransport client that has been accepted, but whose link is not open yet.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use super::directory::Key;
use super::driver::{self, Driver};
use super::mux::Mux;
use super::resume::{self, ResumeHandle};
use super::route::Route;
use super::{PendingConnections, clock};
use crate::model::{Reason, Request};
use crate::net::Listener;
use crate::pipeline::TargetRequest;
use crate::transport::mux::{self, Credentials, MuxVersion};
use crate::transport::upstream_request::UpstreamResponse;
use crate::transport::{AckWatch, Link};

/// What is known of a client before it has a session.
#[derive(Clone)]
pub struct ClientInfo {
    pub client: SocketAddr,
    pub local: SocketAddr,
    pub request: Option<Request>,
    /// The claims of a ticket that was already verified for another session on the same connection.
    pub claims: Option<Box<str>>,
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
    pub fn new(client: SocketAddr, local: SocketAddr, request: Option<Request>) -> Self {
        let secret = request.as_ref().and_then(|it| it.query_value("resume")).unwrap_or_default();
        let resume = Credentials { secret: secret.into_bytes().into(), serial: 0 };
        Self { client, local, request, claims: None, resume }
    }

    pub fn query(&self, key: &str) -> Option<String> {
        self.request.as_ref()?.query_value(key)
    }
}

impl Accepted {
    /// Accepts or refuses a request. An error has already been counted and logged.
    pub async fn receive(
        route: &Rc<Route>,
        listener: &Listener,
        client_info: ClientInfo,
        pending: &Rc<PendingConnections>,
    ) -> Result<Self, Reason> {
        if let Some(version) =
            client_info.query(mux::QUERY_KEY).and_then(|it| MuxVersion::named(&it))
        {
            return Ok(Self::Mux(Mux::new(version, route, listener, client_info, pending)));
        }
        // On a `path` route, one key can serve a page for each of its servers.
        let path =
            client_info.request.as_ref().and_then(|it| it.path().strip_prefix(&listener.path));
        let key = resume::key(
            route,
            listener,
            &client_info,
            path.unwrap_or_default().trim_matches('/').as_bytes(),
        );
        Self::enter(route, listener, client_info, TargetRequest::AsRouted, key).await
    }

    /// Resumes the session that has `key`, or else starts one with it. So guessing a key reveals
    /// nothing.
    pub async fn enter(
        route: &Rc<Route>,
        listener: &Listener,
        client_info: ClientInfo,
        target_request: TargetRequest,
        key: Option<Key>,
    ) -> Result<Self, Reason> {
        if let Some(key) = key
            && let Some(answer) = resume::ask(key, route, listener, &client_info).await
        {
            return answer.map(Self::Resumed);
        }
        Self::admit(route, listener, client_info, target_request, key).await
    }

    /// Starts a new session, which takes the key from any other that has it.
    pub async fn admit(
        route: &Rc<Route>,
        listener: &Listener,
        client_info: ClientInfo,
        target_request: TargetRequest,
        key: Option<Key>,
    ) -> Result<Self, Reason> {
        let serial = client_info.resume.serial;
        let mut session =
            driver::admit_with_request(route, listener, client_info, target_request).await?;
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
            Self::Mux(mux) => mux.largest_frame(),
        }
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
        if let Some(mut ack) = ack {
            let acknowledged = poll_fn(|cx| ack.poll(cx, &mut *link));
            if clock::within(timeout, acknowledged).await != Some(true) {
                return self.abandon();
            }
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
