//! Answers the request on a WebTransport port. As on a WebSocket port, a client is refused before
//! its session is accepted.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::task::Poll;
use std::time::Duration;

use hyper::{HeaderMap, StatusCode};
use tokio::task::spawn_local;

use super::accepted::{Accepted, ClientInfo};
use super::listen::ListenerSlot;
use super::pending_connections::PendingSlot;
use super::{clock, secure, websocket};
use crate::model::{Reason, Request};
use crate::plan::RouteBinding;
use crate::transport::bind::unmapped;
use crate::transport::upstream_request::{UpstreamResponse, end_to_end};
use crate::transport::wt::{
    self, ConnectRequest, ConnectionError, EndpointShard, Incoming, WtLink,
};
use crate::transport::{AckWatch, Link};

/// How long a client has to receive its refusal.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(1);

struct Handshake {
    /// Read after the request has arrived, so that a slow request is not checked against stale
    /// rules.
    slot: ListenerSlot,
    client: SocketAddr,
    local: SocketAddr,
    pending_slot: PendingSlot,
}

pub fn serve(slot: ListenerSlot, shard: EndpointShard) -> io::Result<impl Future<Output = ()>> {
    if slot.borrow().port.tls.is_none() {
        // Create the certificates now, so that their hashes are logged at start-up.
        wt::own_hashes();
    }
    shard.serve(move |incoming| drop(spawn_local(handle_connection(slot.clone(), incoming))))
}

async fn handle_connection(slot: ListenerSlot, incoming: Incoming) {
    let listener = slot.borrow().clone();
    let client = unmapped(incoming.remote_address());
    if secure::check_client(&listener, client).is_err() {
        return incoming.refuse();
    }
    let (pending_slot, expired) = listener.pending.enter(listener.handshake_timeout());
    let ours = incoming.local_ip().unwrap_or(listener.port.address.ip());
    let local = unmapped((ours, listener.port.address.port()).into());
    let handshake = Handshake { slot, client, local, pending_slot };
    tokio::select! {
        biased;
        () = handshake.answer(incoming) => {}
        () = expired => drop(handshake.reject(Reason::HandshakeTimeout, None)),
    }
}

impl Handshake {
    async fn answer(&self, incoming: Incoming) {
        let tls = self.slot.borrow().port.tls.clone();
        let quic = match wt::accept(incoming, tls).await {
            Ok(quic) => quic,
            Err(ConnectionError::TimedOut) => {
                return drop(self.reject(Reason::HandshakeTimeout, None));
            }
            Err(error) => {
                let (listener, cause) = (self.slot.borrow(), error.to_string());
                let reporter = &listener.route(listener.first_binding()).reporter;
                return reporter.handshake_failed(
                    self.client,
                    &Reason::TlsHandshake,
                    Some(&cause),
                    clock::now(),
                );
            }
        };
        let connect = match ConnectRequest::read(quic).await {
            Ok(connect) => connect,
            Err(error) => return drop(error.map(|reason| self.reject(reason, None))),
        };
        let mut upstream = None;
        let admitted = self.admit(connect.request(), &mut upstream).await;
        let headers: HeaderMap = upstream.iter().flat_map(|it| end_to_end(it.headers())).collect();
        let accepted = match admitted {
            Ok(accepted) => accepted,
            Err(reason) => {
                self.pending_slot.leave();
                let status = upstream.map_or_else(|| status(&reason), |it| it.status());
                clock::within(Some(REFUSAL_TIMEOUT), connect.refuse(status, &headers)).await;
                return;
            }
        };
        // A client can stall even the response, by giving no flow-control credit.
        let handshake_timeout = self.slot.borrow().handshake_timeout();
        match clock::within(handshake_timeout, connect.accept(&headers)).await.flatten() {
            Some(session) => {
                let mut link = Box::new(WtLink::new(session, accepted.largest_packet()));
                // QUIC has not had a turn to send the answer yet.
                let before = poll_fn(|cx| Poll::Ready(link.delivery(cx))).await;
                let ack = accepted.has_single_use_ticket().then(|| AckWatch::new(before));
                accepted.start_after_ack(ack, link, handshake_timeout).await;
            }
            None => accepted.abandon(),
        }
    }

    /// Admits the client and connects to its server. An error has already been counted and logged.
    async fn admit(
        &self,
        request: Option<Request>,
        upstream: &mut Option<UpstreamResponse>,
    ) -> Result<Accepted, Reason> {
        let request = request.ok_or_else(|| self.reject(Reason::BadRequest, None))?;
        let (listener, path) = (self.slot.borrow().clone(), request.path());
        // Since this client connected, a reload may have closed the port.
        let is_open = |binding: &&RouteBinding| !listener.route(binding).is_replaced();
        let binding = listener.port.binding_for(path).filter(is_open);
        let binding = binding.ok_or_else(|| self.reject(Reason::NoRoute, Some(path)))?;
        if listener.port.is_alias_of_other_route(path, binding) {
            return Err(self.reject(Reason::BadPath, Some(path)));
        }
        let client_info = ClientInfo::new(self.client, self.local, Some(request));
        let mut accepted = Accepted::receive(
            listener.route(binding),
            &binding.listener,
            client_info,
            &listener.pending,
        )
        .await?;
        // From here on the route's `sessions` limit counts this connection.
        self.pending_slot.leave();
        accepted.connect(upstream).await?;
        Ok(accepted)
    }

    /// Counts and logs a client that is refused before it has been matched to a route.
    fn reject(&self, reason: Reason, path: Option<&str>) -> Reason {
        self.slot.borrow().report_refusal(self.client, &reason, path);
        reason
    }
}

fn status(reason: &Reason) -> StatusCode {
    match reason {
        // HTTP/3 has no upgrade to ask for.
        Reason::BadRequest => StatusCode::BAD_REQUEST,
        _ => websocket::refusal(reason).status(),
    }
}
