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
use super::pending_connections::Place;
use super::{clock, secure, websocket};
use crate::model::{Reason, Request};
use crate::plan::RouteBinding;
use crate::transport::bind::unmapped;
use crate::transport::upstream_request::{UpstreamResponse, end_to_end};
use crate::transport::wt::{self, ConnectRequest, ConnectionError, Incoming, Share, WtLink};
use crate::transport::{Link, Receipt};

/// How long a client gets to take its refusal.
const FAREWELL: Duration = Duration::from_secs(1);

struct Visit {
    /// Looked at when the request has come, so that a slow one gets no stale rules.
    slot: ListenerSlot,
    client: SocketAddr,
    local: SocketAddr,
    place: Place,
}

pub fn serve(slot: ListenerSlot, share: Share) -> io::Result<impl Future<Output = ()>> {
    if slot.borrow().port.tls.is_none() {
        // So that they are logged at start-up.
        wt::own_hashes();
    }
    share.serve(move |incoming| drop(spawn_local(greet(slot.clone(), incoming))))
}

async fn greet(slot: ListenerSlot, incoming: Incoming) {
    let state = slot.borrow().clone();
    let client = unmapped(incoming.remote_address());
    if secure::screen(&state, client).is_err() {
        return incoming.refuse();
    }
    let (place, overdue) = state.pending.enter(state.handshake_timeout());
    let ours = incoming.local_ip().unwrap_or(state.port.address.ip());
    let local = unmapped((ours, state.port.address.port()).into());
    let visit = Visit { slot, client, local, place };
    tokio::select! {
        biased;
        () = visit.answer(incoming) => {}
        () = overdue => drop(visit.turn_away(Reason::HandshakeTimeout, None)),
    }
}

impl Visit {
    async fn answer(&self, incoming: Incoming) {
        let tls = self.slot.borrow().port.tls.clone();
        let quic = match wt::accept(incoming, tls).await {
            Ok(quic) => quic,
            Err(ConnectionError::TimedOut) => {
                return drop(self.turn_away(Reason::HandshakeTimeout, None));
            }
            Err(error) => {
                let (state, cause) = (self.slot.borrow(), error.to_string());
                let meter = &state.route(state.first_binding()).meter;
                return meter.handshake_failed(
                    self.client,
                    &Reason::TlsHandshake,
                    Some(&cause),
                    clock::now(),
                );
            }
        };
        let knock = match ConnectRequest::hear(quic).await {
            Ok(knock) => knock,
            Err(fault) => return drop(fault.map(|reason| self.turn_away(reason, None))),
        };
        let mut upstream = None;
        let admitted = self.admit(knock.request(), &mut upstream).await;
        let headers: HeaderMap = upstream.iter().flat_map(|it| end_to_end(it.headers())).collect();
        let guest = match admitted {
            Ok(guest) => guest,
            Err(reason) => {
                self.place.leave();
                let status = upstream.map_or_else(|| status(&reason), |it| it.status());
                clock::within(Some(FAREWELL), knock.refuse(status, &headers)).await;
                return;
            }
        };
        // A client can hold up even this, by giving no credit.
        let handshake_timeout = self.slot.borrow().handshake_timeout();
        match clock::within(handshake_timeout, knock.accept(&headers)).await.flatten() {
            Some(session) => {
                let mut link = Box::new(WtLink::new(session, guest.largest_packet()));
                // QUIC has not had a turn to send the answer yet.
                let before = poll_fn(|cx| Poll::Ready(link.delivery(cx))).await;
                let receipt = guest.has_single_use_ticket().then(|| Receipt::new(before));
                guest.start_after(receipt, link, handshake_timeout).await;
            }
            None => guest.abandon(),
        }
    }

    /// A refusal has been counted and logged.
    async fn admit(
        &self,
        request: Option<Request>,
        upstream: &mut Option<UpstreamResponse>,
    ) -> Result<Accepted, Reason> {
        let request = request.ok_or_else(|| self.turn_away(Reason::BadRequest, None))?;
        let (state, path) = (self.slot.borrow().clone(), request.path());
        // Since this client connected, a reload may have closed the port.
        let is_open = |binding: &&RouteBinding| !state.route(binding).is_replaced();
        let binding = state.port.binding_for(path).filter(is_open);
        let binding = binding.ok_or_else(|| self.turn_away(Reason::NoRoute, Some(path)))?;
        let client_info = ClientInfo::new(self.client, self.local, Some(request));
        let mut guest =
            Accepted::receive(state.route(binding), &binding.listener, client_info, &state.pending)
                .await?;
        // From here on the route's `sessions` limit counts this connection.
        self.place.leave();
        guest.connect(upstream).await?;
        Ok(guest)
    }

    /// Counts a client that has not got as far as a route.
    fn turn_away(&self, reason: Reason, path: Option<&str>) -> Reason {
        let state = self.slot.borrow();
        state.route(state.first_binding()).meter.refused(
            self.client,
            &reason,
            path,
            None,
            clock::now(),
        );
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
