//! Decides who may connect and where packets may go. Nothing here touches a socket or a clock.

mod allow_index;
mod descriptors;
mod destination;
mod forwarded;
mod handshakes;
mod limiter_table;
mod limits;
mod lockouts;
mod origin;
mod own_addresses;
mod replies;
mod reply_budget;
mod session_limiter;
mod sources;
mod special;
mod ticket;
#[cfg(test)]
mod ticket_tests;
mod unconfirmed_hosts;

pub use crate::net::unwrap_ipv4;
pub use descriptors::{DescriptorPool, PoolSize};
pub use destination::{Admitted, Allow};
pub use forwarded::{Forwarded, forwarded_client};
pub use handshakes::HandshakeLimiter;
pub use limits::{IpLimits, Limits};
pub use lockouts::{Lockouts, PortBan};
pub use origin::admits_origin;
pub use own_addresses::OwnAddresses;
pub use replies::Replies;
pub use session_limiter::{Permit, Reservation, SessionLimiter, client_prefix};
pub use sources::{SourceAllocator, SourceLease, source_bounds};
pub use ticket::{MAX_TICKET, Ticket, sign_ticket, verify_ticket};
pub use unconfirmed_hosts::{UnconfirmedHost, UnconfirmedHosts};
