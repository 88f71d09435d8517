//! Finds the packets in one direction's stream: WebSocket messages, framed messages, or chunks.

use std::mem::take;

use httparse::{EMPTY_HEADER, Header, Status};
use tollbridge_model::framing::Deframer;
use tollbridge_model::{Arrival, Framing, Reason, Request};

use super::DirectionSink;
use super::order::Run;
use super::websocket::WebSocketParser;
use crate::{LARGEST_PACKET, Skipped};

const LARGEST_HEAD: usize = 16 << 10;
const HEADERS: usize = 100;

pub struct StreamParser {
    framing: Framing,
    state: State,
    /// The capture starts in mid-stream or has a gap, so message boundaries are unknown. Games send
    /// each message at once, so parsing resumes at a segment that holds only whole messages.
    is_out_of_sync: bool,
}

enum State {
    /// The bytes so far could still be the start of a WebSocket upgrade.
    Opening(Vec<u8>),
    Raw,
    Framed(Deframer),
    WebSocket(WebSocketParser),
}

enum Head {
    Unfinished,
    /// The length of the HTTP head, and the request unless it is a response.
    Upgrade(usize, Option<Request>),
    OtherHttp,
    NoHttp,
}

impl StreamParser {
    pub fn new(framing: Framing) -> Self {
        Self { framing, state: State::Opening(Vec::new()), is_out_of_sync: true }
    }

    /// Called if the capture includes the start of the stream.
    pub fn begin(&mut self) {
        self.is_out_of_sync &= !matches!(self.state, State::Opening(_));
    }

    pub fn feed(&mut self, run: Run, out: &mut DirectionSink) {
        match run {
            Run::Bytes(data, length) => self.read(data, length, out),
            Run::Gap => {
                self.stop_opening(out);
                self.lose_track(Skipped::Gap, out);
            }
            Run::End => {
                self.stop_opening(out);
                self.finish(out);
            }
        }
    }

    pub fn size(&self) -> usize {
        match &self.state {
            State::Opening(held) => held.capacity(),
            State::Raw => 0,
            State::Framed(decoder) => decoder.size(),
            State::WebSocket(messages) => messages.size(),
        }
    }

    fn read(&mut self, data: &[u8], length: usize, out: &mut DirectionSink) {
        let is_cut = data.len() < length;
        let was_read = match &mut self.state {
            State::Opening(held) => {
                let mut held = take(held);
                held.extend_from_slice(data);
                return self.open(held, length - data.len(), out);
            }
            State::Raw => return out.chunk(data, length),
            State::Framed(decoder) => {
                let mut arrivals = Vec::new();
                let fed = decoder.feed(data, &mut arrivals);
                let fits = !self.is_out_of_sync || (fed.is_ok() && decoder.is_between_packets());
                if fits {
                    out.note_frame_error(decoder.take_error());
                    give(arrivals, out);
                }
                fits && fed.is_ok()
            }
            State::WebSocket(messages) => {
                (!self.is_out_of_sync || WebSocketParser::is_whole_frames(data, out.sender()))
                    && messages.feed(data, out)
            }
        };
        self.is_out_of_sync = false;
        if is_cut || !was_read {
            self.lose_track(Skipped::Unframed, out);
        }
    }

    /// The capture truncated `cut` bytes after those in `held`.
    fn open(&mut self, held: Vec<u8>, cut: usize, out: &mut DirectionSink) {
        let start = match Head::of(&held) {
            Head::Unfinished if cut == 0 && held.len() <= LARGEST_HEAD => {
                self.state = State::Opening(held);
                return;
            }
            Head::Upgrade(length, request) => {
                let parties = &mut *out.parties;
                parties.client = Some(if request.is_some() { out.sender } else { 1 - out.sender });
                parties.request = request.or(parties.request.take());
                (parties.is_upgraded, self.is_out_of_sync) = (true, false);
                self.settle(true);
                length
            }
            // The capture may have missed this side's half of an upgrade.
            head => {
                self.settle(out.parties.is_upgraded && matches!(head, Head::NoHttp));
                0
            }
        };
        self.read(&held[start..], held.len() - start + cut, out);
    }

    fn stop_opening(&mut self, out: &mut DirectionSink) {
        if let State::Opening(held) = &mut self.state
            && !held.is_empty()
        {
            let held = take(held);
            self.settle(false);
            self.read(&held, held.len(), out);
        }
    }

    fn settle(&mut self, is_websocket: bool) {
        self.state = match self.framing {
            _ if is_websocket => State::WebSocket(WebSocketParser::default()),
            Framing::Raw => State::Raw,
            framing => State::Framed(Deframer::new(framing, LARGEST_PACKET)),
        };
    }

    fn lose_track(&mut self, why: Skipped, out: &mut DirectionSink) {
        out.skip(why);
        self.is_out_of_sync = true;
        match &mut self.state {
            State::Opening(_) | State::Raw => {}
            State::Framed(_) => self.settle(false),
            State::WebSocket(messages) => *messages = WebSocketParser::after_loss(),
        }
    }

    fn finish(&mut self, out: &mut DirectionSink) {
        match &mut self.state {
            State::Framed(decoder) => {
                let mut arrivals = Vec::new();
                decoder.finish(&mut arrivals);
                out.note_frame_error(decoder.take_error());
                give(arrivals, out);
                self.settle(false);
            }
            State::WebSocket(messages) if !messages.is_between_messages() => {
                self.lose_track(Skipped::Unframed, out);
            }
            _ => {}
        }
    }
}

fn give(arrivals: Vec<Arrival>, out: &mut DirectionSink) {
    for arrival in arrivals {
        match arrival {
            Arrival::Packet(packet) => out.chunk(&packet.data, packet.data.len()),
            Arrival::Skipped(Reason::Oversized) => out.skip(Skipped::Oversized),
            _ => out.skip(Skipped::Unframed),
        }
    }
}

impl Head {
    fn of(bytes: &[u8]) -> Self {
        let opens_with = |word: &[u8]| bytes.starts_with(word) || word.starts_with(bytes);
        let mut headers = [EMPTY_HEADER; HEADERS];
        let (status, target, headers) = if opens_with(b"GET /") {
            let mut request = httparse::Request::new(&mut headers);
            (request.parse(bytes), request.path, request.headers)
        } else if opens_with(b"HTTP/1.1 101") {
            let mut response = httparse::Response::new(&mut headers);
            (response.parse(bytes), None, response.headers)
        } else {
            return if bytes.starts_with(b"HTTP/") { Self::OtherHttp } else { Self::NoHttp };
        };
        match status {
            Ok(Status::Partial) => Self::Unfinished,
            Ok(Status::Complete(length)) if headers.iter().any(names_websocket) => {
                let headers = headers.iter().map(|it| (it.name, String::from_utf8_lossy(it.value)));
                Self::Upgrade(length, target.map(|target| Request::new(target, headers)))
            }
            _ => Self::OtherHttp,
        }
    }
}

fn names_websocket(header: &Header) -> bool {
    header.name.eq_ignore_ascii_case("upgrade") && header.value.eq_ignore_ascii_case(b"websocket")
}
