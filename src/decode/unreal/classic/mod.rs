//! Unreal Engine 1 to 3: a packet id, then acks and bunches up to the terminator.

mod text;

use std::sync::Arc;

use bytes::Bytes;

use super::bunch::{Bunch, CONTROL_CHANNEL, Repeats, flag};
use super::control::{self, MOST_MESSAGES, Table};
use super::wire::{Count, Wire, content, newest, room};
use crate::decode::reader::{Reader, Result};
use crate::decode::{Decoder, Protocol, Settings, SharedProtocol};
use crate::model::Direction::{self, FromClient, FromServer};
use crate::model::{Decoded, Fields, Message, Name, Value};

/// Builds of the first generation have lower numbers than this, and most of the second higher.
const SECOND_GENERATION: i32 = 1_200;
/// The numbers of the messages with which games are known to open a binary control channel.
const BINARY_OPENINGS: [u8; 3] = [0, 26, 29];

#[derive(Clone, Copy)]
pub struct Classic {
    generation: u8,
    prefix_bytes: usize,
    packet_id_limit: u64,
    channel_limit: u64,
    sequence_limit: u64,
    /// Of the client, and of the server.
    max_packet: [u64; 2],
    /// Nothing if it is left to the client's first bunch to show.
    control: Option<Control>,
    verify: bool,
}

#[derive(Clone, Copy)]
enum Control {
    Text(Count),
    Binary(Table),
}

struct Connection {
    game: Classic,
    repeats: [Repeats; 2],
    /// What a client that has heard the server's challenge answers.
    response: Option<i32>,
}

impl Classic {
    pub fn make(generation: u8, settings: &mut dyn Settings) -> SharedProtocol {
        let max_packet = settings.number("max_packet", 64..=65_535).unwrap_or(512);
        let server_max_packet = settings.number("server_max_packet", 64..=65_535);
        let control = if generation < 3 {
            Some(Control::Text(Count::Compact))
        } else {
            settings.word("control", &["text", "binary", "rising-storm-2"]).map(|word| match word {
                "text" => Control::Text(Count::Fixed),
                "binary" => Control::Binary(&[]),
                _ => Control::Binary(control::RISING_STORM_2),
            })
        };
        Arc::new(Self {
            generation,
            prefix_bytes: settings.number("prefix_bytes", 0..=64).unwrap_or(0) as usize,
            packet_id_limit: settings.number("packet_id_limit", 256..=1 << 32).unwrap_or(16_384),
            channel_limit: settings.number("channel_limit", 2..=65_536).unwrap_or(1_023),
            sequence_limit: settings.number("sequence_limit", 256..=65_536).unwrap_or(1_024),
            max_packet: [max_packet, server_max_packet.unwrap_or(max_packet)],
            control,
            verify: generation < 3 && settings.flag("verify").unwrap_or(true),
        })
    }

    /// The packet's id, and a reader of its records.
    fn packet<'a>(&self, data: &'a Bytes) -> Result<(u64, Reader<'a>)> {
        let mut reader = content(data)?;
        reader.take("prefix", self.prefix_bytes)?;
        Ok((reader.bounded("packet_id", self.packet_id_limit)?, reader))
    }

    fn bunch<'a>(&self, from: Direction, reader: &mut Reader<'a>) -> Result<Bunch<'a>> {
        let (mut fields, mut open) = (Fields::with_capacity(8), false);
        if reader.bit("bunch.control")? {
            open = flag(reader, "open", &mut fields)?;
            flag(reader, "close", &mut fields)?;
        }
        let reliable = flag(reader, "reliable", &mut fields)?;
        let channel = reader.bounded("bunch.channel", self.channel_limit)?;
        let sequence = reliable.then(|| reader.bounded("bunch.sequence", self.sequence_limit));
        let sequence = sequence.transpose()?;
        if reliable || open {
            fields.put("type", reader.bits("bunch.type", 3)?);
        }
        Bunch::finish(reader, self.max_packet[from as usize], channel, sequence, fields)
    }

    /// The data of a packet that does nothing but open the control channel.
    fn opening<'a>(&self, data: &'a Bytes) -> Option<Reader<'a>> {
        let (_, mut reader) = self.packet(data).ok()?;
        // Not an ack; control, open, not close, reliable.
        (reader.clone().bits("flags", 5) == Ok(0b10110)).then_some(())?;
        reader.bit("is_ack").ok()?;
        let bunch = self.bunch(FromClient, &mut reader).ok()?;
        let is_first = bunch.channel == CONTROL_CHANNEL && bunch.sequence == Some(1);
        let is_control = bunch.fields.get("type") == Some(&Value::Unsigned(1));
        (is_first && is_control && reader.is_empty()).then_some(bunch.body)
    }
}

