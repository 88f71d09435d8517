//! Reads the packets that clients sent from a capture.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use hashlink::LruCache;
use tokio::sync::mpsc;

use super::MAX_FLOWS;
use crate::capture::{CapturedPacket, Packets, SessionKey, Skipped, Source, SourceError};
use crate::model::{Direction, Packet, Stage, Transport};

/// The capacity of the channel from the reading thread.
const BACKLOG: usize = 16;

/// Selects the flows to replay. An empty list matches everything.
pub struct FlowFilter {
    pub sessions: Vec<u64>,
    pub server_ports: Vec<u16>,
}

pub enum ReadEvent {
    ClientPacket(ClientPacket),
    /// A packet that the capture has truncated.
    Truncated,
    /// A count of frames, from any flow, that could not be turned into packets.
    Lost(Skipped, u64),
    Failure(SourceError),
}

/// A packet for a client to send.
pub struct ClientPacket {
    pub flow: FlowId,
    pub time: Duration,
    pub packet: Packet,
    /// The subprotocols that the client offered in its WebSocket upgrade.
    pub subprotocols: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum FlowId {
    /// A session that a proxy recorded, whichever servers it used.
    Session(SessionKey),
    /// Both addresses, sorted.
    Endpoints(Transport, [SocketAddr; 2]),
}

impl FlowFilter {
    /// Reads on a new thread, which ends when the receiver is dropped.
    pub(super) fn read(self, capture: PathBuf, with_framing: bool) -> mpsc::Receiver<ReadEvent> {
        let (events, receiver) = mpsc::channel(BACKLOG);
        thread::spawn(move || self.pick(&capture, with_framing, &events));
        receiver
    }

    fn pick(&self, capture: &Path, with_framing: bool, events: &mpsc::Sender<ReadEvent>) {
        let send = |event| drop(events.blocking_send(event));
        let mut source = match Source::open(capture, || !events.is_closed()) {
            Ok(source) => source,
            Err(failure) => return send(ReadEvent::Failure(failure)),
        };
        let (mut packets, mut first_senders) = (Packets::default(), LruCache::new(MAX_FLOWS));
        let mut each = |packet: &CapturedPacket| match self.flow_of(packet, &mut first_senders) {
            None => {}
            Some(_) if packet.is_cut() => send(ReadEvent::Truncated),
            Some(flow) => {
                send(ReadEvent::ClientPacket(ClientPacket::new(flow, packet, with_framing)))
            }
        };
        while let Some(frame) = source.next_frame().transpose() {
            match frame {
                Ok(frame) => packets.feed(&frame, &mut each),
                Err(failure) => send(ReadEvent::Failure(failure)),
            }
        }
        for (kind, count) in packets.finish(&mut each) {
            if !matches!(kind, Skipped::Icmp | Skipped::Arp | Skipped::Other) {
                send(ReadEvent::Lost(kind, count));
            }
        }
    }

    /// Returns `None` unless a selected client sent the packet.
    fn flow_of(
        &self,
        packet: &CapturedPacket,
        first_senders: &mut LruCache<FlowId, SocketAddr>,
    ) -> Option<FlowId> {
        let CapturedPacket { source, destination, ref note, .. } = *packet;
        let serves = |end: SocketAddr| self.server_ports.contains(&end.port());
        let is_chosen = note.as_ref().is_some_and(|note| self.sessions.contains(&note.session));
        if !(self.sessions.is_empty() || is_chosen)
            || !(self.server_ports.is_empty() || serves(destination) || serves(source))
        {
            return None;
        }
        let ends = [source.min(destination), source.max(destination)];
        let flow = match note {
            Some(note) if matches!(note.stage, Stage::Script | Stage::Queue) => return None,
            Some(note) => FlowId::Session(note.key(packet.introduction, source)),
            None => FlowId::Endpoints(packet.transport.carrier(), ends),
        };
        let is_client = match packet.from {
            Some(from) => from == Direction::FromClient,
            None if serves(source) != serves(destination) => serves(destination),
            None => {
                let first = first_senders.get(&flow).copied().unwrap_or(source);
                first_senders.insert(flow, first);
                first == source
            }
        };
        is_client.then_some(flow)
    }
}

impl ClientPacket {
    fn new(flow: FlowId, captured: &CapturedPacket, with_framing: bool) -> Self {
        let [head, tail] = if with_framing { captured.framing } else { Default::default() };
        let data = [head, captured.data, tail].concat();
        let offer = captured.request.and_then(|it| it.header("sec-websocket-protocol"));
        let offer = offer.into_iter().flat_map(|names| names.split(','));
        Self {
            flow,
            time: captured.time,
            packet: Packet { text: captured.text, ..Packet::new(data) },
            subprotocols: offer.map(|name| name.trim().into()).collect(),
        }
    }
}
