//! How a route learns its clients' real addresses, and how it passes them on to its servers.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::model::AddressSet;

/// A route's `trusted_proxies`, `client_ip_header`, `proxy_protocol`, `source`, `preserve_host` and
/// `reply_from`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Addresses {
    pub trusted_proxies: AddressSet,
    /// In lower case.
    pub client_ip_header: Option<String>,
    /// Set if trusted proxies send a PROXY protocol header.
    pub accept: Option<Accept>,
    pub send: Option<ProxyVersion>,
    /// At most one range of each family.
    pub source: Vec<IpNet>,
    /// A WebSocket or WebTransport server is sent the client's `Host`.
    pub preserve_host: bool,
    pub reply_from: ReplyFrom,
}

impl Addresses {
    /// The header in which trusted proxies name a request's client, in lower case.
    pub fn client_ip_header(&self) -> &str {
        self.client_ip_header.as_deref().unwrap_or("x-forwarded-for")
    }

    pub fn trusts(&self, peer: IpAddr) -> bool {
        self.trusted_proxies.contains(peer)
    }
}

/// The senders that may reply for a UDP server, besides the server's own address and port.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReplyFrom {
    /// The word `server`: any port of the server's own address.
    pub server: bool,
    /// Any port of these addresses.
    pub addresses: AddressSet,
}

impl ReplyFrom {
    pub fn admits(&self, sender: IpAddr, server: IpAddr) -> bool {
        (self.server && sender == server) || self.addresses.contains(sender)
    }

    pub fn is_empty(&self) -> bool {
        !self.server && self.addresses.is_empty()
    }
}

/// Which datagrams of a flow have a PROXY header. A stream always has exactly one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accept {
    Always,
    Once,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProxyVersion {
    V1,
    V2,
    /// Version 2, which on UDP is only on the first datagram to each server.
    V2Once,
}
