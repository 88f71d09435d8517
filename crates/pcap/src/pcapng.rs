//! The format that Wireshark writes: blocks, in sections that each have their own byte order and
//! interfaces.

use std::time::Duration;

use super::input::{ByteOrder, RecordReader};
use super::{FrameLocation, ReadError};

pub const SECTION: u32 = 0x0a0d_0d0a;
pub const INTERFACE: u32 = 1;
const OLD_PACKET: u32 = 2;
const SIMPLE_PACKET: u32 = 3;
pub const STATISTICS: u32 = 5;
pub const ENHANCED_PACKET: u32 = 6;
/// Journal entries and custom blocks hold no packet, but Wireshark counts each as a frame.
const NUMBERED: [u32; 3] = [9, 0x0000_0bad, 0x4000_0bad];

pub const BYTE_ORDER_MAGIC: u32 = 0x1a2b_3c4d;
pub const COMMENT: u16 = 1;
pub const APPLICATION: u16 = 4;
pub const DROPPED: u16 = 5;
pub const TIME_RESOLUTION: u16 = 9;
const TIME_OFFSET: u16 = 14;

/// A block starts with its type and length, and ends with its length again.
const HEADER: usize = 8;
const TRAILER: usize = 4;
const MAX_INTERFACES: usize = 65_536;
/// The year 2554. Any later time is taken as this, so that sums of times cannot overflow.
const LATEST: Duration = Duration::from_nanos(u64::MAX);

#[derive(Default)]
pub struct PcapNgFile {
    interfaces: Vec<Interface>,
}

#[derive(Clone, Copy)]
struct Interface {
    link_type: u16,
    /// Zero means no limit.
    snapshot_length: usize,
    ticks_per_second: u64,
    offset_seconds: i64,
}

/// Iterates over the options at the end of a block, and stops at the first truncated one.
#[derive(Clone, Default)]
pub struct BlockOptions<'a> {
    pub(super) order: ByteOrder,
    pub(super) rest: &'a [u8],
}

