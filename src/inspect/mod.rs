//! What `tollbridge inspect` makes of packets. [`Flows`] sorts them into sessions, has a route judge
//! them, and says what it found. What a [`Selection`] keeps of that goes to the [`Output`], into
//! [`Summaries`], to an [`Extract`] or to a [`Tracer`].

mod clock;
mod dates;
mod extract;
mod fitting;
mod flow;
mod flows;
mod gauge;
mod json;
mod output;
mod progress;
mod recorded;
mod report;
mod selection;
mod summary;
mod text;
mod trace;

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

pub use dates::timestamp;
pub use extract::Extract;
pub use flows::{Flows, Options};
pub use json::Ascii;
pub use output::{Format, Output};
pub use progress::ProgressBar;
pub use selection::Selection;
pub use summary::Summaries;
pub use trace::Tracer;

use crate::capture::Introduction;
use crate::model::{
    Decoded, Direction, Malformed, Name, Redact, SessionInfo, Stage, Transport, Verdict,
};
use crate::pipeline::Order;

/// What there is to say of a packet.
pub struct Finding {
    client: Rc<Client>,
    ends: Rc<Ends>,
    from: Direction,
    decoded: Option<Box<Decoded>>,
    error: Option<Malformed>,
    verdict: Verdict,
    stage: Stage,
    replaced: bool,
    /// The session's `name` tag, so far.
    name: Option<Name>,
    /// Only if flows are measured.
    order: Option<Order>,
    /// No decoder knows it, and its bytes are not to be shown.
    is_secret: bool,
}

/// Whose packets a flow's are.
struct Client {
    /// Counts flows. Unlike a proxy's ids, it never repeats.
    serial: u64,
    info: Rc<SessionInfo>,
    /// The server's transport.
    upstream: Transport,
    /// Since the Unix epoch.
    opened: Duration,
    introduction: Option<Rc<Introduction>>,
}

/// A client and one of its servers.
struct Ends {
    server: SocketAddr,
    /// By direction, the sender's address as text.
    written: [String; 2],
}

impl Finding {
    /// Readies it to be shown. `data` is the packet's.
    pub fn mask(&mut self, redact: &Redact, data: &[u8]) {
        match &mut self.decoded {
            Some(decoded) => drop(redact.decoded(decoded)),
            None => self.is_secret = redact.shows_in(&data[..data.len().min(text::PACKET_BYTES)]),
        }
        self.error = self.error.as_ref().map(|error| redact.error(error));
        if let Some(name) = &mut self.name {
            *name = (*redact.value("name", name)).into();
        }
    }

    fn source_and_destination(&self) -> [&str; 2] {
        [self.from, self.from.reverse()].map(|sender| &*self.ends.written[sender as usize])
    }
}
