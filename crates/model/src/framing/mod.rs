//! Delimits packets in a byte stream, and splits a stream back into packets.

use serde::{Deserialize, Serialize};

use crate::{Arrival, Packet, Reason};

mod length;
mod minecraft;
#[cfg(test)]
mod tests;

pub use length::{LengthField, LengthFormat};

/// How packets are delimited in a TCP stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Framing {
    Raw,
    Line,
    /// Java Edition's stream. Its first frames are packets, each with its length in it, and the
    /// rest is raw, because it may be encrypted.
    Minecraft,
    #[serde(untagged)]
    Length(LengthField),
}

/// What is wrong with a frame. `length` is its field's value, before any adjustment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("its length field says {length}, and the least that `adjust` allows is {least}")]
    TooShort { length: u64, least: u16 },
    #[error("its length field says {length}, which is over 4 GiB")]
    TooLong { length: u64 },
    #[error("its length field says {length}, and a packet may have at most {most} bytes")]
    Oversized { length: u64, most: usize },
    #[error("its length field says {length}, and the stream ended {missing} bytes early")]
    Truncated { length: u64, missing: usize },
    #[error("its varint length has more than 5 bytes")]
    EndlessVarint,
}

/// Where a frame has bytes that are not its packet's: `head` of them after the first `offset`, and
/// `tail` at its end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Margins {
    pub offset: u8,
    pub head: u8,
    pub tail: u8,
}

impl Framing {
    pub const U16BE: Self = Self::prefix(LengthFormat::U16Be);
    pub const U32BE: Self = Self::prefix(LengthFormat::U32Be);
    pub const VARINT: Self = Self::prefix(LengthFormat::Varint);

    /// A length, and then that many bytes.
    pub const fn prefix(format: LengthFormat) -> Self {
        Self::Length(LengthField::prefix(format))
    }

    /// Whether packets are written as they are, and may be any part of the stream.
    #[inline]
    pub fn is_raw(self) -> bool {
        matches!(self, Self::Raw | Self::Minecraft)
    }
}

/// As [`encode`], and returns where the framing's bytes are.
#[inline]
pub fn encode_with_margins(
    framing: Framing,
    payload: &[u8],
    out: &mut Vec<u8>,
) -> Result<Margins, Reason> {
    let bare = out.len() + payload.len();
    encode(framing, payload, out)?;
    let added = (out.len() - bare) as u8;
    Ok(match framing {
        Framing::Length(field) => Margins { offset: field.offset, head: added, tail: 0 },
        _ => Margins { tail: added, ..Margins::default() },
    })
}

/// Whether the framing can carry `payload`.
#[inline]
pub fn check(framing: Framing, payload: &[u8]) -> Result<(), Reason> {
    match framing {
        Framing::Length(field) => field.length_of(payload.len()).map(drop),
        // The peer would read two packets where the scripts saw one.
        Framing::Line if line_of(payload).contains(&b'\n') => Err(Reason::Unframeable),
        _ => Ok(()),
    }
}

/// Appends `payload` with its framing, or nothing if the framing cannot carry it.
#[inline]
pub fn encode(framing: Framing, payload: &[u8], out: &mut Vec<u8>) -> Result<(), Reason> {
    match framing {
        Framing::Raw | Framing::Minecraft => out.extend_from_slice(payload),
        Framing::Length(field) => field.encode(payload, out)?,
        Framing::Line => {
            check(framing, payload)?;
            out.extend_from_slice(line_of(payload));
            out.push(b'\n');
        }
    }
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
    #[serde(skip)]
    error: Option<FrameError>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum State {
    /// `held` has the start of a frame up to its length, or of a line.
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
        Self { framing, max_packet, held: Vec::new(), state, error: None }
    }

    /// Whether the rest of the stream is passed on in the chunks that it comes in.
    #[inline]
    pub fn is_raw(&self) -> bool {
        self.framing.is_raw() && self.state == State::Start
    }

    /// After an error, the rest of the stream cannot be read.
    #[inline]
    pub fn feed(&mut self, mut bytes: &[u8], out: &mut Vec<Arrival>) -> Result<(), FrameError> {
        while !bytes.is_empty() {
            let used = match (self.framing, self.state) {
                (_, State::Opening(frames)) => self.opening(frames, bytes, out),
                (Framing::Raw | Framing::Minecraft, _) => {
                    let chunk = &bytes[..bytes.len().min(self.max_packet)];
                    out.push(Arrival::Packet(Packet::copy_of(chunk)));
                    chunk.len()
                }
                (Framing::Line, _) | (_, State::SkipLine) => self.line(bytes, out),
                (Framing::Length(field), State::Start) => {
                    self.header(field, bytes[0], out).inspect_err(|&it| self.error = Some(it))?;
                    1
                }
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

    /// What was wrong with the latest frame that was skipped or that broke the stream.
    #[inline]
    pub fn take_error(&mut self) -> Option<FrameError> {
        self.error.take()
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
        if let (Framing::Length(field), State::Payload(size)) = (self.framing, self.state) {
            let missing = size - self.held.len();
            let length = field.length_of(size).ok();
            self.error = length.map(|length| FrameError::Truncated { length, missing });
        }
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

    fn header(
        &mut self,
        field: LengthField,
        byte: u8,
        out: &mut Vec<Arrival>,
    ) -> Result<(), FrameError> {
        self.held.push(byte);
        let Some(length) = field.read(&self.held)? else { return Ok(()) };
        let body = field.body_size(length)?;
        self.held.truncate(field.offset.into());
        let size = body.saturating_add(self.held.len());
        if size > self.max_packet {
            out.push(Arrival::Skipped(Reason::Oversized));
            self.error = Some(FrameError::Oversized { length, most: self.max_packet });
            self.held.clear();
            self.state = if body == 0 { State::Start } else { State::SkipBytes(body) };
        } else if body == 0 {
            self.emit(&[], out);
        } else {
            self.state = State::Payload(size);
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
