//! Follows TCP connections in captures that the proxy did not write. `order` reassembles each
//! direction's stream, and `contents` finds the packets in it.

mod contents;
mod order;
mod websocket;

use std::net::SocketAddr;
use std::time::Duration;

use contents::StreamParser;
use order::Reassembler;
use pnet::packet::tcp::TcpFlags::{ACK, FIN, RST, SYN};
use pnet::packet::tcp::TcpPacket;
use tollbridge_model::framing::FrameError;
use tollbridge_model::{Direction, Framing, Request, Transport};

use super::budget::BoundedMap;
use super::packets::SkipCounts;
use super::{CapturedPacket, Skipped};

pub struct TcpStreams {
    framing: Framing,
    /// A closed connection is kept until it is evicted, so that late retransmissions are
    /// recognised.
    connections: BoundedMap<[SocketAddr; 2], Box<Connection>, { 128 << 20 }>,
    /// The number and time of the last frame.
    now: (u64, Duration),
}

struct Connection {
    parties: Endpoints,
    /// By sender, in the order of `ends`.
    sides: [(Reassembler, StreamParser); 2],
}

struct Endpoints {
    /// Sorted, so that both directions have the same key.
    ends: [SocketAddr; 2],
    /// The client's index in `ends`, if it is known.
    client: Option<usize>,
    is_upgraded: bool,
    request: Option<Request>,
}

/// Receives the packets found in any connection.
struct Sink<'a> {
    now: (u64, Duration),
    skipped: &'a mut SkipCounts,
    each: &'a mut dyn FnMut(&CapturedPacket),
}

/// Receives the packets found in one direction of one connection.
struct DirectionSink<'a, 'b> {
    sink: &'a mut Sink<'b>,
    parties: &'a mut Endpoints,
    sender: usize,
}

impl TcpStreams {
    pub fn new(framing: Framing) -> Self {
        Self { framing, connections: BoundedMap::default(), now: Default::default() }
    }

    pub fn add(
        &mut self,
        segment: &CapturedPacket,
        tcp: &TcpPacket,
        skipped: &mut SkipCounts,
        each: &mut dyn FnMut(&CapturedPacket),
    ) {
        self.now = (segment.frame, segment.time);
        let sink = &mut Sink { now: self.now, skipped, each };
        let CapturedPacket { source, destination, .. } = *segment;
        let ends = [source.min(destination), source.max(destination)];
        let sender = usize::from(source != ends[0]);

        let may_begin = has_flag(tcp, SYN) || (segment.length > 0 && !has_flag(tcp, RST));
        let mut known = self.connections.take(&ends);
        let is_past = |it: &mut Box<Connection>| may_begin && !it.sides[sender].0.fits(tcp);
        if let Some(mut past) = known.take_if(is_past) {
            past.end(sink);
        }
        let fresh = || may_begin.then(|| Connection::new(ends, self.framing));
        let Some(mut connection) = known.or_else(fresh) else { return };
        connection.add(sender, segment, tcp, sink);
        let heap = connection.size();
        self.connections.put(ends, connection, heap, |mut stalest| stalest.end(sink));
    }

    pub fn finish(self, skipped: &mut SkipCounts, each: &mut dyn FnMut(&CapturedPacket)) {
        let sink = &mut Sink { now: self.now, skipped, each };
        self.connections.into_values().for_each(|mut connection| connection.end(sink));
    }
}

impl Connection {
    fn new(ends: [SocketAddr; 2], framing: Framing) -> Box<Self> {
        let parties = Endpoints { ends, client: None, is_upgraded: false, request: None };
        let sides = ends.map(|_| (Reassembler::default(), StreamParser::new(framing)));
        Box::new(Self { parties, sides })
    }

    fn add(&mut self, sender: usize, segment: &CapturedPacket, tcp: &TcpPacket, sink: &mut Sink) {
        if has_flag(tcp, RST) {
            return self.end(sink);
        }
        let Self { parties, sides } = self;
        if has_flag(tcp, SYN) {
            parties.client = Some(if has_flag(tcp, ACK) { 1 - sender } else { sender });
            sides[sender].1.begin();
        }
        if has_flag(tcp, ACK) {
            let (order, contents) = &mut sides[1 - sender];
            let out = &mut DirectionSink { sink, parties, sender: 1 - sender };
            order.acknowledge(tcp.get_acknowledgement(), &mut |run| contents.feed(run, out));
        }
        if segment.length > 0 || has_flag(tcp, SYN | FIN) {
            let (order, contents) = &mut sides[sender];
            let out = &mut DirectionSink { sink, parties, sender };
            order.add(segment, tcp, &mut |run| contents.feed(run, out));
        }
    }

    fn end(&mut self, sink: &mut Sink) {
        let first = self.parties.client.unwrap_or(0);
        for sender in [first, 1 - first] {
            let (order, contents) = &mut self.sides[sender];
            let out = &mut DirectionSink { sink, parties: &mut self.parties, sender };
            order.end(&mut |run| contents.feed(run, out));
        }
    }

    fn size(&self) -> usize {
        let sides = self.sides.iter().map(|(order, contents)| order.early_bytes + contents.size());
        let request = self.parties.request.as_ref().map_or(0, Request::size);
        size_of::<Self>() + request + sides.sum::<usize>()
    }
}

impl DirectionSink<'_, '_> {
    fn chunk(&mut self, data: &[u8], length: usize) {
        self.give(Transport::Tcp, data, length, false);
    }

    fn skip(&mut self, kind: Skipped) {
        self.sink.skipped.add(kind, 1);
    }

    fn note_frame_error(&mut self, error: Option<FrameError>) {
        let first = &mut self.sink.skipped.first_frame_error;
        *first = first.or(error);
    }

    fn sender(&self) -> Option<Direction> {
        self.parties.client.map(|client| Direction::BOTH[usize::from(client != self.sender)])
    }

    /// `length` bytes were sent, of which `data` was captured.
    fn give(&mut self, transport: Transport, data: &[u8], length: usize, text: bool) {
        let ends = [self.sender, 1 - self.sender].map(|side| self.parties.ends[side]);
        let packet = CapturedPacket::new(self.sink.now, ends, transport, data, length);
        let (from, request) = (self.sender(), self.parties.request.as_ref());
        (self.sink.each)(&CapturedPacket { from, text, request, ..packet });
    }
}

fn has_flag(tcp: &TcpPacket, any_of: u8) -> bool {
    tcp.get_flags() & any_of != 0
}
