//! Answers a mux's WebRTC offers. The connection that results attaches as a datagram path, in the
//! same way as a WebTransport one.

use std::net::{IpAddr, Ipv4Addr};
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::json;
use tokio::task::spawn_local;
use tokio_util::task::AbortOnDropHandle;

use super::Mux;
use super::admission::MuxAdmission;
use super::forward::MuxConnection;
use crate::model::{Bucket, Rate, Reason, SessionInfo, Transport};
use crate::net::{Dns, Freshness, Host, Listener, MAX_ANSWERS};
use crate::policy::is_special;
use crate::relay::accepted::ClientInfo;
use crate::relay::clock;
use crate::relay::route::Route;
use crate::transport::mux::{MuxFrame, MuxVersion, SocketId};
use crate::transport::rtc::{IceCredentials, MAX_OFFER, RtcLink, SdpOffer};

/// For one mux. An address's `connects_per_second` applies too.
const OFFER_RATE: Rate = Rate::new(1.0, 4.0);
const LOOK_UP_TIMEOUT: Duration = Duration::from_secs(2);

/// Clients choose these names, so they must not hold up the look-ups of a route's servers.
static PAGE_HOSTS: LazyLock<Dns> = LazyLock::new(Dns::default);

#[derive(Default)]
pub struct Signalling {
    offers: Bucket,
    /// The handshake of the latest offer. An earlier one is given up.
    handshake: Option<AbortOnDropHandle<()>>,
}

/// The body of a client's `SDP` frame.
#[derive(Deserialize)]
struct Signal {
    sdp: String,
    /// The name or address by which the client knows the proxy.
    host: Option<String>,
}

impl Signalling {
    pub fn handle_offer(&mut self, admission: &Rc<MuxAdmission>, number: SocketId, body: &Bytes) {
        let (route, client, offer, host) = match self.admit(admission, body) {
            Ok(admitted) => admitted,
            Err(error) => {
                return admission.outbox.push(MuxFrame::sdp(number, &json!({"error": error})));
            }
        };
        let (outbox, pending) = (admission.outbox.clone(), admission.pending.clone());
        let handshake = async move {
            let candidates = candidates(&route, &client.listener, &client.info, host).await;
            let ice = IceCredentials::new(&offer);
            let answer = offer.answer(&ice, &candidates);
            let link = Box::new(RtcLink::new(&offer, ice));
            outbox.push(MuxFrame::sdp(number, &json!({"sdp": answer})));
            let mux = Mux::new(MuxVersion::Two, &route, client, &pending);
            drop(route);
            mux.run(MuxConnection::new(link)).await;
        };
        self.handshake = Some(AbortOnDropHandle::new(spawn_local(handshake)));
    }

    /// The error is a reason and its explanation, and has been counted.
    fn admit(
        &self,
        admission: &MuxAdmission,
        body: &[u8],
    ) -> Result<(Rc<Route>, ClientInfo, SdpOffer, Option<Host>), String> {
        let refuse = |reason: Reason| admission.refuse(reason.into()).explained();
        let malformed = |why| format!("{}: {why}", admission.refuse(Reason::BadRequest.into()));
        if !self.offers.take(1, OFFER_RATE, clock::now()) {
            return Err(refuse(Reason::ConnectRate));
        }
        let (route, _) = admission.check_client().map_err(|reason| reason.explained())?;
        let listener = route.servers.first_on(Transport::Rtc).filter(|_| admission.has_offered());
        let (_, listener) =
            listener.ok_or_else(|| malformed("the proxy has not offered WebRTC"))?;
        let client = admission.client_on(listener);
        let (rules, ip) = (&route.plan.rules, client.info.client.ip());
        if let Some(rate) = rules.limits.per_ip(rules.is_shared(ip)).connects {
            rules
                .shared
                .handshakes
                .charge(&route.plan.name, ip, rate, clock::now())
                .map_err(refuse)?;
        }
        let signal = Some(body).filter(|it| it.len() <= MAX_OFFER);
        let signal: Signal = (signal.and_then(|it| serde_json::from_slice(it).ok()))
            .ok_or_else(|| malformed("the frame must be JSON with `sdp`, of at most 4 KiB"))?;
        let offer = SdpOffer::parse(&signal.sdp).map_err(malformed)?;
        Ok((route, client, offer, signal.host.and_then(|host| host.parse().ok())))
    }
}

/// Where the client should send its checks. `named` is only ever repeated to the client or looked
/// up, and a client learns no private address by naming a host.
async fn candidates(
    route: &Route,
    listener: &Listener,
    info: &SessionInfo,
    named: Option<Host>,
) -> Vec<(Host, u16)> {
    let (stated, port) = (&route.plan.config.rtc_addresses, listener.address.port());
    let mut found = Vec::new();
    for (host, public_port) in stated {
        let answers =
            route.servers.resolve(host, Freshness::WithinTtl).await.into_iter().take(MAX_ANSWERS);
        found.extend(answers.map(|ip| (Host::Address(ip), public_port.unwrap_or(port))));
    }
    if stated.is_empty() {
        let bound = Some(listener.address.ip()).filter(|ip| !ip.is_unspecified());
        let local = bound.unwrap_or(info.local.ip());
        let is_served = |ip: IpAddr| listener.address.is_ipv6() || ip.is_ipv4();
        let mut hosts = resolve_page_host(named, !is_special(local) && is_served(local)).await;
        hosts.retain(|host| !matches!(host, Host::Address(ip) if !is_served(*ip)));
        let may_reach = match local.is_loopback() {
            true => hosts.is_empty(),
            false => !is_special(local) || is_special(info.client.ip()),
        };
        if may_reach && is_served(local) && !hosts.contains(&Host::Address(local)) {
            hosts.push(Host::Address(local));
        }
        // Firefox sends nothing to loopback, so a page on this host needs another of its addresses.
        let is_loopback = |host: &Host| matches!(host, Host::Address(ip) if ip.is_loopback());
        if bound.is_none() && info.client.ip().is_loopback() && hosts.iter().all(is_loopback) {
            let own = route.plan.rules.shared.own.interfaces().into_iter();
            let others = own.filter(|ip| ip.is_ipv4() && !ip.is_loopback());
            hosts.extend(others.take(MAX_ANSWERS).map(Host::Address));
        }
        found.extend(hosts.into_iter().map(|host| (host, port)));
    }
    found
}

/// Firefox takes no name as a candidate, so behind a NAT the proxy looks its own name up. It does
/// the same if the WebSocket came over IPv6 and the listener has only IPv4.
async fn resolve_page_host(named: Option<Host>, knows_address: bool) -> Vec<Host> {
    match named {
        Some(Host::Name(name)) if &*name == "localhost" => {
            vec![Host::Address(Ipv4Addr::LOCALHOST.into())]
        }
        Some(Host::Name(name)) if !knows_address => {
            let answers = clock::within(
                Some(LOOK_UP_TIMEOUT),
                PAGE_HOSTS.resolve(name.clone(), Freshness::WithinTtl),
            )
            .await;
            let public = answers.into_iter().flatten().filter(|&ip| !is_special(ip));
            let hosts: Vec<_> = public.take(MAX_ANSWERS).map(Host::Address).collect();
            if hosts.is_empty() { vec![Host::Name(name)] } else { hosts }
        }
        Some(Host::Name(_)) | None => Vec::new(),
        Some(address) => vec![address],
    }
}
