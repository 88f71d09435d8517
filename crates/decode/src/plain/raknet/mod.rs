//! RakNet 4: datagrams, acks, reliability frames and splits.

mod fields;
mod messages;
#[cfg(test)]
mod tests;

use bytes::Bytes;
use tollbridge_model::Direction::FromServer;
use tollbridge_model::{Decoded, Direction, Fields, Message, Name, Value};

use super::{MAX_PARTS, at_piece};
use crate::reader::{Reader, Result};
use crate::splits::{Piece, Splits};
use crate::{Decoder, Protocol};

const CONNECTED: u8 = 0x80;
const ACK: u8 = 0x40;
/// In an ack, this bit says that an arrival rate follows.
const NAK: u8 = 0x20;
const SPLIT: u8 = 0x10;
const MODULUS: u64 = 1 << 24;
/// One range may cover millions, so `acks` lists no more than this. `ranges` has them all.
const MAX_ACKS: usize = 256;

pub struct RakNet;

#[derive(Default)]
struct Connection {
    is_encrypted: bool,
    splits: [Splits<u16>; 2],
    /// How many pieces have come without a reliable number.
    unnumbered: u64,
}

impl Protocol for RakNet {
    fn name(&self) -> Name {
        Name::new_static("raknet")
    }

    fn open(&self) -> Box<dyn Decoder> {
        Box::<Connection>::default()
    }

    fn starts_handshake(&self, data: &Bytes) -> bool {
        data.first() == Some(&messages::OPEN_REQUEST_1)
            && self.recognises(Direction::FromClient, data)
    }

    fn recognises(&self, from: Direction, data: &Bytes) -> bool {
        data.first().is_some_and(|&id| messages::offline_sender(id) == Some(from))
            && messages::offline(&mut Reader::new(data)).is_ok()
    }
}

impl Decoder for Connection {
    fn save(&self) -> Vec<Option<u64>> {
        vec![Some(self.is_encrypted.into())]
    }

    fn restore(&mut self, saved: &[Option<u64>]) {
        self.is_encrypted = saved.first() == Some(&Some(1));
    }

    fn decode(&mut self, from: Direction, data: &Bytes, out: &mut Decoded) -> Result<()> {
        self.splits[from as usize].begin_packet();
        self.packet(from, data, out).inspect_err(|_| self.retract(from))?;
        out.signals.unchecked = self.splits[from as usize].unchecked();
        Ok(())
    }

    fn awaits_pieces(&self) -> bool {
        self.splits[Direction::FromClient as usize].awaits_pieces()
    }

    fn retract(&mut self, from: Direction) {
        self.splits[from as usize].retract();
    }
}

impl Connection {
    fn packet(&mut self, from: Direction, data: &Bytes, out: &mut Decoded) -> Result<()> {
        let mut reader = Reader::new(data);
        if self.is_encrypted && !Direction::BOTH.iter().any(|&side| RakNet.recognises(side, data)) {
            out.kind = Name::new_static("opaque");
            return Ok(());
        }
        if data.first().is_none_or(|first| first & CONNECTED == 0) {
            return self.offline(from, &mut reader, out);
        }
        let flags = reader.u8("flags")?;
        out.extra = Fields::with_capacity(2).with("flags", flags);
        if flags & (ACK | NAK) != 0 {
            return acks(flags, &mut reader, out);
        }
        out.count(reader.bits("number", 24)?, MODULUS);
        loop {
            reader.check_limit("frames", out.messages.len(), MAX_PARTS)?;
            self.frame(from, &mut reader, out)?;
            if reader.is_empty() {
                return Ok(());
            }
        }
    }

    fn offline(&mut self, from: Direction, reader: &mut Reader, out: &mut Decoded) -> Result<()> {
        out.kind = Name::new_static("offline");
        // A peer sends this to open its own NAT, and the receiver ignores it.
        if reader.clone().rest() == [0, 1][..] {
            return Ok(());
        }
        let message = messages::offline(reader)?;
        if from == FromServer && message.name == "open_reply_2" {
            self.is_encrypted = message.fields.get("security") == Some(&Value::Bool(true));
            // A server repeats this reply whenever the client repeats its request.
            let [client, server] = &mut self.splits;
            client.forget_finished();
            (client.recent, *server) = Default::default();
        }
        add(message, out);
        Ok(())
    }

