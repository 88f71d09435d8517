//! The headers of packets and of their bunches, whose widths each game sets for itself.

use tollbridge_model::Direction::{self, FromClient};
use tollbridge_model::{Decoded, Fields, Value};

use crate::Settings;
use crate::reader::{Reader, Result};
use crate::unreal::bunch::{Bunch, CONTROL_CHANNEL, flag};
use crate::unreal::layouts::Layouts;
use crate::unreal::records::HeaderLayout;

const STOCK: ClassicLayout = ClassicLayout {
    prefix_bytes: 0,
    packet_id_limit: 16_384,
    channel_limit: 1_023,
    sequence_limit: 1_024,
    max_packet: [512; 2],
};
/// The most common first.
const PACKET_SIZES: [u64; 9] = [512, 1_024, 2_048, 4_096, 768, 1_500, 1_400, 1_280, 1_200];

#[derive(Clone, Copy, PartialEq)]
pub struct ClassicLayout {
    prefix_bytes: usize,
    packet_id_limit: u64,
    channel_limit: u64,
    sequence_limit: u64,
    /// Of the client, and of the server.
    max_packet: [u64; 2],
}

impl HeaderLayout for ClassicLayout {
    fn settings(self, from: Direction) -> Vec<(&'static str, u64)> {
        vec![
            ("prefix_bytes", self.prefix_bytes as u64),
            ("packet_id_limit", self.packet_id_limit),
            ("channel_limit", self.channel_limit),
            ("sequence_limit", self.sequence_limit),
            (["max_packet", "server_max_packet"][from as usize], self.max_packet[from as usize]),
        ]
    }

    fn header(self, _: Direction, reader: &mut Reader, _: &mut Decoded) -> Result<(u64, u64)> {
        reader.take("prefix", self.prefix_bytes)?;
        Ok((reader.bounded("packet_id", self.packet_id_limit)?, self.packet_id_limit))
    }

    fn ack(self, _: Direction, reader: &mut Reader) -> Result<Option<u64>> {
        reader.bit("is_ack")?.then(|| reader.bounded("ack", self.packet_id_limit)).transpose()
    }

    fn bunch<'a>(self, from: Direction, reader: &mut Reader<'a>) -> Result<Bunch<'a>> {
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
}

impl ClassicLayout {
    pub fn layouts(generation: u8, settings: &mut dyn Settings) -> Layouts<Self> {
        let client = settings.number("max_packet", 64..=65_535);
        let server = settings.number("server_max_packet", 64..=65_535).or(client);
        let prefix_bytes = settings.number("prefix_bytes", 0..=64);
        let packet_id_limit = settings.number("packet_id_limit", 256..=1 << 32);
        let channel_limit = settings.number("channel_limit", 2..=65_536);
        let sequence_limit = settings.number("sequence_limit", 256..=65_536);
        Layouts::new(Self::known(generation), |known| Self {
            prefix_bytes: prefix_bytes.map_or(known.prefix_bytes, |bytes| bytes as usize),
            packet_id_limit: packet_id_limit.unwrap_or(known.packet_id_limit),
            channel_limit: channel_limit.unwrap_or(known.channel_limit),
            sequence_limit: sequence_limit.unwrap_or(known.sequence_limit),
            max_packet: [
                client.unwrap_or(known.max_packet[0]),
                server.unwrap_or(known.max_packet[1]),
            ],
        })
    }

    /// A client's size may be the server's rounded up to a power of two, as in Rising Storm 2.
    fn known(generation: u8) -> Vec<Self> {
        let sizes =
            PACKET_SIZES.into_iter().flat_map(|it| [[it, it], [it.next_power_of_two(), it]]);
        let mut known: Vec<_> = sizes.map(|max_packet| Self { max_packet, ..STOCK }).collect();
        known.dedup();
        match generation {
            // Vanguard.
            2 => known.push(Self {
                packet_id_limit: 32_768,
                channel_limit: 1_024,
                sequence_limit: 4_096,
                ..STOCK
            }),
            // Steam connections.
            3 => known.extend(known.clone().into_iter().map(|it| Self { prefix_bytes: 3, ..it })),
            _ => {}
        }
        known
    }

    /// The data of a packet that does nothing but open the control channel.
    pub fn opening<'a>(&self, packet: &Reader<'a>) -> Option<Reader<'a>> {
        let mut reader = packet.clone();
        self.header(FromClient, &mut reader, &mut Decoded::default()).ok()?;
        // Not an ack; control, open, not close, reliable.
        (reader.clone().bits("flags", 5) == Ok(0b10110)).then_some(())?;
        reader.bit("is_ack").ok()?;
        let bunch = self.bunch(FromClient, &mut reader).ok()?;
        let is_first = bunch.channel == CONTROL_CHANNEL && bunch.sequence == Some(1);
        let is_control = bunch.fields.get("type") == Some(&Value::Unsigned(1));
        (is_first && is_control && reader.is_empty()).then_some(bunch.body)
    }
}
