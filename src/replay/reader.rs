//! Reads the packets that clients sent from a capture.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use hashlink::LruCache;
use tokio::sync::mpsc;

use super::{MAX_FLOWS, Replay};
use crate::capture::{CapturedPacket, Packets, SessionKey, Skipped, Source};
use crate::model::{Direction, Packet, Stage, Transport};

/// Selects the flows to replay. An empty list matches everything.
pub struct FlowFilter {
    pub sessions: Vec<u64>,
    pub server_ports: Vec<u16>,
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
    /// Blocks until the capture has been read, or until the receiver is dropped.
    pub(super) fn read(&self, capture: &Path, replay: &Replay, out: &mpsc::Sender<ClientPacket>) {
        let mut source = match Source::open(capture, || !out.is_closed()) {
            Ok(source) => source,
            Err(failure) => return replay.report.lock().failures.push(failure.to_string()),
        };
        let with_framing = replay.server.transport == Transport::Tcp;
        let (mut packets, mut first_senders) = (Packets::default(), LruCache::new(MAX_FLOWS));
        let mut each = |packet: &CapturedPacket| match self.flow_of(packet, &mut first_senders) {
            None => {}
            Some(_) if packet.is_cut() => replay.report.lock().unsent += replay.copies as u64,
            Some(flow) => drop(out.blocking_send(ClientPacket::new(flow, packet, with_framing))),
        };
        while let Some(frame) = source.next_frame().transpose() {
            match frame {
                Ok(frame) => packets.feed(&frame, &mut each),
                Err(failure) => replay.report.lock().failures.push(failure.to_string()),
            }
        }
        for (kind, count) in packets.finish(&mut each) {
            if !matches!(kind, Skipped::Icmp | Skipped::Arp | Skipped::Other) {
                replay.report.lock().losses.push(format!("{count} {kind}"));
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
        let data = if with_framing { captured.framed() } else { captured.data.to_vec() };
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
