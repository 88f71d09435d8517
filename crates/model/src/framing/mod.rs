//! Delimits packets in a byte stream, and splits a stream back into packets.

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use crate::{Arrival, Packet, Reason};

mod minecraft;

/// How packets are delimited in a TCP stream. A length prefix counts only the payload.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray, Serialize, Deserialize,
)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Framing {
    Raw,
    U16Be,
    U16Le,
    U32Be,
    U32Le,
    Varint,
    Line,
    /// Java Edition's stream. Its first frames are packets, each with its length in it, and the
    /// rest is raw, because it may be encrypted.
    Minecraft,
}

impl Framing {
    /// Whether packets are written as they are, and may be any part of the stream.
    #[inline]
    pub fn is_raw(self) -> bool {
        matches!(self, Self::Raw | Self::Minecraft)
    }
}

/// A varint is LEB128, and holds at most 32 bits.
const LONGEST_VARINT: usize = 5;

/// As [`encode`], and returns the number of framing bytes before and after the payload.
#[inline]
pub fn encode_with_margins(
    framing: Framing,
    payload: &[u8],
    out: &mut Vec<u8>,
) -> Result<[u8; 2], Reason> {
    let bare = out.len() + payload.len();
    encode(framing, payload, out)?;
    let added = (out.len() - bare) as u8;
    Ok(if framing == Framing::Line { [0, added] } else { [added, 0] })
}

/// Whether the framing can carry `payload`.
#[inline]
pub fn check(framing: Framing, payload: &[u8]) -> Result<(), Reason> {
    let longest = match framing {
        Framing::U16Be | Framing::U16Le => u16::MAX.into(),
        // The peer would read two packets where the scripts saw one.
        Framing::Line if line_of(payload).contains(&b'\n') => return Err(Reason::Unframeable),
        _ => u32::MAX as usize,
    };
    if payload.len() > longest { Err(Reason::Oversized) } else { Ok(()) }
}

/// Appends `payload` with its framing, or nothing if the framing cannot carry it.
#[inline]
pub fn encode(framing: Framing, payload: &[u8], out: &mut Vec<u8>) -> Result<(), Reason> {
    check(framing, payload)?;
    let (short, long) = (payload.len() as u16, payload.len() as u32);
    match framing {
        Framing::Raw | Framing::Minecraft => {}
        Framing::U16Be => out.extend(short.to_be_bytes()),
        Framing::U16Le => out.extend(short.to_le_bytes()),
        Framing::U32Be => out.extend(long.to_be_bytes()),
        Framing::U32Le => out.extend(long.to_le_bytes()),
        Framing::Varint => {
            let mut rest = long;
            while rest >= 0x80 {
                out.push(rest as u8 | 0x80);
                rest >>= 7;
            }
            out.push(rest as u8);
        }
        Framing::Line => {
            out.extend_from_slice(line_of(payload));
            out.push(b'\n');
            return Ok(());
        }
    }
    out.extend_from_slice(payload);
    Ok(())
}

fn line_of(payload: &[u8]) -> &[u8] {
    payload.strip_suffix(b"\n").unwrap_or(payload)
}

/// Splits a stream into packets. It buffers at most one incomplete packet, and skips one that is
/// larger than `max_packet` without buffering it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Deframer {
    framing: Framing,
    max_packet: usize,
    #[serde(with = "crate::base64")]
    held: Vec<u8>,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum State {
    /// `held` has the start of a length, or of a line.
    Start,
    /// `held` has the start of a payload of this length.
    Payload(usize),
    /// This much is left of an oversized payload.
    SkipBytes(usize),
    SkipLine,
    /// `held` has the start of a Minecraft frame, and this many have come before it.
    Opening(u8),
}

impl Deframer {
    #[inline]
    pub fn new(framing: Framing, max_packet: usize) -> Self {
        let state = if framing == Framing::Minecraft { State::Opening(0) } else { State::Start };
        Self { framing, max_packet, held: Vec::new(), state }
    }

    /// Whether the rest of the stream is passed on in the chunks that it comes in.
    #[inline]
    pub fn is_raw(&self) -> bool {
        self.framing.is_raw() && self.state == State::Start
    }

    #[inline]
    pub fn feed(&mut self, mut bytes: &[u8], out: &mut Vec<Arrival>) -> Result<(), Reason> {
        while !bytes.is_empty() {
            let used = match (self.framing, self.state) {
                (_, State::Opening(frames)) => self.opening(frames, bytes, out),
                (Framing::Raw | Framing::Minecraft, _) => {
                    let chunk = &bytes[..bytes.len().min(self.max_packet)];
                    out.push(Arrival::Packet(Packet::copy_of(chunk)));
                    chunk.len()
                }
                (Framing::Line, _) | (_, State::SkipLine) => self.line(bytes, out),
                (_, State::Start) => self.length(bytes[0], out).map(|()| 1)?,
                (_, State::Payload(length)) => self.payload(length, bytes, out),
                (_, State::SkipBytes(left)) if left <= bytes.len() => {
                    self.state = State::Start;
                    left
                }
                (_, State::SkipBytes(left)) => {
                    self.state = State::SkipBytes(left - bytes.len());
                    bytes.len()
                }
            };
            bytes = &bytes[used..];
        }
        Ok(())
    }

