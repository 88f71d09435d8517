//! The checksums that a field can hold.

use std::ops::Range;

use crc::{CRC_8_SMBUS, CRC_16_ARC, CRC_16_IBM_3740, CRC_16_KERMIT, CRC_16_MODBUS, CRC_16_XMODEM};
use crc::{CRC_32_ISCSI, Crc};

pub type Algorithm = fn(&[u8]) -> u64;

/// A CRC from the catalogue of the `crc` crate, whose table is made at compile time.
macro_rules! crc {
    ($width:ty, $algorithm:ident) => {
        |bytes| const { &Crc::<$width>::new(&$algorithm) }.checksum(bytes).into()
    };
}

pub const ALGORITHMS: [(&str, Algorithm); 11] = [
    ("crc32", |bytes| crc32fast::hash(bytes).into()),
    ("crc32c", crc!(u32, CRC_32_ISCSI)),
    ("crc16_arc", crc!(u16, CRC_16_ARC)),
    ("crc16_ccitt_false", crc!(u16, CRC_16_IBM_3740)),
    ("crc16_kermit", crc!(u16, CRC_16_KERMIT)),
    ("crc16_modbus", crc!(u16, CRC_16_MODBUS)),
    ("crc16_xmodem", crc!(u16, CRC_16_XMODEM)),
    ("crc8", crc!(u8, CRC_8_SMBUS)),
    ("adler32", |bytes| adler2::adler32_slice(bytes).into()),
    ("sum", |bytes| bytes.iter().copied().map(u64::from).sum()),
    ("xor", |bytes| bytes.iter().fold(0, |sum, byte| sum ^ byte).into()),
];

#[derive(Clone, Copy)]
pub struct Checksum {
    pub algorithm: Algorithm,
    pub coverage: Coverage,
    /// How many bytes are left out at the start of what it covers.
    pub skip: usize,
    /// The field's size in bytes. A wider checksum is cut to its lowest bytes.
    pub size: usize,
}

/// Which bytes of the packet, or of the innermost message or part that has a length.
#[derive(Clone, Copy, PartialEq)]
pub enum Coverage {
    Before,
    After,
    /// With the field itself as zero.
    All,
}

impl Checksum {
    /// The bytes of a field that starts at this bit.
    pub(super) fn place(&self, bit: usize) -> Result<Range<usize>, &'static str> {
        let place = bit.is_multiple_of(8).then(|| bit / 8..bit / 8 + self.size);
        place.ok_or("a checksum has to start at a whole byte")
    }

    pub(super) fn of(&self, whole: &[u8], place: Range<usize>) -> u64 {
        let (before, after) = (&whole[..place.start], &whole[place.end..]);
        let covered = match self.coverage {
            Coverage::Before => before,
            Coverage::After => after,
            Coverage::All => &[before, &[0; 8][..self.size], after].concat(),
        };
        (self.algorithm)(covered.get(self.skip..).unwrap_or_default())
            & u64::MAX >> (64 - 8 * self.size)
    }
}
