//! Picks out of a capture what its clients sent.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use hashlink::LruCache;
use tokio::sync::mpsc;

use super::FLOWS;
use crate::capture::{Captured, Failure, Packets, SessionKey, Skipped, Source};
use crate::model::{Direction, Packet, Stage, Transport};

/// How many packets may be on their way from the reading thread.
const BACKLOG: usize = 16;

/// An empty list keeps all.
pub struct Choice {
    pub sessions: Vec<u64>,
    pub server_ports: Vec<u16>,
}

pub enum Event {
    Line(Line),
    /// A packet that the capture has only part of.
    Cut,
    /// So many frames, of any flow, should have given packets and did not.
    Lost(Skipped, u64),
    Failure(Failure),
}

/// Something that a client is to say.
pub struct Line {
    pub flow: FlowId,
    pub time: Duration,
    pub packet: Packet,
    /// Those that its upgrade offered.
    pub subprotocols: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum FlowId {
    /// A proxy's, whichever servers it went to.
    Session(SessionKey),
    /// The lesser address first.
    Ends(Transport, [SocketAddr; 2]),
}

impl Choice {
    /// The thread ends once nobody listens.
    pub(super) fn read(self, capture: PathBuf, with_framing: bool) -> mpsc::Receiver<Event> {
        let (events, receiver) = mpsc::channel(BACKLOG);
        thread::spawn(move || self.pick(&capture, with_framing, &events));
        receiver
    }

    fn pick(&self, capture: &Path, with_framing: bool, events: &mpsc::Sender<Event>) {
        let tell = |event| drop(events.blocking_send(event));
        let mut source = match Source::open(capture, || !events.is_closed()) {
            Ok(source) => source,
            Err(failure) => return tell(Event::Failure(failure)),
        };
        let (mut packets, mut first_senders) = (Packets::default(), LruCache::new(FLOWS));
        let mut each = |packet: &Captured| match self.flow_of(packet, &mut first_senders) {
            None => {}
            Some(_) if packet.is_cut() => tell(Event::Cut),
            Some(flow) => tell(Event::Line(Line::new(flow, packet, with_framing))),
        };
        while let Some(frame) = source.next_frame().transpose() {
            match frame {
                Ok(frame) => packets.feed(&frame, &mut each),
                Err(failure) => tell(Event::Failure(failure)),
            }
        }
        for (kind, count) in packets.finish(&mut each) {
            if !matches!(kind, Skipped::Icmp | Skipped::Arp | Skipped::Other) {
                tell(Event::Lost(kind, count));
            }
        }
    }

    /// Nothing unless a chosen client sent the packet.
    fn flow_of(
        &self,
        packet: &Captured,
        first_senders: &mut LruCache<FlowId, SocketAddr>,
    ) -> Option<FlowId> {
        let Captured { source, destination, ref note, .. } = *packet;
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
            None => FlowId::Ends(packet.transport.carrier(), ends),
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

impl Line {
    fn new(flow: FlowId, captured: &Captured, with_framing: bool) -> Self {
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
