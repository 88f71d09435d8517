//! Reads fields from a packet at any bit offset. An error names the field that does not fit.

use bytes::Bytes;
use tollbridge_model::{DecodeError, Name};

pub type Result<T> = std::result::Result<T, DecodeError>;

/// Whole bytes are taken from the lowest bit up, so they may start anywhere in an LSB-first stream.
#[derive(Clone)]
pub struct Reader<'a> {
    data: &'a Bytes,
    /// In bits, as is `end`.
    position: usize,
    end: usize,
}

macro_rules! integers {
    ($($type:ident $little:ident $big:ident;)+) => {$(
        pub fn $little(&mut self, field: &str) -> Result<$type> {
            self.bits(field, $type::BITS).map(|value| value as $type)
        }

        pub fn $big(&mut self, field: &str) -> Result<$type> {
            self.$little(field).map($type::swap_bytes)
        }
    )+};
}

impl<'a> Reader<'a> {
    pub fn new(data: &'a Bytes) -> Self {
        Self { data, position: 0, end: data.len() * 8 }
    }

    pub fn bit_position(&self) -> usize {
        self.position
    }

    pub fn bits_left(&self) -> usize {
        self.end - self.position
    }

    pub fn bytes_left(&self) -> usize {
        self.bits_left() / 8
    }

    pub fn is_empty(&self) -> bool {
        self.position == self.end
    }

    /// Makes an error at the current position. To point at a field that is already read, use a
    /// clone from before it.
    #[cold]
    pub fn error(&self, field: &str, problem: impl Into<Name>) -> DecodeError {
        DecodeError::new(field, self.position / 8, problem)
    }

    /// Fails unless a list that has `held` parts may have another. A part costs far more once it is
    /// decoded than its few bits in the packet.
    #[inline]
    pub fn check_limit(&self, field: &str, held: usize, most: usize) -> Result<()> {
        if held >= most {
            return Err(self.error(field, format!("there are more than {most}")));
        }
        Ok(())
    }

    /// Splits off the next `bits`. Offsets in their errors still count from the packet's start.
    pub fn take_bits(&mut self, field: &str, bits: usize) -> Result<Self> {
        if bits > self.bits_left() {
            return Err(self.error(field, Name::new_static("the packet ends too soon")));
        }
        let start = self.position;
        self.position += bits;
        Ok(Self { data: self.data, position: start, end: self.position })
    }

    pub fn take(&mut self, field: &str, bytes: usize) -> Result<Self> {
        self.take_bits(field, bytes.saturating_mul(8))
    }

    /// Up to 64 bits, the least significant first, from each byte's lowest bit up.
    #[inline]
    pub fn bits(&mut self, field: &str, width: u32) -> Result<u64> {
        let start = self.take_bits(field, width as usize)?.position;
        let window = u128::from_le_bytes(window(self.data, start)) >> (start % 8);
        Ok((window & ((1 << width) - 1)) as u64)
    }

    pub fn bit(&mut self, field: &str) -> Result<bool> {
        self.bits(field, 1).map(|bit| bit == 1)
    }

    pub fn u8(&mut self, field: &str) -> Result<u8> {
        self.bits(field, 8).map(|byte| byte as u8)
    }

    integers! {
        u16 u16_le u16_be;
        u32 u32_le u32_be;
        u64 u64_le u64_be;
    }

    pub fn bytes(&mut self, field: &str, count: usize) -> Result<Bytes> {
        Ok(self.take(field, count)?.rest())
    }

    /// Returns the remaining bits, shifted to start at bit 0 and padded with zeros. It copies only
    /// if needed.
    pub fn rest(&mut self) -> Bytes {
        if self.position.is_multiple_of(8) && self.end.is_multiple_of(8) {
            let start = std::mem::replace(&mut self.position, self.end);
            return self.data.slice(start / 8..self.end / 8);
        }
        let mut bytes = Vec::with_capacity(self.bits_left().div_ceil(8));
        while !self.is_empty() {
            let width = self.bits_left().min(64);
            let word = self.bits("", width as u32).expect("that many bits are left");
            bytes.extend_from_slice(&word.to_le_bytes()[..width.div_ceil(8)]);
        }
        bytes.into()
    }
}

/// The sixteen bytes from the one that has bit `start`, with zeros past the end of `data`.
#[inline]
pub fn window(data: &[u8], start: usize) -> [u8; 16] {
    let tail = &data[start / 8..];
    tail.first_chunk().copied().unwrap_or_else(|| {
        let mut window = [0; 16];
        window[..tail.len()].copy_from_slice(tail);
        window
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_start_at_any_bit_and_errors_name_their_byte() {
        let data = Bytes::from_static(&[0b0100_0101, 0x23, 0x61, 0x0f]);
        let mut reader = Reader::new(&data);
        assert_eq!((reader.bit("a"), reader.bits("b", 3)), (Ok(true), Ok(0b010)));
        assert_eq!(reader.clone().u16_le("c"), Ok(0x1234));
        assert_eq!(reader.u16_be("c"), Ok(0x3412));
        assert_eq!(
            reader.u16_le("d").unwrap_err().to_string(),
            "`d` at byte 2: the packet ends too soon"
        );
        assert_eq!(reader.take_bits("e", 7).unwrap().rest(), [0x76][..]);
        assert_eq!(reader.bytes("f", usize::MAX).unwrap_err().offset, 3);
    }
}
