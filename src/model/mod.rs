//! The words that every other module speaks: packets, sessions, verdicts and time.

mod decoded;
mod packet;
mod quality;
mod rate;
mod reason;
mod session;
mod text;
mod throttle;
mod time;

pub use decoded::{Decoded, Fields, Malformed, Message, Name, Sequence, Signals, Value};
pub use packet::{Direction, Packet, Verdict};
pub use quality::{Counted, Quality, TcpFigures};
pub use rate::{Bucket, Rate};
pub use reason::Reason;
pub use session::{Request, SessionInfo, Transport};
pub use text::plain_text;
pub use throttle::Throttle;
pub use time::{Calendar, Moment};
