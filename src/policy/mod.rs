//! Decides who may connect and where packets may go. Nothing here touches a socket or a clock.

mod bans;
mod clients;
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

pub use bans::BanList;
pub(crate) use clients::ClientFilter;
pub(crate) use descriptors::{DescriptorPool, PoolSize};
pub(crate) use destination::{Admitted, Allow};
pub(crate) use forwarded::Forwarded;
pub use forwarded::forwarded_client;
pub(crate) use handshakes::HandshakeLimiter;
pub(crate) use limits::{IpLimits, Limits};
pub(crate) use lockouts::{Lockouts, PortBan, SavedLockouts};
pub use origin::admits_origin;
pub use own_addresses::OwnAddresses;
pub(crate) use replies::Replies;
pub(crate) use session_limiter::{
    DescriptorLoan, Permit, Reservation, SavedPermit, SessionLimiter, client_prefix,
};
pub(crate) use sources::{SourceAllocator, SourceLease, source_bounds};
pub(crate) use special::is_special;
pub use ticket::verify_ticket;
pub(crate) use ticket::{MAX_TICKET, Ticket, sign_ticket};
pub(crate) use unconfirmed_hosts::{UnconfirmedHost, UnconfirmedHosts};
