//! The classic format, which tcpdump writes: one header, and then a record for each frame.

use std::time::Duration;

use super::input::{ByteOrder, RecordReader};
use super::{FrameLocation, ReadError};

const MICROSECONDS: u32 = 0xa1b2_c3d4;
const NANOSECONDS: u32 = 0xa1b2_3c4d;
const FILE_HEADER: usize = 24;
const RECORD_HEADER: usize = 16;

pub struct PcapFile {
    nanos_per_tick: u64,
}

impl PcapFile {
    /// Reads the header, which has the byte order and link type of every frame.
    pub fn open(input: &mut RecordReader, place: &mut FrameLocation) -> Result<Self, ReadError> {
        for order in [ByteOrder::Little, ByteOrder::Big] {
            let nanos_per_tick = match order.u32(&input.magic, 0) {
                MICROSECONDS => 1_000,
                NANOSECONDS => 1,
                _ => continue,
            };
            place.order = order;
            // The upper 16 bits describe a frame check sequence, which is dropped like padding.
            place.link_type = order.u32(input.take(FILE_HEADER)?, 20) as u16;
            return Ok(Self { nanos_per_tick });
        }
        Err(ReadError::NoCapture)
    }

    pub fn advance(
        &self,
        input: &mut RecordReader,
        place: &mut FrameLocation,
    ) -> Result<bool, ReadError> {
        if !input.begin()? {
            return Ok(false);
        }
        let header = input.take(RECORD_HEADER)?;
        let [seconds, ticks, saved, length] =
            [0, 4, 8, 12].map(|at| u64::from(place.order.u32(header, at)));
        place.data = RECORD_HEADER..input.take(RECORD_HEADER.saturating_add(saved as usize))?.len();
        place.time =
            Duration::from_secs(seconds) + Duration::from_nanos(ticks * self.nanos_per_tick);
        place.length = length as usize;
        place.number += 1;
        Ok(true)
    }
}
