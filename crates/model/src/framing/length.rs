//! A frame's length field: where it is, how it is written, and what it counts.

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use super::FrameError;
use crate::Reason;

/// A varint is LEB128, and holds at most 32 bits.
const LONGEST_VARINT: usize = 5;
/// The most bytes after a length field. A larger frame is broken, and is not skipped.
const MAX_BODY: u32 = u32::MAX;

/// A frame is `offset` bytes, the field, and a body of as many bytes as the field's value plus
/// `adjust`. Its packet is the frame without the field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Saved", into = "Saved")]
pub struct LengthField {
    pub format: LengthFormat,
    pub offset: u8,
    pub adjust: i16,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray, Serialize, Deserialize,
)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum LengthFormat {
    U8,
    U16Be,
    U16Le,
    U24Be,
    U24Le,
    U32Be,
    U32Le,
    U64Be,
    U64Le,
    Varint,
}

/// A field in a hand-over.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Saved {
    Prefix(LengthFormat),
    Field { length: LengthFormat, offset: u8, adjust: i16 },
}

impl LengthField {
    /// A field that starts its frame, and counts the rest.
    pub const fn prefix(format: LengthFormat) -> Self {
        Self { format, offset: 0, adjust: 0 }
    }

    /// Returns the field's value once `header`, the start of a frame, ends with the whole field.
    #[inline]
    pub(super) fn read(self, header: &[u8]) -> Result<Option<u64>, FrameError> {
        let field = header.get(self.offset.into()..).unwrap_or_default();
        let append = |high: u64, low: &u8| high << 8 | u64::from(*low);
        Ok(match self.format.width() {
            Some(width) if field.len() < width => None,
            Some(_) if self.format.is_big_endian() => Some(field.iter().fold(0, append)),
            Some(_) => Some(field.iter().rfold(0, append)),
            None if field.last().is_some_and(|&byte| byte < 0x80) => {
                Some(field.iter().rfold(0, |high, low| high << 7 | u64::from(low & 0x7f)))
            }
            None if field.len() < LONGEST_VARINT => None,
            None => return Err(FrameError::EndlessVarint),
        })
    }

    /// How many bytes follow a field that says `length`.
    #[inline]
    pub(super) fn body_size(self, length: u64) -> Result<usize, FrameError> {
        match i128::from(length) + i128::from(self.adjust) {
            ..0 => Err(FrameError::TooShort { length, least: self.adjust.unsigned_abs() }),
            body if body > MAX_BODY.into() || length > self.format.max() => {
                Err(FrameError::TooLong { length })
            }
            body => Ok(body as usize),
        }
    }

    /// What the field says for a packet of `size` bytes.
    #[inline]
    pub(super) fn length_of(self, size: usize) -> Result<u64, Reason> {
        let body = size.checked_sub(self.offset.into()).ok_or(Reason::Unframeable)?;
        let body = u32::try_from(body).map_err(|_| Reason::Oversized)?;
        let length = u64::try_from(i64::from(body) - i64::from(self.adjust));
        let length = length.map_err(|_| Reason::Unframeable)?;
        if length > self.format.max() { Err(Reason::Oversized) } else { Ok(length) }
    }

    /// Appends the frame of `packet`, or nothing if the field cannot describe it.
    #[inline]
    pub(super) fn encode(self, packet: &[u8], out: &mut Vec<u8>) -> Result<(), Reason> {
        let length = self.length_of(packet.len())?;
        let (before, body) = packet.split_at(self.offset.into());
        out.extend_from_slice(before);
        self.format.write(length, out);
        out.extend_from_slice(body);
        Ok(())
    }
}

impl LengthFormat {
    /// In bytes. A varint has none.
    #[inline]
    fn width(self) -> Option<usize> {
        match self {
            Self::U8 => Some(1),
            Self::U16Be | Self::U16Le => Some(2),
            Self::U24Be | Self::U24Le => Some(3),
            Self::U32Be | Self::U32Le => Some(4),
            Self::U64Be | Self::U64Le => Some(8),
            Self::Varint => None,
        }
    }

    #[inline]
    fn is_big_endian(self) -> bool {
        matches!(self, Self::U16Be | Self::U24Be | Self::U32Be | Self::U64Be)
    }

    #[inline]
    fn max(self) -> u64 {
        self.width().map_or(u32::MAX.into(), |width| u64::MAX >> (64 - 8 * width))
    }

    #[inline]
    fn write(self, mut length: u64, out: &mut Vec<u8>) {
        match self.width() {
            Some(width) if self.is_big_endian() => out.extend(&length.to_be_bytes()[8 - width..]),
            Some(width) => out.extend(&length.to_le_bytes()[..width]),
            None => {
                while length >= 0x80 {
                    out.push(length as u8 | 0x80);
                    length >>= 7;
                }
                out.push(length as u8);
            }
        }
    }
}

impl From<Saved> for LengthField {
    fn from(saved: Saved) -> Self {
        match saved {
            Saved::Prefix(format) => Self::prefix(format),
            Saved::Field { length, offset, adjust } => Self { format: length, offset, adjust },
        }
    }
}

impl From<LengthField> for Saved {
    fn from(LengthField { format, offset, adjust }: LengthField) -> Self {
        match (offset, adjust) {
            (0, 0) => Self::Prefix(format),
            _ => Self::Field { length: format, offset, adjust },
        }
    }
}
