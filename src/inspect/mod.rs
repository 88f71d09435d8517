//! The analysis behind `tollbridge inspect`. [`FlowTable`] sorts packets into sessions, runs them
//! through a route and returns a [`PacketReport`] for each. The reports that [`PacketSelector`]
//! keeps go to [`Output`], [`Summaries`], [`Extractor`] or [`Tracer`].

mod clock;
mod context;
mod dates;
mod extract;
mod flow;
mod flow_table;
mod json;
mod link_stats;
mod output;
mod progress;
mod recorded;
mod report;
mod selection;
mod summary;
mod survey;
mod text;
mod trace;

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

pub use context::FlowOptions;
pub(crate) use dates::timestamp;
pub use extract::Extractor;
pub use flow_table::FlowTable;
pub(crate) use json::write_json;
pub(crate) use output::Output;
pub use output::OutputFormat;
pub(crate) use progress::ProgressBar;
pub(crate) use selection::{ClientSelector, PacketSelector};
pub use summary::Summaries;
pub use survey::Survey;
pub use trace::Tracer;

use crate::capture::SessionComment;
use crate::model::{
    DecodeError, Decoded, Direction, Name, Redact, SessionInfo, Stage, Tags, Transport, Verdict,
};
use crate::pipeline::SequenceOrder;

/// A packet's flow, decoding and verdict.
pub struct PacketReport {
    client: Rc<FlowClient>,
    endpoints: Rc<Endpoints>,
    from: Direction,
    decoded: Option<Box<Decoded>>,
    error: Option<DecodeError>,
    verdict: Verdict,
    stage: Stage,
    replaced: bool,
    /// The session's `name` tag at the time of this packet.
    name: Option<Name>,
    /// The session's tags at that time, if it has been through a route's scripts.
    tags: Option<Tags>,
    /// Whether the packet is late or a duplicate. Set only if links are measured.
    order: Option<SequenceOrder>,
    /// Whether the packet is undecoded and contains a secret, so its bytes must not be shown.
    is_secret: bool,
}

/// The client of a flow.
struct FlowClient {
    /// The flow's number in this run. Unlike a proxy's session ids, it never repeats.
    serial: u64,
    info: Rc<SessionInfo>,
    /// The server's transport.
    upstream: Transport,
    /// When the session opened, as Unix time.
    opened: Duration,
    introduction: Option<Rc<SessionComment>>,
}

/// A client and one of its servers.
struct Endpoints {
    server: SocketAddr,
    /// By direction, the sender's address as text.
    addresses: [String; 2],
}

impl PacketReport {
    /// Redacts secrets before the report is shown. `data` is the packet's payload.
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
        [self.from, self.from.reverse()].map(|sender| &*self.endpoints.addresses[sender as usize])
    }
}
