//! The words that every other module speaks: packets, sessions, verdicts and time.

mod packet;
mod rate;
mod reason;
mod session;
mod throttle;
mod time;

pub use packet::{Direction, Packet, Verdict};
pub use rate::{Bucket, Rate};
pub use reason::Reason;
pub use session::{Request, SessionInfo, Transport};
pub use throttle::Throttle;
pub use time::{Calendar, Moment};
