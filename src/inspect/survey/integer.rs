//! An unsigned integer at a fixed place in a packet.

use std::fmt;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Integer {
    pub offset: usize,
    /// Up to 32. Fewer than 8 are the low bits of one byte.
    pub bits: u32,
    pub endian: Endian,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endian {
    Little,
    Big,
}

impl Integer {
    pub fn byte(offset: usize) -> Self {
        Self { offset, bits: 8, endian: Endian::Little }
    }

    /// The integers of `bits` that start at `offset`, in each byte order.
    pub fn both(offset: usize, bits: u32) -> [Self; 2] {
        [Endian::Little, Endian::Big].map(|endian| Self { offset, bits, endian })
    }

    /// The types in which lengths are sent.
    pub fn lengths(offset: usize) -> impl Iterator<Item = Self> {
        let wide = [16, 24, 32].into_iter().flat_map(move |bits| Self::both(offset, bits));
        wide.chain([Self::byte(offset)])
    }

    pub fn width(self) -> usize {
        self.bits.div_ceil(8) as usize
    }

    pub fn bytes(self) -> Range<usize> {
        self.offset..self.offset + self.width()
    }

    pub fn is_aligned(self) -> bool {
        self.offset.is_multiple_of(self.width())
    }

    /// The offset of its least significant byte.
    pub fn low_byte(self) -> usize {
        match self.endian {
            Endian::Little => self.offset,
            Endian::Big => self.bytes().end - 1,
        }
    }

    /// The same type with its least significant byte at `low`, if that fits in a packet.
    pub fn with_low_byte(self, low: usize) -> Option<Self> {
        Some(Self { offset: low.checked_sub(self.low_byte() - self.offset)?, ..self })
    }

    /// Another type with the same least significant byte.
    pub fn resized(self, bits: u32, endian: Endian) -> Option<Self> {
        Self { offset: 0, bits, endian }.with_low_byte(self.low_byte())
    }

    pub fn read(self, data: &[u8]) -> Option<i64> {
        let bytes = data.get(self.bytes())?.iter();
        let push = |value: i64, &byte: &u8| value << 8 | i64::from(byte);
        let value = match self.endian {
            Endian::Little => bytes.rev().fold(0, push),
            Endian::Big => bytes.fold(0, push),
        };
        Some(value & ((1 << self.bits) - 1))
    }

    /// The shorter way from one value to another, forward or back, across the wrap if need be.
    pub fn distance(self, from: i64, to: i64) -> i64 {
        let unused = i64::BITS - self.bits;
        (to - from) << unused >> unused
    }

    /// The distance between its values in two packets.
    pub fn step(self, from: &[u8], to: &[u8]) -> Option<i64> {
        Some(self.distance(self.read(from)?, self.read(to)?))
    }
}

impl fmt::Display for Integer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let order = match self.endian {
            _ if self.width() == 1 => "",
            Endian::Little => "le",
            Endian::Big => "be",
        };
        write!(f, "u{}{order}", self.bits)
    }
}
