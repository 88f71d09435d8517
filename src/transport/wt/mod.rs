//! WebTransport: one session on each QUIC connection, as a link.

mod certificate;
mod endpoint;
pub mod http3;
mod inbound;
mod link;
mod port;
mod session;

pub(crate) use certificate::own_hashes;
pub(crate) use endpoint::{EndpointShard, accept, connect};
pub(crate) use link::WtLink;
pub(crate) use port::QuicPort;
pub(crate) use quinn::{ConnectionError, Incoming};
pub(crate) use session::ConnectRequest;
pub use session::{read_capsules, request_of};
