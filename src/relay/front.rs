//! Learns from a front end who the client of a connection is.

use std::net::SocketAddr;

use hyper::HeaderMap;
use hyper::header::HeaderValue;
use tokio::net::TcpStream;

use super::brief::Route;
use super::clock;
use super::listen::{Door, Doorway};
use crate::config::Accept;
use crate::model::{Reason, Transport};
use crate::policy::forwarded_client;
use crate::transport::proxy_header::{self, Unread};
use crate::transport::udp_listener::{Fronts, Headers};

impl Route {
    /// Who a request that has come from `peer` is from.
    pub fn client_behind(&self, peer: SocketAddr, headers: &HeaderMap) -> SocketAddr {
        let lines = headers.get_all("x-forwarded-for").into_iter().map(HeaderValue::as_bytes);
        forwarded_client(&self.plan.rules.addresses, peer, lines)
    }
}

impl Fronts for Door {
    /// The routes of a port agree on who sends them.
    fn headers_from(&self, peer: SocketAddr) -> Headers {
        let rules = &self.route(self.first_entrance()).plan.rules;
        match rules.addresses.accept.filter(|_| rules.addresses.trusts(peer.ip())) {
            None => Headers::Never,
            Some(Accept::Always) => Headers::Always,
            Some(Accept::Once) => Headers::Once { memory: rules.limits.idle(Transport::Udp) },
        }
    }

    /// Counts and logs a peer that is refused before it has named a client.
    fn refuse_peer(&self, peer: SocketAddr, reason: &Reason) {
        self.route(self.first_entrance()).meter.refused(peer, reason, None, None, clock::now());
    }
}

impl Door {
    fn is_closed(&self) -> bool {
        self.route(self.first_entrance()).successor.get().is_some()
    }
}

/// The client that the peer's PROXY header names. A refusal has been counted and logged.
pub async fn read_header(
    doorway: &Doorway,
    stream: &mut TcpStream,
    peer: SocketAddr,
) -> Option<SocketAddr> {
    let door = doorway.borrow().clone();
    let (_place, overdue) = door.lobby.enter(door.patience());
    let reason = tokio::select! {
        biased;
        header = proxy_header::read(stream) => match header {
            // A reload may have closed the port meanwhile.
            Ok(_) if doorway.borrow().is_closed() => Reason::RouteChanged,
            Ok(header) => return Some(header.client.unwrap_or(peer)),
            Err(Unread::Silent) => return None,
            Err(Unread::Bad) => Reason::ProxyHeader,
        },
        () = overdue => Reason::HandshakeTimeout,
    };
    door.refuse_peer(peer, &reason);
    None
}
