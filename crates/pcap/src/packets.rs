//! Extracts game packets from frames, and counts the frames that have none.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use tollbridge_model::framing::FrameError;
use tollbridge_model::{Direction, Framing, Request, Transport};

use super::fragments::Fragments;
use super::recorded::RecordedSessions;
use super::tcp::TcpStreams;
use super::{Frame, PacketComment, SessionComment, segment};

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
    /// The bytes before and after `data` that the comment marks as framing. The first part
    /// belongs at the comment's `offset`.
    pub framing: [&'a [u8]; 2],
    pub note: Option<PacketComment<'a>>,
    pub introduction: Option<&'a Rc<SessionComment>>,
    /// The upgrade that opened its WebSocket.
    pub request: Option<&'a Request>,
}

/// Why a frame yielded no packet. The text is worded to follow a count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Skipped {
    #[error("ICMP")]
    Icmp,
    #[error("ARP")]
    Arp,
    #[error("of other protocols")]
    Other,
    #[error("with broken or cut headers")]
    Broken,
    #[error("with fragments that were never completed")]
    Fragment,
    #[error("with pieces of packets that were never completed")]
    Piece,
    #[error("or more missing from TCP streams")]
    Gap,
    #[error("with part of a message that cannot be made whole")]
    Unframed,
    #[error("with a message over 16 MiB")]
    Oversized,
    #[error("with a compressed message that cannot be inflated")]
    Compressed,
    #[error("of the unknown link type {0}")]
    LinkType(u16),
}

#[derive(Default)]
pub(super) struct SkipCounts {
    counts: BTreeMap<Skipped, u64>,
    pub first_frame_error: Option<FrameError>,
}

impl Packets {
    /// `framing` applies to TCP streams that are not WebSockets and that the proxy did not record.
    pub fn new(framing: Framing) -> Self {
        let (fragments, recorded, skipped) = Default::default();
        Self { fragments, recorded, streams: TcpStreams::new(framing), skipped }
    }

    /// Calls `each` with every packet that the frame completes.
    pub fn feed(&mut self, frame: &Frame, mut each: impl FnMut(&CapturedPacket)) {
        let comment = frame.options.comments().find_map(PacketComment::parse);
        match (segment::parse(frame, &mut self.fragments), comment) {
            (Ok(Some((packet, _))), Some(comment)) => {
                self.recorded.add(frame, packet, comment, &mut self.skipped, &mut each);
            }
            (Ok(Some((packet, Some(tcp)))), None) => {
                self.streams.add(&packet, &tcp, &mut self.skipped, &mut each);
            }
            (Ok(Some((packet, None))), None) => each(&packet),
            (Ok(None), _) => {}
            (Err(kind), _) => self.skipped.add(kind, 1),
        }
    }

    /// What was wrong with the first message of a TCP stream that did not fit the framing.
    pub fn frame_error(&self) -> Option<FrameError> {
        self.skipped.first_frame_error
    }

    /// Calls `each` with the packets still buffered in streams, and returns the counts of what was
    /// skipped.
    pub fn finish(mut self, mut each: impl FnMut(&CapturedPacket)) -> BTreeMap<Skipped, u64> {
        self.streams.finish(&mut self.skipped, &mut each);
        self.skipped.add(Skipped::Fragment, self.fragments.unjoined);
        self.skipped.add(Skipped::Piece, self.recorded.unjoined);
        self.skipped.counts
    }
}

impl Default for Packets {
    fn default() -> Self {
        Self::new(Framing::Raw)
    }
}

impl<'a> CapturedPacket<'a> {
    /// The packet as it was in its stream, with any framing that the proxy recorded.
    pub fn framed(&self) -> Vec<u8> {
        let offset = self.note.as_ref().map_or(0, |note| note.offset);
        let (leading, rest) = self.data.split_at(offset.min(self.data.len()));
        [leading, self.framing[0], rest, self.framing[1]].concat()
    }

    pub(super) fn new(
        (frame, time): (u64, Duration),
        [source, destination]: [SocketAddr; 2],
        transport: Transport,
        data: &'a [u8],
        length: usize,
    ) -> Self {
        Self {
            frame,
            time,
            source,
            destination,
            length,
            data,
            transport,
            from: None,
            text: false,
            framing: [&[], &[]],
            note: None,
            introduction: None,
            request: None,
        }
    }

    pub fn is_cut(&self) -> bool {
        self.data.len() < self.length
    }
}

impl SkipCounts {
    pub fn add(&mut self, kind: Skipped, count: u64) {
        if count > 0 {
            *self.counts.entry(kind).or_default() += count;
        }
    }
}
