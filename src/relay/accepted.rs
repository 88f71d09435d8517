//! What a request for a WebSocket or for WebTransport leads to, between the decision to accept it
//! and the link that follows.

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

/// A client at the door.
#[derive(Clone)]
pub struct ClientInfo {
    pub client: SocketAddr,
    pub local: SocketAddr,
    pub request: Option<Request>,
    /// Those of a ticket that it has shown already, for another session on the same connection.
    pub claims: Option<Box<str>>,
    /// Its secret is empty if the client does not mean to resume.
    pub resume: Credentials,
}

pub enum Accepted {
    New(Box<Driver>),
    /// To a session that it had before, on any worker.
    Resumed(ResumeHandle),
    /// It is admitted later, socket by socket.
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
    /// A refusal has been counted and logged.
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

    /// A key that no session has is the new session's, so that a guess learns nothing.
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

    /// To a new session, which takes the key from any other that has it.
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

    /// Such a session starts only once the client has its answer, or else gives the ticket back.
    pub fn has_single_use_ticket(&self) -> bool {
        matches!(self, Self::New(session) if session.pipeline().has_single_use_ticket())
    }

    /// Starts when the client has acknowledged its answer, or at once if there is no `receipt`.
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

    /// The client has gone before it had a link.
    pub fn abandon(self) {
        if let Self::New(mut session) = self {
            session.refuse(Reason::ClientError);
        }
    }
}
