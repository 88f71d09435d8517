//! The value types that all of Tollbridge shares: packets, sessions, verdicts and time.

mod decoded;
mod delivery;
pub mod framing;
mod game;
mod impair;
mod intervals;
mod invite;
mod packet;
mod packet_event;
mod quality;
mod rate;
mod reason;
mod redact;
mod session;
mod setting;
mod text;
mod throttle;
mod time;

pub use decoded::{DecodeError, Decoded, Fields, Message, Name, Sequence, Signals, Value};
pub use delivery::Delivery;
pub use framing::Framing;
pub use game::{Game, GameError, GameName, is_name};
pub use impair::{Conditions, Impair, LONGEST_DELAY, Step};
pub use intervals::{AddressSet, IntervalSet};
pub use invite::{Invite, InviteError, JoinPolicy};
pub use packet::{Arrival, Direction, Packet, Verdict};
pub use packet_event::{PacketEvent, Stage};
pub use quality::{ImpairmentStats, PathStats, Quality, SequenceStats, overall_loss};
pub use rate::{Bucket, Rate};
pub use reason::Reason;
pub use redact::Redact;
pub use session::{Request, SessionInfo, Transport};
pub use setting::{Fallback, Page, Secret, Setting};
pub use text::{LONG_TEXT, SHORT_TEXT, is_safe_character, plain_text, safe_text};
pub use throttle::Throttle;
pub use time::{Moment, WallClock};
