//! What a sender does to bytes once it has laid them out: it compresses them, and then XORs them.

use std::io::{self, Read};

use flate2::bufread::{
    DeflateDecoder, DeflateEncoder, GzDecoder, GzEncoder, ZlibDecoder, ZlibEncoder,
};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};
use ruzstd::encoding::CompressionLevel;

use super::{Condition, Length, holds};

pub const COMPRESSIONS: [(&str, Compression); 6] = [
    ("zlib", Compression::Zlib),
    ("deflate", Compression::Deflate),
    ("gzip", Compression::Gzip),
    ("lz4", Compression::Lz4),
    ("lz4_frame", Compression::Lz4Frame),
    ("zstd", Compression::Zstd),
];

/// The most that one byte of an LZ4 block can stand for.
const LZ4_RATIO: usize = 255;
const LZ4_MAGIC: [u8; 4] = [0x04, 0x22, 0x4d, 0x18];

#[derive(Default)]
pub struct Coding {
    /// It is repeated over the bytes. Empty means none.
    pub key: Vec<u8>,
    pub compressed: Option<Compressed>,
}

pub struct Compressed {
    pub format: Compression,
    pub condition: Option<Condition>,
    /// Where the size before compression is sent.
    pub size: Option<Length>,
}

#[derive(Clone, Copy)]
pub enum Compression {
    Zlib,
    Deflate,
    Gzip,
    Lz4,
    Lz4Frame,
    Zstd,
}

impl Coding {
    pub fn is_plain(&self) -> bool {
        self.key.is_empty() && self.compressed.is_none()
    }

    pub(super) fn compression(&self, slots: &[i128]) -> Option<&Compressed> {
        self.compressed.as_ref().filter(|it| holds(&it.condition, slots))
    }

    pub(super) fn xor(&self, bytes: &mut [u8]) {
        bytes.iter_mut().zip(self.key.iter().cycle()).for_each(|(byte, key)| *byte ^= key);
    }
}

impl Compression {
    /// What it costs to start on `input`, as a number of decompressed bytes. An LZ4 frame has a
    /// buffer cleared for it, of the size that its sixth byte asks for.
    pub(super) fn overhead(self, input: &[u8]) -> usize {
        match (self, input.get(5)) {
            (Self::Lz4Frame, Some(descriptor)) => 16 << (2 * (descriptor >> 4 & 7)),
            _ => 1 << 10,
        }
    }

    /// Fails if that gives over `limit` bytes. It also fails if more follows the compressed data,
    /// since a receiver might read that too.
    pub(super) fn decompress(self, mut input: &[u8], limit: usize) -> Result<Vec<u8>, String> {
        let most = limit as u64 + 1;
        let output = match self {
            Self::Zlib => read_all(ZlibDecoder::new(&mut input).take(most)),
            Self::Deflate => read_all(DeflateDecoder::new(&mut input).take(most)),
            Self::Gzip => read_all(GzDecoder::new(&mut input).take(most)),
            // The library would also read the legacy format, which costs far more than `overhead`.
            Self::Lz4Frame if !input.starts_with(&LZ4_MAGIC) => {
                return Err("it is no LZ4 frame".into());
            }
            Self::Lz4Frame => read_all(lz4_flex::frame::FrameDecoder::new(&mut input).take(most)),
            Self::Lz4 => {
                let room = limit.min(input.len() * LZ4_RATIO);
                match lz4_flex::block::decompress(std::mem::take(&mut input), room) {
                    Err(lz4_flex::block::DecompressError::OutputTooSmall { .. })
                        if room == limit =>
                    {
                        return Err(too_large(limit));
                    }
                    output => output.map_err(io::Error::other),
                }
            }
            Self::Zstd => {
                // Its streaming decoder fills a window, of the sender's choosing, before it gives a byte.
                let (mut frame, enough) =
                    (FrameDecoder::new(), BlockDecodingStrategy::UptoBytes(limit + 1));
                match frame.init(&mut input).and_then(|()| frame.decode_blocks(&mut input, enough))
                {
                    Ok(false) => return Err(too_large(limit)),
                    done => {
                        done.map(|_| frame.collect().unwrap_or_default()).map_err(io::Error::other)
                    }
                }
            }
        };
        match output.map_err(|error| format!("it cannot be decompressed: {error}"))? {
            output if output.len() > limit => Err(too_large(limit)),
            _ if !input.is_empty() => Err("more follows its compressed data".into()),
            output => Ok(output),
        }
    }

    pub(super) fn compress(self, input: &[u8]) -> Vec<u8> {
        let level = flate2::Compression::default();
        let output = match self {
            Self::Zlib => read_all(ZlibEncoder::new(input, level)),
            Self::Deflate => read_all(DeflateEncoder::new(input, level)),
            Self::Gzip => read_all(GzEncoder::new(input, level)),
            Self::Lz4 => Ok(lz4_flex::block::compress(input)),
            Self::Lz4Frame => {
                let mut frame = lz4_flex::frame::FrameEncoder::new(Vec::new());
                io::Write::write_all(&mut frame, input).and_then(|()| Ok(frame.finish()?))
            }
            Self::Zstd => Ok(ruzstd::encoding::compress_to_vec(input, CompressionLevel::Fastest)),
        };
        output.expect("memory can be read and written")
    }
}

fn read_all(mut reader: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).map(|_| bytes)
}

fn too_large(limit: usize) -> String {
    format!("it decompresses to more than the {limit} bytes that this packet has left")
}
