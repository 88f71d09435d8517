//! The steps between a new connection and its session that TCP, WebSocket and WebTransport share.

use std::cell::Cell;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

use tokio::net::TcpStream;

use super::accepted::{Accepted, ClientInfo};
use super::listen::{ListenerSlot, ListenerState};
use super::{PendingSlot, clock};
use crate::model::{Rate, Reason, Request, Transport};
use crate::plan::RouteBinding;
use crate::transport::Stream;
use crate::transport::tls::{self, TlsError};
use crate::transport::upstream_request::UpstreamResponse;

/// Every refusal that its methods return has already been counted and logged.
pub struct Handshake {
    /// Read after each request has arrived, so that a slow request is not checked against stale
    /// rules.
    pub slot: Rc<ListenerSlot>,
    pub peer: SocketAddr,
    /// The peer, until the current request names a client behind it.
    pub client: Cell<SocketAddr>,
    pub local: SocketAddr,
}

impl Handshake {
    /// Returns `None` if the peer is refused for its address.
    pub fn begin(slot: Rc<ListenerSlot>, peer: SocketAddr, local: SocketAddr) -> Option<Self> {
        let handshake = Self { slot, peer, client: peer.into(), local };
        let checked = check_address(&handshake.slot.get(), peer.ip());
        checked.map_err(|reason| handshake.refuse(reason, None)).ok()?;
        Some(handshake)
    }

    /// Performs the TLS handshake, if the port has TLS.
    pub async fn accept_tls(
        &self,
        socket: TcpStream,
        expired: impl Future<Output = ()>,
    ) -> Option<Stream> {
        let Some(config) = self.slot.get().port.tls.clone() else {
            return Some(Stream::Plain(socket));
        };
        match clock::until(expired, tls::accept(socket, config)).await {
            Some(Ok(stream)) => return Some(stream),
            Some(Err(TlsError::Silent)) => {}
            Some(Err(TlsError::Plain)) => self.fail(Reason::TlsExpected, None),
            Some(Err(TlsError::Handshake(cause))) => self.fail(Reason::TlsHandshake, Some(&cause)),
            None => self.fail(Reason::HandshakeTimeout, None),
        }
        None
    }

    /// Admits a request for `binding`, and connects to its server. See [`Accepted::connect`].
    pub async fn admit(
        &self,
        (state, binding): (&ListenerState, &RouteBinding),
        request: Request,
        pending_slot: &PendingSlot,
        response: &mut Option<UpstreamResponse>,
    ) -> Result<Accepted, Reason> {
        if state.port.is_alias_of_other_route(request.path(), binding) {
            return Err(self.refuse(Reason::BadPath, Some(request.path())));
        }
        let route = state.route(binding);
        let client = ClientInfo::new(route, &binding.listener, self.client.get(), self.local);
        let mut accepted = Accepted::receive(route, client, request, &self.slot.pending).await?;
        // From here on the route's `sessions` limit counts this connection.
        pending_slot.leave();
        accepted.connect(response).await?;
        Ok(accepted)
    }

    /// Refuses a client before it has been matched to a route.
    pub fn refuse(&self, reason: Reason, path: Option<&str>) -> Reason {
        let (state, client) = (self.slot.get(), self.client.get());
        state.first_route().reporter.refused(client, &reason, path, None, clock::now());
        reason
    }

    /// Reports a TLS or QUIC handshake that has failed.
    pub fn fail(&self, reason: Reason, cause: Option<&str>) {
        let state = self.slot.get();
        state.first_route().reporter.handshake_failed(self.peer, &reason, cause, clock::now());
    }
}

/// Refuses a client that no route of the port would let in, before its handshake costs a signature.
fn check_address(listener: &ListenerState, client: IpAddr) -> Result<(), Reason> {
    if listener.address_checkers.is_empty() {
        return Ok(());
    }
    let (transport, now) = (listener.port.transport, clock::now());
    let routes = || listener.address_checkers.iter().map(|route| &route.plan);
    // A front end names its client only in the request.
    if transport == Transport::Ws && routes().any(|route| route.rules.addresses.trusts(client)) {
        return Ok(());
    }
    let open = routes().filter(|route| route.rules.admits_address(client));
    let rates = open.map(|it| (it, it.rules.limits.per_ip(it.rules.is_shared(client)).connects));
    // The most generous route decides, and one with no limit comes first in this order.
    let interval = |rate: Option<Rate>| rate.map(|rate| rate.time_for(1));
    let (route, rate) =
        rates.min_by_key(|(_, rate)| interval(*rate)).ok_or(Reason::ClientDenied)?;
    let shared = &route.rules.shared;
    match (shared.store.is_banned(client, now), rate) {
        // A page can be told the ban's reason and end.
        (true, _) if transport.is_web() => shared.handshakes.charge_banned(client, now),
        (true, _) => Err(Reason::Banned),
        (false, Some(rate)) => shared.handshakes.charge(&route.name, client, rate, now),
        (false, None) => Ok(()),
    }
}
