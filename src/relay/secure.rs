//! Decides whether a client may start a TLS or QUIC handshake, and performs the TLS one.

use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

use tokio::net::TcpStream;

use super::clock;
use super::listen::ListenerState;
use super::route::{Route, Routes};
use crate::model::{Rate, Reason, Transport};
use crate::plan::Port;
use crate::transport::Stream;
use crate::transport::tls::{self, TlsError};

/// The routes that [`screen`] asks, which are few even if thousands share the port.
pub fn address_checking_routes(port: &Port, routes: &Routes) -> Vec<Rc<Route>> {
    if port.tls.is_none() && port.transport != Transport::Wt {
        return Vec::new();
    }
    let mut own: Vec<_> = port.bindings.iter().map(|it| routes[it.route].clone()).collect();
    own.dedup_by(|later, first| later.plan.rules.treats_addresses_like(&first.plan.rules));
    own
}

/// Refuses a client that no route of the port would let in, before its handshake costs a signature.
/// A refusal has been counted and logged.
pub fn check_client(listener: &ListenerState, client: SocketAddr) -> Result<(), Reason> {
    if listener.address_checkers.is_empty() {
        return Ok(());
    }
    check(listener, client.ip()).inspect_err(|reason| listener.report_refusal(client, reason, None))
}

fn check(listener: &ListenerState, client: IpAddr) -> Result<(), Reason> {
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

/// Performs the TLS handshake, if the port has TLS. A failure or a timeout is counted and logged.
pub async fn accept(
    listener: &ListenerState,
    socket: TcpStream,
    client: SocketAddr,
    expired: impl Future<Output = ()>,
) -> Option<Stream> {
    let Some(config) = listener.port.tls.clone() else { return Some(Stream::Plain(socket)) };
    let (reason, cause) = tokio::select! {
        biased;
        accepted = tls::accept(socket, config) => match accepted {
            Ok(stream) => return Some(stream),
            Err(TlsError::Silent) => return None,
            Err(TlsError::Plain) => (Reason::TlsExpected, None),
            Err(TlsError::Handshake(cause)) => (Reason::TlsHandshake, Some(cause)),
        },
        () = expired => (Reason::HandshakeTimeout, None),
    };
    let reporter = &listener.route(listener.first_binding()).reporter;
    reporter.handshake_failed(client, &reason, cause.as_deref(), clock::now());
    None
}
