//! ENet 1.3: the header, every command, and fragments.

#[cfg(test)]
mod tests;

use bytes::Bytes;
use tollbridge_model::Direction::{FromClient, FromServer};
use tollbridge_model::{Decoded, Direction, Fields, Message, Name};

use super::MAX_PARTS;
use crate::reader::{Reader, Result};
use crate::splits::{Piece, Splits};
use crate::{Decoder, Protocol};

const HAS_SENT_TIME: u16 = 0x8000;
const COMPRESSED: u16 = 0x4000;
/// The peer id of a client that has not been given one.
const NO_PEER: u16 = 0x0fff;
const WANTS_ACK: u8 = 0x80;
const UNSEQUENCED: u8 = 0x40;

/// Fields with their sizes in bytes. A `length` says how much data follows the last of them.
type Layout = &'static [(&'static str, usize)];

#[rustfmt::skip]
const CONNECT: Layout = &[
    ("peer_id", 2), ("incoming_session", 1), ("outgoing_session", 1), ("mtu", 4), ("window", 4),
    ("channels", 4), ("incoming_bandwidth", 4), ("outgoing_bandwidth", 4), ("interval", 4),
    ("acceleration", 4), ("deceleration", 4), ("connect_id", 4), ("user_data", 4),
];
const FRAGMENT: Layout =
    &[("start", 2), ("length", 2), ("count", 4), ("index", 4), ("total_length", 4), ("offset", 4)];

/// In order of command number, starting at 1.
const COMMANDS: [(&str, Layout); 12] = [
    ("acknowledge", &[("acked_sequence", 2), ("acked_time", 2)]),
    ("connect", CONNECT),
    ("verify_connect", CONNECT.split_at(CONNECT.len() - 1).0),
    ("disconnect", &[("user_data", 4)]),
    ("ping", &[]),
    ("reliable", &[("length", 2)]),
    ("unreliable", &[("unreliable_sequence", 2), ("length", 2)]),
    ("fragment", FRAGMENT),
    ("unsequenced", &[("group", 2), ("length", 2)]),
    ("bandwidth_limit", &[("incoming_bandwidth", 4), ("outgoing_bandwidth", 4)]),
    ("throttle", &[("interval", 4), ("acceleration", 4), ("deceleration", 4)]),
    ("unreliable_fragment", FRAGMENT),
];

pub struct Enet {
    pub checksum: Option<bool>,
}

#[derive(Default)]
struct Peers {
    /// The setting, or else what the server's packets have shown.
    checksum: Option<bool>,
    splits: [Splits<SplitId>; 2],
}

#[derive(Clone, Copy, PartialEq, Default)]
struct SplitId {
    /// One socket may have several connections to a server.
    peer_id: u16,
    channel: u8,
    start: u16,
    /// For an unreliable message, the reliable sequence that it follows.
    follows: Option<u16>,
}

/// One command of a packet.
struct Command<'a> {
    name: &'static str,
    layout: Layout,
    flags: u8,
    channel: u8,
    sequence: u16,
    /// In the order of `layout`.
    values: [u32; CONNECT.len()],
    data: Option<Reader<'a>>,
}

impl Protocol for Enet {
    fn name(&self) -> Name {
        Name::new_static("enet")
    }

    fn open(&self) -> Box<dyn Decoder> {
        Box::new(Peers { checksum: self.checksum, ..Peers::default() })
    }

    fn starts_handshake(&self, data: &Bytes) -> bool {
        self.recognises(FromClient, data)
    }

    fn recognises(&self, from: Direction, data: &Bytes) -> bool {
        let opens = |start: usize| match (from, &data[..], data.get(start..).unwrap_or_default()) {
            (FromClient, [0x8f | 0xbf, 0xff, ..], body @ [0x82, 0xff, 0, 1, ..]) => {
                body.len() == 48
            }
            // The first bytes of a connect after ENet's own compression.
            (FromClient, [0xcf, 0xff, ..], [0x83, 0x7b, 0x88, ..]) => data.len() < 56,
            (FromServer, [0x80..0xc0, ..], body @ [0x83, 0xff, 0, 1, ..]) => body.len() == 44,
            _ => false,
        };
        opens(4) || opens(8)
    }
}

impl Decoder for Peers {
    fn save(&self) -> Vec<Option<u64>> {
        vec![self.checksum.map(u64::from)]
    }

    fn restore(&mut self, saved: &[Option<u64>]) {
        self.checksum = self.checksum.or(saved.first().copied().flatten().map(|it| it == 1));
    }

    fn decode(&mut self, from: Direction, data: &Bytes, out: &mut Decoded) -> Result<()> {
        self.splits[from as usize].begin_packet();
        self.packet(from, data, out).inspect_err(|_| self.retract(from))?;
        out.signals.unchecked = self.splits[from as usize].unchecked();
        Ok(())
    }

    fn awaits_pieces(&self) -> bool {
        self.splits[FromClient as usize].awaits_pieces()
    }

    fn retract(&mut self, from: Direction) {
        self.splits[from as usize].retract();
    }
}

impl Peers {
    fn packet(&mut self, from: Direction, data: &Bytes, out: &mut Decoded) -> Result<()> {
        let mut reader = Reader::new(data);
        let header = reader.u16_be("header")?;
        let (peer_id, session) = (header & NO_PEER, header >> 12 & 3);
        // Photon also starts with `ff ff`, and would otherwise pass for a compressed packet.
        if header & COMPRESSED != 0 && peer_id == NO_PEER && session != 0 {
            return Err(Reader::new(data).error("header", "it has a session but no peer"));
        }
        out.extra = Fields::with_capacity(4).with("peer_id", peer_id).with("session", session);
        if header & HAS_SENT_TIME != 0 {
            let time = reader.u16_be("sent_time")?;
            out.extra.put("sent_time", time);
            out.signals.ping = Some(time.into());
        }
        if self.has_checksum(from, header, &reader) {
            out.extra.put("checksum", reader.u32_be("checksum")?);
        }
        if header & COMPRESSED != 0 {
            out.kind = Name::new_static("opaque");
            return Ok(());
        }
        loop {
            reader.check_limit("commands", out.messages.len(), MAX_PARTS)?;
            self.note(from, peer_id, &Command::read(&mut reader)?, out);
            if reader.is_empty() {
                return Ok(());
            }
        }
    }

