//! WebTransport: one session on each QUIC connection, as a link.

mod certificate;
mod endpoint;
mod http3;
mod inbound;
mod link;
mod outbound;
mod session;
mod tuning;

pub use certificate::own_hashes;
pub use endpoint::{Share, accept, connect};
pub use link::WtLink;
pub use session::Knock;
pub use wtransport::quinn::{ConnectionError, Incoming};
