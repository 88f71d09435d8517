//! The classic format, which tcpdump writes: one header, and then a record for each frame.

use std::time::Duration;

use super::input::{ByteOrder, RecordReader};
use super::{FrameLocation, ReadError};

const MICROSECONDS: u32 = 0xa1b2_c3d4;
const NANOSECONDS: u32 = 0xa1b2_3c4d;
const FILE_HEADER: usize = 24;
const RECORD_HEADER: usize = 16;

pub struct PcapFile {
    order: ByteOrder,
    nanos_per_tick: u64,
    link_type: u16,
    frames: u64,
}

impl PcapFile {
    /// Reads the header, if the magic number is one of this format's.
    pub fn open(magic: [u8; 4], input: &mut RecordReader) -> Result<Option<Self>, ReadError> {
        for order in [ByteOrder::Little, ByteOrder::Big] {
            let nanos_per_tick = match order.u32(&magic, 0) {
                MICROSECONDS => 1_000,
                NANOSECONDS => 1,
                _ => continue,
            };
            // The upper 16 bits describe a frame check sequence, which is dropped like padding.
            let link_type = order.u32(input.take(FILE_HEADER)?, 20) as u16;
            return Ok(Some(Self { order, nanos_per_tick, link_type, frames: 0 }));
        }
        Ok(None)
    }

    pub fn next_frame(
        &mut self,
        input: &mut RecordReader,
    ) -> Result<Option<FrameLocation>, ReadError> {
        if !input.begin()? {
            return Ok(None);
        }
        let header = input.take(RECORD_HEADER)?;
        let [seconds, ticks, saved, length] =
            [0, 4, 8, 12].map(|at| u64::from(self.order.u32(header, at)));
        let time = Duration::from_secs(seconds) + Duration::from_nanos(ticks * self.nanos_per_tick);
        let data = RECORD_HEADER..input.take(RECORD_HEADER.saturating_add(saved as usize))?.len();
        self.frames += 1;
        let Self { frames: number, link_type, order, .. } = *self;
        Ok(Some(FrameLocation {
            number,
            time,
            link_type,
            data,
            length: length as usize,
            options: 0..0,
            order,
        }))
    }
}
