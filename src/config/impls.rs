//! Defaults of the config's types, and how they are shown.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use ipnet::IpNet;

use super::{Clients, Config, Decoder, Destination, Listener, Script, Server, Tokens, Upstream};
use crate::model::AddressSet;

impl Config {
    /// The name and the tokens of each `token` route.
    pub fn tokens(&self) -> impl Iterator<Item = (&Arc<str>, &Tokens)> {
        self.routes.iter().filter_map(|route| match &route.upstream {
            Upstream::Token(tokens) => Some((&route.name, tokens)),
            _ => None,
        })
    }
}

impl Default for Clients {
    /// Where a front end, a container's gateway or a carrier's NAT is likely to be.
    fn default() -> Self {
        let v4 = |a, b, length| IpNet::new_assert(Ipv4Addr::new(a, b, 0, 0).into(), length);
        let shared = [
            v4(127, 0, 8),
            v4(10, 0, 8),
            v4(172, 16, 12),
            v4(192, 168, 16),
            v4(100, 64, 10),
            IpNet::new_assert(Ipv6Addr::LOCALHOST.into(), 128),
            IpNet::new_assert(Ipv6Addr::new(0xfc00, 0, 0, 0, 0, 0, 0, 0).into(), 7),
        ];
        Self { allow: None, deny: AddressSet::default(), shared: shared.into_iter().collect() }
    }
}

impl Script {
    /// A script that is no file, with no settings.
    pub fn built_in(name: &str, source: &[u8]) -> Self {
        let (name, source, files) = (name.into(), source.into(), Arc::default());
        Self { name, source, params: Vec::new(), from: None, messages: None, folder: None, files }
    }
}

impl fmt::Debug for Decoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Native(protocol) => f.write_str(&protocol.name()),
            Self::Lua(script) => f.write_str(&script.name),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}:{}", self.transport, self.host, self.port)
    }
}

impl fmt::Display for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", self.transport.url_scheme(self.secure), self.address, self.path)
    }
}

impl fmt::Display for Server {
    /// Without the query, which may hold a secret.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = self.transport.url_scheme(self.secure);
        write!(f, "{scheme}://{}:{}", self.host, self.ports.start())?;
        if self.ports.len() > 1 {
            write!(f, "-{}", self.ports.end())?;
        }
        f.write_str(self.target.split_once('?').map_or(&self.target, |(path, _)| path))
    }
}

impl fmt::Debug for super::Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}