fn hello(body: &Reader, count: Count) -> Option<Message> {
    text::command(&mut body.clone(), count).ok().filter(|message| message.name == "HELLO")
}

impl Protocol for Classic {
    fn name(&self) -> Name {
        Name::new_static(["unreal1", "unreal2", "unreal3"][usize::from(self.generation) - 1])
    }

    fn open(&self) -> Box<dyn Decoder> {
        Box::new(Connection { game: *self, repeats: Default::default(), response: None })
    }

    fn recognises(&self, from: Direction, data: &Bytes) -> bool {
        let Some(mut body) = (from == FromClient).then(|| self.opening(data)).flatten() else {
            return false;
        };
        if let Some(hello) = hello(&body, Count::Fixed) {
            return self.generation == 3 && hello.fields.get("VER").is_some();
        }
        let Some(hello) = hello(&body, Count::Compact) else {
            let opens = body.u8("type").is_ok_and(|number| BINARY_OPENINGS.contains(&number));
            return self.generation == 3 && opens;
        };
        text::number(&hello, "VER").is_some_and(|version| {
            let is_second = version >= SECOND_GENERATION || hello.fields.get("STEAMID").is_some();
            self.generation == 1 + u8::from(is_second)
        })
    }

    fn knows_handshake(&self) -> bool {
        self.verify
    }
}

impl Decoder for Connection {
    fn retract(&mut self, from: Direction) {
        self.repeats[from as usize].retract();
    }

    fn decode(&mut self, from: Direction, data: &Bytes, out: &mut Decoded) -> Result<()> {
        let (id, reader) = self.game.packet(data)?;
        let limit = self.game.packet_id_limit;
        out.count(id, limit);
        let mut bunches = Vec::new();
        let result = self.records(from, reader, &mut bunches, out);
        self.repeats[from as usize].settle(result.is_ok());
        out.extra = Fields::with_capacity(1).with("bunches", bunches);
        out.signals.ack = newest(&out.acks, limit);
        result
    }
}

impl Connection {
    fn records(
        &mut self,
        from: Direction,
        mut reader: Reader,
        bunches: &mut Vec<Value>,
        out: &mut Decoded,
    ) -> Result<()> {
        while !reader.is_empty() {
            if reader.bit("is_ack")? {
                out.acks.push(reader.bounded("ack", self.game.packet_id_limit)?);
                continue;
            }
            let mut bunch = self.game.bunch(from, &mut reader)?;
            let is_new = !self.repeats[from as usize].check(&mut bunch);
            let (channel, body) = (bunch.channel, bunch.body.clone());
            bunch.list(bunches)?;
            if is_new && channel == CONTROL_CHANNEL {
                self.control(from, body, out)?;
            }
        }
        Ok(())
    }

    fn control(&mut self, from: Direction, mut body: Reader, out: &mut Decoded) -> Result<()> {
        if self.game.control.is_none() && hello(&body, Count::Fixed).is_some() {
            self.game.control = Some(Control::Text(Count::Fixed));
        }
        let count = match self.game.control.unwrap_or(Control::Binary(&[])) {
            Control::Text(count) => count,
            Control::Binary(table) => return control::read(table, from, body, out),
        };
        while !body.is_empty() {
            room(out.messages.len(), MOST_MESSAGES, "messages", &body)?;
            let message = text::command(&mut body, count)?;
            self.follow_login(from, &message, out);
            out.messages.push(message);
        }
        Ok(())
    }

    /// Only the answer to a challenge shows that the client hears the server. Packet ids start at
    /// 0, so acks can be guessed, and a server whose challenge is 0 welcomes a blind client too.
    fn follow_login(&mut self, from: Direction, message: &Message, out: &mut Decoded) {
        match (from, message.name.as_str()) {
            (FromServer, "CHALLENGE") if self.game.verify => {
                let challenge = text::number(message, "CHALLENGE").filter(|&it| it != 0);
                self.response = challenge.map(response);
            }
            (FromClient, "LOGIN") => {
                out.signals.player = control::player(message.fields.get("URL"));
                out.signals.verified |=
                    self.response.is_some() && self.response == text::number(message, "RESPONSE");
            }
            _ => {}
        }
    }
}

fn response(challenge: i32) -> i32 {
    challenge.wrapping_mul(237)
        ^ 0x93fe_92ce_u32.cast_signed()
        ^ (challenge >> 16)
        ^ (challenge << 16)
}
