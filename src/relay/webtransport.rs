//! Answers the request on a WebTransport port. As on a WebSocket port, a client is refused before
//! its session is accepted, unless it asks for a mux.

use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use hyper::HeaderMap;
use tokio::task::spawn_local;

use super::accepted::Accepted;
use super::handshake::Handshake;
use super::listen::ListenerSlot;
use super::{PendingSlot, clock, websocket};
use crate::model::{Reason, Request};
use crate::transport::bind::unmapped;
use crate::transport::upstream_request::{UpstreamResponse, end_to_end};
use crate::transport::wt::{
    self, ConnectRequest, ConnectionError, EndpointShard, Incoming, WtLink,
};
use crate::transport::{AckWatch, Link};

/// How long a client has to receive its refusal.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(1);

pub fn serve(slot: Rc<ListenerSlot>, shard: EndpointShard) -> io::Result<impl Future<Output = ()>> {
    if slot.get().port.tls.is_none() {
        // Create the certificates now, so that their hashes are logged at start-up.
        wt::own_hashes();
    }
    shard.serve(move |incoming| drop(spawn_local(handle_connection(slot.clone(), incoming))))
}

async fn handle_connection(slot: Rc<ListenerSlot>, incoming: Incoming) {
    let (peer, bound) = (unmapped(incoming.remote_address()), slot.get().port.address);
    let local = unmapped((incoming.local_ip().unwrap_or(bound.ip()), bound.port()).into());
    let Some(handshake) = Handshake::begin(slot, peer, local) else { return incoming.refuse() };
    let (pending_slot, expired) = handshake.slot.enter();
    if clock::until(expired, answer(&handshake, &pending_slot, incoming)).await.is_none() {
        handshake.refuse(Reason::HandshakeTimeout, None);
    }
}

async fn answer(handshake: &Handshake, pending_slot: &PendingSlot, incoming: Incoming) {
    let tls = handshake.slot.get().port.tls.clone();
    let quic = match wt::accept(incoming, tls).await {
        Ok(quic) => quic,
        Err(ConnectionError::TimedOut) => {
            return drop(handshake.refuse(Reason::HandshakeTimeout, None));
        }
        Err(error) => return handshake.fail(Reason::TlsHandshake, Some(&error.to_string())),
    };
    let mut connect = match ConnectRequest::read(quic).await {
        Ok(connect) => connect,
        Err(error) => return drop(error.map(|reason| handshake.refuse(reason, None))),
    };
    let mut upstream = None;
    let admitted = admit(handshake, pending_slot, connect.request.take(), &mut upstream).await;
    let headers: HeaderMap = upstream.iter().flat_map(|it| end_to_end(it.headers())).collect();
    let accepted = match admitted {
        Ok(accepted) => accepted,
        Err(reason) => {
            pending_slot.leave();
            let status = upstream.map_or(websocket::refusal(&reason).status(), |it| it.status());
            clock::within(Some(REFUSAL_TIMEOUT), connect.refuse(status, &headers)).await;
            return;
        }
    };
    // A client can stall even the response, by giving no flow-control credit.
    let timeout = handshake.slot.get().handshake_timeout;
    let session = clock::within(timeout, connect.accept(&headers)).await.flatten();
    let Some(session) = session else { return accepted.abandon() };
    let mut link = Box::new(WtLink::new(session, accepted.largest_packet()));
    // QUIC has not had a turn to send the answer yet.
    let before = poll_fn(|cx| Poll::Ready(link.delivery(cx))).await;
    let ack = accepted.has_single_use_ticket().then(|| AckWatch::new(before));
    accepted.start_after_ack(ack, link, timeout).await;
}

async fn admit(
    handshake: &Handshake,
    pending_slot: &PendingSlot,
    request: Option<Request>,
    upstream: &mut Option<UpstreamResponse>,
) -> Result<Accepted, Reason> {
    let request = request.ok_or_else(|| handshake.refuse(Reason::BadRequest, None))?;
    let (state, path) = (handshake.slot.get(), request.path());
    // Since this client connected, a reload may have closed the port.
    let binding = state.port.binding_for(path).filter(|it| !state.route(it).is_replaced());
    let binding = binding.ok_or_else(|| handshake.refuse(Reason::NoRoute, Some(path)))?;
    handshake.admit((&state, binding), request, pending_slot, upstream).await
}
