//! Hosts, addresses and name look-ups. `config` parses most of these types from text.

mod access;
mod dns;
mod endpoint;
mod forwarding;
mod host;

pub(crate) use access::{AllowEntry, ClientSet, Clients, HostPattern};
pub use access::{ListFile, Origin};
pub use dns::Resolver;
pub(crate) use dns::{Dns, MAX_ANSWERS, system_resolver};
pub(crate) use endpoint::Listener;
pub use endpoint::{Destination, Server};
pub(crate) use forwarding::{Accept, ReplyFrom};
pub use forwarding::{Addresses, ProxyVersion};
pub use host::Host;
pub(crate) use host::{HostError, unwrap_ipv4};