    #[inline]
    pub fn is_between_packets(&self) -> bool {
        matches!(self.state, State::Start | State::Opening(_)) && self.held.is_empty()
    }

    /// The memory that it uses, in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.held.capacity()
    }

    /// Handles the end of the stream. A last line needs no line break, but a packet that is shorter
    /// than its length prefix is an error.
    #[inline]
    pub fn finish(&mut self, out: &mut Vec<Arrival>) {
        let unfinished = matches!(self.state, State::Payload(_)) || !self.held.is_empty();
        match self.framing {
            Framing::Minecraft if unfinished => {
                out.push(Arrival::Packet(Packet::copy_of(&self.held)))
            }
            Framing::Line if unfinished => self.emit(&[], out),
            _ if unfinished => out.push(Arrival::Skipped(Reason::ProtocolError)),
            _ => {}
        }
        (self.held, self.state) = (Vec::new(), State::Start);
    }

    /// Returns how many of the bytes it has used.
    fn opening(&mut self, frames: u8, bytes: &[u8], out: &mut Vec<Arrival>) -> usize {
        let (known, room) = (self.held.len(), self.max_packet - self.held.len());
        self.held.extend_from_slice(&bytes[..bytes.len().min(room)]);
        let (end, is_last) = match minecraft::Opening::of(&self.held, frames) {
            minecraft::Opening::Incomplete if self.held.len() < self.max_packet => {
                return bytes.len();
            }
            minecraft::Opening::Incomplete | minecraft::Opening::Unframed => {
                (self.held.len(), true)
            }
            minecraft::Opening::Frame { size, is_last } => (size, is_last),
        };
        out.push(Arrival::Packet(Packet::copy_of(&self.held[..end])));
        self.held = Vec::new();
        self.state = if is_last { State::Start } else { State::Opening(frames + 1) };
        end - known
    }

    fn length(&mut self, byte: u8, out: &mut Vec<Arrival>) -> Result<(), Reason> {
        self.held.push(byte);
        let length = match (self.framing, &self.held[..]) {
            (Framing::U16Be, &[a, b]) => u16::from_be_bytes([a, b]).into(),
            (Framing::U16Le, &[a, b]) => u16::from_le_bytes([a, b]).into(),
            (Framing::U32Be, &[a, b, c, d]) => u32::from_be_bytes([a, b, c, d]),
            (Framing::U32Le, &[a, b, c, d]) => u32::from_le_bytes([a, b, c, d]),
            (Framing::Varint, groups) if byte < 0x80 => {
                let value = groups.iter().rfold(0, |high, low| high << 7 | u64::from(low & 0x7f));
                u32::try_from(value).map_err(|_| Reason::ProtocolError)?
            }
            (Framing::Varint, groups) if groups.len() >= LONGEST_VARINT => {
                return Err(Reason::ProtocolError);
            }
            _ => return Ok(()),
        } as usize;
        self.held.clear();
        if length > self.max_packet {
            out.push(Arrival::Skipped(Reason::Oversized));
            self.state = State::SkipBytes(length);
        } else if length == 0 {
            self.emit(&[], out);
        } else {
            self.state = State::Payload(length);
        }
        Ok(())
    }

    fn payload(&mut self, length: usize, bytes: &[u8], out: &mut Vec<Arrival>) -> usize {
        let Some(tail) = bytes.get(..length - self.held.len()) else {
            self.held.extend_from_slice(bytes);
            return bytes.len();
        };
        self.emit(tail, out);
        tail.len()
    }

    fn line(&mut self, bytes: &[u8], out: &mut Vec<Arrival>) -> usize {
        let end = bytes.iter().position(|&byte| byte == b'\n');
        let part = &bytes[..end.unwrap_or(bytes.len())];
        if self.state != State::SkipLine && self.held.len() + part.len() > self.max_packet {
            out.push(Arrival::Skipped(Reason::Oversized));
            (self.held, self.state) = (Vec::new(), State::SkipLine);
        }
        match (end, self.state) {
            (Some(_), State::SkipLine) => self.state = State::Start,
            (Some(_), _) => self.emit(part, out),
            (None, State::SkipLine) => {}
            (None, _) => self.held.extend_from_slice(part),
        }
        end.map_or(bytes.len(), |end| end + 1)
    }

    /// Completes the held packet with `tail`.
    fn emit(&mut self, tail: &[u8], out: &mut Vec<Arrival>) {
        out.push(Arrival::Packet(Packet::new([&self.held, tail].concat())));
        if !self.held.is_empty() {
            self.held = Vec::new();
        }
        self.state = State::Start;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FRAMED: [Framing; 6] = {
        use Framing::*;
        [U16Be, U16Le, U32Be, U32Le, Varint, Line]
    };

    fn encoded(framing: Framing, payloads: &[&[u8]]) -> Vec<u8> {
        let mut out = Vec::new();
        payloads.iter().for_each(|payload| encode(framing, payload, &mut out).unwrap());
        out
    }

    fn decoded(framing: Framing, max: usize, pieces: &[&[u8]]) -> Result<Vec<Arrival>, Reason> {
        let (mut decoder, mut out) = (Deframer::new(framing, max), Vec::new());
        pieces.iter().try_for_each(|piece| decoder.feed(piece, &mut out))?;
        decoder.finish(&mut out);
        Ok(out)
    }

    fn packet(data: &[u8]) -> Arrival {
        Arrival::Packet(Packet::copy_of(data))
    }

    #[test]
    fn lengths_are_written_as_named() {
        let head = |framing, bytes| encoded(framing, &[&[0; 300]])[..bytes].to_vec();
        assert_eq!(head(Framing::U16Be, 2), [1, 44]);
        assert_eq!(head(Framing::U16Le, 2), [44, 1]);
        assert_eq!(head(Framing::U32Be, 4), [0, 0, 1, 44]);
        assert_eq!(head(Framing::U32Le, 4), [44, 1, 0, 0]);
        assert_eq!(head(Framing::Varint, 2), [0xac, 0x02]);
    }

    #[test]
    fn a_stream_may_be_cut_anywhere_and_an_oversized_packet_costs_only_itself() {
        let (fits, too_long) = ([b'x'; 200], [b'y'; 201]);
        for framing in FRAMED {
            let stream = encoded(framing, &[b"a", b"", &fits, &too_long, b"z\r", b""]);
            let skipped = Arrival::Skipped(Reason::Oversized);
            let expected =
                [packet(b"a"), packet(b""), packet(&fits), skipped, packet(b"z\r"), packet(b"")];
            for cut in 0..=stream.len() {
                let (head, tail) = stream.split_at(cut);
                assert_eq!(decoded(framing, 200, &[head, tail]).unwrap(), expected, "{framing:?}");
            }
            let bytes: Vec<_> = stream.chunks(1).collect();
            assert_eq!(decoded(framing, 200, &bytes).unwrap(), expected, "{framing:?}");
        }
    }

    #[test]
    fn raw_bytes_are_cut_to_size_and_never_skipped() {
        assert_eq!(decoded(Framing::Raw, 2, &[b"abc"]).unwrap(), [packet(b"ab"), packet(b"c")]);
    }

    #[test]
    fn the_end_of_a_stream_completes_a_line_but_not_a_length() {
        assert_eq!(decoded(Framing::Line, 9, &[b"a\nb"]).unwrap(), [packet(b"a"), packet(b"b")]);
        for cut_off in [&b"\0"[..], b"\0\x02", b"\0\x02a"] {
            let arrivals = decoded(Framing::U16Be, 9, &[cut_off]).unwrap();
            assert_eq!(arrivals, [Arrival::Skipped(Reason::ProtocolError)]);
        }
    }

    #[test]
    fn a_varint_over_32_bits_is_an_error() {
        for stream in [&[0x80; 6][..], &[0xff, 0xff, 0xff, 0xff, 0x1f]] {
            assert_eq!(decoded(Framing::Varint, 9, &[stream]), Err(Reason::ProtocolError));
        }
    }

    #[test]
    fn what_a_framing_cannot_carry_is_refused_whole() {
        let mut out = Vec::new();
        assert_eq!(encode(Framing::U16Le, &[0; 65_536], &mut out), Err(Reason::Oversized));
        assert_eq!(encode(Framing::Line, b"a\nb", &mut out), Err(Reason::Unframeable));
        assert_eq!(out, b"");
        assert_eq!(encoded(Framing::Line, &[b"a\n", b"b"]), b"a\nb\n");
    }

    #[test]
    fn noise_never_makes_the_decoder_hold_more_than_a_packet() {
        let mut random = fastrand::Rng::with_seed(1);
        for framing in FRAMED.repeat(200) {
            let mut decoder = Deframer::new(framing, 40);
            for _ in 0..20 {
                let byte = |_| [0, 0, 0, 1, b'\n', 39, 0x80, 0xff][random.usize(..8)];
                let noise: Vec<u8> = (0..30).map(byte).collect();
                if decoder.feed(&noise, &mut Vec::new()).is_err() {
                    break;
                }
                assert!(decoder.held.len() <= 40);
            }
        }
    }
}
