//! Reads and checks the configuration, from a file or from the command line.
//!
//! A file (`file`, `yaml`) or the flags (`flags`) become a `tree`. `load`, `route`, `endpoints` and
//! `scripts` read it with the helpers in `field`, and any key that they do not ask for is unknown.
//! Pure parsers read the values (`url`, `ranges`, `origin`, `units`) and the files that they name
//! (`tokens`, `keys`, `tls`, `acme`). `cross_route` compares the routes' `sockets`. `problems` renders the
//! errors, and `secrets` masks the lines that they quote. Nothing here resolves a name or binds a
//! port.

mod acme;
mod addresses;
mod capture;
mod clients;
mod cross_route;
mod decoders;
mod endpoints;
mod expiry;
mod field;
mod file;
mod files;
mod flags;
mod framing;
mod health;
mod http;
mod impair;
mod keys;
mod lan;
mod library;
mod load;
mod origin;
mod problems;
mod ranges;
mod rendezvous;
mod route;
mod rtc;
mod schema;
mod scripts;
mod secrets;
mod servers;
mod sockets;
mod store;
#[cfg(test)]
mod tests;
mod tls;
mod tokens;
mod trace;
mod tree;
mod types;
mod units;
mod upstream;
mod url;
mod variables;
mod yaml;

pub(crate) use acme::{Acme, is_missing};
pub(crate) use expiry::validity;
pub(crate) use file::decode_text;
pub(crate) use files::FileStamp;
pub use files::Files;
pub use flags::Flags;
pub use framing::framing;
pub use health::{HealthCheck, Probe, QueryProtocol};
pub use http::HttpSettings;
pub(crate) use impair::impair_from;
pub(crate) use keys::SigningKey;
pub use keys::Tickets;
pub use lan::Lan;
pub(crate) use lan::{MAX_MEMBERS, MAX_SERVERS as MAX_LAN_SERVERS};
pub(crate) use load::DEFAULT_ADMIN;
pub use load::{admin_address, load_admin};
pub use problems::ConfigError;
pub use ranges::range;
pub(crate) use rendezvous::{Rendezvous, RendezvousKey, RendezvousLimits, host_token};
pub use schema::parse_schema;
pub use servers::{Discovery, ServerList};
pub(crate) use servers::{MAX_SERVERS, Scheme, parse_server_file, read_server_file};
pub(crate) use store::{Redis, Storage};
pub use tls::Tls;
pub(crate) use tls::{parse_identity, roots_in, system_roots};
pub(crate) use tokens::Tokens;
pub(crate) use trace::MAX_SIZE as MAX_TRACE_SIZE;
pub use trace::write_trace;
pub use types::*;
pub use units::parse_duration;
pub use url::{local_port, via};
pub(crate) use yaml::write as to_yaml;
