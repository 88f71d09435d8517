//! Hosts, addresses and name look-ups. `config` parses most of these types from text.

mod access;
mod dns;
mod endpoint;
mod forwarding;
mod host;
mod resolver;

pub(crate) use access::{AllowEntry, ClientSet, Clients, HostPattern};
pub use access::{ListFile, Origin};
pub(crate) use dns::{Dns, Freshness, MAX_ANSWERS};
pub(crate) use endpoint::Listener;
pub use endpoint::{Destination, Server};
pub(crate) use forwarding::{Accept, ReplyFrom};
pub use forwarding::{Addresses, ProxyVersion};
pub use host::Host;
pub(crate) use host::{HostError, unwrap_ipv4};
pub(crate) use resolver::{Service, set_name_servers};