    fn frame(&mut self, from: Direction, reader: &mut Reader, out: &mut Decoded) -> Result<()> {
        let flags = reader.u8("reliability")?;
        // The last three also ask the sender's own library for a receipt.
        let reliability: u8 = [0, 1, 2, 3, 4, 0, 2, 3][usize::from(flags >> 5)];
        let bits = reader.u16_be("bits")?;
        let mut fields =
            Fields::with_capacity(8).with("reliability", reliability).with("bits", bits);
        let reliable_number = (reliability >= 2).then(|| reader.bits("reliable_number", 24));
        let reliable_number = reliable_number.transpose()?;
        if let Some(number) = reliable_number {
            fields.put("reliable_number", number);
        }
        if matches!(reliability, 1 | 4) {
            fields.put("sequencing_index", reader.bits("sequencing_index", 24)?);
        }
        if matches!(reliability, 1 | 3 | 4) {
            fields.put("ordering_index", reader.bits("ordering_index", 24)?);
            fields.put("channel", reader.u8("channel")?);
        }
        let split = (flags & SPLIT != 0).then(|| split_header(reader)).transpose()?;
        let mut body = reader.take("body", bits.div_ceil(8).into())?;

        let splits = &mut self.splits[from as usize];
        splits.count_frame();
        if reliable_number.is_some_and(|number| splits.recent.repeats(0, number as u32)) {
            fields.put("resent", true);
        }
        let Some((count, message, index)) = split else {
            add(messages::connected(&mut body, fields)?, out);
            return Ok(());
        };

        let data = &body.clone().rest();
        let place =
            fields.clone().with("count", count).with("split_id", message).with("index", index);
        out.messages.push(Message::new("fragment", place.with("data", data.clone())));
        if index + 1 < count && !bits.is_multiple_of(8) {
            splits.mark_unchecked("only the last piece of a split message may end within a byte");
        }
        // A receiver cannot detect a repeat of an unnumbered piece, so each gets a number of its
        // own.
        let number = reliable_number.unwrap_or_else(|| {
            self.unnumbered += 1;
            MODULUS + self.unnumbered
        });
        // RakNet sends every split message reliably, and a receiver keeps its pieces for good.
        let piece = Piece { message, index, count, layout: 0, number, may_be_lost: false, data };
        if let Some(whole) = splits.add(piece) {
            fields.0.retain(|(name, _)| name != "bits" && name != "reliable_number");
            let joined =
                messages::connected(&mut Reader::new(&whole), fields.with("pieces", count));
            add(joined.map_err(|error| at_piece(&body, error))?, out);
        }
        Ok(())
    }
}

/// Reads the number of pieces, the id of their message, and the index of this piece.
fn split_header(reader: &mut Reader) -> Result<(u32, u16, u32)> {
    let (count, id) = (reader.u32_be("count")?, reader.u16_be("split_id")?);
    let at = reader.clone();
    let index = reader.u32_be("index")?;
    if index >= count {
        return Err(at.error("index", format!("there is no piece {index} among {count}")));
    }
    Ok((count, id, index))
}

fn add(message: Message, out: &mut Decoded) {
    let time = |field| match message.fields.get(field) {
        Some(&Value::Unsigned(time)) => Some(time),
        _ => None,
    };
    match &*message.name {
        "ping" | "unconnected_ping" => out.signals.ping = time("time"),
        "pong" | "unconnected_pong" => out.signals.pong = time("ping_time"),
        _ => {}
    }
    out.messages.push(message);
}

fn acks(flags: u8, reader: &mut Reader, out: &mut Decoded) -> Result<()> {
    let is_ack = flags & ACK != 0;
    out.kind = Name::new_static(if is_ack { "ack" } else { "nak" });
    if is_ack && flags & NAK != 0 {
        out.extra.put("arrival_rate", f32::from_bits(reader.u32_be("arrival_rate")?));
    }
    let (mut ranges, mut newest) = (Vec::new(), None);
    for _ in 0..reader.u16_be("ranges")? {
        reader.check_limit("ranges", ranges.len(), MAX_PARTS)?;
        let at = reader.clone();
        let is_single = reader.u8("range")? != 0;
        let first = reader.bits("range", 24)?;
        let last = if is_single { first } else { reader.bits("range", 24)? };
        if last < first {
            return Err(at.error("range", format!("it runs from {first} back to {last}")));
        }
        ranges.push(Value::List(vec![first.into(), last.into()]));
        if is_ack {
            out.acks.extend((first..=last).take(MAX_ACKS - out.acks.len()));
            if newest.is_none_or(|newest| last.wrapping_sub(newest) % MODULUS < MODULUS / 2) {
                newest = Some(last);
            }
        }
    }
    if !reader.is_empty() {
        return Err(reader.error("ranges", "bytes follow the last one"));
    }
    out.extra.put("ranges", ranges);
    out.signals.ack = newest;
    Ok(())
}
