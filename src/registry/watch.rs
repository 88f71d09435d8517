//! The newest packets of a session that someone is looking at.

use std::collections::VecDeque;
use std::net::SocketAddr;

use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::value::{RawValue, to_raw_value};

use crate::model::{DecodeError, Decoded, Direction, Moment, PacketEvent, Redact, Stage, Verdict};

/// What a ring holds at most, in packets and in bytes.
pub(super) const PACKETS: usize = 512;
pub(super) const BYTES: usize = 1 << 20;
/// How much of a payload is kept.
pub(super) const SHOWN: usize = 4096;

/// Where a session puts its packets, until the watcher collects them.
pub struct WatchBuffer(Mutex<PacketRing>);

pub struct PacketRing {
    packets: VecDeque<WatchedPacket>,
    bytes: usize,
    /// The index of the newest packet that it has had.
    pub last: u64,
}

/// A copy of a packet event, which holds none of the relay's buffers.
pub struct WatchedPacket {
    pub index: u64,
    pub at: Moment,
    pub from: Direction,
    pub len: usize,
    pub server: Option<SocketAddr>,
    /// See [`Packet::room_port`](crate::model::Packet::room_port).
    pub room_port: u16,
    pub stage: Stage,
    pub verdict: Verdict,
    pub replaced: bool,
    /// The start of the payload.
    pub data: Bytes,
    /// The payload must not be shown. It is taken to be so until the watcher has looked into it.
    pub is_secret: bool,
    pub contents: Option<DecodedView>,
}

/// What a decoder made of a packet, with its secrets masked.
pub struct DecodedView {
    /// Nothing if it would take up too much of a ring.
    pub decoded: Option<Box<RawValue>>,
    pub error: Option<DecodeError>,
    pub has_secret: bool,
}

impl WatchBuffer {
    pub fn new(last: u64) -> Self {
        Self(Mutex::new(PacketRing::new(last)))
    }

    pub(super) fn put(&self, event: &PacketEvent, redact: &Redact) {
        let PacketEvent { from, data, server, stage, verdict, replaced, decoded, now: at, .. } =
            *event;
        let contents = decoded.map(|decoded| DecodedView::new(decoded.clone(), redact));
        let (len, data) = (data.len(), Bytes::copy_from_slice(&data[..data.len().min(SHOWN)]));
        let (verdict, mut ring) = (verdict.clone(), self.0.lock());
        let index = ring.last + 1;
        ring.push(WatchedPacket {
            index,
            at,
            from,
            len,
            server,
            room_port: event.room_port,
            stage,
            verdict,
            replaced,
            data,
            is_secret: true,
            contents,
        });
    }

    pub fn take(&self) -> VecDeque<WatchedPacket> {
        let mut ring = self.0.lock();
        ring.bytes = 0;
        std::mem::take(&mut ring.packets)
    }
}

impl PacketRing {
    pub fn new(last: u64) -> Self {
        Self { packets: VecDeque::new(), bytes: 0, last }
    }

    pub fn push(&mut self, packet: WatchedPacket) {
        (self.last, self.bytes) = (packet.index, self.bytes + packet.size());
        self.packets.push_back(packet);
        while self.packets.len() > PACKETS || self.bytes > BYTES {
            self.bytes -= self.packets.pop_front().map_or(0, |oldest| oldest.size());
        }
    }

    pub fn after(&self, index: u64) -> impl Iterator<Item = &WatchedPacket> {
        self.packets.iter().filter(move |packet| packet.index > index)
    }
}

impl WatchedPacket {
    fn size(&self) -> usize {
        let decoded = self.contents.as_ref().and_then(|contents| contents.decoded.as_ref());
        self.data.len() + decoded.map_or(0, |json| json.get().len())
    }
}

impl DecodedView {
    pub fn new(mut decoded: Decoded, redact: &Redact) -> Self {
        let error = decoded.error.as_ref().map(|error| redact.error(error));
        let has_secret = redact.decoded(&mut decoded) || error != decoded.error;
        let json = to_raw_value(&decoded).ok().filter(|json| json.get().len() <= BYTES / 8);
        Self { decoded: json, error, has_secret }
    }
}
