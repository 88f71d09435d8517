//! Reads a capture file one record at a time, and decompresses it if it is gzipped.

use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};

use flate2::read::MultiGzDecoder;

use super::ReadError;

/// The largest record that is buffered. tcpdump and Wireshark save at most 256 KiB of a frame.
const LARGEST_RECORD: usize = 1 << 20;
const READ_SIZE: usize = 64 << 10;
const GZIP: [u8; 2] = [0x1f, 0x8b];

pub struct RecordReader<'a> {
    source: BufReader<Box<dyn Read + 'a>>,
    /// The first bytes of the first record.
    pub magic: [u8; 4],
    /// The bytes read so far of the current record, which begins at offset `start`.
    pub record: Vec<u8>,
    start: u64,
    offset: u64,
}

#[derive(Clone, Copy, Default)]
pub enum ByteOrder {
    #[default]
    Little,
    Big,
}

impl<'a> RecordReader<'a> {
    pub fn open(source: impl Read + 'a) -> Result<Self, ReadError> {
        let (mut magic, mut source) = peek(source)?;
        if magic.starts_with(&GZIP) {
            (magic, source) = peek(MultiGzDecoder::new(source))?;
        }
        let source = BufReader::with_capacity(READ_SIZE, source);
        Ok(Self { source, magic, record: Vec::new(), start: 0, offset: 0 })
    }

    /// Starts the next record. Returns false at the end of the file.
    pub fn begin(&mut self) -> Result<bool, ReadError> {
        self.record.clear();
        self.start = self.offset;
        self.fill().map(|available| available > 0)
    }

    /// Reads on until the record is `length` bytes long.
    pub fn take(&mut self, length: usize) -> Result<&[u8], ReadError> {
        if length > LARGEST_RECORD {
            let problem = format!("a record claims {length} bytes, and the most is 1 MiB");
            return Err(self.damaged(problem));
        }
        self.read_until(length, true)?;
        Ok(&self.record)
    }

    /// As [`take`](Self::take), but discards the bytes, so `length` has no limit.
    pub fn skip(&mut self, length: usize) -> Result<(), ReadError> {
        self.read_until(length, false)
    }

    pub fn damaged(&self, problem: impl Into<String>) -> ReadError {
        ReadError::Damaged { record: self.start, problem: problem.into() }
    }

    fn read_until(&mut self, length: usize, keep: bool) -> Result<(), ReadError> {
        let end = self.start + length as u64;
        while self.offset < end {
            let count = self.fill()?.min((end - self.offset) as usize);
            if count == 0 {
                return Err(ReadError::CutOff { record: self.start, end: self.offset });
            }
            if keep {
                self.record.extend_from_slice(&self.source.buffer()[..count]);
            }
            self.source.consume(count);
            self.offset += count as u64;
        }
        Ok(())
    }

    fn fill(&mut self) -> Result<usize, ReadError> {
        loop {
            match self.source.fill_buf() {
                Ok(bytes) => return Ok(bytes.len()),
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                Err(cause) => return Err(failure(cause, self.start, self.offset)),
            }
        }
    }
}

/// Returns the first four bytes, and a reader that still starts with them.
fn peek<'a>(mut source: impl Read + 'a) -> Result<([u8; 4], Box<dyn Read + 'a>), ReadError> {
    let mut head = Vec::new();
    let read = source.by_ref().take(4).read_to_end(&mut head);
    read.map_err(|cause| failure(cause, 0, head.len() as u64))?;
    match head.first_chunk() {
        Some(&magic) => Ok((magic, Box::new(Cursor::new(magic).chain(source)))),
        None if head.is_empty() => Err(ReadError::Empty),
        None => Err(ReadError::NoCapture),
    }
}

/// Converts an I/O error. A truncated gzip stream gives an error, whereas a plain file just ends.
fn failure(cause: io::Error, record: u64, offset: u64) -> ReadError {
    match cause.kind() {
        ErrorKind::UnexpectedEof => ReadError::CutOff { record, end: offset },
        _ => ReadError::Unreadable { offset, cause },
    }
}

/// These methods panic unless the caller has checked that the field is within the bytes.
impl ByteOrder {
    pub fn u16(self, bytes: &[u8], at: usize) -> u16 {
        u16::from_le_bytes(self.little(bytes, at))
    }

    pub fn u32(self, bytes: &[u8], at: usize) -> u32 {
        u32::from_le_bytes(self.little(bytes, at))
    }

    pub fn i64(self, bytes: &[u8], at: usize) -> i64 {
        i64::from_le_bytes(self.little(bytes, at))
    }

    fn little<const N: usize>(self, bytes: &[u8], at: usize) -> [u8; N] {
        let mut field = *bytes[at..].first_chunk().expect("the record's length was checked");
        if matches!(self, Self::Big) {
            field.reverse();
        }
        field
    }
}
