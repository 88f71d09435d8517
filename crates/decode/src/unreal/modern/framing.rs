//! The headers of data packets and of their bunches, as they changed from version to version.

use tollbridge_model::Direction::{self, FromServer};
use tollbridge_model::{Decoded, Fields, Value};

use crate::reader::{Reader, Result};
use crate::unreal::bunch::{Bunch, BunchFlags, Partial, flag};
use crate::unreal::records::HeaderLayout;
use crate::unreal::wire::Count;

pub const PACKET_IDS: u64 = 1 << 14;
pub const SEQUENCES: u64 = 1 << 10;

// The net versions that brought each change.
const PACKED_CHANNEL: u64 = 3;
const CHANNEL_NAMES: u64 = 6;
const CLOSE_REASON: u64 = 7;
const ACKS_IN_HEADER: u64 = 8;
const JITTER_CLOCK: u64 = 14;
const CUSTOM_EXPORTS: u64 = 36;

#[derive(Clone, Copy, PartialEq)]
pub struct ModernLayout {
    pub net_version: u64,
    pub max_packet: u64,
}

impl HeaderLayout for ModernLayout {
    fn settings(self, _: Direction) -> Vec<(&'static str, u64)> {
        vec![("net_version", self.net_version), ("max_packet", self.max_packet)]
    }

    fn header(self, from: Direction, reader: &mut Reader, out: &mut Decoded) -> Result<(u64, u64)> {
        if self.net_version < ACKS_IN_HEADER {
            return Ok((reader.bounded("packet_id", PACKET_IDS)?, PACKET_IDS));
        }
        let start = reader.clone();
        let word = reader.bits("header", 32)?;
        let (words, acked, id) = ((word & 15) + 1, (word >> 4) % PACKET_IDS, word >> 18);
        if words > 8 {
            return Err(start.error("history", "more than 8 words"));
        }
        // Until something has arrived, `acked` is only the number before the first.
        if reader.clone().bit("history")? {
            out.acks = vec![acked];
        }
        let mut history = Vec::with_capacity(words as usize);
        for _ in 0..words {
            history.push(Value::from(reader.u32_le("history")?));
        }
        out.extra.put("acked", acked);
        out.extra.put("history", history);
        if self.net_version < JITTER_CLOCK {
            if let Some(time) = frame_time(from, reader)? {
                out.extra.put("frame_time", time);
            }
            out.extra.put("receive_rate", reader.u8("receive_rate")?);
        } else if reader.bit("has_packet_info")? {
            out.extra.put("jitter_clock", reader.bits("jitter_clock", 10)?);
            if let Some(time) = frame_time(from, reader)? {
                out.extra.put("frame_time", time);
            }
        }
        Ok((id, PACKET_IDS))
    }

    fn ack(self, from: Direction, reader: &mut Reader) -> Result<Option<u64>> {
        if self.net_version >= ACKS_IN_HEADER || !reader.bit("is_ack")? {
            return Ok(None);
        }
        let id = reader.bounded("ack", PACKET_IDS)?;
        frame_time(from, reader)?;
        reader.packed("receive_rate")?;
        Ok(Some(id))
    }

    fn bunch<'a>(self, _: Direction, reader: &mut Reader<'a>) -> Result<Bunch<'a>> {
        let (mut fields, mut open) = (Fields::with_capacity(8), false);
        if reader.bit("bunch.control")? {
            open = flag(reader, "open", &mut fields)?;
            if flag(reader, "close", &mut fields)? {
                // The one bit of older versions means dormancy, which is reason 1.
                let reasons = if self.net_version < CLOSE_REASON { 2 } else { 15 };
                fields.put("close_reason", reader.bounded("bunch.close_reason", reasons)?);
            }
        }
        flag(reader, "paused", &mut fields)?;
        let reliable = flag(reader, "reliable", &mut fields)?;
        let channel = if self.net_version < PACKED_CHANNEL {
            reader.bounded("bunch.channel", 10_240)?
        } else {
            reader.packed("bunch.channel")?
        };
        let has_exports = flag(reader, "has_exports", &mut fields)?;
        flag(reader, "must_be_mapped", &mut fields)?;
        let is_partial = flag(reader, "partial", &mut fields)?;
        let sequence = reliable.then(|| reader.bounded("bunch.sequence", SEQUENCES)).transpose()?;
        let partial = is_partial.then(|| self.partial(reader, &mut fields)).transpose()?;
        if reliable || open {
            self.channel_name(reader, &mut fields)?;
        }
        let bunch = Bunch::finish(reader, self.max_packet, channel, sequence, fields)?;
        Ok(Bunch { flags: BunchFlags { has_exports, partial }, ..bunch })
    }
}

impl ModernLayout {
    /// A net version of each of the generation's forms with each likely `max_packet`, the most
    /// common first.
    pub fn known(generation: u8) -> Vec<Self> {
        let versions: &[u64] = match generation {
            4 => &[16, ACKS_IN_HEADER, CLOSE_REASON, CHANNEL_NAMES, PACKED_CHANNEL, 2],
            _ => &[30, CUSTOM_EXPORTS],
        };
        let with =
            |max_packet| versions.iter().map(move |&net_version| Self { net_version, max_packet });
        [1_024, 512, 2_048, 1_500, 4_096].into_iter().flat_map(with).collect()
    }

    fn partial(self, reader: &mut Reader, fields: &mut Fields) -> Result<Partial> {
        let is_initial = flag(reader, "partial_initial", fields)?;
        if self.net_version >= CUSTOM_EXPORTS {
            flag(reader, "partial_exports_final", fields)?;
        }
        Ok(Partial { is_initial, is_final: flag(reader, "partial_final", fields)? })
    }

    fn channel_name(self, reader: &mut Reader, fields: &mut Fields) -> Result<()> {
        if self.net_version < CHANNEL_NAMES {
            fields.put("type", reader.bits("bunch.type", 3)?);
        } else if reader.bit("bunch.name")? {
            fields.put("name", reader.packed("bunch.name")?);
        } else {
            fields.put("name", reader.string("bunch.name", Count::Fixed)?);
            reader.i32("bunch.name")?;
        }
        Ok(())
    }
}

/// A client sets the bit only to ask for the server's.
fn frame_time(from: Direction, reader: &mut Reader) -> Result<Option<u8>> {
    let follows = reader.bit("has_frame_time")? && from == FromServer;
    follows.then(|| reader.u8("frame_time")).transpose()
}