impl PcapNgFile {
    pub fn advance(
        &mut self,
        input: &mut RecordReader,
        place: &mut FrameLocation,
    ) -> Result<bool, ReadError> {
        while input.begin()? {
            let Some(kind) = Self::read_block(input, place)? else { continue };
            let body = &input.record[HEADER..input.record.len() - TRAILER];
            if self.interpret(kind, body, place).map_err(|problem| input.damaged(problem))? {
                place.number += 1;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Reads a block and returns its type. Blocks of irrelevant types are skipped.
    fn read_block(
        input: &mut RecordReader,
        place: &mut FrameLocation,
    ) -> Result<Option<u32>, ReadError> {
        let head = input.take(HEADER + 4)?;
        let kind = place.order.u32(head, 0);
        if kind == SECTION {
            let fits = |order: &ByteOrder| order.u32(head, HEADER) == BYTE_ORDER_MAGIC;
            let order = [ByteOrder::Little, ByteOrder::Big].into_iter().find(fits);
            place.order = order.ok_or_else(|| input.damaged("a section has no byte order"))?;
        }
        let length = place.order.u32(&input.record, 4) as usize;
        let fixed_fields = match kind {
            SECTION => 16,
            INTERFACE => 8,
            SIMPLE_PACKET => 4,
            OLD_PACKET | ENHANCED_PACKET => 20,
            _ => 0,
        };
        if length < HEADER + fixed_fields + TRAILER || !length.is_multiple_of(4) {
            return Err(input.damaged(format!("a block of type {kind} cannot be {length} bytes")));
        }
        if fixed_fields == 0 {
            place.number += u64::from(NUMBERED.contains(&kind));
            return input.skip(length).map(|()| None);
        }
        if place.order.u32(input.take(length)?, length - TRAILER) as usize != length {
            return Err(input.damaged("the lengths before and after a block differ"));
        }
        Ok(Some(kind))
    }

    /// Returns whether the block holds a frame, which `place` then describes.
    fn interpret(
        &mut self,
        kind: u32,
        body: &[u8],
        place: &mut FrameLocation,
    ) -> Result<bool, String> {
        let order = place.order;
        match kind {
            SECTION => match order.u16(body, 4) {
                1 => self.interfaces.clear(),
                version => return Err(format!("pcapng version {version} is unknown")),
            },
            INTERFACE if self.interfaces.len() == MAX_INTERFACES => {
                return Err(format!("a section has more than {MAX_INTERFACES} interfaces"));
            }
            INTERFACE => self.interfaces.push(Interface::read(order, body)?),
            // It has no timestamp, so it keeps that of the previous frame.
            SIMPLE_PACKET => {
                let Interface { link_type, snapshot_length, .. } = self.interface(0)?;
                let most = if snapshot_length == 0 { usize::MAX } else { snapshot_length };
                (place.link_type, place.length) = (link_type, order.u32(body, 0) as usize);
                let saved = place.length.min(most).min(body.len() - 4);
                (place.data, place.options) = (HEADER + 4..HEADER + 4 + saved, 0..0);
            }
            _ => {
                let id =
                    if kind == OLD_PACKET { order.u16(body, 0).into() } else { order.u32(body, 0) };
                let interface = self.interface(id)?;
                let [high, low, saved, length] =
                    [4, 8, 12, 16].map(|at| u64::from(order.u32(body, at)));
                if saved > body.len() as u64 - 20 {
                    return Err(format!("a packet of {saved} bytes does not fit in its block"));
                }
                place.time = interface.time(high << 32 | low);
                (place.link_type, place.length) = (interface.link_type, length as usize);
                place.data = HEADER + 20..HEADER + 20 + saved as usize;
                place.options = place.data.end.next_multiple_of(4)..HEADER + body.len();
            }
        }
        Ok(!matches!(kind, SECTION | INTERFACE))
    }

    fn interface(&self, id: u32) -> Result<Interface, String> {
        let missing =
            || format!("a packet is from interface {id}, which its section does not have");
        self.interfaces.get(id as usize).copied().ok_or_else(missing)
    }
}

impl Interface {
    fn read(order: ByteOrder, body: &[u8]) -> Result<Self, String> {
        let mut interface = Self {
            link_type: order.u16(body, 0),
            snapshot_length: order.u32(body, 4) as usize,
            ticks_per_second: 1_000_000,
            offset_seconds: 0,
        };
        for option in (BlockOptions { order, rest: &body[8..] }) {
            match option {
                (TIME_RESOLUTION, &[resolution]) => {
                    let base: u64 = if resolution & 0x80 == 0 { 10 } else { 2 };
                    interface.ticks_per_second = (base.checked_pow((resolution & 0x7f).into()))
                        .ok_or("an interface counts time too finely for 64 bits")?;
                }
                (TIME_OFFSET, value) if value.len() == 8 => {
                    interface.offset_seconds = order.i64(value, 0);
                }
                _ => {}
            }
        }
        Ok(interface)
    }

    fn time(&self, ticks: u64) -> Duration {
        let (seconds, rest) = (ticks / self.ticks_per_second, ticks % self.ticks_per_second);
        let nanos = u128::from(rest) * 1_000_000_000 / u128::from(self.ticks_per_second);
        Duration::new(seconds.saturating_add_signed(self.offset_seconds), nanos as u32).min(LATEST)
    }
}

impl<'a> BlockOptions<'a> {
    pub fn comments(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.clone().filter(|it| it.0 == COMMENT).filter_map(|it| str::from_utf8(it.1).ok())
    }
}

impl<'a> Iterator for BlockOptions<'a> {
    type Item = (u16, &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        let (head, rest) = self.rest.split_first_chunk::<4>()?;
        let (code, length) = (self.order.u16(head, 0), usize::from(self.order.u16(head, 2)));
        let value = rest.get(..length).filter(|_| code != 0)?;
        self.rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some((code, value))
    }
}
