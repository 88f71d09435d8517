//! What all of a route's sessions are judged by, on every worker.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ipnet::IpNet;

use super::addressing::PREFIX;
use crate::config::{self, Framing, Origin, Upstream};
use crate::model::{Moment, Reason, Transport};
use crate::policy::{Admitted, Allow, Gate, Limits, Own, Stranger, Strangers};

/// What fits in one IPv4 datagram.
const LARGEST_DATAGRAM: usize = 65_507;

pub struct Rules {
    pub upstream: Upstream,
    pub limits: Limits,
    pub gate: Arc<Gate>,
    pub commons: Arc<Commons>,
    pub(super) allow: Allow,
    pub(super) origins: Option<Vec<Origin>>,
    framing: Option<Framing>,
    shared: Vec<IpNet>,
}

/// What holds for the whole process, whatever the route.
#[derive(Default)]
pub struct Commons {
    pub own: Own,
    pub strangers: Strangers,
}

/// What follows from a session's pair of transports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// For whichever side is TCP.
    pub framing: Framing,
    /// A side is UDP, so packets give way when the receiver is slow. Otherwise the sender waits.
    pub lossy: bool,
    /// Packets are mere chunks of a stream, which none can be missing from.
    pub unframed: bool,
    /// By direction.
    pub packet_size: [usize; 2],
    /// The bytes of address before each packet on the client's side, on top of `packet_size`.
    pub prefix: usize,
}

impl Rules {
    pub fn new(route: &config::Route, default_sessions: u64, commons: Arc<Commons>) -> Self {
        Self {
            upstream: route.upstream.clone(),
            limits: Limits::new(&route.limits, default_sessions),
            gate: Arc::default(),
            commons,
            allow: Allow::new(route.allow.clone()),
            origins: route.origins.clone(),
            framing: route.framing,
            shared: route.clients.shared.clone(),
        }
    }

    /// Judges a destination that a client named, as `name` if that was resolved to `address`.
    pub fn judge(
        &self,
        transport: Transport,
        name: Option<&str>,
        address: SocketAddr,
    ) -> Result<Admitted, Reason> {
        let admitted = self.allow.judge(transport, name, address)?;
        if self.commons.own.contains(transport, admitted.address) {
            return Err(Reason::OwnAddress);
        }
        Ok(admitted)
    }

    /// Charges for a first packet, or a connect, to a host that the operator did not name exactly,
    /// and gives what goes on limiting it until it answers.
    pub fn approach(
        &self,
        to: Admitted,
        bytes: usize,
        now: Moment,
    ) -> Result<Option<Arc<Stranger>>, Reason> {
        if to.exact {
            return Ok(None);
        }
        let stranger = self.commons.strangers.meet(to.address.ip(), now)?;
        stranger.approach(bytes, now)?;
        Ok(Some(stranger))
    }

    pub(super) fn is_shared(&self, client: IpAddr) -> bool {
        self.shared.iter().any(|range| range.contains(&client))
    }

    pub(super) fn shape(&self, client: Transport, server: Transport) -> Shape {
        let lossy = client == Transport::Udp || server == Transport::Udp;
        let framing = self.framing.unwrap_or(if lossy { Framing::U16Be } else { Framing::Raw });
        let is_raw = |side| side == Transport::Tcp && framing == Framing::Raw;
        let packet_size = |(sender, receiver)| {
            let size = self.limits.packet_size(is_raw(receiver));
            // A raw stream is cut to this size, and each piece has to fit in a datagram.
            if is_raw(sender) && lossy { size.min(LARGEST_DATAGRAM) } else { size }
        };
        Shape {
            framing,
            lossy,
            unframed: !lossy && (is_raw(client) || is_raw(server)),
            packet_size: [(client, server), (server, client)].map(packet_size),
            prefix: if matches!(self.upstream, Upstream::Prefix) { PREFIX } else { 0 },
        }
    }
}

impl Shape {
    pub fn largest_packet(&self) -> usize {
        self.packet_size[0].max(self.packet_size[1])
    }
}
