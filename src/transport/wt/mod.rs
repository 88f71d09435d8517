//! WebTransport: one session on each QUIC connection, as a link.

mod certificate;
mod endpoint;
pub mod http3;
mod inbound;
mod link;
mod session;

pub use certificate::own_hashes;
pub use endpoint::{EndpointShard, accept, connect};
pub use link::WtLink;
pub use quinn::{ConnectionError, Incoming};
pub use session::{ConnectRequest, read_capsules, request_of};
