//! What a capture keeps of a session and of each of its packets, and the frames that they become.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::capture::{Carrier, ContentsComment, Encoder, Entry, PacketComment, SessionComment};
use crate::framing::Margins;
use crate::model::{Direction, PacketEvent, Reason, RoomAddress, SessionInfo, Stage, Verdict};

/// What all of a session's packets have in common.
pub struct CapturedSession {
    pub session: u64,
    client: SocketAddr,
    /// In a room, packets are written with this in place of the client's own address.
    pub room: Option<RoomAddress>,
    pub introduction: SessionComment,
    /// The number of the last file to which the session's comment was written.
    introduced_in: AtomicU64,
}

pub struct PacketMetadata {
    /// Since the Unix epoch.
    pub time: Duration,
    pub from: Direction,
    pub server: SocketAddr,
    pub room_port: u16,
    pub carrier: Carrier,
    pub framing: Margins,
    pub stage: Stage,
    pub verdict: Verdict,
    pub replaced: bool,
    pub trigger: Option<Reason>,
}

/// Whether a packet is written as UDP or as TCP.
#[derive(Clone, Copy)]
pub enum Layout<'a> {
    Datagram,
    /// The bytes of the stream, and which of them are framing.
    Stream(&'a [u8], Margins),
}

impl CapturedSession {
    pub(super) fn new(session: &SessionInfo, introduction: SessionComment) -> Arc<Self> {
        let (client, room, introduced_in) = (session.client, session.room.get(), AtomicU64::new(0));
        Arc::new(Self { session: session.id, client, room, introduction, introduced_in })
    }

    /// False once a resume or a reload has changed the session.
    pub(super) fn is_same(&self, session: &SessionInfo, introduction: &SessionComment) -> bool {
        session.client == self.client && *introduction == self.introduction
    }

    /// The initial numbers of the synthetic TCP stream come from a clock, as in TCP. Otherwise a
    /// later session on the same ports would look like retransmissions.
    pub(super) fn first_sequences(&self) -> [u32; 2] {
        [(self.introduction.opened / 4_000) as u32; 2]
    }

    /// Writes one of the session's packets for the file with the number `file`, which is not 0.
    pub(super) fn encode(
        &self,
        encoder: &mut Encoder,
        file: u64,
        metadata: &PacketMetadata,
        payload: &[u8],
        contents: &ContentsComment,
    ) {
        let note = PacketComment {
            replaced: metadata.replaced,
            trigger: metadata.trigger.as_ref().map(Reason::label).map(Into::into),
            ..PacketComment::new(self.session, metadata.from, &metadata.verdict, metadata.stage)
                .with_margins(metadata.framing)
        };
        let client = self.room.map_or(self.client, |room| room.end(metadata.room_port));
        let (source, destination) = match metadata.from {
            Direction::FromClient => (client, metadata.server),
            Direction::FromServer => (metadata.server, client),
        };
        let is_new = self.introduced_in.swap(file, Relaxed) != file;
        let entry = Entry {
            time: metadata.time,
            source,
            destination,
            carrier: metadata.carrier,
            payload,
            note: Some(&note),
            introduction: is_new.then_some(&self.introduction),
        };
        encoder.decoded_packet(&entry, contents);
    }
}

impl PacketMetadata {
    /// Also returns the payload to write. `sequences` has the next numbers of the session's TCP
    /// stream, and `local` stands for the server until that is known.
    pub(super) fn of<'a>(
        event: &PacketEvent<'a>,
        layout: Layout<'a>,
        sequences: &mut [u32; 2],
        local: SocketAddr,
        time: Duration,
    ) -> (Self, &'a [u8]) {
        let PacketEvent { from, room_port, stage, replaced, .. } = *event;
        let (carrier, payload, framing) = match layout {
            Layout::Datagram => (Carrier::Udp, &event.data[..], Margins::default()),
            Layout::Stream(bytes, framing) => {
                // The packet's bytes were recorded when it passed, and must not be in the stream
                // twice.
                let (bytes, framing) =
                    if stage == Stage::Queue { Default::default() } else { (bytes, framing) };
                (Carrier::next_tcp(sequences, from, bytes.len()), bytes, framing)
            }
        };
        let (server, verdict, trigger) =
            (event.server.unwrap_or(local), event.verdict.clone(), None);
        let metadata = Self {
            time,
            from,
            server,
            room_port,
            carrier,
            framing,
            stage,
            verdict,
            replaced,
            trigger,
        };
        (metadata, payload)
    }
}
