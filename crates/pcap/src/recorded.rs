//! Reads captures that the proxy wrote, whose comments say where each packet begins and ends.

use std::net::SocketAddr;
use std::rc::Rc;

use tollbridge_model::Direction;

use super::budget::BoundedMap;
use super::packets::SkipCounts;
use super::{CapturedPacket, Frame, LARGEST_PACKET, PacketComment, SessionComment, Skipped};

#[derive(Default)]
pub struct RecordedSessions {
    introductions: BoundedMap<Session, Rc<SessionComment>, { 32 << 20 }>,
    begun: BoundedMap<(Session, Direction), Pieces, { 64 << 20 }>,
    /// The number of frames that did not end up in a complete packet.
    pub unjoined: u64,
}

/// A session's id and client address. Ids alone can repeat in a capture from several proxies.
type Session = (u64, SocketAddr);

#[derive(Default)]
struct Pieces {
    data: Vec<u8>,
    length: usize,
    /// The number of framing bytes at the start of the first piece.
    head: usize,
    count: u64,
}

impl RecordedSessions {
    pub fn add(
        &mut self,
        frame: &Frame,
        packet: CapturedPacket,
        note: PacketComment,
        skipped: &mut SkipCounts,
        each: &mut impl FnMut(&CapturedPacket),
    ) {
        let [source, destination] = [packet.source, packet.destination].map(canonical);
        let session = (note.session, [source, destination][note.from as usize]);
        let key = (session, note.from);
        for comment in frame.options.comments().skip(1) {
            if let Some(introduction) = SessionComment::parse(comment) {
                let heap = size_of::<SessionComment>() + comment.len();
                self.introductions.put(session, Rc::new(introduction), heap, drop);
            }
        }

        let mut begun = if self.unjoined > 0 { self.begun.take(&key) } else { None };
        if note.more {
            let mut pieces = begun.unwrap_or(Pieces { head: note.framing[0], ..Pieces::default() });
            pieces.add(&packet);
            self.unjoined += 1;
            let heap = pieces.data.capacity();
            return self.begun.put(key, pieces, heap, drop);
        }
        let (data, length, [head, tail]) = match &mut begun {
            Some(pieces) => {
                self.unjoined -= pieces.count;
                pieces.add(&packet);
                (&pieces.data[..], pieces.length, [pieces.head, note.framing[1]])
            }
            None => (packet.data, packet.length, note.framing),
        };

        let Some(length) = length.checked_sub(head.saturating_add(tail)) else {
            return skipped.add(Skipped::Broken, 1);
        };
        let (leading, data) = data.split_at(note.offset.min(data.len()));
        let (before, data) = data.split_at(head.min(data.len()));
        let data = if leading.is_empty() { data } else { &[leading, data].concat() };
        let (data, after) = data.split_at(length.min(data.len()));
        each(&CapturedPacket {
            source,
            destination,
            length,
            data,
            from: Some(note.from),
            framing: [before, after],
            note: Some(PacketComment { framing: [head, tail], ..note }),
            introduction: self.introductions.get(&session),
            ..packet
        });
    }
}

impl Pieces {
    /// Bytes beyond [`LARGEST_PACKET`] are treated as truncated.
    fn add(&mut self, piece: &CapturedPacket) {
        let is_whole = self.data.len() == self.length;
        let room = if is_whole { LARGEST_PACKET - self.data.len() } else { 0 };
        self.data.extend_from_slice(&piece.data[..piece.data.len().min(room)]);
        self.length += piece.length;
        self.count += 1;
    }
}

/// Undoes the IPv4 mapping that is used when one end of a session is IPv4 and the other IPv6.
fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}
