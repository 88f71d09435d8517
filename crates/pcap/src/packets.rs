//! Extracts game packets from frames, and counts the frames that have none.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use tollbridge_model::{Direction, Framing, Request, Transport};

use super::fragments::Fragments;
use super::recorded::RecordedSessions;
use super::segment::Segment;
use super::tcp::TcpStreams;
use super::{Frame, PacketComment, SessionComment};

pub struct Packets {
    fragments: Fragments,
    recorded: RecordedSessions,
    streams: TcpStreams,
    skipped: SkipCounts,
}

/// A datagram, a WebSocket message, a framed message or a chunk of a stream.
#[derive(Clone)]
pub struct CapturedPacket<'a> {
    /// The number and time of the frame that completed it.
    pub frame: u64,
    pub time: Duration,
    pub source: SocketAddr,
    pub destination: SocketAddr,
    /// The length of the payload as it was sent.
    pub length: usize,
    /// The captured part of the payload.
    pub data: &'a [u8],
    /// The transport in this capture. The [`SessionComment`] has the one that the client really
    /// used.
    pub transport: Transport,
    /// The sender, if a comment, a SYN or a WebSocket upgrade shows it.
    pub from: Option<Direction>,
    /// It is a WebSocket text message.
    pub text: bool,
    /// The bytes before and after `data` that the comment marks as framing.
    pub framing: [&'a [u8]; 2],
    pub note: Option<PacketComment<'a>>,
    pub introduction: Option<&'a Rc<SessionComment>>,
    /// The upgrade that opened its WebSocket.
    pub request: Option<&'a Request>,
}

/// Why a frame yielded no packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Skipped {
    Icmp,
    Arp,
    Other,
    Broken,
    FragmentHeader,
    Piece,
    Gap,
    Unframed,
    Oversized,
    Compressed,
    LinkType(u16),
}

#[derive(Default)]
pub(super) struct SkipCounts(BTreeMap<Skipped, u64>);

impl Packets {
    /// `framing` applies to TCP streams that are not WebSockets and that the proxy did not record.
    pub fn new(framing: Framing) -> Self {
        let (fragments, recorded, skipped) = Default::default();
        Self { fragments, recorded, streams: TcpStreams::new(framing), skipped }
    }

    /// Calls `each` with every packet that the frame completes.
    pub fn feed(&mut self, frame: &Frame, mut each: impl FnMut(&CapturedPacket)) {
        let segment = match Segment::of(frame, &mut self.fragments) {
            Ok(Some(segment)) => segment,
            Ok(None) => return,
            Err(kind) => return self.skipped.add(kind, 1),
        };
        match (frame.options.comments().find_map(PacketComment::parse), segment.tcp) {
            (Some(note), _) => {
                self.recorded.add(frame, segment.packet(frame), note, &mut self.skipped, &mut each);
            }
            (None, None) => each(&segment.packet(frame)),
            (None, Some(tcp)) => {
                self.streams.add(frame, &segment, tcp, &mut self.skipped, &mut each)
            }
        }
    }

    /// Calls `each` with the packets still buffered in streams, and returns the counts of what was
    /// skipped.
    pub fn finish(mut self, mut each: impl FnMut(&CapturedPacket)) -> BTreeMap<Skipped, u64> {
        self.streams.finish(&mut self.skipped, &mut each);
        self.skipped.add(Skipped::FragmentHeader, self.fragments.unjoined);
        self.skipped.add(Skipped::Piece, self.recorded.unjoined);
        self.skipped.0
    }
}

impl Default for Packets {
    fn default() -> Self {
        Self::new(Framing::Raw)
    }
}

impl CapturedPacket<'_> {
    pub fn is_cut(&self) -> bool {
        self.data.len() < self.length
    }
}

impl SkipCounts {
    pub fn add(&mut self, kind: Skipped, count: u64) {
        if count > 0 {
            *self.0.entry(kind).or_default() += count;
        }
    }
}

/// The text is worded to follow a count.
impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Piece => f.write_str("with pieces of packets that were never completed"),
            Self::Icmp => f.write_str("ICMP"),
            Self::Arp => f.write_str("ARP"),
            Self::Other => f.write_str("of other protocols"),
            Self::Broken => f.write_str("with broken or cut headers"),
            Self::FragmentHeader => f.write_str("with fragments that were never completed"),
            Self::Gap => f.write_str("or more missing from TCP streams"),
            Self::Unframed => f.write_str("with part of a message that cannot be made whole"),
            Self::Oversized => f.write_str("with a message over 16 MiB"),
            Self::Compressed => f.write_str("with a compressed message that cannot be inflated"),
            Self::LinkType(number) => write!(f, "of the unknown link type {number}"),
        }
    }
}
