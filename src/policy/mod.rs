//! What is allowed: addresses and time in, answers out. Nothing here touches a socket or a clock.

mod allow_index;
mod descriptors;
mod destination;
mod forwarded;
mod gate;
mod handshakes;
mod ledger;
mod limits;
mod lockouts;
mod origin;
mod own;
mod replies;
mod reply_budget;
mod sources;
mod special;
mod strangers;
mod ticket;
#[cfg(test)]
mod ticket_tests;

pub use crate::config::unwrap_ipv4;
pub use descriptors::{DescriptorPool, PoolSize};
pub use destination::{Admitted, Allow};
pub use forwarded::{Forwarded, forwarded_client};
pub use gate::{Applicant, Dismissal, Gate, Seat, household};
pub use handshakes::HandshakeLimiter;
pub use limits::{IpLimits, Limits};
pub use lockouts::{Lockouts, PortBan};
pub use origin::admits_origin;
pub use own::Own;
pub use replies::Replies;
pub use sources::{SourceLease, Sources, source_bounds};
pub use strangers::{Stranger, Strangers};
pub use ticket::{MAX_TICKET, Ticket, sign_ticket, verify_ticket};
