//! Numbers and bytes at any bit of a packet, in either bit order, read and written.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use tollbridge_model::Value;

use crate::reader::window;

const TOO_SOON: &str = "the data ends too soon";

/// Which of a byte's bits is taken first.
#[derive(Clone, Copy, PartialEq)]
pub enum BitOrder {
    Lsb,
    Msb,
}

/// A number is cut into groups of eight bits, of which the last may be shorter. This says whether
/// the first group is the least significant or the most.
#[derive(Clone, Copy, PartialEq)]
pub enum Endian {
    Little,
    Big,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Integer {
    Unsigned(u32, Endian),
    Signed(u32, Endian),
    Varint,
    Zigzag,
}

/// A part of a packet that is being read. Positions are in bits.
#[derive(Clone, Copy)]
pub struct BitReader<'a> {
    data: &'a [u8],
    order: BitOrder,
    start: usize,
    position: usize,
    end: usize,
}

pub struct BitWriter {
    pub bytes: Vec<u8>,
    order: BitOrder,
    position: usize,
}

type Result<T> = std::result::Result<T, &'static str>;

impl Integer {
    pub fn is_signed(self) -> bool {
        matches!(self, Self::Signed(..) | Self::Zigzag)
    }

    /// `number` must be in the integer's range.
    pub fn value(self, number: i128) -> Value {
        if self.is_signed() { Value::Signed(number as i64) } else { Value::Unsigned(number as u64) }
    }

    pub fn range(self) -> RangeInclusive<i128> {
        let width = match self {
            Self::Unsigned(width, _) | Self::Signed(width, _) => width,
            Self::Varint | Self::Zigzag => 64,
        };
        let min = if self.is_signed() { -(1 << (width - 1)) } else { 0 };
        min..=min + (1 << width) - 1
    }
}

/// For each group of a number, in the order sent: its width, and how far up the number it lies.
fn groups(width: u32, endian: Endian) -> impl Iterator<Item = (u32, u32)> {
    (0..width.div_ceil(8)).map(move |group| {
        let (before, size) = (group * 8, (width - group * 8).min(8));
        (size, if endian == Endian::Little { before } else { width - before - size })
    })
}

impl<'a> BitReader<'a> {
    pub fn new(data: &'a [u8], order: BitOrder) -> Self {
        Self { data, order, start: 0, position: 0, end: data.len() * 8 }
    }

    /// The byte that has the next bit.
    pub fn offset(&self) -> usize {
        self.position / 8
    }

    pub fn bytes_left(&self) -> usize {
        (self.end - self.position) / 8
    }

    /// Whether no more is left than the zero bits that fill up the last byte.
    pub fn is_finished(mut self) -> bool {
        self.bytes_left() == 0 && self.align() == 0
    }

    /// Reads the bits up to the next byte boundary. The input is a whole number of bytes long,
    /// wherever it starts.
    pub fn align(&mut self) -> u64 {
        match (self.end - self.position) as u32 % 8 {
            0 => 0,
            width => self.run(width),
        }
    }

    /// Splits off the next bytes.
    pub fn take(&mut self, bytes: usize) -> Result<Self> {
        if bytes > self.bytes_left() {
            return Err(TOO_SOON);
        }
        let position = self.position;
        self.position += bytes * 8;
        Ok(Self { start: position, position, end: self.position, ..*self })
    }

