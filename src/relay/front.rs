//! Finds the real client behind a front end, from HTTP headers or a PROXY header.

use std::net::{IpAddr, SocketAddr};
use std::sync::LazyLock;

use hyper::HeaderMap;
use hyper::header::HeaderValue;
use tokio::net::TcpStream;
use tracing::warn;

use super::clock;
use super::listen::{ListenerSlot, ListenerState};
use super::route::Route;
use crate::model::{Reason, Throttle, Transport};
use crate::net::Accept;
use crate::policy::{Forwarded, forwarded_client};
use crate::transport::proxy_header;
use crate::transport::udp_listener::{HeaderMode, ProxyHeaderPolicy};

/// The headers in which front ends commonly name a client.
const CLIENT_IP_HEADERS: [&str; 5] =
    ["x-forwarded-for", "forwarded", "x-real-ip", "cf-connecting-ip", "true-client-ip"];
/// How much of an entry is logged.
const LONGEST_ENTRY: usize = 64;

/// The client's address, for a request that came from `peer`.
pub fn client_behind(route: &Route, peer: SocketAddr, headers: &HeaderMap) -> SocketAddr {
    static LINES: LazyLock<Throttle> = LazyLock::new(Throttle::for_warnings);
    let addresses = &route.plan.rules.addresses;
    let header = addresses.client_ip_header();
    let lines = headers.get_all(header).into_iter().map(HeaderValue::as_bytes);
    let found = forwarded_client(addresses, peer, lines);
    if addresses.trusts(peer.ip())
        && let Some(cause) = misconfiguration_hint(&found, header, headers)
        && let Some(suppressed) = LINES.admit(clock::now())
    {
        let (route, client) = (&*route.plan.name, found.client);
        warn!(route, %client, cause, suppressed, "a front end may have been taken for the client");
    }
    found.client
}

/// Why the address that was found in `header` may not be the player's.
fn misconfiguration_hint(found: &Forwarded, header: &str, headers: &HeaderMap) -> Option<String> {
    if let Some(entry) = found.unreadable {
        let entry = entry[..entry.len().min(LONGEST_ENTRY)].escape_ascii();
        return Some(format!("`{entry}` in `{header}` is no address"));
    }
    if found.hops == 0 {
        let other = CLIENT_IP_HEADERS.into_iter().find(|&name| headers.contains_key(name))?;
        return Some(format!(
            "the request has no `{header}`; `client_ip_header` can name `{other}`"
        ));
    }
    let text = |name| headers.get_all(name).into_iter().filter_map(|it| it.to_str().ok());
    if (header, found.hops) == ("x-forwarded-for", 1)
        && text("via").any(|it| it.ends_with(" google"))
    {
        return Some(
            "Google's load balancer appends its own address, which belongs in `trusted_proxies`"
                .into(),
        );
    }
    let named = text("cf-connecting-ip").find_map(|it| it.parse::<IpAddr>().ok())?;
    (named != found.client.ip()).then(|| {
        format!("`cf-connecting-ip` says {named}; Cloudflare's ranges belong in `trusted_proxies`")
    })
}

impl ProxyHeaderPolicy for ListenerState {
    /// All routes of a port have the same `accept` and trusted proxies, so the first one decides.
    fn headers_from(&self, peer: SocketAddr) -> HeaderMode {
        let rules = &self.first_route().plan.rules;
        match rules.addresses.accept.filter(|_| rules.addresses.trusts(peer.ip())) {
            None => HeaderMode::Never,
            Some(Accept::Always) => HeaderMode::Always,
            Some(Accept::Once) => HeaderMode::Once { expiry: rules.limits.idle(Transport::Udp) },
        }
    }

    /// Counts and logs a peer that is refused before it has named a client.
    fn refuse_peer(&self, peer: SocketAddr, reason: &Reason) {
        self.first_route().reporter.refused(peer, reason, None, None, clock::now());
    }
}

/// Reads the peer's PROXY header, and returns the client. A refusal has already been counted and
/// logged.
pub async fn read_header(
    slot: &ListenerSlot,
    stream: &mut TcpStream,
    peer: SocketAddr,
) -> Option<SocketAddr> {
    let (_pending_slot, expired) = slot.enter();
    let reason = match clock::until(expired, proxy_header::read(stream)).await {
        // A reload may have closed the port meanwhile.
        Some(Ok(_)) if slot.get().first_route().is_replaced() => Reason::RouteChanged,
        Some(Ok(header)) => return Some(header.client.unwrap_or(peer)),
        Some(Err(reason)) => reason?,
        None => Reason::HandshakeTimeout,
    };
    slot.get().refuse_peer(peer, &reason);
    None
}
