//! Hosts, addresses and name look-ups. `config` parses most of these types from text.

mod access;
mod dns;
mod endpoint;
mod forwarding;
mod host;

pub use access::{AllowEntry, Clients, HostPattern, Origin};
pub use dns::{Dns, MAX_ANSWERS, Resolver, system_resolver};
pub use endpoint::{Destination, Listener, Server};
pub use forwarding::{Accept, Addresses, ProxyVersion, ReplyFrom};
pub use host::{Host, HostError, unwrap_ipv4};