    /// No flag marks a checksum, but the commands fill the packet exactly from only one of the two
    /// offsets. Only the server's result is remembered, because a client could try to mislead.
    fn has_checksum(&mut self, from: Direction, header: u16, body: &Reader) -> bool {
        if self.checksum.is_some() || header & COMPRESSED != 0 {
            return self.checksum == Some(true);
        }
        let fills = |skip| {
            let mut reader = body.clone();
            reader.take("checksum", skip).is_ok()
                && std::iter::from_fn(|| Command::read(&mut reader).ok().map(|_| reader.is_empty()))
                    .any(|is_last| is_last)
        };
        let (without, with) = (fills(0), fills(4));
        if from == FromServer && without != with {
            self.checksum = Some(with);
        }
        with && !without
    }

    fn note(&mut self, from: Direction, peer_id: u16, command: &Command, out: &mut Decoded) {
        let Command { name, flags, channel, sequence, values, .. } = *command;
        let mut fields = command.fields();
        let is_resent = match name {
            "connect" | "verify_connect" => {
                out.kind = Name::new_static("handshake");
                // A new connection reuses the same sequence numbers.
                if from == FromServer {
                    let [client, server] = &mut self.splits;
                    (client.recent, *server) = Default::default();
                    client.forget(|it| u32::from(it.peer_id) == values[0]);
                }
                false
            }
            "acknowledge" => {
                out.signals.pong = Some(values[1].into());
                false
            }
            _ => {
                flags & WANTS_ACK != 0
                    && self.splits[from as usize].recent.repeats(channel, sequence.into())
            }
        };
        if is_resent {
            fields.put("resent", true);
        }
        out.messages.push(Message::new(name, fields));
        self.splits[from as usize].count_frame();
        // A receiver accepts a fragment whatever its sequence number, so `is_resent` does not
        // apply.
        out.messages.extend(self.join(from, peer_id, command));
    }

    fn join(&mut self, from: Direction, peer_id: u16, command: &Command) -> Option<Message> {
        let (name, follows) = match command.name {
            "fragment" => ("reliable", None),
            "unreliable_fragment" => ("unreliable", Some(command.sequence)),
            _ => return None,
        };
        let [start, _, count, index, total_length, ..] = command.values;
        let (splits, piece) = (&mut self.splits[from as usize], command.data.clone()?.rest());
        let size = command.fragment_size().unwrap_or_else(|| {
            splits.mark_unchecked("its fragment's offset does not follow from its index");
            0
        });
        let data = splits.add(Piece {
            message: SplitId { peer_id, channel: command.channel, start: start as u16, follows },
            index,
            count,
            layout: u64::from(total_length) << 32 | size,
            number: 0,
            may_be_lost: follows.is_some(),
            data: &piece,
        })?;
        let fields = Fields::default().with("channel", command.channel).with("pieces", count);
        Some(Message::new(name, fields.with("length", data.len() as u64).with("data", data)))
    }
}

impl<'a> Command<'a> {
    fn read(reader: &mut Reader<'a>) -> Result<Self> {
        let at = reader.clone();
        let flags = reader.u8("command")?;
        let Some(&(name, layout)) = COMMANDS.get(usize::from(flags & 15).wrapping_sub(1)) else {
            return Err(at.error("command", format!("{} is no ENet command", flags & 15)));
        };
        let (channel, sequence) = (reader.u8("channel")?, reader.u16_be("sequence")?);
        let (mut values, mut length) = ([0; CONNECT.len()], None);
        for (&(field, size), value) in layout.iter().zip(&mut values) {
            let bits = size as u32 * 8;
            *value = (reader.bits(field, bits)? as u32).swap_bytes() >> (32 - bits);
            if field == "length" {
                length = Some(*value as usize);
            }
        }
        if let (true, [_, _, count, index, ..]) = (layout == FRAGMENT, values)
            && index >= count
        {
            return Err(at.error("fragment", format!("there is no piece {index} among {count}")));
        }
        let data = length.map(|length| reader.take("data", length)).transpose()?;
        Ok(Self { name, layout, flags, channel, sequence, values, data })
    }

    /// Returns the size of all but the last fragment of this message, if this fragment's offset
    /// agrees with its number. A receiver uses the offsets, so otherwise it would reassemble a
    /// different message than the decoder.
    fn fragment_size(&self) -> Option<u64> {
        let [_, length, count, index, total_length, offset, ..] = self.values.map(u64::from);
        let is_last = index + 1 == count;
        let size = if is_last && index > 0 { offset / index } else { length };
        let ends_well = !is_last || offset + length == total_length;
        (offset == index * size && ends_well).then_some(size)
    }

    fn fields(&self) -> Fields {
        let mut fields = Fields::with_capacity(self.layout.len() + 5)
            .with("channel", self.channel)
            .with("sequence", self.sequence)
            .with("wants_ack", self.flags & WANTS_ACK != 0)
            .with("unsequenced", self.flags & UNSEQUENCED != 0);
        for ((field, _), value) in self.layout.iter().zip(self.values) {
            fields.put(field, value);
        }
        if let Some(mut data) = self.data.clone() {
            fields.put("data", data.rest());
        }
        fields
    }
}