    /// Borrowed if they start at a whole byte.
    pub fn bytes(&mut self, count: usize) -> Result<Cow<'a, [u8]>> {
        let mut part = self.take(count)?;
        if part.position.is_multiple_of(8) {
            return Ok(self.data[part.offset()..][..count].into());
        }
        Ok((0..count).map(|_| part.run(8) as u8).collect())
    }

    /// How many units of this many bytes come before the next one that is zero.
    pub fn find_zero(mut self, unit: usize) -> Option<usize> {
        (0..self.bytes_left() / unit).find(|_| self.run(unit as u32 * 8) == 0)
    }

    /// How many bits have been read.
    pub fn position(&self) -> usize {
        self.position - self.start
    }

    /// All of the input, with what has been read.
    pub fn whole(self) -> Cow<'a, [u8]> {
        let mut rewound = Self { position: self.start, ..self };
        rewound.bytes(rewound.bytes_left()).unwrap_or_default()
    }

    #[inline]
    pub fn integer(&mut self, integer: Integer) -> Result<i128> {
        Ok(match integer {
            Integer::Unsigned(width, endian) => self.bits(width, endian)?.into(),
            Integer::Signed(width, endian) => {
                ((self.bits(width, endian)? << (64 - width)).cast_signed() >> (64 - width)).into()
            }
            Integer::Varint => self.varint()?.into(),
            Integer::Zigzag => {
                let folded = self.varint()?;
                ((folded >> 1).cast_signed() ^ -(folded & 1).cast_signed()).into()
            }
        })
    }

    #[inline]
    pub fn bits(&mut self, width: u32, endian: Endian) -> Result<u64> {
        if width as usize > self.end - self.position {
            return Err(TOO_SOON);
        }
        Ok(match (self.order, endian) {
            (BitOrder::Lsb, Endian::Little) | (BitOrder::Msb, Endian::Big) => self.run(width),
            _ => groups(width, endian).fold(0, |sum, (size, shift)| sum | self.run(size) << shift),
        })
    }

    fn varint(&mut self) -> Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.bits(8, Endian::Little)?;
            if byte == 0 && shift > 0 {
                return Err("the varint is longer than its value needs");
            }
            if shift == 63 && byte > 1 {
                break;
            }
            value |= (byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err("the varint has more than 64 bits")
    }

    /// Reads 1 to 64 bits as a number, in the bit order. The caller has checked that they are
    /// there.
    #[inline]
    fn run(&mut self, width: u32) -> u64 {
        let (window, skip) = (window(self.data, self.position), self.position % 8);
        self.position += width as usize;
        match self.order {
            BitOrder::Lsb => {
                (u128::from_le_bytes(window) >> skip) as u64 & u64::MAX >> (64 - width)
            }
            BitOrder::Msb => (u128::from_be_bytes(window) << skip >> 64) as u64 >> (64 - width),
        }
    }
}

impl BitWriter {
    pub fn new(order: BitOrder) -> Self {
        Self { bytes: Vec::new(), order, position: 0 }
    }

    /// Reads what has been written since `position` was taken.
    pub fn since(&self, position: usize) -> BitReader<'_> {
        BitReader { position, ..BitReader::new(&self.bytes, self.order) }
    }

    pub fn position(&self) -> usize {
        self.position
    }

    /// Takes back what has been written since `position` was taken.
    pub fn truncate(&mut self, position: usize) {
        let (offset, width) = (position / 8, position as u32 % 8);
        let kept = (width > 0).then(|| self.since(offset * 8).run(width) as u8);
        self.bytes.truncate(offset);
        self.align();
        kept.into_iter().for_each(|bits| self.group(bits, width));
    }

    pub fn align(&mut self) {
        self.position = self.bytes.len() * 8;
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        if !self.position.is_multiple_of(8) {
            return bytes.iter().for_each(|&byte| self.group(byte, 8));
        }
        self.bytes.extend_from_slice(bytes);
        self.align();
    }

    /// `value` is in the integer's range.
    pub fn integer(&mut self, integer: Integer, value: i128) {
        match integer {
            Integer::Unsigned(width, endian) | Integer::Signed(width, endian) => {
                self.bits(value as u64, width, endian);
            }
            Integer::Varint => self.varint(value as u64),
            Integer::Zigzag => self.varint((value << 1 ^ value >> 127) as u64),
        }
    }

    pub fn bits(&mut self, value: u64, width: u32, endian: Endian) {
        for (size, shift) in groups(width, endian) {
            self.group((value >> shift) as u8 & u8::MAX >> (8 - size), size);
        }
    }

    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.group(value as u8 | 0x80, 8);
            value >>= 7;
        }
        self.group(value as u8, 8);
    }

    fn group(&mut self, value: u8, size: u32) {
        let (offset, skip) = (self.position / 8, self.position as u32 % 8);
        let pair = match self.order {
            BitOrder::Lsb => (u16::from(value) << skip).to_le_bytes(),
            BitOrder::Msb => (u16::from(value) << (16 - skip - size)).to_be_bytes(),
        };
        self.position += size as usize;
        self.bytes.resize(self.position.div_ceil(8), 0);
        self.bytes[offset..].iter_mut().zip(pair).for_each(|(byte, bits)| *byte |= bits);
    }
}

/// Unlike a cast, this keeps every bit of a NaN.
pub fn widen(bits: u32) -> f64 {
    let (value, bits) = (f32::from_bits(bits), u64::from(bits));
    if value.is_nan() {
        f64::from_bits(bits >> 31 << 63 | 0x7ff << 52 | bits << 29)
    } else {
        value.into()
    }
}

/// Undoes [`widen`], and rounds any other number.
pub fn narrow(value: f64) -> u32 {
    let bits = value.to_bits();
    let nan = (bits >> 63 << 31 | bits >> 29 & 0x7fff_ffff) as u32;
    if value.is_nan() && f32::from_bits(nan).is_nan() { nan } else { (value as f32).to_bits() }
}
