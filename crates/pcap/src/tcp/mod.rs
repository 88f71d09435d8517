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
use tollbridge_model::{Direction, Framing, Request, Transport};

use super::budget::BoundedMap;
use super::packets::SkipCounts;
use super::segment::{Segment, Tcp};
use super::{CapturedPacket, Frame, Skipped};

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
        frame: &Frame,
        segment: &Segment,
        tcp: Tcp,
        skipped: &mut SkipCounts,
        each: &mut dyn FnMut(&CapturedPacket),
    ) {
        self.now = (frame.number, frame.time);
        let sink = &mut Sink { now: self.now, skipped, each };
        let Segment { source, destination, .. } = *segment;
        let ends = [source.min(destination), source.max(destination)];
        let sender = usize::from(source != ends[0]);

        let may_begin = tcp.has(SYN) || (segment.length > 0 && !tcp.has(RST));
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
        Box::new(Self {
            parties,
            sides: ends.map(|_| (Reassembler::default(), StreamParser::new(framing))),
        })
    }

    fn add(&mut self, sender: usize, segment: &Segment, tcp: Tcp, sink: &mut Sink) {
        if tcp.has(RST) {
            return self.end(sink);
        }
        if tcp.has(SYN) {
            self.parties.client = Some(if tcp.has(ACK) { 1 - sender } else { sender });
            self.sides[sender].1.begin();
        }
        if tcp.has(ACK) {
            let (order, contents, out) = &mut self.side(1 - sender, sink);
            order.acknowledge(tcp.acknowledgement, &mut |run| contents.feed(run, out));
        }
        if segment.length > 0 || tcp.has(SYN | FIN) {
            let (order, contents, out) = &mut self.side(sender, sink);
            order.add(segment, tcp, &mut |run| contents.feed(run, out));
        }
    }

    fn end(&mut self, sink: &mut Sink) {
        let first = self.parties.client.unwrap_or(0);
        for sender in [first, 1 - first] {
            let (order, contents, out) = &mut self.side(sender, sink);
            order.end(&mut |run| contents.feed(run, out));
        }
    }

    fn side<'a, 'b>(
        &'a mut self,
        sender: usize,
        sink: &'a mut Sink<'b>,
    ) -> (&'a mut Reassembler, &'a mut StreamParser, DirectionSink<'a, 'b>) {
        let (order, contents) = &mut self.sides[sender];
        (order, contents, DirectionSink { sink, parties: &mut self.parties, sender })
    }

    fn size(&self) -> usize {
        let sides = self.sides.iter().map(|(order, contents)| order.size() + contents.size());
        let request = self.parties.request.as_ref().map_or(0, Request::size);
        size_of::<Self>() + request + sides.sum::<usize>()
    }
}

impl DirectionSink<'_, '_> {
    /// `length` bytes were sent, of which `data` was captured.
    fn chunk(&mut self, data: &[u8], length: usize) {
        self.give(Transport::Tcp, data, length, false);
    }

    fn message(&mut self, data: &[u8], text: bool) {
        self.give(Transport::Ws, data, data.len(), text);
    }

    fn skip(&mut self, kind: Skipped) {
        self.sink.skipped.add(kind, 1);
    }

    fn sender(&self) -> Option<Direction> {
        self.parties.client.map(|client| Direction::BOTH[usize::from(client != self.sender)])
    }

    fn give(&mut self, transport: Transport, data: &[u8], length: usize, text: bool) {
        let (from, (frame, time)) = (self.sender(), self.sink.now);
        (self.sink.each)(&CapturedPacket {
            frame,
            time,
            source: self.parties.ends[self.sender],
            destination: self.parties.ends[1 - self.sender],
            length,
            data,
            transport,
            from,
            text,
            framing: [&[], &[]],
            note: None,
            introduction: None,
            request: self.parties.request.as_ref(),
        });
    }
}
