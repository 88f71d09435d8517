//! Reads one direction of a WebSocket (RFC 6455), with `permessage-deflate` (RFC 7692).

use std::io::Cursor;
use std::mem::take;

use flate2::{Decompress, FlushDecompress, Status};
use tokio_tungstenite::tungstenite::protocol::frame::FrameHeader;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use tollbridge_model::{Direction, Transport};

use super::DirectionSink;
use crate::{LARGEST_PACKET, Skipped};

/// The bytes that a sender removes from the end of each compressed message.
const DEFLATE_TAIL: [u8; 4] = [0, 0, 0xff, 0xff];
/// The estimated memory of an inflater's window and tables.
const INFLATER_SIZE: usize = 48 << 10;

#[derive(Default)]
pub struct WebSocketParser {
    /// The bytes so far of an incomplete frame header.
    head: Vec<u8>,
    frame: Option<Frame>,
    message: Option<Message>,
    inflater: Option<Decompress>,
    /// A compressed message may refer to any before it, so none can be read after one is lost.
    has_lost: bool,
}

struct Frame {
    header: FrameHeader,
    /// How much of its payload is still to come.
    left: u64,
}

struct Message {
    /// `None` once the message has grown too large.
    data: Option<Vec<u8>>,
    is_text: bool,
    is_compressed: bool,
}

impl WebSocketParser {
    pub fn after_loss() -> Self {
        Self { has_lost: true, ..Self::default() }
    }

    /// Whether `bytes` consists of whole frames that this sender could have sent.
    pub fn is_whole_frames(bytes: &[u8], sender: Option<Direction>) -> bool {
        let mut cursor = Cursor::new(bytes);
        while let Ok(Some((header, length))) = FrameHeader::parse(&mut cursor) {
            let masks = sender == Some(Direction::FromClient);
            if header.mask.is_some() != masks || header.rsv2 || header.rsv3 {
                return false;
            }
            match cursor.position().saturating_add(length) {
                end if end < bytes.len() as u64 => cursor.set_position(end),
                end => return end == bytes.len() as u64,
            }
        }
        false
    }

    /// Returns false if the bytes cannot be WebSocket frames.
    pub fn feed(&mut self, mut bytes: &[u8], out: &mut DirectionSink) -> bool {
        while let Some((&byte, rest)) = bytes.split_first() {
            if let Some(frame) = &mut self.frame {
                let payload;
                (payload, bytes) = bytes.split_at(frame.left.min(bytes.len() as u64) as usize);
                frame.read(payload, self.message.as_mut());
            } else {
                self.head.push(byte);
                bytes = rest;
                match FrameHeader::parse(&mut Cursor::new(&self.head)) {
                    Ok(Some((header, length))) => self.begin(header, length, out),
                    Ok(None) => {}
                    Err(_) => return false,
                }
            }
            if let Some(frame) = self.frame.take_if(|frame| frame.left == 0)
                && frame.header.is_final
                && frame.is_data()
            {
                self.complete(out);
            }
        }
        true
    }

    pub fn is_between_messages(&self) -> bool {
        self.head.is_empty() && self.frame.is_none() && self.message.is_none()
    }

    pub fn size(&self) -> usize {
        let data = self.message.as_ref().and_then(|message| message.data.as_ref());
        data.map_or(0, Vec::capacity) + self.inflater.as_ref().map_or(0, |_| INFLATER_SIZE)
    }

    fn begin(&mut self, header: FrameHeader, left: u64, out: &mut DirectionSink) {
        if let OpCode::Data(kind @ (Data::Text | Data::Binary)) = header.opcode {
            let (is_text, is_compressed) = (kind == Data::Text, header.rsv1);
            let message = Message { data: Some(Vec::new()), is_text, is_compressed };
            if self.message.replace(message).is_some() {
                out.skip(Skipped::Unframed);
            }
        }
        self.head.clear();
        self.frame = Some(Frame { header, left });
    }

    fn complete(&mut self, out: &mut DirectionSink) {
        let Some(Message { data, is_text, is_compressed }) = take(&mut self.message) else {
            return out.skip(Skipped::Unframed);
        };
        let data = data.ok_or(Skipped::Oversized);
        match data.and_then(|data| if is_compressed { self.inflate(data) } else { Ok(data) }) {
            Ok(data) => out.give(Transport::Ws, &data, data.len(), is_text),
            Err(kind) => {
                self.has_lost |= is_compressed;
                out.skip(kind);
            }
        }
    }

    /// The window is always kept. A sender that negotiated `no_context_takeover` never refers to
    /// it.
    fn inflate(&mut self, mut data: Vec<u8>) -> Result<Vec<u8>, Skipped> {
        if self.has_lost {
            return Err(Skipped::Compressed);
        }
        data.extend(DEFLATE_TAIL);
        let inflater = self.inflater.get_or_insert_with(|| Decompress::new(false));
        let (start, mut plain) = (inflater.total_in(), Vec::new());
        loop {
            plain.reserve(data.len());
            let rest = &data[(inflater.total_in() - start) as usize..];
            match inflater.decompress_vec(rest, &mut plain, FlushDecompress::Sync) {
                _ if plain.len() > LARGEST_PACKET => return Err(Skipped::Oversized),
                Err(_) => return Err(Skipped::Compressed),
                Ok(Status::StreamEnd) => {
                    self.inflater = None;
                    return Ok(plain);
                }
                Ok(Status::Ok) if !rest.is_empty() || plain.len() == plain.capacity() => {}
                Ok(_) => return Ok(plain),
            }
        }
    }
}

impl Frame {
    fn is_data(&self) -> bool {
        matches!(self.header.opcode, OpCode::Data(_))
    }

    fn read(&mut self, payload: &[u8], message: Option<&mut Message>) {
        self.left -= payload.len() as u64;
        let Some(Message { data, .. }) = message.filter(|_| self.is_data()) else { return };
        data.take_if(|data| data.len() + payload.len() > LARGEST_PACKET);
        let mask = self.header.mask.get_or_insert_default();
        if let Some(data) = data {
            data.extend(payload.iter().zip(mask.iter().cycle()).map(|(byte, key)| byte ^ key));
        }
        mask.rotate_left(payload.len() % 4);
    }
}
